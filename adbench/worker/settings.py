"""The state of the process that a project may set, and that bears on the time of every call."""

import gc

import numpy as np

from adbench.backends.framework import imported_runtimes


def current() -> dict[str, str]:
    """Each name begins like the word by which code sets it."""
    handled = [
        f"{kind} {way}" for kind, way in np.geterr().items() if way not in ("warn", "ignore")
    ]
    found = {
        "gc": f"on, at {gc.get_threshold()}" if gc.isenabled() else "off",
        "seterr of NumPy": ", ".join(handled) or "off",
    }
    for runtime in imported_runtimes():
        found |= runtime.settings()
    return found
