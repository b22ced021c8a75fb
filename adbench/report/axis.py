"""The logarithmic axis on which every row's interval is drawn."""

import math
from collections.abc import Sequence

from adbench.judge import Change
from adbench.report.model import Interval

_SCALES = [  # each reaches a little beyond its ticks
    (1.15, (0.9, 1, 1.1)),
    (1.4, (0.8, 1, 1.25)),
    (2.6, (0.5, 1, 2)),
    (7, (0.2, 0.5, 1, 2, 5)),
    (20, (0.1, 1, 10)),
    (300, (0.01, 0.1, 1, 10, 100)),
]


class Axis:
    def __init__(self, changes: Sequence[Change]) -> None:
        ratios = [change.ratio for change in changes if change.ratio]
        widest = max((max(ratio, 1 / ratio) for ratio in ratios), default=1)
        self._reach, ticks = next((s for s in _SCALES if 1.03 * widest < s[0]), _SCALES[-1])
        self.ticks = [(self._place(tick), f"{tick:g}x") for tick in ticks] if ratios else []

    def interval(self, change: Change) -> Interval | None:
        if not change.ratio:
            return None
        bound = 1 + (change.threshold or 0)
        points = (change.low or change.ratio, change.ratio, change.high or change.ratio)
        low, centre, high = map(self._place, points)
        return Interval(low, centre, high, (self._place(1 / bound), self._place(bound)))

    def _place(self, ratio: float) -> float:
        return round(min(max(0.5 + math.log(ratio, self._reach) / 2, 0), 1), 4)
