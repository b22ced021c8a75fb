"""The HTML report, in headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support import case, comparison_of, run_of, timed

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
    found = replace(evidence.from_comparisons([comparison_of(RATIOS)]), history=lambda: history)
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
    return page.locator(f".cases tbody tr:visible td:nth-child({index})").all_inner_texts()


def test_filtering(page):
    page.fill("#filter", "JAX dense(20")
    assert (column(page, 2), page.inner_text("#shown")) == (["2.00 ms"], "1 of 5 rows")
    page.fill("#filter", "")
    page.select_option("#verdict", "faster")
    assert column(page, 5) == ["faster"]


def test_sorting_is_by_value_and_not_by_text(page):
    ascending = ["500 \u00b5s", "1.00 ms", "1.00 ms", "2.00 ms", "12.0 ms"]
    for expected in (ascending, ascending[::-1]):
        page.click("th:has-text('Current')")
        assert column(page, 2) == expected


def test_every_kind_of_plot_is_there(page):
    titles = page.locator("section:has(svg) > h2").all_inner_texts()
    assert titles == [
        "Ratios, with 95% intervals and the threshold",
        "Samples of the changed rows",
        "Backends, relative to the fastest",
        "Time against size",
        "History",
    ]
    assert "Step of 12.0x at 00000006" in page.inner_text(
        "section:has(h2:text-is('History')) figcaption"
    )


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
