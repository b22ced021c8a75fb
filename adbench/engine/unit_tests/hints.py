"""Which tests ran which functions in earlier searches. It only decides which are tried first, so
what is out of date or lost costs time and nothing else."""

import gzip
import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from adbench.model.calls import Function, TestRun
from adbench.model.errors import UserError
from adbench.model.keys import key_of
from adbench.results import encoding
from adbench.system import files
from adbench.versions import cache

VERSION = 1
_MOST_TESTS, _MOST_FUNCTIONS = 4, 50_000


class Hints:
    def __init__(self, repository: str) -> None:
        self._path: Path = cache.root() / "reach" / f"tests-{key_of(repository)}.{VERSION}.json.gz"
        self._tests: dict[str, list[str]] = {}
        with suppress(OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError):
            stored = json.loads(gzip.decompress(self._path.read_bytes()))
            self._tests = encoding.structured(stored, dict[str, list[str]])

    def tests_of(self, functions: Iterable[Function]) -> list[str]:
        return list(dict.fromkeys(t for each in functions for t in self._tests.get(_key(each), ())))

    def remember(self, runs: Mapping[str, TestRun]) -> None:
        """The last of the runs come first from now on."""
        for test, run in runs.items():
            for key in map(_key, run.ran):
                earlier = [other for other in self._tests.pop(key, ()) if other != test]
                self._tests[key] = [test, *earlier][:_MOST_TESTS]
        kept = dict(list(self._tests.items())[-_MOST_FUNCTIONS:])
        with suppress(UserError):
            files.write(self._path, gzip.compress(json.dumps(kept).encode(), 3))


def _key(function: Function) -> str:
    return "::".join(function)
