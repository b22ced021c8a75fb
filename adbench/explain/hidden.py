"""Which of the things that steady the timing has hidden a cost."""

from collections.abc import Sequence

from adbench.model.profiles import Look
from adbench.model.results import NO_KNOWN_CAUSE


def cause(looks: Sequence[Sequence[Look]]) -> str:
    """`looks` holds the base's and the head's, for each pair of workers."""
    base, head = (_parts([pair[side] for pair in looks]) for side in (0, 1))
    change = head.pop("") - base.pop("")
    sign = 1 if change > 0 else -1
    # Collections and other threads also make some calls slow, so they are asked about first.
    for text in head:
        if sign * (head[text] - base[text]) > abs(change) / 3:
            return text
    return NO_KNOWN_CAUSE


def _parts(looks: Sequence[Look]) -> dict[str, float]:
    """Seconds a call. The whole is under ""."""
    calls = sum(look.loop.calls for look in looks)

    def mean(key: str) -> float:
        return sum(getattr(look.loop, key) for look in looks) / calls

    reused = sum(look.reused * look.loop.calls for look in looks) / calls
    return {
        "": mean("seconds"),
        "a busy background thread": mean("background"),
        "garbage collection": mean("collecting"),
        "page faults on memory that each call maps afresh": mean("kernel") * (mean("faults") > 8),
        "work that only some calls do": mean("seconds") - mean("typical"),
        "work that is spared only if the input is the same object": mean("typical") - reused,
    }
