"""What a worker finds out beside the timing, on a fake clock."""

import signal
import sys
from types import SimpleNamespace as Fake

import pytest

from adbench.worker import probes, timing
from adbench.worker.lines import Lines


@pytest.mark.parametrize(("rate", "largest"), [(5e10, 1024), (2e8, 256)])
def test_a_slow_matrix_product_is_rated_at_a_smaller_size(monkeypatch, rate, largest):
    sizes = []
    monkeypatch.setattr(timing, "elapsed", lambda size, _: sizes.append(size) or 2 * size**3 / rate)
    subject = Fake(
        case=Fake(device="cpu", dtype="fp32", flops=1, hardware=Fake(is_gpu=False)),
        backend=Fake(framework=Fake(name="numpy")),
        runtime=Fake(matrix_product=lambda device, dtype, size: size),
    )
    assert (probes.peak_rate(subject, {}), max(sizes)) == (pytest.approx(rate), largest)


def test_turning_the_tracer_on_and_off_is_not_charged_to_the_call(monkeypatch):
    spent = []
    with monkeypatch.context() as patch:
        patch.setattr(timing.REAL, "time_ns", lambda: sum(spent))
        patch.setattr(sys, "settrace", lambda _: spent.append(100_000))
        stretches = list(Lines(lambda file: True).traced(lambda: spent.append(3000)))
    assert sum(each.end - each.start for each in stretches) == 3000


def test_a_stack_that_is_slow_to_sample_neither_nests_alarms_nor_starves_the_program(monkeypatch):
    spent, lines = [], Lines(lambda file: True)

    def walk_slowly(frame):
        spent.append(1_000_000)
        signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr(timing.REAL, "time_ns", lambda: sum(spent))
    monkeypatch.setattr(signal, "setitimer", lambda *_: None)
    monkeypatch.setattr(lines, "innermost", walk_slowly)
    with lines.sampling() as stretches:
        for _ in range(60):
            spent.append(500_000)
            signal.raise_signal(signal.SIGALRM)
    assert spent.count(1_000_000) == 10  # a quarter of the time
    assert sum(each.end - each.start for each in stretches) == stretches[-1].end
