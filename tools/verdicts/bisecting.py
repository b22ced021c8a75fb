"""Has `adbench bisect` find a 15% slowdown planted among 16 commits."""

import random
import subprocess
import sys
import time

from tools.common import ADBENCH, commit, scratch_clone
from tools.verdicts.accuracy import calibrate, plant

CASE = "Dense(200 => 200)/cpu/forward/torch.eager/(128, 200)"


def main() -> None:
    position = random.randrange(1, 17)
    with scratch_clone() as repo:
        good = plant(repo, {})
        work = {CASE: round(0.15 * calibrate(repo, ["-k", CASE])[CASE])}
        commits = [
            plant(repo, work) if n == position else commit(repo, f"Commit {n}")
            for n in range(1, 17)
        ]
        started = time.monotonic()
        command = [*ADBENCH, "bisect", good, "HEAD", "-k", CASE]
        answer = subprocess.run(command, cwd=repo, stdout=subprocess.PIPE, text=True).stdout
    found = f"First slow commit: {commits[position - 1]}" in answer
    outcome, seconds = "found" if found else "MISSED", time.monotonic() - started
    print(f"{answer}Planted in commit {position}: {outcome}, in {seconds:.0f} s")
    sys.exit(not found)


if __name__ == "__main__":
    main()
