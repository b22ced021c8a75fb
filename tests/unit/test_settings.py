"""Settings in pyproject.toml, and the Python in which the project runs."""

import sys

import pytest
from support import Project

from adbench import config
from adbench.model.errors import UserError
from adbench.versions import declared, interpreter

SAVED = '[tool.adbench.statements.decode]\nsetup = ["import lib", "n = 4"]\nstmt = "lib.f(n)"\n'


@pytest.fixture
def bare(tmp_path, monkeypatch):
    monkeypatch.chdir((project := Project(tmp_path / "bare")).root)
    return project


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_settings_need_no_asv_conf_json(bare, start, newline):
    text = f'{start}[tool.adbench]\nthreshold = "10%"\n{SAVED}'
    (bare.root / "pyproject.toml").write_text(text, "utf-8", newline=newline)
    found = config.load()
    assert found.thresholds.default == 0.1
    assert found.statements == (("decode", "import lib\nn = 4", "lib.f(n)"),)
    assert found.results == bare.root / ".adbench/results"


def test_the_two_files_add_up_and_may_not_share_a_key(bare):
    bare.configure().write("pyproject.toml", "[tool.adbench]\ntimeout = 7\n")
    assert (config.load().timeout, config.load().thresholds.default) == (7, 1)
    bare.write("pyproject.toml", '[tool.adbench]\nthreshold = "10%"\n')
    with pytest.raises(UserError, match=r'"threshold" is set in both asv.conf.json and pyproject'):
        config.load()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[tool.adbench]\ntreshold = "10%"', "use threshold"),
        ("[tool.adbench]\nthreshold = 10", 'pyproject.toml: "threshold"'),
        ("[tool.adbench\n", "cannot be read"),
        ("[tool]\nadbench = 1", "must be a table"),
        ('[tool.adbench.statements]\ndecode = "f()"', '"decode", which must be a table'),
        ('[tool.adbench.statements.decode]\nstmt = "f("', "stmt is not valid Python"),
    ],
)
def test_a_bad_setting_gets_one_line(bare, text, words):
    bare.write("pyproject.toml", text).commit()
    assert bare.adbench("compare").refused(words)


@pytest.fixture
def other_python(bare, monkeypatch):
    """A project whose .venv has Python 3.99."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    bare.write(".venv/bin/python", "#!/bin/sh\necho Python 3.99.1\n")
    (python := bare.root / ".venv/bin/python").chmod(0o755)
    return str(python)


def test_an_environment_with_more_than_adbench_is_the_projects_own(other_python):
    assert interpreter.project_python() == sys.executable


@pytest.mark.parametrize("is_active", [False, True])
def test_beside_adbench_alone_the_project_runs_in_its_own_environment(
    bare, other_python, monkeypatch, is_active
):
    monkeypatch.setattr(interpreter, "_holds_only_adbench", lambda: True)
    if is_active:
        monkeypatch.setenv("VIRTUAL_ENV", str((bare.root / ".venv").rename(bare.root / "active")))
    wanted = other_python.replace(".venv/bin", "active/bin") if is_active else other_python
    assert interpreter.project_python() == wanted


def test_an_environment_without_numpy_gets_a_command_to_paste(bare, other_python, monkeypatch):
    bare.write(".venv/bin/python", "#!/bin/sh\necho None\n").write("test_a.py", "").commit()
    monkeypatch.setenv("ADBENCH_PYTHON", ".venv")
    with pytest.raises(UserError, match=r"`uv pip install --python .venv/bin/python numpy`"):
        interpreter.project_python()


def test_pins_are_chosen_for_the_projects_python(other_python, monkeypatch):
    marker = "python_full_version >= '3.99' and python_version == '3.99'"
    assert not declared.applies(marker)
    monkeypatch.setenv("ADBENCH_PYTHON", ".venv")
    assert declared.applies(marker)
