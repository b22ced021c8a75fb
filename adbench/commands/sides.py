"""Matches the head's cases with the base's, and lists those that only one side has."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from adbench.engine.selection import Chosen, Selection
from adbench.model import names
from adbench.model.cases import CaseSpec, Discovery
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.model.specs import RowSpec, Setup, Target, is_test_file
from adbench.model.thresholds import Thresholds
from adbench.reach import files
from adbench.versions.changes import is_inert

_ABOVE_THE_BIAS_OF_A_SERVER = 0.15  # its memory layout moves all its forks by a few percent


@dataclass(frozen=True)
class Sides:
    chosen: Chosen  # of the head
    was: Setup
    now: Setup
    own: Setup | None  # the base with its own suites and benchmarks, where those differ
    theirs: Discovery | None  # what the base holds

    def row_specs(self, selection: Selection, thresholds: Thresholds) -> list[RowSpec]:
        own, theirs, cases = self.own, self.theirs, self.chosen.cases
        found = self.chosen.of_tests

        def target(case: CaseSpec, setup: Setup, **fields: Any) -> Target:
            keeps = bool(found) and thresholds.of(case.name) >= _ABOVE_THE_BIAS_OF_A_SERVER
            return Target(case, setup, keeps_servers=keeps, **fields)

        fallbacks = (
            {case.name: Target(case, own) for case in theirs.cases} if own and theirs else {}
        )
        fallbacks |= {
            case.name: target(case, own)
            for case in cases
            if own and case.traits.is_collected and not case.is_whole_test
        }
        # A library that only one side imports must count towards that side's import time.
        known = {source: set(own) for source, own in theirs.libraries.items()} if theirs else {}
        shared = {
            source: tuple(name for name in ours if name in known.get(source, ()))
            for source, ours in self.chosen.found.libraries.items()
        }
        trees = self.was.tree, self.now.tree
        differs = any(files.differs(*trees, n) for n in self.now.changed if not is_inert(n))
        return [
            RowSpec(
                target(case, self.now, libraries=(both := shared.get(case.source, ()))),
                target(case, self.was, libraries=both, fallback=fallbacks.get(case.name)),
                is_new=bool(own and theirs and not found) and case.name not in fallbacks,
                edits=found.edits.get(case.name) if found else None,
                differs=differs,
                all_cores=not selection.threads
                and (case.device.is_gpu or case.device.threads == 1),
            )
            for case in cases
        ]

    def gone(self) -> list[str]:
        """The cases that only the base has."""
        return (
            sorted({*self.theirs.declared} - {*self.chosen.found.declared}) if self.theirs else []
        )

    def lost(self, patterns: Sequence[str]) -> dict[str, Figure]:
        """The head's figure for each of those that is selected, and is another tool's."""
        gone, found = set(self.gone()), {}
        for case in self.theirs.cases if self.theirs else ():
            selected = any(names.matches(pattern, case.name) for pattern in patterns or [""])
            if case.name in gone and case.traits.is_collected and case.suite and selected:
                failure = self.chosen.found.unloaded.get(case.module)
                found[case.name] = Figure.skipped(*failure or (Reason.REMOVED,))
        return found

    def unpaired_files(self, used: Iterable[str]) -> tuple[str, ...]:
        """Changed files that lie among other tools' benchmarks, so both sides ran the head's."""
        own, now = self.own, self.now
        existing = [case for case in self.chosen.found.cases if case.traits.is_collected]
        if not (own and existing) or self.chosen.of_tests:
            return ()
        folder = os.path.relpath(now.existing.asv_folder or now.tree.root, now.tree.root)
        defining = {os.path.join(folder, *case.module.split(".")) + ".py" for case in existing}
        return tuple(
            name
            for name in used
            if not (name in now.changed or name in defining or is_test_file(name))
            if files.digest(own.tree, name) and files.differs(own.tree, now.tree, name)
        )
