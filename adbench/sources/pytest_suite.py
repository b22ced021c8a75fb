"""A pytest-benchmark or CodSpeed suite, under the real pytest and the real plugin.

pytest collects in a fork server, whose workers each run one test.
"""

import contextlib
import functools
import inspect
import io
import os
import random
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted, redacted_name
from adbench.sources import pytest_fixture, pytest_items
from adbench.sources.timed import Collection, Host, Serve, Timed, spec

# These would run the tests elsewhere, slow them, skip the benchmarks or stop at the first failure.
_OVERRIDES = {
    **dict.fromkeys(["benchmark_skip", "benchmark_disable", "cov_source", "usepdb"], False),
    **{"numprocesses": 0, "dist": "no", "tx": [], "maxfail": 0, "collectonly": False},
    "codspeed": False,
    "tbstyle": "no",  # a traceback with its source is slow to make, and nothing shows it
}
# A fork server may have imported a plugin before pytest could rewrite its assertions.
_OPTIONS = ("--capture=no", "--no-header", "-W", "ignore::pytest.PytestAssertRewriteWarning")
_WORTH_KEEPING = 0.2  # seconds of setting up fixtures that tests share
_clock = functools.partial(time.perf_counter)  # which a test cannot freeze


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    """Calls `then` from inside pytest, where its tests can be run."""
    suite = Suite(host)
    if not any(map(find_spec, pytest_fixture.PLUGINS)):
        suite.broken = Failure(
            "pytest-benchmark is not installed: run `pip install pytest-benchmark`", Reason.ERROR
        )
        then(suite)
    start(suite, host.setup.existing.pytest, then)


def start(
    suite: "Suite", targets: Sequence[str], then: Callable[[Collection], NoReturn]
) -> NoReturn:
    run_pytest(suite, targets, then)
    then(suite)


def run_pytest(suite: "Suite", targets: Sequence[str], loop: Callable[["Suite"], None]) -> None:
    """`loop` takes the place of pytest's own, which runs the tests. If pytest does not get that
    far, the suite is left `broken`."""
    host, existing = suite.host, suite.host.setup.existing
    if not find_spec("pytest"):
        suite.broken = Failure(
            "pytest is not installed where the project runs: activate the project's environment "
            "or set ADBENCH_PYTHON to it, and run `pip install pytest` there",
            Reason.NOT_INSTALLED,
        )
        return
    import pytest

    os.chdir(Path(host.setup.tree.root, existing.folder))
    if host.setup.tree.data and not host.confinement:
        # Workers end without cleaning up, so their files go with the checkout.
        os.environ["PYTEST_DEBUG_TEMPROOT"] = os.path.dirname(host.setup.tree.data)
    plugin = _plugin(pytest, suite, targets, loop)
    for _ in range(2):
        with (
            contextlib.redirect_stderr(complaints := io.StringIO()),
            contextlib.suppress(SystemExit),
        ):
            arguments = [*targets, *existing.pytest_args, *suite.options]
            pytest.main(arguments, plugins=[*suite.plugins(pytest), plugin])
        # The project's settings may give options to a plugin that is not installed, such as --cov.
        unknown = re.findall(r"unrecognized arguments: (.*)", complaints.getvalue())
        suite.unknown_options = set("".join(unknown).split()) - {*existing.pytest_args}
        if not suite.unknown_options:
            break
    lines = [line.removeprefix("E ").strip() for line in complaints.getvalue().splitlines()]
    telling = [line for line in lines if "error" in line.lower() and "usage:" not in line]
    reason = suite.broken or ["it gave no reason", *filter(None, lines), *telling][-1]
    cause = suite.explained(Failure(redacted(str(reason), host.setup.tree)[:300], Reason.ERROR))
    suite.broken = Failure(f"pytest did not start ({cause})", cause.code)


class Suite:
    overrides = _OVERRIDES
    options: Sequence[str] = _OPTIONS

    def __init__(self, host: Host) -> None:
        self.host = host
        self.broken: Failure | None = None
        self.items: dict[str, Any] = {}
        self.errors: dict[str, Failure] = {}  # by the file that could not be collected
        self.unknown_options: set[str] = set()
        self.outcome: Failure | None = None  # of the test that is running
        self.sharing = 0.0  # seconds that this process has spent on fixtures that tests share
        self.protocol: Callable[[Any], None] | None = None  # in place of pytest's, for one item

    def plugins(self, pytest: Any) -> list[object]:
        """Beside the one that every suite has."""
        return []

    def explained(self, failure: Failure) -> Failure:
        """A failure of a test or a collection, with what may have caused it."""
        return failure

    def keep(self, session: Any) -> None:
        """Is given all that pytest has collected."""
        self.items = {
            redacted_name(self.name_of(item), self.host.setup.tree): item
            for item in session.items
            if pytest_items.uses_fixture(item) or pytest_items.is_marked(item)
        }

    def name_of(self, node: Any) -> str:
        return node.nodeid

    def cases(self) -> list[CaseSpec]:
        if self.broken:
            raise self.broken
        tests = [
            spec(
                *("pytest", name, name.partition("::")[0], name),
                identity=pytest_items.identity(item),
                timeout=pytest_items.timeout(item),
            )
            for name, item in self.items.items()
        ]
        failed = [name for name, failure in self.errors.items() if failure.code != Reason.SKIPPED]
        return [*tests, *(spec("pytest", name, name) for name in failed)]

    def problems(self) -> dict[str, Failure]:
        return self.errors

    def run(self, case: CaseSpec, serve: Serve) -> None:
        """Fixtures of a wider scope than the test's stay up, until `tear_down`."""
        item = self._item(case)
        identity = pytest_items.identity(item)

        def identified(timed: Timed) -> tuple[Any, float]:
            return serve(replace(timed, identity=identity))

        pytest_fixture.take_over(identified)
        with (
            _timed_whole(item, identified)
            if pytest_items.is_marked(item)
            else contextlib.nullcontext()
        ):
            self.run_item(item)
        if self.outcome:
            raise self.outcome

    def run_item(self, item: Any) -> None:
        """Leaves its `outcome`."""
        self.outcome = None
        item.session._setupstate.teardown_exact(item)  # the fixtures of another module or class
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)

    def is_worth_keeping(self) -> bool:
        return self.sharing > _WORTH_KEEPING

    def tear_down(self) -> None:
        for item in list(self.items.values())[:1]:
            item.session._setupstate.teardown_exact(None)

    def _item(self, case: CaseSpec) -> Any:
        """The test with these parameters, wherever they stand in this version's list."""
        if self.broken:
            raise self.broken
        test = case.name.partition("[")[0]
        siblings = [item for name, item in self.items.items() if name.startswith(f"{test}[")]
        alike = [i for i in siblings if case.identity and pytest_items.identity(i) == case.identity]
        if found := alike[0] if len(alike) == 1 else self.items.get(case.name):
            return found
        failures = (f for name, f in self.errors.items() if case.module.startswith(name))
        raise next(failures, Failure("this version has no such test", Reason.LACKING))


@contextlib.contextmanager
def _timed_whole(item: Any, serve: Serve) -> Iterator[None]:
    """A plain function is timed without the hooks through which pytest calls it."""
    is_plain = type(item).__name__ == "Function" and not inspect.iscoroutinefunction(item.obj)
    name = "obj" if is_plain else "runtest"
    function = getattr(item, name)

    @functools.wraps(function)
    def timing(**fixtures: Any) -> None:
        random.seed(0)  # as CodSpeed does
        serve(Timed(functools.partial(function, **fixtures)))

    setattr(item, name, timing)
    try:
        yield
    finally:
        setattr(item, name, function)


def _plugin(
    pytest: Any, suite: Suite, targets: Sequence[str], loop: Callable[[Suite], None]
) -> object:
    wanted = {file.rpartition("/")[2] for file in suite.host.setup.existing.modules}

    class Plugin:
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_load_initial_conftests(
            self, early_config: Any, args: list[str]
        ) -> Generator[None, Any, Any]:
            for place in reversed(
                [n for n, word in enumerate(args) if word in suite.unknown_options]
            ):
                value = args[place + 1] if "=" not in args[place] else "-"
                del args[place : place + 1 + (value[0] != "-" and value not in targets)]
            early_config.known_args_namespace.cov_source = []  # coverage starts this early
            return (yield)

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, Any]:
            known = vars(config.option)
            known |= {key: value for key, value in suite.overrides.items() if key in known}
            if root := known.get("basetemp"):  # which every worker would empty
                os.makedirs(root, exist_ok=True)
                os.environ["PYTEST_DEBUG_TEMPROOT"], known["basetemp"] = os.path.abspath(root), None
            return (yield)

        def pytest_internalerror(self, excinfo: Any) -> None:
            suite.broken = suite.host.failure(excinfo.value)

        @pytest.hookimpl(optionalhook=True, tryfirst=True)
        def pytest_timeout_set_timer(self) -> bool:
            """A test stays open while the other side works, so the driver keeps its time limit."""
            return True

        @pytest.hookimpl(wrapper=True)
        def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
            started = _clock()
            value = yield
            suite.sharing += 0 if fixturedef.scope == "function" else _clock() - started
            return value

        def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
            is_other = wanted and collection_path.is_file() and collection_path.name not in wanted
            return True if is_other else None

        def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
            if report.when == "collect":
                error = call.excinfo.value
                failure = suite.host.failure(error.__cause__ or error)
                suite.errors[suite.name_of(node)] = suite.explained(failure)

        def pytest_collectreport(self, report: Any) -> None:
            if report.skipped:
                suite.errors[report.nodeid] = Failure(_skip_reason(report), Reason.SKIPPED)

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
            report = yield
            if report.skipped:
                suite.outcome = suite.outcome or Failure(_skip_reason(report), Reason.SKIPPED)
            elif report.failed and call.excinfo:
                suite.outcome = suite.outcome or suite.host.failure(call.excinfo.value)
            elif report.failed:
                suite.outcome = suite.outcome or Failure(
                    redacted(str(report.longrepr))[:300], Reason.ERROR
                )
            return report

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(self, item: Any) -> bool | None:
            if suite.protocol:
                suite.protocol(item)
            return bool(suite.protocol) or None

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(self, session: Any) -> bool:
            suite.keep(session)
            loop(suite)
            return True

    return Plugin()


def _skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"it is expected to fail: {report.wasxfail}".removesuffix(": ")
    return str(report.longrepr[2]).removeprefix("Skipped: ")
