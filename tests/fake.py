"""Workers that only pretend, so that the engine is tested exactly and in milliseconds."""

import threading
from dataclasses import replace

from adbench.engine.assembly import assemble
from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal
from adbench.engine.session import Session
from adbench.model.api import Inspection, Loaded, Prepared
from adbench.model.arms import Arm, Contrast, Setup, Tree
from adbench.model.cases import CaseSpec
from adbench.model.devices import Device
from adbench.model.failure import Failure, OutOfTime
from adbench.model.profiles import Cost, Footprint, Loop, Profile, Work
from adbench.model.results import Comparison, Run

BASE, HEAD = (Setup("python", "suites", Tree(root=side)) for side in ("base", "head"))


def case(name, device="cpu", **fields):
    spec = CaseSpec(
        name, "m", "S", 0, Device(device), "forward", "numpy", "fp32", "numpy", "b", "v"
    )
    return replace(spec, **fields)


def contrast(name, base=BASE, device="cpu", **fields):
    spec = case(name, device)
    return Contrast(Arm(spec, HEAD), base and Arm(spec, base), **fields)


class Launcher:
    """`behave(worker)` gives a worker's seconds for each call, or raises Failure.

    The clock moves only when a worker samples, and `budget` is on that clock.
    """

    def __init__(self, behave=lambda worker: 1e-3, budget=float("inf"), loaded=lambda w: Loaded()):
        self.plain, self.footprint = lambda worker: worker.seconds, lambda worker: Footprint(0, 0)
        self.behave, self.budget, self.loaded = behave, budget, loaded
        self.clock, self.killed, self.lock = 0.0, False, threading.Lock()
        self.workers, self.preloaded = [], []

    def preload(self, servers, cores):
        self.preloaded += servers

    def start(self, recipe, generation, setup, cores):
        with self.lock:
            self.workers.append(worker := Worker(self, recipe, generation, setup, cores))
        return worker

    def kill(self):
        self.killed = True

    def of(self, name, side):
        return [w for w in self.workers if (w.name, w.side) == (name, side)]


class Worker:
    def __init__(self, launcher, recipe, generation, setup, cores):
        self.launcher, self.recipe, self.generation, self.setup = (
            launcher,
            recipe,
            generation,
            setup,
        )
        self.side, self.name, self.cores, self.running = setup.tree.root, None, list(cores), True
        self.server = f"{hash(recipe)} {generation}" if recipe.fork else ""

    def prepare(self, case, how):
        self.name, self.how = case.name, how
        self.count = len(self.launcher.of(self.name, self.side))  # 1 for this arm's first worker
        self.seconds = self.launcher.behave(self)
        return Prepared(self.seconds, 2.0, adjustments=how.adjustments)

    def loaded(self):
        return self.launcher.loaded(self)

    def sample(self, number):
        if not self.running:
            raise Failure("the worker has ended", "crash")
        with self.launcher.lock:
            self.launcher.clock += number * self.seconds
            if self.launcher.clock > self.launcher.budget:
                raise OutOfTime
        return self.seconds

    def verify(self):
        pass

    def inspect(self, memo):
        return Inspection()

    def footprint(self):
        return self.launcher.footprint(self)

    def loop(self, seconds, fresh):
        mean = self.launcher.plain(self)
        calls = max(1, int(seconds / mean))
        return Loop(calls, calls * mean, typical=calls * self.seconds)

    def profile(self, how):
        return Profile({Work("operator", "work"): Cost(1, self.seconds)})

    def move(self, to):
        self.cores = list(to)

    def pause(self):
        pass

    resume = pause

    def stop(self):
        self.running = False


def measured(launcher, contrasts, scratch, jobs=1, journal=None, **goal):
    blank = Comparison("", Run("a"), Run("b"), family=len(contrasts))
    journal = journal or Journal()
    goal = Goal(blank=blank, **goal)
    session = Session(launcher, scratch, jobs, launcher.budget, lambda: launcher.clock)
    session.measure(contrasts, goal, journal)
    return assemble(blank, contrasts, journal.observations, goal.looks)
