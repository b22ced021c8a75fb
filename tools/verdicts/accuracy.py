"""False alarms on identical code, and planted slowdowns caught, by `adbench compare`.

    python -m tools.verdicts.accuracy same --runs 10
    python -m tools.verdicts.accuracy same --runs 3 --busy -- --budget 150s
    python -m tools.verdicts.accuracy planted --size 10% --runs 3
    python -m tools.verdicts.accuracy planted --size 3% --rows one --runs 5 -- --budget 100s
    python -m tools.verdicts.accuracy planted --size 2% --rows alone --threshold 1% -- --budget 60s
    python -m tools.verdicts.accuracy record --out pairs --busy -- --budget 150s
    python -m tools.verdicts.accuracy same --runs 1 --cases -k torch.compile

Flags after `--` go to `compare`; `--cases` does the same, in place of the usual 30 cases.
`record` keeps the pairs of identical code, at a threshold that no row settles, for replay.py.
"""

import argparse
import math
import random
import shutil
import statistics
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from adbench.config import fraction
from tools.common import THIRTY, busy_cores, compare, scratch_clone
from tools.verdicts.planting import calibrate, plant


def study(repo: Path, label: str, arguments: list[str], runs: int) -> None:
    everything: list[dict[str, Any]] = []
    times = []
    for _ in range(runs):
        rows, seconds = compare(repo, arguments)
        everything, times = everything + rows, [*times, seconds]
        print(f"  {seconds:.0f} s, {dict(Counter(row['verdict'] for row in rows))}", flush=True)
    judged = [row for row in everything if row["low"]]
    ratios = [row["ratio"] for row in judged]
    holding = sum(row["low"] <= 1 <= row["high"] for row in judged)
    print(
        f"{label}: {len(everything)} rows, {dict(Counter(r['verdict'] for r in everything))}\n"
        f"  wall time: median {statistics.median(times):.0f} s, longest {max(times):.0f} s\n"
        f"  ratio: median {statistics.median(ratios):.3f}, {min(ratios):.3f} to {max(ratios):.3f}, "
        f"deviation {statistics.stdev(map(math.log, ratios)):.1%}\n"
        f"  intervals that hold 1: {holding} of {len(judged)}\n"
        f"  answers: {dict(Counter(row['answer'] for row in everything))}; "
        f"pairs a row: {statistics.fmean(row['pairs'] for row in judged):.1f}",
        flush=True,
    )


def single(repo: Path, base: str, work: dict[str, int], options: argparse.Namespace) -> None:
    """Each run slows one case, drawn at random, among the others or alone."""
    found, others = Counter[str](), Counter[str]()
    for name in random.Random(0).sample(sorted(work), options.runs):
        cases = options.cases if options.rows == "one" else ["-k", name]
        flags = [*cases, "--threshold", options.threshold or "2%", *options.passed]
        rows, seconds = compare(repo, [base, plant(repo, {name: work[name]}), *flags])
        (row,) = (row for row in rows if row["name"] == name)
        found[row["verdict"]] += 1
        others.update(other["verdict"] for other in rows if other is not row)
        print(
            f"  {seconds:.0f} s, {name}: {row['verdict']}, {row['ratio']:.3f} ({row['pairs']})",
            flush=True,
        )
    print(f"The slowed rows: {dict(found)}. The others: {dict(others)}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["same", "planted", "record"])
    parser.add_argument("--rows", choices=["all", "one", "alone"], default="all", help="to slow")
    parser.add_argument("--threshold", help="2%% by default, or 5%% for more than 5%% of work")
    parser.add_argument("--out", type=Path, default=Path("pairs"), help="for a recording")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    parser.add_argument(
        "--size", type=fraction, action="append", help="10%%, 5%% and 3%% by default"
    )
    parser.add_argument("--cases", nargs=argparse.REMAINDER, default=THIRTY)
    own, passed = sys.argv[1:], []
    if "--" in own:
        own, passed = own[: own.index("--")], own[own.index("--") + 1 :]
    options = parser.parse_args(own, argparse.Namespace(passed=passed))
    with scratch_clone() as repo, busy_cores() if options.busy else nullcontext():
        if options.study == "same":
            study(repo, "identical code", ["HEAD", "HEAD", *options.cases, *passed], options.runs)
            return
        if options.study == "record":
            compare(repo, ["HEAD", "HEAD", *options.cases, "--threshold", "0.01%", *passed])
            shutil.copytree(repo / "results" / "comparisons", options.out, dirs_exist_ok=True)
            return
        base = plant(repo, {})
        terms = calibrate(repo, options.cases)
        for size in options.size or [0.10, 0.05, 0.03]:
            work = {name: round(size * count) for name, count in terms.items()}
            if options.rows != "all":
                single(repo, base, work, options)
                continue
            head, threshold = (
                plant(repo, work),
                options.threshold or ("5%" if size > 0.05 else "2%"),
            )
            arguments = [base, head, *options.cases, "--threshold", threshold, *passed]
            study(repo, f"{size:.0%} planted, threshold {threshold}", arguments, options.runs)


if __name__ == "__main__":
    main()
