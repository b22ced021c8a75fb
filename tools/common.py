"""What the studies share: the 30 cases, a scratch clone, and calling adbench as a user does."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adbench.system.git import git

ROOT = Path(__file__).resolve().parent.parent
THIRTY = ["-k", "Dense", "-k", "3 => 3)", "--backend", "torch.eager,torch.func,jax.jit"]
THIRTY += ["--device", "cpu"]
ADBENCH = [sys.executable, "-P", "-m", "adbench"]


@contextmanager
def scratch_clone() -> Iterator[Path]:
    """A clone of HEAD, so that a study leaves nothing in results/."""
    with tempfile.TemporaryDirectory() as folder:
        git(ROOT, "clone", "--quiet", ".", folder)
        yield Path(folder)


@contextmanager
def scratch_project(suite: str) -> Iterator[Path]:
    """A new repository whose one commit holds this suite."""
    with tempfile.TemporaryDirectory() as folder:
        git(repo := Path(folder), "init", "--quiet")
        subprocess.run([*ADBENCH, "init"], cwd=repo, capture_output=True, check=True)
        (repo / "suites" / "example.py").write_text(suite)
        commit(repo, "Add a suite")
        yield repo


def commit(repo: Path, message: str) -> str:
    identity = ["-c", "user.name=study", "-c", "user.email=study@localhost"]
    git(repo, "add", "--all")
    git(repo, *identity, "commit", "--quiet", "--allow-empty", "-m", message)
    return git(repo, "rev-parse", "HEAD")


def compare(
    repo: Path, arguments: Sequence[str], name: str = "compare", failing: bool = False
) -> tuple[list[dict[str, Any]], float]:
    """The rows, and the wall time of the whole command. With `failing`, a row may have failed."""
    report, seconds = report_of(repo, arguments, name, failing)
    return report["rows"], seconds


def report_of(
    repo: Path, arguments: Sequence[str], name: str = "compare", failing: bool = False
) -> tuple[dict[str, Any], float]:
    started = time.monotonic()
    command = [*ADBENCH, name, *arguments, "--format", "json"]
    done = subprocess.run(command, cwd=repo, capture_output=True, text=True)
    if done.returncode and not (failing and done.stdout):
        sys.exit(done.stderr + done.stdout)
    return json.loads(done.stdout), time.monotonic() - started


@contextmanager
def busy_cores() -> Iterator[None]:
    spin = "import os, sys\nos.sched_setaffinity(0, [int(sys.argv[1])])\nwhile True: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin, str(c)]) for c in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
