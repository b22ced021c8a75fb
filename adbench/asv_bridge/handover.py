"""What asv's main process and its benchmark processes tell each other, outside asv's channels."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from adbench.errors import UserError
from adbench.measure.cases.declaration import MATRICES
from adbench.measure.side import Side
from adbench.results import encoding
from adbench.results.model import Figure

SIDE, RUNNABLE, MAILBOX = "ADBENCH_ASV_SIDE", "ADBENCH_ASV_RUNNABLE", "ADBENCH_ASV_MAILBOX"


def matrix() -> str:
    chosen = os.environ.get("ADBENCH_MATRIX") or "core"
    if chosen not in MATRICES:
        raise UserError(f"ADBENCH_MATRIX is {chosen!r}: set it to {', '.join(MATRICES)}")
    return chosen


def pack(side: Side) -> str:
    return json.dumps(asdict(side))


def side(suite: type) -> Side:
    """The side to measure. In asv's own kinds of environment, that is whatever is installed."""
    if SIDE in os.environ and os.environ.get("ASV_ENV_TYPE", "adbench") == "adbench":
        return Side.from_plain(json.loads(os.environ[SIDE]))
    package = sys.modules[suite.__module__.partition(".")[0]]
    return Side(sys.executable, next(iter(package.__path__)))


def post(name: str, figure: Figure) -> None:
    if MAILBOX in os.environ:
        with open(os.environ[MAILBOX], "a", encoding="utf-8") as mailbox:
            mailbox.write(json.dumps([name, encoding.figure_to_plain(figure)]) + "\n")


def collect() -> dict[str, Figure]:
    """The last word on each case since this was last called."""
    mailbox = Path(os.environ[MAILBOX])
    letters: list[Any] = [json.loads(line) for line in mailbox.read_bytes().splitlines()]
    mailbox.write_bytes(b"")
    return {name: encoding.figure_from_plain(plain) for name, plain in letters}
