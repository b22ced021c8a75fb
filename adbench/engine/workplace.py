"""What one job has to work with."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adbench.engine.gpu_watch import Watch
from adbench.engine.resources import Lane
from adbench.engine.servers.plan import Purpose
from adbench.engine.servers.starter import Started, Starter
from adbench.model.api import Preparation
from adbench.model.arms import Arm, Contrast
from adbench.model.keys import key_of


@dataclass
class Workplace:
    starter: Starter
    lane: Lane
    round: int
    scratch: Path
    memos: dict[object, dict[str, Any]]
    clock: Callable[[], float]
    has_company: bool = False  # other jobs may be holding memory
    sides: list[Started] = field(default_factory=list)

    @contextmanager
    def start(
        self,
        contrast: Contrast,
        how: Preparation,
        purpose: Purpose = Purpose.STEADY,
        holds_cores: bool = True,
    ) -> Iterator[list[Started]]:
        """A worker for each arm. They are stopped when the block ends."""
        with ExitStack() as stack:
            with self._preparing(contrast):
                self.sides = self.starter.start(
                    contrast, self.round, how, purpose, self.lane, stack
                )
            with self.device(), self.cores(whole=True) if holds_cores else nullcontext(), stack:
                yield self.sides

    def _preparing(self, contrast: Contrast) -> AbstractContextManager[None]:
        """Another tool's benchmark may take its only measurement as it is being prepared."""
        if not self.lane.gpu:
            return self.cores(whole=False)
        arms = self.starter.arms(contrast)
        may_measure = any(arm.case.is_existing and not arm.repeats for arm in arms)
        return self.lane.gpu.whole() if may_measure else self.lane.gpu.shared()

    def cores(self, whole: bool) -> AbstractContextManager[None]:
        """Where lanes take turns on all the cores: those alone, or a share beside other lanes."""
        if not self.lane.cores:
            return nullcontext()
        return self.lane.cores.whole() if whole else self.lane.cores.shared()

    def device(self) -> AbstractContextManager[None]:
        """Meanwhile no other job touches the lane's GPU."""
        return self.lane.gpu.whole() if self.lane.gpu else nullcontext()

    def answers_folder(self, name: str) -> Path:
        """Where workers store the arrays that one row's calls return."""
        return self.scratch / "answers" / key_of(name)

    def watch(self) -> Watch:
        return Watch(self.lane.gpu.gpu.identity if self.lane.gpu else None)

    def memo(self, arm: Arm) -> dict[str, Any]:
        return self.memos.setdefault((arm.setup.tree.root, arm.setup.python), {})
