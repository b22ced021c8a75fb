"""The GPU through its driver, which serves every framework and every stream alike."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from functools import cache

from adbench.model.failure import Failure
from adbench.model.reasons import Reason

_OUT_OF_MEMORY = 2
_L2_CACHE_SIZE = 38  # an attribute of a device


def is_started() -> bool:
    """Whether anything in this process uses a GPU. Asking does not start the driver."""
    return bool(_devices_in_use())


def wait() -> None:
    """Until all that has been queued is done, on every device that this process uses."""
    for device in _devices_in_use():
        with _on(device):
            _call("cuCtxSynchronize")


def flush_l2() -> None:
    """Queues a write that pushes everything else out of the cache."""
    for device in _devices_in_use():
        with _on(device):
            _call("cuMemsetD8_v2", _scratch(device)[0], 0, _scratch(device)[1])


def name() -> str:
    text = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", text, len(text), _devices_in_use()[0])
    return text.value.decode()


def _devices_in_use() -> list[int]:
    driver, count, flags, active = _driver(), c_int(), c_uint(), c_int()
    if not driver or driver.cuDeviceGetCount(byref(count)):  # it fails until the driver is started
        return []
    ask = driver.cuDevicePrimaryCtxGetState
    return [
        n for n in range(count.value) if not ask(n, byref(flags), byref(active)) and active.value
    ]


@contextmanager
def _on(device: int) -> Iterator[None]:
    """The device that was current, which belongs to the user's code, is current again after it."""
    _call("cuCtxPushCurrent_v2", _context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", None)


@cache
def _scratch(device: int) -> tuple[c_void_p, c_size_t]:
    _call("cuDeviceGetAttribute", byref(size := c_int()), _L2_CACHE_SIZE, device)
    _call("cuMemAlloc_v2", byref(address := c_void_p()), length := c_size_t(2 * size.value))
    return address, length


@cache
def _context(device: int) -> c_void_p:
    _call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
    return context


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        if code == _OUT_OF_MEMORY:
            raise Failure(f"the GPU reports out of memory, in {function}", Reason.GPU_FULL)
        raise Failure(f"the GPU reports error {code}, in {function}", Reason.ERROR)


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
