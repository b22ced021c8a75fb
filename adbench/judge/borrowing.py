"""What a row's few pairs may learn about their spread from the other rows.

Most rows are about as noisy as each other, and each may lean on the rest (Smyth 2004, the
moderated t test). A few are far noisier, and a few pairs can hide that by luck. So a row's error
follows a mixture of two t distributions, weighted by which kind its own spread suggests.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_MOST_BORROWED = 4  # degrees of freedom that a row may take from the other rows
_SHARE_OF_NOISY_ROWS = 0.1  # tuned against simulations with 4 such rows in 88, and 3 in 30
_SPAN_OF_NOISY_ROWS = math.log(1000)  # their variance is up to so many times the typical one


class Prior(NamedTuple):
    variance: float = 0  # typical of the rows
    freedom: int = 0  # what that is worth


class Component(NamedTuple):
    weight: float
    freedom: int
    variance: float


def prior(spreads: Sequence[tuple[float, int]]) -> Prior:
    """Fitted by the moments of the log variances: the more the rows differ beyond what chance
    explains, the less each borrows. `spreads` holds variances with their degrees of freedom."""
    from scipy.special import digamma, polygamma

    if len(spreads) < 4:
        return Prior()
    logs = [math.log(var) - digamma(free / 2) + math.log(free / 2) for var, free in spreads]
    chance = statistics.fmean(polygamma(1, [free / 2 for _, free in spreads]))
    excess = statistics.variance(map(float, logs)) - chance
    for borrowed in range(min(_MOST_BORROWED, len(spreads) // 2), 0, -1):
        half = borrowed / 2
        if polygamma(1, half) >= excess:
            return Prior(
                math.exp(statistics.fmean(logs) + digamma(half) - math.log(half)), borrowed
            )
    return Prior()


def mixture(variance: float, freedom: int, known: Prior) -> list[Component]:
    """The ways in which a row with this spread of its own may really vary."""
    from scipy.special import betaln, chdtr

    if not known.freedom:
        return [Component(1, freedom, variance)]
    # The density of the row's log variance: an F distribution's if the row is typical.
    scaled, (a, b) = freedom * variance / known.variance, (freedom / 2, known.freedom / 2)
    x = scaled / (scaled + known.freedom)
    typical = (1 - _SHARE_OF_NOISY_ROWS) * x**a * (1 - x) ** b / math.exp(betaln(a, b))
    noisy = _SHARE_OF_NOISY_ROWS * float(chdtr(freedom, scaled)) / _SPAN_OF_NOISY_ROWS
    pooled = (known.freedom * known.variance + freedom * variance) / (known.freedom + freedom)
    return [
        Component(typical / (typical + noisy), known.freedom + freedom, pooled),
        Component(noisy / (typical + noisy), freedom, max(variance, known.variance)),
    ]


def margin(components: Sequence[Component], tail: float) -> float:
    """The distance that the mixture exceeds, in one direction, with this probability."""
    from scipy.special import stdtr, stdtrit

    each = [-float(stdtrit(c.freedom, tail)) * math.sqrt(c.variance) for c in components]
    low, high = min(each), max(each)
    while high > 1.01 * low:
        middle = math.sqrt(low * high)
        beyond = sum(
            c.weight * stdtr(c.freedom, -middle / math.sqrt(c.variance)) for c in components
        )
        low, high = (middle, high) if beyond > tail else (low, middle)
    return high
