"""How large a change must be to matter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from adbench.model import names


@dataclass(frozen=True)
class Thresholds:
    """The smallest change that matters, as a fraction. The last matching override wins."""

    default: float = 0.05
    overrides: Mapping[str, float] = field(default_factory=dict)

    def with_default(self, default: float | None) -> "Thresholds":
        return Thresholds(default or self.default, self.overrides)

    def of(self, name: str) -> float:
        found = [value for pattern, value in self.overrides.items() if names.matches(pattern, name)]
        return found[-1] if found else self.default
