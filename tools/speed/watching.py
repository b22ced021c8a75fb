"""The time from a save to its verdict under `compare --watch`, and the memory that it holds.

    python -m tools.speed.watching [--saves 20]                  # on the tutorial's library
    python -m tools.speed.watching --clone PATH --file F --line TEXT --setup CODE --stmt CODE

The saves cycle through repeating one line 1, 4 and 2 times. Each of those versions is also compared
by a command of its own, whose verdict the watch's should equal.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from adbench.system.git import git
from tools.common import ADBENCH, commit, compare

LIBRARY = """import torch

def scores(x):
    unit = torch.nn.functional.normalize(x, dim=1)
    return unit @ unit.T
"""
_REPEATS = (4, 1, 2)


def _held(process: psutil.Process) -> str:
    family = [process, *process.children(recursive=True)]
    return (
        f"{sum(p.memory_full_info().pss for p in family) / 1e6:.0f} MB in {len(family)} processes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saves", type=int, default=20)
    parser.add_argument("--clone", type=Path)
    parser.add_argument("--file", default="similarity.py")
    parser.add_argument("--line", default="unit @ unit.T", help="an expression in that file")
    parser.add_argument("--setup", default="import torch, similarity; x = torch.rand(256, 128)")
    parser.add_argument("--stmt", default="similarity.scores(x)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = (repo := Path(folder)) / options.file
        if options.clone:
            git(options.clone, "clone", "--quiet", "--shared", ".", folder)
        else:
            git(repo, "init", "--quiet")
            path.write_text(LIBRARY)
        source = path.read_text()

        def save(times: int, number: int) -> None:
            """Only the base takes the first result, so that no save has its code."""
            repeated = f"[{options.line} for _ in range({times})][{-bool(number)}]"
            path.write_text(source.replace(options.line, repeated) + f"# Save {number}\n")

        save(2, 0)
        commit(repo, "Start")
        flags, verdicts = ["HEAD", "--setup", options.setup, "--stmt", options.stmt], {}
        for times in _REPEATS:
            save(times, 1)
            (row,), seconds = compare(repo, flags)
            verdicts[times] = row["verdict"]
            print(f"A command of its own: {row['verdict']} in {seconds:.1f} s", flush=True)
        started, imports = time.monotonic(), options.setup.partition(";")[0]
        python = os.environ.get("ADBENCH_PYTHON", sys.executable)
        subprocess.run([python, "-c", imports], cwd=repo, check=True)
        print(f"`{imports}` takes {time.monotonic() - started:.1f} s")
        command = [*ADBENCH, "compare", *flags, "--watch", "--format", "json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=repo, **pipes) as watching:
            assert watching.stdout
            watching.stdout.readline()
            waits, agreed = [], 0
            for number in range(options.saves):
                time.sleep(1)  # for the report's files to be written
                if number in (3, options.saves // 2, options.saves - 1):
                    print(f"After {number} saves: {_held(psutil.Process(watching.pid))}")
                save(times := _REPEATS[number % 3], number + 2)
                started = time.monotonic()
                (row,) = json.loads(watching.stdout.readline())["rows"]
                waits.append(time.monotonic() - started)
                agreed += row["verdict"] == verdicts[times]
                print(f"{row['verdict']} in {waits[-1]:.1f} s", flush=True)
            watching.terminate()
    print(f"Median: {statistics.median(waits):.1f} s. {agreed} of {len(waits)} verdicts agree.")


if __name__ == "__main__":
    main()
