"""Probes, and the ordinary processes that confirm what they see, on fake workers."""

import math
import random
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import fake
import pytest

from adbench import judge
from adbench.engine import resources
from adbench.judge import unit_tests
from adbench.judge.ordinary import MOST_PAIRS
from adbench.model.api import Conditions, Loaded, Traced
from adbench.model.compiling import Compiling
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint
from adbench.model.reasons import Reason
from adbench.model.results import Figure, FromTest
from adbench.model.specs import RowSpec, Target
from adbench.reach import edits, later
from adbench.report import evidence
from adbench.report.build import build
from adbench.results.formats import comparison, read

two_cores = pytest.mark.skipif(resources.usable() < 2, reason="needs two cores")


class Outcome(NamedTuple):
    change: judge.Change
    processes: int  # ordinary ones of the head, other than for an explanation
    looped: bool  # the head ran the long loop in a pinned worker
    notes: tuple


@pytest.fixture
def row(tmp_path, monkeypatch):
    """The sides differ in lib.py, whose function the call runs. `ordinary` is the head's factor in
    each of its ordinary processes in turn, and `pinned` that in the probe of its second pair. Each
    side's calls get far quicker once it has looped for its seconds of `filling`, if it has any."""
    monkeypatch.setattr(resources, "pin_thread", lambda on: None)
    for side in ("base", "head"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "lib.py").write_text(f"def work(): return '{side}'")
        (tmp_path / side / "same.py").write_text(f"x = 1  # of the {side}")
        (tmp_path / side / "unused.py").write_text(f"UNUSED = '{side}'")

    def measure(
        timing=1,
        ordinary=(1,),
        pinned=None,
        footprint=lambda head, result: Footprint(0, 0),
        file="lib.py",
        every_call=False,
        compiling=lambda head: None,
        operators=None,
        threads=(1, 1),
        busy=False,
        source="suite",
        filling=(0, 0),
        **fields,
    ):
        def result(worker):
            return max(sum(other.how.ordinary for other in launcher.of("x", worker.side)) - 1, 0)

        def looping(worker):
            factor = ordinary[result(worker) % len(ordinary)]
            if not worker.how.ordinary:
                factor = pinned or timing
                looped.append(worker)
            if isinstance(factor, Exception):
                raise factor
            is_filled = 0 < filling[worker.side == "head"] <= worker.seconds_in_loops
            return 1e-3 * (factor if worker.side == "head" else 1) / (9 if is_filled else 1)

        def loaded(worker):
            ran = {file: {1}} if file == "lib.py" else {}
            traced = Traced((file,), frozenset([file]), ran, called=ran)
            return Loaded((file,), traced=traced if worker.setup.traces else None)

        def work(worker):
            count = Figure(operators[worker.side == "head"], exact=True)
            return dict.fromkeys(["operators", "flops", "traffic", "memory"], count)

        looped = []
        launcher = fake.Launcher(
            lambda w: 1e-3 * (timing if w.side == "head" else 1), loaded=loaded
        )
        launcher.ordinary, launcher.busy = looping, busy
        launcher.typical = lambda worker: looping(worker) if every_call else worker.seconds
        launcher.footprint = lambda worker: footprint(worker.side == "head", result(worker))
        launcher.compiling = lambda worker: compiling(worker.side == "head")
        launcher.conditions = lambda worker: Conditions(threads=threads[worker.side == "head"])
        launcher.metrics = work if operators else launcher.metrics
        base, head = (replace(side, changed=(file,)) for side in (fake.BASE, fake.HEAD))
        row_spec = RowSpec(
            *(Target(fake.case("x", source=source), side) for side in (head, base)), **fields
        )
        for remembered in (edits.of_statements, later._contents):  # each test has other files
            remembered.cache_clear()
        found = fake.measured(launcher, [row_spec], tmp_path, explain="changed")
        (tmp_path / "stored").write_text(comparison.dumps(found))
        assert judge.comparison(read(tmp_path / "stored")) == judge.comparison(found)
        count = sum(w.how.ordinary and not w.how.needs_origins for w in launcher.of("x", "head"))
        return Outcome(judge.comparison(found)[0], count, bool(looped), found.notes)

    return measure


@pytest.mark.parametrize("file", ["same.py", "unused.py"])
def test_a_case_that_no_change_can_reach_is_not_probed(row, file):
    change, processes, looped, _ = row(ordinary=[9], pinned=9, file=file, differs=True)
    assert (change.verdict, change.compared, processes, looped) == ("same", True, 0, False)


def test_equal_operators_are_probed_on_one_core_and_start_no_ordinary_process(row):
    change, processes, looped, _ = row(operators=(3, 3))
    assert (change.verdict, change.compared, processes, looped) == ("same", True, 0, True)


@pytest.mark.parametrize(
    "facts", [{}, {"operators": (3, 4)}, {"operators": (3, 3), "threads": (2, 1)}]
)
def test_lost_parallelism_is_looked_for_unless_the_facts_rule_it_out(row, facts):
    change, processes, *_ = row(ordinary=[2], every_call=True, **facts)
    assert (change.verdict, change.ratio, processes) == ("slower", pytest.approx(2), 4)


def test_a_probe_gives_no_verdict_and_no_cause(row):
    change, processes, *_ = row(pinned=9, ordinary=[1], operators=(3, 3))
    assert (change.verdict, change.ratio, change.reason, processes) == ("same", 1, None, 3)


def test_the_paired_ratio_stays_until_another_is_confirmed(row):
    change, processes, *_ = row(timing=1.03, ordinary=[2.38, 0.2, 2.1, 3], every_call=True)
    assert (change.verdict, change.ratio) == ("unsure", pytest.approx(1.03))
    assert (change.code, processes) == (Reason.LOOP_UNDECIDED, 1 + MOST_PAIRS)


@pytest.mark.parametrize(("seconds", "compared"), [(1e-7, True), (1e-3, False)])
def test_an_undecided_cost_of_a_unit_test_matters_only_from_five_microseconds(
    row, seconds, compared
):
    change = row(ordinary=[2.38, 0.2, 2.1, 3], every_call=True).change
    loop = replace(change.metrics["plain"], previous=seconds)
    change = replace(change, metrics={"plain": loop}, from_test=FromTest("x", False))
    assert unit_tests.judged([change])[0].compared == compared


def test_a_slowdown_that_chance_can_give_raises_no_alarm(row):
    """The first three are as they were measured on a change that cost nothing."""
    assert row(ordinary=[1.3, 1.25, 1.32, 1.38, *[1] * 6], every_call=True)[0].verdict == "same"


@pytest.mark.parametrize(("timing", "expected"), [(1.07, 2.2), (2, 2)])
def test_a_slower_row_takes_the_ratio_of_a_loop_only_if_that_is_far_worse(row, timing, expected):
    assert row(timing, ordinary=[2.2], pinned=2.2)[0].ratio == pytest.approx(expected)


@pytest.mark.parametrize(("filling", "verdict"), [((0.9, 0), "slower"), ((0.9, 0.9), "same")])
@pytest.mark.parametrize("operators", [None, (3, 3)])
def test_a_cache_that_the_base_is_still_filling_shows_that_the_head_has_lost_it(
    row, operators, filling, verdict
):
    footprint = Footprint(0, 0, keeps_objects=bool(operators))
    found = row(
        filling=filling, operators=operators, every_call=True, footprint=lambda *_: footprint
    )
    assert found.change.verdict == verdict


@two_cores
@pytest.mark.parametrize("threads", [(2, 1), (3, 3)])
def test_a_busy_machine_is_named_and_vouches_for_no_case_with_threads(row, threads):
    change, *_, notes = row(busy=True, all_cores=True)
    assert (change.verdict, "too busy" in notes[0]) == ("same", True)
    change, *_ = row(busy=True, all_cores=True, threads=threads)
    assert (change.verdict, change.compared, change.code) == ("unsure", False, Reason.TOO_BUSY)


@two_cores
def test_a_rare_cost_is_confirmed_on_a_busy_machine_too(row):
    assert row(pinned=2, ordinary=[2], busy=True, all_cores=True)[0].verdict == "slower"


@pytest.fixture
def in_a_budget(row, tmp_path):
    """The head of each case is slower by each of its factors in turn, and all load changed code."""

    def measure(budget, **factors):
        def behave(worker):
            own = factors[worker.name]
            return 1e-3 * (own[(worker.count - 1) % len(own)] if worker.side == "head" else 1)

        launcher = fake.Launcher(behave, budget, loaded=lambda w: Loaded(("lib.py",)))
        row_specs = list(map(fake.row_spec, factors))
        goal = {"explain": "changed"}
        found = fake.measured(launcher, row_specs, tmp_path, **goal)
        return launcher, found, {change.name: change for change in judge.comparison(found)}

    return measure


@pytest.mark.parametrize("factors", [(0.8, 1.25), (0.95, 1.25)])
def test_an_open_row_gets_its_ordinary_process_before_it_uses_up_the_budget(in_a_budget, factors):
    launcher, _, changes = in_a_budget(15, x=factors)
    assert (launcher.cancelled, changes["x"].verdict, changes["x"].compared) == (
        True,
        "unsure",
        True,
    )


def test_in_a_budget_a_row_that_seems_changed_is_decided_before_any_ordinary_process(in_a_budget):
    launcher, _, changes = in_a_budget(40, x=(1.1, 1.12, 1.14))
    assert (changes["x"].verdict, changes["x"].pairs > 3) == ("slower", True)
    assert not any(worker.how.ordinary for worker in launcher.of("x", "head"))


def test_an_open_row_leaves_time_in_the_budget_to_explain_a_changed_one(in_a_budget):
    launcher, found, _ = in_a_budget(20, open=(0.8, 1.25), slow=(2,))
    assert launcher.cancelled and list(found.explanations) == ["slow"]


def test_one_ordinary_process_is_enough_where_it_agrees_with_the_timing(row):
    change, processes, *_ = row()
    assert (change.verdict, change.metrics["plain"].verdict, processes) == ("same", "same", 1)


@pytest.mark.parametrize("threads", [(1, 1), (3, 3)])
def test_a_slower_row_needs_none(row, threads):
    change, processes, *_ = row(timing=2, ordinary=[2.1], threads=threads)
    assert (change.ratio, change.compared, processes) == (pytest.approx(2), True, 0)


@pytest.mark.parametrize(("timing", "probes"), [(0.02, 1), (1, 1), (1.2, 0)])
def test_a_hidden_cost_gives_the_row_its_ratio_and_its_reason(row, timing, probes):
    change, results, *_ = row(timing, ordinary=[2], pinned=2)
    assert (change.verdict, change.ratio, results) == ("slower", pytest.approx(2), 3 + probes)
    assert "work that only some calls do" in change.reason
    assert change.why


@pytest.mark.parametrize("is_skipped", [False, True])
def test_the_inputs_identity_is_the_cause_only_if_no_call_on_the_same_input_has_the_cost(
    row, monkeypatch, is_skipped
):
    def loop(worker, seconds, fresh, usual=fake.Worker.loop):
        found = usual(worker, seconds, fresh)
        if not fresh:
            found = replace(found, typical=found.calls * worker.seconds)
        return replace(found, seconds=found.typical) if is_skipped else found

    monkeypatch.setattr(fake.Worker, "loop", loop)
    change, *_ = row(ordinary=[2], every_call=True)
    assert (change.verdict, "same object" in change.reason) == ("slower", is_skipped)


def test_a_cost_of_every_call_is_confirmed_by_short_loops(row):
    change, results, *_ = row(ordinary=[2], every_call=True)
    assert (change.verdict, change.low > 1, results) == ("slower", True, 4)


@pytest.mark.parametrize("ordinary", [0.3, 1])
def test_an_ordinary_process_never_clears_a_confirmed_slowdown(row, ordinary):
    change, *_ = row(timing=1.2, ordinary=[ordinary], every_call=True)
    assert (change.verdict, change.ratio) == ("slower", pytest.approx(1.2))


def test_an_ordinary_process_never_makes_a_row_faster(row):
    assert row(ordinary=[0.3], every_call=True)[0].verdict == "same"


def test_a_gain_that_an_ordinary_process_has_too_stays(row):
    assert row(timing=0.8, ordinary=[0.82], every_call=True)[0].verdict == "faster"


def test_a_changed_number_of_threads_is_named_in_the_row(row):
    change, *_ = row(
        footprint=lambda head, result: Footprint(0, 0, 0, {"numpy": 4, "torch": 4 - 3 * head})
    )
    assert change.reason == "the threads of torch went from 4 to 1"


def noisy(row, tmp_path, seed, ratios):
    """Each process is off by 7%, and one in twelve is disturbed, by up to twice."""
    rng, luck = random.Random(seed), {}

    def looping(worker):
        disturbed = rng.uniform(1, 2) if rng.random() < 1 / 12 else 1
        own = luck.setdefault(worker, math.exp(rng.gauss(0, 0.07)) * disturbed)
        return 1e-3 * own * (ratios[int(worker.name)] if worker.side == "head" else 1)

    launcher = fake.Launcher()
    launcher.ordinary = launcher.typical = looping
    row_specs = [fake.row_spec(str(n), differs=True) for n in range(len(ratios))]
    return judge.comparison(fake.measured(launcher, row_specs, tmp_path))


@pytest.mark.slow
def test_noisy_loops_of_identical_code_raise_an_alarm_in_at_most_one_report_in_twenty(
    row, tmp_path
):
    reports = [Counter(c.verdict for c in noisy(row, tmp_path, n, [1] * 20)) for n in range(40)]
    assert sum(bool(each["slower"] + each["faster"]) for each in reports) <= 2
    assert sum(each["unsure"] for each in reports) <= 8


def test_noisy_loops_seldom_pass_a_cost_of_three_fifths_and_hold_it_in_their_interval(
    row, tmp_path
):
    changes = noisy(row, tmp_path, 0, [1.6] * 60)
    called = [change for change in changes if change.verdict == "slower"]
    assert len(called) >= 54 and sum(c.low < 1.6 < c.high for c in called) >= 0.93 * len(called)


def with_page_faults(tmp_path, rows, chances):
    """Each side's processes have this chance of page faults, which add 70% to every call."""
    rng, luck, launcher = random.Random(0), {}, fake.Launcher()
    launcher.faults = lambda w: luck.setdefault(w, 350 * (rng.random() < chances[w.side == "head"]))
    launcher.ordinary = launcher.typical = lambda w: 1e-3 + launcher.faults(w) * fake.FAULT_SECONDS
    row_specs = [fake.row_spec(str(n), differs=True) for n in range(rows)]
    return judge.comparison(fake.measured(launcher, row_specs, tmp_path))


def test_page_faults_that_half_of_all_processes_have_seldom_raise_an_alarm(row, tmp_path):
    changes = with_page_faults(tmp_path, 100, (0.5, 0.5))
    assert sum(change.verdict == "slower" for change in changes) <= 1
    assert sum(change.verdict == "same" for change in changes) >= 90


def test_page_faults_that_only_one_side_has_are_a_change(row, tmp_path):
    (loss,), (gain,) = (with_page_faults(tmp_path, 1, chances) for chances in ((0, 1), (1, 0)))
    assert (loss.verdict, loss.ratio) == ("slower", pytest.approx(1.7))
    assert "page faults" in loss.reason
    assert gain.verdict == "same"


def test_one_disturbed_loop_raises_no_alarm(row):
    assert row(ordinary=[3, *[1] * 9])[0].verdict == "same"


def test_loops_that_mostly_read_slower_are_never_called_same(row):
    assert row(ordinary=[3, 3, 1])[0].verdict != "same"


def test_a_gain_that_an_ordinary_process_does_not_have_is_not_called_faster(row):
    assert row(timing=0.1, ordinary=[1])[0].verdict == "unsure"


def test_a_row_whose_ordinary_process_failed_is_not_vouched_for(row):
    change, *_ = row(ordinary=[Failure("out of memory")])
    assert (change.compared, change.reason) == (
        False,
        "the check in an ordinary process failed: out of memory",
    )
    assert (change.verdict, change.pairs) == ("unsure", 2)  # more pairs could not help


@pytest.mark.parametrize(
    ("key", "before", "now", "verdict"),
    [
        ("leak", Footprint(0, 0), Footprint(4096, 0), "slower"),
        ("leak", Footprint(4096, 0), Footprint(0, 0), "faster"),
        ("leak", Footprint(4096, 0), Footprint(4400, 0), "same"),
        ("resident", Footprint(0, 1e6), Footprint(0, 3e6), "same"),
        ("resident", Footprint(0, 1e6), Footprint(0, 3e8), "slower"),
        ("import", Footprint(0, 0, 0.001), Footprint(0, 0, 0.004), "same"),
        ("import", Footprint(0, 0, 0.001), Footprint(0, 0, 1), "slower"),
    ],
)
def test_a_footprint_must_change_by_much(row, key, before, now, verdict):
    change, *_ = row(footprint=lambda head, result: now if head else before)
    assert (change.verdict, change.metrics[key].verdict) == ("same", verdict)


def test_a_footprint_must_change_every_time(row):
    change, *_ = row(
        footprint=lambda head, result: Footprint(0, 0, 1 if head and not result else 0.01)
    )
    assert change.metrics["import"].verdict == "same"


@pytest.mark.parametrize("key", ["trace", "compile"])
def test_an_undecided_figure_of_the_compiler_asks_for_no_more_ordinary_runs(row, key):
    before = Compiling(trace=1, compile=1, count=1)
    now = replace(before, programs="another", **{key: 2})
    change, runs, *_ = row(compiling=lambda head: now if head else before)
    assert (change.metrics[key].verdict, runs) == ("slower", 1)


def test_the_headline_counts_an_unsure_row_that_was_not_compared_only_once(row, tmp_path):
    row(ordinary=[Failure("out of memory")])
    report = build(evidence.from_comparisons([read(tmp_path / "stored")]), "ratio")
    assert report.conclusion == "No slowdown is confirmed, but 1 case was not compared."


@pytest.mark.parametrize(("timing", "ratio"), [(3, 3), (1.15, 9)])
def test_a_row_from_a_test_that_is_far_slower_gets_no_ordinary_process(row, timing, ratio):
    change, *_ = row(timing, ordinary=[9], pinned=9, source="tests")
    assert (change.verdict, change.compared, change.ratio) == ("slower", True, pytest.approx(ratio))
