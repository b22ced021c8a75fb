"""Measures two versions together, for `compare`, `bisect` and the nightly run."""

import math
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from adbench import judge
from adbench.commands import affected, attribution, dependencies
from adbench.commands.sides import Sides
from adbench.config import Config
from adbench.engine import devices, figures, resuming, unit_tests
from adbench.engine import journal as journals
from adbench.engine.journal import Journal
from adbench.engine.rows import Row, folded
from adbench.engine.schedule import Goal, estimating_goal
from adbench.engine.selection import Chosen, Selection, choose, discover
from adbench.engine.session import Session
from adbench.engine.tasks import tracing
from adbench.judge import acceptance
from adbench.judge.paired import PAIRS_FOR_AN_ALARM
from adbench.model.cases import Discovery
from adbench.model.devices import GPU
from adbench.model.errors import UserError
from adbench.model.failure import Failure, OutOfTime
from adbench.model.keys import key_of
from adbench.model.profiles import CUT_OFF, Explaining, Explanation
from adbench.model.reasons import Reason
from adbench.model.records import ColdStart, Record, Timing, Trace
from adbench.model.redaction import without_secrets
from adbench.model.results import ChangedCode, Comparison, Run, new_id
from adbench.model.specs import Existing, RowSpec, Setup, Target
from adbench.model.thresholds import Thresholds
from adbench.reach import changed_code, changes, files, on_devices
from adbench.report import rows
from adbench.results.store import Store
from adbench.system import console
from adbench.system.console import counted
from adbench.versions import packages
from adbench.versions.changes import is_inert
from adbench.versions.interpreter import project_python
from adbench.versions.pins import Pin, is_dependency_file
from adbench.versions.workspace import Version, Workspace

INTERRUPTED_LINE = "Interrupted. What was measured is saved: add --resume to carry on."


class OutOfBudget(UserError):
    """It ended before there was anything to time."""


@dataclass(frozen=True)
class Plan:
    """How to compare, whatever the two versions are."""

    selection: Selection
    thresholds: Thresholds
    deadline: float = math.inf
    resume: bool = False
    cold_pairs: int = 0
    label: str = ""  # tells apart comparisons that are otherwise alike, such as two nights'
    suites: Version | None = None  # whose suites to use, in place of the head's
    benchmarks_from: str | None = None  # likewise, as the user has named it
    jobs: int | None = None
    keep: bool = True  # the comparison is stored
    explain: Explaining = "changed"
    rule_out: float | None = None  # in place of the setting
    affected: bool = False  # only the cases that a change can reach are timed
    pins: bool = True  # packages may be installed, so that each side runs on its own pins
    attributes: bool = True  # a changed row is traced to a package, where packages differ
    shows_rows: bool = False  # in a terminal, as each is decided


def deadline(budget: float | None) -> float:
    """A few seconds are kept back for writing the report."""
    return time.monotonic() + budget - min(5, budget / 10) if budget else math.inf


def suites_for(space: Workspace, head: Version, plan: Plan) -> Version | None:
    """The version whose suites both sides run, or None for the working tree's."""
    if plan.benchmarks_from == ".":
        return None
    if plan.benchmarks_from:
        named = Version(space.repo.commit(plan.benchmarks_from))
        if not space.has_benchmarks(named):
            raise UserError(
                f"{plan.benchmarks_from} does not hold these benchmarks: name another revision"
            )
        return named
    return next((v for v in [plan.suites or head] if space.has_benchmarks(v)), None)


def sides_of(
    space: Workspace,
    session: Session,
    versions: tuple[Version, Version],
    plan: Plan,
    chosen: Chosen | None = None,
) -> Sides:
    """`chosen` is the head's cases, if they are known already."""
    space.keep_libraries_apart(*versions)
    if plan.selection.existing.tests and not chosen:
        return _of_unit_tests(space, session, versions, plan)
    was, now, own = _setups(space, versions, plan)
    if chosen and chosen.of_tests:
        return Sides(chosen, was, now, own, chosen.found)
    # Which benchmarks another tool collects can depend on the project's code too.
    listed = own or (was if was.existing.sources else None)
    with ThreadPoolExecutor(1) as helper:
        listing = helper.submit(_of_the_base, session, listed, plan) if listed else None
        chosen = chosen or choose(now, plan.selection)
    return Sides(chosen, was, now, own, listing.result() if listing else None)


def _setups(
    space: Workspace, versions: tuple[Version, Version], plan: Plan
) -> tuple[Setup, Setup, Setup | None]:
    """The base, the head, and the base with its own benchmarks if those differ."""
    (base, head), suites = versions, suites_for(space, versions[1], plan)
    if suites is None and not (plan.suites or plan.benchmarks_from) and space.has_own_benchmarks:
        console.say(f"{head} does not hold the benchmarks, so the working tree's are used.")
    was, now = (space.setup(version, suites) for version in versions)
    changed = changes.with_submodules(was.tree, now.tree, space.changed(base, head))
    own = None
    if (not suites or space.benchmarks_differ(base, suites)) and space.has_benchmarks(base):
        own = replace(space.setup(base, base), changed=changed)
    return replace(was, changed=changed), replace(now, changed=changed), own


def _of_unit_tests(
    space: Workspace, session: Session, versions: tuple[Version, Version], plan: Plan
) -> Sides:
    packages = dependencies.differing(space, versions, plan.pins)
    while True:
        setups, holds = _setups(space, versions, plan), space.benchmarks.holds
        tests = list(filter(holds, space.differing(*versions)))
        modules = {name: holds(name) for name in space.differing_modules(*versions)}
        differences = unit_tests.Differences(tests, modules, packages)
        try:
            with _on_a_locked_gpu(session, setups[1]):
                chosen, theirs = unit_tests.find(session, setups, differences, plan.selection)
        except unit_tests.Misjudged as found:
            space.reclassify(found.is_test)
        except OutOfTime:
            raise OutOfBudget("the budget ended while tests were run: raise --budget") from None
        else:
            return Sides(chosen, *setups, theirs)


def _on_a_locked_gpu(session: Session, setup: Setup) -> AbstractContextManager[object]:
    """Tests and rehearsals may use a GPU, which would disturb another command's timing."""
    may_use_one = setup.existing.device != "cpu" and not setup.estimates and devices.has_driver()
    return session.lease(GPU, 1, False, session.deadline) if may_use_one else nullcontext()


def measure(
    space: Workspace,
    session: Session,
    versions: tuple[Version, Version],
    plan: Plan,
    chosen: Chosen | None = None,
) -> Comparison:
    """Stores the comparison too."""
    store = Store.of(space.config)

    def find_sides(versions: tuple[Version, Version]) -> Sides:
        with console.progress("copying both versions, and finding their cases"):
            return sides_of(space, session, versions, plan, chosen)

    pinned = dependencies.on_own_pins(space, session, versions, find_sides, plan.pins)
    base, head = versions = pinned.versions
    sides = pinned.sides
    chosen, was, now = with_devices(sides.chosen, sides.now, session), sides.was, sides.now
    sides = replace(sides, chosen=chosen)
    console.say(f"Comparing {head} with {base}: {counted(len(chosen.shown), 'case')}.")
    # The rows of unit tests are all affected, and an estimate is quicker than finding that out.
    plan = replace(plan, affected=plan.affected and not (chosen.of_tests or now.estimates))
    everything, traced = affected.worked_out(
        sides.row_specs(plan.selection, plan.thresholds),
        chosen.found.packages,
        session if plan.affected else None,
    )
    row_specs = [each for each in everything if not (plan.affected and each.is_unaffected)]
    elsewhere = sides.theirs if was.existing.sources else None
    if was.python != now.python and not elsewhere:
        elsewhere = _discovered(replace(was, existing=Existing()), plan)
    installed = [(elsewhere or chosen.found).packages, chosen.found.packages]
    blank = _blank(versions, (was, now), chosen, plan, space.config)
    blank = replace(blank, failed_pins=pinned.failed, other_dependencies=pinned.not_compared)
    edited = [name for name in now.changed if not is_dependency_file(name)]
    cases = [
        *chosen.found.declared,
        *(chosen.of_tests.settled if chosen.of_tests else ()),
        *(case.name for case in chosen.found.cases),
    ]
    accepted = acceptance.between(space.repo, base.commit.hash, head.commit.hash, cases)
    blank = replace(
        blank,
        accepted=tuple(name for name in dict.fromkeys(cases) if name in accepted),
        affected={each.name: each.affected for each in everything if each.affected is not None},
        family=max(1, blank.family - len(everything) + len(row_specs)),
    )

    key = key_of(blank.selection, blank.shard, blank.head.machine, base.python, head.python)
    if plan.label:  # a night's shards share one selection, which therefore says less
        key = key_of(
            key, was.tree.digest, now.tree.digest, *plan.selection.conditions(space.config)
        )
    gated = space.config.gate or ()
    starts = plan.cold_pairs or (PAIRS_FOR_AN_ALARM if "first_result" in gated else 0)
    rule_out = plan.rule_out or space.config.rule_out
    goal = Goal(blank=blank, rule_out=rule_out, cold_starts=starts, explain=plan.explain)
    goal = replace(goal, times_compiling=bool(plan.cold_pairs) or "compile" in gated)
    if not chosen.of_tests:  # whose search has seen what each row runs
        goal = replace(goal, statements=changed_code.statements(was.tree, now.tree, now.changed))
    if plan.shows_rows and console.is_terminal():
        goal = replace(goal, on_decided=partial(_show, {case.name for case in chosen.shown}))
    if now.estimates:
        goal = estimating_goal(goal)

    is_timed_on_cpu = not (now.estimates or any(case.device.is_gpu for case in chosen.cases))

    def compare_step(one: Version, other: Version, names: Collection[str], why: bool) -> Comparison:
        if time.monotonic() > session.deadline:
            raise OutOfTime
        own = replace(plan, keep=False, resume=False, affected=False, attributes=False, pins=False)
        own = replace(own, shows_rows=False)
        own = replace(own, suites=plan.suites or head, explain=plan.explain if why else "none")
        return measure(space, session, (one, other), own, sides.chosen.only(names))

    def keep(measured: Comparison, journal: Journal) -> Comparison:
        used, spared = traced | journal.files, Failure(code=Reason.UNAFFECTED)
        known = folded(row_specs, journal.records).values()
        notes = [
            *measured.notes,
            *pinned.notes,
            *(() if plan.affected else changed_code.notes(was.tree, now.tree, edited, used)),
            *_notes(known, goal),
            *chosen.found.notes,
            *(on_devices.notes(was.tree, now.tree, edited, used) if is_timed_on_cpu else ()),
        ]
        if gone := sides.gone():
            notes.append(f"Only the base's suites have {console.listed(gone, 3)}.")
        # One shard reports them, and no search or night that measures only some of the cases.
        is_first = plan.selection.shard[0] == 1 and not (plan.suites or plan.label)
        lost = sides.lost(plan.selection.patterns) if is_first else {}
        spare = {each.name: figures.absent(each.head.case, spared) for each in everything}
        measured = replace(
            measured,
            id=new_id(),
            head=replace(measured.head, figures={**spare, **measured.head.figures, **lost}),
            explanations={**_cut_off(measured, plan, row_specs), **measured.explanations},
            notes=tuple(notes),
            changed_code=_changed_code(goal, known),
            contents=space.working.contents(used, head.dirty),
            unpaired_files=sides.unpaired_files(used),
        )
        if chosen.of_tests:
            measured = chosen.of_tests.applied(measured, journal.records)
        if plan.attributes and was.python != now.python:
            has_edits = any(files.differs(was.tree, now.tree, n) for n in edited if not is_inert(n))
            searching = compare_step if plan.pins else None
            measured = attribution.attributed(
                measured, space, versions, has_edits, searching, session.deadline
            )
        if plan.keep:
            store.save_comparison(measured)
        return measured

    return journalled(session, row_specs, goal, store, key, installed, plan.resume, keep)


def _show(names: Collection[str], change: judge.Change) -> None:
    if change.name in names:
        console.say(f"  {rows.in_brief(change, shutil.get_terminal_size().columns - 2)}")


def _changed_code(goal: Goal, known: Collection[Row]) -> ChangedCode:
    ran = {place for row in known for each in row.coverage for place in each.ran}
    places = [edit.start for edit in goal.statements]
    return ChangedCode(
        tuple(p for p in places if p in ran), tuple(p for p in places if p not in ran)
    )


def _cut_off(
    measured: Comparison, plan: Plan, row_specs: Sequence[RowSpec]
) -> dict[str, Explanation]:
    """For each row that is due an explanation, the one that it has if it never got its own."""
    timed = {each.name for each in row_specs if each.head.case.is_timed and plan.explain != "none"}
    if measured.is_estimate:  # which is explained as it is made
        return {}
    changed = (c.name for c in judge.comparison(measured) if c.verdict in ("slower", "faster"))
    return dict.fromkeys(timed.intersection(changed), Explanation(failure=CUT_OFF))


def _of_the_base(session: Session, setup: Setup, plan: Plan) -> Discovery | None:
    """A watch, a bisection and a night each come back to the same base."""
    known = session.memos.setdefault(("cases", replace(setup, changed=())), {})
    return known.get("found") or known.setdefault("found", _discovered(setup, plan))


def _discovered(setup: Setup, plan: Plan) -> Discovery | None:
    with suppress(Failure):  # its cases meet the same fault, and report it
        return discover(setup, replace(plan.selection, matrix="full"))
    return None


def _blank(
    versions: Sequence[Version], setups: Sequence[Setup], chosen: Chosen, plan: Plan, config: Config
) -> Comparison:
    base, head = versions
    declared = frozenset(chosen.found.declared)
    environments = (base.given_python, base.requested) != (head.given_python, head.requested)
    contents = [*(setup.tree.digest for setup in setups), chosen.key]
    conditions = plan.selection.conditions(config)
    own = key_of(*contents, base.python != head.python and (base.python, head.python), *conditions)

    def blank_run(version: Version) -> Run:
        releases = packages.releases(version.python) if plan.label else {}
        return replace(version.blank_run(), declared=declared, packages=releases)

    return Comparison(
        id=new_id(),
        base=blank_run(base),
        head=replace(blank_run(head), not_installed=chosen.not_installed),
        thresholds=plan.thresholds,
        family=chosen.family,
        shard=plan.selection.shard,
        # One night's cases may have different bases, and still make one report.
        selection=plan.label + chosen.key if plan.label else own,
        command=_command(base, head, plan, config),
        environments=environments,
        left_out=len(chosen.not_installed),
        is_estimate=plan.selection.estimates,
        has_budget=plan.deadline < math.inf,
    )


def _command(base: Version, head: Version, plan: Plan, config: Config) -> str:
    words = ["adbench", "compare"]
    words += [version.commit.hash[:8] for version in (base, head) if not version.dirty]
    if {base.given_python, head.given_python} != {project_python()}:
        words += ["--base-python", base.given_python, "--head-python", head.given_python]
    words += [word for pin in base.requested for word in ("--base-with", str(pin))]
    # The present environment may have moved on by the time that the command is run again.
    installed = packages.releases(head.python) if base.requested else {}
    pinned = {p.name: Pin(p.name, installed[p.name]) for p in base.requested if p.name in installed}
    pinned |= {pin.name: pin for pin in head.requested}
    words += [word for pin in pinned.values() for word in ("--head-with", str(pin))]
    words += [] if plan.pins else ["--no-pins"]
    if plan.benchmarks_from:
        words += ["--benchmarks-from", plan.benchmarks_from]
    if plan.thresholds.default != config.thresholds.default:
        words += ["--threshold", f"{100 * plan.thresholds.default:g}%"]
    return without_secrets(f"{console.shell_words(words)} {plan.selection.flags}".strip())


def _notes(rows: Collection[Row], goal: Goal) -> list[str]:
    notes = []
    shared = {row.name.partition("/")[0] for row in rows if any(t.shared for t in row.timings)}
    if shared and not any(row.spec.in_two_environments for row in rows):
        notes.append(
            f"Both sides share the definition of {', '.join(sorted(shared))}, which loads "
            "nothing of the project: move it out of the suites, or no change to it can be seen."
        )
    if unreached := sum(not row.timings for row in rows):
        notes.append(f"The budget ran out before {counted(unreached, 'case')}: raise --budget.")
    if goal.cold_starts and (short := sum(bool(r.pairs and not r.of(ColdStart)) for r in rows)):
        notes.append(f"The budget left no time for the cold start of {counted(short, 'case')}.")
    return notes


def journalled(
    session: Session,
    row_specs: Sequence[RowSpec],
    goal: Goal,
    store: Store,
    key: str,
    packages: list[dict[str, str]],
    resume: bool,
    keep: Callable[[Comparison, Journal], Comparison],
) -> Comparison:
    """`packages` are the base's and the head's. The journal stays until `keep` has returned."""

    def resumed(saved: list[Record]) -> list[Record]:
        trees = [row_spec.head.setup.tree for row_spec in row_specs]
        kept = resuming.still_valid(saved, key_of(packages), packages, trees[0]) if trees else []
        if dropped := _pairs(saved) - _pairs(kept):
            console.say(
                f"{counted(dropped, 'saved pair')} will be measured again, since the libraries, "
                "the data or the timing method have changed."
            )
        return kept

    if variables := resuming.variables():
        key = key_of(key, variables)
    with journals.on_disk(
        store.journals, key, key_of(packages), resumed if resume else None
    ) as journal:
        if resume:
            saved = _pairs(journal.records)
            why = (
                ""
                if saved
                else ": none was measured with this code, these flags and these settings"
            )
            console.say(f"Resuming after {counted(saved, 'saved pair')}{why}.")
        measured = keep(session.measure(row_specs, goal, journal), journal)
    if journal.is_cut_short:
        console.say("The budget ended with work left: add --resume to carry on.")
    return measured


def _pairs(records: Sequence[Record]) -> int:
    return sum(isinstance(record, Timing) for record in records)


def with_devices(chosen: Chosen, setup: Setup, session: Session) -> Chosen:
    """Without --device, each existing benchmark is started once to see if it uses the GPU."""
    cases = [
        replace(case, device=GPU)
        for case in chosen.cases
        if case.traits.is_collected and case.suite
    ]
    cases = [case for case in cases if not case.traits.is_process]  # which always has all the cores
    if setup.estimates or setup.existing.device or not (cases and devices.has_driver()):
        return chosen
    console.say("Finding out which benchmarks use the GPU. --device would spare that.")
    records = session.survey((Target(case, setup) for case in cases), tracing.of_files)
    on_cpu = {r.name for r in records if isinstance(r, Trace) and not r.uses_gpu}
    moved = {case.name: case for case in cases if case.name not in on_cpu}
    return replace(chosen, cases=[moved.get(case.name, case) for case in chosen.cases])
