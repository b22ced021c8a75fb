"""Kills the driver at random moments, and looks for anything lost or left behind.

python -m tools.ci.kills [--times 20]
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from adbench.results.store import Store
from tools.common import ADBENCH, scratch_clone

CASES = ["-k", "Dense(2 ", "-k", "Dense(20 ", "-k", "Dense(200 ", "--backend"]
CASES += ["numpy,torch.eager"]


def saved(store: Store) -> int:
    """Figures and pairs on disk. Reading them also finds any damaged file."""
    runs = [store.run(path) for path in store.folder.glob("*/*-adbench-*.json")]
    pairs = sum(len(pairs) for c in store.comparisons() for pairs in c.pairs.values())
    journals = [path for folder in store.journals for path in folder.glob("*.journal")]
    lines = [line for path in journals for line in path.read_text().splitlines()]
    store.warnings += [note for run in runs if run for note in run.notes]
    return (
        sum(len(run.figures) for run in runs if run) + pairs + sum(x.endswith("}") for x in lines)
    )


def trial(repo: Path, command: list[str], number: int, delay: float) -> tuple[bool, list[str]]:
    """Whether the signal came before the end, and what went wrong."""
    shutil.rmtree(repo / "results")
    (repo / "results").mkdir()
    quiet = {"cwd": repo, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    driver = subprocess.Popen(command, **quiet)
    time.sleep(delay)
    workers = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(number)
    hit = driver.wait() != 0
    psutil.wait_procs(workers, 3)
    # Any process of this study, since a worker may have been forked at the last moment.
    left = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("ADBENCH_CACHE") == os.environ["ADBENCH_CACHE"]
    ]
    store = Store(repo / "results")
    before = saved(store)
    faults = {
        "a server or a worker is left": left,
        "--resume failed": subprocess.run([*command, "--resume"], **quiet).returncode,
        "results were lost": saved(store) < max(before, 12),
        "a file is damaged": store.warnings,
        "a checkout is left": list(Path(os.environ["ADBENCH_CACHE"]).glob("*/scratch/*")),
    }
    print(
        f"{command[4]:8}{signal.Signals(number).name:8} at {delay:4.1f} s, {before:2} saved",
        flush=True,
    )
    return hit, [fault for fault, found in faults.items() if found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=20)
    times, rng = parser.parse_args().times, random.Random(0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # so that drivers do not ignore it
    with scratch_clone() as repo:
        os.environ["ADBENCH_CACHE"] = str(repo / ".asv" / "cache")
        commands = [[*ADBENCH, *words, *CASES] for words in (["run"], ["compare", "HEAD", "HEAD"])]
        lengths = []
        for command in commands:
            started = time.monotonic()
            subprocess.run(command, cwd=repo, capture_output=True, check=True)
            lengths.append(time.monotonic() - started)
        signals = [signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
        hits, faults = 0, []
        while hits < times:  # A signal that comes after the end does not count.
            delay = rng.uniform(0.05, 0.7) * lengths[hits % 2]
            hit, found = trial(repo, commands[hits % 2], signals[hits % 5], delay)
            hits, faults = hits + hit, faults + found
    print(f"{hits} killed before their end; faults: {faults or 'none'}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
