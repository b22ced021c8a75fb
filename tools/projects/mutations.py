"""Whether a bare `adbench compare --gate` catches seeded, mechanical slowdowns in a library.

    python -m tools.projects.mutations CLONE PACKAGE [--count 20] [--seed 0] [--tests PATH]

PACKAGE is the library's folder in the clone. Edits of six kinds are tried in turn. One is kept if
an independent loop, run twice, shows a test that still passes and takes at least twice as long.
That loop is given the tests of `--tests`, while adbench is told nothing.
"""

import argparse
import ast
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from adbench.git import git
from tools.common import commit
from tools.projects.no_benchmarks import compared, copy, show
from tools.projects.planted_edits import Edit, edits

SLOWER, TESTS_OF_AN_EDIT, MOST_TRIES_OF_A_KIND = 2, 4, 40
Candidate = tuple[Path, Edit, list[str]]


def looped(repo: Path, variable: str, tests: list[str], limit: float) -> dict[str, Any]:
    paths = [repo / "src", repo, Path(__file__).parent]
    command = [sys.executable, "-B", "-m", "pytest", "-p", "loop_plugin", "-p", "no:cacheprovider"]
    with tempfile.NamedTemporaryFile("r") as file, suppress(subprocess.TimeoutExpired):
        variables = {variable: file.name, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        subprocess.run(
            [*command, *tests],
            cwd=repo,
            env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            timeout=limit,
        )
        found: dict[str, Any] = json.loads(file.read() or "{}")
        return found
    return {}


def candidates(repo: Path, package: str, tests: list[str], seed: int) -> Iterator[Candidate]:
    """Each with the tests that call the edited code most often."""
    callers = defaultdict[str, Counter[str]](Counter)
    for test, calls in looped(repo, "CALLS_TO", tests, 600).items():
        for function, count in calls.items():
            callers[function][test] = count
    by_kind = defaultdict[str, list[Candidate]](list)
    for path in sorted((repo / package).rglob("*.py")):
        if "test" in str(name := path.relative_to(repo)):
            continue
        for edit in edits(ast.parse(path.read_bytes())):
            lines = (min(n.lineno for n in [f, *f.decorator_list]) for f in edit.users)
            using = sum((callers[f"{name}:{line}"] for line in lines), Counter[str]())
            if using:
                chosen = [test for test, _ in using.most_common(TESTS_OF_AN_EDIT)]
                by_kind[edit.kind].append((path, edit, chosen))
    for each in by_kind.values():
        random.Random(seed).shuffle(each)
        del each[MOST_TRIES_OF_A_KIND:]
    return filter(None, itertools.chain(*itertools.zip_longest(*by_kind.values())))


def slowdown(repo: Path, path: Path, edited: str, tests: list[str]) -> float:
    """The largest among the tests, or 0 if the edit breaks one."""
    original, ratios = path.read_text(), list[float]()
    while len(ratios) < 2 and min(ratios, default=SLOWER) >= SLOWER:
        path.write_text(edited)
        after = looped(repo, "TIMES_TO", tests, 30)
        path.write_text(original)
        if not after or None in after.values():
            return 0
        before = looped(repo, "TIMES_TO", tests, 30)
        ratios.append(max((after[t] / before[t] for t in after if before.get(t)), default=0))
    return min(ratios)


def study(repo: Path, found: Iterator[Candidate], count: int) -> None:
    base, counts, times = git(repo, "rev-parse", "HEAD"), Counter[str](), []
    for path, edit, tests in found:
        edited = edit.applied(path.read_text())
        if (ratio := slowdown(repo, path, edited, tests)) < SLOWER:
            continue
        path.write_text(edited)
        report, status, seconds = compared(repo, commit(repo, edit.kind))
        git(repo, "checkout", "--quiet", base)
        is_silent = "Nothing got slower" in report.get("conclusion", "")
        counts.update({"kept": 1, edit.kind: 1, f"status {status}": 1, "silent": int(is_silent)})
        times.append(seconds)
        place = f"{path.relative_to(repo)}:{edit.node.lineno}"
        print(f"{edit.kind} at {place}: {ratio:.1f} times; status {status} in {seconds:.0f} s")
        if status != 1:
            print(f"    {report.get('conclusion')} The loop ran {tests}")
            show(report, only_changed=False)
        print(f"  So far: {dict(counts)}, median {statistics.median(times):.0f} s", flush=True)
        if len(times) == count:
            break


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clone", type=Path)
    parser.add_argument("package")
    parser.add_argument("--tests", action="append", default=[])
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy(options.clone.resolve(), folder)
        repo = Path(folder).resolve()
        git(repo, "checkout", "--quiet", "--detach", git(options.clone, "rev-parse", "HEAD"))
        study(repo, candidates(repo, options.package, options.tests, options.seed), options.count)


if __name__ == "__main__":
    main()
