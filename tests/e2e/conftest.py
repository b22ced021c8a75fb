import brief
import pytest


@pytest.fixture(autouse=True)
def brief_driver(request, monkeypatch):
    brief.prefer_a_core_of_its_own(monkeypatch.setattr)
    brief.overlook_other_tests(monkeypatch.setattr)
    brief.take_few_profiles(monkeypatch.setattr)
    if not request.node.get_closest_marker("plugins"):  # each pytest takes 0.5 s to load them
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    if not request.node.get_closest_marker("rare_calls"):
        brief.shorten_the_search_for_rare_costs(monkeypatch.setattr)
