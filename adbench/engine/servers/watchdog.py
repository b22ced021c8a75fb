"""Ends the driver's processes, and all that they have started, however the driver dies."""

import subprocess
import threading
from contextlib import suppress

# Each line lists all the process groups. They get a second in which to tear down their fixtures.
# The argument is the temporary folder of confined processes, which a test may have made read-only.
_SCRIPT = """
while read -r line; do groups=$line; done
if [ -n "$groups" ]; then
    kill -s CONT -- $groups; kill -s INT -- $groups; sleep 1; kill -s KILL -- $groups
fi
[ -d "$1" ] && ! [ -h "$1" ] && { rm -rf "$1" || { chmod -R u+rwX "$1"; rm -rf "$1"; }; }
"""


class Watchdog:
    """A shell that outlives the driver, and acts when the pipe from it closes."""

    def __init__(self, temporary: str) -> None:
        self._groups, self._lock = set[int](), threading.Lock()
        pipe, none = subprocess.PIPE, subprocess.DEVNULL
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "sh", temporary],
            0,
            stdin=pipe,
            stdout=none,
            stderr=none,
            start_new_session=True,
        )

    def watch(self, group: int, alive: bool = True) -> None:
        assert self._shell.stdin
        with self._lock, suppress(BrokenPipeError):
            self._groups = self._groups | {group} if alive else self._groups - {group}
            self._shell.stdin.write(" ".join(f"-{each}" for each in self._groups).encode() + b"\n")

    def close(self) -> None:
        self._shell.communicate()
