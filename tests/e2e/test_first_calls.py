"""Changed lines that only a first call runs, since later ones find its result in a cache."""

import pytest
from support import Project

from adbench.engine.unit_tests import search

pytestmark = pytest.mark.slow
LIBRARY = """
import pathlib, threading, weakref
_local, _weak, SIZE = threading.local(), weakref.WeakKeyDictionary(), {n}

def in_a_thread():
    if not hasattr(_local, "total"):
        _local.total = sum(range({n}))

def by_a_constant():
    if Key not in _weak:
        _weak[Key] = sum(range(SIZE))

def on_itself():
    if not hasattr(on_itself, "total"):
        on_itself.total = sum(range({n}))

def in_a_file():
    if not (path := pathlib.Path(__file__).with_name("total")).exists():
        path.write_text(str(sum(range({n}))))

class Key: pass
"""


def project_of(tmp_path, library, names, sizes):
    project = Project(tmp_path / "project")
    project.write(
        "test_lib.py", "import lib\n" + "".join(f"def test_{n}(): lib.{n}()\n" for n in names)
    )
    for size in sizes:
        project.write("lib.py", library.format(n=size)).commit()
    return project


def test_a_miss_is_timed_wherever_its_result_is_kept_or_else_is_named(tmp_path):
    names = ["in_a_thread", "by_a_constant", "on_itself"]
    project = project_of(tmp_path, LIBRARY, [*names, "in_a_file"], (100, 1_000_000))
    result = project.json("compare", "--gate", "--no-explain", "--threshold=100%", "-k", "lib.*()")
    assert (result.status, result.verdicts) == (1, {f"lib.{name}()": "slower" for name in names})
    assert "only the first time" in result.report["untimed"]["lib.in_a_file"]
    assert "lib.py:19" in result.report["changed_code"]["not_run"]
    assert "state kept:" not in str(result.report["warnings"])


def test_a_longer_look_at_a_test_loses_nothing_of_the_first(tmp_path, monkeypatch):
    """The test is too long to be observed whole at first, and is run again for `unused`."""
    library = """
    KNOWN = []
    def slow():
        if not KNOWN:
            KNOWN.append(sum(1 for _ in range({n})))
    def unused():
        return {n}
    """
    monkeypatch.setattr(search, "most_workers", lambda: 1)
    listed = project_of(tmp_path, library, ["slow"], (150_000, 160_000)).adbench("list")
    assert "lib.slow()" in listed.out.split()
