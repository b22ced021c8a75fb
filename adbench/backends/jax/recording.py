"""The kernels of a call, from JAX's profiler, and the exact work of a compiled program."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax

from ..framework import Counts, Operator, Stack
from . import hlo

_MARK = "adbench recording"
_program = cache(hlo.Program)


@contextmanager
def _planes() -> Iterator[list[Any]]:
    found: list[Any] = []
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            yield found
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    found += data.planes


def _on_gpu(planes: list[Any]) -> list[Any]:
    """A GPU's other lines repeat what its streams have, by program and by name."""
    lines = (
        line for plane in planes if plane.name.startswith("/device:GPU") for line in plane.lines
    )
    return [event for line in lines if line.name.startswith("Stream") for event in line.events]


def kernels(call: Callable[[], Any]) -> list[tuple[int, int]]:
    with _planes() as planes:
        call()
    return [(int(event.start_ns), int(event.end_ns)) for event in _on_gpu(planes)]


@contextmanager
def recording() -> Iterator[list[Operator]]:
    found: list[Operator] = []
    with _planes() as planes:
        with jax.profiler.TraceAnnotation(_MARK):
            marked = time.time_ns()
        yield found
    events, launched = [e for p in planes for line in p.lines for e in line.events], _on_gpu(planes)
    origin = marked - next(int(event.end_ns) for event in events if event.name == _MARK)
    programs: dict[str, list[Any]] = {}
    for executable in jax.devices()[0].client.live_executables():
        for module in executable.hlo_modules():
            programs.setdefault(module.name, []).append(module)

    @cache
    def describe(module: str, name: str) -> tuple[str, str, str, tuple[Stack, ...]] | None:
        candidates = [_program(each.to_string()) for each in programs.get(module, ())]
        candidates = [program for program in candidates if name in program.instructions]
        if not candidates:
            return name.partition(".")[0], "", "", ()
        if candidates[0].instructions[name].opcode in hlo.CONTROL:
            return None
        first, *others = (each.describe(each.instructions[name]) for each in candidates)
        # An event names its program, but not which of several of that name.
        return (first[0], "", "", first[3]) if any(x != first for x in others) else first

    for event in launched or events:
        stats = dict(event.stats)
        if "hlo_op" in stats and (known := describe(stats["hlo_module"], stats["hlo_op"])):
            name, shapes, form, stacks = known
            # A single operation is compiled once, at whichever line first used it.
            shared = hasattr(jax.numpy, function := stats["hlo_module"].removeprefix("jit_"))
            stacks = () if shared or hasattr(jax.lax, function) else stacks
            start, end = origin + int(event.start_ns), origin + int(event.end_ns)
            found.append(Operator(name, shapes, form, start, end, stacks, is_kernel=bool(launched)))


def donations() -> int:
    """The arguments whose buffers compiled programs reuse for their results."""
    programs = (m for own in jax.devices()[0].client.live_executables() for m in own.hlo_modules())
    return sum(program.to_string().partition("\n")[0].count("-alias)") for program in programs)


def count(compiled: Any) -> Counts:
    program, analysis = hlo.Program(compiled.as_text()), compiled.cost_analysis()
    analysis = analysis[0] if isinstance(analysis, list) else analysis  # as before JAX 0.5
    opaque = set()

    def operators(computation: str) -> int:
        total = 0
        for each in program.computations.get(computation, ()):
            if each.opcode == "while":
                opaque.add("a loop's later rounds")
                rounds = int(each.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
                total += rounds * operators(each.attribute(r"body=%([\w.-]+)"))
            elif each.opcode == "call":
                total += operators(each.attribute(r"to_apply=%([\w.-]+)"))
            elif each.opcode not in hlo.FREE:
                total += len(program.parts(each))
                if each.opcode in ("custom-call", "conditional"):
                    opaque.add(each.attribute(r'custom_call_target="([^"]+)"') or "a branch")
        return total

    total = operators(program.entry)
    flops, traffic = (
        sum(max(0, int(analysis.get(key, 0))) for key in keys)
        for keys in (["flops", "transcendentals"], ["bytes accessed"])
    )
    return Counts(total, flops, traffic, opaque=frozenset(opaque))
