"""Figures as people read them: three significant digits and a unit."""

import math

MISSING = "-"
_WIDEST = 10  # the ends of an interval that still says something
_SCALES = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "\u00b5s"), (1e-9, "ns")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
    "FLOP": [(1e12, "TFLOP"), (1e9, "GFLOP"), (1e6, "MFLOP"), (1e3, "kFLOP"), (1, "FLOP")],
    "ops": [(1e6, "MOps/s"), (1e3, "KOps/s"), (1, "Ops/s")],
}


def digits(value: float) -> str:
    value = float(f"{value:.3g}")
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3g}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return MISSING
    if unit == "share":
        return f"{value:.0%}"
    if unit in ("count", "calls"):
        return f"{math.ceil(value):,}"
    if unit not in _SCALES:
        return f"{digits(value)} {unit}".strip()
    rounded = float(f"{value:.3g}")  # first, so that 999.7 ms becomes 1.00 s
    scale, name = next((step for step in _SCALES[unit] if rounded >= step[0]), _SCALES[unit][-1])
    return f"{rounded:.0f} B" if name == "B" else f"{digits(rounded / scale)} {name}"


def ratio(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:.2f}" if 0.1 <= value < 10 else digits(value)


def interval(value: float | None, low: float | None, high: float | None) -> str:
    if low and high and high > _WIDEST * low:
        return f"{ratio(value)} (too noisy for an interval)"
    if low is None or high is None:
        return ratio(value)
    ends = [ratio(low), ratio(high)]
    if "1.00" in ends and not low <= 1 <= high and abs((value or 1) - 1) >= 0.005:
        # Rounded to 1.00, the nearer end would seem to include "no change".
        nearer = low if low > 1 else high
        places = -math.floor(math.log10(abs(nearer - 1)))
        ends[nearer is not low] = f"{nearer:.{places}f}"
    return f"{ratio(value)} ({ends[0]} to {ends[1]})"


def times(value: float) -> str:
    """A ratio as people say it, whichever way it points."""
    factor = max(value, 1 / value)
    return f"{factor:.1f} times" if factor < 9.95 else f"{float(f'{factor:.2g}'):,.0f} times"


def percent(share: float) -> str:
    if share >= 10:
        return f"{digits(1 + share)}x"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
