"""What `adbench compare` finds in public libraries with nothing written, from their unit tests.

    python -m tools.projects.no_benchmarks tuning FOLDER [-k HASH]
    python -m tools.projects.no_benchmarks fresh FOLDER [-k HASH]
    python -m tools.projects.no_benchmarks models FOLDER [-k HASH]
    python -m tools.projects.no_benchmarks rows FOLDER [-k HASH]
    python -m tools.projects.no_benchmarks consecutive CLONE --count 25
    python -m tools.projects.no_benchmarks large CLONE --count 500

The first three take commits that claim a speed-up, and `consecutive` a library's last commits.
`large` makes one commit that adds a harmless statement to so many functions.
`rows` times nothing: it lists the rows of all three sets, and the changes that get none.
FOLDER holds the clones that real_commits.py names, whose dependencies this Python must have. Each
commit starts with an empty cache. The reference is timeit on a call that a model wrote.
"""

import argparse
import ast
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from json import loads
from pathlib import Path
from typing import Any

from adbench.commands import detection
from adbench.model.specs import Existing
from adbench.system.git import Repo, git
from adbench.versions.tests import is_product
from tools.common import ADBENCH
from tools.common import commit as commit_all
from tools.explanations.named_edits import is_right
from tools.explanations.real_commits import COMMITS, FRESH, OF_MODELS, Commit

SETS = {"tuning": COMMITS, "fresh": FRESH, "models": OF_MODELS}
LARGE = 1.3
LOOP = """
import timeit
{setup}
timer = timeit.Timer(lambda: getattr(y := ({call}), "block_until_ready", lambda: y)())
timer.timeit(1)
number = timer.autorange()[0]
print(min(timer.repeat(3, number)) / number)
"""


def copy(clone: Path, folder: str) -> None:
    """With what installing it has built in place."""
    git(clone, "clone", "--quiet", "--shared", "--no-checkout", ".", folder)
    for name in Repo(clone).ignored("*.so", "*_version.py"):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clone / name, Path(folder, name))


def run(clone: Path, commit: str, *command: str) -> tuple[subprocess.CompletedProcess[str], float]:
    """A library that also has benchmarks must be told to use its tests."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        copy(clone, folder)
        git(Path(folder), "checkout", "--quiet", commit)
        flags = detection.flags(Existing(tests=tuple(detection.unit_tests(Repo(Path(folder))))))
        started = time.monotonic()
        done = subprocess.run(
            [*ADBENCH, *command, *flags],
            cwd=folder,
            env=os.environ | {"ADBENCH_CACHE": cache},
            capture_output=True,
            text=True,
        )
        return done, time.monotonic() - started


def compared(clone: Path, commit: str, *flags: str) -> tuple[dict[str, Any], int, float]:
    done, seconds = run(clone, commit, "compare", "--gate", "--format=json", *flags)
    report = loads(done.stdout or '{"rows": [], "untimed": {}}')
    if not done.stdout:
        print(f"    {done.stderr.strip()[-300:]}")
    return report, done.returncode, seconds


def by_hand(clone: Path, commit: Commit) -> float:
    """NaN for a commit that cannot run with the packages that are installed."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        copy(clone, folder)
        for revision in (f"{commit.hash}~1", commit.hash):
            git(Path(folder), "checkout", "--quiet", revision)
            variables = {"PYTHONPATH": f"{folder}/src:{folder}", "OMP_NUM_THREADS": "1"}
            command = [sys.executable, "-B", "-c", LOOP.format(**commit._asdict())]
            done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE)
            times.append(math.nan if done.returncode else float(done.stdout))
    return times[1] / times[0]


def show(report: dict[str, Any], only_changed: bool) -> None:
    for row in report["rows"]:
        if row["verdict"] != "same" or row["answer"] == "differs" or not only_changed:
            edit = row["why"][0]["edit"] if row["why"] else ""
            told = row["name"], edit or "", row["answer"] or "", row["reason"] or ""
            print(f"    {row['verdict']} {row['ratio'] or 0:.2f}", *told)
    for function, reason in report["untimed"].items():
        print(f"    not timed: {function}: {reason}"[:300])


def claimed(folder: Path, commits: list[Commit]) -> None:
    counts, times = Counter[str](), []
    for commit in commits:
        report, status, seconds = compared(folder / commit.project, commit.hash)
        ratio = by_hand(folder / commit.project, commit)
        rows = [r for r in report["rows"] if r["verdict"] == ("slower" if ratio > 1 else "faster")]
        is_large = max(ratio, 1 / ratio) >= LARGE
        is_named = any(row["why"] and is_right(row["why"][0]["edit"], commit) for row in rows)
        counts.update(commits=1, with_a_row=int(any(row["ratio"] for row in report["rows"])))
        counts.update(large=int(is_large), same_direction=int(is_large and bool(rows)))
        counts.update(edit_named=int(is_large and is_named))
        times.append(seconds)
        print(
            *commit[:2],
            f"by hand {ratio:.2f}, status {status}, {seconds:.0f} s, edit named: {is_named}",
        )
        show(report, only_changed=False)
        print(f"  So far: {dict(counts)}, median {statistics.median(times):.0f} s", flush=True)


def rows(folder: Path, commits: list[Commit]) -> None:
    for commit in commits:
        done, _ = run(folder / commit.project, commit.hash, "list")
        tests = Counter("::" in name for name in done.stdout.splitlines())
        print(*commit[:2], f"{tests[False]} calls, {tests[True]} tests", flush=True)
        for line in done.stderr.splitlines():
            if line.startswith("Not timed") or done.returncode:
                print(f"    {line}"[:300])


def consecutive(clone: Path, count: int) -> None:
    statuses, times = Counter[int](), []
    for commit in Repo(clone).log("HEAD", count):
        report, status, seconds = compared(clone, commit.hash)
        statuses[status] += 1
        times += [seconds] if report["rows"] or report["untimed"] else []  # it changes the library
        print(commit.hash[:9], f"status {status}, {len(report['rows'])} rows, {seconds:.0f} s")
        show(report, only_changed=True)
        median = f"median {statistics.median(times or [0]):.0f} s of {len(times)}"
        print(f"  So far: {dict(statuses)}, {median} that change the library", flush=True)


def large(clone: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy(clone, folder)
        git(repo := Path(folder), "checkout", "--quiet", git(clone, "rev-parse", "HEAD"))
        names = git(repo, "ls-files", f"{clone.name}/*.py").splitlines()
        trees = {n: ast.parse((repo / n).read_text()) for n in names if is_product(folder, n)}
        nodes = [node for tree in trees.values() for node in ast.walk(tree)]
        known = [node for node in nodes if isinstance(node, ast.FunctionDef)]
        for changed in ([], random.Random(0).sample(known, count)):  # the first only reformats
            for node in changed:
                node.body.insert(bool(ast.get_docstring(node)), ast.parse("unused = 1").body[0])
            for name, tree in trees.items():
                (repo / name).write_text(ast.unparse(tree))
            head = commit_all(repo, "Change many functions")
        report, status, seconds = compared(repo, head)
    verdicts = dict(Counter(row["verdict"] for row in report["rows"]))
    print(f"Status {status} in {seconds:.0f} s: {verdicts}. {report['conclusion']}")
    reasons = Counter(reason[:100] for reason in report.get("untimed", {}).values())
    print(f"Left out: {reasons.total()}", *reasons.most_common(5), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=[*SETS, "rows", "consecutive", "large"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", action="append", default=[], help="a project or a hash")
    parser.add_argument("--count", type=int, default=25)
    options = parser.parse_args()
    commits = SETS.get(options.study, [*COMMITS, *FRESH, *OF_MODELS])
    commits = [each for each in commits if not options.k or set(options.k) & set(each[:2])]
    if of_a_clone := {"consecutive": consecutive, "large": large}.get(options.study):
        of_a_clone(options.folder.resolve(), options.count)
    else:
        (rows if options.study == "rows" else claimed)(options.folder.resolve(), commits)


if __name__ == "__main__":
    main()
