"""Who wins, from made-up pairs."""

from dataclasses import replace

import pytest
from support import case, comparison_of, run_of, timed

from adbench.model.results import Figure, Pair
from adbench.model.thresholds import Thresholds
from adbench.report import backends, evidence
from adbench.report.build import build
from adbench.report.render import render


def ranked(**ratios):
    cases = {case(backend=backend.replace("_", ".")): ratio for backend, ratio in ratios.items()}
    measured = comparison_of(cases, against=dict.fromkeys(cases, case()))
    return build(evidence.from_comparisons([measured]))


@pytest.mark.parametrize(
    ("ratios", "outcome", "leaders"),
    [
        ({"jax_jit": 0.5, "torch_func": 2}, "jax.jit wins", ["jax.jit"]),
        ({"jax_jit": 1.5, "torch_func": 2}, "torch.eager wins", ["torch.eager"]),
        ({"jax_jit": 0.99, "torch_func": 2}, "tie", ["jax.jit", "torch.eager"]),
        ({"jax_jit": 0.5, "torch_func": 0.51}, "tie", ["jax.jit", "torch.func"]),
    ],
)
def test_a_winner_is_named_only_where_the_intervals_allow(ratios, outcome, leaders):
    (table,) = ranked(**ratios).rankings
    assert table.title.endswith(f": {outcome}")
    assert [row[0] for row in table.rows if row[-1]] == leaders


@pytest.mark.parametrize(("ratio", "shown"), [(0.5, "41"), (0.99, "never"), (2, "never")])
def test_only_a_confirmed_gain_has_a_break_even(ratio, shown):
    name = case(backend="jax.jit")
    measured = comparison_of({name: ratio}, against={name: case()})
    figure = measured.head.figures[name].with_metrics({"break_even": Figure(41, "calls")})
    measured = replace(measured, head=replace(measured.head, figures={name: figure}))
    (table,) = build(evidence.from_comparisons([measured])).rankings
    column = table.columns.index("Break-even calls")
    assert {row[0]: row[column] for row in table.rows} == {"jax.jit": shown, "torch.eager": "-"}


@pytest.mark.parametrize("ratios", [[0.05], [0.05, 0.05], [0.4, 1, 2]])
def test_missing_or_weak_evidence_is_no_tie(ratios):
    name = case(backend="jax.jit")
    measured = comparison_of({name: 1}, against={name: case()})
    pairs = {name: [Pair((1,) * 2, (ratio,) * 2) for ratio in ratios]}
    report = build(evidence.from_comparisons([replace(measured, pairs=pairs)]))
    assert report.rankings[0].title.endswith(": undecided")
    assert report.conclusion.startswith("Of 1 table: 0 tied, 1 undecided")


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_unpaired_figures_name_no_winner(form):
    run = run_of("a" * 40, {case(): timed(1), case(backend="jax.jit"): timed(0.5)})
    text = render(build(evidence.from_runs(None, run, Thresholds())), form).lower()
    assert "0.50x" in text and not any(word in text for word in ("fastest", "wins", ">best<"))


@pytest.mark.parametrize(("other", "leaders"), [(11, "jax.jit"), (10.1, "jax.jit or numpy")])
def test_the_crossover_lies_where_the_lines_cross(other, leaders):
    lines = {"torch.eager": (1, 100), "jax.jit": (10, 10), "numpy": (20, other)}
    figures = {
        case(f"Dense({n} => {n})", backend): timed(seconds)
        for backend, line in lines.items()
        for n, seconds in zip((2, 200), line, strict=True)
    }
    (scaling,) = backends.scalings(backends.times(run_of("a", figures)))
    assert scaling.crossovers == [(pytest.approx(20), pytest.approx(10), leaders)]
    (unpaired,) = build(evidence.from_runs(None, run_of("a", figures), Thresholds())).scalings
    assert not unpaired.crossovers
