"""Runs jobs in lanes until the schedule has no more, or the budget has ended."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from adbench import console, machine
from adbench.engine import resources, schedule
from adbench.engine.assembly import assemble
from adbench.engine.journal import Journal
from adbench.engine.resources import Lane
from adbench.engine.rows import Row, folded
from adbench.engine.schedule import Goal, Job, Needs, Task
from adbench.engine.servers.launcher import ProcessLauncher
from adbench.engine.servers.plan import Purpose
from adbench.engine.servers.starter import Starter
from adbench.engine.workers import Launcher
from adbench.engine.workplace import Workplace
from adbench.model.api import Recipe
from adbench.model.arms import Arm, Contrast
from adbench.model.failure import OutOfTime
from adbench.model.reasons import Reason
from adbench.model.records import Record
from adbench.model.results import Comparison

_MOST_LANES = 16  # by default: one driver can pass on the samples of about so many
_SECONDS_BETWEEN_FORECASTS = 5
_LEAST_BYTES_OF_A_JOB = 2**30  # that is assumed of a row until it has been seen


class Interrupted(KeyboardInterrupt):
    def __init__(self, partial: Comparison) -> None:
        self.partial = partial


@dataclass
class Session:
    """One set of servers, and one deadline. `jobs` is the most lanes to use."""

    launcher: Launcher
    scratch: Path
    jobs: int | None = None
    deadline: float = math.inf
    clock: Callable[[], float] = time.monotonic
    lease: Callable[..., AbstractContextManager[list[Lane]]] = resources.lease
    memos: dict[object, dict[str, Any]] = field(default_factory=dict)

    def measure(
        self,
        contrasts: Sequence[Contrast],
        goal: Goal,
        journal: Journal | None = None,
        quiet: bool = False,
    ) -> Comparison:
        """Carries on from the journal, and adds to it. Ctrl-C raises Interrupted."""
        work = _Work(self, contrasts, goal, journal or Journal())
        try:
            with nullcontext(work.advance) if quiet else console.progress() as work.advance:
                work.run()
        except KeyboardInterrupt:
            stopped = replace(goal.blank, notes=(*goal.blank.notes, "This run was interrupted."))
            raise Interrupted(assemble(stopped, work.rows.values())) from None
        return assemble(goal.blank, work.rows.values())

    def survey(
        self, arms: Iterable[Arm], task: Task, until: Callable[[Record], bool] | None = None
    ) -> list[Record]:
        """Does a task once for each arm, in place of timing it, or `until` a record is found."""
        journal, goal = Journal(), Goal(only=task, until=until)
        self.measure(list(map(Contrast, arms)), goal, journal, quiet=bool(until))
        return journal.records


class _Work:
    def __init__(
        self, session: Session, contrasts: Sequence[Contrast], goal: Goal, journal: Journal
    ) -> None:
        self.rows = folded(contrasts, journal.records)
        self.advance: console.Advance = lambda text, done: None
        self._session, self._goal, self._journal = session, goal, journal
        self._starter, self._began = Starter(session.launcher, contrasts), session.clock()
        self._ends, self._next_forecast, self._lanes = math.inf, -math.inf, 1
        self._free_memory = machine.free_memory()

    def run(self) -> None:
        session = self._session
        with suppress(OutOfTime):
            while jobs := self._next():
                first = jobs[0].row.contrast
                device, count = first.head.case.device, len(self.rows)
                # A time with no partner has nothing to cancel the other lanes' load against.
                can_share = self._goal.only or device.is_gpu or (first.base and resources.CAN_PIN)
                lanes = min(count, session.jobs or (_MOST_LANES if can_share else 1))
                needs = jobs[0].needs
                wanted = device, lanes, bool(first.base), session.deadline, needs.all_cores
                with session.lease(*wanted) as held:
                    self._preload(self._next(needs), held)
                    self._run(needs, held)
        if session.deadline < math.inf:
            self._journal.is_cut_short = bool(schedule.next_jobs(self.rows.values(), self._goal, 0))

    def _next(self, needs: Needs | None = None, busy: Sequence[str] = ()) -> list[Job]:
        whole = max(self._session.deadline - self._began, 1e-9)
        spent = (self._session.clock() - self._began) / whole if whole < math.inf else None
        jobs = schedule.next_jobs(self.rows.values(), self._goal, spent, busy)
        return [job for job in jobs if needs in (None, job.needs)]

    def _preload(self, jobs: Sequence[Job], lanes: Sequence[Lane]) -> None:
        """The first servers start together, before anything is timed beside them: one for each
        arm, or the two that the arms will share in turn."""
        self.advance("starting workers", self._share_done())
        servers: dict[Recipe, None] = {}
        for job in (job for job in jobs if not (job.label or job.row.case.alone)):
            arms, plan = self._starter.arms(job.row.contrast), self._starter.plan
            own = (s for n in (0, 1) for s in plan.servers(arms, Purpose.STEADY, n, lanes[0]))
            servers |= dict.fromkeys(list(dict.fromkeys(own))[: len(arms)])
        cores = [core for lane in lanes for core in (*lane.timing, *lane.spare)]
        self._session.launcher.preload(list(servers), cores)

    def _run(self, needs: Needs, free: list[Lane]) -> None:
        """Until the most urgent jobs need another device, or other cores."""
        queue, running = list[Job](), dict[Future[Record], tuple[Job, Lane, bool]]()
        lanes = most = self._lanes = len(free)
        with ThreadPoolExecutor(lanes) as pool:
            try:
                while True:
                    busy = [job.row for job, *_ in running.values()]
                    if len(running) < most:
                        queue = queue or self._next(needs, [row.name for row in busy])
                    if queue and len(running) < most and self._has_room(queue[0].row, busy):
                        job, lane = queue.pop(0), free.pop(0)
                        self.advance(
                            f"{job.label}: {job.row.name}".lstrip(": "), self._share_done()
                        )
                        if lane.timing:
                            running[pool.submit(self._do, job, lane, most > 1)] = (
                                job,
                                lane,
                                most > 1,
                            )
                        else:  # in this process, where a function may depend on its thread
                            self._add(self._do(job, lane, False))
                            free.append(lane)
                        continue
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job, lane, in_company = running.pop(future)
                        free.append(lane)
                        if in_company and _lacked_memory(job.row, future.result()):
                            most = 1  # the lanes together took too much memory; the job comes again
                        else:
                            self._add(future.result())
            except BaseException:
                self._session.launcher.cancel()
                raise

    def _do(self, job: Job, lane: Lane, in_company: bool) -> Record:
        session, started = self._session, self._session.clock()
        resources.pin_thread([*lane.timing, *lane.spare])  # or it would wake on another lane's core
        place = Workplace(
            self._starter,
            lane,
            job.round,
            session.scratch,
            session.memos,
            session.clock,
            in_company,
        )
        record = job.task(job.row, place)
        memory = sum(side.memory for side in place.sides)
        return replace(record, seconds=round(session.clock() - started, 3), memory=memory)

    def _add(self, record: Record) -> None:
        row = self.rows[record.name]
        self.rows[record.name] = Row(row.contrast, (*row.records, record))
        self._journal.add(record)

    def _has_room(self, row: Row, busy: Sequence[Row]) -> bool:
        """A row that has not run yet is taken to need as much memory as the largest so far."""
        unknown = max([_LEAST_BYTES_OF_A_JOB, *(each.memory for each in self._journal.records)])
        needs = (max((r.memory for r in each.records), default=0) for each in (row, *busy))
        return not busy or sum(need or unknown for need in needs) < self._free_memory

    def _share_done(self) -> float:
        """Of the whole time. Judging every row is slow, so the end is forecast now and then."""
        session, now = self._session, self._session.clock()
        if now >= self._next_forecast and self._journal.records:
            left = schedule.seconds_left(
                self.rows.values(), self._goal, session.deadline < math.inf
            )
            self._ends = min(now + left / self._lanes, session.deadline)
            self._next_forecast = now + max(_SECONDS_BETWEEN_FORECASTS, len(self.rows) / 50)
        return min((now - self._began) / max(self._ends - self._began, 1e-9), 0.99)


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
