"""Workers that only pretend, so that the engine is tested exactly and in milliseconds."""

import math
import threading
from contextlib import nullcontext
from dataclasses import replace

from adbench.answers import comparison
from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal
from adbench.engine.session import Session
from adbench.model.api import Computed, Conditions, Inspection, Loaded, Prepared
from adbench.model.cases import CaseSpec
from adbench.model.devices import Device
from adbench.model.failure import Failure, OutOfTime
from adbench.model.profiles import Cost, Footprint, Loop, Profile, Work
from adbench.model.reasons import Reason
from adbench.model.results import Comparison, Run
from adbench.model.specs import RowSpec, Setup, Target, Tree
from adbench.model.thresholds import Thresholds
from adbench.worker import calls

BASE, HEAD = (Setup("python", "suites", Tree(root=side)) for side in ("base", "head"))
# What real ones cost on one core, in seconds.
SERVER, FORK, REQUEST = 2.5, 0.1, 3e-4
FAULT_SECONDS = 2e-6


def case(name, device="cpu", **fields):
    spec = CaseSpec(
        name, "m", "S", 0, Device(device), "forward", "numpy", "fp32", "numpy", "b", "v"
    )
    return replace(spec, **fields)


def row_spec(name, base=BASE, device="cpu", **fields):
    spec = case(name, device)
    return RowSpec(Target(spec, HEAD), base and Target(spec, base), **fields)


class Launcher:
    """`behave(worker)` gives a worker's seconds for each call, or raises Failure.

    All that it does costs time on its own clock, and `budget` is on that clock.
    """

    def __init__(self, behave=lambda worker: 1e-3, budget=math.inf, loaded=lambda w: Loaded()):
        self.ordinary, self.footprint = (
            lambda worker: worker.seconds,
            lambda worker: Footprint(0, 0),
        )
        self.typical = lambda worker: worker.seconds  # of the calls in an ordinary process
        self.background = lambda worker: 0  # the share of a core that other threads use there
        self.overdue = lambda worker: 0  # seconds of a first call there, if it has work due
        self.cores = lambda worker: 1  # that it keeps busy there
        self.faults = lambda worker: 0  # in each call there
        self.compiling = lambda worker: None
        self.conditions, self.busy = lambda worker: Conditions(), False
        self.metrics = lambda worker: {}  # of its first pair
        self.noise, self.memory = lambda worker: 1, lambda worker: 2**20
        self.result = lambda worker, call: 1.5  # of that worker's first, second or later call
        self.behave, self.budget, self.loaded = behave, budget, loaded
        self.clock, self.cancelled, self.lock = 0.0, False, threading.Lock()
        self.workers, self.servers, self._by_target = [], set(), {}

    def spend(self, seconds):
        with self.lock:
            self.clock += seconds
            if self.clock > self.budget:
                raise OutOfTime

    def preload(self, server_specs, cores):
        for server_spec in server_specs:
            if server_spec and server_spec not in self.servers:
                self.servers.add(server_spec)
                self.preload([server_spec.parent], cores)
                self.spend(SERVER)

    def start(self, server_spec, setup, cores, reuse=None):
        self.preload([server_spec], cores)
        self.spend(FORK)
        self.workers.append(worker := Worker(self, server_spec, setup, cores))
        return worker

    def stop_kept(self):
        pass

    def only(self, workers):
        return nullcontext()

    def is_busy(self, cores):
        return self.busy

    def cancel(self):
        self.cancelled = True

    def of(self, name, side):
        return self._by_target.setdefault((name, side), [])


class Worker:
    def __init__(self, launcher, server_spec, setup, cores):
        self.launcher, self.server_spec, self.setup = launcher, server_spec, setup
        self.side, self.name, self.cores, self.running = setup.tree.root, None, list(cores), True
        self.server, self.numbers = str(hash(server_spec)) if server_spec.fork else "", []
        self.has_looped, self.seconds_in_loops = False, 0

    def prepare(self, case, how):
        self.name, self.how = case.name, how
        self.launcher.of(self.name, self.side).append(self)
        self.count = len(self.launcher.of(self.name, self.side))  # 1 for this target's first worker
        self.seconds = self.launcher.behave(self)
        self.launcher.spend(2 * self.seconds)
        answers = ()
        if how.answers:
            answers = tuple(
                calls.answer(self.launcher.result(self, n), how.answers) for n in (1, 2)
            )
        self.answers = answers
        can_slice = case.device.threads == 1 and not case.traits.is_process
        found = Prepared(self.seconds, 2.0, adjustments=how.adjustments, answers=answers)
        found = replace(found, conditions=self.launcher.conditions(self))
        return replace(found, can_slice=can_slice, compiling=self.launcher.compiling(self))

    def loaded(self):
        return self.launcher.loaded(self)

    def sample(self, number):
        if not self.running:
            raise Failure("the worker has ended", Reason.CRASHED)
        self.numbers.append(number)
        self.launcher.spend(REQUEST + number * self.seconds)
        return self.seconds * self.launcher.noise(self)

    def begin_call(self):
        pass

    def end_call(self):
        """Both sides compute at once, so each call costs its own time on the clock."""
        return Computed(self.sample(1), 0)

    def verify(self):
        if not self.answers:
            return None
        last = calls.answer(self.launcher.result(self, 1000), self.how.answers)
        return comparison.difference(self.answers[0], last) or ""

    def inspect(self, memo):
        return Inspection(self.launcher.metrics(self))

    def footprint(self):
        return self.launcher.footprint(self)

    def loop(self, seconds, fresh):
        if (overdue := self.launcher.overdue(self)) and not self.has_looped:
            self.has_looped = True
            self.launcher.spend(overdue)
            return Loop(1, overdue, overdue, wall=overdue)
        mean = self.launcher.ordinary(self)
        count = math.ceil(seconds / mean)
        self.launcher.spend(total := count * mean)
        found = Loop(count, total, count * self.launcher.typical(self), wall=total)
        self.seconds_in_loops += total
        found = replace(found, computing=total * self.launcher.cores(self))
        faults = count * self.launcher.faults(self)
        found = replace(found, faults=faults, kernel=faults * FAULT_SECONDS)
        return replace(found, background=total * self.launcher.background(self))

    def finish(self):
        pass

    def profile(self, how):
        self.launcher.spend(0.02 + how.number * self.seconds)
        return Profile({Work("operator", "work"): Cost(1, self.seconds)})

    def profile_of(self, figure):
        return Profile({Work("operator", "work"): Cost(1, self.seconds)})

    def move(self, to):
        self.cores = list(to) or self.cores

    def pause(self):
        pass

    resume = pause

    def stop(self):
        self.running = False
        return self.launcher.memory(self)


def measured(launcher, row_specs, scratch, jobs=1, journal=None, threshold=0.05, **goal):
    blank = Comparison("", Run("a"), Run("b"), Thresholds(threshold), family=len(row_specs))
    session = Session(launcher, scratch, jobs, launcher.budget, lambda: launcher.clock)
    return session.measure(row_specs, Goal(blank=blank, **goal), journal or Journal(), quiet=True)
