"""What each case reached when it was last traced. A file that is lost or damaged costs a trace."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from adbench.model.errors import UserError
from adbench.model.keys import key_of
from adbench.reach.cases import Reach
from adbench.results import encoding
from adbench.system import files
from adbench.versions import cache

VERSION = 2
_KEPT = 3  # traces of one case, for the branches that are worked on in turn


def recall(key: object) -> Iterator[Reach]:
    """The newest first."""
    with suppress(OSError, EOFError, zlib.error, ValueError, TypeError, KeyError, AttributeError):
        for line in gzip.decompress(_path(key).read_bytes()).splitlines():
            yield encoding.structured(json.loads(line), Reach)


def remember(key: object, reach: Reach) -> None:
    lines = [json.dumps(encoding.plain(each)) for each in [reach, *recall(key)][:_KEPT]]
    with suppress(UserError):
        files.write(_path(key), gzip.compress("\n".join(lines).encode(), 3))


def _path(key: object) -> Path:
    return cache.root() / "reach" / f"{key_of(key)}.{VERSION}.json.gz"
