"""What the search of the unit tests has found, and what that makes of the measured comparison."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adbench import judge
from adbench.model.calls import ChosenCall, Line
from adbench.model.edits import Edit
from adbench.model.metrics import LARGE_RISES
from adbench.model.reasons import Reason
from adbench.model.records import Record
from adbench.model.results import ChangedCode, Comparison, Figure, FromTest, OtherWay

_STATE_KEPT = ", with its state kept"
_DROPS_ITS_ROW = (Reason.REFUSED, Reason.UNREPEATABLE, Reason.NOT_ESTIMATED)
_BY_SEVERITY = ("faster", "same", "unsure", "slower", "failed")


def with_state_kept(name: str) -> str:
    """The name under which a call is timed in its second way. No report shows it."""
    return name + _STATE_KEPT


@dataclass
class Candidate:
    """A row that both sides have rehearsed."""

    call: ChosenCall | None  # None for a whole test
    origin: FromTest
    lines: frozenset[Line]  # of the changed files, that it runs
    labels: set[str] = field(default_factory=set)  # of the changes that it times
    # Those that its test uses only as it is set up or first run, or where nothing observes it.
    may_show: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Findings:
    origins: Mapping[str, FromTest] = field(default_factory=dict)  # by row
    edits: Mapping[str, frozenset[Edit]] = field(default_factory=dict)  # that each row runs
    rows: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the label of each change
    reasons: Mapping[str, str] = field(default_factory=dict)  # for those that have none
    blocked: Sequence[str] = ()  # those of them that keep the gate from passing
    statements: Sequence[Edit] = ()  # of all the changes
    # The rows of tests that the head has broken, with the base's figure and the head's.
    settled: Mapping[str, tuple[Figure | None, Figure]] = field(default_factory=dict)
    # By label, the rows that show a change if they are slower, and otherwise say nothing of it.
    indirect: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unconfined: Sequence[str] = ()  # the tests and files that were run once without confinement
    # Those of `indirect` that are shown only for a large rise which a change's own rows miss.
    extra: frozenset[str] = frozenset()

    def asked_for(self, names: Collection[str]) -> "Findings":
        """Extra rows are shown like any other when no other is wanted."""
        return replace(self, extra=frozenset()) if self.extra.issuperset(names) else self

    def applied(self, measured: Comparison, records: Sequence[Record]) -> Comparison:
        """Leaves out the rows that turned out not to be repeatable, makes one row of the two ways
        of timing a call, and accounts for each change."""
        dropped = dict(filter(None, map(_drop, records)))
        dropped |= {with_state_kept(name): why for name, why in dropped.items()}
        measured = replace(measured, from_tests=self.origins)
        measured = _worse_way(measured.without(dropped))
        if self.extra:
            measured = measured.without(self._adding_nothing(measured))
        changes = judge.comparison(measured)
        compared = {
            each.name
            for each in changes
            if each.ratio is not None or (each.estimated and each.compared)
        }
        slower = {each.name for each in changes if each.verdict == "slower"}
        untimed = {}
        for label, names in self.rows.items():
            is_elsewhere = measured.shard[1] > 1 and any(n not in dropped for n in names)
            is_shown = not slower.isdisjoint(self.indirect.get(label, ()))
            if compared.isdisjoint(names) and not (is_elsewhere or is_shown):
                causes = [dropped[name] for name in names if name in dropped]
                is_selected = not measured.head.figures.keys().isdisjoint(names)
                other = (
                    "none of its rows was compared" if is_selected else "-k selects no row of it"
                )
                untimed[label] = self.reasons.get(label) or next(iter(causes), other)
        base = {name: was for name, (was, _) in self.settled.items() if was}
        head = {name: now for name, (_, now) in self.settled.items()}
        return replace(
            measured,
            base=replace(measured.base, figures={**measured.base.figures, **base}),
            head=replace(measured.head, figures={**measured.head.figures, **head}),
            from_tests={**measured.from_tests, **{name: FromTest(name, False) for name in head}},
            untimed=untimed,
            blocked=tuple(self.blocked),
            changed_code=self._changed_code(compared),
        )

    def _adding_nothing(self, measured: Comparison) -> frozenset[str]:
        rises = {
            each.name: (each.current or 0) - (each.previous or 0)
            for each in judge.comparison(measured)
            if each.verdict == "slower"
        }
        large = {name for name, rise in rises.items() if rise >= LARGE_RISES["memory"]}
        missed = (label for label, own in self.rows.items() if large.isdisjoint(own))
        needed = {name for label in missed for name in self.indirect.get(label, ())}
        return self.extra - (large & needed)

    def _changed_code(self, compared: Collection[str]) -> ChangedCode:
        ran = {_place(edit) for name in compared for edit in self.edits.get(name, ())}
        ordered = sorted(self.statements, key=lambda edit: (edit.file, edit.line))
        places = dict.fromkeys(_place(edit) for edit in ordered if edit.executes)
        return ChangedCode(
            tuple(p for p in places if p in ran), tuple(p for p in places if p not in ran)
        )


def _place(edit: Edit) -> str:
    """A deleted statement is given by the line that follows it."""
    return edit.start if edit.spans[1] else edit.place


def _drop(record: Record) -> tuple[str, str] | None:
    """The row and the reason, if this record shows that it must not be repeated."""
    for figure in filter(None, (getattr(record, side, None) for side in ("head", "base"))):
        if figure.code in _DROPS_ITS_ROW:
            verb = "estimated" if figure.estimated else "timed"
            return record.name, f"{record.name} cannot be {verb}: {figure.reason}"
    if record.code in _DROPS_ITS_ROW:
        return record.name, f"{record.name} cannot be timed: {getattr(record, 'failure', '')}"
    return None


def _worse_way(measured: Comparison) -> Comparison:
    """A call that changes state keeps the worse of its two results, and a note of the other."""
    changes = {change.name: change for change in judge.comparison(measured)}

    def severity(change: judge.Change) -> tuple[int, float]:
        place = _BY_SEVERITY.index(change.verdict) if change.verdict in _BY_SEVERITY else -1
        return place, change.ratio or 0

    for name, first in changes.items():
        if not (kept := changes.get(twin := with_state_kept(name))):
            continue
        # A call that fails only with its state kept was not written to be repeated like that.
        can_be_repeated = kept.ratio and kept.code != Reason.LOOP_FAILED
        is_kept_worse = can_be_repeated and first.ratio and severity(kept) > severity(first)
        other, origin = first if is_kept_worse else kept, measured.from_tests[name]
        if other.previous and other.current:
            way = OtherWay(other.previous, other.current, other.verdict)
            origin = replace(origin, keeps_state=bool(is_kept_worse), other_way=way)
        answers = {key: own for key, own in measured.answers.items() if key != twin}
        if is_kept_worse:
            measured = measured.without([name]).renamed(twin, name)
        measured = measured.without([twin])
        origins = {**measured.from_tests, name: origin}
        measured = replace(measured, from_tests=origins, answers=answers)
    notes = dict.fromkeys(note.replace(_STATE_KEPT, "") for note in measured.notes)
    left = [name for name in measured.head.figures if name.endswith(_STATE_KEPT)]
    return replace(measured.without(left), notes=tuple(notes))
