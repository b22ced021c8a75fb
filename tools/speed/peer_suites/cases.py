"""The cases as the peers' suites get them. peers.py sets the variables."""

import json
import os
import statistics

import by_hand

WORK: dict[str, int] = json.loads(os.environ["WORK"])  # the planted work of each case


def build(name: str) -> by_hand.Call:
    call, extra = by_hand.build(name), range(WORK[name])

    def slowed() -> object:
        sum(extra)
        return call()

    return slowed


def time_by_hand(name: str, call: by_hand.Call) -> None:
    """Straight after the tool's turn, and only in runs whose wall time is not reported."""
    if "BY_HAND" in os.environ:
        number = max(1, int(0.005 / by_hand.loop(call, 2)))
        seconds = statistics.median(by_hand.loop(call, number) for _ in range(5))
        with open(os.environ["BY_HAND"], "a") as file:
            print(json.dumps([name, seconds]), file=file)
