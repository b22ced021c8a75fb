"""False alarms on identical code, and planted slowdowns caught, by `adbench compare`.

    python tools/accuracy.py same --runs 10
    python tools/accuracy.py same --runs 3 --busy -- --budget 150s
    python tools/accuracy.py planted --size 10% --runs 3
    python tools/accuracy.py same --runs 1 --cases -k torch.compile

Flags after `--` go to `compare`; `--cases` does the same, in place of the usual 30 cases.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from common import ADBENCH, THIRTY, busy_cores, commit, compare, scratch_clone

from adbench.config import fraction

# Appended to the entry point: each call also sums so many integers. In both commits, so that the
# two differ in that work alone. A calibration sizes it against the bare call, by a plain loop.
PLANT = """

import dataclasses, json, os, statistics, time

_prepare = prepare_plain
WORK = {work}


def prepare_plain(case, options):
    step, name = _prepare(case, options), from_plain(case).name
    call, extra = step.call, range(WORK.get(name, 0))

    def slowed():
        sum(extra)
        return call()

    if "CALIBRATION" in os.environ and not options:
        with step.mode(), open(os.environ["CALIBRATION"], "a") as file:
            print(json.dumps([name, _terms_per_call(call)]), file=file)
    return dataclasses.replace(step, call=slowed)


def _terms_per_call(call):
    def seconds(function, number):
        start = time.perf_counter()
        for _ in range(number):
            function()
        return (time.perf_counter() - start) / number

    once = min(seconds(call, 1) for _ in range(3))
    number, terms = max(1, int(0.002 / once)), range(max(30, int(0.1 * once / 2e-8)))
    none, shares, until = range(0), [], time.perf_counter() + 0.5
    while len(shares) < 9 or time.perf_counter() < until:
        work = seconds(lambda: sum(terms), number) - seconds(lambda: sum(none), number)
        shares.append(work / seconds(call, number))
    return len(terms) / statistics.median(shares)
"""


def plant(repo: Path, work: dict[str, int]) -> str:
    entry = repo / "adbench" / "backends" / "entry.py"
    original = entry.read_text().partition("\n\nimport dataclasses")[0]
    entry.write_text(original + PLANT.format(work=work))
    return commit(repo, "Plant work")


def calibrate(repo: Path, cases: list[str]) -> dict[str, float]:
    log = repo / ".git" / "calibration"
    command = ["env", f"CALIBRATION={log}", *ADBENCH, "run", *cases]
    subprocess.run(command, cwd=repo, capture_output=True, check=True)
    return dict(map(json.loads, log.read_text().splitlines()))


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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["same", "planted"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    parser.add_argument(
        "--size", type=fraction, action="append", help="10%%, 5%% and 3%% by default"
    )
    parser.add_argument("--cases", nargs=argparse.REMAINDER, default=THIRTY)
    own, passed = sys.argv[1:], []
    if "--" in own:
        own, passed = own[: own.index("--")], own[own.index("--") + 1 :]
    options = parser.parse_args(own)
    with scratch_clone() as repo, busy_cores() if options.busy else nullcontext():
        if options.study == "same":
            study(repo, "identical code", ["HEAD", "HEAD", *options.cases, *passed], options.runs)
            return
        base = plant(repo, {})
        terms = calibrate(repo, options.cases)
        for size in options.size or [0.10, 0.05, 0.03]:
            head = plant(repo, {name: round(size * count) for name, count in terms.items()})
            threshold = "5%" if size > 0.05 else "2%"
            arguments = [base, head, *options.cases, "--threshold", threshold, *passed]
            study(repo, f"{size:.0%} planted, threshold {threshold}", arguments, options.runs)


if __name__ == "__main__":
    main()
