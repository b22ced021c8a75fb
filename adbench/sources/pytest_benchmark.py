"""A pytest-benchmark suite, under the real pytest and the real plugin.

pytest collects in a server, whose workers each run one test. Only the two methods of the
`benchmark` fixture that would do the timing are replaced.
"""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Generator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.sources.timed import Collection, Host, Serve, Timed, spec

# These would run the tests elsewhere, slow them, skip the benchmarks or stop at the first failure.
_OVERRIDES = {
    **dict.fromkeys(["benchmark_skip", "benchmark_disable", "cov_source", "usepdb"], False),
    **{"numprocesses": 0, "dist": "no", "tx": [], "maxfail": 0, "collectonly": False},
}


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    """Calls `then` from inside pytest, where its tests can be run."""
    existing, suite = host.setup.existing, _Suite(host)
    if missing := [name for name in ("pytest", "pytest_benchmark") if not find_spec(name)]:
        suite.broken = f"{missing[0]} is not installed: run `pip install pytest-benchmark`"
        then(suite)
    import pytest

    os.chdir(Path(host.setup.tree.root, existing.folder))
    if host.setup.tree.data:  # workers end without cleaning up, so their files go with the checkout
        os.environ["PYTEST_DEBUG_TEMPROOT"] = os.path.dirname(host.setup.tree.data)
    with contextlib.redirect_stderr(complaints := io.StringIO()), contextlib.suppress(SystemExit):
        arguments = [*existing.pytest, *existing.pytest_args, "--capture=no"]
        pytest.main(arguments, plugins=[_plugin(pytest, suite, then)])
    lines = [line.removeprefix("E ").strip() for line in complaints.getvalue().splitlines()]
    telling = [line for line in lines if "error" in line.lower() and "usage:" not in line]
    suite.broken = f"pytest did not start ({(telling or ['it gave no reason'])[-1][:300]})"
    then(suite)


class _Suite:
    def __init__(self, host: Host) -> None:
        self.host, self.broken = host, ""
        self.items: dict[str, Any] = {}
        self.errors: dict[str, Failure] = {}  # by the file that could not be collected
        self.outcome: Failure | None = None  # of the test that is running

    def cases(self) -> list[CaseSpec]:
        if self.broken:
            raise Failure(self.broken)
        tests = [spec("pytest", name, name.partition("::")[0], name) for name in self.items]
        failed = [name for name, failure in self.errors.items() if failure.cause != "skip"]
        return [*tests, *(spec("pytest", name, name) for name in failed)]

    def problems(self) -> list[str]:
        return [f"{name} is left out: {failure}." for name, failure in self.errors.items()]

    def run(self, case: CaseSpec, serve: Serve) -> None:
        from pytest_benchmark.fixture import BenchmarkFixture

        if self.broken:
            raise Failure(self.broken, "error")
        if case.name not in self.items:
            failures = (f for name, f in self.errors.items() if case.module.startswith(name))
            raise next(failures, Failure("this version has no such test", "lacking"))
        BenchmarkFixture.__call__ = functools.partialmethod(_call, serve)
        BenchmarkFixture.pedantic = functools.partialmethod(_pedantic, serve)
        item, self.outcome = self.items[case.name], None
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if self.outcome:
            raise self.outcome

    def tear_down(self) -> None:
        for item in list(self.items.values())[:1]:
            item.session._setupstate.teardown_exact(None)


def _plugin(pytest: Any, suite: _Suite, then: Callable[[Collection], NoReturn]) -> object:
    wanted = {file.rpartition("/")[2] for file in suite.host.setup.existing.modules}

    class Plugin:
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, Any]:
            early_config.known_args_namespace.cov_source = []  # coverage starts this early
            return (yield)

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, Any]:
            known = vars(config.option)
            known |= {key: value for key, value in _OVERRIDES.items() if key in known}
            return (yield)

        def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
            is_other = wanted and collection_path.is_file() and collection_path.name not in wanted
            return True if is_other else None

        def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
            if report.when == "collect":
                error = call.excinfo.value
                suite.errors[report.nodeid] = suite.host.failure(error.__cause__ or error)

        def pytest_collectreport(self, report: Any) -> None:
            if report.skipped:
                suite.errors[report.nodeid] = Failure(_skip_reason(report), "skip")

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
            report = yield
            if report.skipped:
                suite.outcome = suite.outcome or Failure(_skip_reason(report), "skip")
            elif report.failed and call.excinfo:
                suite.outcome = suite.outcome or suite.host.failure(call.excinfo.value)
            elif report.failed:
                suite.outcome = suite.outcome or Failure(str(report.longrepr)[:300], "error")
            return report

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(self, session: Any) -> NoReturn:
            timed = (
                item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())
            )
            suite.items = {item.nodeid: item for item in timed}
            then(suite)

    return Plugin()


def _skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"it is expected to fail: {report.wasxfail}".removesuffix(": ")
    return str(report.longrepr[2]).removeprefix("Skipped: ")


def _call(fixture: Any, serve: Serve, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return _served(fixture, serve, Timed(functools.partial(function, *args, **keywords)))


def _pedantic(
    fixture: Any,
    serve: Serve,
    target: Any,
    args: Any = (),
    kwargs: Any = None,
    setup: Any = None,
    teardown: Any = None,
    rounds: int = 1,
    warmup_rounds: int = 0,
    iterations: int = 1,
) -> Any:
    """One run of the test makes no more calls than it asks for, since they may use something up."""
    if min(rounds, iterations) < 1 or (setup and iterations > 1):
        raise ValueError(
            "pedantic needs rounds and iterations of 1 or more, and with a setup one iteration"
        )
    given = [args, kwargs or {}]

    def before() -> None:
        if made := setup():
            if args or kwargs:
                raise TypeError("pedantic takes no args or kwargs where its setup returns them")
            given[:] = made

    timed = Timed(
        call=(lambda: target(*given[0], **given[1]))
        if setup
        else functools.partial(target, *args, **given[1]),
        before=before if setup else None,
        after=(lambda: teardown(*given[0], **given[1])) if teardown else None,
        iterations=iterations,
        rounds=warmup_rounds + rounds,
    )
    return _served(fixture, serve, timed)


def _served(fixture: Any, serve: Serve, timed: Timed) -> Any:
    if fixture._mode:
        raise RuntimeError("the benchmark fixture can be used only once in a test")
    fixture._mode = "adbench"
    result, seconds = serve(timed)
    fixture._make_stats(1).update(seconds)  # for a test that goes on to read `benchmark.stats`
    return result
