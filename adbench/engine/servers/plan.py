"""The one plan for how a side's workers start: which fork server each is forked from, for each
purpose.

A fork server is a process that has imported what its workers need, and has run nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto

from adbench.backends import BACKENDS
from adbench.backends.framework import FRAMEWORKS
from adbench.engine.resources import Slot
from adbench.model.api import ServerSpec
from adbench.model.cases import CaseSpec
from adbench.model.devices import CPU, Device
from adbench.model.specs import Preload, Setup, Target

ROUNDS_OF_A_GENERATION = 10  # shared between two fork servers, after which two new ones take over


class Purpose(Enum):
    # Timing in pairs: one framework fork server for both sides, with tuned conditions.
    STEADY = auto()
    ORDINARY = auto()  # the project is imported first, and nothing is tuned
    TRACE = auto()  # as for steady timing, with the observer following the code
    COLD = auto()  # a new process with empty compile caches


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
        purpose: Purpose,
        round_: int,
        slot: Slot,
        rechecks_answers: bool = False,
    ) -> list[ServerSpec]:
        """A fork server's memory layout biases all its forks by some percent. If both sides share
        one fork server, that bias cancels. Two such fork servers alternate, because a real change
        can depend on the layout. Sides that cannot share one get new ones for every pair."""
        server_specs = [self.server_spec(target, purpose, slot) for target in targets]
        if purpose == Purpose.COLD or (purpose != Purpose.ORDINARY and targets[-1].keeps_servers):
            # All forks of a fork server share whatever it drew at random as it imported the tests.
            generation = int(rechecks_answers)
            return [_aged(server_spec, generation, generation) for server_spec in server_specs]
        if purpose == Purpose.ORDINARY:  # where a layout can decide page faults, and half the time
            return [_aged(server_spec, round_, 0) for server_spec in server_specs]
        if len({server_spec.parent or server_spec for server_spec in server_specs}) > 1:
            return [_aged(server_spec, round_, round_) for server_spec in server_specs]
        shared = 2 * (round_ // ROUNDS_OF_A_GENERATION) + round_ % 2
        # An alarm needs three pairs, so it never rests on the versions' first fork servers alone.
        return [_aged(server_spec, shared, int(round_ > 1)) for server_spec in server_specs]

    def server_spec(
        self, target: Target, purpose: Purpose, slot: Slot, folder: str = ""
    ) -> ServerSpec:
        """`folder` is an empty one, for the compile caches of a cold start."""
        case, setup = target.case, target.setup
        preload = (target.own_order if purpose == Purpose.ORDINARY else target.preload) or Preload()
        variables = setup.existing.variables if case.traits.is_collected else preload.variables
        learnt = self._frameworks.get(case.module, ()) if not case.traits.is_workload else ()
        shared = ServerSpec(
            *(setup.python, case.device.name, setup.tune_malloc, setup.tree.origin),
            framework=case.framework,
            modules=(*self._modules[case.framework], *learnt),
            preload=Preload(variables),
            fork=setup.fork and not case.alone,
            gpu=slot.gpu.gpu.identity if slot.gpu else "",
            estimates=setup.estimates,
        )
        own = replace(shared, owner=setup, preload=preload)
        if case.traits.is_collected:
            wanted = (case.module,) if case.alone else tuple(self._files[case.source])
            owner = replace(setup, existing=replace(setup.existing, modules=wanted))
            own = replace(shared, owner=owner, source=case.source, alone=case.alone)
            own = replace(own, preload=replace(own.preload, pools=preload.pools))
            shared = replace(shared, modules=target.libraries)
        has_own = bool(
            case.traits.is_collected or preload.before or preload.after or preload.is_first
        )

        if purpose == Purpose.COLD:
            modules, preload = FRAMEWORKS[case.framework].modules, replace(own.preload, after=())
            return replace(own, modules=modules, preload=preload, fork=False, cold=folder)
        if purpose == Purpose.ORDINARY:
            cores = len(slot.everything or slot.timing[: case.device.threads]) or 1
            return replace(own if has_own else shared, tune_malloc=False, ordinary=cores)
        # Each worker would otherwise import that version's workloads again.
        if not (has_own or (setup.tree.is_adbench and case.traits.is_workload and shared.fork)):
            return shared
        if case.traits.is_confined:
            files = (case.module,) if case.alone else case.collected_with
            return of_tests(setup, files, case.device, shared.gpu, shared.fork)
        can_share = not case.traits.is_process and not preload.is_first
        can_share = can_share and (shared.fork or not case.traits.is_collected)
        return replace(own, parent=shared) if can_share else own


def of_tests(
    setup: Setup, files: tuple[str, ...], device: Device = CPU, gpu: str = "", fork: bool = True
) -> ServerSpec:
    """One fork server of each side starts pytest, and its forks each collect some test files."""
    started = ServerSpec(
        *(setup.python, device.name, setup.tune_malloc, setup.tree.origin),
        owner=setup,
        preload=Preload(setup.existing.variables),
        fork=setup.fork and fork,
        source="tests",
        gpu=gpu,
    )
    owner = replace(setup, existing=replace(setup.existing, modules=files))
    return replace(started, owner=owner, parent=started) if files else started


def _aged(server_spec: ServerSpec, generation: int, own: int) -> ServerSpec:
    if server_spec.parent:
        return replace(
            server_spec, parent=replace(server_spec.parent, generation=generation), generation=own
        )
    return replace(server_spec, generation=generation)
