"""How long `adbench report` takes on made-up histories, and how large its page is.

python -m tools.speed.report_speed [--python AN_ENVIRONMENT_WITHOUT_TORCH_OR_JAX/bin/python]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from adbench.model.results import Figure, Run
from adbench.results import asv_export, details
from adbench.results.store import Store
from adbench.system.git import git
from tools.common import ROOT

BACKENDS = ("torch.eager", "torch.compile", "torch.func", "jax.jit")


def history(repo: Path, cases: int, commits: int) -> None:
    """Twenty samples a figure. Every seventh case steps up in the last commit or before."""
    git(repo, "init", "--quiet", "--initial-branch=main")
    stream = "commit refs/heads/main\ncommitter study <study@localhost> {} +0000\ndata 1\nc\n"
    script = "".join(stream.format(10**9 + index) for index in range(commits))
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo, input=script, text=True, check=True)
    (repo / "asv.conf.json").write_text((ROOT / "asv.conf.json").read_text())
    rng, store = np.random.default_rng(0), Store(repo / "results")
    (store.folder / "box").mkdir(parents=True)
    for index, commit in enumerate(git(repo, "rev-list", "--reverse", "HEAD").split()):
        figures = {}
        for case in range(cases):
            n, pass_ = 2 + case // 8, ("forward", "reverse")[case // 4 % 2]
            step = 1.5 if case % 7 == 0 and index >= commits - 1 - case % commits else 1
            level = n * 1e-5 * step * np.exp(rng.normal(0, 0.02))
            samples = tuple((level * rng.normal(1, 0.01, 20)).round(10).tolist())
            name = f"Dense({n} => {n})/cpu/{pass_}/{BACKENDS[case % 4]}/(128, {n})"
            figures[name] = Figure(level, samples=samples, version="1", benchmark=f"s.S.time_{n}")
        run = Run(commit, machine={"machine": "box"}, environment="adbench-py3.11", figures=figures)
        store.path_of(run).write_text(json.dumps(asv_export.results(run, {})))
        store.path_of(run).with_suffix(details.SUFFIX).write_text(details.dumps(run, []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    report = [parser.parse_args().python, "-m", "adbench", "report", "--format"]
    for cases, commits in [(200, 2), (2000, 2), (200, 1000)]:
        with tempfile.TemporaryDirectory() as folder:
            history(Path(folder), cases, commits)
            for form in ("terminal", "html"):
                times = []
                for _ in range(3):
                    started = time.monotonic()
                    text = subprocess.check_output([*report, form], cwd=folder)
                    times.append(time.monotonic() - started)
                size, median = len(text) / 1e6, sorted(times)[1]
                print(f"{cases:5} cases {commits:5} commits {form:9}{median:6.2f} s {size:6.2f} MB")


if __name__ == "__main__":
    main()
