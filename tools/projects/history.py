"""Replays a project's last commits under `--affected`, beside pytest-benchmark on a few of them.

Run it in a clone of that project, with a Python that can import the project's dependencies:

    python -m tools.projects.history --pytest benchmarks/test_ops.py --commits 100

The commit before the first warms the cache, and is not counted.
"""

import argparse
import shlex
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from adbench.system.git import git
from tools.common import compare
from tools.projects.existing import on_one_core


def own_seconds(commit: str, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        git(Path.cwd(), "clone", "--quiet", "--shared", "--no-checkout", ".", folder)
        git(Path(folder), "checkout", "--quiet", commit)
        started, times = time.monotonic(), Path(folder, "times.json")
        on_one_core("pytest", *flags, "--benchmark-json", times, cwd=Path(folder))
        if not (times.exists() and times.stat().st_size):
            raise SystemExit(f"pytest-benchmark timed nothing at {commit}")
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--pytest", action="append", required=True)
    parser.add_argument("--pytest-args", default="")
    parser.add_argument("--commits", type=int, default=100)
    parser.add_argument("--own-runs", type=int, default=2, help="of pytest-benchmark")
    options = parser.parse_args()
    flags = [*(f"--pytest={path}" for path in options.pytest), "--affected", "--no-build"]
    flags += [f"--pytest-args={options.pytest_args}"]
    count = f"--max-count={options.commits + 1}"
    first, *commits = git(Path.cwd(), "rev-list", "--first-parent", count, "HEAD").split()[::-1]
    print(f"Warming took {compare(Path.cwd(), [f'{first}~1', first, *flags])[1]:.0f} s.")
    times, verdicts, untouched = [], Counter[str](), 0
    for commit in commits:
        rows, seconds = compare(Path.cwd(), [f"{commit}~1", commit, *flags], failing=True)
        found = Counter(row["verdict"] if row["affected"] else "unaffected" for row in rows)
        times, verdicts = [*times, seconds], verdicts + found
        untouched += set(found) == {"unaffected"}
        edit = next((row["affected_by"] for row in rows if row["affected"]), "")
        print(f"{commit[:9]} {seconds:.0f} s {dict(found)} {edit}", flush=True)
    own = [*options.pytest, *shlex.split(options.pytest_args)]
    sample = commits[:: -max(1, len(commits) // options.own_runs)][: options.own_runs]
    theirs = statistics.fmean(own_seconds(commit, own) for commit in sample)
    print(
        f"{len(commits)} commits, of which {untouched} reach no case. Rows: {dict(verdicts)}.\n"
        f"Median {statistics.median(times):.1f} s, longest {max(times):.0f} s, "
        f"{sum(times):.0f} s in all. pytest-benchmark takes {theirs:.0f} s a commit, "
        f"so adbench needs {statistics.fmean(times) / theirs:.2f} of its time."
    )


if __name__ == "__main__":
    main()
