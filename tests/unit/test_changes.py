"""What counts as a change, which tests use it, and whether an observed case can meet it."""

import textwrap

import pytest

from adbench.model import calls
from adbench.model.api import Traced
from adbench.model.calls import Function
from adbench.model.specs import Tree
from adbench.reach import changed_code, changes, functions, later
from adbench.reach.changes import Use
from adbench.reach.later import Reached
from adbench.versions.tests import is_product


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
    return Tree(root=str(root), packages=("lib",))


@pytest.fixture
def versions(tmp_path):
    """lib.py has a gap, which each version fills."""

    def make(text, before, after, others=None, name="lib.py"):
        sides = (("base", before), ("head", after))
        return [tree(tmp_path / s, {**(others or {}), name: text.format(gap)}) for s, gap in sides]

    return make


def run_of(*names, lines=(), opened=()):
    ran = frozenset(Function("lib.py", name) for name in names)
    return calls.TestRun(ran=ran, lines=frozenset(("lib.py", n) for n in lines), opened=opened)


OTHER = "def other():\n    return 0\n"
USED_THROUGH = {
    "a derived constant": ("N = {}\nSTEPS = 2 * N\ndef work():\n    return STEPS\n", 1, 2, "work"),
    "a table": ("N = {}\nT = dict()\nT.update(n=N)\ndef work():\n    return T\n", 1, 2, "work"),
    "a condition": ("ON = {}\nif ON:\n    f = min\ndef work():\n    return f\n", 1, 0, "work"),
    "an import": ("from {} import sqrt\ndef work():\n    return sqrt\n", "math", "cmath", "work"),
    "a class's decorator": ("{}class A:\n    def f(self): pass\n", "", "@wrap\n", "A.f"),
    "a base class's attribute": (
        "class A:\n    size = {}\nclass B(A):\n    def f(self): pass\n",
        *(1, 2, "B.f"),
    ),
    "a deleted method": (
        "class A:\n    def __iter__(self): pass\n{}",
        *("    def __contains__(self, x): pass\n", "", "A.__iter__"),
    ),
    "a lost registration": (
        "def convert(x): pass\n{}def of_list(x): pass\n",
        *("@convert.register\n", "", "convert"),
    ),
}


@pytest.mark.parametrize("name", USED_THROUGH)
def test_a_test_uses_a_change_if_it_runs_a_function_that_depends_on_it(versions, name):
    text, before, after, user = USED_THROUGH[name]
    found = changes.find(*versions(text + OTHER, before, after), ["lib.py"], ())
    assert max(each.use(run_of(user), (), True) for each in found) >= Use.BY_NAME
    assert max(each.use(run_of("other"), (), True) for each in found) == Use.NONE


def test_a_function_is_used_only_by_a_test_that_runs_its_changed_lines(versions):
    text = "def work(x):\n    if x:\n        return {}\n    return 0\n"
    (change,) = changes.find(*versions(text, 1, 2), ["lib.py"], ())
    uses = [change.use(run_of("work", lines=own), (), True) for own in ((2, 3), (2, 4))]
    assert (change.label, uses) == ("lib.work", [Use.DIRECT, Use.NONE])


@pytest.mark.parametrize(
    ("before", "after"), [("n=1):\n", "n=2):\n"), ("n):\n    assert n\n", "n):\n")]
)
def test_a_default_and_a_deletion_are_used_by_any_call(versions, before, after):
    (change,) = changes.find(*versions("def work({}    return n\n", before, after), ["lib.py"], ())
    assert change.use(run_of("work"), (), True) == Use.DIRECT


def test_a_statement_that_nothing_names_is_used_by_any_test_that_has_loaded_it(versions):
    (change,) = changes.find(
        *versions("import gc\n{}" + OTHER, "", "gc.disable()\n"), ["lib.py"], ()
    )
    assert [change.use(run_of("other"), (), own) for own in (True, False)] == [Use.NEARBY, Use.NONE]


@pytest.mark.parametrize(
    ("name", "is_change"),
    [("sizes.json", True), ("tables/b.csv", True), ("lint.yaml", False), ("README.md", False)],
)
def test_a_data_file_is_a_change_if_the_code_could_find_it(versions, name, is_change):
    library = {"lib.py": "def work(n):\n    return open('sizes.json'), open(f'tables/{n}')\n"}
    found = changes.find(*versions("{}", 1, 2, library, name), [name], ())
    assert [each.use(run_of(opened={name}), (), True) for each in found] == [Use.DIRECT] * is_change


def test_a_package_is_used_through_what_is_imported_from_it(versions):
    text = "from fast_json import loads as read\ndef work():\n    return read\n{}" + OTHER
    (change,) = changes.find(*versions(text, "", ""), [], ["fast-json"])
    assert [change.use(run_of(n), (), True) for n in ("work", "other")] == [Use.BY_NAME, Use.NEARBY]


def test_a_submodule_stands_for_the_files_that_differ_in_it(versions):
    base, head = versions("{}", 1, 2, {"vendor/same.py": ""}, "vendor/a.py")
    assert changes.with_submodules(base, head, ["vendor", "x.py"]) == ("x.py", "vendor/a.py")


def test_a_changed_getter_is_found_beside_its_setter_and_not_beyond_them(versions):
    text = "class A:\n    @property\n    def x(self): return {}\n    def y(self): pass\n    @x.setter\n    def x(self, v): pass\n"
    known = functions.definitions(versions(text, 1, 2)[1], "lib.py")
    assert [functions.around(known, line) for line in (3, 4, 6)] == ["A.x", "A.y", "A.x"]


A_TEST = "def test_it(model): pass\n"


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("lib/test_time.py", {"lib/test_time.py": "class TestTime: pass"}, True),
        ("lib/test_time.py", {"lib/test_time.py": A_TEST}, False),
        ("lib/test_time.py", {"lib/test_time.py": A_TEST, "lib/a.py": "from . import test_time"}, True),
        ("lib/t_test.py", {"lib/t_test.py": A_TEST, "lib/a.py": "LAZY = ['t_test']"}, True),
        ("lib/t_test.py", {"lib/t_test.py": A_TEST, "lib/a.py": "# see t_test.py"}, False),
        ("lib/test/client.py", {"lib/a.py": "from lib.test.client import C"}, True),
        ("lib/test/client.py", {"lib/test/__init__.py": "from .client import C", "lib/a.py": "import lib.test"}, True),
        ("lib/tests/utils.py", {"lib/tests/test_a.py": "from . import utils", "lib/a.py": "from . import utils"}, False),
        ("tests/helpers.py", {"script.py": "import tests.helpers"}, False),
    ],
)  # fmt: skip
def test_a_module_that_the_library_imports_is_no_test(tmp_path, name, files, expected):
    assert is_product(tree(tmp_path, {name: "", **files}).root, name) == expected


def reached(versions, text, before, after, called=("work",), set_up=()):
    base, head = versions(text, before, after, {"lazy.py": ""})
    starts = {name: node.lineno for name, node in functions.definitions(head, "lib.py").items()}
    ran, calls_ = ({"lib.py": {starts[n] for n in own}} for own in ((*called, *set_up), called))
    traced = Traced(("lib.py",), frozenset(["lib.py"]), ran, called=calls_)
    return later.reached(base, head, ["lib.py"], traced, "")


WORK = "def work():\n    return 1\n"
FLUSH = "def flush():\n    return {}\n"
MEETS = {
    "an unused constant": ("UNUSED = {}\n" + WORK, Reached.NOTHING),
    "a function that nothing names": (FLUSH + WORK, Reached.NOTHING),
    "one that only such a function names": (FLUSH + "def f():\n    flush()\n" + WORK, Reached.NOTHING),
    "a method of an unused class": ("class A:\n    def f(self): return {}\n" + WORK, Reached.NOTHING),
    "the call itself": ("def work():\n    return {}\n", Reached.CALLS),
    "a branch that was not taken": ("def work(n=0):\n    if n:\n        return {}\n", Reached.CALLS),
    "a rare helper": (FLUSH + "def f():\n    flush()\ndef work(n=1):\n    n or f()\n", Reached.SET_UP),
    "a helper in a table": (FLUSH + "T = [flush]\ndef work(n=1):\n    n or T[0]()\n", Reached.SET_UP),
    "a helper that a call was given": (FLUSH + "register(flush)\n" + WORK, Reached.SET_UP),
    "a registered helper": ("@register\n" + FLUSH + WORK, Reached.SET_UP),
    "a helper that is looked up": (FLUSH + "def work(n=''):\n    n and globals()[n]()\n", Reached.SET_UP),
    "a method that a library calls": ("class A(Thread):\n    def run(self): return {}\ndef work(n=1):\n    n or A()\n", Reached.SET_UP),
    "another method of a class in use": ("class A:\n    def f{}(self): pass\ndef work():\n    A()\n", Reached.CALLS),
    "a constant that is read": ("EVERY = {}\ndef work():\n    return EVERY\n", Reached.PROCESS),
    "a call on import": ("limit({})\n" + WORK, Reached.PROCESS),
    "a limit on threads": ("def work():\n    torch.set_num_threads({})\n", Reached.THREADS),
    "a limit on import": ("N = {}\ntorch.set_num_threads(N)\n" + WORK, Reached.THREADS),
}  # fmt: skip


@pytest.mark.parametrize("name", MEETS)
def test_a_case_is_spared_its_probe_only_if_no_name_leads_to_the_change(versions, name):
    text, expected = MEETS[name]
    assert reached(versions, text, 1, 2) == expected


@pytest.mark.parametrize(("body", "expected"), [("import lazy", True), ("pass", False)])
def test_a_module_that_was_not_loaded_counts_if_a_later_call_could_import_it(
    versions, body, expected
):
    library = {"lib.py": f"def work(n=0):\n    if n:\n        {body}\n"}
    base, head = versions("x = {}", 1, 2, library, "lazy.py")
    traced = Traced(("lib.py",), frozenset(["lib.py"]), {"lib.py": {1}})
    assert bool(later.reached(base, head, ["lazy.py"], traced, "")) == expected


@pytest.mark.parametrize(("file", "expected"), [("plugins/a.py", True), ("tests/a.py", False)])
def test_any_module_but_a_tests_may_be_imported_by_a_computed_name(versions, file, expected):
    library = {"lib.py": "def work(name=''):\n    name and import_module(name)\n"}
    base, head = versions("x = {}", 1, 2, library, file)
    traced = Traced(("lib.py",), frozenset(["lib.py"]), {"lib.py": {1}})
    assert bool(later.reached(base, head, [file], traced, "")) == expected


@pytest.mark.parametrize(
    "header", ["from lib import work as _do", "import lib\n_do = lib.work"], ids=["as", "assigned"]
)
def test_a_caller_is_found_under_another_name(tmp_path, header):
    user = f"{header}\ndef front(): _do()\ndef other(): pass\n"
    version = tree(tmp_path, {"lib.py": "def work(): pass\n", "user.py": user})
    found = functions.callers(version, Function("lib.py", "work"))
    assert found == [Function("user.py", "front")]


def test_a_statement_may_run_later_if_its_function_has_run_or_is_called_by_one_that_has(versions):
    work = "def work(n=0):\n    if n:\n        flush({0})\n"
    base, head = versions(work + "def flush(n):\n    a = {0}\ndef other():\n    a = {0}\n", 1, 2)
    traced = Traced(("lib.py",), frozenset(["lib.py"]), {"lib.py": {1}}, lines={"lib.py": {2}})
    changed = changed_code.statements(base, head, ["lib.py"])
    found = changed_code.may_run_later(changed, traced, head)
    assert ([edit.line for edit in changed], [edit.line for edit in found]) == ([3, 5, 7], [3, 5])
