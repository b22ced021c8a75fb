"""A command's paths lead into the version's copy, and what the user types leaks no secret."""

import subprocess

import pytest

from adbench.model import redaction
from adbench.model.specs import Tree
from adbench.sources.commands import paths
from adbench.sources.timed import distinct_names


@pytest.fixture
def tree(tmp_path, monkeypatch):
    origin, root = tmp_path / "my repo", tmp_path / "the copy"
    for folder in (origin / ".venv", origin / "data", root, tmp_path / "my repo2"):
        folder.mkdir(parents=True)
    (origin / ".venv/pyvenv.cfg").touch()
    (tmp_path / "link").symlink_to(origin)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PROJECT", str(origin))
    return Tree(str(root), str(origin))


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("'{origin}'", "{root}"),
        ('"{origin}/run.py"', "{root}/run.py"),
        ("{home}/my\\ repo/", "{root}/"),
        ("~/link/run.py", "{root}/run.py"),
        ('"$HOME/link"', "{root}"),
        ('"${{PROJECT}}/run.py"', "{root}/run.py"),
        ("--out={home}/link/a", "--out={root}/a"),
        ("'{origin}2/run.py'", "{origin}2/run.py"),
        ("'{origin}/.venv/bin/python'", "{origin}/.venv/bin/python"),
        ("/usr/bin/env", "/usr/bin/env"),
    ],
)
def test_a_path_into_the_working_tree_leads_into_the_copy(tree, tmp_path, word, expected):
    folders = {"origin": tree.origin, "root": tree.root, "home": tmp_path}
    command = paths.in_command(f"printf %s {word.format(**folders)};true", tree)
    assert subprocess.check_output(command, shell=True, text=True) == expected.format(**folders)


def test_a_variable_leads_into_the_copy_unless_that_lacks_the_data(tree):
    given = {"ROOT": tree.origin, "DATA": f"{tree.origin}/data", "LIST": f"/a:{tree.origin}"}
    assert paths.in_variables(given, tree) == given | {"ROOT": tree.root, "LIST": f"/a:{tree.root}"}


@pytest.fixture
def names(monkeypatch):
    monkeypatch.setattr(redaction, "_typed", {})

    def named(*texts):
        redaction.note_secrets(texts)
        return distinct_names(texts, Tree())

    return named


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DB_PASSWORD=hunter python a.py", "DB_PASSWORD=$DB_PASSWORD python a.py"),
        ("env API_KEY='a b' python a.py", "env API_KEY='$API_KEY' python a.py"),
        ("python a.py --hf-token abc1 -n 2", "python a.py --hf-token $HF_TOKEN -n 2"),
        ("python a.py --password=1234", "python a.py --password=$PASSWORD"),
        ("lib.f(password='abc')", "lib.f(password='$PASSWORD')"),
        ("environ['MY_SECRET'] = 'abc'", "environ['MY_SECRET'] = '$MY_SECRET'"),
    ],
)
def test_a_secret_that_is_assigned_is_in_no_name_or_command(names, text, expected):
    assert names(text) == [expected] == [redaction.without_secrets(text)]


@pytest.mark.parametrize(
    "text",
    [
        "OMP_NUM_THREADS=2 MAX_TOKENS=100000 python a.py --max-tokens 50",
        "sorted(xs, key='name', eos_token='</s>')",
        "HF_TOKEN=$HF_TOKEN python a.py",
    ],
)
def test_other_assignments_stay(names, text):
    assert names(text) == [text]


def test_a_typed_secret_is_masked_in_errors_and_two_rows_stay_apart(names):
    assert names("PASSWORD=firstword a", "PASSWORD=otherword a") == [
        "PASSWORD=$PASSWORD a",
        "PASSWORD=$PASSWORD a (2)",
    ]
    assert redaction.redacted("cannot log in with otherword") == "cannot log in with $PASSWORD"


def test_a_secret_that_is_a_plain_word_is_masked_only_where_it_stands_alone(names, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    (name,) = names("testing/test_a.py::test_testing[testing-1]")
    assert name == "testing/test_a.py::test_testing[$AWS_SECRET_ACCESS_KEY-1]"
