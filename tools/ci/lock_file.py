"""A lock file moves 20 packages of a local index, of which one, or none, has become slower.

    python -m tools.ci.lock_file [--trials 10]

Each trial is seeded. The slow package makes the whole call 1.3 to 2 times slower.
"""

import argparse
import os
import random
import sys
import tempfile
import zipfile
from pathlib import Path

from adbench.system.git import git
from tools.common import commit, report_of

NAMES = [f"part{number:02}" for number in range(20)]
WORK = "def work():\n    return [sum(range(500)) for _ in range({})][0]\n"


def publish(index: Path, name: str, release: str, source: str) -> None:
    folder = f"{name}-{release}.dist-info"
    with zipfile.ZipFile(index / f"{name}-{release}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(
            f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}"
        )
        wheel.writestr(
            f"{folder}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(f"{folder}/RECORD", "")


def trial(seed: int, has_slow_one: bool) -> bool:
    rng = random.Random(seed)
    slow = rng.choice(NAMES) if has_slow_one else None
    with tempfile.TemporaryDirectory() as folder:
        (index := Path(folder, "index")).mkdir()
        for name in NAMES:
            publish(index, name, "1.0", WORK.format(1))
            publish(index, name, "2.0", WORK.format(rng.randint(8, 24) if name == slow else 1))
        own = {"UV_FIND_LINKS": index, "UV_CACHE_DIR": f"{folder}/uv", "ADBENCH_CACHE": folder}
        os.environ.update({"PIP_NO_INDEX": "1"} | {key: str(path) for key, path in own.items()})
        git(Path(folder), "init", "--quiet", "project")
        repo = Path(folder, "project")
        calls = ", ".join(f"{name}.work()" for name in NAMES)
        (repo / "lib.py").write_text(
            f"import {', '.join(NAMES)}\ndef work():\n    return {calls}\n"
        )
        for release in ("1.0", "2.0"):
            lock = (f'[[package]]\nname = "{name}"\nversion = "{release}"\n' for name in NAMES)
            (repo / "uv.lock").write_text("version = 1\n" + "".join(lock))
            commit(repo, "Lock")
        report, seconds = report_of(repo, ["--setup", "import lib", "--stmt", "lib.work()"])
    (row,) = report["rows"]
    named = row["package"] and row["package"]["name"]
    print(
        f"{slow}: {row['verdict']} {row['ratio']:.2f}, named {named}, {seconds:.0f} s", flush=True
    )
    return named == slow and (row["verdict"] in ("slower", "faster")) == has_slow_one


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=10)
    count = parser.parse_args().trials
    right = [sum(trial(seed, slow) for seed in range(count)) for slow in (True, False)]
    print(f"Named in {right[0]} of {count}. With none slower, no alarm in {right[1]} of {count}.")
    sys.exit(right != [count, count])


if __name__ == "__main__":
    main()
