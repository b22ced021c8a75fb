"""A project's own benchmarks on identical code: under adbench, and twice under their own tool.

Run it in a clone of that project, with a Python that can import the project's dependencies:

    python path/to/tools/existing.py --pytest benchmarks/test_ops.py
    python path/to/tools/existing.py --asv -k Shortest

A change of 5% in the median counts as a flag for pytest-benchmark, and for asv one that
`asv compare --factor 1.05` marks.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import ADBENCH

from adbench import config
from adbench.git import Repo


def run(*command: object, **options: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options).stdout


def with_pytest(paths: list[str], folder: Path) -> tuple[int, int]:
    """The flags, and the rows."""
    medians = []
    for file in (folder / "first.json", folder / "second.json"):
        run(sys.executable, "-m", "pytest", *paths, "--benchmark-json", file)
        found = json.loads(file.read_text())["benchmarks"]
        medians.append({each["fullname"]: each["stats"]["median"] for each in found})
    ratios = [medians[1][name] / before for name, before in medians[0].items()]
    return sum(not 1 / 1.05 <= ratio <= 1.05 for ratio in ratios), len(ratios)


def with_asv(patterns: list[str], folder: Path) -> tuple[int, int]:
    own = config.load()
    repo = Repo.of(own)
    settings = {"version": 1, "project": "study", "repo": str(repo.root), "branches": ["HEAD"]}
    settings |= {"environment_type": "existing", "benchmark_dir": str(own.benchmarks)}
    (folder / "asv.conf.json").write_text(json.dumps(settings))
    variables = os.environ | {"HOME": str(folder), "ASV_PYTHONPATH": str(repo.root)}
    variables["PYTHONPATH"] = str(repo.root)

    def asv(*words: str) -> str:
        return run(sys.executable, "-m", "asv", *words, cwd=folder, env=variables)

    asv("machine", "--yes")
    labels = [commit.hash for commit in repo.log("HEAD", 2)]  # the same code is filed under both
    for label in labels:
        asv("run", "--python=same", "--set-commit-hash", label, *(f"-b{p}" for p in patterns))
    table = asv("compare", "--python=same", "--factor", "1.05", *labels)
    marks = re.findall(r"^\| *([-+]?)[ ~]*\|.*\| *~?\d[\d.]* *\|", table, re.MULTILINE)
    return sum(map(bool, marks)), len(marks)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--pytest", action="append", default=[])
    parser.add_argument("--asv", action="store_true")
    parser.add_argument(
        "-k", action="append", default=[], help="with --asv: plain words to select by"
    )
    options, started = parser.parse_args(), time.monotonic()
    report = json.loads(run(*ADBENCH, "compare", "HEAD", "HEAD", *sys.argv[1:], "--format", "json"))
    verdicts = Counter(row["verdict"] for row in report["rows"])
    print(f"adbench: {time.monotonic() - started:.0f} s, {dict(verdicts)}", flush=True)
    for row in report["rows"]:
        if row["verdict"] not in ("same", "unsure"):
            print(f"  {row['name']}: {row['verdict']}, {row['reason'] or row['ratio']}", flush=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        own = with_asv if options.asv else with_pytest
        flags, rows = own(options.k if options.asv else options.pytest, Path(folder))
    print(f"Its own tool: {time.monotonic() - started:.0f} s, {flags} of {rows} flagged")


if __name__ == "__main__":
    main()
