"""Wrong usage, configuration and input: one line, and exit status 2."""

import subprocess
import sys

import pytest
from support import NUMPY_SUITE, Project, adbench

from adbench import config
from adbench.engine import devices


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["compare", "nonsense"], ["'nonsense' is not a revision"]),
        (["compare", "--", "--all"], ["is not a revision"]),
        (["report", "nonsense"], ["'nonsense' is not a revision"]),
        (["report", "gone.json"], ["gone.json does not exist"]),
        (["report"], ["no results for", "adbench compare"]),
        (["report", "--results", "nowhere"], ["nowhere does not exist"]),
        (["compare"], ["no parent", "adbench compare HEAD HEAD"]),
        (["list", "-k", "Dnese"], ["selects no case", "Dense(2 => 2)"]),
        (["list", "--matrix", "smoke"], ["no such case in the smoke matrix"]),
        (["list", "--shard", "0/2"], ["--shard", "from 1"]),
        (["list", "--backend", "tensorflow"], ["--backend", "torch.eager"]),
        (["list", "--threads", "4096"], ["--threads", "usable here"]),
        (["compare", "--threshold", "5"], ["--threshold", "5% or 0.05"]),
        (["compare", "--budget", "soon"], ["--budget", "10m"]),
        (["compare", "--base-python", "/no/python"], ["no Python at /no/python"]),
        (["bisect", "HEAD", "HEAD"], ["not an ancestor"]),
        (["frobnicate"], ["frobnicate", "--help"]),
    ],
)
def test_bad_arguments(layers, arguments, words):
    result = layers.adbench(*arguments)
    assert result.refused(*words), result


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"repo": ', ["asv.conf.json", "JSON"]),
        ("[]", ["one JSON object"]),
        ('{"adbench": {"treshold": 0.1}}', ["treshold", "use threshold"]),
        ('{"adbench": {"threshold": "lots"}}', ['"threshold"', "5%"]),
        ('{"adbench": {"thresholds": {"vgg": -1}}}', ['"thresholds"']),
        ('{"adbench": {"gate": ["speed"]}}', ['"gate"', "memory"]),
        ('{"adbench": 3}', ['"adbench" must be an object']),
        ('{"results_dir": 3}', ['"results_dir" must be text']),
    ],
)
def test_bad_configuration(layers, text, words):
    result = layers.write("asv.conf.json", text).adbench("list")
    assert result.refused(*words), result


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        ("1 / 0", ["ZeroDivisionError", "suites/layers.py:7"]),
        ("def (", ["SyntaxError", "suites/layers.py:7"]),
        ("Workload(Dense(2, 2), (8, 3))", ["not (8, 3)", "suites/layers.py:7"]),
        ("class B(Suite): backends = 'jax.jit'", ["B.backends", "suites/layers.py:7"]),
        ("class Again(Layers): pass", ["two cases are named", "layers.py:4", "layers.py:7"]),
    ],
)
def test_an_error_in_a_suite_names_the_file_and_line(layers, last_line, words):
    result = layers.write("suites/layers.py", NUMPY_SUITE + last_line).adbench("list")
    assert result.refused(*words), result


def test_no_configuration_and_no_repository():
    assert adbench("run").refused("adbench init")
    assert adbench("list").refused("not in a git repository", "git init")
    assert adbench("init").refused("not in a git repository", "git init")


def test_a_repository_with_no_commits(project):
    assert project.adbench("compare").refused("no commits yet")


def test_a_shallow_clone(layers, tmp_path):
    layers.commit()
    layers.git("clone", "--depth=1", layers.root.as_uri(), tmp_path / "shallow")
    for arguments in ([], ["HEAD~1"]):
        assert Project(tmp_path / "shallow").adbench("compare", *arguments).refused("--unshallow")


@pytest.mark.slow
@pytest.mark.skipif(devices.has_driver(), reason="this machine has an NVIDIA driver")
def test_asking_for_cuda_without_a_gpu_names_the_cause_for_each_framework(layers):
    layers.edit("suites/layers.py", '"numpy"', '"torch.eager", "jax.jit"')
    result = layers.adbench("run", "--device", "cuda")
    assert result.refused("for jax, there is no NVIDIA driver", "for torch, there is no"), result
    listed = layers.adbench("list")
    assert "/cuda/" not in listed.out
    assert listed.err == ""


def test_settings_may_have_comments_and_overrides(tmp_path):
    path = tmp_path / "asv.conf.json"
    path.write_text(
        '\ufeff{ // why\n "adbench": {"threshold": "2%", "thresholds": {"vgg*16": 0.1}},}'
    )
    thresholds = config.load(path).thresholds
    assert (thresholds.of("Dense/cpu"), thresholds.of("vgg16/cpu")) == (0.02, 0.1)


def test_durations():
    assert [config.duration(text) for text in ("90", "90s", "10m", "1h30m")] == [90, 90, 600, 5400]


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("terminal", "\nmine "),
        ("markdown", "| `mine` |"),
        ("html", ">mine</code>"),
        ("json", '"schema": 1'),
        ("csv", "\nmine,seconds,"),
        ("github-action-benchmark", '"value": 2.0'),
    ],
)
def test_every_format_can_be_asked_for(tmp_path, form, words):
    (tmp_path / "a.json").write_text('[{"name": "mine", "unit": "s", "value": 2}]')
    result = adbench("report", "a.json", "a.json", "--format", form)
    assert (result.status, words in result.out) == (0, True)


def test_help_and_reporting_import_nothing_that_measures(tmp_path):
    (tmp_path / "a.json").write_text('[{"name": "a", "unit": "ns", "value": 1}]')
    script = (
        "import sys; from adbench.cli import invoke; invoke(['--help']);"
        "assert 'numpy' not in sys.modules; assert invoke(['report', 'a.json', 'a.json']) == 0;"
        "assert not {'torch', 'jax', 'asv', 'adbench.workloads'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
