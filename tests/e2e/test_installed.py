"""adbench as a stranger gets it: installed elsewhere, in a repository that it has never seen."""

import json
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT, Project

pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_compare_asv_run_and_report(tmp_path, source):
    copy = Project(tmp_path / "source")
    for name in (
        run("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).strip("\0").split("\0")
    ):
        (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy.root / name, follow_symlinks=False)
    copy.commit()
    wanted = f"git+{copy.root.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", copy.root)
        (wanted,) = copy.root.glob("dist/*.whl")
    # The dependencies are borrowed by path, which leaves out this environment's editable adbench.
    env = tmp_path / "\u00e9nv with spaces"
    run(sys.executable, "-m", "venv", "--without-pip", env)
    next(env.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    python, adbench = env / "bin" / "python", env / "bin" / "adbench"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        wanted,
    )
    shutil.rmtree(copy.root)
    assert str(env) in run(python, "-c", "import adbench; print(adbench.__file__)")

    theirs = Project(tmp_path / "th\u00e9ir repo \u6a21")
    theirs.write("README", "").commit()
    run(adbench, "init", cwd=theirs.root)
    run(adbench, "init", "--core", "--ci", cwd=theirs.root)
    assert len(run(adbench, "list", "--device", "cpu", cwd=theirs.root).splitlines()) == 88 + 8
    flags = ("-k", "example/cpu/reverse/jax", "--threshold", "100%", "--format", "json")
    assert (
        json.loads(run(adbench, "compare", *flags, cwd=theirs.root))["rows"][0]["answer"] == "same"
    )
    theirs.commit()
    assert (
        theirs.asv("run", "-b", "example/cpu/reverse/(jax|torch.eager)", python=python).status == 0
    )
    report = run(adbench, "report", cwd=theirs.root)
    assert "Total: 2." in report and "The answers match in all 2 cases." in report
    assert "<svg" in (theirs.root / "reports" / "report.html").read_text()
