"""Plain asv benchmarks, as asv's own runner discovers and sets them up."""

import contextlib
import fcntl
import hashlib
import inspect
import os
import pickle
import pkgutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NoReturn

from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.sources.declaration import Declaration
from adbench.sources.timed import Collection, Host, Serve, Timed, spec


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    then(_Benchmarks(host))


class _Benchmarks:
    def __init__(self, host: Host) -> None:
        self._host, self._folder = host, host.setup.existing.asv_folder
        self._errors: dict[str, Failure] = {}  # by the module that could not be loaded
        self._found: dict[str, tuple[str, Any]] = {}  # each benchmark, with its module
        for module in host.setup.existing.modules or self._modules(self._folder, ""):
            try:
                self._found |= {each.name: (module, each) for each in self._discover(module)}
            except (Exception, SystemExit) as error:
                self._errors[module] = host.failure(error)

    def cases(self) -> list[CaseSpec]:
        if not find_spec("asv_runner"):
            raise Failure("asv_runner is not installed: run `pip install asv-runner`")
        found = [spec("asv", module or "__init__", module) for module in self._errors]
        for name, (module, benchmark) in self._found.items():
            # A peak is that of the whole process, which must hold nothing else.
            alone = benchmark.type == "peakmemory"
            kind = {"alone": alone, "is_timed": type(benchmark).__name__ == "TimeBenchmark"}
            found += [spec("asv", label, module, name, **kind) for label in _labels(benchmark)]
        return found

    def problems(self) -> list[str]:
        return [f"{module} is left out: {failure}." for module, failure in self._errors.items()]

    def run(self, case: CaseSpec, serve: Serve) -> None:
        from asv_runner.benchmarks.mark import SkipNotImplemented

        if case.suite not in self._found:
            raise self._errors.get(
                case.module, Failure("this version has no such benchmark", "lacking")
            )
        benchmark = self._found[case.suite][1]
        labels = _labels(benchmark)
        if case.name not in labels:
            raise Failure("this version has no such parameters", "lacking")
        benchmark.set_param_idx(labels.index(case.name))
        try:
            self._enter_folder(benchmark)
            if benchmark.do_setup():
                raise Failure(
                    "its setup raised NotImplementedError, or skips these parameters", "skip"
                )
            try:
                serve(_timed(benchmark))
            finally:
                benchmark.do_teardown()
        except SkipNotImplemented as skip:
            raise Failure(str(skip) or "it raised SkipNotImplemented", "skip") from None

    def tear_down(self) -> None:
        """Each benchmark is torn down as it ends, however that happens."""

    def _modules(self, folder: str, name: str) -> Iterator[str]:
        yield name
        for child in pkgutil.iter_modules([folder]):
            inner = f"{name}.{child.name}".lstrip(".")
            yield from (
                self._modules(os.path.join(folder, child.name), inner) if child.ispkg else [inner]
            )

    def _discover(self, name: str) -> Iterator[Any]:
        """One module at a time, so that one which fails costs only its own benchmarks."""
        from unittest import mock

        from asv_runner import discovery

        module = self._host.package_module(self._folder, name)
        plain = type(module)(module.__name__)
        vars(plain).update(
            (key, value)
            for key, value in vars(module).items()
            if not (inspect.isclass(value) and issubclass(value, Declaration))
        )
        with mock.patch.object(discovery, "disc_modules", return_value=[plain]):
            return iter(list(discovery.disc_benchmarks(self._folder)))

    def _enter_folder(self, benchmark: Any) -> None:
        """A benchmark works in a folder of its own, or in the one where its `setup_cache` ran."""
        tree = self._host.setup.tree
        scratch = os.path.dirname(tree.data) or None
        if benchmark.setup_cache_key is None:
            os.chdir(tempfile.mkdtemp(dir=scratch))
            return
        key = hashlib.sha256(f"{tree.root} {benchmark.setup_cache_key}".encode()).hexdigest()[:16]
        folder = Path(scratch or tempfile.mkdtemp(), f"cache-{key}")
        folder.mkdir(exist_ok=True)
        os.chdir(folder)
        with open("cache.pickle", "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # a worker may lack filelock
            if not os.fstat(file.fileno()).st_size:
                with _skipping():
                    file.write(pickle.dumps(benchmark.do_setup_cache()))
            file.seek(0)
            benchmark.set_cache(pickle.load(file))


@contextlib.contextmanager
def _skipping() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise Failure(str(error) or "its setup_cache raised NotImplementedError", "skip") from None


def _labels(benchmark: Any) -> list[str]:
    combinations = product(*benchmark.params)
    return [
        benchmark.name + (f"({', '.join(values)})" if values else "") for values in combinations
    ]


def _timed(benchmark: Any) -> Timed:
    parameters = benchmark._build_params()
    if benchmark.type != "time":
        return Timed(benchmark.do_run, unit=benchmark.unit, only_sample=1)
    number = max(benchmark.number, 1)
    if benchmark.name_regex.match("timeraw_x"):
        timer = benchmark._get_timer(*parameters)
        return Timed(lambda: timer.timeit(number) / number, unit="seconds")
    timed = Timed(partial(benchmark.func, *parameters))
    # A benchmark that fixes its number of calls may use up what its setup has made.
    fixed = benchmark.number and (benchmark._setups or benchmark._teardowns)
    return replace(timed, before=benchmark.redo_setup, iterations=number) if fixed else timed
