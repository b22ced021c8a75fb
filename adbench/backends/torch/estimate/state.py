"""What the parts of the estimator share."""

import os
import sys
import sysconfig
import threading
from dataclasses import dataclass
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

import adbench

from ....model.estimates import Kind
from ..counts import Tally
from .memory import Block, Ledger, Origin, Values

_TORCH = os.path.dirname(torch.__file__) + os.sep
_HARNESS = os.path.dirname(adbench.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


class Remark(NamedTuple):
    what: str
    stack: tuple[tuple[CodeType, int], ...]


@dataclass(slots=True)
class Call:
    """One call of a torch function from Python, which may run several operators."""

    name: str
    has_gpu_arguments: bool = False
    destination: bool | None = None  # whether it asks for the GPU, if it names a device
    has_unknown_arguments: bool = False  # Python numbers that were read from uncomputed tensors


class _OfAThread(threading.local):
    call: Call | None = None
    kind = Kind.INPUTS  # of what it allocates now
    was_on_gpu = False  # its last operator

    def __init__(self) -> None:
        self.layers: list[int] = []


class State:
    def __init__(self, computes_everything: bool) -> None:
        self.ledger, self.thread = Ledger(), _OfAThread()
        self.computes_everything = computes_everything
        self.counts_everything = self.names_cuda = self.has_compiled = self.has_used_gpu = False
        self.operators, self.tally = 0, Tally()  # of both calls, and of the second
        self.doubts: dict[Remark, int] = {}  # with how often each was met
        self.assumptions: dict[Remark, None] = {}
        self.copies: list[Remark] = []
        self.forwards: dict[int, Origin] = {}  # by the sequence number of an autograd node

    def block(self, tensor: Any) -> Block:
        """A storage that no operator has made, such as NumPy's or a file's, holds real values."""
        if (found := self.ledger.find(tensor)) is None:
            call = self.thread.call
            on_gpu = call and (call.destination or call.has_gpu_arguments)
            is_copied = bool(call and call.name in ("__deepcopy__", "set_") and on_gpu)
            found = self.new_block(tensor.untyped_storage(), Values.COMPUTED, is_copied)
        return found

    def new_block(self, storage: Any, values: Values, on_gpu: bool, stored: bool = False) -> Block:
        block = Block(storage.nbytes(), values, self.thread.kind, self.origin(), is_stored=stored)
        self.ledger.add(storage, block)
        if on_gpu or (self.counts_everything and is_more_than_a_number(block)):
            self.ledger.put_on_gpu(block)
        return block

    def is_on_gpu(self, tensor: Any) -> bool:
        return any(self.block(each).on_gpu for each in plain_tensors(tensor))

    def values(self, tensor: Any) -> Values:
        found = (self.block(each).values for each in plain_tensors(tensor))
        return max(found, default=Values.COMPUTED)

    def origin(self) -> Origin:
        """What a reverse pass allocates belongs to the line and the layer of its forward pass."""
        layers, node = self.thread.layers, torch._C._current_autograd_node()
        if node is not None and not layers and node._sequence_nr() in self.forwards:
            return self.forwards[node._sequence_nr()]
        return Origin(stack(), layers[-1] if layers else None)

    def doubt(self, what: str) -> int:
        """Returns how often it has been met at this place."""
        remark = Remark(what, self.origin().stack)
        self.doubts[remark] = self.doubts.get(remark, 0) + 1
        return self.doubts[remark]

    def assume(self, what: str) -> None:
        self.assumptions[Remark(what, self.origin().stack)] = None

    def note_copy(self, to_gpu: bool) -> None:
        self.copies.append(Remark("to the GPU" if to_gpu else "to the host", self.origin().stack))


def is_more_than_a_number(block: Block) -> bool:
    """One number, such as an optimiser's step count, stays on the host beside a GPU."""
    return block.nbytes > 8


def plain_tensors(tensor: Any) -> list[Any]:
    """Those with a storage of their own that it consists of."""
    if not isinstance(tensor, torch.Tensor):
        return []
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    if hasattr(type(tensor), "__tensor_flatten__"):
        names = tensor.__tensor_flatten__()[0]
        return [each for name in names for each in plain_tensors(getattr(tensor, name))]
    with torch._C.DisableTorchFunction():
        return [tensor] if torch._C._has_storage(tensor) and not tensor.is_meta else []


def tensors_in(*nests: Any) -> list[Any]:
    found = []
    for each in nests:
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, list | tuple):
            found += tensors_in(*each)
    return found


def stack() -> tuple[tuple[CodeType, int], ...]:
    found = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if _is_the_users(frame.f_code.co_filename):
            found.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return tuple(found)


@cache
def _is_the_users(file: str) -> bool:
    is_standard = file.startswith((_STANDARD, "<frozen")) and "-packages" not in file
    return not (is_standard or file.startswith((_TORCH, _HARNESS)))
