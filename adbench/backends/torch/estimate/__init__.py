"""GPU memory at full size, on a CPU.

Tensors are ordinary CPU tensors, so that no library takes another path for being traced. Large ones
lie on memory that is never touched, and their operators are not computed. The meta device and fake
tensors would not do: neither keeps the values of masks and labels.

`operators.py` runs the operators, with `shapes.py` and `temporaries.py`, and `memory.py` adds up
their storages. `device.py`, `cuda.py` and `kernels.py` stand in for CUDA. `reading.py` follows the
values that were not computed.
"""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers

from ....model.estimates import Kind
from ... import live_objects
from ...framework import Estimator, Frame, Held, Stack, Stall, Usage
from .. import attention, counts, layers
from . import cuda, reading
from .device import Device, NamesCuda
from .kernels import Kernels
from .memory import Origin, Values
from .operators import Operators
from .state import Remark, State, is_more_than_a_number, plain_tensors, tensors_in


class TorchEstimator(Estimator):
    """Once made, it is in force for the rest of the process, in all its threads."""

    def __init__(self, computes_everything: bool) -> None:
        state = self._state = reading.Unknown.state = State(computes_everything)
        self._device, self._is_given_host_tensors = Device(state), False
        self._ran = weakref.WeakValueDictionary[int, Any]()  # modules, by their identities
        self._for_good, kernels = ExitStack(), Kernels(state)
        cuda.pretend(state)
        cuda.note_compiled_calls(state)
        cuda.load_data_in_this_process()
        cuda.map_checkpoints(state, self._device.destination)
        self._for_good.enter_context(attention.intercepting(kernels.all()))
        self._follow_callbacks()
        self._follow_layers()
        self._follow_optimisers()
        self._follow_threads()
        self._for_good.enter_context(self._modes())

    def compute_only_small_tensors(self) -> None:
        self._state.computes_everything = False

    def note_host_arguments(self) -> None:
        self._is_given_host_tensors = True

    def forget_values(self, array: Any) -> None:
        for each in plain_tensors(array):
            self._state.block(each).values = Values.UNKNOWN

    @contextmanager
    def ignoring_values(self) -> Iterator[None]:
        doubts = dict(self._state.doubts)
        try:
            yield
        finally:
            self._state.doubts = doubts

    def first_call(self, call: Callable[[], Any], names_cuda: bool) -> bool:
        state = self._state
        state.operators, state.has_compiled, state.has_used_gpu = 0, False, False
        if not (state.names_cuda or names_cuda):
            self._count_everything()
        try:
            self._make(call)
        except NamesCuda:
            return False
        if self._is_given_host_tensors and not state.has_used_gpu:
            state.names_cuda = False
        if not (state.names_cuda or state.counts_everything):
            # Nothing of the call is on the GPU: at most it has named the device of a tensor.
            self._device.ignores_naming = True
            self._count_everything()
            self._make(call)
        self._device.ignores_naming = True
        return True

    def second_call(self, call: Callable[[], Any]) -> Usage:
        state, was_collecting = self._state, gc.isenabled()
        gc.collect()
        gc.disable()  # or the peak would depend on when garbage is collected
        state.copies.clear()
        self._device.stalls.clear()
        state.tally = counts.Tally()
        state.ledger.start_log()
        try:
            self._make(call)
        finally:
            levels, at_peak = state.ledger.end_log()
            if was_collecting:
                gc.enable()
        paths, classes = self._layers()
        return Usage(
            levels,
            [
                Held(
                    size,
                    block.kind,
                    paths.get(block.origin.layer or 0),
                    _frames(block.origin.stack),
                )
                for block, size in at_peak.items()
            ],
            classes,
            state.tally.counts(),
            list(self._device.stalls),
            [Stall("copy", what, *_frames(at)[0][:2]) for what, at in state.copies if at],
            _told(state.assumptions),
            state.counts_everything,
        )

    def doubts(self) -> list[tuple[str, Stack]]:
        return _told(self._state.doubts)

    def has_run_operators(self) -> bool:
        return bool(self._state.operators)

    def has_run_compiled_code(self) -> bool:
        return self._state.has_compiled

    def _make(self, call: Callable[[], Any]) -> None:
        self._state.forwards.clear()
        with self._allocating(Kind.ACTIVATIONS):
            call()

    def _count_everything(self) -> None:
        state = self._state
        state.counts_everything = True
        for tensor in live_objects.instances(torch.Tensor):  # as of NumPy's, or of a checkpoint
            state.values(tensor)
        for block in filter(is_more_than_a_number, list(state.ledger.blocks.values())):
            state.ledger.put_on_gpu(block)
        found = live_objects.instances(torch.nn.Module)
        moved = {state.block(x) for module in found for x in _weights(module)}
        for attribute in (x for module in found for x in layers.plain_attributes(module)):
            for block in map(state.block, plain_tensors(attribute)):
                block.stays_on_host = block not in moved

    def _layers(self) -> tuple[dict[int, str], dict[str, str]]:
        """The path of each module by its identity, and its class by its path. Marks the weights."""
        for module in live_objects.instances(torch.nn.Module):
            for block in map(self._state.block, _weights(module)):
                block.kind, block.origin = Kind.WEIGHTS, Origin(block.origin.stack, id(module))
        for parameter in live_objects.instances(torch.nn.Parameter):
            for block in map(self._state.block, plain_tensors(parameter)):
                block.kind = Kind.WEIGHTS
        used = {id(each): each for module in list(self._ran.values()) for each in module.modules()}
        paths = layers.paths(used)
        return paths, {path: type(used[key]).__name__ for key, path in paths.items()}

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with attention.included(), Operators(self._state), self._device:
            yield

    @contextmanager
    def _allocating(self, kind: Kind) -> Iterator[None]:
        thread = self._state.thread
        outer, thread.kind = thread.kind, kind
        try:
            yield
        finally:
            thread.kind = outer

    def _follow_callbacks(self) -> None:
        """The reverse pass and the hooks of saved tensors run the user's code inside torch's."""
        run_backward, ledger = torch.autograd._engine_run_backward, self._state.ledger
        push_hooks = torch._C._autograd._push_saved_tensors_default_hooks

        def backward(*args: Any, **kwargs: Any) -> Any:
            before = set(ledger.blocks.values())
            with self._device.reentered(), self._allocating(Kind.TEMPORARIES):
                result = run_backward(*args, **kwargs)
            for block in ledger.newer_than(before):
                block.kind = Kind.GRADIENTS
            return result

        def reentering(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return self._device.reentered()(hook)

        torch.autograd._engine_run_backward = backward
        torch._C._autograd._push_saved_tensors_default_hooks = lambda *hooks: push_hooks(
            *map(reentering, hooks)
        )

    def _follow_layers(self) -> None:
        thread = self._state.thread

        def enter(module: Any, arguments: Any) -> None:
            self._ran[id(module)] = module
            thread.layers.append(id(module))

        def leave(module: Any, arguments: Any, output: Any) -> None:
            del thread.layers[-1:]

        modules.register_module_forward_pre_hook(enter)
        modules.register_module_forward_hook(leave, always_call=True)

    def _follow_optimisers(self) -> None:
        state, steps = self._state, list[ExitStack]()

        def begin(optimizer: Any, *given: Any) -> None:
            steps.append(ExitStack())
            steps[-1].enter_context(self._allocating(Kind.TEMPORARIES))

        def end(optimizer: Any, *given: Any) -> None:
            steps.pop().close()
            owners = {id(p): id(m) for m in list(self._ran.values()) for p in m.parameters(False)}
            for parameter, own in optimizer.state.items():
                kept = tensors_in(*own.values()) if isinstance(own, dict) else []
                for block in (state.block(each) for x in kept for each in plain_tensors(x)):
                    block.kind = Kind.OPTIMISER_STATE
                    block.origin = Origin(block.origin.stack, owners.get(id(parameter)))

        optimizers.register_optimizer_step_pre_hook(begin)
        optimizers.register_optimizer_step_post_hook(end)

    def _follow_threads(self) -> None:
        """torch's modes belong to one thread, and libraries load weights in several."""
        bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

        @wraps(bootstrap)
        def in_modes(thread: threading.Thread) -> None:
            with self._modes():
                bootstrap(thread)

        threading.Thread._bootstrap_inner = in_modes  # type: ignore[attr-defined]


def _weights(module: Any) -> list[Any]:
    own = vars(module)
    tensors = [*own.get("_parameters", {}).values(), *own.get("_buffers", {}).values()]
    return [each for tensor in tensors for each in plain_tensors(tensor)]


def _frames(stack: Any) -> Stack:
    return tuple(Frame(code.co_filename, line, code.co_qualname) for code, line in stack)


def _told(remarks: dict[Remark, Any]) -> list[tuple[str, Stack]]:
    return [(what, _frames(stack)) for what, stack in remarks]
