"""adbench changes and deletes only what it wrote, and stores no secret."""

import base64
import random
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from support import ROOT, adbench, case, changed, comparison_of, run_of, scatter, timed

from adbench import config
from adbench.config.packaging_rules import would_be_packaged
from adbench.model.failure import Failure
from adbench.model.redaction import redacted, redacted_name
from adbench.model.specs import Tree
from adbench.results.store import Store
from adbench.system import files
from adbench.versions import cache, data


@pytest.mark.parametrize("seed", range(8))
def test_storing_reporting_and_clearing_change_no_file_of_the_users(project, monkeypatch, seed):
    rng, commits = random.Random(seed), [project.commit() for _ in range(2)]
    monkeypatch.setenv("ADBENCH_CACHE", str(project.root.parent / "data"))
    before = {}
    for name in ("results", "reports", "../data"):
        before |= scatter(project.root / name, rng)
    for commit in commits:
        Store(project.root / "results").save_run(run_of(commit, {case(): timed(1)}))
        with cache.scratch(limit_gb=1e-9) as folder:
            (folder / "checkout").write_text("ours")
    assert [project.adbench(*words).status for words in (["report"], ["cache", "--clear"])] == [
        0,
        0,
    ]
    assert (changed(before), cache.size()) == ([], 0)


def test_no_link_in_the_cache_is_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("ADBENCH_CACHE", str(tmp_path / "cache"))
    before = scatter(tmp_path / "mine", random.Random(0))
    (tmp_path / "mine/command-12345678").mkdir()
    (tmp_path / "mine/command-12345678/lock").write_text("mine")
    for name in ("scratch", "builds", "jax"):
        (cache.root() / name).symlink_to(tmp_path / "mine")
    assert adbench("cache", "--clear").status == 0
    assert changed(before | {tmp_path / "mine/command-12345678/lock": b"mine"}) == []


def test_a_file_is_replaced_until_the_user_edits_it(tmp_path):
    path = tmp_path / "out" / "report.md"
    assert {files.write_own(path, str(n)) for n in range(450)} == {path}
    path.write_text("449, with my notes")
    assert {files.write_own(path, text).name for text in "ab"} == {"report-2.md"}
    assert path.read_text() == "449, with my notes"


def test_an_edited_report_is_kept_in_a_fresh_clone(tmp_path):
    """A clone has no list of digests, and gives all its files the same age."""
    released = ROOT / "tests/fixtures/example-579819e"
    folder = shutil.copytree(released, tmp_path / "out", copy_function=shutil.copy)
    (folder / "report.md").write_text(edited := (folder / "report.md").read_text() + "My notes")
    stored = next(ROOT.glob("results/example/**/*.comparison"))
    assert "report-2.md, report.html and report-2" in adbench("report", stored, "--out", folder).err
    assert (folder / "report.md").read_text() == edited


def test_nothing_is_written_through_a_link_that_leaves_a_checkout(tmp_path):
    for name in ("mine", "copy"):
        (tmp_path / name).mkdir()
    (tmp_path / "mine/test_a.py").write_text("mine")
    (tmp_path / "copy/benchmarks").symlink_to(tmp_path / "mine")
    data.vacated(tmp_path / "copy", "benchmarks/test_a.py").write_text("the head's")
    assert (tmp_path / "mine/test_a.py").read_text() == "mine"


def test_without_settings_output_ignores_itself_and_earlier_results_are_found(project):
    commits = [
        project.git("commit", "-q", "--allow-empty", "-m", m) or project.git("rev-parse", "HEAD")
        for m in "ab"
    ]
    for name in ("asv.conf.json", ".gitignore", "suites/__init__.py"):
        (project.root / name).unlink()
    Store(project.root / "results").save_comparison(comparison_of({"old": 2}, *commits))
    Store.of(config.default(project.root)).save_comparison(comparison_of({"new": 1}, *commits))
    assert project.json("report").verdicts == {"old": "slower", "new": "same"}
    assert project.git("status", "--porcelain") == "?? results/"


PROJECT = '[project]\nname = "mylib"\n'


@pytest.mark.parametrize(
    ("name", "text", "is_packaged"),
    [
        ("README.md", "", False),
        ("pyproject.toml", PROJECT, True),
        ("pyproject.toml", "[not toml", True),
        ("pyproject.toml", '[build-system]\nbuild-backend = "hatchling.build"', False),
        ("pyproject.toml", '[tool.setuptools]\npackages = ["mylib"]', False),
        ("pyproject.toml", '[tool.setuptools.packages.find]\nexclude = ["tests"]', True),
        ("pyproject.toml", '[tool.setuptools.packages.find]\ninclude = ["mylib*"]', False),
        ("setup.cfg", "[options]\npackages = find:", True),
        ("setup.cfg", "[options]\npackages = find:\n[options.packages.find]\nwhere = src", False),
        ("setup.py", "setup(packages=find_packages(exclude=['tests']))", True),
        ("setup.py", "setup(packages=setuptools.find_packages('src'))", False),
        ("setup.py", "setup(packages=find_packages(include=NAMES))", True),
        ("setup.py", "setup(py_modules=['mylib'])", False),
    ],
)
def test_which_projects_would_package_a_new_folder(tmp_path, name, text, is_packaged):
    (tmp_path / name).write_text(text)
    assert would_be_packaged(tmp_path, "suites") == is_packaged


SECRET = "s3cr3t/Value+1 \\x"


@pytest.mark.parametrize("name", ["HF_TOKEN", "db_password", "OPENAI_API_KEY", "GH_PAT"])
@pytest.mark.parametrize(
    "form", [str, repr, quote, lambda s: base64.b64encode(s.encode()).decode()]
)
def test_a_secret_is_masked_in_any_usual_form(monkeypatch, name, form):
    monkeypatch.setenv(name, SECRET)
    assert str(Failure(f"401 for {form(SECRET)}")).replace("'", "") == f"401 for ${name}"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://me:hunter2@example.org/x", "https://***@example.org/x"),
        ("login with hunter2hunter2 failed", "login with $DATABASE_URL failed"),
        ("sent a1b2c3d4e5f6a7b8c9d0e1f2", "sent $UNREMARKABLE"),
        ("GET /m?access_token=abc&page=2", "GET /m?access_token=***&page=2"),
        ("false, tokenizers", "false, tokenizers"),
        ("open '/v/001/data/x.npy'", "open './data/x.npy'"),
        ("open /srv/mine/x and /srv/miner", "open <repository>/x and /srv/miner"),
        ("no /home/someone/weights.pt", "no ~/weights.pt"),
    ],
)
def test_what_else_is_masked_and_what_is_not(monkeypatch, text, masked):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2hunter2@localhost/db")
    monkeypatch.setenv("UNREMARKABLE", "a1b2c3d4e5f6a7b8c9d0e1f2")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "tokenizers")
    assert redacted(text, Tree(root="/v/001", origin="/srv/mine")) == masked


def test_a_folder_that_a_variable_names_is_shown_as_that_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("DATA_DIR", str(tmp_path))
    assert redacted(f"no {Path(tmp_path, 'train.bin')}") == "no $DATA_DIR/train.bin"


def test_a_name_loses_a_token_but_not_a_plain_word(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setenv("HF_TOKEN", "made-up-0123")
    assert redacted_name("testing/a.py::t[made-up-0123]", Tree()) == "testing/a.py::t[$HF_TOKEN]"
