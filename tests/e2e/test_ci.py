"""The workflows' own command lines, run against a local bare remote."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from support import OTHER, ROOT, SMALL, Project, comparison_of, run_of, timed

from adbench.ci.nightly import changed_libraries
from adbench.results.store import Store

WORKFLOWS = {
    path.stem: yaml.safe_load(path.read_text()) for path in ROOT.glob(".github/workflows/*.yml")
}


def script(workflow, job):
    return [
        step["run"]
        for step in WORKFLOWS[f"adbench-{workflow}"]["jobs"][job]["steps"]
        if "run" in step
    ]


class Runner(Project):
    """A fresh clone, as each job gets."""

    def __init__(self, remote, folder, **variables):
        subprocess.run(["git", "clone", "--quiet", remote, folder / "work"], check=True)
        self.root, self.temp = folder / "work", folder
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self._variables = os.environ | variables | {"PATH": path, "RUNNER_TEMP": str(folder)}
        self._variables |= {
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
            "ADBENCH_MACHINE": "github-cpu",
        }

    def begin(self, line):
        return subprocess.Popen(["bash", "-ec", line], cwd=self.root, env=self._variables)

    def statuses(self, lines):
        return [self.begin(line).wait() for line in lines]

    def report(self, path):
        return json.loads((self.temp / path / "report.json").read_text())


@pytest.fixture
def remote(layers, tmp_path):
    layers.git("clone", "--quiet", "--bare", ".", tmp_path / "remote.git")
    layers.git("remote", "add", "origin", tmp_path / "remote.git")
    return tmp_path / "remote.git"


def night(layers, remote, number, shards=(1, 2)):
    layers.git("push", "--quiet", "--tags", "origin", "main")
    folder, run = remote.parent / f"night{number}", {"GITHUB_RUN_ID": str(number)}
    runners = [Runner(remote, folder / str(index), SHARD=f"{index}/2", **run) for index in shards]
    for line in script("nightly", "cpu"):  # step by step, so that the shards push at once
        assert [job.wait() for job in [runner.begin(line) for runner in runners]] == [0] * len(
            shards
        )
    publisher = Runner(remote, folder / "publish", **run)
    return publisher, publisher.statuses(script("nightly", "publish"))[-1]


def verdicts(report):
    return {row["name"]: row["verdict"] for row in report["rows"]}


@pytest.mark.slow
def test_three_nights(layers, remote):
    layers.configure({"baseline": "v1"}).commit()
    layers.git("tag", "v1")
    first, status = night(layers, remote, 1)
    assert (status, list(verdicts(first.report("site")).values())) == (0, ["new"] * 4)

    second_commit = layers.commit()
    second, status = night(layers, remote, 2)
    assert (status, second.report("site")["paired"]) == (0, True)
    assert set(verdicts(second.report("site")).values()) <= {"same", "unsure"}

    layers.slow_down().commit()
    layers.commit()
    third, status = night(layers, remote, 3)
    assert (status, third.report("site")["previous"]["commit"]) == (1, second_commit)
    for found in (verdicts(third.report("site")), verdicts(third.report("site/baseline"))):
        assert (len(found), found[SMALL], found[OTHER] in ("same", "unsure")) == (4, "slower", True)
    assert "2 cases got slower" in (third.temp / "summary").read_text()
    assert "<h2>History</h2>" in (third.temp / "site" / "index.html").read_text()
    (graph,) = third.temp.glob("site/asv/graphs/branch-*/**/*time_dense_2_2_8_2.json")
    assert len(json.loads(graph.read_text())) == 3
    assert len(third.git("ls-tree", "-r", "origin/adbench-results").splitlines()) == 2 + 4 + 4

    fourth, status = night(layers, remote, 4, shards=[2])
    assert (status, fourth.report("site")["missing_shards"]) == (3, ["1/2"])


@pytest.mark.slow
def test_a_night_with_other_libraries_pairs_the_environments(layers, remote):
    earlier = comparison_of(
        {SMALL: 1}, head=layers.git("rev-parse", "HEAD"), selection="night 0 previous "
    )
    head = run_of(
        earlier.head.commit,
        {SMALL: timed(1, context={"numpy": "2.2.6"})},
        machine={"machine": "github-cpu"},
    )
    Store(layers.root / "results").save_comparison(replace(earlier, head=head))
    assert layers.adbench("ci", "push").status == 0
    publisher, status = night(layers, remote, 1)
    report = publisher.report("site/environment")
    assert (status, len(report["rows"]), report["paired"]) == (0, 4, True)
    assert report["differences"][0].startswith("numpy: 2.2.6 before")


def test_only_libraries_that_changed_on_this_machine_count():
    def run(machine, **context):
        return run_of("a", {SMALL: timed(1, context=context)}, machine={"machine": machine})

    earlier = [
        replace(comparison_of({}), head=head)
        for head in (run("cpu", torch="1", jax="1"), run("cpu", torch="2"), run("gpu", jax="9"))
    ]
    assert changed_libraries(earlier, run("cpu", torch="3", jax="1", flax="5")) == {"torch": "2"}


def test_many_shards_pushing_at_once_lose_nothing(remote, tmp_path):
    runners = [Runner(remote, tmp_path / str(index)) for index in range(5)]
    for runner in runners:
        Store(runner.root / "results").save_comparison(comparison_of({SMALL: 1}))
    assert [job.wait() for job in [runner.begin("adbench ci push") for runner in runners]] == [
        0
    ] * 5
    assert runners[0].adbench("ci", "fetch").status == 0
    assert len(Store(runners[0].root / "results").comparisons()) == 5
    assert runners[0].adbench("ci", "push", "--branch", "main").refused("more than results")


def test_a_night_of_which_nothing_arrived_is_not_green(layers):
    assert layers.adbench("ci", "publish", "--night", "7").status == 3


@pytest.mark.parametrize(("gate", "status"), [("", 0), ("yes", 1)])
def test_a_pull_request(layers, remote, tmp_path, gate, status):
    base = layers.git("rev-parse", "HEAD")
    layers.edit("suites/layers.py", "(2, 3)", "(2,)").slow_down().commit()
    layers.git("push", "--quiet", "origin", "main")
    runner = Runner(remote, tmp_path / "job", BASE=base, GATE=gate)
    assert runner.statuses(script("pull-request", "compare")) == [status]
    assert (runner.temp / "summary").read_text().startswith("### 2 cases got slower.")
    assert (runner.temp / "report" / "report.html").exists()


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
