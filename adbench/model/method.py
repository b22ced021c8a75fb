"""How figures were taken, as far as that decides which may be set against each other."""

from adbench.model.results import Figure

# XLA's hand-off between threads costs about 20 us, which is under 1% of a call this long.
_UNMOVED_BY_DISPATCH = 2.5e-3


def name(tune_malloc: bool) -> str:
    """Part of every version. Raise the number when a change moves all figures."""
    return "adbench-2" + ("" if tune_malloc else "-default-malloc")


def differs(previous: Figure, current: Figure) -> bool:
    """Whether a change that moves only some figures has moved these."""
    before, now = previous.context, current.context
    if not ("method" in before and "method" in now):
        return False
    short = min(previous.value or 0, current.value or 0) < _UNMOVED_BY_DISPATCH
    keys = ["inputs", "loss", "weights", "l2", *(["dispatch"] if short else [])]
    return any(before.get(key) != now.get(key) for key in keys)
