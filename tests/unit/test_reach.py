"""From two versions and a made-up trace to the edits that a case reaches."""

import textwrap
from dataclasses import replace

import pytest

from adbench.explain import edits
from adbench.model.api import Traced
from adbench.model.profiles import Line
from adbench.model.specs import Tree
from adbench.reach import cache as memory
from adbench.reach import cases as reach

LIB = '''
import os
LIMIT = 3

def run(x, scale=2):
    """It runs."""
    y = Net().forward(
        x,
        scale,
    )
    if y > 100:
        rare()
    return y, "tables/small.bin"

def rare():
    return 1

def idle(n=1):
    return 2

class Net:
    width = 4
    def forward(self, x, scale):
        return x * self.width
    def unused(self):
        return 3
'''.lstrip()
FILES = {"pkg/lib.py": LIB, "pkg/other.py": "", "tables/small.bin": "1", "plots/a.svg": "1"}
TRACE = Traced(("pkg/lib.py",), frozenset(["pkg/lib.py"]), {"pkg/lib.py": frozenset([1, 4, 22])})
IDLE = "def idle(n=1):\n    return 2\n"


@pytest.fixture
def tree(tmp_path_factory):
    def make(files):
        root = tmp_path_factory.mktemp("tree")
        for name, text in (FILES | files).items():
            if text is not None:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text)
        return Tree(str(root), paths=(str(root),))

    return make


def lib(old, new):
    assert old in LIB
    return {"pkg/lib.py": LIB.replace(old, new)}


@pytest.mark.parametrize(
    ("change", "places"),
    [
        (lib("import os", "# Why.\n\nimport os  # so"), []),
        (lib("It runs.", "It really\n    runs."), []),
        (lib("        x,\n        scale,\n    )", "x, scale)"), []),
        ({"pkg/lib.py": IDLE + LIB.replace(IDLE, "")}, []),
        (lib("return 2", "return 5"), []),
        (lib("n=1", "n=7"), []),
        (lib("return 3", "return 5"), []),
        (lib(IDLE, ""), []),
        (lib(IDLE, IDLE + "def novel(): pass\n"), []),
        ({"pkg/other.py": "x = 1", "plots/a.svg": "2", "README.md": "x"}, []),
        (lib("LIMIT = 3", "LIMIT = 4"), ["pkg/lib.py:2"]),
        (lib("scale=2", "scale=3"), ["pkg/lib.py:4"]),
        (lib("        scale,", "        2 * scale,"), ["pkg/lib.py:8"]),
        (lib("    if y > 100:\n        rare()\n", ""), ["pkg/lib.py:10"]),
        (lib("    return y,", "        return y,"), ["pkg/lib.py:12"]),
        (lib("return 1", "return 9"), ["pkg/lib.py:15"]),
        (lib("width = 4", "width = 8"), ["pkg/lib.py:21"]),
        (lib("def idle", "@os.register\ndef idle"), ["pkg/lib.py:17"]),
        (lib("n=1", "n=os.getpid()"), ["pkg/lib.py:17"]),
        ({"pkg/lib.py": LIB + "    def __len__(self): return 0\n"}, ["pkg/lib.py:26"]),
        ({"pkg/lib.py": LIB + "Net.forward = idle\n"}, ["pkg/lib.py:26"]),
        ({"pkg/lib.py": LIB + "def x(): pass\n"}, ["pkg/lib.py:26"]),
        ({"pkg/lib.py": LIB + "def broken(\n"}, ["pkg/lib.py:26"]),
        ({"tables/small.bin": "2"}, ["tables/small.bin:1"]),
        ({"tables/small.bin": None}, ["tables/small.bin:1"]),
        ({"pkg/kernel.cu": "x"}, ["pkg/kernel.cu:1"]),
        ({"os.py": "x = 1"}, ["os.py:1"]),
    ],
)
def test_a_trace_of_the_base_tells_which_edits_are_reached(tree, change, places):
    base, head = tree({}), tree(change)
    found = reach.of_trace(TRACE, base)
    assert sorted({edit.place for edit in found.edits(base, head, ())}) == places
    assert found.holds_for(base) and found.holds_for(head) == (not places)


def test_a_case_in_doubt_reaches_every_edit_and_still_no_comment(tree):
    base = tree({})
    found = reach.of_trace(replace(TRACE, doubt="a child"), base)
    for text, count in (("x = 1", 1), ("# x", 0)):
        assert len(found.edits(base, tree({"pkg/other.py": text}), ("pkg/other.py",))) == count


def test_a_trace_holds_only_under_the_variables_that_its_code_names(tree, monkeypatch):
    base = tree(lib("LIMIT = 3", "LIMIT = os.getenv('MODE')"))
    found = reach.of_trace(TRACE, base)
    monkeypatch.setenv("UNRELATED", "1")
    assert found.holds_for(base)
    monkeypatch.setenv("MODE", "fast")
    assert not found.holds_for(base)


def test_a_damaged_cache_gives_the_right_trace_or_none(tree, tmp_path, monkeypatch):
    monkeypatch.setenv("ADBENCH_CACHE", str(tmp_path))
    memory.remember("key", found := reach.of_trace(TRACE, tree({})))
    assert (list(memory.recall("key")), list(memory.recall("other"))) == ([found], [])
    (path,) = tmp_path.glob("*/reach/*")
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert list(memory.recall("key")) in ([], [found])


MODEL = textwrap.dedent("""\
    class Net:
        def __init__(self):
            self.name = "a"
            self.extra = 0
            self.layer = Linear(8)
        def forward(self, x):
            x = self.layer(x)
            x = smooth(x, 3)
            return x
    def smooth(x, k):
        return pool(x, k)
    """)


@pytest.mark.parametrize(("line", "edit"), [(11, 8), (7, 5), (8, 8)])
def test_a_line_is_charged_to_the_edit_that_calls_it_or_made_what_it_uses(tree, line, edit):
    after = MODEL.replace("(8)", "(64)").replace("3)", "9)").replace('"a"', '"b"')
    base, head = (tree({"pkg/lib.py": text}) for text in (MODEL, after))
    trace = Traced((), frozenset(["pkg/lib.py"]), {"pkg/lib.py": frozenset([2, 6, 10])})
    reached = reach.of_trace(trace, head).edits(base, head, ())
    callers = {Line("pkg/lib.py", 11): [Line("pkg/lib.py", 8)]}
    found = edits.behind(
        Line("pkg/lib.py", line), reached, callers, lambda at: after.splitlines()[at.number - 1], {}
    )
    assert found.line == edit
