"""Runs jobs in job slots until the schedule has no more, or the budget has ended."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from adbench.engine import resources, schedule
from adbench.engine.assembly import assemble
from adbench.engine.job_context import JobContext
from adbench.engine.journal import Journal
from adbench.engine.resources import Slot
from adbench.engine.rows import Row, folded
from adbench.engine.schedule import Goal, Job, Needs, Task
from adbench.engine.servers.launcher import ProcessLauncher
from adbench.engine.servers.starter import Starter
from adbench.engine.workers import Launcher
from adbench.model.api import ServerSpec
from adbench.model.failure import OutOfTime
from adbench.model.reasons import Reason
from adbench.model.records import Record
from adbench.model.results import Comparison
from adbench.model.specs import RowSpec, Target
from adbench.system import console, machine

_MOST_SLOTS = 16  # by default, since one driver can serve about so many
_LEAST_BYTES_OF_A_JOB = 2**30  # assumed for a row until its memory has been measured


class Interrupted(KeyboardInterrupt):
    def __init__(self, partial: Comparison) -> None:
        self.partial = partial


@dataclass
class Session:
    """One set of fork servers, and one deadline. `jobs` is the most job slots to use."""

    launcher: Launcher
    scratch: Path
    jobs: int | None = None
    deadline: float = math.inf
    clock: Callable[[], float] = time.monotonic
    lease: Callable[..., AbstractContextManager[list[Slot]]] = resources.lease
    memos: dict[object, dict[str, Any]] = field(default_factory=dict)

    def measure(
        self,
        row_specs: Sequence[RowSpec],
        goal: Goal,
        journal: Journal | None = None,
        quiet: bool = False,
    ) -> Comparison:
        """Carries on from the journal, and adds to it. Ctrl-C raises Interrupted."""
        work = _Work(self, row_specs, goal, journal or Journal())
        try:
            with (console.doing if quiet else console.progress)("starting workers") as work.advance:
                work.run()
        except KeyboardInterrupt:
            stopped = replace(goal.blank, notes=(*goal.blank.notes, "This run was interrupted."))
            raise Interrupted(assemble(stopped, work.rows.values())) from None
        return assemble(goal.blank, work.rows.values())

    def survey(
        self, targets: Iterable[Target], task: Task, until: Callable[[Record], bool] | None = None
    ) -> list[Record]:
        """Does a task once for each target, in place of timing it, or `until` a record is found."""
        journal, goal = Journal(), Goal(only=task, until=until)
        self.measure(list(map(RowSpec, targets)), goal, journal)
        return journal.records


class _Work:
    def __init__(
        self, session: Session, row_specs: Sequence[RowSpec], goal: Goal, journal: Journal
    ) -> None:
        self.rows = folded(row_specs, journal.records)
        self.advance: console.Advance = lambda text: None
        self._session, self._goal, self._journal = session, goal, journal
        self._starter, self._began = Starter(session.launcher, row_specs), session.clock()
        self._decided, self._next_look = set[str](), -math.inf
        self._shown = {name for name, row in self.rows.items() if row.case.is_shown}
        self._free_memory = machine.free_memory()

    def run(self) -> None:
        session = self._session
        with suppress(OutOfTime):
            while jobs := self._next():
                first = jobs[0].row.spec
                device, count = first.head.case.device, len(self.rows)
                # Load from other jobs cancels only in a pair, so unpaired cases are timed one at a
                # time.
                can_share = self._goal.only or device.is_gpu or (first.base and resources.CAN_PIN)
                slots = min(count, session.jobs or (_MOST_SLOTS if can_share else 1))
                needs = jobs[0].needs
                wanted = device, slots, bool(first.base), session.deadline, needs.all_cores
                is_timed = not first.head.setup.estimates
                with (
                    session.lease(*wanted)
                    if is_timed
                    else resources.shared(slots, bool(first.base))
                ) as held:
                    self._preload(self._next(needs), held)
                    self._run(needs, held)
        if session.deadline < math.inf:
            self._journal.is_cut_short = bool(schedule.next_jobs(self.rows.values(), self._goal, 0))

    def _next(self, needs: Needs | None = None, busy: Sequence[str] = ()) -> list[Job]:
        jobs = schedule.next_jobs(self.rows.values(), self._goal, self._spent(), busy)
        return [job for job in jobs if needs in (None, job.needs)]

    def _preload(self, jobs: Sequence[Job], slots: Sequence[Slot]) -> None:
        """The first fork servers start together, before anything is timed beside them: one for each
        target, and the two that the targets will share in turn."""
        if any(slot.gpu and slot.gpu.gpu.is_exclusive for slot in slots):
            return  # one that starts CUDA as it imports would keep the device from the others
        servers: dict[ServerSpec, None] = {}
        for job in (job for job in jobs if not (job.label or job.row.case.alone)):
            targets, plan = self._starter.targets(job.row.spec), self._starter.plan
            own = [s for n in (0, 1) for s in plan.servers(targets, n, slots[0])]
            servers |= dict.fromkeys(list(dict.fromkeys(own))[: len(targets)])
            servers |= dict.fromkeys(s.parent for s in own if s.parent and job.row.spec.base)
        cores = [core for slot in slots for core in (*slot.timing, *slot.spare)]
        self._session.launcher.preload(list(servers), cores)

    def _run(self, needs: Needs, free: list[Slot]) -> None:
        """Until the most urgent jobs need another device, or other cores."""
        queue, running = list[Job](), dict[Future[Record], tuple[Job, Slot, bool]]()
        slots = most = len(free)
        with ThreadPoolExecutor(slots) as pool:
            try:
                while True:
                    busy = [job.row for job, *_ in running.values()]
                    if len(running) < most:
                        queue = queue or self._next(needs, [row.name for row in busy])
                    if queue and len(running) < most and self._has_room(queue[0].row, busy):
                        job, slot = queue.pop(0), free.pop(0)
                        self._announce(job)
                        if slot.timing:
                            running[pool.submit(self._do, job, slot, most > 1)] = (
                                job,
                                slot,
                                most > 1,
                            )
                        else:  # in this process, where a function may depend on its thread
                            self._add(self._do(job, slot, False))
                            free.append(slot)
                        continue
                    if not running:
                        return
                    self._announce(next(iter(running.values()))[0])  # which has run the longest
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job, slot, has_other_jobs = running.pop(future)
                        free.append(slot)
                        if has_other_jobs and _lacked_memory(job.row, future.result()):
                            # The job slots together took too much memory; the job comes again.
                            most = 1
                        else:
                            self._add(future.result())
            except BaseException:
                self._session.launcher.cancel()
                raise

    def _do(self, job: Job, slot: Slot, has_other_jobs: bool) -> Record:
        session, started = self._session, self._session.clock()
        # Or it would wake on another job slot's core.
        resources.pin_thread([*slot.timing, *slot.spare])
        place = JobContext(
            self._starter,
            slot,
            job.round,
            session.scratch,
            session.memos,
            session.clock,
            has_other_jobs,
        )
        record = job.task(job.row, place)
        memory = sum(side.memory for side in place.sides)
        return replace(record, seconds=round(session.clock() - started, 3), memory=memory)

    def _add(self, record: Record) -> None:
        row = self.rows[record.name]
        self.rows[record.name] = Row(row.spec, (*row.records, record))
        self._journal.add(record)
        self._note_decided()

    def _has_room(self, row: Row, busy: Sequence[Row]) -> bool:
        """A row that has not run yet is taken to need as much memory as the largest so far."""
        unknown = max([_LEAST_BYTES_OF_A_JOB, *(each.memory for each in self._journal.records)])
        needs = (max((r.memory for r in each.records), default=0) for each in (row, *busy))
        return not busy or sum(need or unknown for need in needs) < self._free_memory

    def _spent(self) -> float | None:
        """The share of the budget, if there is one."""
        whole = max(self._session.deadline - self._began, 1e-9)
        return (self._session.clock() - self._began) / whole if whole < math.inf else None

    def _announce(self, job: Job) -> None:
        total = len(self._shown)
        count = f"{len(self._decided)} of {total} decided; " if total > 1 else ""
        self.advance(f"{count}{job.label or 'starting'}: {job.row.name}")

    def _note_decided(self) -> None:
        """Judging every row is slow, so that is done only now and then."""
        if (now := self._session.clock()) >= self._next_look:
            self._next_look = now + len(self.rows) / 50
            for change in schedule.decided(self.rows.values(), self._goal, self._spent()):
                if change.name in self._shown and change.name not in self._decided:
                    self._decided.add(change.name)
                    self._goal.on_decided(change)


def _lacked_memory(row: Row, record: Record) -> bool:
    figures = (getattr(record, side, None) for side in ("base", "head"))
    codes = {record.code, *(figure.code for figure in figures if figure)}
    return Reason.KILLED in codes or (row.case.device.is_gpu and Reason.GPU_FULL in codes)


@contextmanager
def session(
    scratch: Path, jobs: int | None = None, deadline: float = math.inf
) -> Iterator[Session]:
    with ProcessLauncher(deadline) as launcher:
        yield Session(launcher, scratch, jobs, deadline)
