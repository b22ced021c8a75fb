"""The promises of the verdicts, on seeded simulations of a noisy machine."""

import math
from dataclasses import replace

import fake
import numpy as np
import pytest
from support import run_of, timed

from adbench import judge
from adbench.engine import schedule
from adbench.engine.assembly import assemble
from adbench.engine.rows import Row
from adbench.model.records import Timing
from adbench.model.results import Comparison, Figure, Pair, Run
from adbench.model.thresholds import Thresholds

SAMPLES = 12


def simulated_pair(rng, bias, ratio):
    """Drift that both sides share, noise and outliers in samples, and a bias in each process."""
    drift = np.cumsum(rng.normal(0, 0.01, 2 * SAMPLES)) + rng.normal(0, 0.2)
    order = rng.permuted(np.arange(2 * SAMPLES).reshape(SAMPLES, 2), axis=1).T
    noise = rng.normal(0, 0.015, (2, SAMPLES)) + (
        rng.random((2, SAMPLES)) < 0.05
    ) * rng.exponential(1, (2, SAMPLES))
    offsets = bias * rng.standard_t(5, (2, 1)) / math.sqrt(2) + [[0], [math.log(ratio)]]
    return Pair(*map(tuple, (1e-3 * np.exp(drift[order] + noise + offsets)).tolist()))


def simulated_comparison(rng, ratios, threshold, noisy=0, layouts=0.0, erratic=0.0):
    """Rounds under the real schedule. Cases differ in their bias, several times over, and the first
    `noisy` ones by far more. `layouts` is how much a row's ratio depends on the server."""
    row_specs = [fake.row_spec(str(index)) for index in range(len(ratios))]
    biases = 0.01 * np.exp(rng.normal(0, 0.25 if noisy else 0.5, len(ratios)))
    biases[:noisy] = erratic or 0.1
    by_server = rng.normal(0, layouts, (len(ratios), 20))
    blank = Comparison("", Run(), Run(), Thresholds(threshold), len(ratios))
    rows = list(map(Row, row_specs))
    while jobs := schedule.next_jobs(rows, schedule.Goal(blank=blank)):
        for job in jobs:
            row, server = int(job.row.name), 2 * (job.round // 10) + job.round % 2
            pair = simulated_pair(rng, biases[row], ratios[row] * math.exp(by_server[row, server]))
            timing = Timing(job.row.name, Figure(), Figure(), pair, server=str(server))
            rows[row] = Row(job.row.spec, (*job.row.records, timing))
    return judge.comparison(assemble(blank, rows))


def alarms(changes):
    return sum(change.verdict in ("slower", "faster") for change in changes)


def covered(changes, truth):
    return np.mean([change.low <= truth <= change.high for change in changes])


@pytest.mark.parametrize(("rows", "runs"), [(1, 400), (4, 200), (30, 80)])
@pytest.mark.slow
def test_looking_often_at_many_rows_raises_an_alarm_in_at_most_one_run_in_twenty(rows, runs):
    # With next to no threshold, nothing but the test of significance stands in the way.
    rng = np.random.default_rng(rows)
    results = [simulated_comparison(rng, [1] * rows, 1e-6) for _ in range(runs)]
    assert np.mean([alarms(changes) > 0 for changes in results]) <= 0.05
    assert covered([change for changes in results for change in changes], 1) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "noisy", "runs"), [(88, 4, 100), (30, 3, 100)])
def test_a_few_much_noisier_rows_keep_the_promise(rows, noisy, runs):
    rng = np.random.default_rng(6)
    results = [simulated_comparison(rng, [1] * rows, 0.05, noisy) for _ in range(runs)]
    assert np.mean([alarms(changes) > 0 for changes in results]) <= 0.05
    assert covered([change for changes in results for change in changes[:noisy]], 1) >= 0.95


@pytest.mark.slow
def test_identical_code_that_is_erratic_on_both_sides_is_no_huge_change():
    rng = np.random.default_rng(7)
    results = [simulated_comparison(rng, [1], 0.05, noisy=1, erratic=1.5) for _ in range(600)]
    assert np.mean([alarms(changes) for changes in results]) <= 0.05


@pytest.mark.slow
def test_intervals_allow_for_a_change_that_depends_on_the_server():
    rng = np.random.default_rng(8)
    results = [simulated_comparison(rng, [1.1] * 10, 0.05, layouts=0.02) for _ in range(60)]
    assert covered([change for changes in results for change in changes], 1.1) >= 0.95


@pytest.mark.slow
def test_identical_code_is_called_the_same_and_stops_early():
    rng = np.random.default_rng(1)
    changes = [change for _ in range(50) for change in simulated_comparison(rng, [1] * 30, 0.05)]
    assert alarms(changes) == 0
    assert np.mean([change.verdict == "unsure" for change in changes]) <= 0.05
    assert np.median([change.pairs for change in changes]) <= 2
    assert covered(changes, 1) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("ratio", "verdict"), [(1.1, "slower"), (1 / 1.1, "faster")])
def test_a_tenth_is_caught_and_its_interval_holds_it(ratio, verdict):
    rng = np.random.default_rng(2)
    results = [simulated_comparison(rng, [ratio] * 10 + [1] * 20, 0.05) for _ in range(40)]
    planted = [change for changes in results for change in changes[:10]]
    assert np.mean([change.verdict == verdict for change in planted]) >= 0.95
    assert covered(planted, ratio) >= 0.95
    assert sum(alarms(changes[10:]) for changes in results) <= 0.01 * len(planted)


@pytest.mark.slow
@pytest.mark.parametrize("planted", [5, 15])
def test_among_real_changes_at_most_one_alarm_in_twenty_is_false(planted):
    rng, ratios = np.random.default_rng(9), [1.03] * planted + [1] * (30 - planted)
    results = [simulated_comparison(rng, ratios, 1e-6) for _ in range(20)]
    false, every = (sum(alarms(changes[start:]) for changes in results) for start in (planted, 0))
    assert false <= 0.05 * every
    assert every - false >= 0.8 * planted * len(results)


def unpaired(rng, drift, history, ratio=1.0, rows=30):
    """`ratio` is that of the first two fifths of the rows."""

    def run(factor=1.0):
        shared = rng.normal(0, drift / 2)
        levels = np.exp(shared + rng.normal(0, drift / 2, rows))
        levels[: 2 * rows // 5] *= factor
        return run_of(
            "a", {str(index): timed(level) for index, level in enumerate(levels.tolist())}
        )

    earlier = [run() for _ in range(history + 1)]
    return judge.runs(earlier[-1], run(ratio), Thresholds(), earlier)


@pytest.mark.parametrize(
    ("drift", "history"), [(0.2, 0), (0.2, 4), (0.2, 11), (0.05, 4), (0.05, 11)]
)
def test_unpaired_intervals_allow_for_drift(drift, history):
    rng = np.random.default_rng(3)
    results = [unpaired(rng, drift, history) for _ in range(100)]
    assert np.mean([alarms(changes) > 0 for changes in results]) <= 0.05
    assert covered([change for changes in results for change in changes], 1) >= 0.95


@pytest.mark.parametrize("history", [0, 3, 11])
def test_a_threefold_slowdown_is_slower_even_unpaired(history):
    changes = unpaired(np.random.default_rng(4), 0.04, history, ratio=3, rows=250)
    assert {change.verdict for change in changes[:100]} == {"slower"}


def test_a_quiet_history_shows_what_no_history_cannot():
    def verdicts(history):
        changes = unpaired(np.random.default_rng(5), 0.01, history, ratio=1.2)
        return {change.verdict for change in changes[:12]}

    assert (verdicts(0), verdicts(11)) == ({"unsure"}, {"slower"})


def test_sides_measured_together_say_nothing_of_drift():
    def run(index):
        return run_of(
            "a", {"x": replace(timed(1.3 ** (index // 2 % 2)), comparison=str(index // 2))}
        )

    history = [run(index) for index in range(12)]
    (change,) = judge.runs(history[-1], run(12), Thresholds(), history)
    assert change.verdict == "unsure"
