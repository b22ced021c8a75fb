"""Gets a worker ready for each target of a row, and tries again where that can help."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from adbench.engine.resources import Slot
from adbench.engine.servers.plan import Plan
from adbench.engine.workers import Launcher, ReuseKey, Worker
from adbench.model.api import ForCompiling, ForTrace, Loaded, Preparation, Prepared, ServerSpec
from adbench.model.estimates import NAMES_CUDA
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.specs import Preload, RowSpec, Target
from adbench.versions import data

_MOST_ATTEMPTS = 8


@dataclass
class Started:
    """One target's worker, with its case prepared. Without that, both raise the `failure`."""

    target: Target
    ancestor: ServerSpec  # of the first fork server that it descends from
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
        if self.target.case.traits.is_collected:
            self.worker.finish()

    def _ready(self) -> tuple[Worker, Prepared]:
        if self.failure:
            raise self.failure
        assert self.ready
        return self.ready


class Starter:
    """Remembers what each target has turned out to need. A resumed run finds that out again."""

    def __init__(self, launcher: Launcher, row_specs: Sequence[RowSpec]) -> None:
        self.launcher = launcher
        self._targets: dict[str, list[Target]] = {}
        self._preloads: dict[object, list[Preload]] = {}  # by model, for each target
        self.plan = Plan(target.case for row_spec in row_specs for target in row_spec.targets)

    def targets(self, row_spec: RowSpec) -> list[Target]:
        targets = self._targets.get(row_spec.name) or list(row_spec.targets)
        if (preloads := self._preloads.get(row_spec.head.case.model)) and not targets[-1].preload:
            return [
                replace(target, preload=p) for target, p in zip(targets, preloads, strict=False)
            ]
        return targets

    def start(
        self, row_spec: RowSpec, round_: int, how: Preparation, slot: Slot, stack: ExitStack
    ) -> list[Started]:
        """The workers are stopped when the stack is closed."""
        how = replace(how, alike=how.alike or bool(row_spec.base and not row_spec.is_ranked))
        if how.ordinary:
            if not all(target.own_order for target in self.targets(row_spec)):  # as after resuming
                first = Preparation(first=True, warm=False)
                self.start(row_spec, round_, first, slot, stack)
                stack.close()
            return self._attempt(self.targets(row_spec), round_, how, slot, stack)
        targets, notes = self.targets(row_spec), list[str]()
        if isinstance(how, ForTrace):
            targets = [replace(targets[-1], setup=replace(targets[-1].setup, traces=True))]
        how = replace(how, first=how.first or row_spec.name not in self._targets)
        for _ in range(_MOST_ATTEMPTS):
            stack.close()
            started = self._attempt(targets, round_, how, slot, stack)
            if not (how.first and (targets := _remedy(started, notes))):
                break
        case, started[-1].notes = row_spec.head.case, notes
        if imported := {name for each in started for name in each.loaded.frameworks}:
            self.plan.add_frameworks(case, imported)
        if not isinstance(how, ForTrace):
            self._targets[row_spec.name] = list(map(_as_learnt, started))
            if not (imported or started[-1].target.preload) and any(
                s.loaded.useful for s in started
            ):
                self._preloads[case.model] = [s.loaded.useful or Preload() for s in started]
        return started

    def _attempt(
        self, targets: Sequence[Target], round_: int, how: Preparation, slot: Slot, stack: ExitStack
    ) -> list[Started]:
        """The sides are prepared in random order, and at once if the job slot has room."""
        given = targets
        if how.observed:  # on both sides, since its hooks and its records move a time by percents
            targets = [replace(each, setup=replace(each.setup, traces=True)) for each in targets]
        rechecks_answers = bool(how.answers and round_)
        servers = self.plan.servers(targets, round_, slot, how.ordinary, rechecks_answers)
        started = [
            Started(target, own.parent or own) for target, own in zip(given, servers, strict=True)
        ]
        conditions = (
            targets[0].case.device,
            servers[0].process.gpu,
            how.ordinary,
            how.needs_origins,
            isinstance(how, ForCompiling),
            rechecks_answers,
            bool((call := targets[0].case.call) and call.once),  # which needs a new process
        )
        reuse = ReuseKey(conditions, round_)
        everything = slot.everything if how.ordinary else ()
        slot = slot._replace(timing=everything or slot.timing)
        if everything and servers[0].fork:
            self.launcher.preload(list(dict.fromkeys(servers)), everything)

        def own_cores(side: int, cores: Sequence[int]) -> Sequence[int]:
            """In a ranking, the baseline may have fewer threads."""
            return cores if everything else cores[: targets[side].case.device.threads]

        def prepare(side: int, cores: Sequence[int]) -> None:
            found, target, worker = started[side], targets[side], None
            cores, timing = own_cores(side, cores), own_cores(side, slot.timing)
            setup = replace(target.setup, timeout=target.case.timeout or target.setup.timeout)
            try:
                worker = own = self.launcher.start(servers[side], setup, cores, reuse)
                stack.callback(lambda: setattr(found, "memory", own.stop()))
                found.ready = (
                    own,
                    own.prepare(target.case, replace(how, adjustments=target.adjustments)),
                )
                own.move(timing if cores != timing else ())
            except Failure as failure:
                found.failure = failure
            if worker and (how.first or (how.observed and found is started[-1])):
                with suppress(Failure):
                    found.loaded = worker.loaded()

        # Where another job slot is starting one of the fork servers, this one starts the other
        # meanwhile.
        for side, server in enumerate([] if slot.spare or not servers[0].fork else servers):
            self.launcher.preload([server], own_cores(side, slot.timing))
        order = random.Random().sample(range(len(targets)), len(targets))
        with ThreadPoolExecutor(1) as helper:
            aside = helper.submit(prepare, order.pop(), slot.spare) if slot.spare else None
            try:
                for side in order:
                    prepare(side, slot.timing)
                if aside:
                    aside.result()
            except BaseException:
                self.launcher.cancel()
                raise
        return started


def _as_learnt(side: Started) -> Target:
    target = replace(side.target, own_order=side.target.own_order or side.loaded.own_order)
    if not side.ready:
        return target
    repeats = side.prepared.repeats and not side.prepared.is_one_shot
    return replace(target, adjustments=side.prepared.adjustments, repeats=repeats)


def _remedy(started: Sequence[Started], notes: list[str]) -> list[Target]:
    """Targets with which another attempt would go better, if there are any."""
    targets = [each.target for each in started]
    if needs := [each.loaded.needed for each in started if each.loaded.needed]:
        is_first = any(each.is_first for each in needs)
        # This is tried only once, since a project that appends to a variable gives it a new value
        # each time.
        had = [target.preload or Preload() for target in targets]
        is_new = any(each.before for each in needs) and not any(each.before for each in had)
        if is_new or not any(each.is_first or (each.variables and not is_first) for each in had):
            usual = Preload(is_first=is_first)
            return [replace(s.target, preload=s.loaded.needed or usual) for s in started]
    late = [each.failure and each.failure.code == Reason.NAMES_CUDA for each in started]
    if any(late):
        return [
            replace(target, adjustments=frozenset([NAMES_CUDA])) if is_late else target
            for target, is_late in zip(targets, late, strict=True)
        ]
    for each in started:
        supplied, path = data.supply(each.target.setup.tree, str(each.failure or ""))
        if supplied:
            notes += [f"{path} is not in git, so it comes from the working tree."] if path else []
            return targets
    base, head = started[0], started[-1]
    if (
        base.failure
        and base.failure.code in (Reason.ERROR, Reason.LACKING)
        and base.target.fallback
    ):
        notes.append(
            f"The base cannot run the head's suite {head.target.case.module} ({base.failure}), "
            "so it ran its own."
        )
        return [
            replace(
                base.target.fallback, preload=base.target.preload, libraries=base.target.libraries
            ),
            head.target,
        ]
    # If one side needs its inputs copied, both sides copy them, so that the cost cancels.
    kinds = {each.prepared.adjustments for each in started if each.ready}
    return [
        replace(target, adjustments=frozenset().union(*kinds))
        for target in targets
        if len(kinds) > 1
    ]
