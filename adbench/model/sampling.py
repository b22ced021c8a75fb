"""What a sample is, as both the driver and the workers must know it."""

import math
from typing import NamedTuple

# Noise hardly falls with a sample's length, so many short samples tell more than a few long ones.
SAMPLE_SECONDS = 0.00025
HARMLESS_FAULTS_A_SECOND = 2000  # a fault takes up to 5 us, so these cost 1%


class Length(NamedTuple):
    """Of a loop: so many seconds or so many calls, whichever takes longer, up to the most."""

    seconds: float
    calls: int
    most: float  # seconds

    def times(self, factor: float) -> "Length":
        """For a process that is so much slower, and must get as far."""
        return Length(self.seconds * factor, self.calls, self.most * factor)

    def left(self, calls: int, seconds: float, share: float = 1) -> float:
        """The seconds that a loop still needs for this share, after so many calls and seconds."""
        if not calls:
            return share * self.seconds
        needed = max(self.seconds, self.calls * seconds / calls)
        left = share * min(needed, self.most) - seconds
        return left if left > 1e-9 else 0


REFERENCE = Length(2, 30, 10)
"""The loop of an ordinary process, as the promise of no silent pass defines it."""
# If rare costs make that loop 1.5 times slower, the first begins within two thirds of its seconds.
SCREEN = Length(1.35, 30, 6.7)


def rounded(seconds: float) -> float:
    """More digits would be noise, stored for ever."""
    return float(f"{seconds:.6g}")


def calls_per_sample(seconds_per_call: float, span: float = SAMPLE_SECONDS) -> int:
    """A sample of several calls begins with untimed ones, which only a short call needs."""
    return max(math.ceil(span / max(seconds_per_call, 1e-7)), 1 + (seconds_per_call < 0.002))
