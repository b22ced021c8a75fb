"""Which of the project's files a case uses."""

from collections.abc import Sequence
from functools import cache

from adbench.engine.rows import Row
from adbench.engine.starter import Started
from adbench.engine.workplace import Workplace
from adbench.model.api import Preparation
from adbench.model.records import Trace
from adbench.versions import coverage

# Every checkout is in a folder of its own, which does not change.
_digest, _differs = cache(coverage.digest_in), cache(coverage.differs)


def run(row: Row, place: Workplace) -> Trace:
    with place.start(row.contrast, Preparation(first=True, warm=False)) as sides:
        failure = sides[-1].failure
    return Trace(row.name, bool(failure and failure.status == "failed"), files=files(sides))


def files(sides: Sequence[Started]) -> dict[str, str]:
    """With the digests that they have in the head."""
    used = sorted({name for side in sides for name in side.loaded.files})
    return {name: _digest(sides[-1].arm.setup.tree, name) for name in used}


def differ(sides: Sequence[Started]) -> bool:
    """Whether any of them can behave differently on the two sides."""
    base, head = sides[0].arm.setup.tree, sides[-1].arm.setup.tree
    return any(_differs(base, head, name) for side in sides for name in side.loaded.files)
