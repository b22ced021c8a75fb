"""`adbench list`."""

from adbench.commands import DONE
from adbench.config import Config
from adbench.git import Repo
from adbench.measure.cases.selection import Selection, choose
from adbench.measure.versions.workspace import in_place


def list_cases(config: Config, selection: Selection) -> int:
    for entry in choose(in_place(config, Repo.of(config)), selection).entries:
        print(entry.name)
    return DONE
