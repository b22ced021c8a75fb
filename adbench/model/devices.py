"""Where a case runs."""

import re
from dataclasses import dataclass

_NAME = re.compile(r"cuda|cpu([2-9]|[1-9]\d+)?")


@dataclass(frozen=True)
class Device:
    name: str  # "cpu" for one core, "cpu4" for four, or "cuda"

    def __post_init__(self) -> None:
        if not is_device(self.name):
            raise ValueError(f"{self.name!r} is no device: use cpu, cpu2, cpu3, ... or cuda")

    @classmethod
    def with_threads(cls, count: int) -> "Device":
        return cls(f"cpu{count}" if count > 1 else "cpu")

    @property
    def is_gpu(self) -> bool:
        return self.name == "cuda"

    @property
    def kind(self) -> str:
        """The frameworks' name for it."""
        return "cuda" if self.is_gpu else "cpu"

    @property
    def threads(self) -> int:
        """A GPU gets two cores: its backward pass has a thread of its own, and its waits spin."""
        return 2 if self.is_gpu else int(self.name.removeprefix("cpu") or 1)


def is_device(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


CPU, GPU = Device("cpu"), Device("cuda")
