import json
import shutil
import subprocess
import sys

import pytest
import yaml
from support import ROOT, Project


@pytest.fixture
def fresh(tmp_path):
    return Project(tmp_path / "fresh")


def contents(project):
    return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}


def test_init_writes_an_example_and_a_second_time_changes_nothing(fresh):
    fresh.write(".gitignore", "*.log").write("mylib/results/__init__.py", "")
    assert fresh.adbench("init").status == 0
    assert "example/cpu/reverse/jax.jit/(32, 64)" in fresh.adbench("list").out
    assert fresh.git(
        "check-ignore", "a.log", "results/a", "reports/a", "mylib/results/a"
    ).split() == ["a.log", "results/a", "reports/a"]
    before = contents(fresh.write("suites/example.py", "# adbench, edited"))
    again = fresh.adbench("init")
    assert (again.status, contents(fresh)) == (0, before)
    assert again.err == "Next: run `adbench compare`.\n"


def test_init_core_adds_the_core_matrix(fresh):
    fresh.adbench("init", "--core")
    assert len(fresh.adbench("list", "--device", "cpu").out.splitlines()) == 88


def test_folders_of_the_users_own_are_neither_used_nor_ignored(fresh):
    for name in (
        "results/paper.csv",
        "reports/paper.md",
        "suites/mine.py",
        "python/pyproject.toml",
    ):
        fresh.write(name, "")
    fresh.adbench("init")
    settings = json.loads((fresh.root / "asv.conf.json").read_text())
    assert (settings["results_dir"], settings["benchmark_dir"]) == (
        "adbench_results",
        "adbench_suites",
    )
    assert (settings["adbench"]["reports"], settings["repo_subdir"]) == (
        "adbench_reports",
        "python",
    )
    assert fresh.git("status", "--porcelain", "--ignored", "results", "reports").count("??") == 2


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "folder"), [("virtualenv", "suites"), ("existing", "benchmarks")])
def test_an_asv_project_keeps_its_settings_benchmarks_and_history(fresh, kind, folder):
    settings = (
        '// {ours}\n{\n  "version": 1, // keep\n  "repo": ".", "branches": ["main"],\n'
        f'  "environment_type": "{kind}"\n}}\n'
    )
    fresh.write("asv.conf.json", settings).write("benchmarks/__init__.py", "")
    commit = fresh.write("benchmarks/theirs.py", "def track_answer(): return 42").commit()
    run = ("run", "--python=same", "--set-commit-hash", commit, "-b", "track")
    assert [fresh.asv("machine", "--yes").status, fresh.asv(*run).status] == [0, 0]
    before = contents(fresh)

    assert fresh.adbench("init").status == 0
    text = (fresh.root / "asv.conf.json").read_text()
    assert (
        "".join(line for line in text.splitlines(keepends=True) if '"adbench"' not in line)
        == settings
    )
    assert [path.name for path, data in before.items() if path.read_bytes() != data] == [
        "asv.conf.json"
    ]
    assert (fresh.root / folder / "example.py").exists()
    assert "example/cpu" in fresh.adbench("list").out
    assert fresh.asv(*run).status == 0
    assert fresh.json("report").rows["theirs.track_answer"]["current"] == 42


def test_init_ci_writes_the_workflows_that_this_repository_uses(fresh):
    fresh.adbench("init", "--ci")
    written = {path.name: path.read_text() for path in fresh.root.glob(".github/workflows/*")}
    assert written == {
        path.name: path.read_text() for path in ROOT.glob(".github/workflows/adbench-*")
    }


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_the_workflows_pass_actionlint(fresh):
    fresh.adbench("init", "--ci")
    for root in (ROOT, fresh.root):
        done = subprocess.run(["actionlint"], cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


ACTION = ".github/actions/adbench/action.yml"
PULL_REQUEST = ".github/workflows/adbench-pull-request.yml"
TESTS = {"tests/test_a.py": "import yaml, nowhere_to_be_found\ndef test_a():\n    import torch\n"}
PROJECTS = {
    "pip": (
        {
            "pyproject.toml": '[project]\nname = "lib"\n[project.optional-dependencies]\n'
            'docs = ["sphinx"]\ntest = ["pytest", "PyYAML"]\nall = ["lib[docs,test]"]\n'
            '[tool.pytest.ini_options]\naddopts = "--cov"\n'
        },
        "pip install -e '.[test]' pytest-cov torch ",
    ),
    "requirements": (
        {"requirements.txt": "torch\n"},
        "pip install -r requirements.txt pytest pyyaml ",
    ),
    "uv": (
        {
            "pyproject.toml": '[project]\nname = "lib"\nrequires-python = ">=3.19"\n[dependency-groups]\n'
            'base = ["torch"]\ntest = ["pytest", {include-group = "base"}]\n',
            "uv.lock": "",
        },
        "uv sync --frozen --python 3.19 --no-default-groups --group test\n",
    ),
    "poetry": (
        {
            "pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\ntorch = "*"\n'
            '[tool.poetry.group.qa.dependencies]\npytest = "*"\n'
        },
        "poetry install --only main,qa\n",
    ),
    "pixi": (
        {"pixi.toml": '[feature.t.dependencies]\npytorch = "*"\n[environments]\nci = ["t"]\n'},
        "pixi install --environment ci\n",
    ),
}


@pytest.mark.parametrize("kind", PROJECTS)
def test_the_action_installs_the_project_as_its_files_say(fresh, kind):
    files, command = PROJECTS[kind]
    others = {".gitmodules": "", ".gitattributes": "*.pt filter=lfs", ".gitignore": "*.whl"}
    for name, text in (files | TESTS | others).items():
        fresh.write(name, text)
    said = fresh.adbench("init", "--ci").err
    assert command in (fresh.root / ACTION).read_text()
    assert "nowhere_to_be_found" in said and "submodules and Git LFS" in said
    workflow = (fresh.root / PULL_REQUEST).read_text()
    assert "submodules: recursive" in workflow and "lfs: true" in workflow
    assert workflow.index("lfs fetch") < workflow.index("./.github/actions/adbench")
    assert ".whl" in fresh.git("ls-files", "--others", "--exclude-standard")
    if shutil.which("actionlint"):
        assert subprocess.run(["actionlint"], cwd=fresh.root).returncode == 0


def test_the_wheel_that_goes_with_the_action_can_be_installed(fresh, tmp_path):
    fresh.adbench("init", "--ci")
    (wheel,) = fresh.root.glob(".github/**/*.whl")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "-t",
        tmp_path / "t",
    ]
    subprocess.run([*install, wheel], check=True, capture_output=True)
    assert (tmp_path / "t/bin/adbench").exists() and (
        tmp_path / "t/adbench/scaffold/templates"
    ).is_dir()


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("https://example.org/a/b", "git+https://example.org/a/b"),
        ("git+https://example.org/a/b@v1", "git+https://example.org/a/b@v1"),
        ("git@example.org:a/b.git", "git+ssh://git@example.org/a/b.git"),
    ],
)
def test_a_source_is_written_as_pip_takes_it_and_replaces_an_unedited_action(fresh, given, written):
    fresh.adbench("init", "--ci", "--source", "https://example.org/earlier")
    fresh.adbench("init", "--ci", "--source", given)
    assert f"'adbench-layers @ {written}'" in (fresh.root / ACTION).read_text()
    assert not list(fresh.root.glob(".github/**/*.whl"))


def test_an_action_that_may_hold_edits_gets_a_draft_beside_it(fresh):
    fresh.write(ACTION, own := (ROOT / "tests/fixtures/release-579819e/action.yml").read_text())
    assert "--update" in fresh.adbench("init", "--ci").err
    assert "action.merge" in fresh.adbench("init", "--ci", "--update").err
    assert (fresh.root / ACTION).read_text() == own
    assert "ADBENCH_PYTHON" in (fresh.root / ACTION).with_suffix(".merge").read_text()


def commands_for(project, files):
    for name, text in files.items():
        project.write(name, text)
    project.adbench("init", "--ci", "--source", "https://example.org/a")
    return yaml.safe_load((project.root / ACTION).read_text())["runs"]["steps"][-1]["run"]


def test_adbench_and_a_file_with_hashes_are_each_installed_apart(fresh):
    hashed = "click==8.1.7 \\\n    --hash=sha256:" + "0" * 64
    files = {"requirements.txt": hashed, "test_a.py": "import click\ndef test_a(): pass\n"}
    lines = commands_for(fresh, files).splitlines()
    (with_hashes,) = (line for line in lines if "-r requirements.txt" in line)
    assert with_hashes.endswith("-r requirements.txt")
    assert not any("adbench-layers" in line for line in lines)


@pytest.mark.parametrize(
    "library",
    ["try:\n    import jax\nexcept ImportError:\n    jax = None\n", "import jax\n"],
    ids=["in a try", "in a converter"],
)
def test_a_framework_that_the_library_does_not_need_is_not_installed(fresh, library):
    files = {
        "pyproject.toml": '[project]\nname = "lib"\ndependencies = ["torch"]\n',
        "lib/convert.py": library,
        "tests/test_a.py": "import torch\ndef test_a(): pass\n",
    }
    assert "jax" not in commands_for(fresh, files)
    assert "--estimate-gpu" in (fresh.root / PULL_REQUEST).read_text()


def test_only_a_project_with_lfs_files_fetches_them_and_only_one_with_torch_estimates(fresh):
    commands_for(fresh, {"tests/test_a.py": "def test_a(): pass\n"})
    plain = (fresh.root / PULL_REQUEST).read_text()
    assert "lfs" not in plain and "--estimate-gpu" not in plain


def test_no_workflow_is_written_that_would_fail_or_hold_a_secret(fresh):
    assert fresh.adbench("init", "--source", "https://me:pass@example.org/a").refused("credentials")
    fresh.write("pyproject.toml", '[project]\nrequires-python = "<3.11"').write("test_a.py", "")
    assert fresh.adbench("init", "--ci").refused("3.11 or later")
    assert not (fresh.root / ".github").exists()
