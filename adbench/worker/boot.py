"""A fork server's first lines. Run by path, since its Python need not have adbench installed."""

import importlib.util
import os
import sys
from multiprocessing.connection import Connection


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this may be another environment's Python)
        sys.exit("adbench needs Python 3.11 or later")
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"adbench needs NumPy here: run `{sys.executable} -m pip install numpy`")

    # Only the package is loaded: its site-packages on the path would bring in its torch too.
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("adbench", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["adbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["adbench"])

    from adbench.worker.server import obey

    obey(Connection(int(sys.argv[1])))


if __name__ == "__main__":
    del sys.path[: not getattr(sys.flags, "safe_path", False)]  # this folder
    # Python keeps frames in blocks of 16 kB, and a call that crosses the end of one maps and unmaps
    # the next, every time. One huge frame brings a block with room for all that are called from it.
    main.__code__ = main.__code__.replace(co_stacksize=2**16)
    main()
