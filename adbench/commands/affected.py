"""Works out which cases a change can reach, from the cache or else by tracing them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal
from adbench.engine.session import Session
from adbench.engine.tasks import tracing
from adbench.model.records import Trace
from adbench.model.specs import RowSpec
from adbench.reach import cache
from adbench.reach import cases as reach
from adbench.reach.cases import Reach
from adbench.system import console
from adbench.system.console import counted


def worked_out(
    row_specs: Sequence[RowSpec], packages: Mapping[str, str], session: Session | None
) -> tuple[list[RowSpec], dict[str, str]]:
    """The row specs with what affects each, and the files that they use. Without a `session`,
    nothing is traced, and a case that the cache does not know stays as it is."""
    known = {}
    for row_spec in row_specs:
        trees = [target.setup.tree for target in row_spec.targets]
        list(map(reach.listing, trees))  # before any case can write there
        saved = () if _obstacle(row_spec) else cache.recall(_key(row_spec, packages))
        if found := next((each for each in saved if any(map(each.holds_for, trees))), None):
            known[row_spec.name] = found
    if session:
        unknown = [each for each in row_specs if not (each.name in known or _obstacle(each))]
        known |= _traced(unknown, packages, session)
    used = {name: digest for each in known.values() for name, digest in each.used.items()}
    return [_told(each, known.get(each.name), bool(session)) for each in row_specs], used


def _traced(
    row_specs: Sequence[RowSpec], packages: Mapping[str, str], session: Session
) -> dict[str, Reach]:
    found, by_name = {}, {row_spec.name: row_spec for row_spec in row_specs}

    def keep(record: object) -> None:
        if isinstance(record, Trace) and record.traced:
            row_spec = by_name[record.name]
            found[record.name] = reach.of_trace(record.traced, row_spec.head.setup.tree)
            cache.remember(_key(row_spec, packages), found[record.name])

    if row_specs:
        console.say(f"Tracing what {counted(len(row_specs), 'case')} can reach.")
        alone = [RowSpec(row_spec.head) for row_spec in row_specs]
        session.measure(alone, Goal(only=tracing.of_functions, label="tracing"), Journal(save=keep))
    return found


def _told(row_spec: RowSpec, found: Reach | None, was_tried: bool) -> RowSpec:
    if not found:
        doubt = _obstacle(row_spec) or "it could not be traced"
        return replace(row_spec, affected=f"it may be affected: {doubt}") if was_tried else row_spec
    base, head = (target.setup for target in row_spec.targets)
    edits = found.edits(base.tree, head.tree, head.changed)
    places = console.listed(list(dict.fromkeys(f"{e.file}:{e.hunk}" for e in edits)), 1)
    text = (
        f"it may be affected by {places}: {found.doubt}" if found.doubt else f"affected by {places}"
    )
    return replace(row_spec, affected=text if edits else "")


def _obstacle(row_spec: RowSpec) -> str:
    if row_spec.in_two_environments:
        return "the environments differ"
    return (
        "a side is not built"
        if any(target.setup.tree.broken for target in row_spec.targets)
        else ""
    )


def _key(row_spec: RowSpec, packages: Mapping[str, str]) -> object:
    case, setup = row_spec.head.case, row_spec.head.setup
    how = (
        setup.existing.pytest_args,
        setup.existing.setup,
        setup.existing.folder,
        bool(setup.tree.build),
    )
    own = case.name, case.device.name, case.version, case.identity, case.module, case.suite
    return setup.tree.origin, sorted(packages.items()), how, own
