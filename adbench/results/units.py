"""Brings other tools' figures to seconds per call or bytes, where their unit is known."""

import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from adbench.model.results import Figure, plausible

_SECONDS = {
    **dict.fromkeys(["ps", "picosecond"], 1e-12),
    **dict.fromkeys(["ns", "nsec", "nanosecond"], 1e-9),
    **dict.fromkeys(["us", "\u03bcs", "usec", "\u03bcsec", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["min", "minute"], 60.0),
}
_BYTES = {"b": 1, "byte": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in [("b", 1000), ("ib", 1024)]
}
_CALLS = ("op", "iter", "iteration", "it", "call", "run")
_RATE = re.compile(r"(/\s*|\bper )(s|sec|second)$|^(fps|qps|rps|[kmgt]?flops)$", re.IGNORECASE)
KNOWN = ("seconds", "bytes", "count")


def normalised(
    value: float | None,
    unit: str,
    *,
    error: float | None = None,
    samples: Sequence[float] = (),
    higher_is_better: bool | None = None,
) -> Figure:
    """`error` is in the figure's own unit. `higher_is_better` counts only for an unknown unit,
    and by default holds for a rate."""
    if higher_is_better is None:
        higher_is_better = bool(_RATE.search(unit))
    if value is None:
        return Figure(unit=_convert(1, unit)[1], status="failed")
    converted, name = _convert(value, unit)
    relative = error / value if error and plausible(error) and plausible(value) else None
    kept = tuple(_convert(sample, unit)[0] for sample in samples if plausible(sample))
    return Figure(
        converted,
        name,
        samples=kept,
        error=relative,
        exact=name in ("bytes", "count") and relative is None and len(set(kept)) < 2,
        higher_is_better=higher_is_better and name not in KNOWN,
    )


def _convert(value: float, unit: str) -> tuple[float, str]:
    # This also turns the micro sign into the Greek letter.
    words = unicodedata.normalize("NFKC", unit).casefold().replace(" per ", "/")
    top, _, bottom = (part.strip().removesuffix(".") for part in words.partition("/"))
    top, bottom = _singular(top), _singular(bottom)
    if top == "hz" and not bottom:
        top, bottom = "op", "s"
    if not bottom or bottom in _CALLS:
        if top in _SECONDS:
            return value * _SECONDS[top], "seconds"
        if top in _BYTES:
            return value * _BYTES[top], "bytes"
        if top in ("alloc", "allocation"):
            return value, "count"
    if top in _CALLS and bottom in _SECONDS:
        return _SECONDS[bottom] / value if 0 < value < math.inf else value, "seconds"
    return value, unit


def _singular(word: str) -> str:
    return word if word in _SECONDS else word.removesuffix("s")


def of_samples(samples: Sequence[float], unit: str) -> Figure:
    return normalised(statistics.median(samples) if samples else None, unit, samples=samples)


def by_name(figures: Iterable[tuple[str, Figure]]) -> dict[str, Figure]:
    """Figures that share a name are told apart by their order. The count is in the name too, so
    that they are not set against a run that has more or fewer of them."""
    listed = list(figures)
    total, seen = Counter(name for name, _ in listed), Counter[str]()
    found = {}
    for name, figure in listed:
        seen[name] += 1
        found[f"{name} ({seen[name]} of {total[name]})" if total[name] > 1 else name] = figure
    return found
