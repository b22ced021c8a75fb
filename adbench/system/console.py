"""Messages and progress, on standard error."""

import os
import shlex
import sys
import threading
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

Advance = Callable[[str], None]
"""Says what is being done now."""

_LONGEST_SILENCE = 7  # seconds

_UNSAFE = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def as_pattern(name: str) -> str:
    """A case's name as it can be typed after `-k`, which takes a space for a line break."""
    return shlex.quote(printable(name))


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


def shell_words(words: Sequence[str]) -> str:
    """On one line that can be pasted. A word with a line break is quoted as bash and zsh allow."""

    def quoted(word: str) -> str:
        if printable(word) == word:
            return shlex.quote(word)
        escapes = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"}
        return "$'" + "".join(escapes.get(char) or _escaped(char) for char in word) + "'"

    return " ".join(map(quoted, words))


def _escaped(char: str) -> str:
    return char if printable(char) == char else "".join(f"\\x{b:02x}" for b in os.fsencode(char))


def say(text: str) -> None:
    with _status.lock:
        _status.erase()
        print(printable(text), file=sys.stderr, flush=True)
        _status.due = time.monotonic() + _LONGEST_SILENCE


def is_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def doing(activity: str) -> Iterator[Advance]:
    """Meanwhile a silence is broken by saying this. With "", the command waits for its user."""
    outer = _status.activity
    try:
        _status.activity = activity
        yield lambda text: setattr(_status, "activity", text)
    finally:
        _status.activity = outer


@contextmanager
def progress(activity: str) -> Iterator[Advance]:
    """The same for long work that prints nothing to standard output. A terminal gets one line,
    which is kept up to date."""
    with heartbeat(), doing(activity) as advance:
        was_live, _status.is_live = _status.is_live, is_terminal()
        try:
            yield advance
        finally:
            with _status.lock:
                _status.is_live = was_live
                _status.erase()


@contextmanager
def heartbeat() -> Iterator[None]:
    """Meanwhile no silence lasts long. Its thread wakes once a second, for some microseconds."""
    if _status.is_beating:
        yield
        return
    has_ended = threading.Event()

    def beat() -> None:
        with suppress(OSError, ValueError):  # standard error has been closed
            while not has_ended.wait(1):
                _status.show()

    _status.is_beating, _status.since = True, time.monotonic()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        _status.is_beating = False
        has_ended.set()


def restart_clock() -> None:
    _status.since = time.monotonic()


class _Status:
    """It gives the time so far. The time left depends on noise that has yet to be met."""

    def __init__(self) -> None:
        self.lock, self.activity = threading.RLock(), "reading the project"
        self.since = self.due = time.monotonic()
        self.is_beating = self.is_live = self._is_shown = False

    def show(self) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self.since), 60)
        with self.lock:
            text = printable(f"[{minutes}:{seconds:02}] {self.activity}")
            if self.is_live:
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                print(f"\r{text[: width - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
                self._is_shown = True
            elif self.activity and time.monotonic() >= self.due:
                say(text)

    def erase(self) -> None:
        if self._is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_shown = False


_status = _Status()
