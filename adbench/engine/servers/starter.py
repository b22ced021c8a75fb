"""Gets a worker ready for each arm of a contrast, and tries again where that can help."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from adbench.engine.resources import Lane
from adbench.engine.servers.plan import Plan, Purpose
from adbench.engine.workers import Launcher, Shift, Worker
from adbench.model.api import Loaded, Preparation, Prepared, Recipe
from adbench.model.arms import Arm, Contrast, Preload
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.versions import data

_MOST_ATTEMPTS = 8


@dataclass
class Started:
    """One arm's worker, with its case prepared. Without that, both raise the `failure`."""

    arm: Arm
    ancestor: Recipe  # of the first server that it descends from
    ready: tuple[Worker, Prepared] | None = None
    failure: Failure | None = None
    loaded: Loaded = field(default_factory=Loaded)
    memory: int = 0  # the most bytes that it held, once it has been stopped
    notes: Sequence[str] = ()

    @property
    def worker(self) -> Worker:
        return self._ready()[0]

    @property
    def prepared(self) -> Prepared:
        return self._ready()[1]

    def owns(self, failure: Failure) -> bool:
        return failure is self.failure or bool(self.ready and failure.worker is self.ready[0])

    def finish(self) -> None:
        """Another tool's benchmark has its assertions and its teardown still to come."""
        if self.arm.case.is_existing:
            self.worker.finish()

    def _ready(self) -> tuple[Worker, Prepared]:
        if self.failure:
            raise self.failure
        assert self.ready
        return self.ready


class Starter:
    """Remembers what each arm has turned out to need. A resumed run finds that out again."""

    def __init__(self, launcher: Launcher, contrasts: Sequence[Contrast]) -> None:
        self.launcher = launcher
        self._arms: dict[str, list[Arm]] = {}
        self._preloads: dict[object, list[Preload]] = {}  # by model, for each arm
        self.plan = Plan(arm.case for contrast in contrasts for arm in contrast.arms)

    def arms(self, contrast: Contrast) -> list[Arm]:
        arms = self._arms.get(contrast.name) or list(contrast.arms)
        if (preloads := self._preloads.get(contrast.head.case.model)) and not arms[-1].preload:
            return [replace(arm, preload=p) for arm, p in zip(arms, preloads, strict=False)]
        return arms

    def start(
        self,
        contrast: Contrast,
        round_: int,
        how: Preparation,
        purpose: Purpose,
        lane: Lane,
        stack: ExitStack,
    ) -> list[Started]:
        """The workers are stopped when the stack is closed. A trace has the head's alone."""
        how = replace(how, alike=how.alike or bool(contrast.base and not contrast.is_ranked))
        if purpose == Purpose.ORDINARY:
            if not all(arm.own_order for arm in self.arms(contrast)):  # as after resuming
                first = Preparation(first=True, warm=False)
                self.start(contrast, round_, first, Purpose.STEADY, lane, stack)
                stack.close()
            return self._attempt(self.arms(contrast), round_, how, purpose, lane, stack)
        arms, notes = self.arms(contrast), list[str]()
        if purpose == Purpose.TRACE:
            arms = [replace(arms[-1], setup=replace(arms[-1].setup, traces=True))]
        how = replace(how, first=how.first or contrast.name not in self._arms)
        for _ in range(_MOST_ATTEMPTS):
            stack.close()
            started = self._attempt(arms, round_, how, purpose, lane, stack)
            if not (how.first and (arms := _remedy(started, notes))):
                break
        case, started[-1].notes = contrast.head.case, notes
        if imported := {name for each in started for name in each.loaded.frameworks}:
            self.plan.add_frameworks(case, imported)
        if purpose == Purpose.STEADY:
            self._arms[contrast.name] = list(map(_as_learnt, started))
            if not (imported or started[-1].arm.preload) and any(s.loaded.useful for s in started):
                self._preloads[case.model] = [s.loaded.useful or Preload() for s in started]
        return started

    def _attempt(
        self,
        arms: Sequence[Arm],
        round_: int,
        how: Preparation,
        purpose: Purpose,
        lane: Lane,
        stack: ExitStack,
    ) -> list[Started]:
        """The sides are prepared in random order, and at once if the lane has room."""
        servers = self.plan.servers(arms, purpose, round_, lane)
        started = [Started(arm, own.parent or own) for arm, own in zip(arms, servers, strict=True)]
        conditions = arms[0].case.device, servers[0].gpu, how.plain, how.origins, how.only_compiles
        shift = Shift(conditions, round_)
        everything = lane.everything if purpose == Purpose.ORDINARY else ()
        lane = lane._replace(timing=everything or lane.timing)
        if everything and servers[0].fork:
            self.launcher.preload(list(dict.fromkeys(servers)), everything)

        def own_cores(side: int, cores: Sequence[int]) -> Sequence[int]:
            """In a ranking, the baseline may have fewer threads."""
            return cores if everything else cores[: arms[side].case.device.threads]

        def prepare(side: int, cores: Sequence[int]) -> None:
            found, arm, worker = started[side], arms[side], None
            cores, timing = own_cores(side, cores), own_cores(side, lane.timing)
            setup = replace(arm.setup, timeout=arm.case.timeout or arm.setup.timeout)
            try:
                worker = own = self.launcher.start(servers[side], setup, cores, shift)
                stack.callback(lambda: setattr(found, "memory", own.stop()))
                found.ready = own, own.prepare(arm.case, replace(how, adjustments=arm.adjustments))
                own.move(timing if cores != timing else ())
            except Failure as failure:
                found.failure = failure
            if worker and how.first:
                with suppress(Failure):
                    found.loaded = worker.loaded()

        # Where another lane is starting one of the servers, this one starts the other meanwhile.
        for side, server in enumerate([] if lane.spare or not servers[0].fork else servers):
            self.launcher.preload([server], own_cores(side, lane.timing))
        order = random.Random().sample(range(len(arms)), len(arms))
        with ThreadPoolExecutor(1) as helper:
            aside = helper.submit(prepare, order.pop(), lane.spare) if lane.spare else None
            try:
                for side in order:
                    prepare(side, lane.timing)
                if aside:
                    aside.result()
            except BaseException:
                self.launcher.cancel()
                raise
        return started


def _as_learnt(side: Started) -> Arm:
    arm = replace(side.arm, own_order=side.arm.own_order or side.loaded.own_order)
    if not side.ready:
        return arm
    repeats = side.prepared.repeats and not side.prepared.is_one_shot
    return replace(arm, adjustments=side.prepared.adjustments, repeats=repeats)


def _remedy(started: Sequence[Started], notes: list[str]) -> list[Arm]:
    """Arms with which another attempt would go better, if there are any."""
    arms = [each.arm for each in started]
    if needs := [each.loaded.needed for each in started if each.loaded.needed]:
        is_first = any(each.is_first for each in needs)
        # Once only: a project may add to a variable, and so give it another value each time.
        had = [arm.preload or Preload() for arm in arms]
        is_new = any(each.before for each in needs) and not any(each.before for each in had)
        if is_new or not any(each.is_first or (each.variables and not is_first) for each in had):
            usual = Preload(is_first=is_first)
            return [replace(s.arm, preload=s.loaded.needed or usual) for s in started]
    for each in started:
        supplied, path = data.supply(each.arm.setup.tree, str(each.failure or ""))
        if supplied:
            notes += [f"{path} is not in git, so it comes from the working tree."] if path else []
            return arms
    base, head = started[0], started[-1]
    if base.failure and base.failure.code in (Reason.ERROR, Reason.LACKING) and base.arm.fallback:
        notes.append(
            f"The base cannot run the head's suite {head.arm.case.module} ({base.failure}), "
            "so it ran its own."
        )
        return [
            replace(base.arm.fallback, preload=base.arm.preload, libraries=base.arm.libraries),
            head.arm,
        ]
    # A copy of the inputs that one side needs is made on both, so that it costs neither.
    kinds = {each.prepared.adjustments for each in started if each.ready}
    return [replace(arm, adjustments=frozenset().union(*kinds)) for arm in arms if len(kinds) > 1]
