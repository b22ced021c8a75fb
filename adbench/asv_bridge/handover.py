"""What asv's main process and its benchmark processes tell each other, outside asv's channels."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from adbench.model.errors import UserError
from adbench.model.results import Figure
from adbench.model.specs import Setup
from adbench.results import encoding
from adbench.sources.declaration import MATRICES

SETUP, RUNNABLE, MAILBOX = "ADBENCH_ASV_SETUP", "ADBENCH_ASV_RUNNABLE", "ADBENCH_ASV_MAILBOX"


def matrix() -> str:
    chosen = os.environ.get("ADBENCH_MATRIX") or "core"
    if chosen not in MATRICES:
        raise UserError(f"ADBENCH_MATRIX is {chosen!r}: set it to {', '.join(MATRICES)}")
    return chosen


def pack(setup: Setup) -> str:
    return json.dumps(encoding.plain(setup))


def setup(suite: type) -> Setup:
    """What to measure. In asv's own kinds of environment, that is whatever is installed."""
    if SETUP in os.environ and os.environ.get("ASV_ENV_TYPE", "adbench") == "adbench":
        return encoding.structured(json.loads(os.environ[SETUP]), Setup)
    package = sys.modules[suite.__module__.partition(".")[0]]
    return Setup(sys.executable, next(iter(package.__path__)))


def post(name: str, figure: Figure) -> None:
    if MAILBOX in os.environ:
        with open(os.environ[MAILBOX], "a", encoding="utf-8") as mailbox:
            mailbox.write(json.dumps([name, encoding.plain(figure)]) + "\n")


def collect() -> dict[str, Figure]:
    """The last word on each case since this was last called."""
    mailbox = Path(os.environ[MAILBOX])
    letters: list[Any] = [json.loads(line) for line in mailbox.read_bytes().splitlines()]
    mailbox.write_bytes(b"")
    return {name: encoding.structured(plain, Figure) for name, plain in letters}
