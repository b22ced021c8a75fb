"""The operators of a call, from torch's profiler, and the lines behind compiled kernels."""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import repeat
from typing import Any

import torch
from torch.autograd import DeviceType, profiler

from adbench.backends import live_objects

from ..framework import Frame, Kernel, Operator, Stack
from .compiling import stack_of

_BACKWARD = "autograd::engine::evaluate_function: "
_HANDLE = re.compile(r"# \[Provenance debug handles\] (\S+)")
_CUDA_CALL = re.compile(r"cu(da)?[A-Z]")  # of the runtime or the driver, unlike cutlass::gemm
_LAUNCH = re.compile(r"cu(da)?(Launch(Cooperative)?Kernel|GraphLaunch)")
_WAITS = re.compile(r"cu(da)?(\w+Synchronize|Memcpy)")
_MOST_SHAPES = 4


@dataclass
class _Node:
    event: Any
    name: str
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)

    def all(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.all()


@contextmanager
def recording() -> Iterator[list[Operator]]:
    found: list[Operator] = []
    device = "cuda" if torch.cuda.is_initialized() else None
    with profiler.profile(record_shapes=True, use_kineto=True, use_device=device) as profile:
        yield found
    events = profile.kineto_results.events()
    kernels: Counter[int] = Counter()
    for event in events:
        if _is_kernel(event) and event.linked_correlation_id():
            kernels[event.linked_correlation_id()] += event.duration_ns()
    roots = _trees([event for event in events if event.device_type() == DeviceType.CPU])
    # Operators that record no node repeat the number of the next one that does, so the last wins.
    forwards = {
        node.event.sequence_nr(): node.start
        for root in sorted(roots, key=lambda root: root.start)
        for node in root.all()
        if node.event.sequence_nr() >= 0 and not node.event.fwd_thread_id()
    }

    def launched(node: _Node) -> int:
        """CUDA's own calls are numbered apart from torch's."""
        return 0 if _CUDA_CALL.match(node.name) else kernels[node.event.correlation_id()]

    def waited(nodes: Sequence[_Node]) -> int:
        return sum(node.end - node.start for node in nodes if _WAITS.match(node.name))

    def visit(node: _Node, backward: _Node | None) -> None:
        begins_backward = node.name.startswith(_BACKWARD)
        backward, step, forward = node if begins_backward else backward, "", None
        if backward:
            step = backward.name.removeprefix(_BACKWARD).rpartition("::")[2]
            forward = forwards.get(backward.event.sequence_nr(), 0), backward.start
        is_operator = "::" in node.name and not node.name.startswith(("autograd::", "torch::"))
        if is_operator and not _is_composite(node.name):
            inner = list(node.all())
            on_device = sum(launched(each) for each in inner) if kernels else 0
            name = f"{node.name} in {step}" if step else node.name
            described = name, *_inputs(node.event), node.start, node.end
            found.append(
                Operator(*described, (), forward, len(inner), on_device, waiting=waited(inner))
            )
            return
        if _WAITS.match(node.name):  # as by `torch.cuda.synchronize`
            found.append(Operator(node.name, "", "", node.start, node.end, waiting=waited([node])))
            return
        first = len(found)
        if kernels and (on_device := launched(node)):
            # A compiler or an extension has launched it, with no operator.
            found.append(
                Operator(node.name, "", "", node.start, node.start, (), forward, 1, on_device)
            )
        for child in node.children:
            visit(child, backward)
        if begins_backward:  # autograd's own work for this step
            own = sum(1 for _ in node.all()) - sum(each.records for each in found[first:])
            others = sum(each.end - each.start - each.inner for each in found[first:])
            found.append(Operator(step, "", "", node.start, node.end, (), forward, own, 0, others))

    for root in roots:
        visit(root, None)


def allocations(events: Sequence[Any], device: Any) -> list[tuple[int, int]]:
    """In order. What a step of the reverse pass allocates has the time of its forward operator."""
    forwards, steps, found = dict[int, int](), list[Any](), []
    for event in sorted(events, key=lambda event: event.start_ns()):
        name, moment = event.name(), event.start_ns()
        if name == "[memory]" and event.device_type() == device:
            if steps and moment <= steps[0].start_ns() + steps[0].duration_ns():
                moment = forwards.get(steps[0].sequence_nr(), moment)
            found.append((moment, event.nbytes()))
        elif name.startswith(_BACKWARD):
            steps[:] = [event]
        elif event.sequence_nr() >= 0 and not event.fwd_thread_id():
            forwards[event.sequence_nr()] = moment
    return found


def kernels(call: Callable[[], Any]) -> list[tuple[int, int]]:
    """Empty if the profiler has lost any, as it can the first kernels of a recording."""
    with profiler.profile(use_kineto=True, use_device="cuda") as profile:
        torch.cuda._sleep(1000)  # so that this is the one that may be lost
        torch.cuda.synchronize()
        began = time.time_ns()
        call()
    events = profile.kineto_results.events()
    calls = [e for e in events if _CUDA_CALL.match(e.name()) and e.start_ns() >= began]
    return launched_by(calls, list(filter(_is_kernel, events)))


def launched_by(calls: Sequence[Any], kernels: Sequence[Any]) -> list[tuple[int, int]]:
    """A kernel has the correlation id of the CUDA call that launched it."""
    ids = {call.correlation_id() for call in calls}
    own = [kernel for kernel in kernels if kernel.correlation_id() in ids]
    launches = {call.correlation_id() for call in calls if _LAUNCH.match(call.name())}
    if launches - {kernel.correlation_id() for kernel in own}:
        return []
    return [(kernel.start_ns(), kernel.start_ns() + kernel.duration_ns()) for kernel in own]


def _is_kernel(event: Any) -> bool:
    return event.device_type() == DeviceType.CUDA and not event.is_user_annotation()


def generated() -> dict[str, dict[int, Kernel]]:
    """Inductor marks each kernel call with a handle, under which it keeps the kernel's stacks."""
    output = sys.modules.get("torch._inductor.output_code")
    kind = getattr(output, "CompiledFxGraph", None)
    graphs = live_objects.instances(kind) if kind else []
    found: dict[str, dict[int, Kernel]] = {}
    for graph in graphs:
        code = getattr(graph.current_callable, "__code__", None)
        stacks = json.loads(getattr(graph, "inductor_provenance_stack_traces_str", "") or "{}")
        kernels = found.setdefault(code.co_filename, {}) if code else {}
        handle, is_reverse = "", bool(getattr(graph, "fx_kwargs", {}).get("is_backward"))
        for number, line in enumerate(graph.source_code.splitlines(), 1):
            if marked := _HANDLE.search(line):
                handle = marked[1]
            elif handle and (name := handle.rpartition(":")[0]) in line and "#" not in line[:12]:
                own = tuple(map(stack_of, stacks.get(handle, ())))
                kernels[number], handle = Kernel(re.sub(r"_\d+$", "", name), own, is_reverse), ""
    return found


def graph_breaks() -> list[Stack]:
    dynamo = sys.modules.get("torch._dynamo.utils")
    stacks = [
        tuple(Frame(f.filename, f.lineno, f.name) for f in reversed(reason.user_stack))
        for reason in (dynamo.graph_break_reasons if dynamo else ())
    ]
    # Dynamo meets one break once for each function around it.
    return list({stack[0]: stack for stack in reversed(stacks) if stack}.values())


def _trees(events: Sequence[Any]) -> list[_Node]:
    roots: list[_Node] = []
    open_by_thread: dict[int, list[_Node]] = {}
    nodes = [_Node(e, e.name(), e.start_ns(), e.start_ns() + e.duration_ns()) for e in events]
    for node in sorted(nodes, key=lambda node: (node.start, -node.end)):
        parents = open_by_thread.setdefault(node.event.start_thread_id(), [])
        while parents and parents[-1].end <= node.start:
            parents.pop()
        (parents[-1].children if parents else roots).append(node)
        parents.append(node)
    return roots


@cache
def _is_composite(name: str) -> bool:
    """True for an operator such as `linear`, which only calls others."""
    schemas = torch._C._jit_get_schemas_for_operator(name)
    names = [f"{name}.{schema.overload_name}".rstrip(".") for schema in schemas]
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    known = [n for n in names if torch._C._dispatch_has_kernel(n) and not n.endswith("out")]
    return bool(known) and all(has(each, "CompositeImplicitAutograd") for each in known)


def _inputs(event: Any) -> tuple[str, str]:
    """The shapes of an operator's tensors, and their dtypes and layouts."""
    # torch 2.11 does not give the strides, so a change of layout goes unnamed there.
    laid_out = getattr(event, "structured_input_strides", lambda: repeat(()))()
    inputs = zip(event.shapes(), event.dtypes(), laid_out, strict=False)
    tensors = [(shape, dtype, strides) for shape, dtype, strides in inputs if shape]
    shapes = [str(tuple(shape)) for shape, _, _ in tensors[:_MOST_SHAPES]]
    forms = [
        dtype.removeprefix("c10::") + _layout(shape, strides)
        for shape, dtype, strides in tensors[:_MOST_SHAPES]
    ]
    return " x ".join(shapes), ", ".join(forms)


def _layout(shape: Sequence[int], strides: Sequence[Any]) -> str:
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=False):
        if size > 1 and stride != expected:
            return " channels last" if len(shape) == 4 and strides[1] == 1 else " strided"
        expected *= size
    return ""
