"""How the sources of cases differ. Other code asks for a trait, and never for a source's name."""

from typing import NamedTuple


class Traits(NamedTuple):
    collector: str = ""  # the module under `sources` with which a fork server collects its cases
    is_workload: bool = False  # adbench builds the call, so it knows the framework and the inputs
    is_process: bool = False  # a call is a whole command, run as the user's own shell would run it
    is_seeded: bool = False  # the frameworks' random generators are seeded as they are imported
    is_confined: bool = False  # the user did not choose to have this code repeated

    @property
    def is_collected(self) -> bool:
        """Its cases are in no suite of adbench's. Each has a set-up and a teardown of its own, and
        its name has no device."""
        return bool(self.collector)


SOURCES = {
    "suite": Traits(is_workload=True),
    "call": Traits(is_seeded=True),
    "pytest": Traits("pytest_suite"),
    "asv": Traits("asv_benchmarks"),
    "tests": Traits("unit_tests", is_seeded=True, is_confined=True),
    "stmt": Traits("statements", is_seeded=True),
    "command": Traits("commands", is_process=True),
}
