"""From made-up profiles to causes."""

import json
from dataclasses import replace

import pytest
from support import comparison_of

from adbench.engine.assembly import bounded
from adbench.explain.difference import explain
from adbench.explain.edits import only, outermost
from adbench.model.edits import Edit
from adbench.model.profiles import Cost, Entry, Explanation, Line, Profile, Span, Work
from adbench.report import evidence
from adbench.report.build import build
from adbench.report.render import render

SOURCE = ("def f(x):", "    y = x @ w", "    return y.relu()")
MOVED = ("# moved", *SOURCE)


def work(name, *lines, shapes="(8, 8)", form="float", kind="operator", file="lib.py"):
    return Work(kind, name, shapes, form, tuple(Line(file, line) for line in lines))


def report(base, head, after=MOVED, ratio=None):
    """Costs are in milliseconds, and the base's add up to one."""
    sides = [
        [Profile({w: Cost(n, ms / 1e3) for w, (n, ms) in costs.items()}, {}, {"lib.py": text})] * 5
        for costs, text in ((base, SOURCE), (head, after))
    ]
    ratio = ratio or sum(ms for _, ms in head.values())
    found = explain(*sides, (1e-3, 1e-3 * ratio), ordinary=False)
    measured = comparison_of({"x": ratio}, explanations={"x": found})
    return build(evidence.from_comparisons([measured]))


BASE = {work("mm", 2): (8, 0.8), work("relu", 3): (1, 0.2)}
SAME = {work("mm", 3): (8, 0.8), work("relu", 4): (1, 0.2)}
MM, RELU = SAME


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({MM: (12, 1.2)}, "4 more mm (8, 8) (time spent: lib.py:3)"),
        ({RELU: (1, 0.7)}, "relu (8, 8), slower (time spent: lib.py:4)"),
        ({work("sort", 4): (1, 1)}, "1 more sort (8, 8) (time spent: lib.py:4)"),
        ({MM: None}, "8 fewer mm (8, 8) (time spent: lib.py:3)"),
        (
            {MM: None, work("mm", 3, shapes="(16, 8)"): (8, 1.6)},
            "mm (16, 8), another shape, previously (8, 8) (time spent: lib.py:3)",
        ),
        (
            {MM: None, work("mm", 3, form="double"): (8, 1.6)},
            "mm (8, 8), now on double, previously on float (time spent: lib.py:3)",
        ),
        (  # moved to another file, and one more
            {MM: None, work("mm", 9, file="other.py"): (12, 1.2)},
            "4 more mm (8, 8) (time spent: other.py:9)",
        ),
    ],
)
def test_the_one_change_has_the_whole_share(changes, told):
    head = {key: cost for key, cost in (SAME | changes).items() if cost}
    assert report(BASE, head).rows[0].why == [f"100%: {told}"]


def test_code_that_has_only_moved_has_no_cause():
    (row,) = json.loads(render(report(BASE, SAME), "json"))["rows"]
    assert [entry["what"] for entry in row["why"]] == ["unexplained"]


def test_a_change_that_the_profiles_did_not_see_is_blamed_on_nothing():
    assert report(BASE, SAME, ratio=2).rows[0].why == ["The cause was not found"]


def test_a_cheap_new_operator_is_not_blamed_for_a_large_change():
    head = SAME | {work("item", 4): (1, 0.001), MM: (8, 1.8)}
    assert report(BASE, head).rows[0].why == ["100%: mm (8, 8), slower (time spent: lib.py:3)"]


def test_a_fused_kernel_is_placed_at_its_edited_line():
    after = (*SOURCE[:2], "    y = y.sin()", SOURCE[2])
    found = report({work("fused a", 2, 3): (1, 1)}, {work("fused b", 2, 3, 4): (1, 3)}, after)
    assert found.rows[0].why == ["100%: fused b (8, 8), in place of fused a (time spent: lib.py:3)"]


def test_a_profile_that_overstates_the_change_gives_no_share_far_above_the_whole():
    found = report(BASE, SAME | {work("sort", 4): (1, 40)}, ratio=5)
    assert 0.9 < found.rows[0].change.why[0].share < 1.3


@pytest.mark.parametrize("side", [0, 1])
def test_time_lost_to_another_process_is_no_cause(side):
    """The scheduler takes the core for 4 ms during the same cheap operator, in most turns."""

    def turns(costs, text, interrupted):
        return [
            Profile(
                {
                    w: Cost(n, (ms + lost * (w.name == "relu")) / 1e3)
                    for w, (n, ms) in costs.items()
                },
                {},
                {"lib.py": text},
            )
            for lost in ([4, 0, 4, 4, 0] if interrupted else [0] * 5)
        ]

    head = turns(SAME | {work("sort", 4): (1, 1)}, MOVED, side == 1)
    found = explain(turns(BASE, SOURCE, side == 0), head, (1e-3, 2e-3), ordinary=False)
    changed = [(entry.what, entry.seconds) for entry in found.entries if entry.change]
    assert changed == [("sort (8, 8)", pytest.approx((0, 1e-3)))]


def test_source_text_stays_text():
    after = (*MOVED[:3], "<script>alert(1)</script>")
    found = report(BASE, SAME | {work("@team <b>|", 4): (1, 1)}, after)
    page, comment = render(found, "html"), render(found, "markdown")
    assert "&lt;script&gt;alert(1)" in page and "<script>alert" not in page
    assert "&#64;team" in comment and "@team" not in comment


def test_what_is_stored_is_bounded_and_favours_the_largest_changes():
    def explanation(ratio):
        return Explanation((Entry("op", (1, ratio)),) * 200, ((Span("op", 0, 1, False),),) * 2)

    kept = bounded({str(n): explanation(1 + n) for n in range(1, 101)})
    assert {name for name, each in kept.items() if each.traces} == set(map(str, range(91, 101)))
    assert (len(kept["100"].entries), len(kept["1"].entries)) == (200, 10)


def test_an_explanation_that_failed_costs_no_verdict():
    measured = replace(comparison_of({"x": 2}), explanations={"x": Explanation(failure="no luck")})
    (row,) = build(evidence.from_comparisons([measured])).rows
    assert (row.change.verdict, row.why) == ("slower", ["There is no explanation: no luck"])


def test_an_edit_that_moves_many_lines_a_little_leaves_nothing_unexplained():
    lines = range(1, 61)
    entries = [
        Entry("add", (1e-5, 2e-5), None, "slower", f"h.py:{n}", edit="a.py:5") for n in lines
    ]
    measured = comparison_of({"x": 1.6}, explanations={"x": Explanation(tuple(entries))})
    (row,) = build(evidence.from_comparisons([measured])).rows
    assert row.why == ["100%: small changes spread over 60 lines (edit: a.py:5)"]


def test_a_constant_that_an_edited_function_uses_is_part_of_that_edit():
    body = Edit("a.py", 9, 9, "f", words=frozenset(["TABLE"]))
    used, other = (Edit("a.py", 2, 2, "", binds=frozenset([name])) for name in ("TABLE", "SIZE"))
    assert (only([used, body]), only([other, body])) == (body, None)


@pytest.mark.parametrize("sampled_between_traces", [[], [7]])
def test_a_helper_that_feeds_traced_code_is_outside_it(sampled_between_traces):
    traced, helper = (
        Edit("lib.py", line, line, part, scopes=(scope, scope))
        for line, part, scope in [(4, "g", range(2, 7)), (8, "batch", range(7, 9))]
    )
    callers = {Line("lib.py", n): (Line("lib.py", 10),) for n in [5, *sampled_between_traces]}
    costs = {work("", 5, kind="python"): Cost(0, 1)}
    profile = Profile(costs, dict.fromkeys(callers, ""), callers=callers)
    assert outermost([traced, helper], profile) == [helper]
