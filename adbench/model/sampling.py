"""What a sample is, as both the driver and the workers must know it."""

import math

# Noise hardly falls with a sample's length, so many short turns tell more than a few long ones.
SAMPLE_SECONDS = 0.00025
HARMLESS_FAULTS_A_SECOND = 2000  # a fault takes up to 5 us, so these cost 1%


def rounded(seconds: float) -> float:
    """More digits would be noise, stored for ever."""
    return float(f"{seconds:.6g}")


def calls_per_sample(seconds_per_call: float, span: float = SAMPLE_SECONDS) -> int:
    """A sample of several calls begins with untimed ones, which only a short call needs."""
    return max(math.ceil(span / max(seconds_per_call, 1e-7)), 1 + (seconds_per_call < 0.002))
