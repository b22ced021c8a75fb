"""Compares the last commits to a package as a pull request would, and checks `changed_code`.

Run it in a clone of that project, with a Python that can import the project's dependencies:

    python -m tools.projects.changed_code torchrl --pytest benchmarks/test_ops.py --commits 20

Each commit is then run once under coverage.py, with no adbench, and the two must agree on every
changed statement. pytest-benchmark is timed on the newest commit.
"""

import argparse
import json
import shlex
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from adbench.system.git import git
from tools.common import report_of
from tools.projects.existing import on_one_core
from tools.projects.history import own_seconds


def covered(commit: str, package: str, flags: list[str]) -> dict[str, bool]:
    """Whether each statement ran, by its file and its first line."""
    with tempfile.TemporaryDirectory() as name:
        git(Path.cwd(), "clone", "--quiet", "--shared", "--no-checkout", ".", name)
        git(folder := Path(name), "checkout", "--quiet", commit)
        changed = git(folder, "diff", "--name-only", "HEAD~1", "--", f"{package}/*.py").split()
        settings = folder / "study.coveragerc"
        settings.write_text("[report]\nexclude_lines = (?!)\n")  # nothing is excluded
        options = [f"--rcfile={settings}", f"--include={','.join(changed)}"]
        tests = ["-m", "pytest", *flags, "--benchmark-disable"]
        on_one_core("coverage", "run", *options, *tests, cwd=folder)
        on_one_core("coverage", "json", *options, "-o", "study.json", cwd=folder)
        written = folder / "study.json"
        files = json.loads(written.read_text())["files"] if written.exists() else {}
    return {
        f"{file}:{line}": key == "executed_lines"
        for file, found in files.items()
        for key in ("executed_lines", "missing_lines")
        for line in found[key]
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("package", help="its folder")
    parser.add_argument("--pytest", action="append", required=True)
    parser.add_argument("--pytest-args", default="")
    parser.add_argument("--commits", type=int, default=20)
    parser.add_argument("--times-only", action="store_true", help="run no coverage.py")
    options = parser.parse_args()
    flags = [*(f"--pytest={path}" for path in options.pytest), "--no-build"]
    flags += [f"--pytest-args={options.pytest_args}"]
    own = [*options.pytest, *shlex.split(options.pytest_args)]
    last = ["--first-parent", f"--max-count={options.commits}", "HEAD"]
    commits = git(Path.cwd(), "rev-list", *last, "--", f"{options.package}/*.py").split()
    theirs = own_seconds(commits[0], own)
    print(f"pytest-benchmark takes {theirs:.0f} s a commit.", flush=True)
    times, verdicts, statements = [], Counter[str](), Counter[str]()
    for commit in commits:
        report, seconds = report_of(Path.cwd(), [f"{commit}~1", commit, *flags], failing=True)
        found = Counter(row["verdict"] for row in report["rows"])
        times, verdicts = [*times, seconds], verdicts + found
        said, wrong = report["changed_code"], list[str]()
        statements.update(run=len(said["run"]), not_run=len(said["not_run"]))
        if not options.times_only:
            truth = covered(commit, options.package, own)
            wrong += [place for place in said["run"] if not truth.get(place)]
            wrong += [place for place in said["not_run"] if truth.get(place)]
            statements.update(wrong=len(wrong))
        print(f"{commit[:9]} {seconds:.0f} s {dict(found)} {wrong or ''}")
        median = statistics.median(times)
        print(
            f"  So far: rows {dict(verdicts)}, statements {dict(statements)}, "
            f"median {median:.0f} s or {median / theirs:.1f} runs of pytest-benchmark",
            flush=True,
        )


if __name__ == "__main__":
    main()
