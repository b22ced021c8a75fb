"""The one plan for how a side's workers start: which fork server each is forked from, for steady
timing, an ordinary process or a cold start.

A fork server is a process that has imported what its workers need, and has run nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from adbench.backends import BACKENDS
from adbench.backends.framework import FRAMEWORKS
from adbench.engine.resources import Slot
from adbench.model.api import Collecting, ProcessSpec, ServerSpec
from adbench.model.cases import CaseSpec
from adbench.model.devices import CPU, Device
from adbench.model.specs import Preload, Setup, Target

ROUNDS_OF_A_GENERATION = 10  # shared between two fork servers, after which two new ones take over


class Plan:
    def __init__(self, cases: Iterable[CaseSpec]) -> None:
        self._modules: dict[str, dict[str, None]] = {}  # that all of a framework's cases import
        self._files: dict[str, dict[str, None]] = {}  # that each other tool has to collect
        self._frameworks: dict[str, tuple[str, ...]] = {}  # that each suite's plain calls import
        for case in cases:
            imports = BACKENDS[case.backend].imports(case.pass_) if case.backend in BACKENDS else ()
            self._modules.setdefault(case.framework, {}).update(dict.fromkeys(imports))
            self._files.setdefault(case.source, {})[case.module] = None

    def add_frameworks(self, case: CaseSpec, names: Iterable[str]) -> None:
        """A plain call's frameworks are known only once it has imported them."""
        self._frameworks[case.module] = tuple(
            sorted({*self._frameworks.get(case.module, ()), *names})
        )

    def servers(
        self,
        targets: Sequence[Target],
        round_: int,
        slot: Slot,
        ordinary: bool = False,
        rechecks_answers: bool = False,
    ) -> list[ServerSpec]:
        """A fork server's memory layout biases all its forks by some percent. If both sides share
        one fork server, that bias cancels. Two such fork servers alternate, because a real change
        can depend on the layout. Sides that cannot share one get new ones for every pair."""
        server_specs = [(self._ordinary if ordinary else self._steady)(t, slot) for t in targets]
        if targets[-1].keeps_servers and not ordinary:
            # All forks of a fork server share whatever it drew at random as it imported the tests.
            generation = int(rechecks_answers)
            return [_aged(server_spec, generation, generation) for server_spec in server_specs]
        if ordinary:  # where a layout can decide page faults, and half the time
            return [_aged(server_spec, round_, 0) for server_spec in server_specs]
        if len({server_spec.parent or server_spec for server_spec in server_specs}) > 1:
            return [_aged(server_spec, round_, round_) for server_spec in server_specs]
        shared = 2 * (round_ // ROUNDS_OF_A_GENERATION) + round_ % 2
        # An alarm needs three pairs, so it never rests on the versions' first fork servers alone.
        return [_aged(server_spec, shared, int(round_ > 1)) for server_spec in server_specs]

    def cold(self, target: Target, slot: Slot, folder: str) -> ServerSpec:
        """A new process, whose compile caches are in this empty folder."""
        own = self._shared_and_own(target, target.preload, slot)[1]
        return replace(
            own,
            process=replace(own.process, cold=folder),
            modules=FRAMEWORKS[target.case.framework].modules,
            preload=replace(own.preload, after=()),
            fork=False,
        )

    def _ordinary(self, target: Target, slot: Slot) -> ServerSpec:
        """The project is imported first, and nothing is tuned."""
        shared, own = self._shared_and_own(target, target.own_order, slot)
        chosen = own if _needs_its_own(target.case, target.own_order) else shared
        cores = len(slot.everything or slot.timing[: target.case.device.threads]) or 1
        return replace(chosen, process=replace(chosen.process, tune_malloc=False, ordinary=cores))

    def _steady(self, target: Target, slot: Slot) -> ServerSpec:
        """Where they can, both sides descend from one fork server, which holds the framework."""
        case, setup, preload = target.case, target.setup, target.preload or Preload()
        shared, own = self._shared_and_own(target, preload, slot)
        # Each worker would otherwise import that version's workloads again.
        has_workloads = setup.tree.is_adbench and case.traits.is_workload and shared.fork
        if not (has_workloads or _needs_its_own(case, preload)):
            return shared
        if case.traits.is_confined:
            files = (case.module,) if case.alone else case.collected_with
            return of_tests(setup, files, case.device, shared.process.gpu, shared.fork)
        can_share = not case.traits.is_process and not preload.is_first
        can_share = can_share and (shared.fork or not case.traits.is_collected)
        return replace(own, parent=shared) if can_share else own

    def _shared_and_own(
        self, target: Target, preload: Preload | None, slot: Slot
    ) -> tuple[ServerSpec, ServerSpec]:
        """A fork server that holds nothing of the project, and one that holds this version."""
        case, setup, preload = target.case, target.setup, preload or Preload()
        variables = setup.existing.variables if case.traits.is_collected else preload.variables
        learnt = self._frameworks.get(case.module, ()) if not case.traits.is_workload else ()
        shared = ServerSpec(
            ProcessSpec.of(setup, case.device, slot.gpu.gpu.identity if slot.gpu else ""),
            case.framework,
            (*self._modules[case.framework], *learnt),
            preload=Preload(variables),
            fork=setup.fork and not case.alone,
        )
        if not case.traits.is_collected:
            return shared, replace(shared, owner=setup, preload=preload)
        wanted = (case.module,) if case.alone else tuple(self._files[case.source])
        own = replace(
            shared,
            owner=replace(setup, existing=replace(setup.existing, modules=wanted)),
            preload=Preload(variables, pools=preload.pools),
            collects=Collecting(case.source, case.alone),
        )
        return replace(shared, modules=target.libraries), own


def _needs_its_own(case: CaseSpec, preload: Preload | None) -> bool:
    imports = preload and (preload.before or preload.after or preload.is_first)
    return bool(case.traits.is_collected or imports)


def of_tests(
    setup: Setup, files: tuple[str, ...], device: Device = CPU, gpu: str = "", fork: bool = True
) -> ServerSpec:
    """One fork server of each side starts pytest, and its forks each collect some test files."""
    started = ServerSpec(
        ProcessSpec.of(setup, device, gpu),
        owner=setup,
        preload=Preload(setup.existing.variables),
        collects=Collecting("tests"),
        fork=setup.fork and fork,
    )
    owner = replace(setup, existing=replace(setup.existing, modules=files))
    return replace(started, owner=owner, parent=started) if files else started


def _aged(server_spec: ServerSpec, generation: int, own: int) -> ServerSpec:
    if server_spec.parent:
        return replace(
            server_spec, parent=replace(server_spec.parent, generation=generation), generation=own
        )
    return replace(server_spec, generation=generation)
