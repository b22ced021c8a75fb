"""The studies under tools/ are run by hand, so nothing else would notice that one has broken."""

import importlib

import pytest
from support import ROOT

MODULES = sorted(
    ".".join(p.relative_to(ROOT).with_suffix("").parts) for p in ROOT.glob("tools/*/*.py")
)


@pytest.mark.parametrize("name", [name for name in MODULES if "peer_suites" not in name])
def test_a_study_imports_and_says_what_it_is(name):
    assert importlib.import_module(name).__doc__
