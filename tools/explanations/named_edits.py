"""Counts the real commits for which the first entry of `why` names the edit behind the change.

    python -m tools.explanations.named_edits FOLDER [-k HASH]

FOLDER holds clones of networkx, packaging, kornia, optax, xarray and tensordict, whose dependencies
this Python must have. Each commit is set against its parent, on a benchmark written for it.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from tools.common import compare
from tools.explanations.real_commits import COMMITS, Commit

BENCHMARK = "def test_it(benchmark):\n    {setup}\n    benchmark(lambda: {call})\n"


def explained(clone: Path, commit: Commit) -> tuple[dict[str, Any], float]:
    with tempfile.TemporaryDirectory(dir=clone, prefix="study_") as folder:
        (path := Path(folder, "test_study.py")).write_text(BENCHMARK.format(**commit._asdict()))
        flags = ["--pytest", str(path.relative_to(clone)), "--benchmarks-from", ".", "--no-build"]
        flags += ["--pytest-args=-o addopts="]  # which may need plugins
        (row,), seconds = compare(clone, [f"{commit.hash}~1", commit.hash, *flags])
    return row, seconds


def is_right(edit: str | None, commit: Commit) -> bool:
    file, _, line = (edit or ":0").rpartition(":")
    ends = commit.hunks.get(Path(file).name, ())
    return any(a <= int(line) <= b for a, b in zip(ends[::2], ends[1::2], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", action="append", default=[], help="a project or a hash")
    options = parser.parse_args()
    chosen = [each for each in COMMITS if not options.k or set(options.k) & set(each[:2])]
    right = 0
    for commit in chosen:
        try:
            row, seconds = explained(options.folder / commit.project, commit)
        except SystemExit as failure:
            print(*commit[:2], failure, flush=True)
            continue
        right += (hit := bool(row["why"]) and is_right(row["why"][0]["edit"], commit))
        told = f"{row['verdict']} {row['ratio'] or 0:.2f} in {seconds:.0f} s"
        print(*commit[:2], told, "right" if hit else "WRONG", row["reason"] or "", flush=True)
        for entry in row["why"][: 1 if hit else 4]:
            print(f"    {entry['share']:.0%} {entry['edit']}: {entry['what']}, {entry['place']}")
    print(f"The first edit is in the right hunk for {right} of {len(chosen)}.")


if __name__ == "__main__":
    main()
