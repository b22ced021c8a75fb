"""Objects are found whether or not the garbage collector has frozen them."""

import subprocess
import sys

SCRIPT = """
import gc, threading
from unittest import mock
from adbench.backends import live_objects

class Kind: pass
class Special(Kind): pass

early = Special()
live_objects.note_before_freezing(Kind, threading.Thread)
gc.freeze()
late = Kind()
with mock.patch.object(gc, "unfreeze", side_effect=AssertionError):
    assert live_objects.instances(Special) == [early]
live_objects.referrers(early)
assert set(live_objects.instances(Kind)) == {early, late}
"""


def test_noted_kinds_need_no_search_of_all_objects_and_such_a_search_hides_none():
    assert subprocess.run([sys.executable, "-c", SCRIPT]).returncode == 0
