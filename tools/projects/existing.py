"""A project's own benchmarks on identical code: under adbench, and twice under their own tool.

Run it in a clone of that project, with a Python that can import the project's dependencies:

    python -m tools.projects.existing --pytest benchmarks/test_ops.py --pytest-args="-k small"
    python -m tools.projects.existing --asv -k Shortest --log ../suites.jsonl

It sets the two tools' lists of cases and their times side by side. Their own tool gets one core,
as each of adbench's workers does. A change of 5% in the median counts as a flag for it. With
`--log`, the totals over all the suites in that file are printed too.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from adbench import config
from adbench.model.results import Run
from adbench.results import formats
from adbench.system.git import Repo, git
from tools.common import ADBENCH

GAP = 1.5
Times = dict[str, float]


def on_one_core(*words: object, cwd: Path, **variables: str) -> str:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"], "1")
    done = subprocess.run(
        [sys.executable, "-m", *map(str, words)],
        cwd=cwd,
        env=os.environ | threads | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, [max(os.sched_getaffinity(0))]),
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def figures(path: Path) -> Times:
    run = formats.read(path)
    assert isinstance(run, Run)
    return {name: figure.value for name, figure in run.figures.items() if figure.usable}


def with_pytest(options: argparse.Namespace, repo: Repo, folder: Path) -> Times:
    flags = [*shlex.split(options.pytest_args), "--benchmark-json", folder / "times.json"]
    paths = os.pathsep.join([str(repo.root / "src"), str(repo.root)])
    on_one_core("pytest", *options.pytest, *flags, cwd=Path.cwd(), PYTHONPATH=paths)
    return figures(folder / "times.json")


def with_asv(options: argparse.Namespace, repo: Repo, folder: Path) -> Times:
    own = config.load(config.locate(Path.cwd()) or config.below(repo.root))
    settings = {"version": 1, "project": "study", "repo": str(repo.root), "branches": ["HEAD"]}
    settings |= {"environment_type": "existing", "benchmark_dir": str(own.benchmarks)}
    (folder / "asv.conf.json").write_text(json.dumps(settings))
    paths = os.pathsep.join([str(repo.root / "src"), str(repo.root)])
    variables = {"HOME": str(folder), "ASV_PYTHONPATH": paths, "PYTHONPATH": paths}
    on_one_core("asv", "machine", "--yes", cwd=folder, **variables)
    flags = ["--python=same", "--set-commit-hash", repo.commit("HEAD").hash]
    flags += [f"-b{pattern}" for pattern in options.k]
    printed = on_one_core("asv", "run", *flags, cwd=folder, **variables)
    return figures(next(folder.glob("results/*/*-*.json"), None) or sys.exit(printed[-2000:]))


def with_adbench(options: argparse.Namespace, repo: Repo, *more: str) -> dict[str, Any]:
    """The head is a twin of the base, so that each side has a checkout and servers of its own."""
    identity = ["-c", "user.name=study", "-c", "user.email=study@localhost"]
    twin = git(repo.root, *identity, "commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "A twin")
    flags = [f"--pytest={path}" for path in options.pytest] + ["--asv"] * options.asv
    flags += [f"--pytest-args={options.pytest_args}"] * bool(options.pytest_args)
    command = [*ADBENCH, "compare", "HEAD", twin, *flags, *more, "--no-build", "--format=json"]
    done = subprocess.run(command, capture_output=True, text=True)
    return {row["name"]: row for row in json.loads(done.stdout or sys.exit(done.stderr))["rows"]}


def gaps(rows: dict[str, Any], own: list[Times]) -> Times:
    """Each row that lies further than GAP from both of its own tool's times, with the factor."""
    found = {}
    for name in own[0].keys() & own[1].keys() & rows.keys():
        factors = [(rows[name]["current"] or 0) / times[name] for times in own]
        if min(factors) > GAP or max(factors) < 1 / GAP:
            found[name] = min(factors, key=lambda factor: abs(factor - 1))
    return found


def study(options: argparse.Namespace) -> dict[str, float]:
    repo, started = Repo.around(Path.cwd()), time.monotonic()
    rows = with_adbench(options, repo, *(f"-k{pattern}" for pattern in options.k))
    ours, own = time.monotonic() - started, []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            own.append((with_asv if options.asv else with_pytest)(options, repo, Path(folder)))
    theirs, ran = time.monotonic() - started - ours, own[0].keys() & own[1].keys()
    verdicts, first = Counter(row["verdict"] for row in rows.values()), gaps(rows, own)
    # Two jobs can slow each other, so a gap is measured again with one job.
    again = with_adbench(options, repo, "-j1", *(f"-k{name}" for name in first)) if first else {}
    left = gaps(again, own)
    for name, row in rows.items():
        if row["verdict"] != "same" or name in first:
            told = [row["verdict"], row["reason"], row["pairs"], first.get(name), left.get(name)]
            print(f"  {name}:", *(f"{x:.3g}" if isinstance(x, float) else x for x in told if x))
    for name in ran - rows.keys():
        print(f"  {name}: no row")
    return {
        "cases": len(ran),
        "without a row": len(ran - rows.keys()),
        "gaps": len(first),
        "gaps that stay": len(left),
        "false alarms": verdicts["slower"] + verdicts["faster"],
        "false differences": sum(row["answer"] == "differs" for row in rows.values()),
        "answers compared": sum(row["answer"] == "same" for row in rows.values()),
        "unsure": verdicts["unsure"],
        "own flags": sum(not 1 / 1.05 <= own[1][name] / own[0][name] <= 1.05 for name in ran),
        "seconds": round(ours),
        "own seconds": round(theirs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--pytest", action="append", default=[])
    parser.add_argument("--pytest-args", default="")
    parser.add_argument("--asv", action="store_true")
    parser.add_argument("-k", action="append", default=[], help="with --asv: plain words")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    print(found := study(options), flush=True)
    if options.log:
        with options.log.open("a") as file:
            print(json.dumps(found), file=file)
        suites = list(map(json.loads, options.log.read_text().splitlines()))
        print(f"All {len(suites)}:", {key: sum(each[key] for each in suites) for key in found})


if __name__ == "__main__":
    main()
