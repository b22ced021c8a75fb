"""Python runs this as it starts, in every Python process that a confined test has started."""

import importlib.util
import json
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the environment's own, which this one has hidden
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)
    if sys.version_info >= (3, 11):  # noqa: UP036 (a test may start any Python)
        spec = importlib.util.spec_from_file_location("_adbench_guard", f"{here}/../guard.py")
        assert spec and spec.loader
        spec.loader.exec_module(guard := importlib.util.module_from_spec(spec))
        if rules := os.environ.get(guard.VARIABLE):
            guard.Guard(guard.Rules(*json.loads(rules))).install()


_start()
