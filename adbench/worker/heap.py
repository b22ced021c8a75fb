"""glibc's allocator: holding it steady, and asking what it holds."""

import ctypes
import math
import mmap
import os
import sys
from contextlib import suppress
from functools import cache

from adbench.system import limits

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # options of mallopt
_HIGHEST_THRESHOLD = 2**25  # to which glibc raises its own
_HUGE_HEAP = 2**30  # bytes of address space, which take no memory until they are touched
_BYTES_OF_A_SMALL_OBJECT = 48  # about; Python keeps those in arenas of its own
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
_LIBC = ctypes.CDLL(None)
_padding: list[bytes] = []


class _Totals(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


def hold_steady() -> None:
    """glibc moves its thresholds with a process's history, which biases each in its own way: a
    buffer is mapped afresh on every call in some processes, at 20% on Conv reverse."""
    with suppress(AttributeError):  # another C library
        _LIBC.mallopt(_MMAP_MAX, 0)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def settle() -> None:
    """Fixes the thresholds where they end up in a long run, so that the largest buffers are still
    mapped afresh, as they are under another tool."""
    with suppress(AttributeError):
        _LIBC.mallopt(_MMAP_THRESHOLD, _HIGHEST_THRESHOLD)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2 * _HIGHEST_THRESHOLD)


def use_huge_pages() -> None:
    """For a heap that is held steady. Where small pages land in physical memory decides which of
    them compete for the caches, so a case of many megabytes is some 4% off, by luck, in each
    process. Huge pages lie alike in all."""
    if not hasattr(mmap, "MADV_HUGEPAGE") or limits.address_space() < math.inf or not _is_glibcs():
        return
    _LIBC.malloc.restype = ctypes.c_void_p
    if block := _LIBC.malloc(ctypes.c_size_t(_HUGE_HEAP)):
        start = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        _LIBC.madvise(start, ctypes.c_size_t(_HUGE_HEAP), mmap.MADV_HUGEPAGE)
        # The heap keeps the block, which stays marked for huge pages.
        _LIBC.free(ctypes.c_void_p(block))


def shuffle() -> None:
    """Randomises this worker's heap layout, so that a bias from the layout does not repeat in all
    workers."""
    _padding.extend(bytes(512 + 256 * size) for size in os.urandom(8))


def in_use() -> int | None:
    """Bytes that have been allocated and not freed, whether or not they were ever touched."""
    if (allocated := from_malloc()) is None:
        return None
    return allocated + _BYTES_OF_A_SMALL_OBJECT * sys.getallocatedblocks()


def from_malloc() -> int | None:
    """The same without Python's small objects, which are slow to count."""
    if not (hasattr(_LIBC, "mallinfo2") and _is_glibcs()):
        return None
    _LIBC.mallinfo2.restype = _Totals
    totals = _LIBC.mallinfo2()
    return totals.uordblks + totals.hblkhd


@cache
def _is_glibcs() -> bool:
    """False where jemalloc, mimalloc or the like has replaced glibc's allocator. The address of
    `malloc` would not tell, since Debian's Python has a stub of its own for that function."""
    with suppress(OSError):
        libraries = ctypes.CDLL("libc.so.6"), _LIBC
        own, used = (ctypes.cast(each.posix_memalign, ctypes.c_void_p) for each in libraries)
        return own.value == used.value
    return False
