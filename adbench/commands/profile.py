"""`adbench profile`."""

from dataclasses import replace

from adbench.commands import INTERRUPTED
from adbench.commands.compare import Asked, resolved
from adbench.commands.listing import report_untimed
from adbench.commands.output import Output, present
from adbench.commands.plan import Plan
from adbench.commands.sides import sides_of, with_devices
from adbench.config import Config
from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal, estimating_goal
from adbench.engine.selection import choose
from adbench.engine.session import Interrupted, session
from adbench.model.records import Estimated, Profiled
from adbench.model.results import Comparison, Run, new_id
from adbench.model.specs import RowSpec, Target
from adbench.report import evidence
from adbench.system import console
from adbench.versions.workspace import Version, workspace


def profile(config: Config, plan: Plan, output: Output) -> int:
    """Nothing is stored but the report, since a time taken alone is no baseline."""
    journal, interrupted = Journal(), False
    with (
        workspace(config, plan.selection.existing) as space,
        session(space.scratch, plan.jobs, plan.deadline) as running,
    ):
        version = Version(space.repo.commit("HEAD"), space.working.is_dirty)
        if plan.selection.existing.tests:  # whose cases are the functions that have just changed
            sides = sides_of(space, running, resolved(space, running, Asked(), plan)[:2], plan)
            setup, chosen = sides.now, sides.chosen
        else:
            setup = space.setup(version)
            chosen = choose(setup, plan.selection)
        cases = with_devices(chosen, setup, running).shown
        report_untimed(chosen)
        console.say(f"Profiling {console.counted(len(cases), 'case')} of {version}.")
        goal = Goal(blank=Comparison(new_id(), Run(), version.blank_run()), profiles=True)
        goal = estimating_goal(goal) if config.estimates else goal
        try:
            measured = running.measure([RowSpec(Target(c, setup)) for c in cases], goal, journal)
        except Interrupted as stop:
            measured, interrupted = stop.partial, True
        found = evidence.from_runs(
            None, replace(measured.head, notes=measured.notes), plan.thresholds
        )
        records = (each for each in journal.records if isinstance(each, Profiled | Estimated))
        profiles = {each.name: each.breakdown for each in records if each.breakdown}
        status = present(replace(found, profiles=profiles), config, output, measured=True)
    return INTERRUPTED if interrupted else status
