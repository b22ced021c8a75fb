"""The state of the process that a project may set, and that bears on the time of every call."""

import gc
import sys
from contextlib import suppress
from functools import wraps

from adbench.worker import cuda

_freeze, _frozen_by_the_project = gc.freeze, set[bool]()
_USUAL_THRESHOLD, _HIGH_THRESHOLD = gc.get_threshold()[0], 50_021  # which no project would choose


def collect_seldom() -> None:
    """While a fork server imports, since the collector would take a quarter of that time."""
    if gc.get_threshold()[0] == _USUAL_THRESHOLD:
        gc.set_threshold(_HIGH_THRESHOLD)


def collect_as_usual() -> None:
    """Unless the project has set a threshold of its own meanwhile."""
    if gc.get_threshold()[0] == _HIGH_THRESHOLD:
        gc.set_threshold(_USUAL_THRESHOLD)


def freeze() -> None:
    """Keeps the garbage collector from touching a fork server's pages, which forks share. Also
    notes if the project calls `gc.freeze` itself."""

    def freeze_all() -> None:
        if (torch := sys.modules.get("torch")) and hasattr(torch, "nn"):
            from adbench.backends import live_objects

            live_objects.note_before_freezing(torch.Tensor, torch.nn.Module)
        _freeze()

    @wraps(_freeze)
    def noted() -> None:
        _frozen_by_the_project.add(True)
        freeze_all()

    freeze_all()
    gc.freeze = noted


def unfreeze() -> None:
    """In an ordinary process a full collection walks the framework too."""
    if not _frozen_by_the_project:
        gc.unfreeze()


def current() -> dict[str, str]:
    """Each name begins like the word by which code sets it."""
    import numpy as np  # not before a fork server has its variables

    from adbench.backends.framework import imported_runtimes

    handled = [
        f"{kind} {way}" for kind, way in np.geterr().items() if way not in ("warn", "ignore")
    ]
    found = {
        "gc": f"on, at {gc.get_threshold()}" if gc.isenabled() else "off",
        "freeze of the collector": "on" if _frozen_by_the_project else "off",
        "seterr of NumPy": ", ".join(handled) or "off",
    }
    for runtime in imported_runtimes():
        with suppress(AttributeError, KeyError):  # this version lacks a switch
            found |= runtime.settings()
    return found


def autotunes() -> bool:
    """Whether this process has picked kernels for itself, so that another may run other ones."""
    from adbench.backends.framework import imported_runtimes

    return cuda.is_started() and any(runtime.has_autotuned() for runtime in imported_runtimes())


def caveats() -> list[str]:
    from adbench.backends.framework import imported_runtimes

    with suppress(AttributeError):
        return [caveat for runtime in imported_runtimes() for caveat in runtime.caveats()]
    return []
