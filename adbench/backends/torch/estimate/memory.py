"""The storages that are alive, where each would be, and the bytes that a GPU would hold."""

import mmap
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate
from types import CodeType
from typing import Any, NamedTuple

import torch

from ....model.estimates import Kind

_MIB = 2**20
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # mmap names it only from Python 3.13
_SMALLEST_MAPPING = 2**16


class Values(IntEnum):
    """What is known of a storage's contents. A result has the least known of its inputs'."""

    COMPUTED = 0
    ASSUMED = 1  # computed from choices that were assumed to be spread evenly
    UNKNOWN = 2


class Origin(NamedTuple):
    stack: tuple[tuple[CodeType, int], ...] = ()  # outside torch, the innermost first
    layer: int | None = None  # the identity of a module


@dataclass(eq=False, slots=True)
class Block:
    """One storage."""

    nbytes: int
    values: Values
    kind: Kind
    origin: Origin
    on_gpu: bool = False
    is_stored: bool = False  # its bytes are really held here
    stays_on_host: bool = False  # it is counted, but `Module.to` would not have moved it
    watcher: Any = None


class Ledger:
    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}
        self.stored = 0  # bytes
        self._log: list[tuple[Block, int]] | None = None  # of the GPU's allocations and releases
        self._at_start: list[Block] = []
        self._reusable: Block | None = None

    def find(self, tensor: Any) -> Block | None:
        return self.blocks.get(tensor.untyped_storage()._cdata)

    def add(self, storage: Any, block: Block) -> Block:
        key = storage._cdata
        block.watcher = weakref.ref(storage, lambda _: self._release(key))
        self.blocks[key] = block
        self.stored += block.nbytes if block.is_stored else 0
        return block

    def put_on_gpu(self, block: Block) -> None:
        if not block.on_gpu:
            block.on_gpu, self._reusable = True, None
            self._note(block, 1)

    def resize(self, block: Block, nbytes: int) -> None:
        self._note(block, -1)
        self.stored += nbytes - block.nbytes if block.is_stored else 0
        block.nbytes = nbytes
        self._note(block, 1)

    def hold_briefly(self, sizes: list[int], origin: Origin) -> None:
        """An operator's own temporaries, beside its results."""
        held = [Block(size, Values.UNKNOWN, Kind.TEMPORARIES, origin, True) for size in sizes]
        for sign in (1, -1):
            for block in held:
                self._note(block, sign)

    def allow_reuse(self, block: Block | None) -> None:
        """If this block is released before anything else is allocated, the last allocation is taken
        to have been made in its place."""
        self._reusable = block

    def start_log(self) -> None:
        self._at_start = [block for block in list(self.blocks.values()) if block.on_gpu]
        self._log = [(block, allocated(block.nbytes)) for block in self._at_start]

    def end_log(self) -> tuple[list[int], dict[Block, int]]:
        """The bytes after each allocation and release, and what each block held at their peak."""
        log, self._log, first = self._log or [], None, len(self._at_start)
        levels = list(accumulate((size for _, size in log), initial=0))
        held: dict[Block, int] = {}
        for block, size in log[: levels.index(max(levels), first)]:
            held[block] = held.get(block, 0) + size
        return levels[first:], {block: size for block, size in held.items() if size}

    def newer_than(self, blocks: set[Block]) -> Iterator[Block]:
        return (block for block in list(self.blocks.values()) if block not in blocks)

    def _release(self, key: int) -> None:
        block = self.blocks.pop(key)
        self.stored -= block.nbytes if block.is_stored else 0
        if block is self._reusable and block.on_gpu and self._log:
            last = max(i for i in range(len(self._log))[-20:] if self._log[i][1] >= 0)
            self._log.insert(last, (block, -allocated(block.nbytes)))
        else:
            self._note(block, -1)

    def _note(self, block: Block, sign: int) -> None:
        if self._log is not None and block.on_gpu:
            self._log.append((block, sign * allocated(block.nbytes)))


def allocated(nbytes: int) -> int:
    """CUDA's caching allocator rounds up to 512 bytes. From 10 MiB on it takes whole steps of 2 MiB
    from the driver, and splits off the rest only if that is over 1 MiB."""
    size, segment = -(-nbytes // 512) * 512, -(-nbytes // (2 * _MIB)) * 2 * _MIB
    return segment if size >= 10 * _MIB and segment - size <= _MIB else size


def untouched(nbytes: int, file: int = -1) -> Any:
    """A storage that takes no memory until it is read or written. A file is never written to."""
    if nbytes < _SMALLEST_MAPPING and file < 0:
        return torch.zeros(nbytes, dtype=torch.uint8, device="cpu").untyped_storage()
    mapping = mmap.mmap(file, nbytes, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(mapping, dtype=torch.uint8).untyped_storage()
