"""Histories: from paired ratios, from raw figures, and in other tools' files."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from support import adbench, case, comparison_of, run_of, timed

from adbench import judge
from adbench.ci.nights import last_compared
from adbench.judge.history import Kind, Reading, follow
from adbench.model.thresholds import Thresholds
from adbench.report import evidence
from adbench.results.store import Store


def reading(base, head, ratio, margin=0.01, upgrade=""):
    centre, bound = math.log(ratio), math.log(1.05)
    return Reading(base, head, centre, margin, bound, abs(centre) > max(bound, margin), upgrade)


def nights(*ratios):
    return [reading(night, night + 1, ratio) for night, ratio in enumerate(ratios)]


def told(steps):
    return [(step.reading.head, step.kind, round(math.exp(step.size), 2)) for step in steps]


@pytest.mark.parametrize("seed", range(5))
def test_the_errors_of_unchanged_nights_do_not_add_up(seed):
    ratios = np.exp(np.random.default_rng(seed).normal(0.002, 0.01, 365))  # with a bias
    ratios[[100, 200]] *= 1.1
    found = follow(nights(*ratios))
    assert [step.reading.head for step in found.steps] == [101, 201]
    assert math.exp(found.points[-1].level) == pytest.approx(1.21, rel=0.05)
    assert found.points[-1].level_margin == pytest.approx(0.01 * math.sqrt(2))


@pytest.mark.parametrize(
    ("ratios", "still_open"),
    [
        ((4, 1, 1), [1]),
        ((4, 1, 0.26), []),
        ((8, 0.25), [1]),  # half of it is left
        ((8, 0.25, 0.5), []),
        ((2, 1.2, 0.5), [2]),  # the older one is reverted
        ((2, 1.2, 1 / 2.4), []),
        ((1.06, 0.96), []),  # the revert reads just inside the threshold
        ((1.06, 0.985), [1]),
        ((0.5, 2), [2]),  # an earlier gain excuses nothing
    ],
)
def test_a_regression_is_open_until_it_is_repaired(ratios, still_open):
    assert [step.reading.head for step in follow(nights(*ratios)).open] == still_open


def test_a_commit_accepts_what_came_before_it_and_nothing_later():
    found = follow(nights(2, 1, 3, 1), accepted=[2])
    assert told(found.steps) == [(1, Kind.ACCEPTED, 2), (3, Kind.REGRESSION, 3)]
    assert told(found.open) == [(3, Kind.REGRESSION, 3)]


def test_a_culprit_takes_the_step_from_the_night_that_found_it():
    found = follow([reading(0, 9, 2.04), reading(3, 4, 2)])
    assert told(found.steps) == [(4, Kind.REGRESSION, 2)]


def test_a_commit_that_is_measured_again_keeps_both_points():
    found = follow([reading(0, 1, 2), reading(0, 1, 1.01)])
    assert [round(math.exp(point.measured), 2) for point in found.points] == [1, 2, 1.01]
    assert not found.steps


def test_an_upgrade_that_two_nights_measure_counts_once():
    upgrades = [reading(n, n, 1.5, upgrade="jax 1 to 2") for n in (1, 2)]
    found = follow([*nights(1, 1), *upgrades])
    assert told(found.open) == [(1, Kind.REGRESSION, 1.5)]


def store_nights(project, ratios):
    commits = [project.commit("Start")]
    for night, (ratio, message) in enumerate(ratios, 1):
        commits.append(project.commit(message))
        measured = comparison_of(
            {case(): ratio, case("other"): 1}, *commits[-2:], selection=f"night {night} previous k"
        )
        Store(project.root / "results").save_comparison(measured)
    return commits


def published(project, night):
    result = project.adbench("ci", "publish", "--night", night, "--gate")
    return result, json.loads((project.root / "site/report.json").read_text())


def test_an_open_regression_stays_in_the_summary_but_fails_only_its_own_night(project):
    commits = store_nights(project, [(1, "One"), (2, "Use <b>@all</b>"), (1, "Three")])
    assert published(project, 2)[0].status == 1
    result, report = published(project, 3)
    expected = [{"name": case(), "commit": commits[2], "ratio": pytest.approx(2, rel=0.01)}]
    assert (result.status, report["open"], report["steps"]) == (0, expected, expected)
    assert "Open regressions" in result.out and "<b>" not in result.out
    page = (project.root / "site/index.html").read_text()
    assert "Use &lt;b&gt;@all" in page and 'href="asv/index.html"' in page
    assert project.json("report").report["steps"] == expected


def test_a_later_commit_can_accept_an_open_regression(project):
    store_nights(project, [(2, "Slow"), (1, "Agreed\n\nBenchmark-accept: m/cpu")])
    report = published(project, 2)[1]
    assert (report["open"], len(report["steps"])) == ([], 1)


def test_the_index_links_every_page_and_each_links_back(project):
    commits, store = store_nights(project, [(1, "One")]), Store(project.root / "results")
    for role in ("baseline", "environment"):
        store.save_comparison(comparison_of({case(): 1}, *commits, selection=f"night 1 {role} k"))
    ranked = {case(backend="jax.jit"): case()}
    store.save_comparison(comparison_of(dict.fromkeys(ranked, 2), *commits[1:] * 2, against=ranked))
    published(project, 1)
    site = project.root / "site"
    for page in ("baseline", "environment", "ranking", "asv"):
        assert f'href="{page}/index.html"' in (site / "index.html").read_text()
        assert page == "asv" or 'href="../index.html"' in (site / page / "index.html").read_text()
        assert (site / page / "index.html").is_file()


def test_a_night_whose_commits_are_all_gone_is_not_the_first():
    history = [comparison_of({"a": 1}, head="c" * 40), comparison_of({"a": 1})]
    assert last_compared(history, ["a"], lambda commit: False)["a"].commit == "c" * 40
    assert last_compared(history, ["a"], lambda commit: commit[0] == "b")["a"].commit == "b" * 40
    assert last_compared([], ["a"], lambda commit: False) == {}


def test_unpaired_rows_that_move_together_are_not_confirmed_but_one_that_stands_out_is():
    before = run_of("a" * 40, {str(n): timed(1) for n in range(8)})
    after = replace(before, figures={str(n): timed(3 if n else 30) for n in range(8)})
    found = evidence.from_runs(before, after, Thresholds())
    assert [row.verdict for row in found.changes] == ["slower", *["unsure"] * 7]
    assert "the machine may be the cause" in found.notes[0]
    alone = replace(before, figures={**before.figures, "0": timed(3)})
    assert judge.runs(before, alone, Thresholds())[0].verdict == "slower"


def data_js(tmp_path, **suites):
    def run(number, bench):
        commit = {"id": f"{number:02}" * 20, "message": f"Change {number}"}
        benches = [{"name": "conv", "unit": "ns", **bench}]
        return {"commit": commit, "date": number * 86_400_000, "tool": "julia", "benches": benches}

    entries = {name: [run(*each) for each in own.items()] for name, own in suites.items()}
    (path := tmp_path / "data.js").write_text(json.dumps({"entries": entries}))
    return path


def stepping(numbers):
    return {n: {"value": (100 if n < 8 else 500) + n % 3} for n in numbers}


def test_a_step_in_a_data_js_is_in_every_format_and_at_its_own_commit(tmp_path):
    path = data_js(tmp_path, A=stepping(range(1, 15)), B=stepping(range(2, 15, 2)))
    steps = adbench("report", path, "--format", "json").report["steps"]
    assert [(step["name"], step["commit"]) for step in steps] == [
        ("A: conv", "08" * 20),
        ("B: conv", "08" * 20),
    ]
    assert '1970-01-09 08080808 "Change 8"' in adbench("report", path, "--format=markdown").out


@pytest.mark.parametrize("commits", [("0303", "0909"), ("0303..0909",), ("0303",)])
def test_any_two_commits_of_a_data_js_are_compared(tmp_path, commits):
    path = data_js(tmp_path, A=stepping(range(1, 13)))
    result = adbench("report", *commits, "--results", path, "--format", "json")
    assert result.rows["conv"]["ratio"] == pytest.approx(5)
    assert adbench("report", "77", "--results", path).refused("no single commit", "12121212")


def test_julias_memory_and_allocations_are_compared(tmp_path):
    extra = "gctime=0\nmemory={}\nallocs={}\nparams={{}}"
    runs = {n: {"value": 100, "extra": extra.format(n * 1000, n)} for n in (1, 3)}
    metrics = adbench("report", data_js(tmp_path, A=runs), "--format=json").rows["conv"]["metrics"]
    assert {key: (each["current"], each["verdict"]) for key, each in metrics.items()} == {
        "memory": (3000, "slower"),
        "allocs": (3, "slower"),
    }


@pytest.mark.parametrize(
    ("extra", "verdict"),
    [("runner: pool {}", "unsure"), ("CPU=Model {}", "unsure"), ("cpu: {}00 ns", "slower")],
)
def test_a_recorded_change_of_runner_gives_no_verdict(tmp_path, extra, verdict):
    runs = {n: {"value": 100**n, "range": "1%", "extra": extra.format(n)} for n in (1, 2)}
    result = adbench("report", data_js(tmp_path, A=runs), "--format=json")
    assert result.verdicts == {"conv": verdict}
    assert bool(result.report["differences"]) == (verdict == "unsure")


def test_codspeeds_walltime_file_is_read_and_its_other_modes_are_refused(tmp_path):
    stats = {"median_ns": 2e6, "mean_ns": 2e6, "max_ns": 3e6, "stdev_ns": 1e4, "rounds": 50}
    document = {
        "creator": {"name": "pytest-codspeed"},
        "instrument": {"type": "walltime"},
        "benchmarks": [{"name": "test_it", "uri": "b.py::test_it", "stats": stats}],
    }
    (path := tmp_path / "results.json").write_text(json.dumps(document))
    assert adbench("report", path, "--format=json").rows["b.py::test_it"]["current"] == 2e-3
    path.write_text(json.dumps(document | {"instrument": {"type": "simulation"}}))
    assert adbench("report", path).refused("simulation mode", "walltime")
