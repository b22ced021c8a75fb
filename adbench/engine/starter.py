"""Gets a worker ready for each arm of a contrast, and tries again where that can help."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from adbench.backends import BACKENDS
from adbench.engine.resources import Lane
from adbench.engine.workers import Launcher, Shift, Worker
from adbench.model.api import Loaded, Preparation, Prepared, Recipe
from adbench.model.arms import Arm, Contrast, Preload
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.versions import data

ROUNDS_OF_A_GENERATION = 10  # shared between two servers, after which two new ones take over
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
        self._frameworks: dict[str, tuple[str, ...]] = {}  # that each suite's plain calls import
        self._modules: dict[str, dict[str, None]] = {}  # that all of a framework's cases import
        self._files: dict[str, dict[str, None]] = {}  # that each other tool has to collect
        for case in (arm.case for contrast in contrasts for arm in contrast.arms):
            imports = BACKENDS[case.backend].imports(case.pass_) if case.backend in BACKENDS else ()
            self._modules.setdefault(case.framework, {}).update(dict.fromkeys(imports))
            self._files.setdefault(case.source, {})[case.module] = None

    def arms(self, contrast: Contrast) -> list[Arm]:
        arms = self._arms.get(contrast.name) or list(contrast.arms)
        if (preloads := self._preloads.get(contrast.head.case.model)) and not arms[-1].preload:
            return [replace(arm, preload=p) for arm, p in zip(arms, preloads, strict=False)]
        return arms

    def recipe(self, arm: Arm, lane: Lane) -> Recipe:
        """A version's own server is a fork of a shared one, unless the project must come first."""
        case, setup, preload = arm.case, arm.setup, arm.preload or Preload()
        learnt = self._frameworks.get(case.module, ()) if case.source == "call" else ()
        shared = Recipe(
            *(setup.python, case.device.name, setup.tune_malloc, setup.tree.origin),
            framework=case.framework,
            modules=(*self._modules[case.framework], *(() if preload.is_first else learnt)),
            fork=setup.fork and not case.alone,
            gpu=lane.gpu.gpu.identity if lane.gpu else "",
        )
        if case.is_existing:
            shared = replace(shared, preload=Preload(setup.existing.variables))
            wanted = (case.module,) if case.alone else tuple(self._files[case.source])
            owner = replace(setup, existing=replace(setup.existing, modules=wanted))
            own = replace(shared, owner=owner, source=case.source, alone=case.alone)
            if preload.is_first or not shared.fork:
                return own
            return replace(own, parent=replace(shared, modules=arm.libraries))
        if not arm.preload:
            return shared
        return replace(
            shared, owner=setup, preload=preload, parent=None if preload.is_first else shared
        )

    def servers(self, arms: Sequence[Arm], round_: int, lane: Lane) -> list[Recipe]:
        """A server's memory layout biases all its forks by some percent. Where the arms share one
        that cancels, and two only alternate because a real change can depend on the layout. Arms
        that cannot share one need new servers for every pair."""
        recipes = [self.recipe(arm, lane) for arm in arms]
        if len({recipe.parent or recipe for recipe in recipes}) > 1:
            return [_aged(recipe, round_, round_) for recipe in recipes]
        shared = 2 * (round_ // ROUNDS_OF_A_GENERATION) + round_ % 2
        # An alarm needs three pairs, so it never rests on the versions' first servers alone.
        return [_aged(recipe, shared, int(round_ > 1)) for recipe in recipes]

    def start(
        self, contrast: Contrast, round_: int, how: Preparation, lane: Lane, stack: ExitStack
    ) -> list[Started]:
        """The workers are stopped when the stack is closed."""
        arms, notes = self.arms(contrast), list[str]()
        how = replace(how, first=how.first or contrast.name not in self._arms)
        how = replace(how, alike=how.alike or bool(contrast.base and not contrast.is_ranked))
        for _ in range(_MOST_ATTEMPTS):
            stack.close()
            started = self._attempt(arms, round_, how, lane, stack)
            if not (how.first and (arms := _remedy(started, notes))):
                break
        self._arms[contrast.name] = [
            replace(s.arm, adjustments=s.prepared.adjustments) if s.ready else s.arm
            for s in started
        ]
        case, started[-1].notes = contrast.head.case, notes
        if imported := {name for each in started for name in each.loaded.frameworks}:
            known = self._frameworks.get(case.module, ())
            self._frameworks[case.module] = tuple(sorted({*known, *imported}))
        elif any(each.loaded.useful for each in started) and not started[-1].arm.preload:
            self._preloads[case.model] = [each.loaded.useful or Preload() for each in started]
        return started

    def _attempt(
        self, arms: Sequence[Arm], round_: int, how: Preparation, lane: Lane, stack: ExitStack
    ) -> list[Started]:
        """The sides are prepared in random order, and at once if the lane has room."""
        servers = self.servers(arms, round_, lane)
        started = [Started(arm, own.parent or own) for arm, own in zip(arms, servers, strict=True)]
        shift = Shift((arms[0].case.device, servers[0].gpu, how.plain, how.origins), round_)

        def prepare(side: int, cores: Sequence[int]) -> None:
            found, arm, worker = started[side], arms[side], None
            setup = replace(arm.setup, timeout=arm.case.timeout or arm.setup.timeout)
            try:
                worker = own = self.launcher.start(servers[side], setup, cores, shift)
                stack.callback(lambda: setattr(found, "memory", own.stop()))
                found.ready = own, own.prepare(arm.case, replace(how, adjustments=arm.adjustments))
                own.move(lane.timing if cores != lane.timing else ())
            except Failure as failure:
                found.failure = failure
            if worker and how.first:
                with suppress(Failure):
                    found.loaded = worker.loaded()

        # Where another lane is starting one of the servers, this one starts the other meanwhile.
        for server in [] if lane.spare or not servers[0].fork else servers:
            self.launcher.preload([server], lane.timing)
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


def _aged(recipe: Recipe, generation: int, own: int) -> Recipe:
    if recipe.parent:
        return replace(recipe, parent=replace(recipe.parent, generation=generation), generation=own)
    return replace(recipe, generation=generation)


def _remedy(started: Sequence[Started], notes: list[str]) -> list[Arm]:
    """Arms with which another attempt would go better, if there are any."""
    arms = [each.arm for each in started]
    if any(each.loaded.needed for each in started) and not any(
        arm.preload and arm.preload.before for arm in arms
    ):
        needed = [
            replace(s.arm, preload=s.loaded.needed or Preload(is_first=True)) for s in started
        ]
        if needed != arms:
            return needed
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
