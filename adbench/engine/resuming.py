"""Opens a command's journal, with the saved records that still hold."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from adbench.engine.journal import Journal, on_disk
from adbench.model.keys import key_of
from adbench.model.records import Record, Timing
from adbench.model.results import Figure
from adbench.model.specs import Tree
from adbench.reach import files
from adbench.system.console import counted, say

_BEARS_ON_TIME = re.compile(
    r"(XLA|JAX|FLAX|TORCH|PYTORCH|OMP|MKL|NVIDIA_TF32|CUBLAS|MALLOC)\w*(?<!_DIR)(?<!_HOME)"
    r"|PYTEST_ADDOPTS|PYTHONOPTIMIZE|PYTHONMALLOC|LD_PRELOAD"
)


def variables() -> list[tuple[str, str]]:
    """The environment variables under whose other values a saved record would not hold."""
    return sorted(item for item in os.environ.items() if _BEARS_ON_TIME.fullmatch(item[0]))


def is_current(figure: Figure, packages: Mapping[str, str]) -> bool:
    """False for a figure taken under other libraries, or in a way that has changed since."""
    context = figure.context
    if "jax" in context and context.get("cores") == "1" and "dispatch" not in context:
        return False
    return all(
        context[name].partition("+")[0] == packages[name].partition("+")[0]
        for name in context.keys() & packages.keys()
    )


def still_valid(
    saved: Sequence[Record], digest: str, packages: Sequence[Mapping[str, str]], head: Tree
) -> list[Record]:
    """`packages` are the base's and the head's, and `digest` stands for both."""
    for seen in saved:
        changed = (files.digest(head, name) not in ("", then) for name, then in seen.files.items())
        if seen.packages not in ("", digest) or any(changed):
            return []
    stale = {
        seen.name
        for seen in saved
        if isinstance(seen, Timing)
        for figure, installed in zip((seen.base, seen.head), packages, strict=True)
        if figure and not seen.packages and not is_current(figure, installed)
    }
    return [seen for seen in saved if seen.name not in stale]


@contextmanager
def journal(
    folders: Sequence[Path],
    key: str,
    packages: Sequence[Mapping[str, str]],
    head: Tree,
    resume: bool,
) -> Iterator[Journal]:
    """On disk until the block has ended. `packages` are the base's and the head's."""

    def resumed(saved: list[Record]) -> list[Record]:
        kept = still_valid(saved, key_of(packages), packages, head)
        if dropped := _pairs(saved) - _pairs(kept):
            say(
                f"{counted(dropped, 'saved pair')} will be measured again, since the libraries, "
                "the data or the timing method have changed."
            )
        return kept

    key = key_of(key, variables()) if variables() else key
    with on_disk(folders, key, key_of(packages), resumed if resume else None) as opened:
        if resume:
            saved = _pairs(opened.records)
            why = ": none was measured with this code, these flags and these settings"
            say(f"Resuming after {counted(saved, 'saved pair')}{'' if saved else why}.")
        yield opened
    if opened.is_cut_short:
        say("The budget ended with work left: add --resume to carry on.")


def _pairs(records: Sequence[Record]) -> int:
    return sum(isinstance(record, Timing) for record in records)
