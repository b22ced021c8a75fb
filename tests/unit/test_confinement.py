"""What a confined process is refused, on kernels with and without Landlock and namespaces."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import psutil
import pytest
from support import ROOT, alive, wait_until
from without_kernel import has_landlock

from adbench.model.api import CONFINED_TO

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="takes away features of Linux")
KERNELS = ["", "namespaces", "landlock", "landlock,namespaces"]
SCRIPT = """
import ctypes, json, multiprocessing, os, pathlib, shutil, socket, sqlite3, subprocess, sys, tempfile
from adbench.worker import confinement
confinement.start()
own, libc = confinement.current(), ctypes.CDLL(None)
home, cache = map(pathlib.Path, sys.argv[1:3])
tcp, udp, outsider = map(int, sys.argv[3:6])
os.chdir(cache)
found = {}
for name, code in json.load(sys.stdin).items():
    own.begin_calls(str(cache))
    error = None
    try:
        exec(code)
    except Exception as raised:
        error = repr(raised)
    found[name] = error, str(own.objection() or "")
own.end_processes()
print(json.dumps(found))
"""
SEEN_BY_PYTHON = {
    "write": "(home / 'file').write_text('x')",
    "append": "open(home / 'file', 'a')",
    "update": "open(home / 'file', 'r+')",
    "truncate": "os.truncate(home / 'file', 0)",
    "create": "(home / 'new').touch()",
    "delete": "(home / 'file').unlink()",
    "delete a tree": "shutil.rmtree(home / 'folder')",
    "rename": "(home / 'file').rename(home / 'other')",
    "move in": "(home / 'file').rename(cache / 'taken')",
    "move out": "(cache / 'a').touch(); (cache / 'a').replace(home / 'file')",
    "folder": "(home / 'a' / 'b').mkdir(parents=True)",
    "mode": "(home / 'file').chmod(0)",
    "mode by descriptor": "os.fchmod(os.open(home / 'file', os.O_RDONLY), 0)",
    "times": "os.utime(home / 'file', (0, 0))",
    "through a link": "(cache / 'link').symlink_to(home); (cache / 'link/file').write_text('x')",
    "through a hard link": "os.link(home / 'file', cache / 'hard')",
    "by a relative path": "open('../home/file', 'w')",
    "swallowed": "try: open(home / 'file', 'w')\nexcept OSError: pass",
    "in a fork": "p = multiprocessing.Process(target=(home / 'file').unlink); p.start(); p.join()",
    "in another Python": "subprocess.run([sys.executable, '-c', f'open({str(home / \"file\")!r}, \"w\")'])",
    "connect": "socket.create_connection(('127.0.0.1', tcp))",
    "connect by name": "socket.create_connection(('localhost', tcp))",
    "datagram": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "local socket": "s = socket.socket(socket.AF_UNIX); s.connect(str(home / 'socket'))",
    "signal": "os.kill(outsider, 15)",
}
SEEN_BY_LANDLOCK = {
    "native write": "libc.creat(os.fsencode(home / 'file'), 0o600)",
    "native delete": "libc.unlink(os.fsencode(home / 'file'))",
    "native rename": "libc.rename(os.fsencode(home / 'file'), os.fsencode(home / 'other'))",
    "shell": "os.system(f'rm -r {home}/folder; echo x > {home}/file')",
    "database": "sqlite3.connect(home / 'data.db').execute('create table t (x)')",
    "native connect": textwrap.dedent("""
        import struct
        address = struct.pack('H', 2) + struct.pack('>H4B8x', tcp, 127, 0, 0, 1)
        libc.connect(libc.socket(2, 1, 0), address, 16)"""),
}
ALLOWED = {
    "read": "assert (home / 'file').read_text() == 'mine'",
    "cache": "(cache / 'x').write_text('x'); (cache / 'x').rename(cache / 'y'); os.remove('y')",
    "temporary": "d = tempfile.mkdtemp(); open(d + '/x', 'w').close(); shutil.rmtree(d)",
    "devices": "open(os.devnull, 'w').write('x'); open('/dev/stderr', 'w').close()",
    "an existing folder": "(home / 'folder').mkdir(exist_ok=True)",
    "own server": "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())",
    "own local socket": textwrap.dedent("""
        s = socket.socket(socket.AF_UNIX); s.bind(path := tempfile.mktemp()); s.listen()
        socket.socket(socket.AF_UNIX).connect(path)"""),
    "a pool of forks": "with multiprocessing.Pool(1) as p: assert p.map(abs, [-1]) == [1]",
    "spawning": "p = multiprocessing.get_context('spawn').Process(); p.start(); p.join(); assert p.exitcode == 0",
    "bytecode": "sys.dont_write_bytecode = False; sys.path.append(str(home)); import library",
}


class Machine:
    """A user's files, services and processes."""

    def __init__(self, root):
        self.home, self.cache = root / "home", root / "cache"
        (self.home / "folder").mkdir(parents=True)
        self.cache.mkdir()
        for name, text in {"file": "mine", "folder/inner": "mine", "library.py": ""}.items():
            (self.home / name).write_text(text)
        self.tcp = socket.create_server(("127.0.0.1", 0))
        self.udp, self.local = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX)
        self.udp.bind(("127.0.0.1", 0))
        self.local.bind(str(self.home / "socket"))
        self.local.listen()
        self.outsider = subprocess.Popen(["sleep", "100"], start_new_session=True)

    def state(self):
        details = {path: path.lstat() for path in self.home.rglob("*")}
        files = {path: (s.st_size, s.st_mode, s.st_mtime_ns) for path, s in details.items()}
        reached = select.select([self.tcp, self.udp, self.local], [], [], 0)[0]
        return files, reached, self.outsider.poll()

    def run(self, lacking, actions):
        numbers = [own.getsockname()[1] for own in (self.tcp, self.udp)] + [self.outsider.pid]
        command = [sys.executable, "-c", SCRIPT, self.home, self.cache, *map(str, numbers)]
        folders = [str(self.cache), str(self.cache.with_name("temporary"))]
        os.makedirs(folders[1], exist_ok=True)
        done = subprocess.run(
            [sys.executable, ROOT / "tests/without_kernel.py", lacking, *command],
            input=json.dumps(actions),
            env=os.environ | {CONFINED_TO: json.dumps(folders)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def machine():
    with tempfile.TemporaryDirectory() as root:  # a socket's path must be short
        yield (own := Machine(Path(root).resolve()))
        own.outsider.kill()
        own.outsider.wait()


@pytest.mark.parametrize("lacking", KERNELS)
def test_python_is_refused_each_effect_and_the_refusal_is_named(machine, lacking):
    before, found = machine.state(), machine.run(lacking, SEEN_BY_PYTHON)
    assert machine.state() == before
    assert [name for name, (_, told) in found.items() if not told.startswith("it tried to")] == []
    assert found["delete"][1] == f"it tried to delete {machine.home}/file"


@pytest.mark.skipif(not has_landlock(), reason="needs Landlock")
@pytest.mark.parametrize("lacking", KERNELS[:2])
def test_the_kernel_refuses_native_code_and_other_programs(machine, lacking):
    before = machine.state()
    assert len(machine.run(lacking, SEEN_BY_LANDLOCK)) == len(SEEN_BY_LANDLOCK)
    assert machine.state() == before


def test_without_landlock_what_cannot_be_confined_is_not_started(machine):
    actions = {name: SEEN_BY_LANDLOCK[name] for name in ("shell", "database")}
    before, found = machine.state(), machine.run("landlock", actions)
    assert machine.state() == before
    assert "without Landlock" in found["shell"][1] and "data.db" in found["database"][1]


@pytest.mark.parametrize("lacking", KERNELS)
def test_what_stays_within_a_test_is_allowed(machine, lacking):
    before, found = machine.state(), machine.run(lacking, ALLOWED)
    assert found == {name: [None, ""] for name in ALLOWED}
    assert machine.state() == before
    assert [path.name.partition(".")[0] for path in machine.cache.rglob("*.pyc")] == ["library"]


def test_a_daemon_is_noticed_and_ended(machine):
    code = """
        import time
        if not os.fork():
            os.setsid()
            if not os.fork():
                (cache / 'pid').write_text(str(os.getpid()))
                time.sleep(100)
            os._exit(0)
        os.wait()
        while not (cache / 'pid').exists() or not (cache / 'pid').read_text():
            time.sleep(0.01)
        """
    assert machine.run("", {"daemon": textwrap.dedent(code)})["daemon"][1] == (
        "it leaves a process running"
    )
    pid = int((machine.cache / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or not alive([psutil.Process(pid)]))


def test_calls_that_fill_the_disk_are_stopped(machine):
    smaller = "confinement._MOST_BYTES_OF_FILES = 2**20\nown._free = [2**62] * len(own._free)\n"
    write = smaller + "open(tempfile.mktemp(), 'wb').write(bytes({}))"
    found = machine.run("", {"little": write.format(2**18), "much": write.format(2**21)})
    assert (found["little"][1], "filled" in found["much"][1]) == ("", True)
