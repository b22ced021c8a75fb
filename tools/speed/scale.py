"""Time and the driver's peak memory, at the usual size and at ten times that.

python -m tools.speed.scale
"""

import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from adbench.model.results import Comparison, new_id
from adbench.results.store import Store
from tools.common import ADBENCH, commit, scratch_project

SUITE = """
from adbench import Dense, Suite, Workload

class Many(Suite):
    backends = ["numpy"]
    workloads = [Workload(Dense(n, 8), (8, n)) for n in range(1, {} + 1)]
"""


def measure(label: str, repo: Path, *arguments: str) -> None:
    started, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen([*ADBENCH, *arguments], cwd=repo, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, status
    print(
        f"{label}: {time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB", flush=True
    )


def lengthen(repo: Path, like: Comparison, base: str, count: int) -> str:
    """Stores the same figures again for each of so many new commits, and returns the last."""
    for _ in range(count):
        head = commit(repo, "Change nothing")
        sides = {"base": replace(like.base, commit=base), "head": replace(like.head, commit=head)}
        Store(repo / "results").save_comparison(replace(like, id=new_id(), **sides))
        base = head
    return base


def main() -> None:
    for cases in (90, 900):
        with scratch_project(SUITE.format(cases // 2)) as repo:
            measure(f"compare, {cases} cases", repo, "compare", "HEAD", "HEAD")
            if cases == 90:
                (like,) = Store(repo / "results").comparisons()
                last = like.head.commit
                for more, total in ((99, 100), (900, 1000)):
                    last = lengthen(repo, like, last, more)
                    measure(f"report, {total} comparisons of 90 cases", repo, "report")


if __name__ == "__main__":
    main()
