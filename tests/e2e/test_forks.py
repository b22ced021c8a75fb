"""Workers are forked where that is sound, and fresh where it is not."""

import json
import sys
from pathlib import Path

import psutil
import pytest
import typing_extensions
from support import RELEASED, SMALL, alive, eager, torch_suite, wait_until

from adbench.engine.servers.launcher import ProcessLauncher
from adbench.model.api import ProcessSpec, ServerSpec

pytestmark = pytest.mark.slow
NOTE = "import os; print(os.getpid(), os.getppid(), file=open({log!r}, 'a'), flush=True)"


def processes(log):
    """How many workers wrote to the log, and how many parents they had."""
    workers, parents = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    return len(set(workers)), len(set(parents))


def noting(layers, log):
    line = "    weights = data"
    return layers.edit(
        "adbench/backends/numpy/steps.py", line, f"    {NOTE.format(log=str(log))}\n{line}"
    )


def servers(project):
    (path,) = project.root.glob("results/comparisons/*")
    return json.loads(path.read_text())["servers"]


THREAD = """
import threading
(thread := threading.Thread(target=threading.Event().wait, daemon=True)).start()
with open(f"/proc/self/task/{{thread.native_id}}/comm", "w") as name:
    name.write({!r})
"""


@pytest.mark.new_servers
@pytest.mark.parametrize("how", ["forked", "by a setting", "a_thread", "jemalloc_bg_thd"])
def test_a_slowdown_is_caught_either_way(layers, tmp_path, monkeypatch, how):
    if "_" in how:
        (tmp_path / "sitecustomize.py").write_text(THREAD.format(how))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    noting(layers, tmp_path / "log").configure({"fork": how != "by a setting"}).commit()
    row = layers.slow_down().json("compare", "HEAD", "-k", SMALL).rows[SMALL]
    workers, parents = processes(tmp_path / "log")
    assert row["verdict"] == "slower"
    assert workers >= 2 * (row["pairs"] + 1)  # the explanation has its own
    # Each side has a fork server for each of its first three pairs, and explains on one of them.
    forks = how in ("forked", "jemalloc_bg_thd")
    assert bool(servers(layers)) == forks
    assert 6 <= parents < workers if forks else parents == 1


def test_a_global_setting_stays_in_the_case_that_made_it(project):
    library = """
    import torch
    def meddler(x):
        torch.set_default_dtype(torch.float64)
        return x
    def model(x): return x + torch.ones(())[None]
    """
    project.write("mylib.py", library).write(
        "suites/mine.py", torch_suite("meddler", "model")
    ).commit()
    assert project.json("run").verdicts == {eager("meddler"): "new", eager("model"): "new"}


@pytest.mark.parametrize(
    "header",
    [
        "import os; os.environ['TORCH_COMPILE_CACHE_KEY_TAG'] = 'mine'\n"
        "import torch.compiler.config as settings; N = len(settings.cache_key_tag) in (4, 44)",
        "import sys\n"
        "if 'torch' in sys.modules: raise ImportError('import mylib before torch')\nN = 1",
    ],
    ids=["sets a variable", "says so"],
)
def test_a_project_that_must_come_before_its_framework_does(project, header):
    project.write("mylib.py", f"{header}\ndef model(x): return x / N").write(
        "suites/mine.py", torch_suite("model")
    )
    project.commit()
    project.commit()
    assert project.json("compare").rows[eager("model")]["answer"] == "same"
    assert bool(servers(project)) == ("environ" in header)  # a server can be given a variable


def test_a_library_that_the_project_vendors_is_each_versions_own(project):
    vendored = Path(typing_extensions.__file__).read_text()
    project.write("mylib.py", "import typing_extensions as t\ndef model(x): return x + t.MINE")
    project.write("suites/mine.py", torch_suite("model")).write(
        "typing_extensions.py", vendored + "MINE = 1"
    ).commit()
    project.write("typing_extensions.py", vendored + "MINE = 2").commit()
    assert project.json("compare").rows[eager("model")]["answer"] == "differs"


def test_a_suite_written_for_the_first_release_lists_the_same_names(project):
    project.write("suites/mine.py", (RELEASED / "suite.py.txt").read_text())
    listed = project.adbench("list", "--matrix", "full", "--device", "cpu")
    assert listed.out == (RELEASED / "names.txt").read_text()


def test_a_process_that_starts_while_one_job_has_all_the_cores_waits_for_it():
    with ProcessLauncher() as launcher:
        with launcher.only(()):
            process = psutil.Process(launcher._spawn(ServerSpec(ProcessSpec(sys.executable))).pid)
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        wait_until(lambda: process.status() != psutil.STATUS_STOPPED)
        assert alive([process])
