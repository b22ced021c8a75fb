"""Which rows from unit tests fail the gate, and what the report says of the others."""

import json
from dataclasses import replace

import pytest
from support import comparison_of

from adbench import judge
from adbench.engine.unit_tests.findings import Findings, with_state_kept
from adbench.judge import gate
from adbench.model.reasons import Reason
from adbench.model.records import OrdinaryRun, Timing
from adbench.model.results import Figure, FromTest, OtherWay, Pair
from adbench.model.thresholds import Thresholds
from adbench.report import evidence
from adbench.report.build import build
from adbench.results.formats import comparison as stored_form

TEST = "test_a.py::test_it"
CALL, GROWN = FromTest(TEST, False, "lib.f"), FromTest(TEST, True, "lib.f", argument_bytes=10**6)
WHOLE = FromTest(TEST, False, calls={"lib.f": 1})


def measured(rows, seconds=1e-3):
    """Each row has its ratio and its origin. Its base takes so many seconds."""
    found = comparison_of({name: ratio for name, (ratio, _) in rows.items()})

    def scaled(run):
        figures = {n: replace(f, value=f.value * seconds / 1e-3) for n, f in run.figures.items()}
        return replace(run, figures=figures)

    origins = {name: origin for name, (_, origin) in rows.items()}
    found = replace(found, base=scaled(found.base), head=scaled(found.head))
    return replace(found, from_tests=origins, untimed={}, thresholds=Thresholds(0.2))


def failing(comparison):
    outcome = gate.decide(judge.comparison(comparison), comparison.head.figures, gate.Rules())
    return sorted(name for name, _ in outcome.worse)


def headline(comparison):
    return build(evidence.from_comparisons([comparison])).conclusion


@pytest.mark.parametrize(("seconds", "fails"), [(4e-6, False), (6e-6, True)])
def test_under_five_microseconds_are_too_small_to_matter(seconds, fails):
    found = measured({"f": (2, CALL)}, seconds)
    assert bool(failing(found)) == fails
    assert headline(found) == f"1 case got slower{'' if fails else ' (1 too small to matter)'}."


@pytest.mark.parametrize(
    ("grown", "expected"), [(0.5, []), (1, ["f", TEST]), (2, ["f", "g", TEST])]
)
def test_a_call_that_is_faster_when_grown_is_a_trade_off_and_so_is_its_test(grown, expected):
    rows = {"f": (2, replace(CALL, grown_as="g")), "g": (grown, GROWN), TEST: (2, WHOLE)}
    assert failing(measured(rows)) == expected


def test_another_calls_gain_excuses_nothing():
    assert failing(measured({"f": (2, CALL), "g": (0.5, GROWN)})) == ["f"]


def test_a_test_fails_if_it_lost_far_more_than_its_trade_offs():
    rows = {"f": (2, replace(CALL, grown_as="g")), "g": (0.5, GROWN), TEST: (9, WHOLE)}
    assert failing(measured(rows)) == [TEST]


@pytest.mark.parametrize(
    ("first", "saved", "fails"), [(2, 1e-4, False), (2, 4e-6, True), (200, 1e-4, True)]
)
def test_a_slower_first_call_must_be_repaid_by_a_thousand_repeats(first, saved, fails):
    origin = replace(CALL, other_way=OtherWay(saved + 1e-6, 1e-6, "faster"))
    assert bool(failing(measured({"f": (first, origin)}))) == fails


@pytest.mark.parametrize(("stores", "test", "fails"), [(1, 0.5, 0), (0, 0.5, 1), (1, 1, 1)])
def test_a_call_may_store_what_makes_its_test_faster(stores, test, fails):
    rows = {"f": (2, replace(CALL, stores=bool(stores))), TEST: (test, WHOLE)}
    assert len(failing(measured(rows))) == fails


@pytest.mark.parametrize(("small", "expected"), [("same", None), ("was 1 and is 2", "differs")])
def test_an_answer_that_differs_only_when_grown_is_only_mentioned(small, expected):
    found = measured({"f": (1, replace(CALL, grown_as="g")), "g": (1, GROWN)})
    _, grown = judge.comparison(replace(found, answers={"f": small, "g": "was 3 and is 4"}))
    assert (grown.answer, "was 3 and is 4" in grown.reason) == (expected, True)


@pytest.mark.parametrize(("peak", "ratio", "fails"), [(9e6, 1, 1), (4e6, 1, 0), (9e7, 0.5, 0)])
def test_a_grown_calls_memory_is_held_against_its_arguments(peak, ratio, fails):
    def with_peak(run, value):
        memory = {"memory": Figure(value, "bytes", exact=True)}
        return replace(run, figures={"g": run.figures["g"].with_metrics(memory)})

    found = measured({"g": (ratio, GROWN)})
    found = replace(found, base=with_peak(found.base, 1e6), head=with_peak(found.head, peak))
    assert len(failing(found)) == fails


def applied(given, records=(), **fields):
    origins = {name: origin for name, (_, origin) in given.items()}
    findings = Findings(origins, **{"rows": {"lib.f": list(given)}} | fields)
    return findings.applied(measured(given), records)


@pytest.mark.parametrize(
    ("first", "kept", "shown", "way"),
    [(1, 3, 3, "timed repeated"), (3, 0.1, 3, "timed as a first"), (0.5, 1, 1, "timed repeated")],
)
def test_a_call_that_changes_state_has_one_row_with_the_worse_result(first, kept, shown, way):
    found = applied({"f": (first, CALL), with_state_kept("f"): (kept, CALL)})
    (row,) = judge.comparison(found)
    assert (row.name, row.ratio) == ("f", pytest.approx(shown, rel=0.02))
    assert way in row.reason


def test_a_call_that_is_refused_only_as_it_is_timed_loses_its_row_and_passes():
    refused = Figure.skipped(Reason.REFUSED, "it tried to delete ~/a")
    records = [Timing("f", head=refused, pair=Pair((1,), (1,)))]
    found = applied(
        {"f": (2, CALL), "g": (1, CALL)}, records, rows={"lib.f": ["f"], "lib.g": ["g"]}
    )
    assert found.untimed == {"lib.f": "f cannot be timed: it tried to delete ~/a"}
    assert (list(found.head.figures), failing(found)) == (["g"], [])
    assert headline(found) == "No timed case got slower, but 1 change was not timed."


def test_a_test_that_reaches_the_time_limit_is_slower():
    limit = Figure(30, exact=True, code=Reason.AT_LEAST)
    found = applied({"f": (1, CALL)}, settled={TEST: (Figure(0.5, exact=True), limit)})
    assert failing(found) == [TEST] and "time limit" in judge.comparison(found)[1].reason


def with_pairs(found, name, *ratios):
    pairs = [Pair((1e-3,), (1e-3 * ratio,)) for ratio in ratios]
    return replace(found, pairs={**found.pairs, name: pairs})


@pytest.mark.parametrize(
    ("ratios", "verdict"), [((0.985, 1.015), "same"), ((1.366, 1.4, 1.434), "slower")]
)
@pytest.mark.parametrize("other", [with_state_kept("f"), "refused"])
def test_a_row_keeps_its_verdict_when_another_is_left_out(ratios, verdict, other, tmp_path):
    """It got no more pairs, since the other row's variance had helped to decide it."""
    whole = with_pairs(measured(dict.fromkeys(["f", other, TEST], (1, CALL))), TEST, *ratios)
    records = [OrdinaryRun("refused", failure="it opened a socket", code=Reason.REFUSED)]
    shown = Findings(whole.from_tests).applied(whole, records)
    stored = stored_form.read(json.loads(stored_form.dumps(shown)), tmp_path)
    before, (_, after) = judge.comparison(whole)[-1], judge.comparison(stored)
    assert (after.verdict, after.low, after.high) == (verdict, before.low, before.high)


def test_a_call_is_not_compared_while_its_repeats_are_undecided():
    whole = with_pairs(
        measured({"f": (1, CALL), (twin := with_state_kept("f")): (3, CALL)}), twin, 3
    )
    (row,) = judge.comparison(Findings(whole.from_tests).applied(whole, []))
    assert (row.verdict, row.compared) == ("unsure", False)


@pytest.mark.parametrize(
    ("ratio", "seconds", "verdict"),
    [(1.4, 4e-5, "unsure"), (0.7, 4e-5, "unsure"), (1.4, 1e-4, "slower")],
)
def test_a_few_page_faults_do_not_decide_the_first_call_of_a_process(ratio, seconds, verdict):
    (row,) = judge.comparison(measured({"f": (ratio, replace(CALL, once=True))}, seconds))
    assert row.verdict == verdict


def test_repeating_one_row_does_not_make_the_other_changes_untimed():
    whole = replace(
        measured({"f": (1, CALL), "g": (1, CALL)}), untimed={"lib.h": "no test calls it"}
    )
    untimed = {"lib.g": "-k selects no row of it", **whole.untimed}
    again = replace(measured({"f": (1, CALL)}), selection="f", untimed=untimed)
    assert evidence.from_comparisons([whole, again]).untimed == whole.untimed
