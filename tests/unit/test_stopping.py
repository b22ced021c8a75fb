"""Each rule for when a row has had enough pairs, alone."""

from dataclasses import replace

import fake
import pytest

from adbench.engine import stopping
from adbench.engine.rows import Row
from adbench.engine.stopping import State, Urgency
from adbench.judge import Change
from adbench.model.records import Recheck, Timing
from adbench.model.results import Pair
from adbench.model.specs import RowSpec, Target


def state(pairs=3, interval=(0.9, 1.1), verdict="unsure", spec=None, timing=None, **fields):
    low, high = interval or (None, None)
    ratio = (low * high) ** 0.5 if interval else 1
    record = Timing("x", pair=Pair((1,), (ratio,)), server="s", **(timing or {}))
    own = {key: fields.pop(key) for key in ("is_budgeted", "rule_out") if key in fields}
    change = Change("x", "seconds", verdict, 1, 1, ratio, low, high, threshold=0.05, **fields)
    return State(Row(spec or fake.row_spec("x"), (record,) * pairs), change, **own)


RANKED = replace(fake.row_spec("x"), base=Target(fake.case("y"), fake.BASE))
COMMAND = RowSpec(*[Target(fake.case("x", source="command"), fake.HEAD)] * 2)
SLOWER = {"interval": (1.1, 1.2), "verdict": "slower"}
TUNED, DOUBTED = {"autotunes": True}, {"recheck": Recheck.NEEDED}
EXAMPLES = [
    (stopping.first_pairs, state(2, None), Urgency.FIRST_PAIRS),
    (stopping.first_pairs, state(2), None),
    (stopping.answer_in_doubt, state(4, timing=DOUBTED), Urgency.LIKELY_CHANGE),
    (stopping.answer_in_doubt, state(5, timing=DOUBTED), None),
    (stopping.no_interval, state(3, None), Urgency.NEVER),
    (stopping.decided_in_ordinary_processes, state(is_ordinary=True), Urgency.NEVER),
    (stopping.autotuned_change, state(7, **SLOWER, timing=TUNED), Urgency.LIKELY_CHANGE),
    (stopping.autotuned_change, state(8, **SLOWER, timing=TUNED), None),
    (stopping.unconfirmed_change, state(4, **SLOWER), Urgency.LIKELY_CHANGE),
    (stopping.unconfirmed_change, state(3, **SLOWER, is_obvious=True), None),
    (stopping.unconfirmed_change, state(5, **SLOWER), None),
    (stopping.slower_but_for_the_other_rows, state(9, (1.02, 1.2)), Urgency.LIKELY_CHANGE),
    (stopping.slower_but_for_the_other_rows, state(9, (0.99, 1.2)), None),
    (stopping.slowdown_to_rule_out, state(rule_out=0.08), Urgency.OPEN),
    (stopping.slowdown_to_rule_out, state(60, rule_out=0.08), Urgency.NEVER),
    (stopping.slowdown_to_rule_out, state(rule_out=0.2), None),
    (stopping.wide_ranked_interval, state(interval=(0.1, 0.3), spec=RANKED), Urgency.OPEN),
    (stopping.wide_ranked_interval, state(interval=(0.1, 0.3)), None),
    (stopping.decided, state(interval=(0.99, 1.01), verdict="same"), Urgency.NEVER),
    (stopping.decided, state(), None),
    (stopping.within_a_budget, state(59, is_budgeted=True), Urgency.OPEN),
    (stopping.within_a_budget, state(60, is_budgeted=True), Urgency.NEVER),
    (stopping.may_have_changed, state(interval=(0.98, 1.25)), Urgency.OPEN),
    (stopping.may_have_changed, state(interval=(0.6, 1.6)), Urgency.OPEN),
    (stopping.may_have_changed, state(interval=(0.85, 1.15), spec=COMMAND), Urgency.OPEN),
    (stopping.may_have_changed, state(interval=(0.85, 1.15)), None),
    (stopping.quiet, state(timing={"seconds": 3}), Urgency.OPEN),
    (stopping.quiet, state(timing={"seconds": 4}), Urgency.NEVER),
    (stopping.quiet, state(20), Urgency.NEVER),
]


@pytest.mark.parametrize(
    ("rule", "given", "expected"), EXAMPLES, ids=[e[0].__name__ for e in EXAMPLES]
)
def test_a_rule(rule, given, expected):
    assert rule(given) == expected


def test_every_rule_has_an_example():
    assert {rule for rule, *_ in EXAMPLES} == set(stopping.RULES)
