"""Holds `compare` to an ordinary process: no row 1.5 times slower may read same or faster.

    python -m tools.verdicts.silence [--seed 0] [-k pytest]

Each kind of slowdown is generated at a random size, and reached through `Custom`, `Call`, pytest
and asv. The reference is an ordinary process: a new one with all the cores, which warms up and
then loops for two seconds or 30 calls, up to ten seconds. Every row gets the median of three
of them a side, whatever adbench said. It first imports what pytest or asv would have imported,
since a variable that is set after NumPy's import has no effect under those tools either.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

from adbench.system.git import git
from tools.common import commit, compare, scratch_project
from tools.verdicts.slowdowns import DATA, HEAD, KINDS, OF_WORKLOADS, VARIABLES

SLOWER = 1.5
MODEL = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        call(x)
        return x + 1
"""
LOOP = """
import importlib, sys, time
lib = importlib.import_module(sys.argv[1])
call, fresh = lib.call, list
if hasattr(lib, "Model"):
    lib.torch.set_grad_enabled(False)
    call, fresh = lib.Model(), lib.torch.ones(2, 2).clone
for _ in range(3):
    call(fresh())
calls, spent, began = 0, 0, time.perf_counter()
while (so_far := time.perf_counter() - began) < 2 or (calls < 30 and so_far < 10):
    x, started = fresh(), time.perf_counter()
    call(x)
    calls, spent = calls + 1, spent + time.perf_counter() - started
print(spent / calls)
"""
IMPORTED_FIRST = {
    "pytest": "import importlib.metadata as m\nfor p in m.entry_points(group='pytest11'): p.load()",
    "asv": "import asv_runner.benchmarks",
}
# For each way in: its file, the text of one case, and its flags.
_SUITE = "from adbench import *\nclass S_LIB(Suite):\n    devices = ['cpu']\n    workloads = [{}]\n"
WAYS = {
    "Custom": (
        "suites/example.py",
        "def make_LIB():\n    import LIB\n    return LIB.Model()\n"
        + _SUITE.format("Workload(Custom('LIB', torch=make_LIB), (2, 2))"),
        ["--backend", "torch.eager", "--pass", "forward"],
    ),
    "Call": (
        "suites/example.py",
        "def make_LIB():\n    import LIB\n    return lambda: LIB.call([])\n"
        + _SUITE.format("Call('LIB', make_LIB)"),
        [],
    ),
    "pytest": (
        "test_speed.py",
        "def test_LIB(benchmark):\n    import LIB\n    benchmark(LIB.call, [])\n",
        ["--pytest", "test_speed.py"],
    ),
    "asv": (
        "suites/example.py",
        "class S_LIB:\n    def setup(self):\n        import LIB\n        self.call = LIB.call\n"
        "    def time_LIB(self):\n        self.call([])\n",
        ["--asv"],
    ),
}


def reference(folders: list[Path], way: str, lib: str, runs: int) -> float:
    command, ratios = [sys.executable, "-B", "-c", IMPORTED_FIRST.get(way, "") + LOOP, lib], []
    for _ in range(runs):
        base, head = (float(subprocess.check_output(command, cwd=each)) for each in folders)
        ratios.append(head / base)
    return statistics.median(ratios)


def study(way: str, draw: random.Random, wanted: list[str], runs: int) -> Counter[str]:
    (path, case, flags), is_model = WAYS[way], way == "Custom"
    kinds = KINDS | (OF_WORKLOADS if is_model else {})
    texts = {kind: f"{HEAD}\n{text}" for kind, text in kinds.items()}
    texts |= {kind: f"{first}\n{HEAD}\n{text}" for kind, (first, text) in VARIABLES.items()}
    libs = {"lib_" + kind.replace(" ", "_"): text for kind, text in texts.items()}
    sizes = {lib: draw.randrange(500, 4000) for lib in libs}
    libs = {lib: text for lib, text in libs.items() if not wanted or lib in wanted}
    with scratch_project("") as repo:
        (repo / path).write_text("\n".join(case.replace("LIB", lib) for lib in libs))
        for is_worse in (False, True):
            for lib, text in libs.items():
                text = re.sub(r"\bN\b", str(sizes[lib]), text).replace("WORSE", str(is_worse))
                (repo / f"{lib}.py").write_text(text + "\n" + MODEL * is_model)
            for name, values in DATA.items():
                (repo / name).write_text(values[is_worse])
            commit(repo, "A version")
        rows, seconds = compare(repo, ["HEAD~1", "HEAD", *flags, "--no-explain"], failing=True)
        git(repo, "worktree", "add", "--quiet", "--detach", base := repo / ".git/base", "HEAD~1")
        plain = {lib: reference([base, repo], way, lib, runs) for lib in libs}
        found = Counter[str]()
        for lib in libs:
            (row,) = (row for row in rows if re.search(rf"{lib}\b", row["name"]))
            passes = row["verdict"] in ("same", "faster")
            is_slower = plain[lib] >= SLOWER
            found.update(pairs=1, slower=int(is_slower), silent=int(is_slower and passes))
            found[f"slower, read {row['verdict']}"] += is_slower
            error = (row["ratio"] or 0) / plain[lib]
            found["ratio within 1.5 times"] += 1 / SLOWER <= error <= SLOWER
            told = f"{row['verdict']} {row['ratio'] or 0:.2f}, plain {plain[lib]:.2f}"
            print(f"  {lib}: {told}", "SILENT" * (is_slower and passes), row["reason"] or "")
    print(f"{way}, in {seconds:.0f} s: {json.dumps(found)}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3, help="of the reference, for each row")
    parser.add_argument("-k", action="append", choices=list(WAYS))
    parser.add_argument("--lib", action="append", default=[], help="such as lib_cycles")
    options = parser.parse_args()
    total = Counter[str]()
    for way in options.k or WAYS:
        total.update(study(way, random.Random(f"{options.seed} {way}"), options.lib, options.runs))
    print(f"In all: {json.dumps(total)}")
    sys.exit(bool(total["silent"]))


if __name__ == "__main__":
    main()
