"""What the machine allows: cgroups, `ulimit` and the threads of a core."""

import math
import subprocess
import sys

import pytest

from adbench.engine import resources
from adbench.model.devices import CPU, Device
from adbench.model.failure import OutOfTime
from adbench.system import limits

V1 = "cpu/job/cpu.cfs_quota_us", "cpu/job/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("own", "files", "cores", "memory"),
    [
        ("0::/", {}, math.inf, math.inf),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
        ("0::/", {"cpu.max": "50000 100000"}, 1, math.inf),
        ("0::/hidden/by/a/container", {"cpu.max": "250000 100000", "memory.max": "9"}, 2, 9),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/b/memory.max": "7"}, 4, 7),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2, math.inf),
        ("0::/a", {"other/cpu.max": "100000 100000"}, math.inf, math.inf),
        ("3:cpu,cpuacct:/job", dict(zip(V1, ["300000", "100000"], strict=True)), 3, math.inf),
        ("3:cpu,cpuacct:/job", dict(zip(V1, ["-1", "100000"], strict=True)), math.inf, math.inf),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "5"}, math.inf, 5),
    ],
)
def test_the_tightest_cgroup_around_the_process_counts(tmp_path, own, files, cores, memory):
    named = {"proc/self/cgroup": own} | {f"sys/fs/cgroup/{k}": text for k, text in files.items()}
    for name, text in named.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (limits.cores(tmp_path), limits.memory(tmp_path)) == (cores, memory)


def test_two_commands_never_take_the_two_threads_of_one_core(monkeypatch):
    monkeypatch.setattr(resources, "allowed", lambda: [0, 1])
    monkeypatch.setattr(resources, "physical", lambda core: "0-1\n")
    with resources.lease(CPU), pytest.raises(OutOfTime), resources.lease(CPU, deadline=0):
        pass
    with resources.lease(Device("cpu2")) as (slot,):
        assert sorted(slot.timing) == [0, 1]


@pytest.mark.parametrize("limit", ["-v 400000", "-n 24"])
def test_a_tight_ulimit_gets_one_line(project, limit):
    project.write("test_a.py", "def test_a(benchmark): benchmark(list)\n").commit()
    command = [
        sys.executable,
        "-P",
        "-m",
        "adbench",
        "compare",
        "HEAD",
        "HEAD",
        "--pytest",
        "test_a.py",
    ]
    done = subprocess.run(
        ["bash", "-c", f'ulimit {limit}; exec "$@"', "-", *command],
        cwd=project.root,
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and f"`ulimit {limit[:2]}`" in line


def test_a_fork_beside_a_thread_raises_no_warning_as_an_error():
    code = "import os, threading; from adbench.worker import forking\n"
    code += "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
    code += "forking.fork() or os._exit(0)"
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
