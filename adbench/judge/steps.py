"""Finds the lasting changes of level in a history."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_SHORTEST = 3  # runs at a level; anything briefer is an outlier
_SIGNIFICANT = 5.5  # standard errors: the best of a thousand splits of pure noise reaches about 4


class Level(NamedTuple):
    start: int
    stop: int
    value: float


def levels(values: Sequence[float], threshold: float) -> list[Level]:
    """Splits positive values in two where that explains most, again and again."""
    logs = np.log(values)
    jumps = np.abs(np.diff(logs))
    noise = max(1.4826 * float(np.median(jumps)) / math.sqrt(2), 1e-3) if len(jumps) else 1
    # A running median of three removes single outliers, and leaves steps where they are.
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(logs, 1, "reflect"), 3), 1)
    edges, spans = {0, len(logs)}, [(0, len(logs))]
    while spans:
        start, stop = spans.pop()
        size = stop - start
        left = np.arange(_SHORTEST, size - _SHORTEST + 1)
        if not len(left):
            continue
        sums = np.cumsum(smooth[start:stop])
        gaps = sums[left - 1] / left - (sums[-1] - sums[left - 1]) / (size - left)
        scores = np.abs(gaps) * np.sqrt(left * (size - left) / size) / noise
        if scores.max() > _SIGNIFICANT:
            edge = start + int(left[scores.argmax()])
            edges.add(edge)
            spans += [(start, edge), (edge, stop)]
    found: list[Level] = []
    for start, stop in pairwise(sorted(edges)):
        value = float(np.median(logs[start:stop]))
        if found and abs(value - math.log(found[-1].value)) <= math.log1p(threshold):
            start = found.pop().start
        found.append(Level(start, stop, math.exp(np.median(logs[start:stop]))))
    return found
