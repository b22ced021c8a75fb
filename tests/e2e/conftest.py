import brief
import pytest


@pytest.fixture(autouse=True)
def brief_driver(request, monkeypatch):
    brief.prefer_a_core_of_its_own(monkeypatch.setattr)
    brief.overlook_other_tests(monkeypatch.setattr)
    if not request.node.get_closest_marker("rare_calls"):
        brief.shorten_the_search_for_rare_costs(monkeypatch.setattr)
