"""`adbench check`."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from adbench.commands import BROKEN, DONE
from adbench.config import Config
from adbench.engine.selection import Selection, choose, with_first_implementations
from adbench.engine.session import session
from adbench.engine.tasks import proving
from adbench.model import names
from adbench.model.records import Proof
from adbench.model.specs import Target
from adbench.report.render import terminal
from adbench.report.rows import COUNTED
from adbench.system import console
from adbench.system.console import counted
from adbench.versions.workspace import Version, workspace


def check(config: Config, selection: Selection, jobs: int | None = None) -> int:
    """Checks the working tree, as `compare` would measure it."""
    with workspace(config) as space, session(space.scratch, jobs) as running:
        setup = space.setup(Version(space.repo.commit("HEAD"), space.working.is_dirty))
        cases = with_first_implementations(setup, selection, choose(setup, selection).cases)
        records = running.survey((Target(case, setup) for case in cases), proving.run)
        found = {each.name: each for each in records if isinstance(each, Proof)}
        proofs = {case.name: proving.against_first(case, cases, found) for case in cases}
        count = Counter(proof.status for proof in proofs.values())
        summary = ", ".join(f"{number} {status}" for status, number in sorted(count.items()))
        lines = [
            *_grid(proofs),
            Text(),
            *(Text(console.printable(line)) for line in _details(proofs)),
        ]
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
        for key, figure in proof.metrics.items():
            if not figure.usable:
                lines.append(f"no count of {COUNTED[key]}s: {figure.reason}")
            elif figure.value and not figure.sites:
                lines.append(counted(figure.value, COUNTED[key]))
            lines += [f"{counted(n, COUNTED[key])} at {site}" for site, n in figure.sites.items()]
        if proof.gradients and proof.gradients[1]:
            lines.append("{} of {} parameters got a gradient".format(*proof.gradients))
        if lines:
            yield name
            yield from (f"    {line}" for line in lines)
