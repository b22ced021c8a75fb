"""Runs what `init --ci` writes for a public library, as a runner would on the first pull request.

    python -m tools.ci.first_push CLONE [CLONE ...]

Each gets a new virtual environment, the action's own commands and the pull-request command, on the
last commit that changed a function outside tests and documents. `python3.N` must be on the PATH
for each version that is chosen, as must actionlint and pixi. GitHub's own steps are left out.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from adbench.system.git import git
from tools.common import ADBENCH, commit


def first_push(clone: Path, temp: Path) -> str:
    git(clone, "clone", "--quiet", ".", str(repo := temp / "repo"))
    others = [f":(exclude,glob)**/{name}/**" for name in ("tests", "test", "docs", "examples")]
    last = ["-n1", "--no-merges", "--format=%H", "-G^ {8,}(return|if) "]
    head = git(repo, "log", *last, "--", ":(glob)*/**/*.py", *others)
    git(repo, "checkout", "--quiet", head)
    subprocess.run([*ADBENCH, "init", "--ci"], cwd=repo, check=True)
    commit(repo, "Add adbench")
    workflows = [str(path) for path in repo.glob(".github/workflows/adbench-*")]
    if subprocess.run(["actionlint", *workflows], cwd=repo).returncode:
        return "actionlint failed"
    action = yaml.safe_load((repo / ".github/actions/adbench/action.yml").read_text())
    steps = action["runs"]["steps"]
    python = f"python{steps[0]['with']['python-version']}"
    subprocess.run([python, "-m", "venv", temp / "python"], check=True)
    job = yaml.safe_load((repo / ".github/workflows/adbench-pull-request.yml").read_text())
    steps += job["jobs"]["compare"]["steps"]
    # What GitHub's own steps would have put on the PATH.
    provided = [str(Path(found).parent) for found in map(shutil.which, (python, "pixi")) if found]
    own = {name: str(temp / name) for name in ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
    for path in own.values():
        Path(path).touch()
    own |= {"RUNNER_TEMP": str(temp), "GITHUB_WORKSPACE": str(repo), "ADBENCH_CACHE": str(temp)}
    own |= {"BASE": f"{head}~1", "HEAD": head, "GATE": "yes"}
    for script in (step["run"] for step in steps if "run" in step):
        added = Path(own["GITHUB_PATH"]).read_text().split()
        path = os.pathsep.join([*added, str(temp / "python/bin"), *provided, os.defpath])
        variables = dict(line.split("=", 1) for line in Path(own["GITHUB_ENV"]).read_text().split())
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=repo,
            env=os.environ | own | variables | {"PATH": path, "PIP_RETRIES": "0"},
            capture_output=True,
            text=True,
        )
        summary = Path(own["GITHUB_STEP_SUMMARY"]).read_text()
        if done.returncode and not (done.returncode == 1 and summary):  # a slowdown may be real
            return f"status {done.returncode} from {script.strip()}: {done.stderr[-800:]}"
    return summary.partition("\n")[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clones", type=Path, nargs="+")
    for clone in parser.parse_args().clones:
        started, temp = time.monotonic(), Path(tempfile.mkdtemp())
        try:
            outcome = first_push(clone.resolve(), temp)
        finally:
            shutil.rmtree(temp)
        print(f"{clone.name}, {time.monotonic() - started:.0f} s: {outcome}\n", flush=True)


if __name__ == "__main__":
    main()
