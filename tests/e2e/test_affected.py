"""`--affected` on real traces. One commit changes many things, each of which one case reaches."""

import pytest
from support import Project

pytestmark = [pytest.mark.slow, pytest.mark.plugins]
LIBRARY = """
import multiprocessing, sqlite3, subprocess, sys, threading

def direct(): return N1
def idle(): return 0
def flush(): return N1
def in_thread(): return N1
def in_fixture(): return N1
def only_read(): return N1

HANDLERS, count = {"late": flush, "thread": in_thread, "read": only_read}, [0]

def late():
    count[0] += 1
    return HANDLERS["late"]() if count[0] % 500 == 0 else 0

def threaded():
    thread = threading.Thread(target=HANDLERS["thread"])
    thread.start()
    thread.join()

def compiled(): return len(HANDLERS["read"].__code__.co_consts)
def child(): subprocess.run([sys.executable, "-S", "tool.py"], check=True)
def spawned(): multiprocessing.get_context("spawn").Pool(1).terminate()
"""
CASES = ["direct", "late", "threaded", "compiled", "child", "spawned"]
TESTS = """
import lib, pytest
@pytest.fixture
def made(): return lib.in_fixture()
def test_fixture(benchmark, made): benchmark(lib.idle)
def test_idle(benchmark): open({tally!r}, "a").write("x"); benchmark(lib.idle)
def test_data(benchmark): benchmark(lambda: open("".join("tab.txt")).read())
""" + "".join(f"def test_{name}(benchmark): benchmark(lib.{name})\n" for name in CASES)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project").write(".gitignore", "results\nreports\n__pycache__\n")
    project.write("lib.py", LIBRARY.replace("N1", "1")).write("tool.py", "").write("tab.txt", "a")
    project.write("bench/test_it.py", TESTS.format(tally=str(tmp_path / "tally"))).commit()
    return project


@pytest.mark.rare_calls
def test_each_way_of_reaching_an_edit_is_seen_and_the_rest_is_never_started_again(
    project, tmp_path
):
    def affected():
        found = project.adbench("list", "--affected", "--pytest", "bench")
        return {line.rpartition("test_")[2] for line in found.out.splitlines()}

    project.write("lib.py", LIBRARY.replace("N1", "2")).write("tab.txt", "b").commit()
    assert affected() == {*CASES, "fixture", "data"}
    starts = (tmp_path / "tally").read_text()
    project.write("tool.py", "x = 1").commit()
    assert affected() == {"child", "spawned"}
    project.edit("lib.py", "def direct", "# A remark.\ndef direct").commit()
    done = project.json("compare", "--pytest", "bench", "--affected", "--gate")
    assert (done.status, set(done.verdicts.values())) == (0, {"skipped"})
    assert "the change reaches no case" in done.report["conclusion"]

    project.edit("lib.py", "direct(): return 2", "direct(): return sum(range(9000)) and 2").commit()
    flags = ("--pytest", "bench", "-k", "direct", "-k", "idle", "--threshold", "100%")
    done = project.json("compare", *flags, "--affected", "--gate")
    slowed, idle = (
        done.rows.values() if "direct" in next(iter(done.rows)) else reversed(done.rows.values())
    )
    assert (done.status, slowed["affected_by"], idle["affected"]) == (
        1,
        "affected by lib.py:5",
        False,
    )
    assert slowed["why"][0]["edit"] == "lib.py:5"
    assert (tmp_path / "tally").read_text() == starts


@pytest.mark.rare_calls
@pytest.mark.parametrize(
    ("seconds", "rare_call"),
    [("1.5 if count == 100 else 0.001", 120), ("0.01 if sys.gettrace() else 0.001", 400)],
    ids=["a stall", "a tracer that slows every call"],
)
def test_lost_time_does_not_use_up_the_trace(tmp_path, seconds, rare_call):
    tests = f"""
    import itertools, sys, time, rare
    calls = itertools.count()
    def work():
        count = next(calls)
        time.sleep({seconds})
        if count == {rare_call}: rare.flush()
    def test_it(benchmark): benchmark(work)
    """
    project = Project(tmp_path / "project").write("test_it.py", tests)
    project.write("rare.py", "def flush(): return 1").commit()
    project.edit("rare.py", "1", "2").commit()
    found = project.adbench("list", "--affected", "HEAD~", "HEAD", "--pytest", "test_it.py")
    assert found.out == "test_it.py::test_it\n"


def test_the_list_is_for_the_versions_that_compare_would_take(tmp_path):
    tests = "import lib\ndef test_it(benchmark): benchmark(lib.work)\n"
    project = Project(tmp_path / "project").write("test_it.py", tests)
    project.write("lib.py", "def work(): return 1").commit()
    project.edit("lib.py", "1", "2").commit()
    project.write("stray.py", "print(1)")
    found = project.adbench("list", "--affected", "--pytest", "test_it.py")
    assert found.out == "test_it.py::test_it\n"


def test_code_that_a_compiler_traces_is_reached(tmp_path):
    project = Project(tmp_path / "project")
    project.write("inner.py", "def of_torch(x): return x + 1\ndef of_jax(x): return x + 1\n")
    tests = """
    import inner, jax, torch
    def test_torch(benchmark):
        benchmark(torch.compile(lambda x: inner.of_torch(x), backend="eager"), torch.ones(2))
    def test_jax(benchmark): benchmark(jax.jit(lambda x: inner.of_jax(x)), 1.0)
    """
    project.write("test_it.py", tests).commit()
    for name in ("torch", "jax"):
        project.edit("inner.py", f"{name}(x): return x + 1", f"{name}(x): return x + 2").commit()
        found = project.adbench("list", "--affected", "HEAD~", "HEAD", "--pytest", "test_it.py")
        assert found.out == f"test_it.py::test_{name}\n"
