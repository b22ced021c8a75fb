"""Verdicts from statements, commands and unit tests, in projects with no settings."""

import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from support import Project

from adbench.versions.build import make_environment

pytestmark = pytest.mark.slow
WORK = "def work():\n    return [sum(range(3000)) for _ in range(N)][0]\n"
WIDE = ("--threshold", "100%")  # so that noise decides no test


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


def versions(project, library, files=None, times=(1, 10)):
    """Two commits of lib.py, in which N has these values."""
    for name, text in (files or {}).items():
        project.write(name, text)
    for count in times:
        project.write("lib.py", textwrap.dedent(library).replace("N", str(count))).commit()
    return project


def calls(result):
    return {name: row for name, row in result.rows.items() if "::" not in name}


def test_statements_get_verdicts_answers_and_causes_and_leave_the_repository_clean(project):
    versions(project, WORK + "def answer(): return N\n")
    flags = ("--setup", "import lib", "--setup", "n = 0", "--stmt", "n += 1; lib.work()")
    result = project.json("compare", *flags, "--stmt", "lib.answer()", "--gate", *WIDE)
    work, answer = result.rows.values()
    assert (work["verdict"], work["answer"], work["why"][0]["edit"]) == (
        "slower",
        "same",
        "lib.py:2",
    )
    assert (answer["answer"], result.status, project.git("status", "--porcelain")) == (
        "differs",
        1,
        "",
    )
    page = (project.root / ".adbench/reports/report.html").read_text()
    assert re.search(r'class="added"><code>.*range\(10\).*<span>[\d.]+ [µm]s</span>', page)
    again = project.json(*shlex.split(work["reproduce"])[1:], "--no-explain")
    assert again.verdicts == {"n += 1; lib.work()": "slower"}
    found = project.adbench("bisect", "HEAD~1", "HEAD", *flags)
    assert project.git("rev-parse", "HEAD") in found.out


def test_a_statement_that_the_base_cannot_run_is_new(project):
    versions(project, "def f(): return 1\ndef gN(): return 1\n", times=(1, 2))
    flags = ("--setup=import lib", "--stmt=lib.f()", "--stmt=lib.g2()", "--gate", *WIDE)
    result = project.json("compare", *flags)
    assert (result.status, result.verdicts["lib.g2()"]) == (0, "new")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--stmt", "f("], "not valid Python"),
        (["--stmt", "# nothing"], "is empty"),
        (["--stmt", "1", "--setup", "import"], "--setup is not valid Python"),
        (["--setup", "import os"], "needs --stmt"),
        (["--command", " "], "is empty"),
        (["--tests", "nowhere"], "not in this repository"),
        (["--tests", ".", "--stmt", "1"], "no other source"),
        ([], "no benchmarks and no tests"),
    ],
)
def test_bad_input_gets_one_line(project, flags, words):
    assert versions(project, WORK).adbench("compare", *flags).refused(words)


def test_a_command_runs_each_sides_own_copy_even_by_an_absolute_path(project, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    script = """
    import lib, os, pathlib
    assert os.environ["OMP_NUM_THREADS"] == "3" and "MALLOC_ARENA_MAX" not in os.environ
    held = b"x" * (lib.SIZE * 8_000_000)
    for _ in range(1500):
        lib.work()
    pathlib.Path("model.txt").write_text("trained")
    """
    versions(project, WORK + "SIZE = N\n", {"run/train.py": script, "model.txt": "mine"})
    command = f"python '{project.root}/run/train.py' | cat"
    result = project.json("compare", "--command", command, "--gate", *WIDE)
    (row,) = result.rows.values()
    assert (row["verdict"], row["why"][0]["edit"], result.status) == ("slower", "lib.py:2", 1)
    memory = row["metrics"]["memory"]
    assert memory["current"] - memory["previous"] == pytest.approx(72e6, rel=0.1)
    assert result.report["changed_code"] == {"run": ["lib.py:2", "lib.py:3"], "not_run": []}
    assert (project.root / "model.txt").read_text() == "mine"


def test_a_command_that_fails_on_the_head_fails_its_row(project):
    versions(project, "raise SystemExit('no data' if N > 1 else 0)")
    result = project.json("compare", "--command", "python lib.py")
    assert (result.status, result.rows["python lib.py"]["reason"]) == (
        3,
        "the command exited with 1: no data",
    )


PLAIN = """
import functools
TERMS = 1000 * N
_MEMO = {}

def constant(): return sum(range(TERMS))
def drain(xs):
    while xs:
        xs.pop(); sum(range(30 * N))
def consume(items): return sum(sum(range(300 * N)) and 1 for _ in items)
@functools.cache
def cached(n): return sum(range(n * N)) and 1
def memoised(n):
    if n not in _MEMO:
        _MEMO[n] = sum(range(n * N)) and 1
    return _MEMO[n]
def make():
    def inner(n): return sum(range(n * N)) and 1
    return inner
def lazy(n):
    for _ in range(n):
        yield sum(range(300 * N)) and 1
class Counter:
    __slots__ = ["done"]
    def __init__(self): self.done = False
    def run(self):
        if not self.done:
            self.done = bool(sum(range(1000 * N)))
def helperN(): return sum(range(1000 * N)) and 1
def caller(): return helperN()
def untested(): return N
def broken(): return N
"""
TESTS = """
import time, unittest, lib, pytest
from lib import drain
def test_hangs_without_calling_it(): lib.broken; time.sleep(600)
def test_fails(): assert lib.broken() == 0
def test_constant(): assert lib.constant()
def test_drain(): drain(list(range(50)))
def test_consume(): assert lib.consume(iter("abc")) == 3
def test_cached(): assert lib.cached(1000)
def test_memoised(): assert lib.memoised(1000)
def test_inner(): assert lib.make()(1000)
def test_lazy(): assert list(lib.lazy(3)) == [1] * 3
def test_caller(): assert lib.caller()
class TestCounter(unittest.TestCase):
    def setUp(self): self.counter = lib.Counter()
    def test_run(self): self.counter.run()
"""


def test_each_kind_of_function_is_timed_from_the_state_that_its_test_gave_it(project):
    project.write("asv.conf.json", '{"adbench": {"timeout": 5}}')
    versions(project, PLAIN, {"tests/test_lib.py": TESTS})
    result = project.json("compare", "--no-explain", "--gate", *WIDE, "-k", "lib.*(")
    plain = {name: row["verdict"] for name, row in calls(result).items() if not row["grown"]}
    assert plain == dict.fromkeys(
        [
            *(
                "lib.constant()",
                "lib.drain(xs=list of 50)",
                "lib.consume(items=str_ascii_iterator)",
            ),
            *("lib.cached(n=1000)", "lib.memoised(n=1000)", "lib.make.inner(n=1000)"),
            *("lib.lazy(n=3)", "lib.Counter.run()", "lib.caller()"),
        ],
        "slower",
    )
    untimed = result.report["untimed"]
    of_tests = {label for label, why in untimed.items() if why == "-k selects no row of it"}
    assert of_tests == {"lib.py:3", "lib.py:28"}  # a constant, and a deleted function
    assert untimed.keys() - of_tests == {"lib.untested", "lib.broken"}
    assert "--tests ." in result.err and result.status == 1
    (grown,) = (row for row in result.rows.values() if row["grown"])
    assert grown["from_test"] == "tests/test_lib.py::test_drain"
    again = project.json(*shlex.split(grown["reproduce"])[1:], "--no-explain")
    assert again.verdicts == {grown["name"]: "slower"}


def test_a_changed_answer_passes_and_so_does_a_change_that_no_test_runs(project):
    test = {"test_lib.py": "import lib\ndef test_it(): assert lib.f()"}
    versions(project, "def f(): return N\n", test, times=(1, 2))
    result = project.json("compare", "--gate", *WIDE)
    assert (result.status, result.rows["lib.f()"]["answer"]) == (0, "differs")
    project.write("other.py", "def g(): return 1").commit()
    result = project.json("compare", "--gate")
    assert (result.status, result.report["untimed"]) == (0, {"other.g": "no test calls it"})
    assert result.report["conclusion"].startswith("Nothing was timed")
    project.write("test_rest.py", "import not_installed").commit()
    project.write("other.py", "def g(): return 2")
    reason = project.json("compare").report["untimed"]["other.g"]
    assert reason.startswith("no test that ran calls it, and test_rest.py cannot be collected")


def test_a_cost_that_only_a_large_graph_shows_is_found_and_is_not_saved_as_a_small_one(project):
    library = """
    def reached(graph):
        found = N()
        for node, neighbours in graph.items():
            if node not in found:
                found += neighbours
        return len(found)
    class Set(set):
        __iadd__ = lambda self, more: self.update(more) or self
    """
    test = "import lib\ndef test_it(): assert lib.reached({0: [1], 1: [0], 2: [0]}) > 0"
    versions(project, library, {"test_lib.py": test}, ("Set", "list"))
    rows = calls(project.json("compare", "--no-explain", *WIDE))
    (grown,) = (row for name, row in rows.items() if "dict of" in name)
    assert (grown["verdict"], "statement" in grown) == ("slower", False)


def test_of_calls_with_like_arguments_those_that_return_most_are_chosen(project):
    library = "import numpy as np\ndef tiled(x, times):\n    return np.tile(x, times) * N\n"
    test = (
        "import lib, numpy\ndef test_it():\n    [lib.tiled(numpy.ones(4), n) for n in (0, 1, 9, 2)]"
    )
    listed = versions(project, library, {"test_lib.py": test}).adbench("list")
    assert set(re.findall(r"times=(\d)", listed.out)) == {"2", "9"}


def test_tests_that_cannot_run_are_no_pass(project):
    versions(project, WORK, {"tests/test_lib.py": "import missing_library"})
    result = project.adbench("compare", "--gate")
    assert (result.status, "missing_library" in result.out) == (4, True)


def test_torch_calls_are_grown_in_step_differentiated_and_reached_through_the_compiler(project):
    library = """
    import torch
    def blend(image, mask, size):
        assert image.shape[1] == 3 and image.shape[-2:] == mask.shape[-2:] == size
        return [image * mask for _ in range(N)][0]
    def inlined(x):
        return [x.sin() for _ in range(N)][0]
    """
    tests = """
    import lib, torch, torch._dynamo
    def test_blend():
        image = torch.rand(1, 3, 4, 4, requires_grad=True)
        lib.blend(image, torch.rand(4, 4), (4, 4)).sum().backward()
    def test_inlined():
        torch.compile(lambda x: lib.inlined(x) + 1, backend="eager", dynamic=False)(torch.ones(5))
    """
    listed = versions(project, library, {"tests/test_lib.py": tests}).adbench("list")
    small = "lib.blend(image=(1, 3, 4, 4), mask=(4, 4), size=[4, 4])"
    names = listed.out.splitlines()
    assert {small, f"{small}, reverse", "lib.inlined((5,)), compiled"} < {*names}
    assert "lib.blend(image=(16, 3, 64, 64), mask=(64, 64), size=[64, 64])" in names
    result = project.json("compare", "-k", f"{small}, reverse", "--no-explain")
    assert [row["answer"] for row in result.rows.values()] == ["same"]


def test_another_way_to_normalise_has_the_same_gradients(project):
    library = """
    def unit(x):
        return x / x.norm() if N == 1 else x * x.square().sum().rsqrt()
    """
    tests = """
    import lib, torch
    def test_unit():
        lib.unit(torch.linspace(0.1, 3, 50).requires_grad_())[0].backward()
    """
    versions(project, library, {"tests/test_lib.py": tests})
    result = project.json("compare", "-k", "lib.unit(x=(50,)), reverse", "--no-explain")
    assert [row["answer"] for row in result.rows.values()] == ["same"]


def test_a_function_under_jit_is_timed_through_its_jitted_caller(project):
    library = """
    import jax
    def step(x):
        return jax.lax.fori_loop(0, 300 * N, lambda i, x: jax.numpy.sin(x) * 0 + x, x)
    """
    tests = "import jax, lib\ndef test_it(): jax.jit(lambda x: lib.step(x) + 1)(jax.numpy.ones(64))"
    versions(project, library, {"tests/test_lib.py": tests})
    name = "lib.step((64,)), traced by JAX"
    assert project.json("compare", "-k", name, "--no-explain", *WIDE).verdicts == {name: "slower"}


def test_init_writes_a_workflow_that_uses_the_tests_and_nothing_that_displaces_them(project):
    versions(project, WORK, {"tests/test_lib.py": "def test_it(): pass"})
    assert project.adbench("init", "--ci").status == 0
    assert project.git("status", "--porcelain") == "?? .github/"
    workflow = (project.root / ".github/workflows/adbench-pull-request.yml").read_text()
    assert "adbench compare --tests ." in workflow


@pytest.mark.plugins
def test_options_for_a_plugin_that_is_not_installed_are_left_out(project):
    settings = "[pytest]\naddopts = --absent=1 --other value --flag -q\n"
    test = "import lib\ndef test_it():\n    lib.work()\n"
    versions(project, WORK, {"pytest.ini": settings, "tests/test_a.py": test})
    verdicts = project.json("compare", "--no-explain", *WIDE).verdicts
    assert verdicts == {"lib.work()": "slower", "tests/test_a.py::test_it": "slower"}


def test_a_helper_is_found_through_its_user_and_beside_a_deprecation_that_is_an_error(project):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    project.write("lib.py", "import helper\ndef public():\n    return helper.count()")
    test = "import lib, warnings\nwarnings.warn('old', DeprecationWarning)\ndef test_it(): lib.public()"
    project.write("tests/test_z.py", test)
    for number in range(6):  # which would use up the time for tests
        project.write(f"tests/test_a{number}.py", "import time\ndef test_it(): time.sleep(6)")
    for size in (1000, 20000):
        project.write("helper.py", f"def count():\n    return sum(range({size}))").commit()
    result = project.json("compare", "--tests", "tests", "--no-explain", "-k", "helper")
    assert result.verdicts == {"helper.count()": "slower"}


def test_the_base_runs_its_own_test_where_the_heads_imports_something_new(project):
    for times, names in ((1, "work"), (10, "new, work")):
        project.write("lib.py", WORK.replace("N", str(times)) + "new = 1\n" * (times > 1))
        project.write("tests/test_a.py", f"from lib import {names}\ndef test_it():\n    work()\n")
        project.commit()
    result = project.json("compare", "--no-explain", *WIDE)
    assert result.verdicts == {"lib.work()": "slower"}


WHOLE = {
    "lib/__init__.py": """
    import json, pathlib
    from .test_time import augment
    SIZE = json.loads(pathlib.Path(__file__).with_name("size.json").read_text())
    def sized(): return sum(range(SIZE))
    class Ids:
        def __iter__(self): return iter(range(20_000))
        GONE
    class Known:
        def __init__(self, xs): self.xs = KIND(xs)
        def count(self, ys): return sum(y in self.xs for y in ys)
    async def serve(): return sum(range(2000 * N))
    def documented():
        '''
        >>> documented() > 0
        True
        '''
        return sum(range(20_000 * N))
    def once(): return N
    """,
    "lib/test_time.py": "def augment(): return sum(range(2000 * N))\ndef test_time(model): pass",
    "lib/size.json": "N0000",
    "pytest.ini": "[pytest]\naddopts = --doctest-modules",
    "tests/test_lib.py": """
    import asyncio, lib, logging
    seen = []
    def test_sized(caplog):
        logging.warning("x")
        assert lib.sized() and len(caplog.records) == 1
    def test_ids(): assert 19_999 in lib.Ids()
    def test_known(): assert lib.Known(range(500)).count(range(500)) == 500
    def test_serve(): assert asyncio.run(lib.serve())
    def test_augment(): assert lib.augment()
    def test_once():
        seen.append(lib.once())
        assert len(seen) == 1
    """,
}


@pytest.mark.plugins
def test_a_change_of_any_kind_is_timed_through_the_tests_that_use_it(project):
    method = "def __contains__(self, n): return n >= 0"
    for times, gone, kind in (("1", method, "set"), ("10", "", "list")):
        for name, text in WHOLE.items():
            project.write(
                name, text.replace("GONE", gone).replace("KIND", kind).replace("N", times)
            )
        project.commit()
    result = project.json("compare", "--no-explain", "--gate", *WIDE)
    slower = {name for name, verdict in result.verdicts.items() if verdict == "slower"}
    tests = {f"tests/test_lib.py::test_{name}" for name in ("sized", "ids", "known", "augment")}
    assert slower >= {*tests, "lib.serve()", "lib.documented()", "lib.test_time.augment()"}
    assert "lib/__init__.py::lib.documented" in slower
    assert "tests/test_lib.py::test_once" not in result.rows and "lib.once()" in result.rows
    assert (result.status, result.report["untimed"]) == (1, {})
    assert result.report["changed_code"]["not_run"] == []


def test_a_test_that_the_head_breaks_fails_and_one_that_it_mends_does_not(project):
    tests = """
    import lib, time
    def test_broken(): assert lib.broken() == 1
    def test_mended(): assert lib.mended() == 10
    def test_stuck(): time.sleep(lib.stuck())
    """
    library = "def broken(): return N\ndef mended(): return N\ndef stuck(): return 60 * (N - 1)\n"
    project.write("asv.conf.json", '{"adbench": {"timeout": 6}}')
    versions(project, library, {"test_lib.py": tests})
    result = project.json("compare", "--no-explain", "--gate", *WIDE)
    whole = {name: own for name, own in result.verdicts.items() if "::" in name}
    assert whole == {"test_lib.py::test_broken": "failed", "test_lib.py::test_stuck": "slower"}
    assert (result.status, result.rows["lib.mended()"]["answer"]) == (3, "differs")


def test_a_jitted_call_has_its_authors_name_and_may_donate_its_arguments(project):
    library = """
    import equinox, jax
    def inner(x): return x * N
    def step(x): return inner(x) + 1
    def other(x): return x + N
    """
    tests = """
    import equinox, jax, lib
    def test_step(): jax.jit(lib.step, donate_argnums=0)(jax.numpy.ones(4))
    def test_other(): equinox.filter_jit(lib.other)(jax.numpy.ones(4))
    """
    names = versions(project, library, {"test_lib.py": tests}).adbench("list").out.splitlines()
    sizes = ("(4,)", "(262144,)")
    assert {f"lib.{f}({n}), traced by JAX" for f in ("step", "other") for n in sizes} < {*names}


def test_a_change_that_a_test_uses_only_once_is_timed_there_or_named(project):
    library = """
    import functools, pathlib
    @functools.cache
    def load():
        return sum(range(int(pathlib.Path(__file__).with_name("size.txt").read_text())))
    class Index:
        pass
    """
    tests = """
    import lib, pytest
    def test_load(): assert lib.load()
    @pytest.fixture(scope="module")
    def built(): return lib.Index().width
    def test_built(built): assert built
    """
    project.write("test_lib.py", tests)
    for size in (1000, 300_000):
        project.write("lib.py", library.replace("pass", f"width = {size}"))
        project.write("size.txt", str(size)).commit()
    result = project.json("compare", "--no-explain", "--gate", *WIDE)
    assert (result.verdicts["lib.load()"], result.status) == ("slower", 1)
    assert list(result.report["untimed"].values()) == [
        "test_lib.py::test_built uses it only in its set-up or its first run"
    ]


def test_code_that_runs_in_a_tests_child_gets_that_tests_row(project):
    library = """
    import multiprocessing
    def augment(x):
        for _ in range(N * 100_000):
            pass
        return x
    def load():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.map(augment, [1])
    """
    test = {"test_lib.py": "import lib\ndef test_it(): assert lib.load()"}
    versions(project, library, test, times=(1, 100))
    result = project.json("compare", "--no-explain", *WIDE)
    assert (result.verdicts, result.report["untimed"]) == ({"test_lib.py::test_it": "slower"}, {})


def test_a_model_is_found_by_its_name_among_the_parameters_of_one_test(project):
    test = """
    import importlib, time, pytest
    names = [f"other_{n}" for n in range(2000)]
    @pytest.mark.parametrize("name", [*names[:1000], "lib_small", *names[1000:]])
    def test_model(name):
        if name.startswith("other"):
            return time.sleep(0.2)
        next(filter(callable, vars(importlib.import_module(name[:3])).values()))()
    """
    versions(project, WORK, {"test_models.py": textwrap.dedent(test)})
    assert "test_models.py::test_model[lib_small]" in project.adbench("list").out


def test_unrelated_tests_of_the_likeliest_files_leave_time_for_one_that_names_the_change(project):
    unrelated = """
    import time, lib, pytest  # work
    @pytest.mark.parametrize("n", range(1000))
    def test_other(n): time.sleep(0.2)
    """
    tests = dict.fromkeys(["test_lib.py", "test_a.py"], textwrap.dedent(unrelated))
    versions(project, WORK, tests | {"test_z.py": "import lib\ndef test_it(): lib.work()"})
    assert "test_z.py::test_it" in project.adbench("list").out


def test_a_test_that_gives_no_sign_of_the_change_is_still_tried_later(project):
    test = """
    import time, lib, pytest
    def test_first(): time.sleep(3.5)
    def test_second(): time.sleep(3.5)
    def test_last(): next(filter(callable, vars(lib).values()))()
    """
    other = "import lib\ndef test_it(): lib.work"
    tests = {"test_lib.py": textwrap.dedent(test), "test_a.py": other, "test_z.py": other}
    versions(project, WORK, tests)
    assert "test_lib.py::test_last" in project.adbench("list").out


def test_a_data_file_that_is_read_on_import_counts_as_loaded(project):
    project.write("lib.py", "N = int(open('count.txt').read())\n" + WORK)
    for count in ("1", "10"):
        project.write("count.txt", count).commit()
    result = project.json("compare", "--setup", "import lib", "--stmt", "lib.work()", *WIDE)
    assert (list(result.verdicts.values()), result.report["warnings"]) == (["slower"], [])


def test_a_monorepo_with_two_tests_of_one_name_and_a_renamed_folder(project, tmp_path, monkeypatch):
    settings = "[project]\nname = 'beta'\nversion = '0'\n[tool.setuptools]\npackages = ['beta']\npackage-dir = {beta = 'source'}\n"
    project.write("second/pyproject.toml", settings).write(".gitignore", "*.egg-info\n")
    project.write("pytest.ini", "[pytest]\naddopts = --import-mode=importlib\n")
    project.write("alpha/tests/test_core.py", "def test_it(): pass\n")
    project.write("second/tests/test_core.py", "import beta\ndef test_it(): beta.work()\n")
    for count in ("1", "10"):
        project.write("second/source/__init__.py", WORK.replace("N", count)).commit()
    make_environment(sys.executable, tmp_path / "env")
    install = [tmp_path / "env/bin/python", "-m", "pip", "install", "-q", "--no-build-isolation"]
    subprocess.run([*install, "--no-deps", "-e", project.root / "second"], check=True)
    monkeypatch.setenv("ADBENCH_PYTHON", str(tmp_path / "env"))
    result = project.json("compare", *WIDE, "--no-explain")
    assert result.verdicts["second/tests/test_core.py::test_it"] == "slower"


def test_a_call_is_no_trade_off_because_another_is_faster_at_the_same_grown_size(project):
    tests = "import lib\ndef test_a(): lib.work([-1, 1])\ndef test_b(): lib.work([1, 1])\n"
    project.write("test_lib.py", tests)
    for count in ("200_000 if xs[0] < 0 else 1000", "20_000"):
        project.write("lib.py", f"def work(xs):\n    sum(range({count}))\n").commit()
    result = project.json("compare", "--gate", *WIDE, "--no-explain")
    slower = result.rows["lib.work(xs=[1, 1])"]
    assert (result.status, slower["verdict"], slower["passes"]) == (1, "slower", None)


def test_changed_lines_that_only_the_end_of_a_long_test_runs_are_found(project):
    tests = """
    import lib
    def test_long():
        for _ in range(150_000):
            lib.other()
        lib.work()
    """
    listed = versions(project, WORK + "def other(): pass\n", {"test_lib.py": tests}).adbench("list")
    assert listed.out.splitlines() == ["lib.work()", "test_lib.py::test_long"]


def test_a_tiny_tests_time_is_explained_without_pytests_own(project):
    library = "def work():\n    return sum(range(20 * N))\n"
    versions(project, library, {"test_lib.py": "import lib\ndef test_it(): lib.work()"}, (1, 100))
    (row,) = project.json("compare", "-k", "test_it", *WIDE).rows.values()
    assert (row["why"][0]["place"], row["why"][0]["share"] > 0.5) == ("lib.py:2", True)


def test_a_deleted_method_is_timed_by_the_one_test_that_calls_it_or_is_named(project):
    library = "class Ids:\n    def __iter__(self): return iter(range(20_000))\n"
    methods = ["    def __contains__(self, n): return True\n", "    def __len__(self): return 1\n"]
    others = "".join(f"def test_{n}(): assert next(iter(lib.Ids())) == 0\n" for n in range(40))
    project.write("test_lib.py", f"import lib\n{others}def test_z(): assert 19_999 in lib.Ids()")
    for count in (2, 1, 0):
        project.write("lib.py", library + "".join(methods[:count])).commit()
    unused = project.json("compare", "HEAD~2", "HEAD~1", "--no-explain", *WIDE).report
    assert "runs the deleted code" in str(unused["untimed"])
    assert project.json("compare", "--no-explain", *WIDE).verdicts == {
        "test_lib.py::test_z": "slower"
    }


def test_a_deleted_overload_is_timed_by_the_test_that_runs_it_on_the_base(project):
    library = """
    import functools
    @functools.singledispatch
    def total(items): return sum(items)
    @total.register(str)
    def _(items):
        return len(items)
    """
    of_a_range = "@total.register(range)\n    def _(items):\n        return items.stop\n"
    others = "".join(f"def test_{n}(): lib.total('a')\n" for n in range(20))
    project.write("test_lib.py", f"import lib\n{others}def test_z(): lib.total(range(20_000))")
    for text in (library + of_a_range, library):
        project.write("lib.py", text).commit()
    result = project.json("compare", "--no-explain", *WIDE)
    assert (result.verdicts, result.report["untimed"]) == ({"test_lib.py::test_z": "slower"}, {})


def test_the_one_test_that_pays_for_a_change_is_found_among_those_that_run_it(project):
    library = """
    import functools
    def cached():
        return functools.lru_cache(N)(lambda key: sum(range(2000)))
    """
    tests = "import lib\n" + "".join(f"def test_{n}(): lib.cached()\n" for n in range(20))
    tests += "def test_z(): list(map(lib.cached(), [*range(8)] * 100))\n"
    versions(project, library, {"test_lib.py": tests}, (64, 4))
    result = project.json("compare", "--gate", "--no-explain", *WIDE)
    row = result.rows["test_lib.py::test_z"]
    assert (result.status, row["verdict"]) == (1, "slower")
    again = project.json(*shlex.split(row["reproduce"])[1:], "--no-explain")
    assert again.verdicts == {"test_lib.py::test_z": "slower"}


@pytest.mark.plugins
def test_the_idle_thread_of_pytest_rerunfailures_leaves_workers_to_be_forked(project):
    test = """
    import lib, os
    COLLECTED_BY = os.getpid()
    def test_it(pytestconfig):
        assert pytestconfig.failures_db.sock_port and os.getpid() != COLLECTED_BY
        lib.work()
    """
    listed = versions(project, WORK, {"test_lib.py": test}).adbench("list")
    assert listed.out.split() == ["lib.work()", "test_lib.py::test_it"]


def test_a_repeated_call_spoils_no_slow_fixture_for_another_row(project):
    test = """
    import lib, pytest, time
    @pytest.fixture(scope="session")
    def shared():
        time.sleep(0.25)
        return []
    def test_it(shared):
        assert not shared
        lib.add(shared)
        shared.clear()
    """
    versions(project, "def add(items): items.append(N)", {"test_lib.py": test})
    result = project.json("compare", "--no-explain", "--jobs=1", *WIDE)
    assert [row["compared"] for row in result.rows.values()] == [True, True], result.report["gaps"]


def test_an_input_that_is_drawn_on_import_is_no_other_answer(project):
    test = """
    import lib, random
    DRAWN = random.SystemRandom().random()
    def test_it(): lib.given([DRAWN] * 50), lib.changed(1)
    """
    library = "def given(x): return [x, N][0]\ndef changed(x): return x + N\n"
    versions(project, library, {"test_lib.py": test})
    rows = calls(project.json("compare", "--no-explain", *WIDE))
    answers = {name.partition("(")[0]: row["answer"] for name, row in rows.items()}
    assert answers == {"lib.given": None, "lib.changed": "differs"}


def test_neither_stray_files_nor_ignored_data_hide_the_last_commit(project):
    test = "import lib\ndef test_it(): lib.load('data/notes.txt')\n"
    files = {"test_lib.py": test, ".gitignore": "data/\n", "data/notes.txt": "a", "README": "a"}
    versions(project, "def load(path): return open(path).read(N)", files)
    project.write("scratch.py", "print(1)").write("README", "b")
    listed = project.adbench("list")
    assert listed.out.splitlines()[:2] == ["lib.load(path=str)", "test_lib.py::test_it"]
