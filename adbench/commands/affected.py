"""Works out which cases a change can reach, from the cache or else by tracing them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench import console
from adbench.console import counted
from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal
from adbench.engine.session import Session
from adbench.engine.tasks import tracing
from adbench.model.arms import Contrast
from adbench.model.records import Trace
from adbench.reach import cache
from adbench.reach import cases as reach
from adbench.reach.cases import Reach


def worked_out(
    contrasts: Sequence[Contrast], packages: Mapping[str, str], session: Session | None
) -> tuple[list[Contrast], dict[str, str]]:
    """The contrasts with what affects each, and the files that they use. Without a `session`,
    nothing is traced, and a case that the cache does not know stays as it is."""
    known = {}
    for contrast in contrasts:
        trees = [arm.setup.tree for arm in contrast.arms]
        list(map(reach.listing, trees))  # before any case can write there
        saved = () if _obstacle(contrast) else cache.recall(_key(contrast, packages))
        if found := next((each for each in saved if any(map(each.holds_for, trees))), None):
            known[contrast.name] = found
    if session:
        unknown = [each for each in contrasts if not (each.name in known or _obstacle(each))]
        known |= _traced(unknown, packages, session)
    used = {name: digest for each in known.values() for name, digest in each.used.items()}
    return [_told(each, known.get(each.name), bool(session)) for each in contrasts], used


def _traced(
    contrasts: Sequence[Contrast], packages: Mapping[str, str], session: Session
) -> dict[str, Reach]:
    found, by_name = {}, {contrast.name: contrast for contrast in contrasts}

    def keep(record: object) -> None:
        if isinstance(record, Trace) and record.traced:
            contrast = by_name[record.name]
            found[record.name] = reach.of_trace(record.traced, contrast.head.setup.tree)
            cache.remember(_key(contrast, packages), found[record.name])

    if contrasts:
        console.say(f"Tracing what {counted(len(contrasts), 'case')} can reach.")
        alone = [Contrast(contrast.head) for contrast in contrasts]
        session.measure(alone, Goal(only=tracing.of_functions, label="tracing"), Journal(save=keep))
    return found


def _told(contrast: Contrast, found: Reach | None, was_tried: bool) -> Contrast:
    if not found:
        doubt = _obstacle(contrast) or "it could not be traced"
        return replace(contrast, affected=f"it may be affected: {doubt}") if was_tried else contrast
    base, head = (arm.setup for arm in contrast.arms)
    edits = found.edits(base.tree, head.tree, head.changed)
    places = console.listed(list(dict.fromkeys(f"{e.file}:{e.hunk}" for e in edits)), 1)
    text = (
        f"it may be affected by {places}: {found.doubt}" if found.doubt else f"affected by {places}"
    )
    return replace(contrast, affected=text if edits else "")


def _obstacle(contrast: Contrast) -> str:
    if contrast.in_two_environments:
        return "the environments differ"
    return "a side is not built" if any(arm.setup.tree.broken for arm in contrast.arms) else ""


def _key(contrast: Contrast, packages: Mapping[str, str]) -> object:
    case, setup = contrast.head.case, contrast.head.setup
    how = (
        setup.existing.pytest_args,
        setup.existing.setup,
        setup.existing.folder,
        bool(setup.tree.build),
    )
    own = case.name, case.device.name, case.version, case.identity, case.module, case.suite
    return setup.tree.origin, sorted(packages.items()), how, own
