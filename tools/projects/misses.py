"""Looks for cases that `--affected` misses, by seeded edits that make the edited code fail.

Run it in a clone of a project, with a Python that can import the project's dependencies:

    python -m tools.projects.misses --source src/attr --pytest bench --edits 100
    python -m tools.projects.misses --source src/packaging --asv benchmarks --edits 100

The suite is run once after each edit, without adbench. A case that then fails must be listed by
`adbench list --affected`. Three edits in four are put where coverage.py saw the suite run.
"""

import argparse
import ast
import json
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from adbench.system.git import git
from tools.common import ADBENCH
from tools.projects.breakages import KINDS, sites

# Prints a line for each asv benchmark, as pytest does for a test.
ASV_ONCE = """
import os, sys
from asv_runner.discovery import disc_benchmarks
for benchmark in disc_benchmarks(sys.argv[1]):
    try:
        benchmark.set_param_idx(0)
        benchmark.do_setup()
        benchmark.func(*benchmark._build_params())
        print("PASSED", benchmark.name)
    except Exception:
        print("FAILED", benchmark.name)
"""


def python(repo: Path, *words: str) -> str:
    paths = os.pathsep.join([str(repo / "src"), str(repo)])
    variables = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *words]
    try:
        done = subprocess.run(
            command, cwd=repo, env=variables, capture_output=True, text=True, timeout=60
        )
    except subprocess.TimeoutExpired:
        return ""
    return done.stdout


def outcomes(repo: Path, words: list[str]) -> dict[str, bool]:
    """Whether each case passes."""
    found = re.findall(r"(?m)^(PASSED|FAILED|ERROR) (.+?)(?: - .*)?$", python(repo, *words))
    return {name: state == "PASSED" for state, name in found}


def covered(repo: Path, words: list[str], source: str) -> dict[str, set[int]]:
    data = ["--rcfile=/dev/null", "--data-file=.git/coverage"]
    python(repo, "-m", "coverage", "run", *data, f"--source={source}", *words)
    report = json.loads(python(repo, "-m", "coverage", "json", *data, "-q", "-o", "-"))
    return {name: set(own["executed_lines"]) for name, own in sorted(report["files"].items())}


def edit(repo: Path, ran: dict[str, set[int]], kind: str, draw: random.Random) -> str:
    """Makes one edit, and says where."""
    trees = {name: ast.parse((repo / name).read_bytes()) for name in ran}
    every = [(name, s) for name, tree in trees.items() for s in sites(tree) if KINDS[kind].fits(s)]

    def has_run(name: str, node: ast.stmt) -> bool:
        last = node.body[-1] if isinstance(node, ast.FunctionDef) else node
        return last.lineno in ran[name]

    busy = [(name, site) for name, site in every if has_run(name, site.node)]
    name, site = draw.choice(busy if busy and draw.random() < 0.75 else every)
    KINDS[kind].apply(site, trees[name], draw)
    (repo / name).write_text(ast.unparse(trees[name]))
    return f"{name}:{site.node.lineno}"


def study(repo: Path, options: argparse.Namespace) -> None:
    if options.asv:
        (repo / ".git" / "once.py").write_text(ASV_ONCE)
        once, flags = [".git/once.py", options.asv], ["--asv"]
    else:
        once = ["-m", "pytest", options.pytest, "-rA", "--tb=no", "--benchmark-disable"]
        once += ["-p", "no:cacheprovider", *shlex.split(options.pytest_args)]
        flags = ["--pytest", options.pytest, f"--pytest-args={options.pytest_args}"]

    def affected(*revisions: str) -> set[str]:
        command = [*ADBENCH, "list", "--affected", *revisions, *flags, "--no-build"]
        listed = subprocess.run(command, cwd=repo, capture_output=True, text=True).stdout
        return {n.partition("(")[0] if options.asv else n for n in listed.splitlines()}

    before, ran = outcomes(repo, once), covered(repo, once, options.source)
    cases, draw = {name for name, passed in before.items() if passed}, random.Random(options.seed)
    affected("HEAD", "HEAD")  # warms the cache
    total, kinds, attempts = Counter[str](), Counter[str](), 0
    while kinds.total() < options.edits:
        kind, attempts = list(KINDS)[attempts % len(KINDS)], attempts + 1
        place, after = edit(repo, ran, kind, draw), outcomes(repo, once)
        if after.keys() == before.keys():  # else the suite cannot be imported, which nobody misses
            broken, timed = {name for name in cases if not after[name]}, affected("HEAD") & cases
            kinds[kind] += 1
            total.update(rows=len(cases), broken=len(broken), missed=len(broken - timed))
            total.update(needless=len(timed - broken), telling=bool(broken))
            missed = f", MISSED {sorted(broken - timed)}" * bool(broken - timed)
            print(f"{kind}, {place}: {len(broken)} fail, {len(timed)} timed{missed}", flush=True)
        git(repo, "checkout", "--quiet", ".")
    print(
        f"{kinds.total()} edits of {len(kinds)} kinds, of which {total['telling']} broke a case. "
        f"{total['missed']} of {total['broken']} broken cases were missed. "
        f"{total['needless']} of the other {total['rows'] - total['broken']} were timed too."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--source", required=True, help="the folder in which to edit")
    suite = parser.add_mutually_exclusive_group(required=True)
    suite.add_argument("--pytest", help="a path")
    suite.add_argument("--asv", help="the folder of its benchmarks, which have no parameters")
    parser.add_argument("--pytest-args", default="")
    parser.add_argument("--edits", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        git(Path.cwd(), "clone", "--quiet", "--shared", ".", folder)
        study(Path(folder), options)


if __name__ == "__main__":
    main()
