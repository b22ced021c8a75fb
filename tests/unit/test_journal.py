"""What a journal keeps, and which of that still holds on resuming."""

from dataclasses import replace

import pytest

from adbench.engine import journal, resuming
from adbench.model.records import Timing
from adbench.model.results import Figure, Pair
from adbench.model.specs import Tree
from adbench.versions.changes import digest


def interrupted(folder, *observations):
    with pytest.raises(KeyboardInterrupt), journal.on_disk([folder], "key", "env", None) as record:
        for seen in observations:
            record.add(seen)
        raise KeyboardInterrupt


def test_forgetting_to_resume_loses_nothing(tmp_path):
    interrupted(tmp_path, *map(Timing, "abc"))
    interrupted(tmp_path, Timing("x"))
    with journal.on_disk([tmp_path], "key", "env", resume=list) as record:
        assert [seen.name for seen in record.records] == ["a", "b", "c"]
    assert list(tmp_path.iterdir()) == []


def test_an_observation_comes_back_whole_even_before_a_line_that_was_cut_short(tmp_path):
    figure = Figure(2.0, metrics={"syncs": Figure(1, "count", sites={"a.py:1": 1})})
    seen = Timing("a", figure, figure, Pair((1.0,), (2.0,)), "same", files={"a.py": "0"})
    interrupted(tmp_path, seen, seen)
    (path,) = tmp_path.glob("*.journal")
    path.write_bytes(path.read_bytes()[:-9])
    assert list(journal.read(path)) == [replace(seen, packages="env")]


def test_a_journal_stays_when_the_budget_has_cut_the_work_short(tmp_path):
    with journal.on_disk([tmp_path], "key", "env", None) as record:
        record.add(Timing("a"))
        record.is_cut_short = True
    with journal.on_disk([tmp_path], "key", "env", resume=list) as record:
        assert [seen.name for seen in record.records] == ["a"]


def test_the_journal_of_a_running_copy_is_left_alone(tmp_path):
    with journal.on_disk([tmp_path], "key", "env", None) as running:
        running.add(Timing("a"))
        with journal.on_disk([tmp_path], "key", "env", resume=list) as other:
            assert other.records == []
        assert len(list(tmp_path.glob("*.journal"))) == 1


def test_nothing_is_resumed_under_other_packages_or_other_data(tmp_path):
    (tmp_path / "table").write_text("1")
    saved = [Timing("a", files={"table": digest(tmp_path / "table")}, packages="old")]
    tree = Tree(root=str(tmp_path))
    assert resuming.still_valid(saved, "old", [{}, {}], tree) == saved
    assert resuming.still_valid(saved, "new", [{}, {}], tree) == []
    (tmp_path / "table").write_text("22")
    assert resuming.still_valid(saved, "old", [{}, {}], tree) == []
