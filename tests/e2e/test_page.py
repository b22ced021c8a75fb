"""The HTML report, in headless Chromium."""

import json
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support import case, comparison_of, run_of, timed

from adbench.model.profiles import Entry, Explanation, Span
from adbench.report import evidence
from adbench.report.build import build
from adbench.report.render import render

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not on the PATH")
RATIOS = {
    case(f"Dense({n} => {n})", backend): ratio
    for n, backend, ratio in [
        (2, "torch.eager", 1),
        (2, "jax.jit", 12),
        (20, "torch.eager", 0.5),
        (20, "jax.jit", 2),
    ]
} | {case("<img src=x onerror=alert(1)>"): 1.001}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    history = [
        run_of(f"{i:08}", {name: timed(1e-3 * (r if i >= 6 else 1)) for name, r in RATIOS.items()})
        for i in range(12)
    ]
    entry = Entry("aten::mm", (1e-3, 12e-3), (1, 12), "more calls", "lib.py:3", "f", "x = a < b")
    why = {max(RATIOS, key=RATIOS.get): Explanation((entry,), ((Span("mm", 0, 9, False),),) * 2)}
    measured = comparison_of(RATIOS, explanations=why)
    found = replace(evidence.from_comparisons([measured]), history=lambda: history)
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(render(build(found), "html"), encoding="utf-8")
    return path.as_uri()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser, address):
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(str(complaint)))
    page.goto(address)
    yield page
    page.close()
    assert (requests, complaints) == ([address], [])


def column(page, index):
    return page.locator(
        f".cases tbody tr:not(.why):visible td:nth-child({index})"
    ).all_inner_texts()


def test_filtering(page):
    page.fill("#filter", "JAX dense(20")
    assert (column(page, 2), page.inner_text("#shown")) == (["2.00 ms"], "1 of 5 rows")
    page.fill("#filter", "")
    page.select_option("#verdict", "faster")
    assert column(page, 5) == ["faster"]


def test_sorting_is_by_value_and_not_by_text(page):
    ascending = ["500 \u00b5s", "2.00 ms", "12.0 ms"]
    for expected in (ascending, ascending[::-1]):
        page.locator("th:has-text('Current')").first.click()
        assert column(page, 2) == expected


def test_rows_that_are_the_same_and_the_plots_are_folded_away(page):
    assert column(page, 5) == ["12 times slower", "2.0 times slower", "faster"]
    assert page.locator("details:has(svg) > summary").all_inner_texts() == [
        "Time against size",
        "Backends, relative to torch.eager",
        "Samples of the changed rows",
        "History",
    ]
    page.click("summary:text-is('History')")
    assert "Step of 12.0x at 00000006" in page.inner_text("details[open] figcaption")


def test_each_interval_is_drawn_in_its_row_on_one_axis(page):
    def middle(element):
        box = element.bounding_box()
        return box["x"] + box["width"] / 2

    ticks = {tick.inner_text(): middle(tick) for tick in page.locator(".axis span:visible").all()}
    assert list(ticks) == ["0.1x", "1x", "10x"]
    dots = [middle(dot) for dot in page.locator(".axis b:visible").all()]
    decade = ticks["10x"] - ticks["1x"]
    ratios = [10 ** ((dot - ticks["1x"]) / decade) for dot in dots]
    assert ratios == pytest.approx([12, 2, 0.5], rel=0.05)


def test_an_explanation_opens_to_its_source_line_and_its_traces(page):
    assert "11 more aten::mm (time spent: lib.py:3)" in page.inner_text(".why")
    page.click(".tree > summary")
    assert page.locator(".source:visible").all_inner_texts() == ["x = a < b"]
    with page.expect_download() as download:
        page.click("a:text-is('current')")
    assert json.loads(download.value.path().read_text())["traceEvents"][-1]["dur"] == 9


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("document.querySelector('.frame').scrollWidth") <= 360


def test_plots_follow_the_colour_scheme(page):
    inks = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        inks.append(page.evaluate("getComputedStyle(document.querySelector('svg text')).fill"))
    assert inks == ["rgb(28, 33, 40)", "rgb(230, 237, 243)"]
