"""What `--gate` vouches for, and what the headline owns up to."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from support import adbench, case, comparison_of

from adbench import judge
from adbench.model.reasons import Reason
from adbench.model.results import Figure, Pair
from adbench.report import numbers
from adbench.results.formats import comparison

SKIPPED, FAILED = Figure.skipped(Reason.SKIPPED, "not here"), Figure(status="failed", reason="no")


def gated(ratios, base=None, head=None, pairs=4, settings=None, **fields):
    """The case "x" has these figures in place of its own, or only so many pairs."""
    found = comparison_of(ratios, **fields)
    runs = {
        side: replace(run, figures={**run.figures, **({"x": figure} if figure else {})})
        for side, run, figure in [("base", found.base, base), ("head", found.head, head)]
    }
    kept = {name: own[:pairs] if name == "x" else own for name, own in found.pairs.items()}
    return report(comparison.dumps(replace(found, pairs=kept, **runs)), settings)


def report(text, settings=None):
    with open("asv.conf.json", "w") as config, open("a.comparison", "w") as file:
        config.write(json.dumps({"adbench": settings or {}}))
        file.write(text)
    return adbench("report", "a.comparison", "--gate", "--format", "json")


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"base": FAILED}, 4),
        ({"head": Figure.skipped(Reason.NOT_REACHED)}, 4),
        ({"head": Figure.skipped(Reason.NOT_INSTALLED, "no flax")}, 4),
        ({"head": Figure(status="skipped", reason="for a reason that nobody foresaw")}, 4),
        ({"pairs": 1}, 4),
        ({"base": Figure(1e-3, version="other")}, 4),
        ({"base": SKIPPED}, 0),
        ({"head": SKIPPED}, 0),
        ({"head": FAILED}, 3),
    ],
)
def test_a_row_without_a_verdict(changes, status):
    result = gated({"x": 1, "y": 1}, **changes)
    assert (result.status, result.report["not_compared"]) == (status, 1)
    told = "1 case failed" if status == 3 else "1 case was not compared"
    assert told in result.report["conclusion"]
    assert [row["compared"] for row in result.rows.values()] == [False, True]


def test_two_pairs_can_clear_a_row_but_never_pass_one_that_seems_slower():
    assert [gated({"x": ratio, "y": 1, "z": 1}, pairs=2).status for ratio in (1, 2)] == [0, 4]


@pytest.mark.parametrize(
    ("flags", "settings", "status"),
    [
        (["--gate"], {}, 0),
        (["--rule-out", "10%"], {}, 4),
        (["--gate"], {"rule_out": "10%"}, 4),
        ([], {"rule_out": "10%"}, 0),
        (["--rule-out", "60%"], {"rule_out": "10%"}, 0),
    ],
)
def test_a_vague_row_passes_unless_a_slowdown_is_to_be_ruled_out(flags, settings, status):
    pairs = {"x": [Pair((1,) * 2, (ratio,) * 2) for ratio in (0.9, 1, 1.1)]}
    report(comparison.dumps(replace(comparison_of({"x": 1}), pairs=pairs)), settings)
    result = adbench("report", "a.comparison", *flags, "--format", "json")
    assert (result.status, "not ruled out in x" in result.err) == (status, status == 4)
    assert result.report["precision"] == "A slowdown of up to 36% was not ruled out."


def test_rewording_a_reason_changes_no_status():
    reworded = Figure.skipped(Reason.NOT_REACHED, "no change reaches it")
    assert gated({"x": 1, "y": 1}, head=reworded).status == 4


def test_an_unsure_row_that_may_be_half_as_slow_again_does_not_pass():
    pairs = {"x": [Pair((1,) * 2, (ratio,) * 2) for ratio in (0.7, 1, 1.4)]}
    result = report(comparison.dumps(replace(comparison_of({"x": 1}), pairs=pairs)))
    assert (result.verdicts, result.status) == ({"x": "unsure"}, 4)


def test_a_difference_in_the_answer_that_was_never_checked_again_does_not_pass():
    assert gated({"x": 1}, doubted_answers=("x",)).status == 4
    assert gated({"x": 1}, doubted_answers=("x",), settings={"gate": ["time"]}).status == 0


@pytest.mark.parametrize(
    ("before", "now", "settings", "status"),
    [(20e6, 40e6, {}, 1), (2e6, 10e6, {}, 0), (100e6, 140e6, {}, 0), (20e6, 40e6, ["time"], 0)],
)
def test_a_large_rise_in_memory_fails_the_default_gate(before, now, settings, status):
    usual = comparison_of({"x": 1}).head.figures["x"]
    base, head = (
        usual.with_metrics({"memory": Figure(n, "bytes", exact=True)}) for n in (before, now)
    )
    assert gated({"x": 1}, base, head, settings=settings and {"gate": settings}).status == status


def test_a_gated_figure_that_a_plain_call_never_got_is_no_pass():
    usual = replace(comparison_of({"x": 1}).head.figures["x"], context={"method": "m"})
    assert gated({"x": 1}, usual, usual, settings={"gate": ["memory"]}).status == 4
    assert gated({"x": 1}, usual, usual, settings={"gate": ["graph_breaks"]}).status == 0


def test_an_accepted_row_keeps_its_verdict_and_passes_unless_it_was_not_compared():
    result = gated({"x": 2, "y": 1}, accepted=("x",), answers={"x": "output is gone"})
    assert (result.status, result.verdicts["x"]) == (0, "slower")
    assert [row["accepted"] for row in result.rows.values()] == [True, False]
    assert gated({"x": 2, "y": 2}, accepted=("x",)).status == 1
    assert gated({"x": 2, "y": 1}, base=FAILED, accepted=("x",)).status == 4
    assert gated({"x": 2, "y": 1}, head=FAILED, accepted=("x",)).status == 3


@pytest.mark.parametrize("seed", range(5))
def test_no_changed_row_shows_an_interval_that_includes_1(seed):
    rng, changed = np.random.default_rng(seed), 0
    for _ in range(60):
        count, level = int(rng.integers(3, 9)), rng.normal(0, 0.3)
        biases = rng.normal(0, rng.choice([0.003, 0.05, 0.2]), 2)
        logs = [level + biases[n % 2] + rng.normal(0, 0.02) for n in range(count)]
        pairs = {"x": [Pair((1.0,) * 2, (math.exp(each),) * 2) for each in logs]}
        servers = {"x": ["ab"[n % 2] for n in range(count)]}
        (row,) = judge.comparison(replace(comparison_of({"x": 1}), pairs=pairs, servers=servers))
        if row.verdict in ("slower", "faster"):
            changed += 1
            shown = numbers.interval(row.ratio, row.low, row.high)
            assert not row.low <= 1 <= row.high and not re.search(r"[( ]1\.00[ )]", shown)
    assert changed > 10


def test_an_end_that_is_nearly_1_gets_more_digits():
    assert numbers.interval(1.1, 1.0004, 1.2) == "1.10 (1.0004 to 1.20)"


def test_a_slowdown_outranks_what_was_not_compared():
    assert gated({"x": 1, "y": 2}, base=FAILED).status == 1


@pytest.mark.parametrize("side", ["base", "head"])
def test_nothing_compared_never_passes(side):
    result = gated({"x": 1}, **{side: SKIPPED})
    assert (result.status, result.report["conclusion"][:21]) == (4, "Nothing was compared.")


def test_cases_that_could_not_run_here_are_counted_too():
    result = gated({"x": 1}, left_out=2)
    assert (result.status, "2 cases were not compared" in result.report["conclusion"]) == (4, True)


def test_a_gated_figure_that_could_not_be_taken_is_no_pass():
    head = replace(comparison_of({"x": 1}).head.figures["x"], metrics={"memory": SKIPPED})
    assert gated({"x": 1}, head=head).status == 0
    assert gated({"x": 1}, head=head, settings={"gate": ["memory"]}).status == 4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pairs": {}}, "no pairs"),
        ({"threshold": math.inf}, "finite"),
        ({"thresholds": {"x": math.nan}}, "finite"),
        ({"servers": {"x": ["a"]}}, "differ in number"),
    ],
)
def test_a_damaged_comparison_is_refused_in_one_line(change, words):
    document = json.loads(comparison.dumps(comparison_of({"x": 1}))) | change
    assert report(json.dumps(document)).refused("a.comparison", words)


def test_a_case_name_in_a_sentence_stays_one_code_span():
    name = case("Dense(2 => 2)")
    report(comparison.dumps(comparison_of({name: 1}, answers={name: "output differs"})))
    assert f"differs, in `{name}`." in adbench("report", "a.comparison", "--format", "markdown").out
