"""Compares two stored arrays element by element, a chunk at a time.

Two floating-point elements match if

    |head - base| <= tolerance * (|base| + typical + floor)

Rounding moves an element near zero by as much as it moves its neighbours, which `typical` allows
for. It is the median size of the elements that differ and are of about this element's magnitude,
so a mask of -1e9 or a count beside a score loosens nothing. `floor` is a hundredth, or
less in an array whose elements are all below 1. Where both elements are so near zero that they may
hold nothing but rounding errors, it is ten times that, as in `torch.testing.assert_close`.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from adbench.model.answers import CHUNK, Stored
from adbench.workloads.layer import Array

Chunks = Callable[[], Iterator[tuple[Array, Array]]]
"""The base's elements and the head's, from the start."""

_LOWEST_EXPONENT, _EXPONENTS = -1075, 2101  # of float64, to the base 2
_APART = 8  # sizes that are 2**8 apart, with no element between them, are different magnitudes
_FLOOR = 0.01
# Among many sums, a few cancel by chance to far below the rest, and keep the rest's rounding error.
_MOST_CANCELLED, _FEWEST_SUMS, _FARTHEST_CANCELLED, _SHARE_OF_THE_SUMS = 0.02, 6, 2**24, 0.03


class Gap(NamedTuple):
    """How far apart two arrays are. Both errors are zero if they are equal."""

    error: float = 0  # of the worst element, to be held against the tolerance
    overall: float = 0  # the norm of the difference, relative to that of the elements that differ
    position: int = 0  # of the worst element, in row-major order
    was: complex = 0
    now: complex = 0


def read(path: str, array: Stored, stride: int = 1) -> Iterator[Array]:
    """One chunk in every `stride`, which must be a multiple of the array's own."""
    dtype, size = np.dtype(array.dtype), math.prod(array.shape)
    for start in range(0, size, CHUNK * stride):
        offset = array.offset + start // array.stride * dtype.itemsize
        yield np.fromfile(path, dtype, min(CHUNK, size - start), offset=offset)


def gap(chunks: Chunks, tolerance: float, least: float = 0) -> Gap:
    """`least` is a size that every element is taken to have at least."""
    with np.errstate(all="ignore"):
        counts, largest = np.zeros(_EXPONENTS, int), 0.0
        for base, head in chunks():
            sizes = np.abs(base.astype(_wide(base, head)))
            is_finite = np.isfinite(sizes)
            largest = max(largest, float(sizes.max(initial=0, where=is_finite)))
            differing = sizes[is_finite & (base != head) & (sizes > 0)]
            counts += np.bincount(_exponents(differing), minlength=_EXPONENTS)
        floor = _FLOOR * min(1, largest)
        allowance = _typical(counts) + least + floor

        worst, start, norms = Gap(), 0, [0.0, 0.0]
        for base, head in chunks():
            places = np.flatnonzero((base != head) & ((base == base) | (head == head)))
            was, now = base[places], head[places]
            if places.size:
                wide = _wide(base, head)
                sizes, gaps = np.abs(was.astype(wide)), np.abs(now.astype(wide) - was.astype(wide))
                errors = gaps / (sizes + allowance[_exponents(sizes)])
                errors[np.maximum(sizes, np.abs(now)) <= 10 * floor * tolerance] = 0
                are_integers = base.dtype.kind in "biu" and head.dtype.kind in "biu"
                errors[np.isnan(errors) | are_integers] = math.inf
                if errors[at := int(errors.argmax())] > worst.error:
                    index = start + int(places[at])
                    worst = Gap(float(errors[at]), 0, index, was[at].item(), now[at].item())
                own = (gaps, np.maximum(sizes, least))
                norms = [math.hypot(n, np.linalg.norm(x)) for n, x in zip(norms, own, strict=True)]
            start += len(base)
    overall = norms[0] / norms[1] if 0 < norms[1] < math.inf and norms[0] >= 0 else math.inf
    return worst._replace(overall=overall) if worst.error else worst


def _typical(counts: Array) -> Array:
    """For each binary exponent, the median size in its run of exponents."""
    found, used = np.zeros(_EXPONENTS), np.flatnonzero(counts)

    def median(run: Array) -> float:
        totals = np.cumsum(counts[run])
        return math.ldexp(0.5, int(run[np.searchsorted(totals, totals[-1] / 2)]) + _LOWEST_EXPONENT)

    total = int(counts.sum())
    for run in np.split(used, np.flatnonzero(np.diff(used) > _APART) + 1) if total else ():
        own, usual = median(run), median(used)
        are_few = total >= _FEWEST_SUMS and counts[run].sum() <= max(1, _MOST_CANCELLED * total)
        has_cancelled = are_few and usual < _FARTHEST_CANCELLED * own
        found[run] = max(own, _SHARE_OF_THE_SUMS * usual) if has_cancelled else own
    return found


def _exponents(sizes: Array) -> Array:
    return np.where(sizes > 0, np.frexp(sizes)[1] - _LOWEST_EXPONENT, 0)


def _wide(base: Array, head: Array) -> type:
    return np.complex128 if "c" in (base.dtype.kind, head.dtype.kind) else np.float64
