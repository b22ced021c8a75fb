"""The examples in the docs, run as they stand. A block's first line names its file."""

import re
import subprocess
import sys

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
FILES = {
    found[2]: found[1]
    for page in PAGES
    for found in re.finditer(r"```python\n(# (\S+\.py)\n.*?)```", page.read_text(), re.DOTALL)
}


@pytest.mark.slow
@pytest.mark.parametrize("suite", sorted(name for name in FILES if name.startswith("suites/")))
def test_an_example_is_checked_and_measured(project, suite):
    for name, text in FILES.items():
        if name == suite or not name.startswith("suites/"):
            project.write(name, text)
    project.commit()
    flags = ("--device", "cpu", "--backend", "torch.eager,torch.func,jax.jit")
    checked = project.adbench("check", *flags)
    status = "unchecked" if "Call(" in FILES[suite] else "ok"
    assert re.fullmatch(rf"(\d+) cases: \1 {status}\.", checked.out.splitlines()[-1]), checked
    assert set(project.json("run", *flags).verdicts.values()) == {"new"}


@pytest.mark.slow
def test_the_script_runs(tmp_path):
    script = [sys.executable, "-c", FILES["scripts/squares.py"]]
    assert "dot/10000" in subprocess.check_output(script, text=True)
    assert (tmp_path / "squares.png").exists()


def test_links_between_pages_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
