"""Workers and drivers that die in every way, and what is left afterwards."""

import os
import pickle
import signal
import struct
import time

import psutil
import pytest
from support import OTHER, SMALL, alive, wait_until

from adbench.versions import cache

pytestmark = pytest.mark.slow
FORWARD = ("-k", "forward")
ENDINGS = {  # a statement, and words of its row's reason
    "raise ValueError('no good')": "ValueError: no good (at adbench/backends/numpy/steps.py:",
    "__import__('ctypes').string_at(0)": "crashed (SIGSEGV)",
    "raise SystemExit('enough')": "SystemExit: enough",
    "__import__('os')._exit(7)": "exited with status 7",
    "hoard = [b'x' * 2**20 for _ in range(600)]; __import__('time').sleep(60)": "out of memory",
}
HANGS = dict.fromkeys(
    ["__import__('time').sleep(3600)", "while True: print('x' * 9999)"], "timed out after 3 s"
)


@pytest.mark.parametrize("command", ["run", "compare"])
@pytest.mark.parametrize(("faults", "timeout"), [(ENDINGS, 60), (HANGS, 3)], ids=["ends", "hangs"])
def test_a_bad_case_is_one_failed_row_and_the_rest_still_run(layers, command, faults, timeout):
    layers.configure({"timeout": timeout, "memory_gb": 0.4})
    layers.edit("suites/layers.py", "(2, 3)", f"range(3, {4 + len(faults)})")
    for width, statement in enumerate(faults, 4):
        layers.plant(statement, width)
    layers.commit()
    result = layers.json(command, *FORWARD)
    assert (result.status, result.rows[OTHER]["current"] > 0) == (3, True)
    for width, reason in enumerate(faults.values(), 4):
        row = result.rows[OTHER.replace("3", str(width))]
        assert row["verdict"] == "failed" and reason in row["reason"]


def test_printing_cannot_corrupt_a_result(layers):
    """The bytes are a reply as a worker frames it, on both of the standard streams."""
    reply = pickle.dumps((99.0, None))
    framed = struct.pack("!i", len(reply)) + reply
    layers.plant(f"[__import__('os').write(n, {framed!r}) for n in (1, 2)]").commit()
    result = layers.json("run", "-k", SMALL)
    assert (result.status, 0 < result.rows[SMALL]["current"] < 99) == (0, True)


def test_a_base_that_crashes_midway_gives_a_new_row(layers):
    callers = "(call.name for call in __import__('traceback').extract_stack())"
    layers.plant(f"assert 'prepare' in {callers}")  # so it gets through warming, but no further
    layers.git("revert", "--no-edit", layers.commit())
    result = layers.json("compare", "-k", SMALL)
    assert (result.status, result.verdicts) == (0, {SMALL: "new"})


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name
)
@pytest.mark.parametrize("command", ["run", "compare"])
def test_a_stopped_driver_leaves_nothing_behind_and_resumes(layers, tmp_path, command, number):
    # The last case to start hangs for as long as the flag is there, and says when it has begun.
    flag, seen = tmp_path / "hang", tmp_path / "seen"
    flag.touch()
    hang = (
        f"import os, time; os.makedirs({str(seen)!r} + '/%d' % len(bias), exist_ok=True); "
        f"os.path.exists({str(flag)!r}) and len(os.listdir({str(seen)!r})) == 2 and "
        f"(os.mkdir({str(flag)!r} + '-begun'), time.sleep(3600))"
    )
    layers.plant(hang, 2).plant(hang, 3).commit()
    driver = layers.start(command, *FORWARD, "--jobs", "1", "--format", "json")
    wait_until((tmp_path / "hang-begun").exists)
    workers = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(number)
    _, messages = driver.communicate()
    wait_until(lambda: not alive(workers))
    assert workers
    if number != signal.SIGKILL:
        assert (driver.returncode, "--resume" in messages) == (130, True)
        assert "Dense" in (layers.root / "reports" / "report.md").read_text()
        assert list((cache.root() / "scratch").iterdir()) == []

    flag.unlink()
    result = layers.json(command, *FORWARD, "--resume")
    assert ("1 of 2 cases" if command == "run" else "after 1 saved pair") in result.err
    assert (result.status, [row["current"] > 0 for row in result.rows.values()]) == (
        0,
        [True, True],
    )
    assert (
        list((cache.root() / "scratch").iterdir())
        == list(layers.root.glob("results/unfinished/*"))
        == []
    )


def test_two_comparisons_at_once_both_finish(layers):
    drivers = [
        layers.start("compare", "HEAD", "HEAD", *FORWARD, "--format", "csv") for _ in range(2)
    ]
    assert [(driver.communicate()[0].count("Dense"), driver.returncode) for driver in drivers] == [
        (2, 0)
    ] * 2
    assert len(list(layers.root.glob("results/comparisons/*"))) == 2
    assert layers.json("report", "HEAD", "HEAD").report["warnings"] == []


def test_the_cache_is_bounded_and_can_be_cleared(layers, tmp_path, monkeypatch):
    monkeypatch.setenv("ADBENCH_CACHE", str(tmp_path / "cache"))
    for name in (old := "builds/" + "0" * 16, "builds/" + "1" * 16, "builds/mine"):
        (cache.root() / name).mkdir(parents=True)
        (cache.root() / name / "file").write_bytes(bytes(1000))
    os.utime(cache.root() / old / "file", (1, 1))
    with cache.scratch(limit_gb=1500 / 2**30):
        assert layers.adbench("cache", "--clear").refused("another adbench is using the cache")
    assert sorted(path.name for path in cache.root().glob("builds/*")) == ["1" * 16, "mine"]
    assert layers.adbench("cache", "--clear").out.endswith(": 0 B\n")
    assert (cache.root() / "builds/mine/file").exists()


HANGING = """
import subprocess, time, pytest

child = subprocess.Popen(["sleep", "99"])

@pytest.fixture(scope="session")
def service():
    daemon = subprocess.Popen(["sleep", "99"], start_new_session=True)
    print(child.pid, daemon.pid, file=open({log!r}, "a"), flush=True)
    yield
    daemon.kill()

def test_it(benchmark, service):
    benchmark(time.sleep, 99)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
@pytest.mark.plugins
def test_a_stopped_driver_has_fixtures_torn_down_and_ends_what_collecting_started(
    project, tmp_path, number
):
    (log := tmp_path / "log").touch()
    project.write("test_it.py", HANGING.format(log=str(log))).commit()
    driver = project.start("compare", "HEAD", "HEAD", "--pytest", "test_it.py")
    wait_until(lambda: log.read_text().endswith("\n"))
    started = [psutil.Process(int(pid)) for pid in log.read_text().split()]
    wait_until(lambda: started[1].parent().status() == "sleeping")
    driver.send_signal(number)
    driver.communicate()
    wait_until(lambda: not alive(started))
    assert time.time() - started[1].create_time() < 90  # so it did not end by itself
