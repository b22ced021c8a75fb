"""The code of a case, to be quoted in a report."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from adbench.model.cases import CaseSpec
from adbench.model.redaction import redacted
from adbench.model.specs import Setup

_MOST_LINES = 80


def of(case: CaseSpec, setup: Setup) -> Iterator[str]:
    """The benchmark's file, without its other tests."""
    existing = setup.existing
    if case.source == "stmt":
        typed = "\n".join([*existing.setup, existing.statements[case.index]])
        yield from redacted(typed, setup.tree).splitlines()
        return
    folder = existing.asv_folder if case.source == "asv" else setup.suites
    path = Path(folder, *case.module.split(".")).with_suffix(".py") if case.module else Path()
    if case.source == "pytest":
        path = Path(setup.tree.root, existing.folder, case.module)
    with suppress(OSError, SyntaxError):
        tree, words = ast.parse(path.read_bytes()), re.findall(r"\w+", f"{case.name} {case.suite}")
        for node in list(tree.body):
            name = getattr(node, "name", "")
            if name.lower().startswith(("test", "time")) and name not in words:
                tree.body.remove(node)
        lines = redacted(ast.unparse(tree), setup.tree).splitlines()
        yield from lines[:_MOST_LINES] + ["..."] * bool(lines[_MOST_LINES:])
