"""The driver's end of the socket to a process."""

import math
import os
from multiprocessing import Pipe
from types import SimpleNamespace

import pytest

from adbench.engine.servers.channel import Channel
from adbench.model.failure import OutOfTime


def test_a_reply_that_came_too_late_is_not_taken_for_the_next():
    """An exit status of 0, taken for a process id, would have the driver kill its own group."""
    (ours, theirs), (output, printed), time = Pipe(), os.pipe(), SimpleNamespace(ends=-math.inf)
    channel = Channel(os.dup(ours.fileno()), output, os.getpid(), int, lambda: time.ends)
    with pytest.raises(OutOfTime):
        channel.receive()
    theirs.send(0)
    time.ends = math.inf
    with pytest.raises(OutOfTime):
        channel.receive()
    os.close(output), os.close(printed)
