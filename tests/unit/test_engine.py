"""The schedule, the slots and the remedies, on fake workers."""

import threading
from dataclasses import replace

import fake
import pytest

from adbench import judge
from adbench.engine import resources, schedule
from adbench.engine.journal import Journal
from adbench.engine.rows import Row
from adbench.model.api import Loaded
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.records import OrdinaryRun, Timing
from adbench.model.results import Figure, Pair
from adbench.model.specs import Preload, Target
from adbench.system import machine


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """64 cores, each with two hyperthreads."""
    monkeypatch.setattr(resources, "CAN_PIN", True)
    monkeypatch.setattr(resources, "allowed", lambda: list(range(128)))
    monkeypatch.setattr(resources, "usable", lambda: 128)
    monkeypatch.setattr(resources, "physical", lambda core: core % 64)
    monkeypatch.setattr(resources, "pin_thread", lambda on: None)
    monkeypatch.setattr(machine, "free_memory", lambda: 2**37)


@pytest.fixture
def measure(tmp_path):
    def run(launcher, *row_specs, **options):
        row_specs = [fake.row_spec(c) if isinstance(c, str) else c for c in row_specs]
        found = fake.measured(launcher, row_specs, tmp_path, **options)
        assert not any(worker.running for worker in launcher.workers)
        return found, {change.name: change for change in judge.comparison(found)}

    return run


def ratios(**by_case):
    """The head of each case is slower by each of these factors in turn, a pair at a time."""

    def behave(worker):
        own = by_case.get(worker.name, [1])
        return 1e-3 * (own[(worker.count - 1) % len(own)] if worker.side == "head" else 1)

    return behave


def test_each_row_gets_the_pairs_that_its_verdict_needs(measure):
    launcher = fake.Launcher(ratios(slight=[1.1], slow=[2], noisy=[0.8, 1, 1.25]))
    _, changes = measure(launcher, "quiet", "calm", "slight", "slow", "noisy")
    assert {name: (change.verdict, change.pairs) for name, change in changes.items()} == {
        "quiet": ("same", 2),
        "calm": ("same", 2),
        "slight": ("slower", 5),
        "slow": ("slower", 3),
        "noisy": ("unsure", 20),
    }


@pytest.mark.parametrize(("ratio", "numbers"), [(1.5, [17, 17]), (500, [25, 1])])
def test_the_sides_make_equal_calls_unless_that_would_time_one_cold(measure, ratio, numbers):
    launcher = fake.Launcher(lambda worker: 1e-5 * (ratio if worker.side == "head" else 1))
    measure(launcher, "a")
    assert [launcher.of("a", side)[0].numbers[0] for side in ("base", "head")] == numbers


def test_only_the_pairs_of_two_versions_are_timed_on_huge_pages(measure):
    launcher = fake.Launcher()
    ranked = replace(fake.row_spec("ranked"), base=Target(fake.case("rival"), fake.HEAD))
    measure(launcher, "paired", ranked)
    measure(launcher, fake.row_spec("unpaired", base=None))
    found = {(worker.name, getattr(worker.how, "huge_pages", False)) for worker in launcher.workers}
    assert found == {("paired", True), ("ranked", False), ("rival", False), ("unpaired", False)}


def test_every_case_has_a_pair_before_any_has_another(measure):
    launcher = fake.Launcher()
    measure(launcher, *"abcde")
    assert [w.count for w in launcher.workers if w.side == "head"] == [1] * 5 + [2] * 5


def test_both_workers_of_a_pair_come_from_one_server_and_a_row_meets_two(measure):
    launcher = fake.Launcher()
    found, _ = measure(launcher, "a")
    base, head = ([w.server for w in launcher.of("a", side)] for side in ("base", "head"))
    assert base == head == found.servers["a"]
    assert (len(set(head)), len(launcher.servers)) == (2, 2)


def test_two_environments_get_new_servers_for_every_pair(measure):
    launcher = fake.Launcher()
    found, _ = measure(launcher, fake.row_spec("a", replace(fake.BASE, python="other")))
    timed = [worker for worker in launcher.workers if not worker.how.ordinary]
    assert (len({worker.server for worker in timed}), found.servers) == (4, {})


def test_64_slots_each_have_a_physical_core_and_no_case_is_in_two(measure):
    together, seen = threading.Barrier(64, timeout=60), []

    def behave(worker):
        if (worker.side, worker.count) == ("head", 1):
            together.wait()  # which it can only pass while 63 other cases are at work
            seen.append(worker)
        earlier = worker.launcher.of(worker.name, worker.side)[:-1]
        assert not any(other.running for other in earlier)
        return 1e-3

    launcher = fake.Launcher(behave)
    _, changes = measure(launcher, *map(str, range(64)), jobs=200)
    assert sorted(worker.cores[0] % 64 for worker in seen) == list(range(64))
    assert all(launcher.of(w.name, "base")[0].cores == w.cores for w in seen)
    assert {(change.verdict, change.pairs) for change in changes.values()} == {("same", 2)}


@pytest.mark.parametrize(
    ("device", "jobs", "slots"), [("cpu", 3, 3), ("cpu32", 9, 2), ("cuda", 9, 4)]
)
def test_slots_are_bounded_by_the_flag_the_cores_and_the_gpu(measure, device, jobs, slots):
    launcher = fake.Launcher()
    measure(launcher, *(fake.row_spec(name, device=device) for name in "abcdef"), jobs=jobs)
    assert len({tuple(worker.cores) for worker in launcher.workers}) == slots


@pytest.mark.parametrize(("each", "together"), [(2**28, True), (2**32, False)])
def test_slots_are_bounded_by_the_memory_that_cases_really_use(
    measure, monkeypatch, each, together
):
    monkeypatch.setattr(machine, "free_memory", lambda: 10 * 2**30)
    second_pairs, met = threading.Barrier(4), []

    def behave(worker):
        if (worker.side, worker.count) == ("head", 2):
            met.append({w.name for w in launcher.workers if w.running} - {None, worker.name})
            if together:
                second_pairs.wait(60)
        return 1e-3

    launcher = fake.Launcher(behave)
    launcher.memory = lambda worker: each
    measure(launcher, *"abcd", jobs=None)
    assert (len(met), any(met)) == (4, together)


def test_times_with_no_partner_are_taken_one_at_a_time(measure):
    launcher = fake.Launcher()
    found, _ = measure(launcher, *(fake.row_spec(name, base=None) for name in "abc"), jobs=None)
    assert ({tuple(worker.cores) for worker in launcher.workers}, found.pairs) == ({(127,)}, {})
    assert [figure.value for figure in found.head.figures.values()] == [1e-3] * 3


def test_a_worker_that_the_kernel_kills_beside_others_is_tried_again_alone(measure):
    def behave(worker):
        if (worker.name, worker.side, worker.count) == ("big", "head", 1):
            raise Failure(code=Reason.KILLED)
        return 1e-3

    assert measure(fake.Launcher(behave), "big", "b", jobs=2)[1]["big"].verdict == "same"
    assert measure(fake.Launcher(behave), "big", "b", jobs=1)[1]["big"].verdict == "failed"


def test_the_budget_ends_the_work_and_every_open_row_counts_as_missed(measure):
    launcher = fake.Launcher(budget=5.4)  # the servers take 5, and a pair 0.25
    _, changes = measure(launcher, "a", "b", journal=(journal := Journal()))
    assert journal.is_cut_short
    assert sorted((c.verdict, c.missed) for c in changes.values()) == [
        ("skipped", True),
        ("unsure", True),
    ]
    assert Reason.NOT_REACHED in [change.code for change in changes.values()]


def test_open_rows_share_a_budget_by_time_and_not_by_pairs(measure):
    erratic = ratios(cheap=[0.8, 1.25], dear=[0.8, 1.25])
    launcher = fake.Launcher(lambda w: erratic(w) * (200 if w.name == "dear" else 1), budget=30)
    _, changes = measure(launcher, "cheap", "dear")
    assert launcher.cancelled
    assert changes["cheap"].pairs >= 2 * changes["dear"].pairs >= 6


def test_one_devices_open_rows_do_not_use_up_the_budget_of_another(measure):
    launcher = fake.Launcher(ratios(a=[0.8, 1.25], b=[2]), budget=16)
    _, changes = measure(launcher, "a", fake.row_spec("b", device="cpu2"))
    assert launcher.cancelled
    assert [changes[name].verdict for name in "ab"] == ["unsure", "slower"]


@pytest.mark.parametrize(("baseline", "another"), [("x", False), ("y", True)])
def test_a_ranked_row_goes_on_while_its_interval_is_wide(baseline, another):
    row_spec = replace(fake.row_spec("x"), base=Target(fake.case(baseline), fake.BASE))
    pairs = [Pair((1,) * 2, (ratio,) * 2) for ratio in (0.009, 0.01, 0.012)]
    row = Row(row_spec, tuple(Timing("x", Figure(), Figure(), pair) for pair in pairs))
    labels = [job.label for job in schedule.next_jobs([row], schedule.Goal())]
    looked = Row(row_spec, (*row.records, OrdinaryRun("x", failure="none")))
    assert labels == ["probing an ordinary process"] * another
    assert [job.label for job in schedule.next_jobs([looked], schedule.Goal())] == [
        "pair 4"
    ] * another


def failing(side, counts, cause=Reason.ERROR, otherwise=ratios(a=[2])):  # noqa: B008
    def behave(worker):
        if worker.side == side and worker.count in counts:
            raise Failure("the port was busy", cause)
        return otherwise(worker)

    return fake.Launcher(behave)


def test_a_late_failure_of_the_base_costs_one_pair(measure):
    found, changes = measure(failing("base", [3]), "a")
    assert (changes["a"].verdict, changes["a"].pairs) == ("slower", 3)
    assert "the port was busy" in found.notes[0]


def test_a_base_that_goes_on_failing_leaves_its_row_missed(measure):
    launcher = failing("base", range(2, 99))
    _, changes = measure(launcher, "a")
    assert (changes["a"].missed, len(launcher.of("a", "base"))) == (True, 4)


def test_a_late_failure_of_the_head_fails_its_row(measure):
    assert measure(failing("head", [3]), "a")[1]["a"].verdict == "failed"


@pytest.mark.parametrize(
    ("cause", "is_new", "missed"),
    [
        (Reason.LACKING, False, False),
        (Reason.SKIPPED, False, False),
        (Reason.ERROR, True, False),
        (Reason.ERROR, False, True),
        (Reason.CRASHED, True, True),
        (Reason.CHECK, True, True),
    ],
)
def test_a_base_that_cannot_have_a_case_is_told_from_one_that_failed(
    measure, cause, is_new, missed
):
    _, changes = measure(failing("base", [1], cause), fake.row_spec("a", is_new=is_new))
    assert (changes["a"].verdict, changes["a"].missed, changes["a"].current) == (
        "new",
        missed,
        2e-3,
    )


def test_a_base_that_cannot_run_the_heads_suite_runs_its_own_from_then_on(measure):
    def behave(worker):
        if (worker.side, worker.setup.suites) == ("base", "suites"):
            raise Failure("ImportError: Added", Reason.LACKING)
        return 1e-3

    plain = fake.row_spec("a")
    own = Target(plain.base.case, replace(fake.BASE, suites="own"))
    launcher = fake.Launcher(behave)
    found, changes = measure(launcher, replace(plain, base=replace(plain.base, fallback=own)))
    assert [w.setup.suites for w in launcher.of("a", "base")] == ["suites", "own", "own"]
    assert (changes["a"].verdict, "ran its own" in found.notes[0]) == ("same", True)


def test_a_project_that_must_come_first_gets_servers_of_its_own(measure):
    needed = Preload(variables=(("JAX_X", "1"),), is_first=True)

    def loaded(worker):
        return Loaded(
            needed=needed if (worker.side, worker.server_spec.owner) == ("head", None) else None
        )

    launcher = fake.Launcher(loaded=loaded)
    found, _ = measure(launcher, "a")
    assert [w.server_spec.preload for w in launcher.of("a", "head")[1:]] == [needed] * 2
    assert [w.server_spec.owner for w in launcher.of("a", "base")[1:]] == [fake.BASE] * 2
    assert (len({w.server for w in launcher.of("a", "head")[1:]}), found.servers) == (2, {})


def test_slow_imports_are_made_in_each_versions_own_fork_of_a_shared_server(measure):
    launcher = fake.Launcher(loaded=lambda w: Loaded(useful=Preload(after=(w.side,) * 900)))
    measure(launcher, *(f"m/{index}" for index in range(4)))
    later = launcher.workers[2:]
    assert all(
        w.server_spec.preload.after[0] == w.side and w.server_spec.owner == w.setup for w in later
    )
    assert len({worker.server for worker in later}) == 2 * 2
    assert len({worker.server_spec.parent for worker in later}) == 2


def test_a_huge_and_erratic_change_is_called_and_then_confirmed(measure):
    _, changes = measure(fake.Launcher(ratios(a=[6, 200, 20, 61])), "a")
    change = changes["a"]
    assert (change.verdict, change.pairs) == ("slower", 5)
    assert (change.low, change.high) == pytest.approx((6, 200))


def test_cold_starts_follow_the_timing_in_fresh_processes(measure):
    launcher = fake.Launcher()
    found, _ = measure(launcher, "a", cold_starts=2)
    kinds = [
        (worker.server_spec.fork, bool(worker.server_spec.process.cold))
        for worker in launcher.workers
    ]
    assert kinds == [(True, False)] * 4 + [(False, True)] * 4
    assert found.cold_pairs == {"a": [Pair((2.0,), (2.0,))] * 2}


def test_resumed_work_repeats_nothing(measure):
    measure(fake.Launcher(), "a", "b", journal=(whole := Journal()))
    launcher = fake.Launcher()
    _, changes = measure(launcher, "a", "b", journal=Journal(whole.records[:2]))
    assert (len(launcher.workers), [change.pairs for change in changes.values()]) == (4, [2, 2])


@pytest.mark.parametrize(
    ("seconds", "ratio", "budgeted", "another"),
    [(0.002, 1, False, True), (5, 1, False, False), (5, 1.3, False, True), (5, 1, True, True)],
)
def test_a_slow_unsure_row_goes_on_only_if_it_seems_changed_or_in_a_budget(
    seconds, ratio, budgeted, another
):
    pairs = [
        Pair((seconds,) * 2, (seconds * ratio * noise,) * 2) for noise in (0.7, 0.9, 1, 1.1, 1.4)
    ]
    row = Row(
        fake.row_spec("x"),
        tuple(Timing("x", Figure(), Figure(), p, seconds=4 * seconds) for p in pairs),
    )
    assert bool(schedule.next_jobs([row], schedule.Goal(), 0 if budgeted else None)) == another


@pytest.mark.parametrize(
    ("base", "head", "answer"),
    [
        (lambda worker, call: 1.5, lambda worker, call: 1.5, "same"),
        (lambda worker, call: 1.5, lambda worker, call: 2.5, "differs"),
        (lambda worker, call: 1.5, lambda worker, call: 1.5 + (call > 2), "differs"),
        (lambda worker, call: 0, lambda worker, call: worker.count, "differs"),
        (lambda worker, call: call, lambda worker, call: call, "same"),
        (lambda worker, call: worker.count, lambda worker, call: -worker.count, None),
    ],
)
def test_an_answer_differs_only_while_the_base_repeats_its_own(measure, base, head, answer):
    launcher = fake.Launcher()
    launcher.result = lambda worker, call: {"base": base, "head": head}[worker.side](worker, call)
    assert measure(launcher, fake.row_spec("a"))[1]["a"].answer == answer
