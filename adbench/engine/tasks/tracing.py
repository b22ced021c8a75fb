"""What a case uses of the project: only its files, or every function that it runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from adbench.diff import files as checkout
from adbench.engine.rows import Row
from adbench.engine.starter import Started, Starter
from adbench.engine.tasks.looking import THOROUGH
from adbench.engine.workplace import Workplace
from adbench.model.api import Preparation, Traced
from adbench.model.arms import Contrast
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.records import Trace

_HOW = Preparation(first=True, warm=False)


def of_files(row: Row, place: Workplace) -> Trace:
    with place.start(row.contrast, _HOW) as (side,):
        failed = side.failure and side.failure.status == "failed"
    doubt = bool(failed or side.loaded.has_children)
    return Trace(row.name, doubt, uses_gpu=side.loaded.uses_gpu, files=files([side]))


def followed(contrast: Contrast) -> Contrast:
    head = contrast.head
    return Contrast(replace(head, setup=replace(head.setup, traces=True)))


def of_functions(row: Row, place: Workplace, seconds: float = THOROUGH) -> Trace:
    """On the head. It loops as long as a second look does, for what only some calls run."""
    alone = followed(row.contrast)
    starter = place.starter if row.contrast == alone else Starter(place.starter.launcher, [alone])
    traced: Traced | None = None
    with replace(place, starter=starter).start(alone, _HOW) as (side,), suppress(Failure):
        if side.failure and side.failure.code == Reason.SKIPPED:
            traced = side.loaded.traced
        else:
            if side.prepared.repeats and not side.prepared.unit:
                side.worker.loop(seconds, False)
            side.finish()
            traced = side.worker.loaded().traced
    return Trace(row.name, not traced, traced)


def files(sides: Sequence[Started]) -> dict[str, str]:
    """With the digests that they have in the head."""
    used = sorted({name for side in sides for name in side.loaded.files})
    return {name: checkout.digest(sides[-1].arm.setup.tree, name) for name in used}


def differ(sides: Sequence[Started]) -> bool:
    """Whether anything that they load can behave differently on the two sides."""
    base, head = sides[0].arm.setup, sides[-1].arm.setup
    used = [name for s in sides for name in (head.changed if s.loaded.has_children else ())]
    used += [name for side in sides for name in side.loaded.files]
    return any(checkout.differs(base.tree, head.tree, name) for name in used)
