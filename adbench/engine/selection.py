"""From the suites and the flags to the cases that this command will handle."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from adbench.config import Config
from adbench.engine import devices, resources
from adbench.engine.schedule import cost
from adbench.engine.servers.launcher import fresh_worker
from adbench.model import names
from adbench.model.cases import Axes, CaseSpec, Discovery
from adbench.model.devices import CPU, GPU, Device
from adbench.model.errors import UserError
from adbench.model.failure import Failure
from adbench.model.keys import key_of
from adbench.model.reasons import Reason
from adbench.model.specs import Existing, Setup
from adbench.system.console import say, shell_words


class CannotLoad(UserError):
    """The project or its cases cannot be built or imported, which other packages may cure."""


if TYPE_CHECKING:
    from adbench.engine.unit_tests.findings import Findings


class NotInstalled(CannotLoad):
    """Every selected case needs a framework that this environment lacks."""


class NoCases(UserError):
    """The suites load, but declare nothing that fits."""


class NoCasesLoaded(NoCases, CannotLoad):
    """Nothing fits, but a module that cannot be imported may hold something that does."""


@dataclass(frozen=True)
class Selection:
    patterns: Sequence[str] = ()
    matrix: str = "core"
    kinds: Sequence[str] = ()  # "cpu" and "cuda"
    threads: Sequence[int] = ()
    backends: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    shard: tuple[int, int] = (1, 1)
    passes: Sequence[str] = ()
    existing: Existing = field(default_factory=Existing)
    builds: bool = True
    estimates: bool = False

    def conditions(self, config: Config) -> list[tuple[str, object]]:
        """The flags and settings that affect a measurement, are not in a case's name, and are not
        the default.

        Figures that were taken under other conditions are never resumed or merged with these.
        """
        own, usual = self.existing, Config(config.root)
        found: dict[str, object] = {"pytest_args": own.pytest_args, "setup": own.setup}
        found |= {"estimates": self.estimates, "saved": own.saved}
        if own.sources:
            found |= {"device": own.device, "threads": [n for n in self.threads if n > 1]}
        for key in ("tune_malloc", "fork", "flush_l2", "build_command", "install_command"):
            if getattr(config, key) != getattr(usual, key):
                found[key] = repr(getattr(config, key))
        return [(key, value) for key, value in found.items() if value]

    @property
    def flags(self) -> str:
        """The flags with which `-k` can reach these cases again."""
        words = [] if self.matrix != "full" else ["--matrix", "full"]
        axes = {"--threads": self.threads, "--backend": self.backends, "--dtype": self.dtypes}
        for flag, values in (axes | {"--pass": self.passes}).items():
            words += [flag, ",".join(map(str, values))] if values else []
        own = self.existing
        given = {"--pytest": own.pytest, "--tests": own.tests, "--setup": own.setup}
        for flag, texts in (given | {"--stmt": own.statements, "--command": own.commands}).items():
            words += [word for text in texts for word in (flag, text)]
        if self.existing.device and own.sources:
            words += ["--device", self.existing.device]
        if self.existing.pytest_args:
            words.append(f"--pytest-args={shlex.join(self.existing.pytest_args)}")
        if self.existing.asv:
            words.append("--asv")
        if not self.builds:
            words.append("--no-build")
        if own.saved:
            words.append("--statements")
        if self.estimates:
            words.append("--estimate-gpu")
        return shell_words(words)


@dataclass(frozen=True)
class Chosen:
    cases: list[CaseSpec]  # this shard's
    family: int  # how many there are in all shards together
    key: str  # the same for all shards of one selection, on any host
    not_installed: dict[str, str]  # selected cases that cannot run, with the package that they lack
    found: Discovery
    of_tests: "Findings | None" = None  # with --tests

    @property
    def shown(self) -> list[CaseSpec]:
        extra = self.of_tests.extra if self.of_tests else ()
        return [case for case in self.cases if case.is_shown and case.name not in extra]

    def only(self, names: Collection[str]) -> "Chosen":
        calls = {
            replace(c.call, keeps_state=True) for c in self.cases if c.name in names and c.call
        }
        cases = [case for case in self.cases if case.name in names or case.call in calls]
        found = self.of_tests and replace(self.of_tests.asked_for(names), settled={}, blocked=())
        return replace(self, cases=cases, of_tests=found)


def discover(setup: Setup, selection: Selection) -> Discovery:
    cpus = [Device.with_threads(count).name for count in selection.threads]
    axes = Axes(
        [*cpus, "cuda"] if cpus else [],
        *map(list, (selection.backends, selection.dtypes, selection.passes)),
    )
    existing, parts = setup.existing, []
    for source in [""] * _has_suites(setup) + existing.sources:
        with fresh_worker(setup, source=source) as worker:
            parts.append(worker.discover(selection.matrix, axes))
    return Discovery(
        cases=[case for part in parts for case in part.cases],
        declared=[name for part in parts for name in part.declared],
        missing=parts[0].missing if parts else {},
        unloaded={module: why for part in parts for module, why in part.unloaded.items()},
        packages=parts[0].packages if parts else {},
        libraries={source: own for part in parts for source, own in part.libraries.items()},
    )


def _on_its_device(case: CaseSpec, selection: Selection) -> CaseSpec:
    """A case that is not a suite's has no device in its name, so the flags give it one."""
    if not case.traits.is_collected:
        return case
    if selection.threads[1:]:
        raise UserError(
            "only a suite's cases are named by their cores, so give --threads one number"
        )
    is_command = case.traits.is_process
    if selection.existing.device == "cuda" and not is_command:
        return replace(case, device=GPU)
    (count,) = selection.threads or [resources.usable() if is_command else 1]
    return replace(case, device=Device.with_threads(count))


def _has_suites(setup: Setup) -> bool:
    """Beside plain asv benchmarks, only a folder that speaks of adbench is searched for suites."""
    files = Path(setup.suites).rglob("*.py")
    if setup.existing.asv:
        return any(b"adbench" in file.read_bytes() for file in files)
    return not setup.existing.sources and any(files)


def choose(setup: Setup, selection: Selection) -> Chosen:
    existing = " ".join([*setup.existing.pytest, Path(setup.existing.asv_folder).name]).strip()
    if setup.existing.sources and setup.tree.broken:
        raise CannotLoad(setup.tree.broken)
    if not (setup.existing.sources or _has_suites(setup)):
        folder = Path(setup.suites).name
        raise NoCases(f"there are no suites in {folder}/: run `adbench init` for an example")
    try:
        found = discover(setup, selection)
    except Failure as failure:
        what = "benchmarks" if existing else "suites"
        raise CannotLoad(f"the {what} cannot be loaded: {setup.tree.broken or failure}") from None
    if existing and not any(case.suite for case in found.cases):
        cause = (
            " ".join(found.notes[:1])
            or "Name a path whose tests use the `benchmark` fixture, or that holds asv benchmarks."
        )
        error = NoCasesLoaded if found.unloaded else NoCases
        raise error(f"there are no benchmarks in {existing}. {cause}")
    for note in found.notes:
        say(note)
    return of_found(setup, selection, found)


def of_found(setup: Setup, selection: Selection, found: Discovery) -> Chosen:
    """Those that the flags select, and that can run here."""
    cases = [_on_its_device(case, selection) for case in found.cases]
    kinds = selection.kinds
    cases = [c for c in cases if not kinds or c.device.kind in kinds or c.traits.is_process]
    if selection.estimates:
        cases = _to_estimate(cases)
    # What a suite holds is unknown if it cannot be imported, so only -k can leave it unselected.
    absent = {
        module: why.split()[0]
        for module, (code, why) in found.unloaded.items()
        if code == Reason.NOT_INSTALLED and not selection.patterns
    }
    if absent and not cases:
        raise NotInstalled(f"no selected case can run here. {' '.join(found.notes)}")
    if not cases:
        fix = "add a Suite with workloads" if not found.declared else "try other flags"
        raise NoCases(f"the suites have no such case in the {selection.matrix} matrix: {fix}")

    try:
        wanted = set(names.select(selection.patterns, [case.name for case in cases]))
    except UserError as error:
        raise CannotLoad(error) if found.unloaded else error from None
    cases = [case for case in cases if case.name in wanted]
    # A case that can have no estimate is skipped, whatever is installed.
    missing = {k: v for k, v in found.missing.items() if k == "torch" or not selection.estimates}
    needs_gpu = "cuda" in selection.kinds and not selection.estimates
    usable, reasons = runnable(setup, cases, missing, needs_gpu)
    absent |= {
        case.name: missing[case.framework]
        for case in cases
        if case.framework in missing
        if not case.device.is_gpu or "cuda" in selection.kinds
    }
    if not usable:
        raise (NotInstalled if absent else UserError)(
            f"no selected case can run here. {' '.join(reasons)}"
        )
    for reason in reasons:
        say(reason)
    key = key_of(sorted((case.name, case.version) for case in usable), selection.shard[1])
    return Chosen(shard(usable, *selection.shard), len(usable), key, absent, found)


def _to_estimate(cases: list[CaseSpec]) -> list[CaseSpec]:
    """A suite's CUDA cases, and its CPU cases that have no such twin. All run on the CPU."""

    def anywhere(case: CaseSpec) -> object:
        name = None if case.traits.is_collected else names.parse(case.name)
        return name._replace(device="") if name else case.name

    best: dict[object, CaseSpec] = {}
    for case in cases:
        if case.device.is_gpu or anywhere(case) not in best:
            best[anywhere(case)] = replace(case, device=CPU)
    return list(best.values())


def with_first_implementations(
    setup: Setup, selection: Selection, cases: list[CaseSpec]
) -> list[CaseSpec]:
    """Adds the cases against which these implementations are checked, where -k left them out."""

    def key(case: CaseSpec, model: str) -> names.Name | None:
        name = names.parse(case.name)
        return name and name._replace(model=model or name.model, backend="")

    wanted = {key(e, e.first) for e in cases if e.first} - {key(e, "") for e in cases}
    if not wanted:
        return cases
    everything = choose(setup, replace(selection, patterns=(), backends=(), shard=(1, 1))).cases
    firsts = {key(case, ""): case for case in reversed(everything) if key(case, "") in wanted}
    return [*firsts.values(), *cases]


def runnable(
    setup: Setup, cases: Sequence[CaseSpec], missing: dict[str, str], need_gpu: bool = False
) -> tuple[list[CaseSpec], list[str]]:
    """The cases that this machine can run, and a line for each reason why others cannot."""
    reasons = [
        f"The {framework} cases are left out: {missing[framework]} is not installed."
        for framework in sorted({case.framework for case in cases} & missing.keys())
    ]
    cases = [case for case in cases if case.framework not in missing]
    on_gpu = sorted({case.framework for case in cases if case.device.is_gpu})
    problems = devices.gpu_problems(setup, on_gpu, thorough=need_gpu)
    if problems and need_gpu:
        causes = "; ".join(f"for {framework}, {cause}" for framework, cause in problems.items())
        raise UserError(
            f"--device cuda needs a usable GPU: {causes}. Fix that, or use --device cpu"
        )
    # On a machine with no GPU nothing is said, unless that leaves nothing to run.
    expected = {devices.NO_DRIVER} if any(not case.device.is_gpu for case in cases) else set()
    for cause in sorted(set(problems.values()) - expected):
        affected = " and ".join(name for name, why in problems.items() if why == cause)
        reasons.append(f"The CUDA cases of {affected} are left out: {cause}.")
    cases = [e for e in cases if not e.device.is_gpu or e.framework not in problems]
    most = resources.usable()
    fitting = [case for case in cases if case.device.is_gpu or case.device.threads <= most]
    if len(fitting) < len(cases):
        reasons.append(f"The cases for more cores are left out: {most} can be used here.")
    return fitting, reasons


def shard(cases: Sequence[CaseSpec], index: int, count: int) -> list[CaseSpec]:
    """Gives out the slowest cases first, each to the shard with the least work. `index` counts from
    1."""
    loads, mine = [0.0] * min(count, len(cases)), set()
    for case in sorted(cases, key=lambda case: (-cost(case), case.name)):
        lightest = loads.index(min(loads))
        loads[lightest] += cost(case)
        if lightest == index - 1:
            mine.add(case.name)
    return [case for case in cases if case.name in mine]
