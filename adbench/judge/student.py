"""Student's t distribution.

SciPy has it, but adbench is installed into the environment that it measures, where these two
functions are not worth over 100 MB and a constraint on NumPy's version. Tests compare them with it.
"""

import math
from functools import lru_cache
from statistics import NormalDist

_TOLERANCE, _MOST_STEPS = 1e-11, 500


def tail(freedom: float, t: float) -> float:
    """The probability of a value above `t`, which must not be negative."""
    if not (square := t * t):
        return 0.5
    # This is half of the regularised incomplete beta function of (freedom / 2, 1 / 2) at x.
    a, x = freedom / 2, freedom / (freedom + square)
    scale = t * _density(freedom, t)
    if x < (a + 1) / (a + 2.5):
        return scale / freedom * _continued_fraction(a, 0.5, x)
    return 0.5 - scale * _continued_fraction(0.5, a, square / (freedom + square))


@lru_cache(maxsize=4096)
def critical_value(freedom: float, probability: float) -> float:
    """The t whose tail has this probability, which must be below a half."""
    t = -NormalDist().inv_cdf(probability)
    for _ in range(_MOST_STEPS):  # Newton's method on the logarithms, where the tail is concave
        beyond = tail(freedom, t)
        step = math.log(beyond / probability) * beyond / (t * _density(freedom, t))
        t *= math.exp(step)
        if step * step < _TOLERANCE:
            break
    return t


def _density(freedom: float, t: float) -> float:
    half = (freedom + 1) / 2
    logarithm = math.lgamma(half) - math.lgamma(freedom / 2) - half * math.log1p(t * t / freedom)
    return math.exp(logarithm) / math.sqrt(math.pi * freedom)


def _continued_fraction(a: float, b: float, x: float) -> float:
    """That of the incomplete beta function, evaluated from the front by Lentz's method."""
    upper, lower = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value = lower
    for m in range(1, _MOST_STEPS):
        middle, before = a + 2 * m, value
        for term in (m * (b - m) / (middle - 1), -(a + m) * (a + b + m) / (middle + 1)):
            upper, lower = 1 + term * x / middle / upper, 1 / (1 + term * x / middle * lower)
            value *= upper * lower
        if abs(value - before) < _TOLERANCE * value:
            break
    return value
