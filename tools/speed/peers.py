"""adbench beside pytest-benchmark, torch.utils.benchmark and a textbook asv suite.

    python -m tools.speed.peers [--runs 3] [--times [--repeats 10] [--busy 10]]

Each tool compares identical code, and then code with 10% of extra work, on the same 30 cases. The
peers get adbench's conditions: one pinned core, fixed malloc thresholds and warm compile caches.
Otherwise the same work would not be 10% for all. A change of 5% counts as a flag: in the median
for the two tools that have no test of their own, and by `asv compare --factor 1.05` for asv.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from adbench.engine.selection import Selection
from adbench.engine.servers import conditions
from adbench.model.api import ProcessSpec, ServerSpec
from adbench.system.git import git
from tools.common import ADBENCH, ROOT, THIRTY, busy_cores, commit, compare, scratch_clone
from tools.verdicts import overhead
from tools.verdicts.planting import calibrate, plant

SUITES = ROOT / "tools" / "speed" / "peer_suites"
Times = dict[str, float]
Variables = Mapping[str, str]


@dataclass
class Score:
    seconds: list[float] = field(default_factory=list)  # to compare two commits
    same: list[str] = field(default_factory=list)  # the verdicts on identical code
    planted: list[str] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)  # against the hand-written loop

    def __str__(self) -> str:
        false = self.same.count("slower") + self.same.count("faster")
        errors = [abs(error) for error in self.errors]
        return (
            f"{statistics.median(self.seconds):.0f} s | {false} of {len(self.same)} | "
            f"{self.planted.count('slower')} of {len(self.planted)} | "
            f"{statistics.median(errors):.1%}, {max(errors):.1%}"
        )


class Peer(ABC):
    """A tool that measures one commit at a time, and flags a change of 5%."""

    slow = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._variables: Variables = {}

    @abstractmethod
    def times(self, revision: str) -> Times: ...

    def python(self, *arguments: object) -> str:
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=self._variables,
            preexec_fn=lambda: os.sched_setaffinity(0, [max(os.sched_getaffinity(0))]),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr + done.stdout)
        return done.stdout

    def measure(self, work: dict[str, int], **more: str) -> tuple[str, Times]:
        paths = os.pathsep.join([str(SUITES), str(ROOT / "tools" / "verdicts")])
        tuned = ServerSpec(ProcessSpec(sys.executable, tune_malloc=True))
        self._variables = conditions.of_server(tuned) | more
        self._variables |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
        self._variables |= {"WORK": json.dumps(work), "HOME": str(self.folder)}
        self._variables |= {"PYTHONPATH": paths, "ASV_PYTHONPATH": paths}
        revision = commit(self.folder, "Measure")
        return revision, self.times(revision)

    def verdicts(self, base: tuple[str, Times], head: tuple[str, Times]) -> list[str]:
        ratios = [head[1][name] / before for name, before in base[1].items()]
        return ["slower" if r > 1.05 else "faster" if r < 1 / 1.05 else "same" for r in ratios]

    def score(self, work: dict[str, int], score: Score) -> None:
        started, none = time.monotonic(), dict.fromkeys(work, 0)
        first, second = self.measure(none), self.measure(none)
        score.same += self.verdicts(first, second)
        score.seconds.append(time.monotonic() - started)
        with tempfile.NamedTemporaryFile("r") as log:
            slowed = self.measure(work, BY_HAND=log.name)
            loops = list(map(json.loads, log))
        score.planted += self.verdicts(second, slowed)
        for name, seconds in slowed[1].items():
            score.errors.append(seconds / statistics.median(t for n, t in loops if n == name) - 1)


class PytestBenchmark(Peer):
    def times(self, revision: str) -> Times:
        flags = ["-c", os.devnull, "-p", "no:cacheprovider", "--benchmark-json", "pytest.json"]
        self.python("-m", "pytest", *flags, SUITES / "with_pytest.py")
        found = json.loads((self.folder / "pytest.json").read_text())["benchmarks"]
        return {item["params"]["name"]: item["stats"]["median"] for item in found}


class TorchTimer(Peer):
    def times(self, revision: str) -> Times:
        return json.loads(self.python(SUITES / "with_torch_timer.py"))


class TextbookAsv(Peer):
    slow = True

    def times(self, revision: str) -> Times:
        settings = {"version": 1, "project": "layers", "repo": ".", "branches": ["HEAD"]}
        settings["environment_type"] = "existing"
        (self.folder / "asv.conf.json").write_text(json.dumps(settings))
        (self.folder / "benchmarks").mkdir(exist_ok=True)
        shutil.copy(SUITES / "with_asv.py", self.folder / "benchmarks" / "__init__.py")
        self.python("-m", "asv", "machine", "--yes")
        self.python("-m", "asv", "run", "--python=same", "--set-commit-hash", revision)
        (path,) = self.folder.glob(f"results/*/{revision[:8]}-*.json")
        ((medians, (names,), *_),) = json.loads(path.read_text())["results"].values()
        return {name.strip("'"): median for name, median in zip(names, medians, strict=True)}

    def verdicts(self, base: tuple[str, Times], head: tuple[str, Times]) -> list[str]:
        flags = ["--python=same", "--factor", "1.05"]
        table = self.python("-m", "asv", "compare", *flags, base[0], head[0])
        marks = re.findall(r"^\| *([-+]?)[ ~]*\|.*time_layer", table, re.MULTILINE)
        assert len(marks) == len(base[1]), table
        return [{"+": "slower", "-": "faster", "": "same"}[mark] for mark in marks]


def harmless(repo: Path) -> dict[str, tuple[str, str]]:
    """Pairs of commits that differ in a file which every case loads, and in no time."""
    base, entry = git(repo, "rev-parse", "HEAD"), repo / "adbench" / "backends" / "entry.py"
    found, text = {}, entry.read_text()
    for label, line in {"no edit": "", "an edit that they load": "UNUSED = 1\n"}.items():
        git(repo, "checkout", "--quiet", base)
        entry.write_text(text + line)
        found[label] = base, commit(repo, "Change nothing that matters")
    wrapped = plant(repo, {})
    entry.write_text(entry.read_text().replace("return call()", "return (call(), extra)[0]"))
    return found | {"an edit that they run": (wrapped, commit(repo, "Change every call"))}


def times(runs: int, repeats: int, beside_others: int) -> None:
    """adbench's wall time over pytest-benchmark's for two commits, run by run. In each run, the
    edit that every case runs is compared so many times, and then beside two busy processes."""
    with scratch_clone() as repo, tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "init", "--quiet")
        peer, pairs = PytestBenchmark(Path(folder)), harmless(repo)
        listed = subprocess.check_output([*ADBENCH, "list", *THIRTY], cwd=repo, text=True)

        def show(label: str, commits: tuple[str, str], whole: float) -> None:
            rows, seconds = compare(repo, [*commits, *THIRTY])
            verdicts = dict(Counter(row["verdict"] for row in rows))
            print(f"  {label}: {seconds:.0f} s, {seconds / whole:.2f} x, {verdicts}", flush=True)

        for _ in range(runs):
            started, none = time.monotonic(), dict.fromkeys(listed.splitlines(), 0)
            flags = Counter(peer.verdicts(peer.measure(none), peer.measure(none)))
            whole = time.monotonic() - started
            print(f"pytest-benchmark: {whole:.0f} s, {dict(flags)}", flush=True)
            *others, last = pairs.items()
            for label, commits in [*others, *[last] * repeats]:
                show(label, commits, whole)
            with busy_cores():
                for _ in range(beside_others):
                    show("beside two busy processes", last[1], whole)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=3, help="asv is slow, so it runs once")
    parser.add_argument("--only", help="one peer, such as pytest-benchmark")
    parser.add_argument("--times", action="store_true", help="wall times after harmless edits")
    parser.add_argument("--repeats", type=int, default=1, help="of the edit that runs, in --times")
    parser.add_argument("--busy", type=int, default=0, help="the same, beside two busy processes")
    options = parser.parse_args()
    runs = options.runs
    if options.times:
        times(runs, options.repeats, options.busy)
        return
    peers = {
        "pytest-benchmark": PytestBenchmark,
        "torch.utils.benchmark": TorchTimer,
        "textbook asv": TextbookAsv,
    }
    peers = {options.only: peers[options.only]} if options.only else peers
    scores = {name: Score() for name in ["adbench", *peers]}
    with scratch_clone() as repo:
        base = plant(repo, {})
        work = {name: round(0.1 * terms) for name, terms in calibrate(repo, THIRTY).items()}
        head, ours = plant(repo, work), scores["adbench"]
        cases = Selection(list(work), kinds=["cpu"])
        ours.errors = [ratio - 1 for ratio, _ in overhead.measure(cases, pairs=1).values()]
        for run in range(runs):
            rows, seconds = compare(repo, [base, base, *THIRTY])
            ours.seconds.append(seconds)
            ours.same += [row["verdict"] for row in rows]
            ours.planted += [row["verdict"] for row in compare(repo, [base, head, *THIRTY])[0]]
            for name, peer in peers.items():
                if run == 0 or not peer.slow:
                    with tempfile.TemporaryDirectory() as folder:
                        git(Path(folder), "init", "--quiet")
                        peer(Path(folder)).score(work, scores[name])
            print(f"\nAfter {run + 1} of {runs} runs:")
            print("| Tool | Two commits | False alarms | 10% caught | Error: median, worst |")
            for name, score in scores.items():
                print(f"| {name} | {score} |", flush=True)


if __name__ == "__main__":
    main()
