import csv
import io
import json
import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from support import adbench, case, comparison_of, run_of, timed

from adbench.model import names
from adbench.model.profiles import Breakdown, LayerCost
from adbench.model.results import Figure, FromTest
from adbench.model.thresholds import Thresholds
from adbench.report import evidence, numbers, profile
from adbench.report.build import build
from adbench.report.render import FORMATS, markdown, render

HOSTILE = [
    "<script>alert(1)</script>",
    "a|b",
    "`x` ``y",
    "$x$ $\\frac$",
    "@octocat #12",
    "[red]x[/red]",
    "=1+1",
    "\x1b[2Jx\ny",
    "![a](b) *c* _d_ &amp; :tada: www.example.com",
]


def report_of(comparison, layout="ratio"):
    return build(evidence.from_comparisons([comparison]), layout)


@pytest.fixture
def hostile():
    comparison = comparison_of(
        dict.fromkeys(HOSTILE, 2)
        | {case(name.replace("/", ""), b): 1 for name in HOSTILE for b in ("torch.eager", "@b")}
    )
    context = {"torch": HOSTILE[0]}
    failures = {
        f"failure {i}": Figure(status="failed", reason=t, context=context)
        for i, t in enumerate(HOSTILE)
    }
    head = replace(
        comparison.head, subject=" ".join(HOSTILE), figures={**comparison.head.figures, **failures}
    )
    return report_of(replace(comparison, head=head, notes=tuple(HOSTILE)))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.code, self.prose, self._depth = [], [], [], 0
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._depth += tag == "code"

    def handle_endtag(self, tag):
        self._depth -= tag == "code"

    def handle_data(self, data):
        (self.code if self._depth else self.prose).append(data)


def test_markdown_leads_with_what_changed_worst_first_and_folds_the_rest():
    ratios = {
        case("quiet"): 1,
        case("bad"): 1.2,
        case("good"): 0.5,
        case("worst"): 3,
        case("gpu", device="cuda"): 1,
    }
    text = render(report_of(comparison_of(ratios)), "markdown")
    assert text.startswith("### 2 cases got slower.")
    assert "**cpu**: Total: 4. Faster: 1. Slower: 2. Same: 1. Unsure: 0." in text
    assert "**cuda**: Total: 1. Faster: 0. Slower: 0. Same: 1. Unsure: 0." in text
    assert "| Benchmark suite | Current: bbbbbbbb | Previous: aaaaaaaa | Ratio | Verdict |" in text
    places = [text.index(word) for word in ("worst/", "bad/", "good/", "<details>", "quiet/")]
    assert places == sorted(places)
    assert f"adbench compare -k '{case('bad')}'" in text
    assert "A slowdown of up to 0.4% was not ruled out in the other cases." in text


def test_a_shared_cause_is_said_once():
    ratios = {
        case(f"m{index}", backend, pass_): 1.18
        if (backend, pass_) == ("torch.compile", "reverse")
        else 1
        for index in range(11)
        for backend in ("torch.eager", "torch.compile")
        for pass_ in ("forward", "reverse")
    }
    assert report_of(comparison_of(ratios)).sections[0].causes == [
        "Slower: all 11 torch.compile reverse cases: 1.18x"
    ]


def test_faster_with_another_answer_leads():
    comparison = comparison_of(
        {"slow": 9, "cheat": 0.5}, answers={"cheat": "output differs", "slow": "same"}
    )
    report = report_of(comparison)
    assert report.conclusion.startswith("The answer differs in 1 case that got faster, and 1 case")
    assert report.sections[0].changed[0].cells[::4] == ["cheat", "faster, but the answer differs"]


def test_library_differences_stand_above_the_table():
    runs = [run_of("a", {"x": timed(1, context={"torch": v})}) for v in ("2.12", "2.13")]
    for form in ("markdown", "terminal"):
        text = render(build(evidence.from_runs(*runs, Thresholds())), form)
        assert text.index("torch: 2.12 before, 2.13 now") < text.index("Benchmark suite")
        assert "Unpaired" in text


def test_the_ops_layout():
    report = report_of(comparison_of({"x": 2}), "ops")
    assert report.columns[:6] == ["Name", "Max", "Mean", "Ops", "Ops on base", "Change"]
    assert report.rows[0].cells[1:5] == ["2.02 ms", "2.00 ms", "500 Ops/s", "1.00 KOps/s"]
    assert float(report.rows[0].cells[5].rstrip("%")) == pytest.approx(-50, abs=0.2)


def test_one_run_is_enough_to_compare_backends():
    times = {
        ("torch.eager", "forward"): 2,
        ("jax.jit", "forward"): 1,
        ("torch.eager", "reverse"): 6,
    }
    run = run_of("a", {case("m", *key): timed(seconds) for key, seconds in times.items()})
    text = re.sub(" +", " ", render(build(evidence.from_runs(None, run, Thresholds())), "terminal"))
    assert "m (8, 2) | 2.00 s | 0.50x\n" in text and "Fastest" not in text
    assert "m (8, 2) | 3.00x" in text


@pytest.mark.parametrize("ratio", [1, 2])
def test_markdown_fits_githubs_limit_and_says_what_it_left_out(ratio):
    ratios = {case(f"\u6a21\u578b {index}"): ratio for index in range(1500)} | {case("worst"): 9}
    text = render(report_of(comparison_of(ratios)), "markdown")
    assert len(text.encode()) <= markdown.LIMIT
    assert text.count("<details>") == text.count("</details>")
    assert "worst/" in text
    left_out = int(re.search(r"Left out.* (\d+) (changed|other) rows", text)[1])
    assert left_out + len(re.findall(r"^\| `.*(same|slower\*\*) \|$", text, re.MULTILINE)) == 1501


def test_text_stays_text_in_markdown(hostile):
    page = Page(MarkdownIt("commonmark").enable("table").render(render(hostile, "markdown")))
    assert set(page.tags) <= {
        *("h3", "p", "ul", "li", "code", "strong", "details", "summary"),
        *("table", "thead", "tbody", "tr", "th", "td"),
    }
    assert all(name in page.code for name in HOSTILE if name.isprintable())
    assert not re.search(r"[@$#`|]|:tada:|www\.", "".join(page.prose))


def test_text_stays_text_in_html_and_its_plots(hostile):
    page = Page(render(hostile, "html"))
    assert (page.tags.count("script"), page.tags.count("img")) == (1, 0)
    assert all(name in page.code for name in HOSTILE)
    assert HOSTILE[3] in page.prose  # in a plot, where matplotlib would take it for a formula


@pytest.mark.parametrize("interactive", [True, False])
def test_a_screenful_of_same_rows_is_folded_only_in_a_terminal(interactive, monkeypatch):
    ratios = {f"quiet{index}": 1 for index in range(30)} | {"slowed": 2}
    report = build(evidence.from_comparisons([comparison_of(ratios)]))
    monkeypatch.setattr("sys.stdout.isatty", lambda: interactive)
    text = render(report, "terminal")
    assert "slowed" in text
    assert ("30 rows are the same" in text, "quiet7" in text) == (interactive, not interactive)


def test_text_stays_text_in_a_terminal(hostile, monkeypatch):
    assert "\x1b" not in render(hostile, "terminal")
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = render(hostile, "terminal")
    assert "\x1b[1" in text
    assert "\x1b[2J" not in text
    assert "[red]x[/red]" in text


def test_text_stays_text_in_csv(hostile):
    rows = list(csv.DictReader(io.StringIO(render(hostile, "csv"))))
    assert [row["name"] for row in rows[4:7]] == ["'@octocat #12", "[red]x[/red]", "'=1+1"]
    assert float(rows[0]["ratio"]) == pytest.approx(2, rel=0.01)


def test_entries_for_the_action_read_back_the_same(tmp_path):
    (tmp_path / "a.json").write_text(
        render(report_of(comparison_of({"x": 2})), "github-action-benchmark")
    )
    assert adbench("report", "a.json", "--format", "json").rows["x"]["current"] == 2e-3
    assert not (tmp_path / "reports").exists()


def test_json_has_the_promised_fields():
    document = json.loads(render(report_of(comparison_of({"x": 2}, answers={"x": "same"})), "json"))
    assert (document["schema"], document["current"]["commit"], document["previous"]["commit"]) == (
        1,
        "b" * 40,
        "a" * 40,
    )
    (row,) = document["rows"]
    assert row["low"] < row["ratio"] < row["high"]
    expected = {
        "name": "x",
        "unit": "seconds",
        "current": 2e-3,
        "previous": 1e-3,
        "verdict": "slower",
        "answer": "same",
    }
    assert row.items() >= expected.items()


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.9997, "seconds", "1.00 s"),
        (1.234e-5, "seconds", "12.3 \u00b5s"),
        (512, "bytes", "512 B"),
        (2.5e6, "bytes", "2.50 MB"),
        (None, "seconds", "-"),
    ],
)
def test_figures_have_three_significant_digits(value, unit, text):
    assert numbers.quantity(value, unit) == text


def test_a_rise_in_graph_breaks_is_reported():
    def run(breaks):
        metrics = {"graph_breaks": Figure(breaks, "count", exact=True)}
        return run_of("a", {"x": timed(1, metrics=metrics)})

    report = build(evidence.from_runs(run(40), run(41), Thresholds()))
    assert report.findings == ["1 new graph break, in x."]


@pytest.mark.parametrize("extreme", [5e-324, 1e-300, 1e300, 1.7e308])
def test_absurd_figures_do_not_break_the_page(extreme):
    def run(first):
        sizes = {2: first, 3: 1.0}
        figures = {
            case(f"Dense({n} => {n})", backend): Figure(value, samples=(value, 1.0, value))
            for n, seconds in sizes.items()
            for backend, value in [("torch.eager", seconds), ("jax.jit", 1.0)]
        }
        return run_of("a", figures)

    found = evidence.from_runs(run(1.0), run(extreme), Thresholds())
    report = build(replace(found, history=lambda: [run(1.0)] * 4 + [run(extreme)] * 4))
    assert all(render(report, form) for form in FORMATS)


def test_a_functions_rows_share_a_heading_and_fit_a_narrow_terminal(monkeypatch):
    calls = [f"lib.work(x=({n},), {'option=1, ' * 20}last=2)" for n in (4, 4096)]
    origins = dict.fromkeys(calls, FromTest("test_lib.py::test_it", False, "lib.work"))
    measured = comparison_of(dict.fromkeys(calls, 0.0182), from_tests=origins)
    monkeypatch.setenv("COLUMNS", "80")
    lines = render(report_of(replace(measured, command="")), "terminal").splitlines()
    assert lines.count("lib.work") == 1
    assert sum("0.0182" in line and line.endswith("55 times faster") for line in lines) == 2
    assert all(len(line) <= 80 for line in lines if not line.startswith("Reproduce"))
    shortened = next(line for line in lines if "x=(4096,)" in line).strip()
    assert "..." in shortened and names.matching(shortened, calls) == calls[1:]


def test_a_profile_adds_up_repeated_layers_and_classes():
    kinds = {"fc1": "Linear", "fc2": "Linear", "norm": "LayerNorm"}
    layers = [
        LayerCost(f"blocks.{n}.{name}", 0.01, 0, 8, 0, kind)
        for n in range(4)
        for name, kind in kinds.items()
    ]
    (change,) = report_of(comparison_of({"x": 1})).rows
    found = profile.of_case(change.change, Breakdown(tuple(layers)))
    by_path, by_class = ({row[0]: row[1] for row in table.rows} for table in found.tables)
    assert by_path == {f"blocks.*.{name} (4)": "40.0 ms" for name in kinds}
    assert by_class == {"Linear (8)": "80.0 ms", "LayerNorm (4)": "40.0 ms"}


def test_the_command_that_reproduces_a_row_selects_a_name_with_a_line_break():
    name = "b.time_w(array([[1., 0.],\n       [0., 1.]]))"
    (row,) = report_of(comparison_of({name: 2})).rows
    assert names.matching(shlex.split(row.command)[-1], ["other", name]) == [name]
