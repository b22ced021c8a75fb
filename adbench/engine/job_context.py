"""What one job has to work with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adbench.engine.gpu_watch import Watch
from adbench.engine.resources import Slot
from adbench.engine.servers.starter import Started, Starter
from adbench.engine.workers import Worker
from adbench.model.api import Preparation
from adbench.model.keys import key_of
from adbench.model.specs import RowSpec, Target


@dataclass
class JobContext:
    starter: Starter
    slot: Slot
    round: int
    scratch: Path
    memos: dict[object, dict[str, Any]]
    clock: Callable[[], float]
    has_other_jobs: bool = False  # other jobs may be holding memory
    sides: list[Started] = field(default_factory=list)

    @contextmanager
    def start(
        self, row_spec: RowSpec, how: Preparation, holds_cores: bool = True
    ) -> Iterator[list[Started]]:
        """A worker for each target. They are stopped when the block ends."""
        with ExitStack() as stack:
            with self._preparing(row_spec):
                self.sides = self.starter.start(row_spec, self.round, how, self.slot, stack)
            workers = [side.ready[0] for side in self.sides if side.ready]
            with self.device(), stack, self.exclusively(workers) if holds_cores else nullcontext():
                yield self.sides

    def _preparing(self, row_spec: RowSpec) -> AbstractContextManager[None]:
        """Another tool's benchmark may take its only measurement as it is being prepared."""
        if not self.slot.gpu:
            return nullcontext()
        targets = self.starter.targets(row_spec)
        may_measure = any(
            target.case.traits.is_collected and not target.repeats for target in targets
        )
        return self.slot.gpu.whole() if may_measure else self.slot.gpu.shared()

    @contextmanager
    def exclusively(self, workers: Sequence[Worker]) -> Iterator[None]:
        """In a job that has all the cores, the processes of other jobs are paused meanwhile. To
        wait for those instead would take as long as the slowest of them compiles."""
        if self.slot.cores:
            with self.slot.cores, self.starter.launcher.only(workers):
                yield
        else:
            yield

    def device(self) -> AbstractContextManager[None]:
        """Meanwhile no other job touches the job slot's GPU."""
        return self.slot.gpu.whole() if self.slot.gpu else nullcontext()

    def answers_folder(self, name: str) -> Path:
        """Where workers store the arrays that one row's calls return."""
        return self.scratch / "answers" / key_of(name)

    def watch(self) -> Watch:
        return Watch(self.slot.gpu.gpu.identity if self.slot.gpu else None)

    def memo(self, target: Target) -> dict[str, Any]:
        return self.memos.setdefault((target.setup.tree.root, target.setup.python), {})
