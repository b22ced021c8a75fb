"""Turns off a torch model's dropout, and nothing else of its training mode, for checks."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from torch.nn import functional


def bypassed() -> AbstractContextManager[Any]:
    """Inside it, torch's dropout functions return their input."""
    names = [name for name in dir(functional) if "dropout" in name and name[0] != "_"]
    replacements: dict[str, Any] = dict.fromkeys(names, _unchanged)
    return mock.patch.multiple(functional, **replacements)


def zero_rates(module: Any) -> None:
    """For the dropout inside attention and recurrent kernels, which takes its rate from here."""
    for part in module.modules():
        for name, rate in vars(part).items():
            is_rate = "drop" in name or (name == "p" and "Dropout" in type(part).__name__)
            if is_rate and isinstance(rate, float):
                setattr(part, name, 0.0)


def _unchanged(input: Any, *args: Any, **keywords: Any) -> Any:
    return input
