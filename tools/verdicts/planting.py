"""Commits real extra work to every case of a scratch clone."""

import json
import subprocess
from pathlib import Path

from tools.common import ADBENCH, commit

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
    """For each case, how many integers take as long to sum as one call takes."""
    log = repo / ".git" / "calibration"
    command = ["env", f"CALIBRATION={log}", *ADBENCH, "run", *cases]
    subprocess.run(command, cwd=repo, capture_output=True, check=True)
    return dict(map(json.loads, log.read_text().splitlines()))
