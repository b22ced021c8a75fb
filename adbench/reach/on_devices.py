"""Changed lines that would act otherwise on a GPU, and which a CPU's timing cannot show."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from adbench.model.specs import Tree
from adbench.reach import changed_code, files
from adbench.system.console import listed

_ASKS_FOR_THE_DEVICE = re.compile(
    r"\.is_(cuda|cpu)\b|\bdevice\w*(\.type)?\)? (==|!=|in|not in) |['\"](cuda|gpu)\b"
    r"|\b(cuda|accelerator)\.is_available\(|default_backend\("
)


def notes(base: Tree, head: Tree, changed: Iterable[str], used: Collection[str]) -> list[str]:
    """`used` is the files that the cases have loaded."""
    loaded = [n for n in changed if any(n == file or n.endswith(f"/{file}") for file in used)]
    branches = {name: list(_branches(head, name)) for name in loaded if name.endswith(".py")}
    places = [
        edit.start
        for edit in changed_code.statements(base, head, [n for n in branches if branches[n]])
        if any(not set(edit.spans[1]).isdisjoint(lines) for lines in branches[edit.file])
    ]
    if not places:
        return []
    return [
        f"The changed code at {listed(places, 3)} branches on the device, so it may act otherwise "
        "on a GPU. --estimate-gpu runs torch code as it would run there."
    ]


def _branches(tree: Tree, name: str) -> Iterator[range]:
    """The lines of each conditional whose test asks where the code runs."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(files.contents(tree, name))):
            is_conditional = isinstance(node, ast.If | ast.IfExp)
            if is_conditional and _ASKS_FOR_THE_DEVICE.search(ast.unparse(node.test)):  # type: ignore[attr-defined]
                yield range(node.lineno, node.end_lineno + 1)  # type: ignore[attr-defined]
