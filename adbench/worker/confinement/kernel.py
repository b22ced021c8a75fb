"""What Linux enforces for a confined process and for all that it starts, native code included.

None of it needs privileges. Each part is left out where the kernel or a container refuses it.
"""

import ctypes
import fcntl
import os
import socket
import stat
import struct
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_PATH_RULE, _PORT_RULE = 1, 2
_WRITE_FILE, _TRUNCATE, _CONNECT_UNIX = 1 << 1, 1 << 14, 1 << 16
# The rights to change files, by the version of Landlock that added them.
_FILE_RIGHTS = {1: _WRITE_FILE | 0x1FF0, 2: 1 << 13, 3: _TRUNCATE, 9: _CONNECT_UNIX}
_CONNECT_TCP, _VERSION_WITH_PORTS = 1 << 1, 4
_ABSTRACT_SOCKETS_AND_SIGNALS, _VERSION_WITH_SCOPES = 0b11, 6
_PORTS_FOR_TESTS = range(10_000, 2**16)  # process groups use these, and few remote services do
# The C library looks up users through these sockets, and CUDA's driver talks to its own.
_SYSTEM_SOCKETS = ("/run/nscd", "/run/systemd/userdb", "/var/lib/sss", "/run/nvidia-persistenced")
_NEW_USERS, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 36, 38
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def restrict(writable: Iterable[str], taken_ports: Collection[int] | None) -> bool:
    """Has Landlock refuse writing anywhere else. Returns False where there is no Landlock.

    Without a private network, `taken_ports` are those of the machine's own services. Landlock knows
    only port numbers, so it closes those ports and the low ones.
    """
    version = _call(_CREATE_RULESET, 0, 0, 1) if sys.platform == "linux" else 0
    if version < 1:
        return False
    rights = sum(bits for added, bits in _FILE_RIGHTS.items() if added <= version)
    has_ports = taken_ports is not None and version >= _VERSION_WITH_PORTS
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= _VERSION_WITH_SCOPES else 0
    handled = struct.pack("QQQ", rights, _CONNECT_TCP if has_ports else 0, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in writable:
            _allow(ruleset, path, rights)
        _allow(ruleset, "/proc", rights & (_WRITE_FILE | _TRUNCATE))  # CUDA names its threads there
        for path in _SYSTEM_SOCKETS:
            _allow(ruleset, path, rights & _CONNECT_UNIX)
        for port in {*_PORTS_FOR_TESTS}.difference(taken_ports or ()) if has_ports else ():
            _call(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)
        _set(_SET_NO_NEW_PRIVILEGES)
        return _call(_RESTRICT_SELF, ruleset, 0) == 0
    finally:
        with suppress(OSError):
            os.close(ruleset)


def isolate_network() -> bool:
    """Moves this process into a network namespace that has only a loopback of its own."""
    if sys.platform != "linux":
        return False
    # Some systems grant a user namespace and then refuse its use, and there is no way back out.
    if (trial := os.fork()) == 0:
        os._exit(0 if renew_network() or _as_namespace_owner() else 1)
    return os.waitpid(trial, 0)[1] == 0 and (renew_network() or _as_namespace_owner())


def renew_network() -> bool:
    """For root, or for a fork of an isolated process, which may then use its twin's ports."""
    if _libc.unshare(_NEW_NETWORK):
        return False
    with suppress(OSError), socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        return True
    return False


def adopt_orphans() -> None:
    """A daemon that this process starts stays among its children, where it can be found."""
    if sys.platform == "linux":
        _set(_SET_CHILD_SUBREAPER)


def _as_namespace_owner() -> bool:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_USERS):
        return False
    settings = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    with suppress(OSError):
        for name, text in settings.items():
            Path("/proc/self", name).write_text(text)
        return renew_network()
    return False


def _allow(ruleset: int, path: str, rights: int) -> None:
    with suppress(OSError):  # this machine has no such path
        handle = os.open(path, os.O_PATH)
        if not stat.S_ISDIR(os.fstat(handle).st_mode):
            rights &= _WRITE_FILE | _TRUNCATE
        _call(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)


def _set(option: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _call(*arguments: int | bytes) -> int:
    return _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
