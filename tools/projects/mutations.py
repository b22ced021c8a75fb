"""Whether a bare `adbench compare --gate` catches seeded, mechanical slowdowns in a library.

    python -m tools.projects.mutations CLONE PACKAGE [--count 20] [--seed 0] [--tests PATH]
        [--preload torch] [--kept FILE] [-k FILE:LINE]

PACKAGE is the library's folder in the clone. Edits of six kinds are tried in turn. One is kept if
an independent loop, run twice, shows a test that still passes and takes at least twice as long.
That loop is given the tests of `--tests`, while adbench is told nothing, and explains
nothing. Finding the edits takes long, so `--kept` stores them for the next run, and `--preload`
names a module to import only once.
"""

import argparse
import ast
import importlib.util
import itertools
import json
import multiprocessing
import os
import queue
import random
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from adbench.system.git import git
from tools.common import commit
from tools.projects import loop_plugin
from tools.projects.no_benchmarks import compared, copy, show
from tools.projects.planted_edits import edits

SLOWER = 2
MANY_CALLS, LARGE_PERCENTAGE = 20, 15  # of a test's time. An edit with neither is not tried
FORKS = multiprocessing.get_context("forkserver")


class Mutation(NamedTuple):
    kind: str
    file: str
    line: int
    text: str  # of the whole file
    tests: list[str]  # that call the edited code most often, or spend most of their time there
    ratio: float = 0


def looped(repo: Path, task: str, tests: list[str], limit: float) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as file:
        process = FORKS.Process(target=loop_plugin.run, args=(repo, task, tests, file.name))
        process.start()
        process.join(limit)
        process.kill()
        found: dict[str, Any] = json.loads(file.read() or "{}")
        return found


def candidates(
    repo: Path, package: str, tests: list[str], seed: int, tries: int
) -> Iterator[Mutation]:
    callers, shares = (defaultdict[str, Counter[str]](Counter) for _ in range(2))
    for test, calls in looped(repo, "calls", tests, 600).items():
        for function, (count, share) in calls.items():
            callers[function][test], shares[function][test] = count, round(100 * share)
    if not callers:
        sys.exit("No test of this library passes: run its pytest to see why.")
    by_kind = defaultdict[str, list[Any]](list)
    for path in sorted((repo / package).rglob("*.py")):
        if "test" in (name := str(path.relative_to(repo))):
            continue
        for edit in edits(ast.parse(source := path.read_text())):
            keys = [f"{name}:{min(n.lineno for n in [f, *f.decorator_list])}" for f in edit.users]
            often, long = (
                sum((table[key] for key in keys), Counter[str]()).most_common(2)
                for table in (callers, shares)
            )
            if (often and often[0][1] >= MANY_CALLS) or (long and long[0][1] >= LARGE_PERCENTAGE):
                by_kind[edit.kind].append((name, source, edit, list(dict(often + long))))
    for kind, each in by_kind.items():
        random.Random(seed).shuffle(each)
        if kind != "repeat a statement":  # which fills up the count, since few of the others matter
            del each[tries:]
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_kind.values())))
    for name, source, edit, chosen in in_turn:
        yield Mutation(edit.kind, name, edit.node.lineno, edit.applied(source), chosen)


def rewrite(path: Path, text: str) -> None:
    """Cached bytecode would hide an edit that keeps the file's size, within one second."""
    path.write_text(text)
    Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)


def slowdown(repo: Path, mutation: Mutation) -> float:
    """The largest among the tests, or 0 if the edit breaks one."""
    path, ratios = repo / mutation.file, list[float]()
    original = path.read_text()
    while len(ratios) < 2 and min(ratios, default=SLOWER) >= SLOWER:
        rewrite(path, mutation.text)
        after = looped(repo, "times", mutation.tests, 8)
        rewrite(path, original)
        if not after or None in after.values():
            return 0
        before = looped(repo, "times", mutation.tests, 20)
        ratios.append(max((after[t] / before[t] for t in after if before.get(t)), default=0))
    return min(ratios)


def slowing(repos: list[Path], found: Iterator[Mutation], count: int) -> list[Mutation]:
    """The first so many. Each copy of the library tries one edit at a time."""
    free = queue.SimpleQueue[Path]()
    for repo in repos:
        free.put(repo)

    def timed(mutation: Mutation) -> Mutation:
        ratio = slowdown(repo := free.get(), mutation)
        free.put(repo)
        print(f"Tried to {mutation.kind} at {mutation.file}:{mutation.line}: {ratio:.1f} times")
        return mutation._replace(ratio=ratio)

    with ThreadPoolExecutor(len(repos)) as pool:
        slower = (each for each in pool.map(timed, found) if each.ratio >= SLOWER)
        kept = list(itertools.islice(slower, count))
        pool.shutdown(cancel_futures=True)
    return kept


def study(repo: Path, kept: list[Mutation]) -> None:
    base, counts, times = git(repo, "rev-parse", "HEAD"), Counter[str](), []
    for mutation in kept:
        kind, file, line, text, tests, ratio = mutation
        (repo / file).write_text(text)
        report, status, seconds = compared(repo, commit(repo, kind), "--no-explain")
        git(repo, "checkout", "--quiet", base)
        is_silent = "Nothing got slower" in report.get("conclusion", "")
        counts.update({"kept": 1, kind: 1, f"status {status}": 1, "silent": int(is_silent)})
        times.append(seconds)
        print(f"{kind} at {file}:{line}: {ratio:.1f} times; status {status} in {seconds:.0f} s")
        if status != 1:
            again = slowdown(repo, mutation)
            print(f"    {report.get('conclusion')} The loop now gives {again:.1f} for {tests}")
            show(report, only_changed=False)
        print(f"  So far: {dict(counts)}, median {statistics.median(times):.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clone", type=Path)
    parser.add_argument("package")
    parser.add_argument("--tests", action="append", default=[])
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tries", type=int, default=30, help="of each kind but repeating")
    parser.add_argument("--preload", action="append", default=[])
    parser.add_argument("--kept", type=Path)
    parser.add_argument("-k", action="append", default=[], help="a part of an edit's FILE:LINE")
    options = parser.parse_args()
    FORKS.set_forkserver_preload([loop_plugin.__name__, compared.__module__, *options.preload])
    with tempfile.TemporaryDirectory() as folder:
        repos = [Path(folder, str(core)).resolve() for core in os.sched_getaffinity(0)]
        for repo in repos:
            copy(options.clone.resolve(), str(repo))
            git(repo, "checkout", "--quiet", "--detach", git(options.clone, "rev-parse", "HEAD"))
        if not (stored := options.kept or Path(folder, "kept.json")).exists():
            found = candidates(
                repos[0], options.package, options.tests, options.seed, options.tries
            )
            stored.write_text(json.dumps(slowing(repos, found, options.count)))
        kept = [Mutation(*each) for each in json.loads(stored.read_text())]
        wanted = options.k or [""]
        study(repos[0], [m for m in kept if any(k in f"{m.file}:{m.line}" for k in wanted)])


if __name__ == "__main__":
    main()
