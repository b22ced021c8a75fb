"""The examples in the docs, run as they stand. A block's first line names its file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
FILES = {
    found[2]: found[1]
    for page in PAGES
    for found in re.finditer(r"```python\n(# (\S+\.py)\n.*?)```", page.read_text(), re.DOTALL)
}


@pytest.mark.slow
def test_the_examples_are_checked_and_measured(project):
    flags = ("--device", "cpu", "--backend", "torch.eager,torch.func,jax.jit")
    suites, listed = [name for name in FILES if name.startswith("suites/")], set()
    for name in FILES.keys() - suites:
        project.write(name, FILES[name])
    for name in suites:
        project.write(name, FILES[name]).commit()
        before, listed = listed, set(project.adbench("list", *flags).out.splitlines())
        assert before < listed, f"{name} adds no case"
    rows = project.json("run", *flags).rows
    assert {row["verdict"] for row in rows.values()} == {"new"}
    calls = sum("/call/" in name for name in rows)
    totals = f"{len(rows)} cases: {len(rows) - calls} ok, {calls} unchecked."
    assert project.adbench("check", *flags).out.splitlines()[-1] == totals


@pytest.mark.slow
def test_the_script_runs(tmp_path):
    script = [sys.executable, "-c", FILES["scripts/squares.py"]]
    assert "dot/10000" in subprocess.check_output(script, text=True)
    assert (tmp_path / "squares.png").exists()


@pytest.mark.slow
@pytest.mark.plugins
def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    commands, shown = (
        "".join(re.findall(rf"(?s)```{kind}\n(.*?)```", page)) for kind in ("sh", "text")
    )
    identity = {
        f"GIT_{who}_{what}": "tests"
        for who in ("AUTHOR", "COMMITTER")
        for what in ("NAME", "EMAIL")
    }
    shell = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    shell["COLUMNS"] = "200"
    printed = subprocess.check_output(
        ["bash", "-ec", commands], cwd=tmp_path, env=os.environ | identity | shell, text=True
    )

    def without_figures(text):
        return re.sub(
            r"(?<![:\d])[\d.]+(%| [kMµm]?[Bs]\b)?| +", "", text.replace("Exit status ", "status:")
        )

    lines = map(without_figures, shown.splitlines())
    assert [line for line in lines if line not in without_figures(printed)] == []
    # Times depend on the machine, and so does the size that a call is grown to. Memory does not,
    # and the slowdown is too large to miss.
    assert re.findall(r"to \S+ MB, probably", shown)[-1] in printed
    rows, columns, ratio = re.search(
        r"\(x=\((\d{3}), (\d+)\)\) .* ([\d.]+) times slower", printed
    ).groups()
    peak = float(re.search(r"Peak memory rose from .* to (\S+) MB", printed)[1])
    assert peak == pytest.approx(4 * int(rows) ** 2 * int(columns) / 1e6, rel=0.1)
    assert float(ratio) > 5


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_links_between_pages_lead_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "tools" / "README.md"]
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [(to, at) for to, at in links if not to.exists() or (at and at not in anchors(to))] == []
