"""An existing benchmark means what it means under its own tool. A comparison holds many cases."""

import json
import os
import subprocess

import psutil
import pytest
from support import Project, alive

pytestmark = [pytest.mark.slow, pytest.mark.plugins]
LIBRARY = """
import time
FACTOR, SIZES = {factor}, {sizes}

def work(n=2000):
    return [sum(range(n)) for _ in range(FACTOR)][0]

async def later():
    return work()

class Lazy:
    done = False
    def get(self, n=20_000):
        self.done = self.done or work(n)

once = Lazy()
"""
FLAGS = ("--threshold", "100%", "--no-explain")


def two_versions(root, files, changed=()):
    project = Project(root).write(".gitignore", "results\nreports\n__pycache__\n")
    for name, text in files.items():
        project.write(name, text)
    project.write("lib.py", LIBRARY.format(factor=1, sizes=[{"n": 9000}])).commit()
    for name, text in dict(changed).items():
        project.write(name, text)
    project.write("lib.py", LIBRARY.format(factor=20, sizes=[{"n": 9}, {"n": 9000}])).commit()
    return project


def named(result, part):
    (row,) = (row for name, row in result.rows.items() if part in name)
    return row


ASV = """
import os, resource, time
import lib

class Fresh:
    def setup(self):
        self.jobs = [lib.Lazy()]
    def time_lazy(self):
        self.jobs.pop().get()

class Clocked:
    timer = time.thread_time
    def time_waiting(self):
        time.sleep(0.01)
        lib.work()

class Cold:
    number = repeat = 1
    warmup_time = 0
    def time_first(self):
        lib.once.get(200_000)

def time_hanging():
    time.sleep(99)
time_hanging.timeout = 1

def track_rate():
    assert os.path.isfile(os.path.join(os.environ["ASV_CONF_DIR"], "asv.conf.json"))
    return 1000 / lib.FACTOR
track_rate.unit = "frames/s"

def peakmem_bytes():
    return b"x" * 5_000_000 * lib.FACTOR

def down(depth):
    return depth and down(depth - 1)

def track_faults_of_deep_calls():
    down(600)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(1000):
        down(600)
    return 1 + resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

class Lines:
    def __repr__(self):
        return "one\\n   two"

def time_text(lines):
    lib.work()
time_text.params = [Lines()]
"""


def test_asv_benchmarks(tmp_path):
    settings = {"version": 1, "project": "lib", "repo": "..", "build_command": ["false"]}
    files = {"perf/asv.conf.json": json.dumps(settings), "perf/benchmarks/__init__.py": ""}
    project = two_versions(tmp_path / "p", files | {"perf/benchmarks/b.py": ASV})
    result = project.json("compare", "--asv", "--no-build", *FLAGS)
    assert "timed out after 1 s" in named(result, "hanging")["reason"]
    for part in ("lazy", "waiting", "first", "rate", "bytes", "text"):
        assert named(result, part)["verdict"] == "slower", part
    assert named(result, "waiting")["previous"] < 0.005
    assert named(result, "deep_calls")["current"] < 500  # no call maps a new block for its frames
    assert named(result, "rate")["ratio"] == pytest.approx(20)
    pasted = f"printf '%s\\0' {named(result, 'text')['reproduce']}"
    command = subprocess.check_output(["bash", "-c", pasted], text=True).split("\0")[:-1]
    assert "--no-build" in command
    assert project.adbench("list", "--asv", "-k", command[-1]).out.startswith("b.time_text(one")


TESTS = """
import os, time
import lib, pytest
from bench import helper

def test_warmed(benchmark):
    benchmark.pedantic(lib.Lazy().get, warmup_rounds=1)

def test_unwarmed(benchmark):
    benchmark.pedantic(lib.once.get, [300_000])

@pytest.mark.benchmark
def test_marked():
    lib.work()

def test_asked(request):
    request.getfixturevalue("benchmark")(lib.work)

def test_coroutine(benchmark):
    benchmark(lib.later)

def test_frozen(benchmark, monkeypatch):
    for clock in ("perf_counter", "monotonic", "process_time"):
        monkeypatch.setattr(time, clock, lambda: 1.0)
    benchmark(lib.work)

@pytest.mark.parametrize("size", lib.SIZES)
def test_sized(benchmark, size):
    benchmark(lib.work, **size)

def test_changed_result(benchmark, tmp_path):
    (file := tmp_path / "mine").write_text(str(os.getpid()))
    benchmark(lambda: [lib.FACTOR, helper.N])
    assert file.read_text() == str(os.getpid())

def test_own_result(benchmark):
    benchmark(os.getpid)
"""
OPTIONAL = "import pytest\npytest.importorskip('extra')\ndef test_extra(benchmark): benchmark(int)"


def test_pytest_benchmarks(tmp_path):
    files = {"bench/__init__.py": "", "bench/helper.py": "N = 1", "bench/test_extra.py": OPTIONAL}
    files |= {
        "bench/test_it.py": TESTS + "def test_gone(benchmark): benchmark(int)",
        "extra.py": "",
    }
    files |= {"pytest.ini": f"[pytest]\naddopts = --basetemp={tmp_path}/files"}
    changed = {"bench/test_it.py": TESTS, "bench/helper.py": "N = 2", "extra.py": "import nowhere"}
    result = two_versions(tmp_path / "p", files, changed).json("compare", "--pytest=bench", *FLAGS)
    for part in ("unwarmed", "marked", "asked", "coroutine", "frozen", "size1"):
        assert named(result, part)["verdict"] == "slower", part
    assert named(result, "test_warmed")["current"] < 2e-4
    verdicts = [named(result, part)["verdict"] for part in ("size0", "gone", "test_extra")]
    assert verdicts == ["new", "removed", "skipped"]
    answers = [named(result, part)["answer"] for part in ("asked", "changed_result", "own_result")]
    assert answers == ["same", "differs", None]
    assert "Not compared: the changes to bench/helper.py" in result.report["gaps"][0]


SHARED = """
import os, subprocess, time
import lib, pytest, slow_library

@pytest.fixture(scope="session")
def server():
    process = subprocess.Popen(["sleep", "99"], start_new_session=True)
    print(process.pid, len(os.sched_getaffinity(0)), file=open({log!r}, "a"))
    time.sleep(0.3)
    yield
    process.kill()

@pytest.mark.parametrize("n", range(5))
def test_it(benchmark, server, n):
    benchmark(lib.work)
"""


@pytest.mark.new_servers
def test_libraries_and_slow_fixtures_are_shared_and_torn_down(tmp_path, monkeypatch):
    fixtures, imports, packages = (tmp_path / name for name in ("log", "imports", "site-packages"))
    packages.mkdir()
    note = f"import os; print('MALLOC_ARENA_MAX' in os.environ, file=open({str(imports)!r}, 'a'))"
    (packages / "slow_library.py").write_text(note)
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=":")
    project = two_versions(tmp_path / "p", {}).write(
        "test_new.py", SHARED.format(log=str(fixtures))
    )
    cores = min(2, len(os.sched_getaffinity(0)))
    flags = ("--pytest=test_new.py", "--benchmarks-from=.", f"--threads={cores}", "-j1", *FLAGS)
    result = project.json("compare", "HEAD~1", "HEAD", *flags)
    assert set(result.verdicts.values()) == {"slower"}
    servers, seen = zip(*map(str.split, fixtures.read_text().splitlines()), strict=True)
    assert len(servers) < sum(row["pairs"] for row in result.rows.values()) * 2
    # Twice for all the pairs, whose fork servers alone have that variable.
    assert (set(seen), imports.read_text().count("True")) == ({str(cores)}, 2)
    left = alive(psutil.Process(int(pid)) for pid in servers if psutil.pid_exists(int(pid)))
    assert left == []


@pytest.mark.parametrize(
    ("first", "library"),
    [
        ("import os; os.environ['MODE'] = 'set'", "import os; N = os.environ['MODE']"),
        ("", "import lib"),
    ],
    ids=["reads a variable", "imports the project"],
)
def test_a_library_that_depends_on_the_project_is_not_imported_ahead_of_it(
    tmp_path, monkeypatch, first, library
):
    (packages := tmp_path / "site-packages").mkdir()
    guarded = f"try:\n    {library}\n    OK = True\nexcept Exception:\n    OK = False"
    (packages / "plugin.py").write_text(guarded)
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=":")
    test = (
        f"{first}\nimport plugin\ndef test_it(benchmark):\n    assert plugin.OK\n    benchmark(int)"
    )
    project = two_versions(tmp_path / "p", {"test_it.py": test})
    assert project.json("compare", "HEAD", "HEAD", "--pytest=test_it.py", *FLAGS).status == 0


def test_pytests_own_error_is_shown(tmp_path):
    files = {"conftest.py": "def pytest_sessionstart():\n    1 / 0", "test_it.py": ""}
    result = two_versions(tmp_path / "p", files).adbench("list", "--pytest=test_it.py")
    assert result.refused("ZeroDivisionError", "conftest.py:2"), result


DROPPED = """
import jax, numpy as np

product = jax.jit(lambda x: x @ x @ x @ x)
x = np.ones(600 * 600 + 1, "f4")[1:].reshape(600, 600)  # unaligned, so XLA must copy it

def time_dropped():
    product(x)

def time_awaited():
    product(x).block_until_ready()
"""


def test_a_jax_program_is_awaited_although_its_result_is_dropped(tmp_path):
    files = {"asv.conf.json": '{"version": 1}', "benchmarks/__init__.py": DROPPED}
    result = two_versions(tmp_path / "p", files).json("compare", "HEAD", "HEAD", "--asv", *FLAGS)
    assert named(result, "dropped")["current"] > named(result, "awaited")["current"] / 4
