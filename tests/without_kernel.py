"""Runs a command as on a kernel that lacks some features: `without_kernel.py landlock,namespaces ...`"""

import ctypes
import errno
import os
import platform
import struct
import sys

CALLS = {"landlock": 444, "namespaces": {"x86_64": 272, "aarch64": 97}.get(platform.machine())}


def refuse(features):
    """A seccomp filter answers that these system calls do not exist."""
    program = struct.pack("HBBI", 0x20, 0, 0, 0)  # loads the call's number
    for feature in features:
        program += struct.pack("HBBI", 0x15, 0, 1, CALLS[feature])
        program += struct.pack("HBBI", 0x06, 0, 0, 0x50000 | errno.ENOSYS)
    program += struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)  # allows any other
    libc, code = ctypes.CDLL(None), ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0  # no new privileges
    assert libc.prctl(22, ctypes.c_ulong(2), header) == 0


def has_landlock():
    arguments = map(ctypes.c_long, (CALLS["landlock"], 0, 0, 1))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*arguments) > 0


if __name__ == "__main__":
    refuse(filter(None, sys.argv[1].split(",")))
    os.execvp(sys.argv[2], sys.argv[2:])
