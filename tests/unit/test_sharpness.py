"""The whole engine on noisy fake workers that cost time: how soon it decides, and how finely."""

import math
import random
from collections import Counter

import fake
import pytest

from adbench import judge
from adbench.engine import resources
from adbench.model.specs import RowSpec, Target

# Calls from 10 us to 30 ms, as in the studies' 30 cases.
SECONDS = {str(index): 1e-5 * 3000 ** (index / 29) for index in range(30)}


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "pin_thread", lambda on: None)

    def run(seed, slowdowns, names=SECONDS, budget=math.inf, **goal):
        """A pair's ratio has a deviation of about 1.2%, as on real cores."""

        def behave(worker):
            worker.rng = rng = random.Random(f"{seed} {worker.name} {worker.side} {worker.count}")
            planted = slowdowns.get(worker.name, 1) if worker.side == "head" else 1
            return SECONDS[worker.name] * planted * rng.lognormvariate(0, 0.007)

        launcher = fake.Launcher(behave, budget)
        launcher.noise = lambda worker: worker.rng.lognormvariate(0, 0.015)
        found = fake.measured(launcher, list(map(fake.row_spec, names)), tmp_path, **goal)
        return {change.name: change for change in judge.comparison(found)}, launcher.clock

    return run


def test_identical_code_takes_two_pairs_a_row_and_little_else(compare):
    changes, seconds = compare(0, {})
    assert {change.verdict for change in changes.values()} == {"same"}
    assert Counter(change.pairs for change in changes.values())[2] >= 26
    assert seconds < 35


def test_three_percent_in_every_row_is_caught_within_a_budget(compare):
    changes, _ = compare(1, dict.fromkeys(SECONDS, 1.03), budget=130, threshold=0.02)
    assert Counter(change.verdict for change in changes.values())["slower"] >= 27


def test_a_short_budget_goes_to_the_one_row_that_seems_changed(compare):
    caught = 0
    for name in list(SECONDS)[::3]:
        changes, _ = compare(name, {name: 1.03}, budget=80, threshold=0.02)
        caught += changes.pop(name).verdict == "slower"
        assert {change.verdict for change in changes.values()} <= {"same", "unsure"}
    assert caught >= 8


def test_two_percent_is_caught_in_a_case_alone(compare):
    found = [compare(seed, {"9": 1.02}, ["9"], 60, threshold=0.01)[0]["9"] for seed in range(10)]
    assert Counter(change.verdict for change in found)["slower"] >= 9


def test_sampling_goes_on_until_a_slowdown_is_ruled_out(compare):
    def worst(**goal):
        changes, _ = compare(2, {}, list(SECONDS)[:12], **goal)
        return max(change.high for change in changes.values())

    assert worst(rule_out=0.015) <= 1.015 < worst()


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1.1, 90, 100), (1, 0, 5)])
def test_a_noisy_command_is_run_until_ten_percent_shows(
    tmp_path, monkeypatch, slowdown, least, most
):
    """A script of four seconds, whose runs differ by 7%, in 100 comparisons."""
    monkeypatch.setattr(resources, "pin_thread", lambda on: None)
    case = fake.case("train", source="command")
    spec = RowSpec(Target(case, fake.HEAD), Target(case, fake.BASE))

    def is_flagged(seed):
        rngs = {side: random.Random(f"{seed} {side}") for side in ("base", "head")}
        launcher = fake.Launcher(lambda worker: 4 * (slowdown if worker.side == "head" else 1))
        launcher.noise = lambda worker: rngs[worker.side].lognormvariate(0, 0.07)
        (change,) = judge.comparison(fake.measured(launcher, [spec], tmp_path))
        return change.verdict in ("slower", "faster")

    assert least <= sum(map(is_flagged, range(100))) <= most
