"""The difference between two versions, statement by statement."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import AnyStr, NamedTuple


class Edit(NamedTuple):
    """One changed statement. Pairs are the base's lines, then the head's."""

    file: str
    line: int  # in the head. For a deleted statement, the line that follows it
    hunk: int  # the line of the first edit in the same unbroken run
    part: str = ""  # its function, or "" if it runs on import
    spans: tuple[range, range] = (range(0), range(0))
    scopes: tuple[range, range] = (range(0), range(0))  # of its function
    binds: frozenset[str] = frozenset()  # the names and attributes that it assigns
    words: frozenset[str] = frozenset()  # all that it mentions, on either side
    is_declaration: bool = False  # an import or a signature, which seldom is the cause itself
    executes: bool = True  # unlike `global x`, which compiles to nothing

    @property
    def start(self) -> str:
        """The place at which its statement begins in the head."""
        return f"{self.file}:{self.spans[1].start}"

    @property
    def key(self) -> str:
        """Tells it from the other edits of the same comparison."""
        return f"{self.place} {self.part} {self.spans[0].start}"

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class Block(NamedTuple):
    """Lines of the base, counted from 0, and those that stand in their place in the head."""

    is_kept: bool
    old: range
    new: range


def aligned(before: Sequence[AnyStr], now: Sequence[AnyStr]) -> list[Block]:
    """Two versions of a file's lines. A line that was only indented counts as kept."""
    old, new = ([line.strip() for line in side] for side in (before, now))
    # Blank lines are so common that matching from them would be slow, and they tell nothing.
    found = SequenceMatcher(lambda line: not line, old, new, autojunk=False).get_opcodes()
    return [Block(tag == "equal", range(i, k), range(j, m)) for tag, i, k, j, m in found]
