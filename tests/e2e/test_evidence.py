"""Through the commands: the user's things stay safe, and the gate passes only on evidence."""

import random
import subprocess
import sys
import zipfile

import pytest
from support import Project, changed, scatter

pytestmark = [pytest.mark.slow, pytest.mark.plugins]
WORK = "def work():\n    return [sum(range(5000)) for _ in range({})][0]\n"
BENCHMARK = "import mylib\ndef test_it(benchmark): benchmark(mylib.work)\n"
CALLS = """
from adbench import Call, Suite
def make(name):
    import mylib
    return getattr(mylib, name)
class S(Suite):
    workloads = [Call(name, make, name=name) for name in {}]
"""


@pytest.mark.parametrize("seed", range(2))
def test_no_command_changes_a_file_of_the_users(project, monkeypatch, seed):
    project.write("suites/s.py", CALLS.format(["work"])).write("mylib.py", WORK.format(1)).commit()
    project.commit()
    monkeypatch.setenv("ADBENCH_CACHE", str(project.root.parent / "data"))
    rng, before = random.Random(seed), {}
    for name in ("results", "reports", "site", "../data"):
        before |= scatter(project.root / name, rng)
    commands = ["init", "list --affected", "run", "check", "compare", "report", "cache --clear"]
    for command in [*commands, "ci nightly --night 1", "ci publish --night 1"]:
        done = project.adbench(*command.split())
        assert (command, done.status, changed(before)) == (command, 0, []), done.err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project]\nname = "mylib"\nversion = "1"\n'),
        ("setup.py", "from setuptools import *\nsetup(name='mylib', packages=find_packages())"),
    ],
)
def test_a_flat_project_builds_the_same_wheel_after_init_and_compare(tmp_path, name, text):
    project = (
        Project(tmp_path / "flat").write(name, text).write("mylib/__init__.py", WORK.format(1))
    )
    assert project.adbench("init", "--ci").status == 0
    project.write(".adbench/suites/example.py", CALLS.format(["work"])).commit()
    assert ".adbench/suites/example.py" in project.git("ls-files")
    assert list(project.json("compare", "HEAD", "HEAD").rows) == ["work/cpu/call/python/name=work"]
    assert (project.asv("run", "--quick").status, project.git("status", "--porcelain")) == (0, "")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(build, cwd=project.root, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert [name for name in names if "dist-info" not in name] == ["mylib/__init__.py"]


def test_no_secret_or_absolute_path_is_stored_however_a_case_fails(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token := "made-up-0123456789")
    tests = """
        import os, pytest
        TOKEN = os.environ["HF_TOKEN"]
        def test_long(benchmark): raise OSError("x" * 380 + TOKEN)
        def test_skip(benchmark): pytest.skip(TOKEN)
        def test_exit(benchmark): print(TOKEN, flush=True); os._exit(3)
        def test_path(benchmark): open(os.path.abspath("absent"))
        @pytest.mark.parametrize("key", [TOKEN])
        def test_named(benchmark, key): benchmark(list)
        """
    project.write("bench/test_a.py", tests).commit()
    result = project.json("compare", "HEAD", "HEAD", "--pytest", "bench")
    assert result.rows["bench/test_a.py::test_named[$HF_TOKEN]"]["ratio"]
    assert "'./absent'" in result.rows["bench/test_a.py::test_path"]["reason"]
    stored = [
        p.read_text() for f in ("results", "reports") for p in (project.root / f).rglob("*.*")
    ]
    assert not [word for word in (token[:8], "adbench-cache") if word in "".join(stored)]


RESULTS = """
import itertools, os
calls = itertools.count()
def lost(): return None if WORSE else 1.5
def random(): return os.urandom(8) if WORSE else bytes(8)
def seeded_once(draw=__import__("random").random): return draw() if WORSE else 0.5
def late(): return 1 + (WORSE and next(calls) > 20)
def state(own=itertools.count()): return next(own) * (1 + WORSE)
def counter(own=itertools.count()): return next(own)
def always_random(): return os.urandom(8)
"""


def test_a_result_that_is_lost_random_or_wrong_later_has_changed(project):
    names = ["lost", "random", "seeded_once", "late", "state", "counter", "always_random"]
    project.write("suites/s.py", CALLS.format(names))
    for is_worse in (False, True):
        project.write("mylib.py", RESULTS.replace("WORSE", str(is_worse))).commit()
    rows = project.json("compare", "--threshold", "9000%", "--no-explain").rows.values()
    assert [row["answer"] for row in rows] == [*["differs"] * 5, "same", None]


def test_a_missing_framework_is_named_and_does_not_pass(project, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['jax'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    suite = "from adbench import *\nclass S(Suite):\n    backends = ['numpy', 'jax.jit']\n"
    project.write("suites/s.py", suite + "    workloads = [Workload(Dense(2, 2), (8, 2))]").commit()
    result = project.adbench("compare", "HEAD", "HEAD", "--gate")
    assert (result.status, "jax.jit/(8, 2) and 1 other: jax is not" in result.out) == (4, True)
    assert project.adbench("compare", "HEAD", "HEAD", "--gate", "-k", "jax").status == 4
    assert project.adbench("compare", "HEAD", "HEAD", "--gate", "-k", "numpy").status == 0


def test_an_accepted_slowdown_passes_and_a_later_one_does_not(project):
    def night(number):
        project.adbench("ci", "nightly", "--night", number, "--bisect-budget", "0")
        return project.adbench("ci", "publish", "--night", number, "--gate").status

    project.configure({"baseline": "start"}).write("suites/s.py", CALLS.format(["work"]))
    project.git("tag", "start", project.write("mylib.py", WORK.format(1)).commit())
    statuses = [night(1)]
    project.write("mylib.py", WORK.format(5)).commit("Check more\n\nBenchmark-accept: wor*/call")
    statuses.append(night(2))
    project.commit()
    statuses.append(night(3))
    project.write("mylib.py", WORK.format(25)).commit("Check more\n\nBenchmark-accept: work/")
    project.write("mylib.py", WORK.format(125)).commit()
    assert [*statuses, night(4)] == [0, 0, 0, 1]


def test_resuming_uses_nothing_that_was_measured_under_other_options(project):
    project.write("mylib.py", WORK.format(1)).write("bench/test_a.py", BENCHMARK).commit()
    flags = ["compare", "HEAD", "HEAD", "--pytest", "bench", "--threshold", "0.001%"]
    assert "add --resume" in project.adbench(*flags, "--budget", "5s").err
    resume = [*flags, "--budget", "3s", "--resume"]
    assert "after 0 saved pairs" in project.adbench(*resume, "--pytest-args=-x").err
    assert "after 0 saved pairs" not in project.adbench(*resume).err
