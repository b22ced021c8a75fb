"""Messages and progress, on standard error."""

import os
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Advance = Callable[[str, float], None]
"""Says what is being done now, and the share of the work that is behind."""

_UNSAFE = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """One line, with no character that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(
        " " if unicodedata.category(char) in _UNSAFE or char in _REORDERING else char
        for char in text
    )


def counted(count: float, noun: str) -> str:
    return f"{count:.0f} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def shown(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Advance]:
    """A bar with the time left; where there is no terminal, a line every ten seconds."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    started = time.monotonic()

    def left(done: float) -> str:
        if done <= 0:
            return "time left not yet known"
        minutes, seconds = divmod(round((time.monotonic() - started) * (1 - done) / done), 60)
        return f"about {minutes}:{seconds:02} left"

    console = Console(stderr=True)
    if not console.is_terminal:
        due = started

        def line(text: str, done: float) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + 10
                say(f"[{done:4.0%}, {left(done)}] {text}")

        yield line
        return

    label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    # No refresh thread: it would wake up in the middle of samples.
    columns = BarColumn(20), label
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda text, done: bar.update(
            task,
            description=printable(f"{done:.0%}, {left(done)}  {text}"),
            completed=done,
            refresh=True,
        )
