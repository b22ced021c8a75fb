"""The workflows' own command lines, run against a local bare remote."""

import html
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import brief
import pytest
import yaml
from support import OTHER, ROOT, SMALL, Project, comparison_of, run_of, timed

from adbench.ci import publish
from adbench.results.store import Store
from adbench.scaffold import workflows
from adbench.system import machine
from adbench.versions.build import make_environment

WORKFLOWS = {
    path.stem: yaml.safe_load(path.read_text()) for path in ROOT.glob(".github/workflows/*.yml")
}


def script(workflow, job):
    return [
        step["run"]
        for step in WORKFLOWS[f"adbench-{workflow}"]["jobs"][job]["steps"]
        if "run" in step and "vars." not in step.get("if", "")
    ]


class Runner(Project):
    """A fresh clone, as each job gets."""

    def __init__(self, remote, folder, python=sys.executable, **variables):
        subprocess.run(
            ["git", "clone", "--quiet", "--no-local", remote, folder / "work"], check=True
        )
        self.root, self.temp = folder / "work", folder
        (command := folder / "adbench").touch(0o755)
        start = shlex.join([str(python), "-P", brief.__file__])
        command.write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        path = os.pathsep.join([str(folder), os.path.dirname(python), os.environ["PATH"]])
        self._variables = os.environ | variables | {"PATH": path, "RUNNER_TEMP": str(folder)}
        self._variables |= {
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
            "ADBENCH_MACHINE": "github-cpu",
        }

    def begin(self, line):
        return subprocess.Popen(["bash", "-ec", line], cwd=self.root, env=self._variables)

    def statuses(self, lines):
        return [self.begin(line).wait() for line in lines]

    def status_in_this_process(self, line):
        """For a command that measures nothing, and would spend most of its time on starting."""
        with mock.patch.dict(os.environ, self._variables):
            command, _, summary = os.path.expandvars(line).partition(" >> ")
            result = self.adbench(*shlex.split(command)[1:])
        for path in shlex.split(summary):
            Path(path).write_text(result.out)
        return result.status

    def report(self, path):
        return json.loads((self.temp / path / "report.json").read_text())


def add_remote(project):
    remote = project.root.parent / "remote.git"
    project.git("clone", "--quiet", "--bare", ".", remote)
    project.git("remote", "add", "origin", remote)
    return remote


def night(project, number, shards=(1, 2), is_quick=False, **variables):
    """Returns the runner that publishes, and its status. A quick night estimates nothing, and only
    measuring has processes of its own."""
    project.git("push", "--quiet", "--force", "--tags", "origin", "main")
    remote = Path(project.git("remote", "get-url", "origin"))
    folder, run = remote.parent / f"night{number}", {"GITHUB_RUN_ID": str(number), **variables}
    runners = [Runner(remote, folder / str(index), SHARD=f"{index}/2", **run) for index in shards]
    fetch, measure, estimate, push = script("nightly", "cpu")
    for line in [fetch, measure, push] if is_quick else [fetch, measure, estimate, push]:
        if is_quick and line != measure:
            assert not any(runner.status_in_this_process(line) for runner in runners)
        else:  # step by step, so that the shards push at once
            jobs = [runner.begin(line) for runner in runners]
            assert [job.wait() for job in jobs] == [0] * len(jobs)
    publisher, lines = Runner(remote, folder / "publish", **run), script("nightly", "publish")
    if is_quick:
        return publisher, list(map(publisher.status_in_this_process, lines))[-1]
    return publisher, publisher.statuses(lines)[-1]


def verdicts(report):
    return {row["name"]: row["verdict"] for row in report["rows"]}


@pytest.mark.slow
def test_three_nights(layers):
    add_remote(layers)
    layers.configure({"baseline": "v1"}).commit()
    layers.git("tag", "v1")
    first, status = night(layers, 1)
    assert (status, list(verdicts(first.report("site")).values())) == (0, ["new"] * 4)

    second_commit = layers.commit()
    second, status = night(layers, 2)
    assert (status, second.report("site")["paired"]) == (0, True)
    assert set(verdicts(second.report("site")).values()) <= {"same", "unsure"}

    planted = layers.slow_down().commit()
    layers.commit()
    third, status = night(layers, 3)
    assert (status, third.report("site")["previous"]["commit"]) == (1, second_commit)
    for found in (verdicts(third.report("site")), verdicts(third.report("site/baseline"))):
        assert (len(found), found[SMALL], found[OTHER] in ("same", "unsure")) == (4, "slower", True)
    summary = html.unescape((third.temp / "summary").read_text())
    assert "2 cases got slower" in summary
    assert re.search(rf"(?s)behind it.*`{planted[:8]}`.*numpy/steps.py:\d+", summary)
    assert "<summary>History</summary>" in (third.temp / "site" / "index.html").read_text()
    (graph,) = third.temp.glob("site/asv/graphs/branch-*/**/*time_dense_2_2_8_2.json")
    assert len(json.loads(graph.read_text())) == 3
    pushed = third.git("ls-tree", "-r", "origin/adbench-results")
    culprits = list(third.root.glob(f"results/comparisons/*-{planted[:8]}.comparison"))
    assert (pushed.count(".comparison"), pushed.count(".estimate")) == (10 + len(culprits), 6)

    fourth, status = night(layers, 4, shards=[2])
    assert (status, fourth.report("site")["missing_shards"]) == (3, ["1/2"])


@pytest.mark.slow
def test_a_fortnight_reports_each_slowdown_once_and_at_its_commit(project, tmp_path, monkeypatch):
    """Width 2 and 3 are measured every night, each by its own shard, and 4 on Sundays alone."""
    monkeypatch.setattr(publish, "_asv_site", lambda config, history, target: target)  # it is slow
    suites = "".join(
        f"class S{n}(Suite):\n    matrix = {matrix!r}\n"
        f"    workloads = [Call('width{n}', lambda: lambda: lib.work({n}))]\n"
        for n, matrix in [(2, "core"), (3, "core"), (4, "full")]
    )
    project.write("suites/mine.py", f"import lib\nfrom adbench import Call, Suite\n{suites}")
    last = "    return numpy.ones(width).sum()\n"
    project.write("lib.py", f"import numpy\ndef work(width):\n{last}").commit()
    add_remote(project)
    make_environment(sys.executable, older := tmp_path / "older")
    python = older / "bin" / "python"
    pins = [f"numpy!={version('numpy')}", f"scipy=={version('scipy')}", "--only-binary=:all:"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *pins], check=True)
    ask = [python, "-c", "import numpy; print(numpy.__version__, end='')"]
    other = subprocess.check_output(ask, text=True)
    shards = {3: [1], 5: [], 6: [], 12: [2]}  # one has failed, or there is no runner
    plants = {2: (4, 20_000), 3: (3, 20_000), 5: (2, 20_000), 9: (3, 400_000), 12: (2, 400_000)}
    planted, reported, upgrades = {}, {}, []
    for number in range(1, 15):
        if number == 9:  # the commit of night 8 is rewritten
            project.git("reset", "--quiet", "--hard", "HEAD~1")
        if number in plants:
            width, terms = plants[number]
            project.edit("lib.py", last, f"    width == {width} and sum(range({terms}))\n{last}")
            planted[project.commit(f"Slow {number}")[:8]] = 1
        project.commit(f"Day {number}")
        variables = {"ADBENCH_MATRIX": "core" if number % 7 else "full"}
        variables |= {"python": python} if number < 11 else {}
        own = shards.get(number, [1, 2])
        publisher, status = night(project, number, own, is_quick=True, **variables)
        assert (status == 3) == (number in shards)
        summary = (publisher.temp / "summary").read_text()
        for commit in re.findall(r"(?m)^- `(\w{8})` `", summary.partition("behind it")[2]):
            reported[commit] = reported.get(commit, 0) + 1
        upgrades += [number] * (f"numpy: {other} before" in summary)
        for measured in Store(publisher.root / "results").comparisons() if number == 11 else ():
            if measured.environments:  # its command works although that night's folders are gone
                assert f"--base-with numpy=={other} --head-with numpy==" in measured.command
                again = publisher.json(*shlex.split(measured.command)[1:], "-k", "width2")
                assert f"numpy: {other} before" in again.report["differences"][0]
                break
    assert (reported, upgrades) == (planted, [11, 14])


@pytest.mark.slow
def test_libraries_that_cannot_be_installed_cost_only_their_own_rows(layers):
    layers.edit("suites/layers.py", "(2, 3)", "(2,)").commit()
    earlier = comparison_of({}, selection="night 0 previous k")
    figures = {SMALL: timed(1, context={"numpy": "0.0.1"})}
    head = run_of(layers.git("rev-parse", "HEAD"), figures, machine=machine.describe())
    Store(layers.root / "results").save_comparison(replace(earlier, head=head))
    assert layers.adbench("ci", "nightly", "--night", "1", "-k", "forward").status == 0
    result = layers.adbench("ci", "publish", "--night", "1", "--gate")
    assert (result.status, "cannot be installed" in result.out) == (4, True)
    assert json.loads((layers.root / "site/report.json").read_text())["rows"][0]["compared"]


def test_many_shards_pushing_at_once_lose_nothing(project, tmp_path):
    project.commit()
    remote = add_remote(project)
    runners = [Runner(remote, tmp_path / str(index)) for index in range(5)]
    for runner in runners:
        Store(runner.root / "results").save_comparison(comparison_of({SMALL: 1}))
    assert [job.wait() for job in [runner.begin("adbench ci push") for runner in runners]] == [
        0
    ] * 5
    assert runners[0].adbench("ci", "fetch").status == 0
    assert len(Store(runners[0].root / "results").comparisons()) == 5
    assert runners[0].adbench("ci", "push", "--branch", "main").refused("more than results")


@pytest.mark.slow
def test_a_night_after_a_rewritten_history_fails_and_the_next_recovers(layers):
    layers.edit("suites/layers.py", "(2, 3)", "(2,)").commit()
    gone = replace(comparison_of({SMALL: 1}), selection="night 0 previous k")
    gone = replace(gone, head=replace(gone.head, machine=machine.describe()))
    Store(layers.root / "results").save_comparison(gone)
    results = []
    for number in (1, 2):
        layers.adbench("ci", "nightly", "--night", number, "-k", "forward")
        results.append(layers.adbench("ci", "publish", "--night", number, "--gate"))
    assert [result.status for result in results] == [4, 0]
    assert "history was rewritten" in results[0].out


@pytest.mark.slow
def test_an_accepted_change_between_two_nights_is_in_the_history(layers):
    layers.edit("suites/layers.py", "(2, 3)", "(2,)").commit()
    layers.adbench("ci", "nightly", "--night", 1, "-k", "forward")
    accepting = layers.slow_down().commit("Slow\n\nBenchmark-accept: forward")
    layers.commit()
    layers.adbench("ci", "nightly", "--night", 2, "-k", "forward")
    result = layers.adbench("ci", "publish", "--night", 2, "--gate")
    report = json.loads((layers.root / "site/report.json").read_text())
    assert (result.status, report["open"], report["steps"][0]["commit"]) == (0, [], accepting)
    assert "accepted change" in result.out


def test_the_sunday_job_passes_where_there_is_nothing_to_rank(project, tmp_path):
    suite = "from adbench import Call, Suite\nclass S(Suite):\n    workloads = [Call('c', list)]\n"
    project.write("suites/mine.py", suite).commit()
    assert Runner(project.root, tmp_path / "job").statuses(script("nightly", "rank")) == [0, 0]


def test_a_night_of_which_nothing_arrived_is_not_green(layers):
    assert layers.adbench("ci", "publish", "--night", "7").status == 3


@pytest.mark.slow
@pytest.mark.parametrize(("gate", "status"), [("", 0), ("yes", 1)])
def test_a_pull_request_begun_before_adbench_was_added(tmp_path, gate, status):
    project = Project(tmp_path / "project")
    project.write("lib.py", "def work():\n    return sum(range(100))\n").commit()
    project.git("switch", "--quiet", "--create", "old")
    head = project.edit("lib.py", "return", "sum(range(30_000))\n    return").commit()
    project.git("switch", "--quiet", "main")
    assert project.adbench("init", "--ci").status == 0
    suite = "from adbench import Call, Suite\nimport lib\nclass S(Suite):\n"
    project.write("suites/example.py", suite + "    workloads = [Call('w', lambda: lib.work)]\n")
    base = project.commit()
    # With no `ref`, actions/checkout gives a pull request's merge commit.
    assert "ref" not in WORKFLOWS["adbench-pull-request"]["jobs"]["compare"]["steps"][0]["with"]
    project.git("merge", "--quiet", "--no-edit", "old")
    runner = Runner(project.root, tmp_path / "job", BASE=base, HEAD=head, GATE=gate)
    assert (runner.root / ".github/actions/adbench/action.yml").exists()
    assert runner.statuses(script("pull-request", "compare")[:1]) == [status]
    assert (runner.temp / "summary").read_text().startswith("### 1 case got slower.")
    assert runner.report("report")["current"]["commit"] == head


def test_code_from_a_pull_request_never_meets_a_write_token_or_a_shell_line():
    for workflow in WORKFLOWS.values():
        triggers, text = workflow[True], yaml.dump(workflow)  # YAML reads the key `on` as true
        steps = [step for job in workflow["jobs"].values() for step in job["steps"]]
        assert not any("${{" in step.get("run", "") for step in steps)
        assert "pull_request_target" not in triggers
        if "pull_request" in triggers:
            assert not re.search(r"\bwrite\b|secrets\.", text)
        else:
            assert not any("ref" in step.get("with", {}) for step in steps)


def test_pages_are_deployed_only_when_asked_for():
    for job in WORKFLOWS["adbench-nightly"]["jobs"].values():
        for step in job["steps"]:
            asks = "ADBENCH_PAGES" in job.get("if", "") + step.get("if", "")
            assert asks == ("pages" in step.get("uses", ""))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_workflows_of_an_earlier_release_are_updated_with_their_edits(project, newline):
    def earlier(name, current=workflows.template):
        text = re.sub(r"template \d+", "template 1", current(name))
        return text.replace("upload-artifact@v7", "upload-artifact@v4")

    with mock.patch.object(workflows, "template", earlier):
        project.adbench("init", "--ci", "--source", "https://example.org/a")
    folder = project.root / ".github" / "workflows"
    edits = {
        "adbench-nightly.yml": ("[1, 2, 3, 4]", "[1, 2]"),
        "adbench-pull-request.yml": ("upload-artifact@v4", "upload-artifact@abcdef"),
    }
    for name, edit in edits.items():
        (folder / name).write_text(text := (folder / name).read_text(), newline=newline)
        project.commit()
        (folder / name).write_text(text.replace(*edit), newline=newline)
    assert "--update" in project.adbench("init", "--ci").err
    assert "settle" in project.adbench("init", "--ci", "--update").err
    nightly = (folder / "adbench-nightly.yml").read_bytes().decode()
    assert f"[1, 2]{newline}" in nightly and "@v7" in nightly and "template 1" not in nightly
    assert "@abcdef" in (folder / "adbench-pull-request.yml").read_text()
    assert "<<<<<<<" in (folder / "adbench-pull-request.merge").read_text()
    assert "example.org/a" in (project.root / ".github/actions/adbench/action.yml").read_text()


def test_an_update_keeps_the_flags_and_never_guesses_which_lines_are_the_users(project):
    project.write("bench/test_a.py", "def test_a(benchmark): benchmark(list)\n")
    text = (ROOT / "tests/fixtures/release-579819e/adbench-nightly.yml").read_text()
    text = re.sub("adbench (ci nightly|list)", r"\g<0> --pytest bench", text)
    project.write(".github/workflows/adbench-nightly.yml", text).commit()
    assert "cannot be told apart" in project.adbench("init", "--update").err
    nightly = project.root / ".github/workflows/adbench-nightly.yml"
    assert nightly.read_text() == text
    assert "adbench ci nightly --pytest bench" in nightly.with_suffix(".merge").read_text()
