"""Whole comparisons on a fake driver, whose device is asynchronous and has little memory."""

import os
import subprocess
import sys

import pytest
from support import ROOT, Project, Result

pytestmark = [pytest.mark.slow, pytest.mark.plugins]
LIBRARY = """
import ctypes, time
gpu, WORSE = ctypes.CDLL("libcuda.so.1"), False

def host():
    until = time.perf_counter() + 0.001
    while time.perf_counter() < until: pass

def steady(): gpu.launch(2000)
def dropped(): gpu.launch(8000 if WORSE else 2000)
def reader(): gpu.launch_reader(20_000)
def on_cpu(): host()

def synced():
    host()
    gpu.launch(1000)
    if WORSE: gpu.cuCtxSynchronize()

def large(held=[]):
    if not (held or gpu.take_blocks(3)):
        raise RuntimeError("CUDA out of memory")
    held[:] = [1]
    dropped()
"""
NAMES = ["steady", "dropped", "reader", "on_cpu", "synced", "large"]
HELD = """
import pytest, time
@pytest.fixture(scope="session")
def weights():
    time.sleep(0.3)
    if not lib.gpu.take_blocks(3):
        raise RuntimeError("CUDA out of memory")
def test_held(benchmark, weights): benchmark(lib.dropped)
"""
NVML = """
import os
NVML_CLOCK_SM, reads = 1, []
class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlDeviceGetHandleByUUID(uuid): return uuid
def nvmlDeviceGetClockInfo(handle, kind): return 1500
def nvmlDeviceGetComputeRunningProcesses(handle): raise NVMLError
def nvmlDeviceGetCurrentClocksEventReasons(handle):
    reads.append(1)
    return 0x40 * (len(reads) % 6 > 2 or 'ALWAYS_HOT' in os.environ)
"""


@pytest.fixture
def compare(tmp_path, monkeypatch):
    gpu = Project(tmp_path / "gpu").write("pynvml.py", NVML)
    source = ROOT / "tests/fixtures/fake_cuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", gpu.root / "libcuda.so.1"], check=True)
    for name in ("LD_LIBRARY_PATH", "FAKE_GPU", "PYTHONPATH"):
        monkeypatch.setenv(name, str(gpu.root))
    monkeypatch.setenv("PATH", str(gpu.root), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    project = Project(tmp_path / "project").write("lib.py", LIBRARY)
    tests = "".join(f"def test_{name}(benchmark): benchmark(lib.{name})\n" for name in NAMES)
    project.write("bench/test_it.py", f"import lib\n{tests}{HELD}")

    def run(names, *flags, mode="Default", **settings):
        gpu.write("nvidia-smi", f"#!/bin/sh\necho 0, GPU-fake, {mode}\n")
        (gpu.root / "nvidia-smi").chmod(0o755)
        project.configure({"threshold": "25%", **settings}).commit()
        project.edit("lib.py", "False", "True").commit()
        chosen = [f"-k{name}" for name in names]
        process = project.start("compare", "--pytest=bench", *chosen, *flags, "--format=json")
        out, err = process.communicate()
        done = Result(process.returncode, out, err)
        return done.report, {name.rpartition("test_")[2]: row for name, row in done.rows.items()}

    return run


def test_work_that_no_benchmark_waits_for_is_timed_and_a_new_wait_is_seen(compare):
    report, rows = compare(["steady", "dropped", "synced", "on_cpu"])
    assert {name: row["verdict"] for name, row in rows.items() if name != "synced"} == {
        "steady": "same",
        "dropped": "slower",
        "on_cpu": "same",
    }
    # A launch alone takes microseconds. The kernels take 2 and 8 ms.
    assert rows["steady"]["current"] > 0.0015 and rows["dropped"]["current"] > 0.006
    assert rows["synced"]["verdict"] == "slower" and "ahead of the GPU" in rows["synced"]["reason"]
    assert report["current"]["context"]["gpu"] == "Fake GPU"
    assert ["gpu_clock" in rows[name]["metrics"] for name in ("steady", "on_cpu")] == [True, False]
    assert any("were dropped: throttling began or ended" in note for note in report["warnings"])


@pytest.mark.parametrize(("name", "mode"), [("large", "Default"), ("dropped", "Exclusive_Process")])
def test_sides_that_cannot_share_the_gpu_take_it_in_turn(compare, name, mode):
    report, rows = compare([name], "--device=cuda", mode=mode)
    assert (rows[name]["verdict"], rows[name]["compared"]) == ("slower", True)
    assert rows[name]["why"] and rows[name]["high"] / rows[name]["low"] > 1.05
    assert any("one ran after the other" in note for note in report["warnings"])


def test_steady_throttling_drops_no_sample(compare, monkeypatch):
    monkeypatch.setenv("ALWAYS_HOT", "1")
    report, rows = compare(["dropped"], "--device=cuda", "--no-explain")
    assert rows["dropped"]["verdict"] == "slower"
    assert not [note for note in report["warnings"] if "disturbed samples" in note]


def test_a_process_that_is_kept_for_a_slow_fixture_gives_up_the_gpu_for_the_other_side(compare):
    _, rows = compare(["held"], "--device=cuda", "--no-explain")
    assert (rows["held"]["verdict"], rows["held"]["compared"]) == ("slower", True)


def test_bench_waits_for_a_second_device_and_leaves_it_current(compare):
    script = """if True:
        import adbench, ctypes
        gpu = ctypes.CDLL("libcuda.so.1")
        gpu.launch(1), gpu.set_device(1)
        (row,) = adbench.bench(lambda: gpu.launch(5000)).to_dict()["rows"]
        print(row["current"] >= 0.005, gpu.get_device())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True 1\n"


def test_the_cache_is_flushed_before_every_call(compare):
    _, rows = compare(["reader"], "--device=cuda", flush_l2=True)
    assert rows["reader"]["current"] > 0.015  # 20 ms, or 2 ms with its data in the cache
