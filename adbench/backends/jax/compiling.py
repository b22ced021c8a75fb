"""Follows JAX's tracing and compiling.

The hook is set while JAX is still being imported, so nothing here imports it at the top.
"""

import inspect
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from types import FrameType, ModuleType
from typing import Any

from ...model.compiling import CompileLog, Operation
from ...model.profiles import Frame

_TRACING = ("/jaxpr_trace_duration", "/jaxpr_to_mlir_module_duration")
_OPERATION = re.compile(r'(?m)^\s*(?:%\S+ = )?"?(?:\w+\.)?(?!func\b|return\b|module\b)([a-z]\w*)\b')
_LOCATION = re.compile(r'"([^"]*)"\("([^"]+)":(\d+)')
_TENSOR = re.compile(r"tensor<((?:\d+x)*)\D+(\d+)")
_now = time.time_ns  # which a test cannot freeze


def watch_compiler(module: ModuleType, log: CompileLog) -> None:
    compile_module = module.compile_or_get_cached
    last_calls: dict[object, dict[str, tuple[str, str]]] = {}

    def on_event(event: str, seconds: float, **details: Any) -> None:
        if event.endswith(_TRACING):
            log.tracing.append(((now := _now()) - int(1e9 * seconds), now))
        elif event.endswith("/compile_time_saved_sec"):  # which it rounds down to whole seconds
            log.is_cold, log.compile_seconds = False, log.compile_seconds + max(seconds, 0)

    @wraps(compile_module)
    def compile_or_get_cached(backend: Any, program: Any, *args: Any, **keywords: Any) -> Any:
        if log.reads_programs:
            with log.reading():
                has_loop = any(each.name == "while" for each in _read(program, log))
                _count(_jitted_call(sys._getframe()), has_loop, last_calls, log)
        with log.timing(log.not_tracing, compiles=True):
            return compile_module(backend, program, *args, **keywords)

    module.monitoring.register_event_duration_secs_listener(on_event)
    module.compile_or_get_cached = compile_or_get_cached  # type: ignore[attr-defined]


HOOKS: dict[str, Callable[[ModuleType, CompileLog], None]] = {"jax._src.compiler": watch_compiler}


def _read(program: Any, log: CompileLog) -> list[Operation]:
    text = program.operation.get_asm(enable_debug_info=False, large_elements_limit=16)
    if log.wants_origins:
        operations = list(_with_origins(program.operation))
    else:
        operations = [Operation(name) for name in _OPERATION.findall(text)]
    options = sys.modules["jaxlib"].__version__, os.environ.get("XLA_FLAGS", "")
    # The first line has only the function's name.
    log.add_program(text.partition("\n")[2], operations, options)
    return operations


def _with_origins(outer: Any) -> Iterator[Operation]:
    blocks = (block for region in outer.regions for block in region.blocks)
    for each in (view.operation for block in blocks for view in block.operations):
        if not each.name.endswith(("func", "return")):
            size = sum(_bytes(str(result.type)) for result in each.results)
            yield Operation(each.name.rpartition(".")[2], _stack(str(each.location)), size)
        yield from _with_origins(each)


@cache
def _stack(location: str) -> tuple[Frame, ...]:
    return tuple(Frame(file, int(line), name) for name, file, line in _LOCATION.findall(location))


def _bytes(kind: str) -> int:
    found = _TENSOR.match(kind)
    return math.prod(map(int, found[1].split("x")[:-1])) * int(found[2]) // 8 if found else 0


def _jitted_call(frame: FrameType | None) -> dict[str, Any]:
    """The variables `fun`, `args` and `kwargs` of the call that has missed jit's cache."""
    while frame and frame.f_code.co_name != "cache_miss":
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _count(
    call: dict[str, Any], has_loop: bool, last_calls: dict[object, Any], log: CompileLog
) -> None:
    """JAX compiles a tiny program for each eager operation. Counting those would hide a change in
    the user's own, so only an eager loop such as `lax.scan` counts, and not in the set-up."""
    given: Any = call.get("fun")
    function = inspect.unwrap(getattr(given, "func", given))
    is_of_jax = (getattr(function, "__module__", "") or "").startswith("jax.")
    if not is_of_jax or (has_loop and not log.in_set_up):
        log.count += 1
    if is_of_jax or not (code := getattr(function, "__code__", None)):
        return
    with suppress(TypeError, ValueError, KeyError):
        bound = inspect.signature(call["fun"]).bind_partial(*call["args"], **call["kwargs"])
        now = {name: _described(value) for name, value in bound.arguments.items()}
        if code in last_calls:
            log.causes.append(
                f"{code.co_qualname.replace('<locals>.', '')} {_cause(last_calls[code], now)}"
            )
        last_calls[code] = now


def _described(value: Any) -> tuple[str, str]:
    """The types of its arrays, which always matter, and its value, which does if it is static."""
    leaves = sys.modules["jax"].tree_util.tree_leaves(value)
    kinds = [
        f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else type(x).__name__ for x in leaves
    ]
    has_arrays = any(hasattr(x, "dtype") for x in leaves)
    return ", ".join(kinds), "" if has_arrays else re.sub(r" at 0x\w+", "", repr(value))


def _cause(before: dict[str, tuple[str, str]], now: dict[str, tuple[str, str]]) -> str:
    for part in (0, 1):
        for name, own in now.items():
            if (was := before.get(name, ("nothing", "nothing"))[part]) != own[part]:
                return f"was given {name}={own[part][:80]} after {was[:80]}"
    return "was jitted anew, or was given a static argument that compares unequal to the last"
