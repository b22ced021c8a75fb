"""Objects are found whether or not the garbage collector has frozen them."""

import subprocess
import sys

SCRIPT = """
import gc
from adbench.backends import live_objects

class Kind: pass
class Special(Kind): pass

early = Special()
live_objects.note_before_freezing(Kind)
gc.freeze()
late = Kind()
live_objects.referrers(early)
print(set(live_objects.instances(Kind)) == {early, late}, live_objects.instances(Special) == [early])
"""


def test_a_search_of_all_objects_hides_none_from_a_later_search():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True True\n"
