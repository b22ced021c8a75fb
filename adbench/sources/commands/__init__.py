"""The shell commands of --command, each run in one version's copy of the project."""

import fcntl
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NoReturn

from adbench.model.api import ForCompiling, ForProfile, Loaded, Preparation, Traced
from adbench.model.cases import CaseSpec
from adbench.model.compiling import Compiling
from adbench.model.failure import Failure
from adbench.model.keys import key_of
from adbench.model.profiles import Cost, Profile, Work
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted
from adbench.model.results import Figure
from adbench.model.specs import Setup
from adbench.sources.commands import paths
from adbench.sources.timed import Collection, Host, Serve, Timed, Unshared, distinct_names, spec

_HERE = Path(__file__).parent
_MEMORY_ERROR = 0.02  # of one run's peak


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    then(_Commands(host.setup))


class _Commands(Unshared):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def cases(self) -> list[CaseSpec]:
        names = distinct_names(self._setup.existing.commands, self._setup.tree)
        return [spec("command", name, "", name, index=index) for index, name in enumerate(names)]

    def run(self, case: CaseSpec, serve: Serve) -> None:
        command = _Command(self._setup, self._setup.existing.commands[case.index])
        serve(Timed(command.run, unit="seconds", elsewhere=command))


class _Command:
    """Each version's first run is not timed. It warms the caches, and shows what is loaded."""

    def __init__(self, setup: Setup, text: str) -> None:
        tree = setup.tree
        self._setup, self._text = setup, paths.in_command(text, tree)
        self._variables = paths.in_variables(os.environ, tree)
        self._scratch, self._peaks = Path(tree.data).parent, list[int]()
        first = self._scratch / f"first-run-{key_of(text, tree.root, setup.python, setup.traces)}"
        if not first.exists():
            first.write_bytes(pickle.dumps(self._observed(Preparation(first=True))))
        self.seconds, self._seen = pickle.loads(first.read_bytes())

    def run(self, **variables: str) -> float:
        """The wall time. One command runs at a time, since two may want the same port or file."""
        folder = os.path.join(self._setup.tree.root, self._setup.existing.folder)
        launcher = [sys.executable, "-I", "-S", str(_HERE / "launcher.py"), self._text]
        with _locked(self._scratch / "commands.lock"), tempfile.TemporaryFile() as errors:
            told = subprocess.check_output(
                launcher,
                cwd=folder,
                env=self._variables | {"PWD": folder} | variables,
                stdin=subprocess.DEVNULL,
                stderr=errors,
            )
            status, seconds, peak = map(float, told.split())
            errors.seek(max(errors.seek(0, os.SEEK_END) - 4096, 0))
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status:
            ending = (
                f"was killed by signal {-status:g}" if status < 0 else f"exited with {status:g}"
            )
            cause = redacted(last, self._setup.tree)[:300]
            raise Failure(f"the command {ending}: {cause}".removesuffix(": "), Reason.ERROR)
        self._peaks += [] if variables else [int(peak)]
        return seconds

    def loaded(self) -> Loaded:
        files = sorted({name for each in self._seen for name in each["files"]})
        traces = [each["traced"] for each in self._seen if each["traced"]]
        modules = frozenset(name for each in self._seen for name in each["modules"])
        found = Loaded(tuple(files), modules=modules, has_children=True)
        return replace(found, traced=_merged(traces, files))

    def memory(self) -> Figure:
        """Of the largest process."""
        if not self._peaks:
            self.run()
        return Figure(statistics.median_low(self._peaks), "bytes", error=_MEMORY_ERROR)

    def compiling(self, how: Preparation) -> Compiling | None:
        """Observing a run slows it, so the timed ones say nothing of this."""
        if not (how.first or isinstance(how, ForCompiling)):
            return None
        reports = self._observed(how)[1] if isinstance(how, ForCompiling) else self._seen
        found = [each["compiling"] for each in reports]
        return sum(found, Compiling()) if all(found) else None

    def profile(self, figure: str = "") -> Profile:
        if figure == "memory":
            raise Failure("the memory of a command is not followed by line")
        reports = self._observed(ForProfile(figure=figure))[1]
        profiles: list[Profile] = [each["profile"] for each in reports]
        if not profiles:
            raise Failure("the command starts no Python that could be profiled")
        seconds: dict[Work, float] = defaultdict(float)
        for work, cost in (item for each in profiles for item in each.costs.items()):
            seconds[work] += cost.seconds
        return Profile(
            {work: Cost(0, total) for work, total in seconds.items()},
            functions={key: own for each in profiles for key, own in each.functions.items()},
            sources={key: own for each in profiles for key, own in each.sources.items()},
            callers={key: own for each in profiles for key, own in each.callers.items()},
        )

    def _observed(self, how: Preparation) -> tuple[float, list[dict[str, Any]]]:
        """One run, in which each Python process reports on itself as it ends."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            Path(folder, "order").write_bytes(pickle.dumps((self._setup, how)))
            path = filter(None, [str(_HERE / "startup"), self._variables.get("PYTHONPATH")])
            try:
                seconds = self.run(PYTHONPATH=os.pathsep.join(path), ADBENCH_PROBE=folder)
            finally:
                if (stopped := Path(folder, "stopped")).exists():
                    raise Failure(stopped.read_text("utf-8"))
            reports = [pickle.loads(path.read_bytes()) for path in Path(folder).glob("*.report")]
        for failure in filter(None, (each["failure"] for each in reports)):
            raise Failure(failure)
        return seconds, reports


def _merged(traces: list[Traced], files: list[str]) -> Traced | None:
    if not traces:
        return None
    joined: dict[str, Any] = {"files": tuple(files), "doubt": "it is a command"}
    for name in {each.name for each in fields(Traced)} - joined.keys():
        values = [getattr(trace, name) for trace in traces]
        if isinstance(values[0], frozenset):
            joined[name] = frozenset().union(*values)
        else:
            keys = {key for own in values for key in own}
            joined[name] = {k: frozenset().union(*(own.get(k, ()) for own in values)) for k in keys}
    return replace(traces[0], **joined)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # a worker may lack filelock
        yield
