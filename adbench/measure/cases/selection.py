"""From the suites and the flags to the cases that this command will handle."""

import hashlib
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from adbench import names
from adbench.console import say
from adbench.errors import UserError
from adbench.measure import cores
from adbench.measure.cases import devices
from adbench.measure.process import Failure, Worker
from adbench.measure.side import Axes, Entry, Side


class NoCases(UserError):
    """The suites load, but declare nothing that fits."""


@dataclass(frozen=True)
class Selection:
    patterns: Sequence[str] = ()
    matrix: str = "core"
    kinds: Sequence[str] = ()  # "cpu" and "cuda"
    threads: Sequence[int] = ()
    backends: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    shard: tuple[int, int] = (1, 1)

    @property
    def flags(self) -> str:
        """The flags with which `-k` can reach these cases again."""
        words = [] if self.matrix != "full" else ["--matrix", "full"]
        axes = {"--threads": self.threads, "--backend": self.backends, "--dtype": self.dtypes}
        for flag, values in axes.items():
            words += [flag, ",".join(map(str, values))] if values else []
        return shlex.join(words)


@dataclass(frozen=True)
class Chosen:
    entries: list[Entry]  # this shard's
    family: int  # how many there are in all shards together
    declared: list[str]  # every case of the suites, in any matrix
    key: str  # the same for all shards of one selection, on any host


def choose(side: Side, selection: Selection) -> Chosen:
    if not any(Path(side.suites).rglob("*.py")):
        raise UserError(f"there are no suites in {side.suites}: run `adbench init` for an example")
    cpus = [f"cpu{count}" if count > 1 else "cpu" for count in selection.threads]
    axes = Axes([*cpus, "cuda"] if cpus else [], list(selection.backends), list(selection.dtypes))
    try:
        with Worker(side) as worker:
            found = worker.ask("discover", matrix=selection.matrix, axes=asdict(axes))
    except Failure as failure:
        raise UserError(f"the suites cannot be loaded: {side.tree.broken or failure}") from None
    for note in found["notes"]:
        say(note)
    entries = [Entry(**entry) for entry in found["entries"]]
    entries = [
        e for e in entries if not selection.kinds or e.device.startswith(tuple(selection.kinds))
    ]
    if not entries:
        fix = "add a Suite with workloads" if not found["declared"] else "try other flags"
        raise NoCases(f"the suites have no such case in the {selection.matrix} matrix: {fix}")

    wanted = set(names.select(selection.patterns, [entry.name for entry in entries]))
    entries = [entry for entry in entries if entry.name in wanted]
    usable, reasons = runnable(side, entries, found["missing"], "cuda" in selection.kinds)
    if not usable:
        raise UserError(f"no selected case can run here. {' '.join(reasons)}")
    for reason in reasons:
        say(reason)
    whole = sorted((entry.name, entry.version) for entry in usable), selection.shard[1]
    key = hashlib.sha256(repr(whole).encode()).hexdigest()[:16]
    return Chosen(shard(usable, *selection.shard), len(usable), found["declared"], key)


def with_first_implementations(
    side: Side, selection: Selection, entries: list[Entry]
) -> list[Entry]:
    """Adds the cases against which these implementations are checked, where -k left them out."""

    def key(entry: Entry, model: str) -> names.Name | None:
        name = names.parse(entry.name)
        return name and name._replace(model=model or name.model, backend="")

    wanted = {key(e, e.first) for e in entries if e.first} - {key(e, "") for e in entries}
    if not wanted:
        return entries
    everything = choose(side, replace(selection, patterns=(), backends=(), shard=(1, 1))).entries
    firsts = {key(entry, ""): entry for entry in reversed(everything) if key(entry, "") in wanted}
    return [*firsts.values(), *entries]


def runnable(
    side: Side, entries: Sequence[Entry], missing: dict[str, str], need_gpu: bool = False
) -> tuple[list[Entry], list[str]]:
    """The cases that this machine can run, and a line for each reason why others cannot."""
    reasons = [
        f"The {framework} cases are left out: {missing[framework]} is not installed."
        for framework in sorted({entry.framework for entry in entries} & missing.keys())
    ]
    entries = [entry for entry in entries if entry.framework not in missing]
    on_gpu = sorted({entry.framework for entry in entries if entry.device == "cuda"})
    problems = devices.gpu_problems(side, on_gpu, thorough=need_gpu)
    if problems and need_gpu:
        causes = "; ".join(f"for {framework}, {cause}" for framework, cause in problems.items())
        raise UserError(
            f"--device cuda needs a usable GPU: {causes}. Fix that, or use --device cpu"
        )
    for cause in dict.fromkeys(problems.values()):
        affected = " and ".join(name for name, why in problems.items() if why == cause)
        reasons.append(f"The CUDA cases of {affected} are left out: {cause}.")
    entries = [e for e in entries if e.device != "cuda" or e.framework not in problems]
    most = cores.usable()
    fitting = [entry for entry in entries if entry.device == "cuda" or entry.threads <= most]
    if len(fitting) < len(entries):
        reasons.append(f"The cases for more cores are left out: {most} can be used here.")
    return fitting, reasons


def cost(entry: Entry) -> float:
    """Rough seconds for one pair of processes. It depends on the case alone, never on the host."""
    compiling = 2 if entry.backend in ("torch.compile", "torch.cudagraphs") else 0
    return 0.5 + compiling + entry.flops / (1e12 if entry.device == "cuda" else 5e9)


def shard(entries: Sequence[Entry], index: int, count: int) -> list[Entry]:
    """Deals the dearest cases first, each to the lightest shard. `index` counts from 1."""
    loads, mine = [0.0] * min(count, len(entries)), set()
    for entry in sorted(entries, key=lambda entry: (-cost(entry), entry.name)):
        lightest = loads.index(min(loads))
        loads[lightest] += cost(entry)
        if lightest == index - 1:
            mine.add(entry.name)
    return [entry for entry in entries if entry.name in mine]


def by_process(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Groups the cases that one worker can serve: one framework, one device."""
    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.framework, entry.device), []).append(entry)
    return list(groups.values())
