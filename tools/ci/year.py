"""A simulated year of nights: what its history shows, and what `ci nightly` and `ci publish` cost.

    python -m tools.ci.year [--keep FOLDER]

The machine's speed drifts by 20% between nights, and five cases step by 10%. The ratios of pairs
scatter by 1.5%, with heavy tails. The last night is a real one, of one case.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from adbench.engine import schedule
from adbench.engine.assembly import assemble
from adbench.engine.rows import Row
from adbench.model.records import Timing
from adbench.model.results import Comparison, Figure, Pair, Run
from adbench.model.specs import RowSpec, Setup, Target
from adbench.report.timeline import Timeline
from adbench.results.store import Store
from adbench.sources.timed import spec
from adbench.system import machine
from adbench.system.git import Commit, Repo, git
from adbench.versions.workspace import Version
from tools.common import ADBENCH, ROOT

NIGHTS, SHARDS, SAMPLES = 365, 4, 60
BACKENDS = ("torch.eager", "torch.compile", "torch.func", "jax.jit")
CASES = [
    f"Dense({n} => {n})/cpu/{pass_}/{backend}/(128, {n})"
    for n in range(2, 13)
    for pass_ in ("forward", "reverse")
    for backend in BACKENDS
]
STEPS = {(40, 3): 1.1, (110, 17): 1.1, (190, 17): 1 / 1.1, (250, 60): 1.1, (330, 81): 1.1}
SUITE = (
    "from adbench import Call, Suite\nclass S(Suite):\n    workloads = [Call('c', lambda: list)]\n"
)


def commits(repo: Path) -> list[Commit]:
    git(repo, "init", "--quiet", "--initial-branch=main")
    files = {"asv.conf.json": (ROOT / "asv.conf.json").read_text(), "suites/s.py": SUITE}
    script = ""
    for night in range(NIGHTS + 1):
        subject, date = f"Work of day {night}", 1_767_225_600 + 86_400 * night
        script += f"commit refs/heads/main\ncommitter study <study@localhost> {date} +0000\n"
        script += f"data {len(subject)}\n{subject}\n"
        for name, text in files.items() if not night else ():
            script += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo, input=script, text=True, check=True)
    git(repo, "reset", "--quiet", "--hard")
    return Repo(repo).ancestors("HEAD")


def measured(rng: Any, blank: Comparison, times: dict[str, Any], context: Any) -> Comparison:
    """The real schedule decides how many pairs a row gets. `times` are its two true ones."""
    targets = {name: Target(spec("suite", name, ""), Setup("", "")) for name in times}
    rows = {name: Row(RowSpec(target, target)) for name, target in targets.items()}
    while jobs := schedule.next_jobs(rows.values(), schedule.Goal(blank=blank)):
        for job in jobs:
            name = job.row.name
            samples = np.exp(rng.normal(0, 0.02, (2, SAMPLES))) * np.c_[list(times[name])]
            samples[1] *= math.exp(0.011 * rng.standard_t(4))
            benchmark = f"s.S.time_{CASES.index(name) // 8}"
            figure = Figure(version="1", benchmark=benchmark, context=context)
            pair = Pair(*map(tuple, samples.round(10).tolist()))
            timing = Timing(name, figure, figure, pair, server=str(job.round % 2))
            rows[name] = Row(job.row.spec, (*job.row.records, timing))
    return assemble(blank, rows.values())


def simulate(store: Store, line: list[Commit]) -> dict[str, float]:
    """Returns each case's true level at the end."""
    rng, levels = np.random.default_rng(0), dict.fromkeys(CASES, 1.0)
    for night in range(1, NIGHTS + 1):
        context = {"torch": "2.13.0" if night < 220 else "2.14.0", "cpu": machine.cpu()}
        sides = [Version(each).blank_run() for each in line[night - 1 : night + 1]]
        for shard in range(SHARDS):
            drift, times = 1e-4 * math.exp(rng.normal(0, 0.2)), {}
            for index, name in list(enumerate(CASES))[shard::SHARDS]:
                was, levels[name] = levels[name], levels[name] * STEPS.get((night, index), 1)
                times[name] = drift * was, drift * levels[name]
            blank = Comparison(
                *(f"2026{night:04}T{shard}", *sides),
                family=len(CASES),
                shard=(shard + 1, SHARDS),
                selection=f"night {night} previous all",
                command="adbench compare",
            )
            store.save_comparison(measured(rng, blank, times, context))
    return levels


def cost(repo: Path, *arguments: str) -> None:
    started = time.monotonic()
    child = subprocess.Popen([*ADBENCH, "ci", *arguments], cwd=repo, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    print(
        f"ci {arguments[0]}: status {os.waitstatus_to_exitcode(status)}, "
        f"{time.monotonic() - started:.1f} s, {used.ru_maxrss / 1000:.0f} MB in the largest process"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the site")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as folder:
        (repo := keep or Path(folder)).mkdir(exist_ok=True)
        line, store = commits(repo), Store(repo / "results")
        levels = simulate(store, line)
        cost(repo, "publish", "--night", str(NIGHTS))
        found = json.loads((repo / "site/report.json").read_text())
        steps = {(step["commit"], step["name"]) for step in found["steps"]}
        planted = {(line[night].hash, CASES[index]) for night, index in STEPS}
        print(f"{len(steps & planted)} of {len(planted)} steps, and {len(steps - planted)} others")
        print(f"{len(found['open'])} are open, of the 3 that were never repaired")
        timeline = Timeline(Repo(repo), Run(line[-1].hash, machine=machine.describe()))
        for each in store.read(store.comparison_files()):
            timeline.add(each)
        ends = {name: math.exp(own.points[-1].level) for name, own in timeline.histories().items()}
        worst = max(abs(ends[name] / levels[name] - 1) for name in CASES)
        print(f"Every case ends within {worst:.1%} of its true level")
        cost(repo, "nightly", "--night", "real")


if __name__ == "__main__":
    main()
