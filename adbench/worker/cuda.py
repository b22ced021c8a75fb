"""The GPU through its driver, which serves every framework and every stream alike."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from functools import cache

from adbench.model.failure import Failure
from adbench.model.reasons import Reason

_OUT_OF_MEMORY = 2
_L2_CACHE_SIZE = 38  # an attribute of a device


def is_started() -> bool:
    """Whether anything in this process uses the GPU. Asking does not start it."""
    driver, flags, active = _driver(), c_uint(), c_int()
    failed = not driver or driver.cuDevicePrimaryCtxGetState(0, byref(flags), byref(active))
    return not failed and bool(active.value)


def wait() -> None:
    """Until all that has been queued is done."""
    _enter()
    _call("cuCtxSynchronize")


def flush_l2() -> None:
    """Queues a write that pushes everything else out of the cache."""
    _call("cuMemsetD8_v2", _scratch()[0], 0, _scratch()[1])


def name() -> str:
    _call("cuDeviceGetName", text := ctypes.create_string_buffer(256), len(text), 0)
    return text.value.decode()


@cache
def _scratch() -> tuple[c_void_p, c_size_t]:
    _enter()
    _call("cuDeviceGetAttribute", byref(size := c_int()), _L2_CACHE_SIZE, 0)
    _call("cuMemAlloc_v2", byref(address := c_void_p()), length := c_size_t(2 * size.value))
    return address, length


@cache
def _enter() -> None:
    """A framework may have used the device only from threads of its own."""
    _call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), 0)
    _call("cuCtxSetCurrent", context)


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
