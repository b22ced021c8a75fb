"""Python runs this as it starts, in those runs of a command that are observed and not timed."""

import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the environment's own, which this one has hidden
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)
    if sys.version_info >= (3, 11) and "adbench" not in sys.modules:
        package = os.path.normpath(os.path.join(here, "..", "..", ".."))
        spec = importlib.util.spec_from_file_location("adbench", f"{package}/__init__.py")
        assert spec and spec.loader
        spec.loader.exec_module(
            sys.modules.setdefault("adbench", importlib.util.module_from_spec(spec))
        )
        importlib.import_module("adbench.worker.in_command").start(os.environ["ADBENCH_PROBE"])


_start()
