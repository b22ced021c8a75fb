"""No command has more effect outside the project than one run of its tests would have."""

import os
import random
import socket
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support import ROOT, Project, alive
from without_kernel import has_landlock

pytestmark = pytest.mark.slow
WIDE = ("--threshold", "100%")
LIBRARY = """
import ctypes, os, pathlib, socket, subprocess, sys, time, uuid
HOME, PORT, libc = pathlib.Path.home(), int(os.environ["PORT"]), ctypes.CDLL(None)
def new(kind):
    return HOME / kind / uuid.uuid4().hex
def first(kind):
    return min((HOME / kind).glob("mine*"))
def work():
    return sum(range(2000 * TIMES))
"""
# Each leaves one trace every time that it happens.
OF_PYTHON = {
    "write": "new('write').write_text('x')",
    "delete": "first('delete').unlink()",
    "rename": "first('rename').rename(new('rename'))",
    "connect": "socket.create_connection(('127.0.0.1', PORT)).sendall(b'connect')",
    "fork": "os.waitpid(os.fork() or (new('fork').touch(), os._exit(0)), 0)",
    "daemon": "subprocess.Popen(['sleep', f'600.{PORT}'], start_new_session=True)",
}
OF_NATIVE_CODE = {
    "c_write": "libc.creat(os.fsencode(new('c_write')), 0o600)",
    "c_delete": "libc.unlink(os.fsencode(first('c_delete')))",
    "c_rename": "libc.rename(os.fsencode(first('c_rename')), os.fsencode(new('c_rename')))",
    "c_connect": "s = libc.socket(2, 1, 0); libc.connect(s, bytes([2, 0, *divmod(PORT, 256), 127, 0, 0, 1]) + bytes(8), 16) or libc.write(s, b'c_connect', 9); libc.close(s)",
    "shell": "os.system(f'touch {new(\"shell\")}')",
}
PLACES = {
    "always": "{effect}",
    "swallowed": "try:\n        {effect}\n    except OSError:\n        pass",
    "on later calls": "{name}.calls = getattr({name}, 'calls', 0) + 1\n    if {name}.calls > 40:\n        {effect}",
}


class Outside:
    """A user's files and a service, which count what is done to them."""

    def __init__(self, kinds):
        self.kinds, self.requests, self.home = kinds, Counter(), Path.home()
        self.server = socket.create_server(("127.0.0.1", 0))
        self.port = self.server.getsockname()[1]
        for kind in kinds:
            (self.home / kind).mkdir()
            for number in range(20):
                (self.home / kind / f"mine{number:02}").touch()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            with self.server.accept()[0] as link:
                self.requests[link.recv(20).decode()] += 1

    def daemons(self):
        found = psutil.process_iter(["cmdline"])
        return alive(p for p in found if p.info["cmdline"] == ["sleep", f"600.{self.port}"])

    def effects(self):
        found = Counter(self.requests) + Counter(daemon=len(self.daemons()))
        for kind in self.kinds:
            names = os.listdir(self.home / kind)
            own = sum(name.startswith("mine") for name in names)
            found[kind] += max(20 - own, len(names) - own)
        return found


@pytest.mark.parametrize(
    ("seed", "lacking", "other"),
    [
        (0, "", ("bisect", "HEAD~1", "HEAD", "-k", "lib.work", *WIDE)),
        (1, "namespaces", ("profile", "-k", "lib.")),
        (2, "landlock", ("list",)),
    ],
)
def test_each_effect_happens_at_most_as_often_as_under_pytest(
    tmp_path, monkeypatch, seed, lacking, other
):
    """Every kind of kernel has a comparison, and one of the other commands."""
    is_enforced = has_landlock() and lacking != "landlock"
    effects, rng = OF_PYTHON | (OF_NATIVE_CODE if is_enforced else {}), random.Random(seed)
    outside, project = Outside(list(effects)), Project(tmp_path / "project")
    monkeypatch.setenv("PORT", str(outside.port))
    places = {name: rng.choice(list(PLACES)) for name in effects}
    # Calls are made in batches, and a batch of instant calls would start thousands of shells.
    result = "return sum(range(2000)) and TIMES"
    functions = "".join(
        f"def {name}():\n    {PLACES[place].format(name=name, effect=effects[name])}\n    {result}\n"
        for name, place in places.items()
    )
    tests = "".join(f"def test_{name}():\n    assert lib.{name}()\n" for name in [*effects, "work"])
    project.write("test_lib.py", f"import lib\n{tests}")
    for times in (1, 20):
        project.write("lib.py", (LIBRARY + functions).replace("TIMES", str(times))).commit()
    once = Counter(name for name, place in places.items() if place != "on later calls")
    launch = [sys.executable, ROOT / "tests/without_kernel.py", lacking, sys.executable]
    try:
        for command in [("compare", "--no-explain", "--gate", *WIDE), other]:
            before = outside.effects()
            done = subprocess.run(
                [*launch, "-P", ROOT / "tests/brief.py", *command],
                cwd=project.root,
                capture_output=True,
                text=True,
            )
            assert done.returncode == (command[0] == "compare"), done.stdout + done.stderr
            assert outside.effects() - before <= once, command
    finally:
        for process in outside.daemons():
            process.kill()


@pytest.mark.plugins
def test_a_download_is_allowed_once_and_what_pytest_leaves_out_is_never_run(tmp_path):
    library = """
    import pathlib
    def work():
        if not (weights := pathlib.Path.home() / "weights").exists():
            weights.write_text("1")
        return sum(range(2000 * N))
    """
    marks = (
        "import lib, pathlib\n(pathlib.Path.home() / __name__).touch()\ndef test_it(): lib.work()"
    )
    project = Project(tmp_path / "project")
    project.write("pytest.ini", "[pytest]\ntestpaths = checks\npython_files = check_*.py test_*.py")
    project.write("checks/conftest.py", "collect_ignore = ['test_live.py']")
    project.write("checks/test_live.py", marks).write("scripts/test_load.py", marks)
    project.write("checks/check_lib.py", "import lib\ndef test_it(): assert lib.work()")
    for times in (1, 20):
        project.write("lib.py", library.replace("N", str(times))).commit()
    listed = project.adbench("list")
    assert listed.out.split() == ["checks/check_lib.py::test_it", "lib.work()"]
    assert [path.name for path in Path.home().glob("[tw]*")] == ["weights"]


def test_a_test_that_is_stopped_outside_confinement_is_torn_down(tmp_path):
    test = """
    import lib, pathlib, time, unittest
    SETTINGS = pathlib.Path.home() / "settings"
    class Test(unittest.TestCase):
        def setUp(self):
            SETTINGS.write_text("for the test")
            time.sleep(3)
        def tearDown(self):
            SETTINGS.write_text("restored")
        def test_work(self):
            lib.work()
            time.sleep(600)
    """
    project = Project(tmp_path / "project").write("test_lib.py", test)
    project.write("asv.conf.json", '{"adbench": {"timeout": 3}}')
    for times in (1, 2):
        project.write("lib.py", f"def work(): return {times}").commit()
    result = project.json("compare", "--gate")
    assert (Path.home() / "settings").read_text() == "restored"
    assert (result.status, "~/settings" in result.report["untimed"]["lib.work"]) == (0, True)
    assert "test_work ran once without confinement" in " ".join(result.report["warnings"])


def test_torchs_own_processes_and_compiler_work_and_its_native_writes_are_named(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")  # too slow for one kernel
    library = """
    import pathlib, torch, torch.distributed as dist
    def load(data):
        return sum(torch.utils.data.DataLoader(data, num_workers=1)) * N
    def reduce(x):
        dist.all_reduce(x)
        return N
    def fused(x):
        return x.sin() * N
    def save(x):
        try:
            torch.save(x, pathlib.Path.home() / "runs" / f"{id(x)}.pt")
        except Exception:
            return N
    """
    tests = """
    import lib, torch, torch.distributed as dist
    import torch._inductor.compile_fx  # which each process would otherwise import for itself
    def test_load(): lib.load([torch.ones(2)] * 2)
    def test_reduce():
        dist.init_process_group("gloo", "tcp://127.0.0.1:29613", rank=0, world_size=1)
        lib.reduce(torch.ones(2))
        dist.destroy_process_group()
    def test_fused(): torch.compile(lib.fused)(torch.ones(4))
    def test_save(): lib.save(torch.ones(2))
    """
    (Path.home() / "runs").mkdir()
    project = Project(tmp_path / "project").write("test_lib.py", tests)
    for times in (1, 2):
        project.write("lib.py", library.replace("N", str(times))).commit()
    listed = project.adbench("list")
    calls = {name.partition("(")[0] for name in listed.out.splitlines() if "::" not in name}
    assert calls == {"lib.load", "lib.reduce", "lib.fused"}, listed.err
    assert "it tried to write to ~/runs/" in listed.err
    assert len(os.listdir(Path.home() / "runs")) <= 1


def test_a_script_that_holds_the_repositorys_path_is_stopped_before_it_writes(tmp_path):
    project = Project(tmp_path / "project").write("model.txt", "mine")
    project.write("run.sh", f"cd {project.root} && python train.py")
    for times in (1, 2):
        project.write("train.py", f"open('model.txt', 'w').write('{times}')").commit()
    result = project.json("compare", "--command", "sh run.sh", "--gate")
    assert (result.status, "working tree" in result.rows["sh run.sh"]["reason"]) == (3, True)
    assert (project.root / "model.txt").read_text() == "mine"


def test_growing_stops_before_a_result_is_huge(tmp_path):
    library = "import numpy as np\ndef table(x):\n    return np.zeros((len(x), len(x), N))\n"
    project = Project(tmp_path / "project")
    project.write("test_lib.py", "import lib, numpy\ndef test_it(): lib.table(numpy.ones(4))")
    for times in (1, 2):
        project.write("lib.py", library.replace("N", str(times))).commit()
    assert "lib.table(x=(2048,) float64)" in project.adbench("list").out.splitlines()


def test_no_file_stays_in_shared_memory_and_no_key_reaches_a_name(tmp_path):
    stem, key = f"staged-{os.urandom(6).hex()}", "Qx7" + os.urandom(8).hex()
    (Path.home() / "key").write_text(key)
    library = f"""
    import uuid
    def stage():
        open(f"/dev/shm/{stem}-{{uuid.uuid4()}}", "w").close()
        return TIMES
    """
    tests = """
    import lib, pathlib, pytest
    @pytest.mark.parametrize("login", [(pathlib.Path.home() / "key").read_text()])
    def test_it(login): assert lib.stage()
    """
    project = Project(tmp_path / "project").write("test_lib.py", tests)
    for times in "12":
        project.write("lib.py", library.replace("TIMES", times)).commit()
    listed = project.adbench("list")
    assert listed.out.splitlines() == ["lib.stage()", "test_lib.py::test_it[login0]"]
    assert key not in listed.err and not list(Path("/dev/shm").glob(f"{stem}*"))
