"""`adbench check`."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from adbench import console, names
from adbench.commands import BROKEN, DONE
from adbench.config import Config
from adbench.measure.cases.selection import Selection, choose, with_first_implementations
from adbench.measure.proving import Proof, prove
from adbench.measure.versions.workspace import Version, workspace
from adbench.report.numbers import counted
from adbench.report.render import terminal


def check(config: Config, selection: Selection) -> int:
    """Checks the working tree, as `compare` would measure it."""
    with workspace(config) as space:
        version = Version(space.repo.commit("HEAD"), space.repo.is_dirty(config.outputs))
        side = space.side(version)
        entries = with_first_implementations(side, selection, choose(side, selection).entries)
        with console.progress() as advance:
            proofs = prove(side, entries, advance)
    count = Counter(proof.status for proof in proofs.values())
    summary = ", ".join(f"{number} {status}" for status, number in sorted(count.items()))
    lines = [*_grid(proofs), Text(), *(Text(console.printable(line)) for line in _details(proofs))]
    sys.stdout.write(
        terminal.paint([*lines, Text(f"{counted(len(proofs), 'case')}: {summary}.", "bold")])
    )
    return BROKEN if count["wrong"] or count["failed"] else DONE


def _grid(proofs: Mapping[str, Proof]) -> Sequence[Text]:
    rows: dict[str, dict[str, str]] = {}
    for text, proof in proofs.items():
        name = names.parse(text)
        assert name
        error = "" if proof.worst is None else f" {proof.worst:.0e}"
        status = proof.status.upper() if proof.status in ("wrong", "failed") else proof.status
        rows.setdefault(f"{name.model} {name.shape} {name.device} {name.pass_}", {})[
            name.backend
        ] = status + error
    backends = list(dict.fromkeys(backend for row in rows.values() for backend in row))
    cells = [
        [label, *(row.get(backend, "-") for backend in backends)] for label, row in rows.items()
    ]
    return terminal.grid(["Worst relative error", *backends], cells)


def _details(proofs: Mapping[str, Proof]) -> Iterator[str]:
    for name, proof in proofs.items():
        lines = list(proof.remarks)
        if proof.graph_breaks:
            lines.append(counted(proof.graph_breaks, "graph break"))
        for kind, noun in [("sync", "host sync"), ("host tensor", "CPU tensor")]:
            sites = Counter(
                f"{s['place']} ({s['what']})" for s in proof.stalls if s["kind"] == kind
            )
            lines += [f"{counted(n, noun)} at {site}" for site, n in sites.items()]
        if lines:
            yield name
            yield from (f"    {line}" for line in lines)
