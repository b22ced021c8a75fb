"""`compare --command` beside hyperfine, on nanoGPT's own training script.

    python -m tools.projects.whole_commands CLONE [--runs 20]

CLONE is karpathy/nanoGPT. Both tools compare a harmless edit, and then one that adds a tenth of the
command's time. hyperfine takes its default ten runs a side, and a change of 5% counts as a flag.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from adbench.system.git import git
from tools.common import commit, compare

COMMAND = (
    "python train.py --device=cpu --compile=False --dataset=random --n_layer=2 --n_head=2 "
    "--n_embd=32 --block_size=32 --batch_size=4 --gradient_accumulation_steps=1 --max_iters=4 "
    "--eval_iters=1 --dtype=float32"
)
ANCHOR = "    iter_num += 1\n"


def by_hyperfine(repo: Path) -> list[float]:
    means = []
    for revision in ("HEAD~1", "HEAD"):
        with tempfile.TemporaryDirectory() as folder:
            git(repo, "worktree", "add", "--quiet", "--detach", folder, revision)
            command = COMMAND.replace("python", sys.executable, 1)
            options = ["--warmup=1", "--style=none", "--export-json=times.json"]
            subprocess.run(["hyperfine", *options, command], cwd=folder, check=True)
            means.append(json.loads(Path(folder, "times.json").read_text())["results"][0]["mean"])
    return means


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clone", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--hyperfine-runs", type=int, default=20)
    parser.add_argument("--planted-runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        git(Path.cwd(), "clone", "--quiet", str(options.clone.resolve()), folder)
        script = (repo := Path(folder)) / "train.py"
        (data := repo / "data" / "random").mkdir()
        for name in ("train.bin", "val.bin"):
            np.random.default_rng(0).integers(64, size=9999).astype(np.uint16).tofile(data / name)
        (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 64}))
        git(repo, "add", "--force", "data/random")
        commit(repo, "Add data")
        script.write_text(
            script.read_text().replace(ANCHOR, f"{ANCHOR}    steps_done = iter_num\n")
        )
        commit(repo, "Make a harmless edit")
        seconds = 0.0
        for run in range(options.runs):
            (row,), taken = compare(repo, ["--command", COMMAND])
            theirs = by_hyperfine(repo) if run < options.hyperfine_runs else None
            seconds, peer = row["current"], theirs and f"{theirs[1] / theirs[0]:.3f}"
            print(
                f"{row['verdict']} {row['ratio']:.3f}, at most {row['high']:.3f}, "
                f"in {taken:.0f} s; hyperfine {peer}",
                flush=True,
            )
        plant = f"    time.sleep({seconds / 10 / 5:.4f})\n"  # in each of the five steps
        script.write_text(text := script.read_text().replace(ANCHOR, ANCHOR + plant))
        commit(repo, "Plant a slowdown")
        line = text.splitlines(True).index(plant) + 1
        for _ in range(options.planted_runs):
            (row,), taken = compare(repo, ["--command", COMMAND])
            named = [cause["edit"] for cause in row["why"][:1]]
            found = f"{row['verdict']} {row['ratio']:.3f}, {named}, {taken:.0f} s"
            print(f"train.py:{line}: {found}", flush=True)
        before, after = by_hyperfine(repo)
        print(f"hyperfine reads {after / before:.3f}")


if __name__ == "__main__":
    main()
