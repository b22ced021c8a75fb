"""Puts the generators of Python and NumPy in a known state: the project's own, if it seeds them."""

import random
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np

from ..workloads import data
from .framework import imported_runtimes

_GENERATORS: dict[ModuleType, tuple[Any, Any, Any]] = {
    random: (random.seed, random.getstate, random.setstate),
    np.random: (np.random.seed, np.random.get_state, np.random.set_state),
}
_of_the_project: dict[ModuleType, Any] = {}  # the state, from when it is first wanted


def watch() -> None:
    """Before the project is imported."""
    for module, (seed, *_) in _GENERATORS.items():

        @wraps(seed)
        def noted(*arguments: Any, _module: ModuleType = module, **named: Any) -> None:
            _GENERATORS[_module][0](*arguments, **named)
            _of_the_project[_module] = None

        vars(module)["seed"] = noted


def reset_all() -> None:
    """Those of the imported frameworks too."""
    reset()
    for runtime in imported_runtimes():
        runtime.seed()


def reset() -> None:
    for module, (seed, get_state, set_state) in _GENERATORS.items():
        if module in _of_the_project:
            set_state(state := _of_the_project[module] or get_state())
            _of_the_project[module] = state
        else:
            seed(data.SEED)
