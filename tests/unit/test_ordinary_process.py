"""The verdict from ordinary processes, on fake workers."""

import math
import random
from collections import Counter
from dataclasses import replace

import fake
import pytest

from adbench import judge
from adbench.engine import resources
from adbench.model.api import Loaded
from adbench.model.compiling import Compiling
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint
from adbench.model.specs import Tree
from adbench.report import evidence
from adbench.report.build import build
from adbench.results.formats import comparison, read


@pytest.fixture
def row(tmp_path, monkeypatch):
    """The sides differ in lib.py. Each function is given the side and which look this is."""
    monkeypatch.setattr(resources, "pin_thread", lambda on: None)
    for side in ("base", "head"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "lib.py").write_text(side)
        (tmp_path / side / "same.py").write_text(f"x = 1  # of the {side}")

    def measure(
        timing=1,
        ordinary=(1,),
        footprint=lambda head, result: Footprint(0, 0),
        file="lib.py",
        every_call=False,
        busy_thread=0,
        first_call=None,
        compiling=lambda head: None,
        **fields,
    ):
        def result(worker):
            return sum(other.how.ordinary for other in launcher.of("x", worker.side)) - 1

        def looping(worker):
            if isinstance(factor := ordinary[result(worker) % len(ordinary)], Exception):
                raise factor
            return 1e-3 * (factor if worker.side == "head" else 1)

        launcher = fake.Launcher(
            lambda w: 1e-3 * (timing if w.side == "head" else 1), loaded=lambda w: Loaded((file,))
        )
        launcher.ordinary, launcher.overdue = looping, lambda w: w.side == "head" and first_call
        launcher.background = lambda worker: busy_thread if worker.side == "head" else 0
        launcher.typical = lambda worker: looping(worker) if every_call else worker.seconds
        launcher.footprint = lambda worker: footprint(worker.side == "head", result(worker))
        launcher.compiling = lambda worker: compiling(worker.side == "head")
        row_spec = fake.row_spec("x", replace(fake.BASE, tree=Tree(root="base")), **fields)
        found = fake.measured(launcher, [row_spec], tmp_path, explain="changed")
        (tmp_path / "stored").write_text(comparison.dumps(found))
        assert judge.comparison(read(tmp_path / "stored")) == judge.comparison(found)
        results = sum(w.how.ordinary and not w.how.origins for w in launcher.of("x", "head"))
        return judge.comparison(found)[0], results

    return measure


def test_a_case_that_loads_no_changed_code_gets_none_unless_the_versions_differ_in_code(row):
    change, results = row(ordinary=[9], file="same.py")
    assert (change.verdict, results, change.metrics) == ("same", 0, {})
    assert row(ordinary=[9], file="same.py", differs=True)[0].verdict == "slower"


def test_a_disturbed_run_of_the_base_does_not_clear_a_row(row):
    assert row(ordinary=[0.03, *[2] * 7], every_call=True)[0].verdict == "slower"


def test_one_lucky_run_does_not_clear_a_head_with_a_new_busy_thread(row):
    lucky = {"ordinary": [1, *[1.7] * 7], "every_call": True}
    assert row(**lucky)[0].verdict == "same"
    assert row(**lucky, busy_thread=0.9)[0].verdict == "slower"
    assert row(busy_thread=0.9)[0].verdict == "same"


def test_work_that_falls_due_during_a_pause_does_not_set_the_ratio(row):
    change, _ = row(ordinary=[2.5], first_call=0.3)
    assert (change.verdict, change.ratio) == ("slower", pytest.approx(2.5, rel=0.25))


@pytest.mark.parametrize(
    ("stalled", "slowdown", "verdict", "runs"), [("head", 1, "same", 1), ("base", 2, "slower", 3)]
)
def test_a_stall_in_one_part_of_the_first_loop_changes_nothing(
    row, tmp_path, stalled, slowdown, verdict, runs
):
    launcher = fake.Launcher()
    launcher.ordinary = launcher.typical = lambda w: 1e-3 * (slowdown if w.side == "head" else 1)
    launcher.overdue = lambda w: 0.028 * (w.side == stalled)
    found = fake.measured(launcher, [fake.row_spec("x", differs=True)], tmp_path)
    (change,) = judge.comparison(found)
    assert (change.verdict, change.metrics["plain"].pairs) == (verdict, runs)


def test_a_slowdown_that_chance_can_give_takes_five_runs(row):
    """The first three are as they were measured on a change that cost nothing."""
    assert row(ordinary=[1.25, 1.32, 1.38, *[1] * 6], every_call=True)[0].verdict == "same"
    change, runs = row(ordinary=[1.35], every_call=True)
    assert (change.verdict, runs) == ("slower", 5)


def test_a_small_paired_slowdown_gives_way_to_a_large_one_of_unknown_cause(row, monkeypatch):
    monkeypatch.setattr("adbench.explain.ordinary.cause", lambda results: "")
    assert row(timing=1.07, ordinary=[2.2], every_call=True)[0].ratio == pytest.approx(2.2)
    assert row(timing=3, ordinary=[5], every_call=True)[0].ratio == pytest.approx(3)


@pytest.mark.parametrize(("slowdown", "verdict"), [(1, "same"), (2, "slower")])
def test_runs_in_which_the_base_lost_a_core_do_not_count(row, tmp_path, slowdown, verdict):
    """The first three runs are as they were measured on a change that cost nothing."""
    runs = [(0.035, 0.042, 1.9), (0.083, 0.127, 1), (0.54, 0.91, 1), *[(0.035, 0.035, 1.9)] * 6]

    def run(worker):
        return runs[sum(other.how.ordinary for other in launcher.of("x", worker.side)) - 1]

    launcher = fake.Launcher(lambda worker: 0.05)
    launcher.ordinary = lambda w: run(w)[1] * slowdown if w.side == "head" else run(w)[0]
    launcher.typical, launcher.cores = launcher.ordinary, lambda worker: run(worker)[2]
    found = fake.measured(launcher, [fake.row_spec("x", differs=True)], tmp_path)
    (change,) = judge.comparison(found)
    assert (change.verdict, change.compared) == (verdict, True)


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


def test_in_a_budget_a_row_that_seems_changed_is_decided_before_its_ordinary_process(in_a_budget):
    launcher, _, changes = in_a_budget(40, x=(1.1, 1.12, 1.14))
    assert (changes["x"].verdict, changes["x"].pairs > 3) == ("slower", True)
    results = [worker.how.ordinary for worker in launcher.of("x", "head")]
    assert results.index(True) == changes["x"].pairs


def test_an_open_row_leaves_time_in_the_budget_to_explain_a_changed_one(in_a_budget):
    launcher, found, _ = in_a_budget(15, open=(0.8, 1.25), slow=(2,))
    assert launcher.cancelled and list(found.explanations) == ["slow"]


def test_one_ordinary_process_is_enough_where_it_agrees_with_the_timing(row):
    change, results = row()
    assert (change.verdict, change.metrics["plain"].verdict, results) == ("same", "same", 1)
    change, results = row(timing=2, ordinary=[2.1])
    assert (change.ratio, change.metrics["plain"].verdict, results) == (
        pytest.approx(2),
        "slower",
        1,
    )


@pytest.mark.parametrize("timing", [0.02, 1, 1.2])
def test_a_hidden_cost_gives_the_row_its_ratio_and_its_reason(row, timing):
    change, results = row(timing, ordinary=[2])
    assert (change.verdict, change.ratio, results) == ("slower", pytest.approx(2), 4)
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
    change, _ = row(ordinary=[2], every_call=True)
    assert (change.verdict, "same object" in change.reason) == ("slower", is_skipped)


def test_a_cost_of_every_call_is_confirmed_by_short_loops(row):
    change, results = row(ordinary=[2], every_call=True)
    assert (change.verdict, change.low > 1, results) == ("slower", True, 3)


@pytest.mark.parametrize("ordinary", [0.3, 1])
def test_an_ordinary_process_never_clears_a_confirmed_slowdown(row, ordinary):
    change, _ = row(timing=1.2, ordinary=[ordinary], every_call=True)
    assert (change.verdict, change.ratio) == ("slower", pytest.approx(1.2))


def test_an_ordinary_process_never_makes_a_row_faster(row):
    assert row(ordinary=[0.3], every_call=True)[0].verdict == "same"


def test_a_gain_that_an_ordinary_process_has_too_stays(row):
    assert row(timing=0.8, ordinary=[0.82], every_call=True)[0].verdict == "faster"


def test_a_changed_number_of_threads_is_named_in_the_row(row):
    change, _ = row(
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


def test_page_faults_that_half_of_all_processes_have_raise_no_alarm(row, tmp_path):
    changes = with_page_faults(tmp_path, 100, (0.5, 0.5))
    assert not {"slower", "faster"} & {c.metrics["plain"].verdict for c in changes}
    assert sum(change.verdict == "same" for change in changes) >= 90


def test_page_faults_that_only_one_side_has_are_a_change(row, tmp_path):
    (loss,), (gain,) = (with_page_faults(tmp_path, 1, chances) for chances in ((0, 1), (1, 0)))
    assert (loss.verdict, loss.ratio) == ("slower", pytest.approx(1.7))
    assert "page faults" in loss.reason
    assert (gain.verdict, gain.metrics["plain"].verdict) == ("same", "faster")


def test_one_disturbed_loop_raises_no_alarm(row):
    assert row(ordinary=[3, *[1] * 9])[0].verdict == "same"


def test_loops_that_mostly_read_slower_are_never_called_same(row):
    assert row(ordinary=[3, 3, 1])[0].verdict != "same"


def test_a_gain_that_an_ordinary_process_does_not_have_is_not_called_faster(row):
    assert row(timing=0.1, ordinary=[1])[0].verdict == "unsure"


def test_a_row_whose_ordinary_process_failed_is_not_vouched_for(row):
    change, _ = row(ordinary=[Failure("out of memory")])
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
    change, _ = row(footprint=lambda head, result: now if head else before)
    assert (change.verdict, change.metrics[key].verdict) == ("same", verdict)


def test_a_footprint_must_change_every_time(row):
    change, _ = row(
        footprint=lambda head, result: Footprint(0, 0, 1 if head and not result else 0.01)
    )
    assert change.metrics["import"].verdict == "same"


@pytest.mark.parametrize("key", ["trace", "compile"])
def test_an_undecided_figure_of_the_compiler_asks_for_no_more_ordinary_runs(row, key):
    before = Compiling(trace=1, compile=1, count=1)
    now = replace(before, programs="another", **{key: 2})
    change, runs = row(compiling=lambda head: now if head else before)
    assert (change.metrics[key].verdict, runs) == ("slower", 1)


def test_the_headline_counts_an_unsure_row_that_was_not_compared_only_once(row, tmp_path):
    row(ordinary=[Failure("out of memory")])
    report = build(evidence.from_comparisons([read(tmp_path / "stored")]), "ratio")
    assert report.conclusion == "No slowdown is confirmed, but 1 case was not compared."
