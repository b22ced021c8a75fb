"""Which changed statements the cases ran, and what only an ordinary process shows."""

import gc
import os

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.plugins]
BENCHMARK = "import lib\ndef test_it(benchmark): benchmark(lib.work)\n"
LIBRARY = """
import threading, torch
LIMIT = 1 + N
def once(): return 2 + N
def in_a_thread():
    return 3 + N
@torch.compile(backend="eager")
def compiled(x):
    if x.ndim > 5:
        x = x + N
    return (
        x
        * N
    )
calls = 0
def work():
    global calls
    calls += 1
    if calls % 50 == 0:
        LIMIT + N
    thread = threading.Thread(target=in_a_thread)
    thread.start(), thread.join()
    compiled(torch.ones(2))
"""


def compared(project, versions, *flags, benchmark=BENCHMARK):
    project.write("bench/test_it.py", benchmark)
    for files in versions:
        for name, text in files.items():
            project.write(name, text)
        project.commit()
    return project.json("compare", "--pytest", "bench", *flags)


@pytest.mark.rare_calls
def test_each_changed_statement_is_run_or_named(project):
    versions = [
        {"lib.py": LIBRARY.lstrip().replace(" N", f" {n}"), "tests/test_a.py": f"x = {n}"}
        for n in (1, 2)
    ]
    versions[1]["new.py"] = '"""New."""\nimport os\n'
    result = compared(project, versions, "--no-explain")
    assert result.report["changed_code"] == {
        "run": ["lib.py:2", "lib.py:5", "lib.py:10", "lib.py:19"],
        "not_run": ["lib.py:3", "lib.py:9", "new.py:2"],
    }
    assert "The cases ran 4 of 7 changed statements." in project.adbench("report").out


def test_an_ordinary_process_has_the_projects_order_its_variables_and_all_the_cores(
    project, tmp_path, monkeypatch
):
    monkeypatch.delenv("OMP_NUM_THREADS")
    library = f"""
        import gc, os, sys
        IS_FIRST = "numpy" not in sys.modules
        os.environ.setdefault("OMP_NUM_THREADS", "7")
        def work():
            assert gc.get_threshold() == {gc.get_threshold()}
            state = IS_FIRST, os.environ["OMP_NUM_THREADS"], len(os.sched_getaffinity(0))
            open(os.path.join({str(tmp_path)!r}, repr((*state, gc.isenabled()))), "w").close()
        """
    suite = "from adbench import *\ndef make():\n    import lib\n    return lib.work\n"
    project.write("suites/s.py", suite + "class S(Suite):\n    workloads = [Call('c', make)]")
    project.write("lib.py", library).commit()
    project.write("settings.json", "{}").commit()
    assert project.json("compare").status == 0
    assert (tmp_path / repr((True, "7", len(os.sched_getaffinity(0)), True))).exists()


def test_waiting_for_another_process_is_called_that(project):
    text = "import subprocess\ndef work():\n    subprocess.run(['sleep', '{}'])\n"
    versions = [{"lib.py": text.format(seconds)} for seconds in (0.005, 0.05)]
    (row,) = compared(project, versions).rows.values()
    assert (row["why"][0]["what"], row["why"][0]["edit"]) == (
        "time waiting for another process",
        "lib.py:3",
    )


def test_codspeeds_own_fixture_means_what_it_does_there(project):
    tests = """
        import random
        def test_target(codspeed_benchmark):
            drawn = []
            codspeed_benchmark(target=lambda: drawn or drawn.append(random.random()))
            assert drawn == [random.Random(0).random()]
        def test_setup(codspeed_benchmark):
            seen = []
            codspeed_benchmark.pedantic(abs, args=(-1,), setup=seen.append, rounds=5)
            assert set(seen) == {-1}
        """
    project.write("bench/test_it.py", tests).commit()
    project.write("bare.ini", "[pytest]\n")  # which no commit has
    result = project.json("compare", "HEAD", "HEAD", "--pytest=bench", "--pytest-args=-c bare.ini")
    assert (result.status, [row["compared"] for row in result.rows.values()]) == (0, [True, True])
