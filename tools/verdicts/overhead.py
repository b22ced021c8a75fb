"""adbench's figures beside a hand-written loop's, taking turns on the same cores.

python -m tools.verdicts.overhead [--threads 2] [--widths 2 20 200 2000] [--pairs 3]
python -m tools.verdicts.overhead --backend jax.jit --as-users
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack

from adbench import config
from adbench.backends import BACKENDS
from adbench.engine import resources
from adbench.engine.selection import Selection, choose
from adbench.engine.servers import conditions
from adbench.engine.servers.launcher import ProcessLauncher
from adbench.engine.workers import alone
from adbench.model import sampling
from adbench.model.api import Preparation, ProcessSpec, ServerSpec
from adbench.model.cases import CaseSpec
from adbench.model.specs import Setup
from adbench.versions.workspace import in_place
from tools.common import ROOT

SAMPLES = 30


def one_pair(setup: Setup, group: list[CaseSpec], as_users: bool) -> dict[str, tuple[float, float]]:
    """Each case's median ratio of adbench to the loop, and the loop's time."""
    device, framework = group[0].device, group[0].framework
    modules = {name: None for case in group for name in BACKENDS[case.backend].imports(case.pass_)}
    server_spec = ServerSpec(ProcessSpec.of(setup, device), framework, tuple(modules))
    with (
        resources.lease(device) as (slot,),
        ProcessLauncher() as launcher,
        subprocess.Popen(
            [sys.executable, ROOT / "tools" / "verdicts" / "by_hand.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=None if as_users else conditions.of_server(server_spec),
            preexec_fn=None if as_users else lambda: os.sched_setaffinity(0, slot.timing),
        ) as loop,
    ):

        def by_hand(request: object) -> float:
            with alone(loop, [worker] * (device.threads > 1)):
                loop.send_signal(signal.SIGCONT)
                print(request, file=loop.stdin, flush=True)
                seconds = float(loop.stdout.readline())
                loop.send_signal(signal.SIGSTOP)
            return seconds

        found = {}
        try:
            for case in group:
                with ExitStack() as stack:
                    stack.callback((worker := launcher.start(server_spec, setup, slot.timing)).stop)
                    by_hand(case.name)
                    number = sampling.calls_per_sample(worker.prepare(case, Preparation()).seconds)
                    turns = [(worker.sample(number), by_hand(number)) for _ in range(SAMPLES)]
                ratio = statistics.median(ours / theirs for ours, theirs in turns)
                found[case.name] = ratio, statistics.median(theirs for _, theirs in turns)
        finally:
            loop.kill()
    return found


def measure(
    selection: Selection, pairs: int, as_users: bool = False
) -> dict[str, tuple[float, float]]:
    """Each case's ratio of adbench to the loop, and the loop's time: medians over the pairs."""
    settings = config.load(ROOT / "asv.conf.json")
    setup = in_place(settings, settings.repository())
    groups: dict[str, list[CaseSpec]] = {}
    for case in choose(setup, selection).cases:
        groups.setdefault(case.framework, []).append(case)
    found: dict[str, list[tuple[float, float]]] = {}
    for group in [*groups.values()] * pairs:
        for name, result in one_pair(setup, group, as_users).items():
            found.setdefault(name, []).append(result)
    return {
        name: (statistics.median(r for r, _ in own), statistics.median(s for _, s in own))
        for name, own in found.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--widths", type=int, nargs="+", default=[2, 20, 200, 2000])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--backend", nargs="+", default=[])
    parser.add_argument(
        "--as-users", action="store_true", help="leave the loop unpinned and untuned"
    )
    options = parser.parse_args()
    patterns = [f"Dense({n} " for n in options.widths]
    found = measure(
        Selection(patterns, kinds=["cpu"], threads=[options.threads], backends=options.backend),
        options.pairs,
        options.as_users,
    )
    within, allowed = 0, 0.2 if options.as_users else 0.05
    for name, (ratio, seconds) in found.items():
        close = abs(ratio - 1) <= allowed or abs(ratio - 1) * seconds <= 0.5e-6
        within += close
        flag = "" if close else "  MISSED"
        print(f"{name:62} {seconds * 1e6:9.1f} us by hand  {ratio - 1:+6.1%}{flag}")
    print(f"{within} of {len(found)} within {allowed:.0%} or 0.5 us")


if __name__ == "__main__":
    main()
