"""The studies under tools/ are run by hand, so nothing else would notice that one has broken.
All are imported here, and the quick parts of some are run."""

import importlib
import json
import random

import pytest
from support import ROOT, adbench, comparison_of

from adbench.results.store import Store
from tools.ci import kills, year
from tools.speed import report_speed, scale
from tools.verdicts import replay

MODULES = sorted(
    ".".join(p.relative_to(ROOT).with_suffix("").parts) for p in ROOT.glob("tools/*/*.py")
)


@pytest.mark.parametrize("name", MODULES)
def test_a_study_imports_and_says_what_it_is(name):
    assert importlib.import_module(name).__doc__


def test_a_replay_finds_what_is_multiplied_in():
    recorded = comparison_of({"planted": 1, "other": 1}).pairs
    rows = replay.report(recorded, {"planted": 1.5}, 0.02, random.Random(0))
    assert {row.name: row.verdict for row in rows} == {"planted": "slower", "other": "same"}


def test_a_made_up_history_can_be_reported(tmp_path):
    report_speed.history(tmp_path, cases=8, commits=2)
    assert len(json.loads(adbench("report", "--format", "json").out)["rows"]) == 8


def test_a_history_can_be_lengthened(project):
    last = scale.lengthen(project.root, comparison_of({"case": 1}), project.commit(), 2)
    assert len(Store(project.root / "results").comparisons()) == 2
    assert project.json("report").report["current"]["commit"] == last


def test_a_simulated_night_is_stored_for_each_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(year, "NIGHTS", 1)
    year.simulate(store := Store(tmp_path / "results"), year.commits(tmp_path))
    assert sorted(name for each in store.comparisons() for name in each.pairs) == sorted(year.CASES)


def test_what_a_killed_driver_has_saved_is_counted(tmp_path):
    (store := Store(tmp_path / "results")).save_comparison(comparison_of({"case": 1}))
    before = kills.saved(store)
    store.journals[-1].mkdir(exist_ok=True)
    (store.journals[-1] / "a.journal").write_text('{"whole": 1}\n{"cut')
    assert (before >= 4, kills.saved(store) - before) == (True, 1)
