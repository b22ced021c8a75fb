"""Runs jobs in lanes until the schedule has no more, or the budget has ended."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from adbench import machine
from adbench.console import Advance
from adbench.engine import cores, gpus, schedule
from adbench.engine.cores import Lane
from adbench.engine.journal import Journal
from adbench.engine.launcher import ProcessLauncher
from adbench.engine.sampler import Sampler
from adbench.engine.schedule import Goal, Job, Stage
from adbench.engine.starter import Starter
from adbench.engine.workers import Launcher
from adbench.judge.paired import FEWEST_PAIRS
from adbench.model.api import Recipe
from adbench.model.arms import Contrast
from adbench.model.failure import KILLED, OutOfTime
from adbench.model.observations import Observation

_MOST_LANES = 16  # by default: one driver can pass on the samples of about so many
_BYTES_OF_A_LANE = 6 * 2**30  # two workers of VGG16, or one float64 reference with room to spare
_SHARE_FOR_FOLLOW_UPS = 0.2  # of a budget, which open rows may not use up before them
_LABELS = {"cold": "cold start: ", "look": "second look: ", "explain": "explaining: "}


class Session:
    """One set of servers, and one deadline. `jobs` is the most lanes to use."""

    def __init__(
        self,
        launcher: Launcher,
        scratch: Path,
        jobs: int | None = None,
        deadline: float = math.inf,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._launcher, self._scratch, self._jobs, self.deadline = launcher, scratch, jobs, deadline
        self._clock = clock
        self._memos: dict[object, dict[str, Any]] = {}

    def measure(
        self,
        contrasts: Sequence[Contrast],
        goal: Goal,
        journal: Journal,
        advance: Advance = lambda text, done: None,
    ) -> None:
        """Adds observations to the journal. After the deadline, the session is of no more use."""
        starter = Starter(self._launcher, contrasts)
        sampler, progress = (
            Sampler(starter, self._scratch, self._memos),
            _Progress(contrasts, advance),
        )
        devices = list(dict.fromkeys(contrast.head.case.device for contrast in contrasts))
        ends: dict[Stage, float] = {"all": math.inf}
        if goal.budgeted:
            pause = self._clock() + (1 - _SHARE_FOR_FOLLOW_UPS) * (self.deadline - self._clock())
            ends = {"first pairs": math.inf, "verdicts": pause, "follow-ups": math.inf, **ends}
        with suppress(OutOfTime):
            for (stage, end), device in product(ends.items(), devices):
                own = [contrast for contrast in contrasts if contrast.head.case.device == device]
                part = replace(goal, stage=stage)
                jobs = schedule.next_jobs(own, journal.observations, part)
                if not jobs or self._clock() > end:
                    continue
                # Two workers that autotune on one GPU at once would mislead each other.
                spare = bool(own[0].base) and not device.is_gpu
                count = 1 if device.is_gpu else min(len(own), self._lanes(own, goal))
                gpu = gpus.gpu().identity if device.is_gpu else ""
                with cores.lease(device.threads, count, spare, self.deadline, gpu) as lanes:
                    progress.say("starting workers")
                    self._preload(starter, jobs, lanes)
                    self._run(sampler, own, part, journal, lanes, progress, end)

    def cancel(self) -> None:
        """Safe from another thread."""
        self._launcher.kill()

    def _lanes(self, contrasts: Sequence[Contrast], goal: Goal) -> int:
        """A time with no partner has nothing to cancel the other lanes' load against."""
        if self._jobs:
            return self._jobs
        if goal.task == "time" and not (contrasts[0].base and cores.CAN_PIN):
            return 1
        return max(1, min(_MOST_LANES, machine.free_memory() // _BYTES_OF_A_LANE))

    def _preload(self, starter: Starter, jobs: Sequence[Job], lanes: Sequence[Lane]) -> None:
        """The first servers start together, before anything is timed beside them."""
        servers = {
            server: None
            for job in jobs
            if job.task != "cold"
            if not job.contrast.head.case.alone
            for server in _first_servers(starter, job)
        }
        everything = [core for lane in lanes for core in (*lane.timing, *lane.spare)]
        self._launcher.preload(list(servers), everything)

    def _run(
        self,
        sampler: Sampler,
        contrasts: Sequence[Contrast],
        goal: Goal,
        journal: Journal,
        lanes: list[Lane],
        progress: "_Progress",
        end: float,
    ) -> None:
        """Starts no job after `end`."""

        def work(job: Job, lane: Lane) -> Observation:
            cores.pin_thread([*lane.timing, *lane.spare])  # or it would wake on another lane's core
            return sampler.observe(job, lane)

        free, queue, most = lanes[::-1], list[Job](), len(lanes)
        running: dict[Future[Observation], tuple[Job, Lane, bool]] = {}
        with ThreadPoolExecutor(len(lanes)) as pool:
            try:
                while True:
                    while len(running) < most and self._clock() <= end:
                        busy = {job.contrast.name for job, _, _ in running.values()}
                        queue = queue or schedule.next_jobs(
                            contrasts, journal.observations, goal, busy
                        )
                        if not queue:
                            break
                        job, lane = queue.pop(0), free.pop()
                        progress.begin(job)
                        running[pool.submit(work, job, lane)] = job, lane, most > 1
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        job, lane, in_company = running.pop(future)
                        seen = future.result()
                        free.append(lane)
                        if in_company and KILLED in (
                            f and f.reason for f in (seen.base, seen.head)
                        ):
                            most = 1  # the lanes together took too much memory; the job comes again
                            sampler.forget(job)
                        else:
                            journal.add(seen)
            except BaseException:
                self.cancel()
                raise


def _first_servers(starter: Starter, job: Job) -> list[tuple[Recipe, int]]:
    """Two for a pair: one for each arm, or the two that the arms will share in turn."""
    arms = starter.arms(job.contrast)
    own = [*starter.servers(arms, job.index), *starter.servers(arms, job.index + 1)]
    return list(dict.fromkeys(own))[: len(arms)]


class _Progress:
    def __init__(self, contrasts: Sequence[Contrast], advance: Advance) -> None:
        self._advance, self._spent = advance, 0.0
        self._expected = sum(
            schedule.cost(c.head.case) * (FEWEST_PAIRS if c.base else 1) for c in contrasts
        )

    def say(self, text: str) -> None:
        self._advance(text, self._spent / self._expected)

    def begin(self, job: Job) -> None:
        cost, paired = schedule.cost(job.contrast.head.case), job.contrast.base is not None
        if job.task in _LABELS or job.index >= FEWEST_PAIRS:
            self._expected += cost
        label = _LABELS.get(job.task, f"pair {job.index + 1}: " * paired)
        self.say(label + job.contrast.name)
        self._spent += cost


@contextmanager
def session(
    scratch: Path, jobs: int | None = None, deadline: float = math.inf
) -> Iterator[Session]:
    with ProcessLauncher(deadline) as launcher:
        yield Session(launcher, scratch, jobs, deadline)
