"""adbench's figures beside a hand-written loop's, taking turns on the same cores.

python tools/overhead.py [--threads 2] [--widths 2 20 200 2000] [--pairs 3]
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict

from common import ROOT

from adbench import config
from adbench.git import Repo
from adbench.measure import conditions, cores, timing
from adbench.measure.cases.selection import Selection, by_process, choose
from adbench.measure.process import Worker
from adbench.measure.side import Entry, Side
from adbench.measure.versions.workspace import in_place

TURNS = 30


def one_pair(side: Side, group: list[Entry]) -> Iterator[tuple[str, float, float]]:
    """Each case's median ratio of adbench to the loop, and the loop's time."""
    with (
        cores.lease(group[0].threads) as lease,
        Worker(side, group[0].device, lease.timing) as worker,
        subprocess.Popen(
            [sys.executable, ROOT / "tools" / "by_hand.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=conditions.variables(side, group[0].device),
            preexec_fn=lambda: os.sched_setaffinity(0, lease.timing),
        ) as loop,
    ):

        def by_hand(request: object) -> float:
            with worker.quiet():
                loop.send_signal(signal.SIGCONT)
                print(request, file=loop.stdin, flush=True)
                seconds = float(loop.stdout.readline())
                loop.send_signal(signal.SIGSTOP)
            return seconds

        try:
            for entry in group:
                by_hand(entry.name)
                number = timing.calls_per_sample(
                    worker.ask("prepare", entry=asdict(entry))["seconds"]
                )
                turns = [
                    (worker.ask("sample", number=number), by_hand(number)) for _ in range(TURNS)
                ]
                ratio = statistics.median(ours / theirs for ours, theirs in turns)
                yield entry.name, ratio, statistics.median(theirs for _, theirs in turns)
        finally:
            loop.kill()


def measure(selection: Selection, pairs: int) -> dict[str, tuple[float, float]]:
    """Each case's ratio of adbench to the loop, and the loop's time: medians over the pairs."""
    settings = config.load(ROOT / "asv.conf.json")
    side = in_place(settings, Repo.of(settings))
    found: dict[str, list[tuple[float, float]]] = {}
    for group in by_process(choose(side, selection).entries) * pairs:
        for name, ratio, seconds in one_pair(side, group):
            found.setdefault(name, []).append((ratio, seconds))
    return {
        name: (statistics.median(r for r, _ in own), statistics.median(s for _, s in own))
        for name, own in found.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--widths", type=int, nargs="+", default=[2, 20, 200, 2000])
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    patterns = [f"Dense({n} " for n in options.widths]
    found = measure(Selection(patterns, kinds=["cpu"], threads=[options.threads]), options.pairs)
    within = 0
    for name, (ratio, seconds) in found.items():
        close = abs(ratio - 1) <= 0.05 or abs(ratio - 1) * seconds <= 0.5e-6
        within += close
        flag = "" if close else "  MISSED"
        print(f"{name:62} {seconds * 1e6:9.1f} us by hand  {ratio - 1:+6.1%}{flag}")
    print(f"{within} of {len(found)} within 5% or 0.5 us")


if __name__ == "__main__":
    main()
