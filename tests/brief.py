"""Changes to the driver that keep the end-to-end tests short, and let them run side by side. As a
script, this is `adbench`, or `asv` if that is its first argument."""

import os
import runpy
import sys

from adbench import cli
from adbench.engine import alternation, resources
from adbench.engine.servers.plan import Plan
from adbench.engine.tasks import explaining, ordinary, probing, tracing
from adbench.model.sampling import Length


def shorten_the_search_for_rare_costs(set_attribute):
    """It takes 1.35 s for every case, however quick its call is."""
    for module in (ordinary, probing, tracing):
        set_attribute(module, "SCREEN", Length(0.1, 5, 0.5))
    set_attribute(ordinary, "REFERENCE", Length(0.3, 5, 1.5))
    set_attribute(probing, "REFERENCE", Length(0.1, 5, 0.5))


def shorten_the_sampling(set_attribute):
    """A pair is sampled to an error of 2%, which is far finer than any planted effect needs."""
    set_attribute(alternation, "_SECONDS_ALONE", 0.1)
    set_attribute(alternation, "_LEAST_SECONDS", 0.02)
    set_attribute(alternation, "_MOST_SECONDS", 0.15)


def keep_the_first_fork_servers(set_attribute):
    """New ones guard against a bias of a few percent, and each imports the framework again."""
    servers = Plan.servers

    def first(plan, targets, round_, slot, ordinary=False, rechecks_answers=False):
        round_ = round_ if rechecks_answers else 0  # an answer is checked again after a new import
        return servers(plan, targets, round_, slot, ordinary, rechecks_answers)

    set_attribute(Plan, "servers", first)


def take_few_profiles(set_attribute):
    """A planted cause shows in the fewest that an explanation accepts."""
    set_attribute(explaining, "_MOST_SAMPLES", explaining._FEWEST_SAMPLES)


def prefer_a_core_of_its_own(set_attribute):
    """Tests do not share adbench's locks, so those that run at once would all pick the same core."""
    cores = resources._by_preference()
    first = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % len(cores)
    set_attribute(resources, "_by_preference", lambda: cores[first:] + cores[:first])


def overlook_other_tests(set_attribute):
    """Their load would decide how many cores an ordinary process gets."""
    set_attribute(resources, "is_busy", lambda cores: False)


def apply_all(set_attribute=setattr, markers=()):
    prefer_a_core_of_its_own(set_attribute)
    overlook_other_tests(set_attribute)
    take_few_profiles(set_attribute)
    shorten_the_sampling(set_attribute)
    if "rare_calls" not in markers:
        shorten_the_search_for_rare_costs(set_attribute)
    if "new_servers" not in markers:
        keep_the_first_fork_servers(set_attribute)


if __name__ == "__main__":
    apply_all()
    if sys.argv[1] == "asv":
        del sys.argv[1]
        runpy.run_module("asv", run_name="__main__")
    else:
        cli.main()
