"""The audit hook that refuses what a confined Python process may not do, and records each refusal.

A Python process that a test starts loads this file by its path, so it imports nothing of adbench.
"""

import errno
import fcntl
import ipaddress
import json
import os
import socket
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any, NamedTuple

VARIABLE = "ADBENCH_CONFINEMENT_RULES"
TOOL_STARTERS = (
    *("/torch/_inductor/", "/torch/utils/cpp_extension.py", "/triton/"),
    *("/platform.py", "/ctypes/util.py", "/cpuinfo/"),
)
"""These start programs that run nothing of the project's: compilers, and queries of the host."""

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec")
_GET_PATH = 50  # macOS's F_GETPATH
_LISTENING, _UNCONNECTED = "0A", "07"  # the states of a TCP and of a UDP socket in /proc/net


class Rules(NamedTuple):
    writable: list[str]  # real paths
    log: str  # the file of refusals, which forks and children share with their worker
    has_landlock: bool
    has_own_network: bool
    taken_ports: list[int]  # by the machine's own services
    made: str = ""  # the file that lists what is made (+) and removed (-) in /dev/shm


class Guard:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._folders = tuple(path + os.sep for path in rules.writable)
        self._file_checks: dict[str, Callable[..., str | None]] = {
            "open": lambda path, mode, flags: self._writing(path) if flags & WRITING else None,
            "os.truncate": lambda path, length: self._writing(path),
            "os.mkdir": lambda path, mode, folder: self._creating(path, folder),
            "os.symlink": lambda aim, path, folder: self._creating(path, folder),
            "os.link": self._linking,
            "os.rename": self._renaming,
            **dict.fromkeys(["os.remove", "os.rmdir"], self._deleting),
            **dict.fromkeys(["os.chmod", "os.chown", "os.utime"], self._changing),
            **dict.fromkeys(
                ["os.setxattr", "os.removexattr", "os.chflags"],
                lambda path, *_: self._writing(path),
            ),
            "sqlite3.connect": self._opening_database,
        }
        self._checks: dict[str, Callable[..., str | None]] = {
            **self._file_checks,
            "socket.bind": self._binding,
            **dict.fromkeys(["socket.connect", "socket.sendto", "socket.sendmsg"], self._sending),
            **dict.fromkeys(["socket.getaddrinfo", "socket.gethostbyname"], _looking_up),
            "syslog.syslog": lambda *_: "write to the system's log",
            **dict.fromkeys(["os.kill", "os.killpg"], _signalling),
            **dict.fromkeys(() if rules.has_landlock else _STARTS, _starting),
        }

    def install(self) -> None:
        checks, refuse = self._checks, self.refuse

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in checks and (action := checks[event](*arguments)):
                refuse(action)

        sys.addaudithook(hook)

    def refuse(self, action: str) -> None:
        if "__pycache__" not in action:  # bytecode that cannot be cached is no loss
            with suppress(OSError), open(self.rules.log, "ab") as log:
                log.write(f"{json.dumps(action)}\n".encode())
        raise PermissionError(errno.EACCES, f"adbench does not let a test {action}")

    def check_writes_of(self, module: Any, name: str) -> None:
        """Native code raises no audit event, so its entry point is made to check its path."""
        create = getattr(module, name)

        @wraps(create, updated=())
        def checked(*args: Any, **keywords: Any) -> Any:
            for path in (each for each in args[:2] if isinstance(each, str | os.PathLike)):
                if not self.may_write(real := os.path.realpath(path)):
                    self.refuse(f"write to {real}")
            return create(*args, **keywords)

        setattr(module, name, checked)

    def may_write(self, real_path: str) -> bool:
        own = f"/proc/{os.getpid()}/"  # to which /dev/stdout leads, if it is a pipe
        return (real_path + os.sep).startswith((*self._folders, own, "/dev/fd/"))

    def _outside(
        self, path: Any, folder: int | None = None, follows: bool = True, removes: bool = False
    ) -> str | None:
        """The real path, if it is not writable. The last part is resolved only if it `follows`."""
        if isinstance(path, int):
            return None
        with suppress(OSError, TypeError, ValueError):  # the caller meets it too
            given = os.path.join(_path_of(folder), os.fsdecode(path))
            parent, name = os.path.split(given.rstrip(os.sep))
            real = os.path.join(os.path.realpath(parent), name)
            real = os.path.realpath(given) if follows or name in (".", "..") else real
            if os.path.dirname(real) == "/dev/shm" and (removes or not os.path.lexists(real)):
                with open(self.rules.made, "ab") as made:
                    made.write((b"-" if removes else b"+") + os.fsencode(real) + b"\0")
            return None if self.may_write(real) else real
        return None

    def _writing(self, path: Any) -> str | None:
        return (real := self._outside(path)) and f"write to {real}"

    def _changing(self, path: Any, *details: Any) -> str | None:
        """A file that was opened for reading can be changed through its descriptor too."""
        real = self._outside(_path_of(path) if isinstance(path, int) else path, details[-1])
        return real and f"change {real}"

    def _creating(self, path: Any, folder: int | None) -> str | None:
        """What exists already makes the call fail as usual, which `makedirs` relies on."""
        real = self._outside(path, folder, follows=False)
        return f"create {real}" if real and not os.path.lexists(real) else None

    def _deleting(self, path: Any, folder: int | None) -> str | None:
        real = self._outside(path, folder, follows=False, removes=True)
        return real and f"delete {real}"

    def _renaming(self, old: Any, new: Any, old_folder: int, new_folder: int) -> str | None:
        if real := self._outside(old, old_folder, follows=False, removes=True):
            return f"rename {real}"
        return (real := self._outside(new, new_folder, follows=False)) and f"write to {real}"

    def _linking(self, old: Any, new: Any, old_folder: int, new_folder: int) -> str | None:
        """A hard link would make the file writable under its new name."""
        real = self._outside(old, old_folder)
        return f"link to {real}" if real else self._creating(new, new_folder)

    def _opening_database(self, name: Any) -> str | None:
        """Under Landlock, SQLite opens the file for reading, and only a write fails."""
        path, _, options = os.fsdecode(name).removeprefix("file:").partition("?")
        return None if self.rules.has_landlock or "mode=ro" in options else self._writing(path)

    def _binding(self, own: socket.socket, address: Any) -> str | None:
        is_file = own.family == socket.AF_UNIX and not _is_abstract(address)
        return self._writing(address) if is_file else None

    def _sending(self, own: socket.socket, address: Any) -> str | None:
        if address is None:  # to wherever it has connected
            return None
        if own.family == socket.AF_UNIX:
            if not _is_abstract(address):
                return (real := self._outside(address)) and f"connect to {real}"
            is_own = os.fsencode(address) in _own_addresses()
            return None if is_own else f"connect to {address!r}"
        if own.family not in (socket.AF_INET, socket.AF_INET6):
            return f"connect to {address!r}"
        host, port = os.fsdecode(address[0]), address[1]
        return None if _is_local(host) and self._is_open(port) else f"connect to {host}:{port}"

    def _is_open(self, port: int) -> bool:
        """True for the process's own ports, and for one that nothing holds."""
        if any(own[1] == port for own in _own_addresses() if isinstance(own, tuple)):
            return True
        if (held := ports()) is None:
            return False
        return self.rules.has_own_network if port in held else port not in self.rules.taken_ports


def ports() -> set[int] | None:
    """Those on which something in this network receives, or None where that cannot be known."""
    found = set()
    for name in ("tcp", "tcp6", "udp", "udp6"):
        with suppress(OSError), open(f"/proc/self/net/{name}") as table:
            rows = [line.split() for line in table][1:]
            state = _LISTENING if name.startswith("tcp") else _UNCONNECTED
            found |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == state}
    return found if os.path.isdir("/proc/self/net") else None


def children(process: int) -> list[int]:
    """Empty without Linux's /proc."""
    found = list[int]()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):
            with suppress(OSError), open(f"/proc/{process}/task/{thread}/children") as listing:
                found += map(int, listing.read().split())
    return found


def descendants(process: int) -> list[int]:
    return [each for child in children(process) for each in (child, *descendants(child))]


def _signalling(process: int, number: int) -> str | None:
    with suppress(ProcessLookupError):
        is_own = process != -1 and os.getsid(abs(process)) == os.getsid(0)
        if number and not (is_own or abs(process) in descendants(os.getpid())):
            return "signal a process that it did not start"
    return None


def _starting(program: Any, *details: Any) -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame:
        if any(tool in frame.f_code.co_filename for tool in TOOL_STARTERS):
            return None
        frame = frame.f_back
    return "start another program, which cannot be confined without Landlock"


def _looking_up(host: Any, *details: Any) -> str | None:
    name = os.fsdecode(host or "")
    with suppress(ValueError):
        ipaddress.ip_address(name)
        return None
    return None if _is_local(name) else f"connect to {name}"


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        return address.is_loopback or address.is_unspecified
    return host in ("", "localhost", socket.gethostname())


def _is_abstract(address: Any) -> bool:
    return os.fsencode(address)[:1] in (b"", b"\0")


def _own_addresses() -> Iterator[Any]:
    """Of the sockets that this process holds, also those that native code has opened."""
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(number).st_mode):
                # Wrapping a socket makes it non-blocking if a default timeout has been set.
                is_blocking = os.get_blocking(number)
                own = socket.SocketType(fileno=os.dup(number))
                address = own.getsockname()
                own.close()
                os.set_blocking(number, is_blocking)
                yield address


def _path_of(descriptor: int | None) -> str:
    if descriptor is None or descriptor < 0:
        return ""
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, _GET_PATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"
