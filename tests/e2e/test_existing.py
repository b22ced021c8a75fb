"""Benchmarks written for pytest-benchmark and for asv, and plain calls."""

import json

import pytest
from support import Project

pytestmark = [pytest.mark.plugins, pytest.mark.new_servers]
LIBRARY = "def work(n):\n    return [sum(range(n)) for _ in range({})][0]\n"
TESTS = """
import pytest
from lib import work

@pytest.mark.parametrize("n", [300])
def test_work(benchmark, n, offset):
    benchmark.extra_info["n"] = n
    assert benchmark(work, n) + offset == sum(range(n)) + 1

def test_used_up(benchmark):
    benchmark.pedantic(lambda items: work(items.pop()), setup=lambda: (([300],), {}), rounds=40)

def test_wrong(benchmark):
    assert benchmark(work, 3) == 0

@pytest.mark.skip(reason="not today")
def test_skipped(benchmark):
    benchmark(work, 3)

def test_plain():
    raise AssertionError("this is no benchmark")
"""
ASV = """
from lib import work

class Work:
    params, number = [300], 1

    def setup_cache(self):
        return 1

    def setup(self, cached, n):
        self.items = [n * cached]

    def time_used_up(self, cached, n):
        work(self.items.pop())

def track_answer():
    return 42
"""


def slowed(project):
    project.write("lib.py", LIBRARY.format(1)).commit()
    project.write("lib.py", LIBRARY.format(30)).commit()


@pytest.fixture
def bare(tmp_path):
    conftest = "import pytest\n@pytest.fixture\ndef offset():\n    return 1\n"
    return (
        Project(tmp_path / "bare").write("conftest.py", conftest).write("bench/test_it.py", TESTS)
    )


@pytest.mark.slow
def test_a_pytest_benchmark_suite_needs_no_set_up(bare):
    bare.write("bench/test_broken.py", "import nowhere")
    slowed(bare)
    result = bare.json("compare", "--pytest", "bench")
    assert (result.status, result.verdicts) == (
        3,
        {
            "bench/test_broken.py": "failed",
            "bench/test_it.py::test_work[300]": "slower",
            "bench/test_it.py::test_used_up": "slower",
            "bench/test_it.py::test_wrong": "failed",
            "bench/test_it.py::test_skipped": "skipped",
        },
    )
    for name in ("test_work[300]", "test_used_up"):
        row = result.rows[f"bench/test_it.py::{name}"]
        assert (row["why"][0]["place"], "--pytest bench" in row["reproduce"]) == ("lib.py:2", True)


def test_a_path_with_no_benchmarks_is_one_line(bare):
    bare.write("other/test_plain.py", "def test_it(): pass").write("lib.py", "").commit()
    assert bare.adbench("list", "--pytest", "other").refused("no benchmarks")


def test_the_workflows_use_a_suite_that_is_there(bare):
    bare.commit()
    assert bare.adbench("init", "--ci").status == 0
    text = (bare.root / ".github/workflows/adbench-nightly.yml").read_text()
    assert ("adbench ci nightly --pytest bench" in text, "adbench rank" in text) == (True, False)


@pytest.mark.slow
def test_an_asv_suite_runs_as_it_stands(tmp_path):
    project = Project(tmp_path / "asv").write("benchmarks/__init__.py", "")
    project.write("asv.conf.json", json.dumps({"version": 1, "project": "lib", "repo": "."}))
    slowed(project.write("benchmarks/it.py", ASV))
    assert project.json("compare", "--asv").verdicts == {
        "it.Work.time_used_up(300)": "slower",
        "it.track_answer": "same",
    }


@pytest.mark.slow
def test_calls_that_use_up_their_input_or_cannot_be_set_up(project):
    suite = """
    from adbench import Call, Suite

    def popping(n):
        from lib import work
        items = [n]
        return lambda: work(items.pop())

    class S(Suite):
        workloads = [Call("pop", popping, fresh=True, n=300), Call("none", lambda: 3)]
        workloads += [Call("lazy", lambda: lambda: (n for n in range(9)))]
        workloads += [Call("strange", lambda: lambda: [1, object()])]
    """
    slowed(project.write("suites/s.py", suite))
    rows = project.json("compare").rows
    popped, broken = rows["pop/cpu/call/python/n=300"], rows["none/cpu/call/python/()"]
    assert (popped["verdict"], popped["answer"]) == ("slower", "same")
    assert (broken["verdict"], "return a function" in broken["reason"]) == ("failed", True)
    assert "returns a generator" in rows["lazy/cpu/call/python/()"]["reason"]
    strange = rows["strange/cpu/call/python/()"]
    assert (strange["compared"], strange["answer"]) == (True, None)
