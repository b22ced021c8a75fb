"""Reads a JSON file as people really save it. Nothing in it is ever evaluated."""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adbench.model.errors import UserError

MOST_BYTES = 256 * 2**20
_MOST_CONTAINERS = 5_000_000  # each takes up to 200 bytes once it is read
_ASSIGNMENT = re.compile(r"\s*window\.BENCHMARK_DATA\s*=")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


class Unreadable(UserError):
    def __init__(self, path: Path, cause: str, fix: str = "restore it or write it again") -> None:
        super().__init__(f"{path} {cause}: {fix}")


def load(path: Path) -> Any:
    try:
        return _parse(path)
    except MemoryError:
        pass  # so that what was read so far is freed before anything else is done
    raise Unreadable(path, "is too large for this machine's memory", "split it or trim its history")


def _parse(path: Path) -> Any:
    from charset_normalizer import from_bytes

    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MOST_BYTES + 1) if path.stat().st_size <= MOST_BYTES else None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(path, f"is not a whole gzip file ({error})") from None
    except OSError as error:
        raise Unreadable(path, f"cannot be read ({error.strerror})", "check the path") from None
    if data is None or len(data) > MOST_BYTES:
        raise Unreadable(path, f"is over {MOST_BYTES >> 20} MB", "split it or trim its history")
    decoded = from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if decoded is None:
        raise Unreadable(path, "is not text in UTF-8, UTF-16 or Windows-1252", "save it as UTF-8")
    text = str(decoded).lstrip("\ufeff")
    if assignment := _ASSIGNMENT.match(text):
        text = " " * assignment.end() + text[assignment.end() :].rstrip().rstrip(";")
    text = text.rstrip("\x1a\0 \t\r\n")
    if not text.strip():
        raise Unreadable(path, "is empty")
    if text.count("[") + text.count("{") > _MOST_CONTAINERS:
        raise Unreadable(
            path, "has too many lists and objects to be a result file", "check the path"
        )
    try:
        return json.loads(text)
    except RecursionError:
        raise Unreadable(
            path, "is nested too deeply to be a result file", "check the path"
        ) from None
    except json.JSONDecodeError as error:
        if text.lstrip()[0] not in "[{":
            raise Unreadable(path, "is not JSON", "give a result file") from None
        ended = "Unterminated" in error.msg or not re.search(r"[\]}]", text[error.pos :])
        place = f"line {error.lineno}, column {error.colno}"
        cause = f"is cut short at {place}" if ended else f"is not valid JSON at {place}"
        raise Unreadable(path, cause) from None
    except ValueError as error:  # an integer of thousands of digits
        raise Unreadable(path, f"is not valid JSON ({str(error)[:60]})") from None


@contextmanager
def understood(path: Path, form: str) -> Iterator[None]:
    """Turns any surprise in a file's structure into one line about the file."""
    try:
        yield
    except KeyError as error:
        raise Unreadable(path, f"looks like {form} but lacks {error}") from None
    except (
        TypeError,
        ValueError,
        AttributeError,
        IndexError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise Unreadable(path, f"looks like {form} but is malformed ({str(error)[:120]})") from None


def number(value: Any) -> float | None:
    """A number, which may have been saved as text. "1,234" is ambiguous, so it is refused."""
    if value is None or value == "":
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"{value!r} is not a number")
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        raise ValueError(f"{value!r} is not a plain number such as 1234.5") from None


def numbers(values: Any) -> list[float]:
    return [found for found in map(number, values or ()) if found is not None]
