"""What one job has to work with."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adbench.engine.resources import Lane
from adbench.engine.starter import Started, Starter
from adbench.model.api import Preparation
from adbench.model.arms import Arm, Contrast


@dataclass
class Workplace:
    starter: Starter
    lane: Lane
    round: int
    scratch: Path
    memos: dict[object, dict[str, Any]]
    clock: Callable[[], float]
    sides: list[Started] = field(default_factory=list)

    @contextmanager
    def start(self, contrast: Contrast, how: Preparation) -> Iterator[list[Started]]:
        """A worker for each arm. They are stopped when the block ends."""
        with ExitStack() as stack:
            self.sides = self.starter.start(contrast, self.round, how, self.lane, stack)
            yield self.sides

    def memo(self, arm: Arm) -> dict[str, Any]:
        return self.memos.setdefault((arm.setup.tree.root, arm.setup.python), {})
