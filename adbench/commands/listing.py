"""`adbench list`."""

from dataclasses import replace

from adbench.commands import DONE, affected
from adbench.commands.compare import Asked, resolved
from adbench.commands.plan import Plan
from adbench.commands.sides import Sides, sides_of, with_devices
from adbench.config import Config
from adbench.engine.selection import Chosen, Selection, choose
from adbench.engine.session import Session, session
from adbench.engine.tasks import estimating
from adbench.model.cases import CaseSpec
from adbench.model.reasons import Reason
from adbench.system.console import printable, say
from adbench.versions.workspace import Workspace, in_place, workspace


def list_cases(config: Config, selection: Selection) -> int:
    cases = choose(in_place(config, config.repository(), selection.existing), selection).cases
    _print([case for case in cases if not (selection.estimates and estimating.why_not(case))])
    return DONE


def list_calls(config: Config, selection: Selection, base: str | None, head: str | None) -> int:
    """The cases of --tests, which depend on the change."""
    with workspace(config, selection.existing) as space, session(space.scratch) as running:
        sides = _as_compared(
            space, running, Asked((base, head)), Plan(selection, config.thresholds)
        )
    _print(sides.chosen.shown)
    report_untimed(sides.chosen)
    return DONE


def report_untimed(chosen: Chosen) -> None:
    """For a command whose report does not."""
    if found := chosen.of_tests:
        for name, (_, figure) in found.settled.items():
            say(f"{name}: {figure.reason or Reason.AT_LEAST.text}.")
        for label, reason in found.reasons.items():
            say(f"Not timed: {label}: {reason}.")


def list_affected(config: Config, selection: Selection, base: str | None, head: str | None) -> int:
    with workspace(config, selection.existing) as space, session(space.scratch) as running:
        sides = _as_compared(
            space, running, Asked((base, head)), Plan(selection, config.thresholds)
        )
        sides = replace(sides, chosen=with_devices(sides.chosen, sides.now, running))
        row_specs, _ = affected.worked_out(
            sides.row_specs(selection, config.thresholds), sides.chosen.found.packages, running
        )
    _print([each.head.case for each in row_specs if not each.is_unaffected])
    return DONE


def _as_compared(space: Workspace, running: Session, asked: Asked, plan: Plan) -> Sides:
    base, head, chosen = resolved(space, running, asked, plan)
    return sides_of(space, running, (base, head), plan, chosen)


def _print(cases: list[CaseSpec]) -> None:
    for case in cases:
        if case.suite:  # the others stand for files that could not be collected
            print(printable(case.name))
