"""From a suite's declaration to its cases."""

import pytest

from adbench import Custom, Dense, Suite, Workload
from adbench.model.cases import Axes
from adbench.sources import declaration

MODEL = Custom("m", torch=lambda: None)


def suite_of(workloads):
    return type("Mine", (Suite,), {"workloads": workloads})


def test_a_constant_is_named_only_where_it_tells_workloads_apart():
    suite = suite_of(
        [
            Workload(MODEL, (2,), mode="a"),
            Workload(MODEL, (2,), mode="a", cache=True),
            Workload(MODEL, (2,), mode="a", cache=None),
            Workload(MODEL, (3,), mode="b", cache=True),
        ]
    )
    constants = [member.constants for member in declaration.members(suite)]
    assert constants == [(), ("cache=True",), ("cache=None",), ()]


@pytest.mark.parametrize(
    "workload", [lambda n: Workload(Dense(n, 8), (8, n)), lambda n: Workload(MODEL, (2,), steps=n)]
)
def test_finding_a_case_grows_no_faster_than_its_suite(workload, monkeypatch):
    named, name = [], Workload.__str__
    monkeypatch.setattr(Workload, "__str__", lambda self: named.append(self) or name(self))

    def work(count):
        named.clear()
        suite = suite_of([workload(n + 1) for n in range(count)])
        *_, last = declaration.cases(suite, "core", Axes(), "")
        assert declaration.case_of(suite, last).workload is suite.workloads[-1]
        return len(named)

    assert 0 < work(100) <= 10 * work(10)
