"""Reading case names, `model/device/pass/backend/shape`, and selecting them by pattern."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from adbench.model.errors import UserError
from adbench.model.passes import CALL, PASSES


class Name(NamedTuple):
    model: str
    device: str
    pass_: str
    backend: str
    shape: str  # followed by the precision, unless that is float32

    def __str__(self) -> str:
        return "/".join(self)


def parse(name: str) -> Name | None:
    """The parts of a case name, or None for a name of any other form."""
    parts = name.split("/")
    if len(parts) == 5 and all(parts) and parts[2] in (*PASSES, CALL):
        return Name(*parts)
    return None


def order(name: str) -> list[tuple[str, int]]:
    """A key that sorts numbers by their size, so that Dense 2 comes before Dense 20 and 200."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)([0-9]{0,18})", name)]


def matches(pattern: str, name: str) -> bool:
    """Whether the pattern occurs in the name. Case is ignored. Only `*` is special, and the
    `...` of a name that a report has shortened."""
    name, position = name.casefold(), 0
    for piece in re.split(r"\*|\.\.\.", pattern.casefold()):
        position = name.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return True


def shortened(name: str, most: int) -> str:
    """Its middle is left out, in a way that `-k` understands."""
    if len(name) <= most:
        return name
    end = (most - 3) // 3
    return f"{name[: most - 3 - end].rstrip('.')}...{name[len(name) - end :].lstrip('.')}"


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """A whole name selects that case alone. Any other pattern selects the names that contain it."""
    return (
        [name for name in names if name == pattern]
        or [name for name in names if _as_typed(name) == _as_typed(pattern)]
        or [name for name in names if matches(pattern, name)]
    )


def select(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that any pattern selects, in their own order; all of them for no pattern."""
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        found = matching(pattern, names)
        if not found:
            nearest = "; ".join(_nearest(pattern, names)) or "none"
            raise UserError(f"-k {pattern!r} selects no case. The nearest names are: {nearest}")
        chosen.update(found)
    return [name for name in names if name in chosen]


def _as_typed(name: str) -> str:
    """A name may hold line breaks, as an array's does, which a report shows as spaces."""
    return " ".join("".join(c if c.isprintable() else " " for c in name).casefold().split())


def _nearest(pattern: str, names: Sequence[str]) -> list[str]:
    def closeness(name: str) -> float:
        pieces = [name, *name.split("/"), *re.findall(r"\w+", name)]
        return max(
            difflib.SequenceMatcher(None, pattern.casefold(), piece.casefold()).ratio()
            for piece in pieces
        )

    return sorted(names, key=closeness, reverse=True)[:3]
