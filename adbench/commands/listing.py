"""`adbench list`."""

from adbench.commands import DONE
from adbench.config import Config
from adbench.console import printable
from adbench.engine.selection import Selection, choose
from adbench.git import Repo
from adbench.versions.workspace import in_place


def list_cases(config: Config, selection: Selection) -> int:
    for case in choose(in_place(config, Repo.of(config), selection.existing), selection).cases:
        if case.suite:  # the others stand for files that could not be collected
            print(printable(case.name))
    return DONE
