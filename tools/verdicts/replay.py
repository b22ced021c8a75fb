"""The real schedule and judge on recorded pairs of identical code, with slowdowns multiplied in.

    python -m tools.verdicts.replay results/comparisons/*.comparison

Each report draws every row's pairs from those recorded for it, and swaps the sides at random.
Recordings come from `accuracy.py record`, or from any comparison of identical code. Those of
one list are pooled, so give only recordings that were made under the same conditions.
"""

import argparse
import gzip
import json
import random
import statistics
from collections.abc import Mapping
from pathlib import Path

from adbench import judge
from adbench.engine import schedule
from adbench.engine.assembly import assemble
from adbench.engine.rows import Row
from adbench.model.records import Timing
from adbench.model.results import Comparison, Figure, Pair, Run
from adbench.model.specs import RowSpec, Setup, Target
from adbench.model.thresholds import Thresholds
from adbench.sources.timed import spec

Recorded = Mapping[str, list[Pair]]
PAIRS_A_ROW = 6  # of a budget: about 100 s for 30 cases


def report(
    recorded: Recorded, planted: Mapping[str, float], threshold: float, rng: random.Random
) -> list[judge.Change]:
    """At a threshold under 5% there is a budget, which is counted in pairs."""
    blank = Comparison("", Run(), Run(), Thresholds(threshold), len(recorded))
    targets = {name: Target(spec("call", name, ""), Setup("", "")) for name in recorded}
    rows = {name: Row(RowSpec(target, target)) for name, target in targets.items()}
    left = {name: list[Pair]() for name in recorded}
    budget, spent = PAIRS_A_ROW * len(rows) * (threshold < 0.05), 0
    while jobs := schedule.next_jobs(
        rows.values(), schedule.Goal(blank=blank), spent / budget if budget else None
    ):
        for row, round_ in ((job.row, job.round) for job in jobs):
            left[row.name] = left[row.name] or rng.sample(own := recorded[row.name], len(own))
            base, head = rng.sample(left[row.name].pop(), 2)
            pair = Pair(base, tuple(x * planted.get(row.name, 1) for x in head))
            server = f"{round_ // 10} {round_ % 2}"
            timing = Timing(row.name, Figure(), Figure(), pair, server=server)
            rows[row.name], spent = Row(row.spec, (*row.records, timing)), spent + 1
        if spent >= budget > 0:
            break
    return judge.comparison(assemble(blank, rows.values()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--reports", type=int, default=300)
    options, rng = parser.parse_args(), random.Random(0)
    recorded: dict[str, list[Pair]] = {}
    for path in options.files:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            for name, pairs in json.load(file)["pairs"].items():
                recorded.setdefault(name, []).extend(Pair(*map(tuple, pair)) for pair in pairs)
    print(f"{sum(map(len, recorded.values()))} pairs of {len(recorded)} rows")
    for threshold in (0.05, 0.02):
        reports = [report(recorded, {}, threshold, rng) for _ in range(options.reports)]
        rows = [row for each in reports for row in each]
        false = [any(row.verdict in ("slower", "faster") for row in each) for each in reports]
        print(
            f"Identical, at {threshold:.0%}: {statistics.fmean(false):.1%} of reports false, "
            f"{statistics.fmean(row.verdict == 'unsure' for row in rows):.1%} of rows unsure, "
            f"{statistics.fmean(row.pairs or 0 for row in rows):.1f} pairs a row"
        )
    for label, count in (("every row", len(recorded)), ("one row", 1)):
        caught, alarms = [], []
        for _ in range(options.reports if count == 1 else options.reports // 10):
            planted = dict.fromkeys(rng.sample(list(recorded), count), 1.03)
            rows = report(recorded, planted, 0.02, rng)
            caught += [row.verdict == "slower" for row in rows if row.name in planted]
            alarms += [r.name not in planted for r in rows if r.verdict in ("slower", "faster")]
        print(
            f"3% in {label}: {statistics.fmean(caught):.0%} caught, "
            f"and {sum(alarms)} of {len(alarms)} alarms false"
        )


if __name__ == "__main__":
    main()
