"""What adbench changes, skips or cannot count is said."""

import ctypes.util
import subprocess

import pytest
from support import Project

pytestmark = [pytest.mark.slow, pytest.mark.plugins]
TEST = "import lib\ndef test_it(benchmark): benchmark(lib.work)\n"
FLAGS = ("compare", "--pytest", "bench", "--threshold", "100%", "--gate")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project").write(".gitignore", "results\nreports\n*.so\n*.pyc\n")
    return project.write("bench/test_it.py", TEST)


def test_the_projects_state_holds_in_every_worker_and_a_change_of_it_is_the_cause(project):
    library = """
    import gc, random, numpy as np
    random.seed(1)
    np.seterr(over="raise")
    gc.set_threshold(10**8)
    FIRST = random.Random(1).random()
    def work(drawn=[]):
        drawn[:] = drawn or [random.random()]
        assert (drawn, np.geterr()["over"]) == ([FIRST], "raise")
        return len([[i] for i in range(3000)])
    """
    project.write("lib.py", library).commit()
    project.edit("lib.py", "(10**8)", "(1, 1, 1)").commit()
    done = project.json(*FLAGS)
    (row,) = done.rows.values()
    assert (done.status, row["why"][0]["edit"]) == (1, "lib.py:5")
    assert row["why"][0]["what"] == "the setting of gc"
    assert done.report["differences"][0].startswith("gc: on, at (100000000")


def test_an_uncommitted_edit_that_only_a_child_runs_is_compared_with_head(project):
    library = (
        "import subprocess, sys\ndef work(): subprocess.run([sys.executable, '-S', 'job.py'])\n"
    )
    project.write("lib.py", library).write("job.py", "").commit()
    head = project.write("notes.md", "").commit()
    done = project.write("job.py", "import time; time.sleep(0.15)").json(*FLAGS, "--no-explain")
    assert (done.status, done.report["previous"]["commit"]) == (1, head)


@pytest.mark.parametrize("name", ["sizes/table.def", "pkg/options.in", "CMakeLists.txt"])
def test_an_extension_is_not_lent_to_a_version_that_would_build_another(project, name):
    project.write("lib.py", "work = list").write("pkg/__init__.py", "").write("pkg/k.so", "")
    project.write("pkg/k.c", '#include "../sizes/table.def"\n').write(name, "1").commit()
    project.write(name, "2").commit()
    done = project.json(*FLAGS)
    assert done.status == 4 and f"since {name} differs" in done.out


def test_memory_is_not_called_the_same_under_another_allocator(project, tmp_path, monkeypatch):
    source = "void *memalign(long, long); int posix_memalign(void **p, long a, long n) { return !(*p = memalign(a, n)); }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "other.so"],
        input=source,
        text=True,
        check=True,
    )
    monkeypatch.setenv(
        "LD_PRELOAD", ctypes.util.find_library("jemalloc") or str(tmp_path / "other.so")
    )
    project.configure({"gate": ["leak"]}).write("lib.py", "work = list").commit()
    project.write("lib.py", "work = lambda: list()").commit()
    done = project.json(*FLAGS, "--no-explain")
    (row,) = done.rows.values()
    assert (done.status, row["metrics"]["leak"]["verdict"]) == (4, "skipped")


def test_a_seed_that_the_project_sets_on_import_is_not_replaced(project):
    suite = """
    import lib
    from adbench import Call, Suite
    class S(Suite):
        workloads = [Call("c", lambda: lib.work)]
    """
    library = """
    import random, numpy as np
    random.seed(1), np.random.seed(1)
    def work(drawn=[]):
        drawn[:] = drawn or [random.random(), np.random.rand()]
        assert drawn == [random.Random(1).random(), np.random.RandomState(1).rand()]
    """
    project.configure().write("lib.py", library).write("suites/s.py", suite).commit()
    done = project.json("compare", "HEAD", "HEAD", "--threshold", "100%")
    assert list(done.verdicts.values()) == ["same"]


@pytest.mark.rare_calls
def test_a_rare_cost_of_a_parallel_case_is_found_while_the_jobs_share_the_cores(project):
    library = """
    import itertools, time, torch
    x, calls = torch.ones(256, 256), itertools.count(1)
    def quiet(): return x @ x
    def rare():
        if RARE and next(calls) % 500 == 0:
            time.sleep(1.5)
        return x @ x
    """
    tests = "import lib\ndef test_quiet(benchmark): benchmark(lib.quiet)\n"
    project.write("test_it.py", tests + "def test_rare(benchmark): benchmark(lib.rare)")
    for is_rare in (False, True):
        project.write("lib.py", library.replace("RARE", str(is_rare))).commit()
    verdicts = project.json("compare", "--pytest=test_it.py", "--no-explain").verdicts
    assert verdicts["test_it.py::test_rare"] == "slower" != verdicts["test_it.py::test_quiet"]
