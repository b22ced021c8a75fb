"""`adbench list`."""

from dataclasses import replace

from adbench.commands import DONE, affected
from adbench.commands.compare import versions
from adbench.commands.pipeline import Plan, sides_of, with_devices
from adbench.config import Config
from adbench.console import printable
from adbench.engine.selection import Selection, choose
from adbench.engine.session import session
from adbench.git import Repo
from adbench.model.cases import CaseSpec
from adbench.versions.workspace import in_place, workspace


def list_cases(config: Config, selection: Selection) -> int:
    _print(choose(in_place(config, Repo.of(config), selection.existing), selection).cases)
    return DONE


def list_calls(config: Config, selection: Selection, base: str | None, head: str | None) -> int:
    """The cases of --tests, which depend on the change."""
    with workspace(config, selection.existing) as space:
        both = versions(space, base, head, False)
        _print(sides_of(space, both, Plan(selection, config.thresholds)).chosen.cases)
    return DONE


def list_affected(config: Config, selection: Selection, base: str | None, head: str | None) -> int:
    with workspace(config, selection.existing) as space, session(space.scratch) as running:
        sides = sides_of(
            space, versions(space, base, head, False), Plan(selection, config.thresholds)
        )
        sides = replace(sides, chosen=with_devices(sides.chosen, sides.now, running))
        row_specs, _ = affected.worked_out(
            sides.row_specs(selection), sides.chosen.found.packages, running
        )
    _print([each.head.case for each in row_specs if not each.is_unaffected])
    return DONE


def _print(cases: list[CaseSpec]) -> None:
    for case in cases:
        if case.suite:  # the others stand for files that could not be collected
            print(printable(case.name))
