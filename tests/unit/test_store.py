"""The results folder, and which of its runs a report is about."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support import ROOT, adbench, case, comparison_of, run_of, timed

from adbench.judge import acceptance
from adbench.model.errors import UserError
from adbench.model.results import Figure
from adbench.model.thresholds import Thresholds
from adbench.report.history import history
from adbench.report.sources import Sources
from adbench.results import details
from adbench.results.archive import Archive
from adbench.results.store import Store
from adbench.system.git import Repo

X, Y = case("x"), case("y")


@pytest.fixture
def store(project):
    return Store(project.root / "results")


@pytest.fixture
def commits(project):
    return [project.commit(f"Commit {index}") for index in range(4)]


def test_a_run_comes_back_whole(store):
    metrics = {"syncs": Figure(1, "count", exact=True, sites={"a.py:1 (item())": 1})}
    figures = {
        X: timed(1e-3, number=7, context={"torch": "2.13"}, metrics=metrics),
        case("it's \u00e9"): Figure(
            status="failed", reason="why", version="v", benchmark="s.S.time_it"
        ),
        Y: Figure(status="skipped", reason="because", version="v", benchmark="s.S.time_it"),
    }
    run = run_of("a" * 40, figures)
    store.save_run(run)
    read = store.run(store.path_of(run))
    assert {name: replace(figure, error=None) for name, figure in read.figures.items()} == figures


def test_measuring_again_keeps_what_it_replaces_and_quick_replaces_nothing(store):
    run = run_of("a" * 40, {X: timed(1), Y: timed(5)})
    for figures in (run.figures, {X: timed(2)}, {Y: timed(9, quick=True)}):
        store.save_run(replace(run, figures=figures))
    path = store.path_of(run)
    assert {name: figure.value for name, figure in store.run(path).figures.items()} == {X: 2, Y: 5}
    (earlier,) = details.load(path)["earlier"]
    assert (earlier["name"], earlier["samples"]) == (X, list(timed(1).samples))


def test_writers_at_once_lose_nothing(store):
    runs = [run_of("a" * 40, {case(str(index)): timed(1)}) for index in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda run: Store(store.folder).save_run(run), runs))
    assert len(store.run(store.path_of(runs[0])).figures) == 16


def test_a_full_disk_is_a_clear_error_and_costs_no_earlier_result(store, monkeypatch):
    run = run_of("a" * 40, {X: timed(1)})
    store.save_run(run)
    before = {path: path.read_bytes() for path in store.folder.rglob("*.*")}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"No space left.*free some space"):
        store.save_run(replace(run, figures={Y: timed(2)}))
    assert {path: path.read_bytes() for path in store.folder.rglob("*.*")} == before


def test_previous_is_the_nearest_ancestor_measured_in_earnest_in_the_same_place(project, store):
    hashes = [project.commit() for _ in range(7)]
    store.save_run(run_of(hashes[0], {X: timed(9)}))
    store.save_run(run_of(hashes[1], {X: timed(1), Y: timed(1)}))
    store.save_run(run_of(hashes[2], {X: timed(9)}, machine={"machine": "elsewhere"}))
    store.save_run(run_of(hashes[3], {X: timed(9)}, environment="adbench-py3.99"))
    store.save_run(run_of(hashes[4], {X: timed(9)}, machine={"machine": "box", "cpu": "Model B"}))
    store.save_run(run_of(hashes[5], {X: timed(9, samples=(9,), quick=True)}))
    store.save_run(run_of(hashes[6], {X: timed(3), case("z"): timed(1)}))
    result = project.json("report")
    assert (result.report["previous"]["commit"], result.report["paired"]) == (hashes[1], False)
    assert "The previous version is 5 commits back. Unpaired" in result.report["method"]
    assert result.verdicts == {X: "slower", Y: "removed", case("z"): "new"}
    assert (result.status, project.adbench("report", "--gate").status) == (0, 1)


def test_a_merged_branch_is_no_baseline(project, store, commits):
    project.git("switch", "--quiet", "-c", "topic")
    store.save_run(run_of(project.commit("On the branch"), {X: timed(1)}))
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "topic", "-m", "Merge")
    store.save_run(run_of(project.git("rev-parse", "HEAD"), {X: timed(1)}))
    result = project.json("report")
    assert (result.status, result.verdicts, result.report["previous"]["commit"]) == (
        0,
        {X: "new"},
        None,
    )


def test_a_damaged_file_is_a_warning_and_is_kept(project, store, commits):
    runs = [run_of(commit, {X: timed(1)}) for commit in commits[1:]]
    for run in runs:
        store.save_run(run)
    store.path_of(runs[1]).write_text('{"commit_hash": "cut')
    (store.folder / f"1-{commits[0][:8]}-{commits[3][:8]}.comparison").write_text("{")
    report = project.json("report").report
    assert report["previous"]["commit"] == commits[1]
    assert ["cut short" in warning for warning in report["warnings"]] == [True, True]
    store.save_run(runs[1])
    assert [path.read_text() for path in store.folder.rglob("*.damaged-*")] == [
        '{"commit_hash": "cut'
    ]


def test_a_comparison_outlives_later_runs_and_comparisons(project, store, commits):
    first = comparison_of({X: 1.1, Y: 1}, *commits[1:3])
    for comparison in (
        first,
        comparison_of({X: 5}, *commits[2:]),
        comparison_of({Y: 1}, *commits[1:3], selection="again"),
    ):
        store.save_comparison(comparison)
        store.export(comparison)
    store.save_run(run_of(commits[2], {X: timed(7)}))
    assert project.json("report", *commits[1:3]).verdicts == {X: "slower", Y: "same"}
    assert project.json("report", *commits[1:3], "--threshold", "20%").verdicts[X] == "same"
    assert project.json("report").verdicts == {X: "slower"}


def test_cases_that_only_a_run_measured_appear_beside_the_paired_ones(project, store, commits):
    comparison = comparison_of({X: 1}, *commits[2:])
    store.save_comparison(comparison)
    store.export(comparison)
    store.save_run(run_of(commits[3], {Y: timed(1, benchmark="s.S.time_other")}))
    rows = project.json("report").rows.values()
    assert [(row["verdict"], row["paired"]) for row in rows] == [("same", True), ("new", False)]


def test_a_missing_shard_is_never_green(project, store, commits):
    def shard(index):
        return comparison_of({case(str(index)): 1}, *commits[2:], shard=(index, 3), selection="s")

    for index in (1, 3):
        store.save_comparison(shard(index))
    result = project.json("report")
    assert (result.status, result.report["missing_shards"]) == (3, ["2/3"])
    assert result.report["conclusion"] == "1 shard is missing."
    store.save_comparison(shard(2))
    assert (project.json("report").status, len(project.json("report").rows)) == (0, 3)


def test_results_of_another_repository_are_ordered_by_date(tmp_path):
    for date, commit in enumerate("cab"):
        Store(tmp_path / "theirs").save_run(run_of(commit * 40, {X: timed(1 + date)}, date=date))
    assert adbench("report", "--results", "theirs", "--format=json").rows[X][
        "ratio"
    ] == pytest.approx(1.5)
    assert adbench("report", "cccc", "bbbb", "--results", "theirs", "--format=json").rows[X][
        "ratio"
    ] == pytest.approx(3)


def test_other_hardware_under_one_name_is_no_step_in_the_history(project, store):
    for index in range(12):
        cpu, seconds = ("Model B", 1) if index < 6 else ("Model A", 2)
        store.save_run(
            run_of(project.commit(), {X: timed(seconds)}, machine={"machine": "box", "cpu": cpu})
        )
    (trend,) = history(Sources(Archive(store, Repo(project.root)), Thresholds()).find()).trends
    assert ([value for _, value, *_ in trend.points], trend.marks) == ([2] * 6, [])


@pytest.mark.parametrize(
    ("results", "reports"),
    [
        ("results/example", "reports/example"),
        ("tests/fixtures/example-a452df5", "tests/fixtures/example-579819e"),
        ("tests/fixtures/example-a452df5",) * 2,
        ("tests/fixtures/example-0135c4e",) * 2,
    ],
)
def test_a_stored_example_opens_with_its_verdicts(results, reports):
    (path,) = (ROOT / results).glob("*.comparison")
    stored = json.loads((ROOT / reports / "report.json").read_text())
    rows = adbench("report", path, "--format=json").rows
    assert {n: r["ratio"] for n, r in rows.items()} == {
        r["name"]: r["ratio"] for r in stored["rows"]
    }
    decided = {r["name"]: r["verdict"] for r in stored["rows"] if r["verdict"] != "unsure"}
    assert {name: rows[name]["verdict"] for name in decided} == decided


def test_a_slower_row_stays_after_its_case_was_paired_with_another_commit(project, store, commits):
    for commit, seconds in zip(commits[2:], (1, 20), strict=True):
        store.save_run(run_of(commit, {X: timed(seconds * 1e-3), Y: timed(1e-3)}))
    itself = comparison_of({X: 1}, commits[3], commits[3])
    itself = replace(itself, head=run_of(commits[3], {X: timed(20e-3)}))
    itself = replace(itself, base=itself.head)
    for measured in (comparison_of({Y: 1}, *commits[2:]), itself):
        store.save_comparison(measured)
        store.export(measured)
    for revisions in ([], commits[2:]):
        assert project.json("report", *revisions).verdicts == {X: "slower", Y: "same"}


def test_a_case_that_only_an_earlier_base_was_paired_with_keeps_its_row(project, store, commits):
    store.save_comparison(comparison_of({X: 2}, commits[1], commits[3]))
    store.save_comparison(comparison_of({Y: 1}, *commits[2:]))
    assert project.json("report").verdicts == {X: "slower", Y: "same"}


def test_a_trailer_on_a_merged_branch_counts_from_the_merge(project):
    start = project.commit()
    project.git("checkout", "--quiet", "-b", "side")
    project.commit("Slow\n\nbenchmark-accept: `vgg*reverse`\r\nBenchmark-accept:\n\nMore text")
    project.commit("See Benchmark-accept: dense")
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "side", "-m", "Merge")
    merge, head = project.git("rev-parse", "HEAD"), project.commit()
    cases = ["vgg/reverse", "vgg/forward", "dense/reverse"]
    assert acceptance.between(Repo(project.root), start, head, cases) == {"vgg/reverse": merge}
    assert acceptance.between(Repo(project.root), merge, head, cases) == {}
