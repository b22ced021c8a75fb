"""Runs a shell command, and prints its exit status, its seconds and its peak bytes.

A process's peak begins at that of its parent, so the parent is this script, which loads nothing.
"""

import os
import sys
import time

if __name__ == "__main__":
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    started = time.perf_counter()
    # Python ignores these signals, and a pipeline needs them: SIGPIPE and SIGXFSZ.
    child = os.posix_spawn(
        "/bin/sh", ["sh", "-c", sys.argv[1]], os.environ, file_actions=quiet, setsigdef=(13, 25)
    )
    _, status, used = os.wait4(child, 0)
    seconds, unit = time.perf_counter() - started, 1 if sys.platform == "darwin" else 1024
    print(os.waitstatus_to_exitcode(status), seconds, used.ru_maxrss * unit)
