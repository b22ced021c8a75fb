"""How long one changed case of a small torch model takes to get its verdict, beside `import torch`.

python -m tools.speed.first_verdict [--runs 5]
"""

import argparse
import compileall
import statistics
import subprocess
import sys
import time

from tools.common import ROOT, commit, compare, scratch_project

SUITE = """
from adbench import Custom, Suite, Workload

def build():
    import mylib
    return mylib.Net(128, 128)

class Mine(Suite):
    backends, passes = ["torch.eager"], ["forward"]
    workloads = [Workload(Custom("net", torch=build), (64, 128))]
"""
LIBRARY = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return [super(Net, self).forward(x) for _ in range({times})][0]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    compileall.compile_dir(ROOT / "adbench", quiet=1)  # as pip leaves it, and as torch is
    with scratch_project(SUITE) as repo:
        verdicts, imports = [], []
        for times in (1, 2):
            (repo / "mylib.py").write_text(LIBRARY.format(times=times))
            commit(repo, f"Do the work {times} times")
        for _ in range(parser.parse_args().runs):
            started = time.monotonic()
            subprocess.run([sys.executable, "-c", "import torch"], check=True)
            imports.append(time.monotonic() - started)
            (row,), seconds = compare(repo, [])
            verdicts.append(seconds)
            print(f"{row['verdict']} in {seconds:.2f} s; import torch: {imports[-1]:.2f} s")
    print(f"Ratio of the medians: {statistics.median(verdicts) / statistics.median(imports):.2f}")


if __name__ == "__main__":
    main()
