"""Gets a worker ready for each arm of a contrast, and tries again where that can help."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from adbench.backends import BACKENDS
from adbench.engine import cores, schedule
from adbench.engine.cores import Lane
from adbench.engine.workers import Launcher, Worker
from adbench.model.api import Loaded, Preparation, Prepared, Recipe
from adbench.model.arms import Arm, Contrast, Preload
from adbench.model.failure import Failure
from adbench.versions import data

_T = TypeVar("_T")
_MOST_ATTEMPTS = 8
_MODULES_OF_A_FRAMEWORK = 1200  # about, for torch or JAX


@dataclass
class Started:
    """One arm's worker, with its case prepared or with the reason why it is not."""

    arm: Arm
    worker: Worker | None = None
    prepared: Prepared | None = None
    failure: Failure | None = None
    loaded: Loaded = field(default_factory=Loaded)


class Starter:
    """Remembers what each arm has turned out to need."""

    def __init__(self, launcher: Launcher, contrasts: Sequence[Contrast]) -> None:
        self.launcher = launcher
        self.notes: dict[str, list[str]] = {contrast.name: [] for contrast in contrasts}
        self._arms = {contrast.name: contrast.arms for contrast in contrasts}
        self._preloads: dict[object, list[Preload]] = {}  # by model, for each arm
        self._neighbours = Counter((c.head.case.module, c.head.case.framework) for c in contrasts)
        cases = [arm.case for contrast in contrasts for arm in contrast.arms]
        self._modules: dict[
            str, dict[str, None]
        ] = {}  # one server suits all of a framework's cases
        for case in cases:
            imports = BACKENDS[case.backend].imports(case.pass_) if case.backend in BACKENDS else ()
            self._modules.setdefault(case.framework, {}).update(dict.fromkeys(imports))
        self._frameworks: dict[str, tuple[str, ...]] = {}  # that each suite's plain calls import
        self._files: dict[str, dict[str, None]] = {}  # that each other tool has to collect
        for case in cases:
            self._files.setdefault(case.source, {})[case.module] = None

    def arms(self, contrast: Contrast) -> list[Arm]:
        arms = list(self._arms[contrast.name])
        if (preloads := self._preloads.get(contrast.head.case.model)) and not arms[-1].preload:
            return [replace(arm, preload=p) for arm, p in zip(arms, preloads, strict=False)]
        return arms

    def recipe(self, arm: Arm) -> Recipe:
        case, setup = arm.case, arm.setup
        common = Recipe(
            *(setup.python, case.device.name, setup.tune_malloc, setup.tree.origin),
            preload=arm.preload or Preload(),
            fork=setup.fork and not case.alone,
        )
        if case.is_existing:  # collecting imports the project, so each version has its own servers
            wanted = (case.module,) if case.alone else tuple(self._files[case.source])
            owner = replace(setup, existing=replace(setup.existing, modules=wanted))
            return replace(common, owner=owner, source=case.source, alone=case.alone)
        learnt = (
            self._frameworks.get(case.module, ())
            if case.source == "call" and not arm.preload
            else ()
        )
        modules = (*self._modules[case.framework], *learnt)
        return replace(
            common, framework=case.framework, modules=modules, owner=setup if arm.preload else None
        )

    def servers(self, arms: Sequence[Arm], index: int) -> list[tuple[Recipe, int]]:
        recipes = list(map(self.recipe, arms))
        return [(r, schedule.generation(index, shared=len(set(recipes)) == 1)) for r in recipes]

    def start(
        self, contrast: Contrast, index: int, how: Preparation, lane: Lane, stack: ExitStack
    ) -> list[Started]:
        """The workers are stopped when the stack is closed."""
        arms = self.arms(contrast)
        for _ in range(_MOST_ATTEMPTS):
            stack.close()
            started = self._attempt(arms, self.servers(arms, index), how, lane, stack)
            better = self._remedy(contrast, started) if how.first else None
            if better is None:
                break
            arms = better
        self._arms[contrast.name] = tuple(
            replace(s.arm, adjustments=s.prepared.adjustments) if s.prepared else s.arm
            for s in started
        )
        self._learn_imports(contrast, started)
        return started

    def _attempt(
        self,
        arms: Sequence[Arm],
        servers: Sequence[tuple[Recipe, int]],
        how: Preparation,
        lane: Lane,
        stack: ExitStack,
    ) -> list[Started]:
        def prepare(side: int, on: Sequence[int]) -> Started:
            found = Started(arm := arms[side])
            try:
                found.worker = worker = self.launcher.start(*servers[side], arm.setup, on)
                stack.callback(worker.stop)
                found.prepared = worker.prepare(arm.case, replace(how, adjustments=arm.adjustments))
            except Failure as failure:
                found.failure = failure
            if found.worker and how.first:
                with suppress(Failure):
                    found.loaded = found.worker.loaded()
            return found

        # Where another lane is starting one of the servers, this one starts the other meanwhile.
        for server in [] if lane.spare or not servers[0][0].fork else servers:
            self.launcher.preload([server], lane.timing)
        started = side_by_side(prepare, len(arms), lane)
        for each in started:
            if each.worker and lane.spare:
                each.worker.move(lane.timing)
        return started

    def _remedy(self, contrast: Contrast, started: Sequence[Started]) -> list[Arm] | None:
        """Arms with which another attempt would go better, if there are any."""
        arms, notes = [each.arm for each in started], self.notes[contrast.name]
        if any(each.loaded.needed for each in started) and not any(
            arm.preload and arm.preload.before for arm in arms
        ):
            needed = [replace(s.arm, preload=s.loaded.needed or Preload()) for s in started]
            if needed != arms:
                return needed
        for each in started:
            supplied, path = data.supply(each.arm.setup.tree, str(each.failure or ""))
            if supplied:
                notes += [f"{path} is not in git, so it comes from the working tree."] * bool(path)
                return arms
        base, head = started[0], started[-1]
        if base.failure and base.failure.cause in ("error", "lacking") and base.arm.fallback:
            notes.append(
                f"The base cannot run the head's suite {head.arm.case.module} ({base.failure}), "
                "so it ran its own."
            )
            return [replace(base.arm.fallback, preload=base.arm.preload), head.arm]
        # A copy of the inputs that one side needs is made on both, so that it costs neither.
        kinds = {each.prepared.adjustments for each in started if each.prepared}
        if len(kinds) > 1:
            return [replace(arm, adjustments=frozenset().union(*kinds)) for arm in arms]
        return None

    def _learn_imports(self, contrast: Contrast, started: Sequence[Started]) -> None:
        """A model whose imports are slow gets servers that have made them, if it has enough cases
        to repay a new server for every pair."""
        case = contrast.head.case
        if imported := {name for each in started for name in each.loaded.frameworks}:
            known = self._frameworks.get(case.module, ())
            self._frameworks[case.module] = tuple(sorted({*known, *imported}))
            return
        others = self._neighbours[case.module, case.framework] - 1
        most = max(len(s.loaded.useful.after) if s.loaded.useful else 0 for s in started)
        if others * most > _MODULES_OF_A_FRAMEWORK and not started[-1].arm.preload:
            self._preloads[case.model] = [s.loaded.useful or Preload() for s in started]


def side_by_side(work: Callable[[int, Sequence[int]], _T], count: int, lane: Lane) -> list[_T]:
    """Does `work(side, cores)` for each side, in random order, and at once if there is room."""
    order = random.sample(range(count), count)
    if count == 1 or (cores.CAN_PIN and not lane.spare):
        found = {side: work(side, lane.timing) for side in order}
    else:
        with ThreadPoolExecutor(1) as helper:
            other = helper.submit(work, order[0], lane.spare)
            found = {order[1]: work(order[1], lane.timing), order[0]: other.result()}
    return [found[side] for side in range(count)]
