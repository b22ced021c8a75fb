import math
from dataclasses import replace

import numpy as np
import pytest
from support import comparison_of, run_of, timed

from adbench import judge
from adbench.judge import steps
from adbench.model.results import Figure, Pair
from adbench.model.thresholds import Thresholds


def judged(previous, current, **fields):
    runs = (run_of("a", {} if figure is None else {"x": figure}) for figure in (previous, current))
    (change,) = judge.runs(next(runs), replace(next(runs), **fields), Thresholds())
    return change


def count(value, **fields):
    return Figure(value, "count", exact=True, **fields)


@pytest.mark.parametrize(
    ("previous", "current", "verdict"),
    [
        (None, timed(1), "new"),
        (Figure(status="failed"), timed(1), "new"),
        (timed(1), None, "removed"),
        (timed(1), Figure(status="skipped"), "skipped"),
        (timed(1), Figure(status="failed"), "failed"),
        (timed(1), timed(9, version="other"), "incomparable"),
        (timed(1), timed(9, unit="bytes"), "incomparable"),
        (timed(1), timed(3), "slower"),
        (timed(3), timed(1), "faster"),
        (timed(1), timed(1), "unsure"),
        (timed(1), timed(9, quick=True), "unsure"),
        (Figure(1), Figure(1.05), "same"),
        (Figure(1), Figure(3), "unsure"),
        (Figure(1), Figure(10), "slower"),
        (count(100), count(106), "slower"),
        (count(100), count(104), "same"),
        (count(0), count(2), "slower"),
        (count(0), count(0), "same"),
        (count(2), count(0), "faster"),
        *((timed(1), Figure(value), "failed") for value in (0, -1, math.inf, math.nan)),
        *((Figure(value), timed(1), "new") for value in (0, -1, math.inf, math.nan)),
    ],
)
def test_verdict(previous, current, verdict):
    assert judged(previous, current).verdict == verdict


def test_a_ratio_above_one_is_worse_whichever_way_is_better():
    assert judged(
        *(Figure(v, "fps", higher_is_better=True) for v in (60, 30))
    ).ratio == pytest.approx(2)


def test_a_case_that_was_only_not_selected_is_not_removed():
    assert judged(timed(1), None, declared=frozenset({"x"})).verdict == "skipped"


def test_other_hardware_gives_no_verdict():
    assert (
        judged(timed(1), timed(9), machine={"machine": "box", "cpu": "Model B"}).verdict == "unsure"
    )


def test_overrides_set_a_rows_threshold():
    comparison = comparison_of(
        {"dense": 1.1, "vgg16": 1.1}, thresholds=Thresholds(0.05, {"vgg": 0.2})
    )
    assert [change.verdict for change in judge.comparison(comparison)] == ["slower", "same"]


def test_two_pairs_are_not_enough_however_large_the_ratio():
    comparison = comparison_of({"x": 10})
    (change,) = judge.comparison(replace(comparison, pairs={"x": comparison.pairs["x"][:2]}))
    assert (change.verdict, change.low, round(change.ratio)) == ("unsure", None, 10)


@pytest.mark.parametrize(
    "ratios",
    [(1.10, 1.11, 1.12, 1.13, 1.14), (1.118, 1.119, 1.12, 1.12, 1.12, 1.121, 1.122, 3)],
    ids=["five that agree", "one far off"],
)
def test_a_row_is_decided_by_all_its_pairs_or_by_the_middle_ones(ratios):
    pairs = {"x": [Pair((1,) * 2, (ratio,) * 2) for ratio in ratios]}
    (change,) = judge.comparison(replace(comparison_of({"x": 1}), pairs=pairs, family=4))
    assert (change.verdict, change.ratio) == ("slower", pytest.approx(1.12, abs=0.001))


def test_a_shard_is_judged_as_part_of_the_whole():
    verdicts = [
        judge.comparison(comparison_of({"x": 1.06}, family=n))[0].verdict for n in (1, 10**6)
    ]
    assert verdicts == ["slower", "unsure"]


def test_only_new_syncs_are_pointed_at():
    before = count(1, sites={"a.py:10 (item())": 1})
    now = count(3, sites={"a.py:12 (item())": 1, "policy.py:41 (cpu())": 2})
    metric = judged(timed(1, metrics={"syncs": before}), timed(1, metrics={"syncs": now})).metrics[
        "syncs"
    ]
    assert (metric.verdict, metric.reason) == ("slower", "policy.py:41 (cpu())")


@pytest.mark.parametrize(
    ("repeats", "ratio", "verdict"), [(1, 1, "unsure"), (1, 5, "unsure"), (4, 5, "slower")]
)
def test_one_cold_compile_is_not_enough(repeats, ratio, verdict):
    comparison = comparison_of({"x": 1})
    base, head = (
        replace(run, figures={"x": timed(1e-3, metrics={"first_result": Figure(seconds)})})
        for run, seconds in [(comparison.base, 10), (comparison.head, 10 * ratio)]
    )
    cold = {"x": [Pair((10 + index / 10,), (10 * ratio,)) for index in range(repeats)]}
    (change,) = judge.comparison(replace(comparison, base=base, head=head, cold_pairs=cold))
    assert change.metrics["first_result"].verdict == verdict


def test_steps_in_a_history_are_found_and_noise_is_not():
    values = np.exp(np.random.default_rng(0).normal(0, 0.03, 600))
    values[100] *= 5
    assert len(steps.levels(values, 0.05)) == 1
    values[400:] *= 1.3
    assert [(level.start, round(level.value, 1)) for level in steps.levels(values, 0.05)] == [
        (0, 1),
        (400, 1.3),
    ]


@pytest.mark.parametrize(("comparison", "verdict"), [("", "faster"), ("an id", "unsure")])
def test_the_gap_between_a_paired_and_an_unpaired_time_is_not_taken_for_a_change(
    comparison, verdict
):
    def steady(value, **fields):
        return Figure(value, samples=(value,) * 5, **fields)

    history = [run_of(str(night), {"x": steady(1.0)}) for night in range(12)]
    current = run_of("now", {"x": steady(0.94, comparison=comparison)})
    (change,) = judge.runs(history[-1], current, Thresholds(), history)
    assert change.verdict == verdict
