"""Scratch repositories, and made-up results."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from adbench.cli import invoke
from adbench.model.results import Comparison, Figure, Pair, Run, new_id
from adbench.system.git import git

ROOT = Path(__file__).resolve().parent.parent
RELEASED = ROOT / "tests" / "fixtures" / "release-0135c4e"
MACHINE = {"machine": "box", "cpu": "Model A"}

NUMPY_SUITE = """
from adbench import Dense, Suite, Workload

class Layers(Suite):
    backends = ["numpy"]
    workloads = [Workload(Dense(n, n), (8, n)) for n in (2, 3)]
"""
SMALL, OTHER = (f"Dense({n} => {n})/cpu/forward/numpy/(8, {n})" for n in (2, 3))


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def report(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        return {row["name"]: row for row in self.report["rows"]}

    @property
    def verdicts(self):
        return {name: row["verdict"] for name, row in self.rows.items()}

    def refused(self, *words):
        """Whether this is exit status 2 with one line that has these words."""
        errors = [
            line for line in self.err.splitlines() if "left out" not in line or "adbench:" in line
        ]
        return self.status == 2 and len(errors) == 1 and all(word in errors[0] for word in words)


def adbench(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = invoke([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        return git(self.root, *map(str, arguments))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return self

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))
        return self

    def commit(self, message="Change something"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def configure(self, adbench=None, **settings):
        # The threshold is so wide that noise decides no test. Planted effects are wider still.
        base = json.loads((ROOT / "asv.conf.json").read_text()) | {"project": "mylib"}
        own = {"adbench": {"threshold": "100%", **(adbench or {})}}
        self.write("asv.conf.json", json.dumps(base | settings | own))
        self.write(".gitignore", "/results/\n/reports/\n/.asv/\n__pycache__/\n")
        return self.write("suites/__init__.py", "")

    def copy_layers(self):
        """With its bytecode, since asv imports this copy in each of its processes."""
        shutil.copytree(ROOT / "adbench", self.root / "adbench")
        self.configure().write("suites/layers.py", NUMPY_SUITE).commit("Start")
        return self

    def plant(self, statement, width=2):
        """Has the forward pass of the NumPy Dense layer of this width run a statement."""
        line = "        y = x @ weight.T\n"
        planted = f"        if len(bias) == {width}:\n            {statement}\n"
        return self.edit("adbench/backends/numpy/steps.py", line, planted + line)

    def slow_down(self, width=2):
        return self.plant("sum(range(20_000))", width)

    def adbench(self, *arguments):
        with contextlib.chdir(self.root):
            return adbench(*arguments)

    def json(self, *arguments):
        return self.adbench(*arguments, "--format", "json")

    def start(self, *arguments):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [sys.executable, "-P", ROOT / "tests" / "brief.py", *arguments],
            cwd=self.root,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )

    def asv(self, *arguments, python=sys.executable):
        done = subprocess.run(
            [python, "-P", ROOT / "tests" / "brief.py", "asv", *arguments],
            cwd=self.root,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        return Result(done.returncode, done.stdout, done.stderr)


def torch_suite(*factories, passes=("forward",)):
    """A suite with one eager model for each of these functions of `mylib`."""
    return f"""
    from adbench import Custom, Suite, Workload

    def factory(name):
        def build():
            import mylib
            return getattr(mylib, name)
        return build

    class Mine(Suite):
        backends = ["torch.eager"]
        passes = {list(passes)}
        workloads = [Workload(Custom(name, torch=factory(name)), (4, 4)) for name in {factories}]
    """


def call_suite(*functions):
    """The same with no framework, which would take seconds to import in each fork server."""
    return f"""
    from adbench import Call, Suite

    def factory(name):
        def build():
            import mylib
            return lambda function=getattr(mylib, name): function(1)
        return build

    class Mine(Suite):
        workloads = [Call(name, factory(name)) for name in {functions}]
    """


def called(function):
    return f"{function}/cpu/call/python/()"


def eager(model, pass_="forward"):
    return f"{model}/cpu/{pass_}/torch.eager/(4, 4)"


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def timed(seconds, **fields):
    samples = tuple(seconds * factor for factor in (0.99, 0.995, 1, 1.005, 1.01))
    return Figure(
        seconds, **{"samples": samples, "version": "v", "benchmark": "s.S.time_it"} | fields
    )


def run_of(commit, figures, **fields):
    fields = {"machine": MACHINE, "environment": "adbench-py3.11"} | fields
    return Run(commit=commit, figures=figures, **fields)


def comparison_of(ratios, base="a" * 40, head="b" * 40, **fields):
    """Four tight pairs for each case, around the ratio given for it."""
    rng = np.random.default_rng(0)

    def side(seconds):
        return tuple((seconds * np.exp(rng.normal(0, 0.003, 10))).tolist())

    pairs = {
        name: [Pair(side(1e-3), side(1e-3 * r)) for _ in range(4)] for name, r in ratios.items()
    }
    sides = (
        run_of(base, {name: timed(1e-3) for name in ratios}),
        run_of(head, {name: timed(1e-3 * ratio) for name, ratio in ratios.items()}),
    )
    fields = {"family": len(ratios), "command": "adbench compare"} | fields
    return Comparison(new_id(), *sides, pairs=pairs, **fields)


def case(model="m", backend="torch.eager", pass_="forward", device="cpu", shape="(8, 2)"):
    return f"{model}/{device}/{pass_}/{backend}/{shape}"


LIKELY_NAMES = [
    *("report.md", "report.json", "report.html", "report-2.md", "index.html", ".adbench-files"),
    *("benchmarks.json", ".lock", "lock", "box/machine.json", "comparisons/notes.txt"),
    *("scratch/run/model.pt", "scratch/command-12345678/lock", "scratch/.DS_Store", "jax/setup.py"),
    *("builds/app/main.o", "builds/0123456789abcdef/x", "inductor/a", "reach/a", "asv/index.html"),
    *("adbench-cache/jax/notes", "adbench-cache/scratch/command-12345678/x", "unfinished/todo"),
]


def scatter(folder, rng):
    """Files of a user's, under names that adbench uses too. Returns their contents."""
    for name in rng.sample(LIKELY_NAMES, rng.randrange(6, len(LIKELY_NAMES))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(rng.choice(['{"mine": 1}', "### Findings", "[1]", "", "{"]))
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def changed(before):
    return [p for p, contents in before.items() if not p.is_file() or p.read_bytes() != contents]
