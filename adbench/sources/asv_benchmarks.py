"""Plain asv benchmarks, as asv's own runner discovers and sets them up."""

import contextlib
import fcntl
import inspect
import os
import pickle
import pkgutil
import re
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NoReturn

from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.keys import key_of
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted_name
from adbench.sources.declaration import Declaration
from adbench.sources.timed import Collection, Host, Serve, Timed, spec


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    tree, existing = host.setup.tree, host.setup.existing
    variables = {
        "ASV": "true",
        "ASV_PROJECT": existing.project,
        "ASV_COMMIT": tree.digest,
        "ASV_CONF_DIR": os.path.normpath(os.path.join(tree.root, existing.conf_folder)),
        "ASV_BUILD_DIR": tree.root,
        "ASV_BUILD_CACHE_DIR": os.path.join(tree.build, "wheels") if tree.build else tree.root,
        "ASV_ENV_DIR": sys.prefix,
        "ASV_ENV_NAME": "adbench",
        "ASV_ENV_TYPE": "existing",
    }
    os.environ.update(variables)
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
            # A peak is that of the whole process, and a cold call must be its first.
            is_cold = _is_timed(benchmark) and bool(_only_sample(benchmark))
            kind: dict[str, Any] = {
                "alone": is_cold or benchmark.type == "peakmemory",
                "is_timed": _is_timed(benchmark) and not is_cold,
                "timeout": _timeout(benchmark),
            }
            found += [spec("asv", label, module, name, **kind) for label in self._labels(benchmark)]
        return found

    def problems(self) -> dict[str, Failure]:
        return self._errors

    def run(self, case: CaseSpec, serve: Serve) -> None:
        from asv_runner.benchmarks.mark import SkipNotImplemented

        if case.suite not in self._found:
            raise self._errors.get(
                case.module, Failure("this version has no such benchmark", Reason.LACKING)
            )
        benchmark = self._found[case.suite][1]
        labels = self._labels(benchmark)
        if case.name not in labels:
            raise Failure("this version has no such parameters", Reason.LACKING)
        benchmark.set_param_idx(labels.index(case.name))
        try:
            self._enter_folder(benchmark)
            if benchmark.do_setup():
                raise Failure(
                    "its setup raised NotImplementedError, or skips these parameters",
                    Reason.SKIPPED,
                )
            try:
                serve(_timed(benchmark))
            finally:
                benchmark.do_teardown()
        except SkipNotImplemented as skip:
            raise Failure(str(skip) or "it raised SkipNotImplemented", Reason.SKIPPED) from None

    def is_worth_keeping(self) -> bool:
        return False  # what `setup_cache` makes is kept in a file

    def tear_down(self) -> None:
        """Each benchmark is torn down as it ends, however that happens."""

    def _labels(self, benchmark: Any) -> list[str]:
        values = (f"({', '.join(each)})" if each else "" for each in product(*benchmark.params))
        return [benchmark.name + redacted_name(each, self._host.setup.tree) for each in values]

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
        owner = os.getpid() if self._host.setup.traces else tree.root  # a trace must see it run
        key = key_of(owner, benchmark.setup_cache_key)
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
        raise Failure(
            str(error) or "its setup_cache raised NotImplementedError", Reason.SKIPPED
        ) from None


def _is_timed(benchmark: Any) -> bool:
    return type(benchmark).__name__ == "TimeBenchmark"


def _timeout(benchmark: Any) -> float:
    """A worker may have to fill the cache too."""
    own = benchmark.timeout or 0
    if own and benchmark.setup_cache_key:
        return own + (benchmark.setup_cache_timeout or own)
    return own


def _only_sample(benchmark: Any) -> int:
    """The calls that asv makes in a process, if its figure is made of their first, or else 0."""
    repeat = benchmark.repeat
    samples = repeat[1] if isinstance(repeat, tuple | list) else repeat
    number = benchmark.number or int(bool(benchmark._setups))  # choosing one warms it
    return number * int(samples) if benchmark.warmup_time == 0 and samples <= 2 else 0


def _timed(benchmark: Any) -> Timed:
    parameters = benchmark._build_params()
    call = partial(benchmark.func, *parameters)
    if benchmark.type == "peakmemory" and sys.platform == "linux":
        return Timed(lambda: (call(), _own_peak())[1], unit="bytes", only_sample=1)
    if benchmark.type != "time":
        return Timed(benchmark.do_run, unit=benchmark.unit, only_sample=1)
    if not _is_timed(benchmark):  # each sample has a process of its own
        timer, number = benchmark._get_timer(*parameters), max(benchmark.number, 1)
        return Timed(lambda: timer.timeit(number) / number, unit="seconds")
    return Timed(
        call,
        before=benchmark.redo_setup if benchmark._setups else None,
        only_sample=_only_sample(benchmark),
        timer=None if benchmark.timer is timeit.default_timer else benchmark.timer,
    )


def _own_peak() -> int:
    """What asv reads starts at the peak of the process that started this one."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
