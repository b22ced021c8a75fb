"""From evidence to a Report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from adbench.model import names
from adbench.model.results import Run
from adbench.report import backends, profile, ranking, rows, summary
from adbench.report.axis import Axis
from adbench.report.evidence import Evidence
from adbench.report.model import History, Report, Row, Section, Side
from adbench.results import units
from adbench.system.console import listed

_MOST_REPEATS = 2  # of one piece of advice, in the rows themselves


def build(evidence: Evidence, layout: str = "ratio") -> Report:
    current = _side(evidence.current)
    previous = _side(evidence.previous) if evidence.previous else None
    axis, groups = Axis(evidence.changes), ranking.groups(evidence)
    table = [rows.row(change, evidence, layout, axis) for change in evidence.changes]
    timed = Run() if evidence.is_estimate else evidence.current
    times = ranking.times(groups) if groups else backends.times(timed)
    conclusion, tone = summary.conclusion(evidence, ranking.conclusion(groups) if groups else "")
    # In a ranking, two backends are expected to differ in everything but their answers.
    changes = [replace(c, metrics={}) for c in evidence.changes] if groups else evidence.changes

    @cache
    def history() -> History:
        from adbench.report.history import history  # NumPy, which a table does without

        return history(evidence)

    known = evidence.profiles or {}
    profiles = [profile.of_case(c, known[c.name]) for c in evidence.changes if c.name in known]
    # A profile's table has only the cases that could not be profiled.
    listed_rows = [row for row in table if row.change.name not in known]
    return Report(
        current=current,
        previous=previous,
        distance=evidence.distance,
        conclusion=conclusion,
        tone=tone,
        precision=summary.precision(evidence),
        answers=summary.answers(evidence),
        changed_code=evidence.changed_code,
        coverage=summary.coverage(evidence),
        untimed=evidence.untimed,
        gaps=summary.gaps(evidence),
        method=summary.method(evidence),
        findings=summary.findings(changes),
        differences=summary.differences(evidence),
        warnings=_warnings(evidence),
        missing_shards=evidence.missing_shards,
        not_compared=evidence.not_compared,
        not_installed=dict(evidence.current.not_installed),
        columns=rows.columns(
            layout,
            current.label,
            previous.label if previous else "none",
            bool(groups),
            evidence.is_estimate,
        ),
        rows=table,
        sections=_sections(listed_rows, layout, evidence.is_estimate)
        if listed_rows or not profiles
        else [],
        profiles=profiles,
        ticks=axis.ticks,
        rankings=list(map(ranking.table, groups)),
        tables=[] if groups or profiles else backends.tables(timed),
        multiples=backends.multiples(times),
        grids=backends.grids(times),
        scalings=backends.scalings(times, paired=bool(groups)),
        history=history,
        links=evidence.links,
    )


def _side(run: Run) -> Side:
    label = run.commit[:8] + ("+dirty" if run.dirty else "") if run.commit else run.source[:60]
    machine, environment = run.machine.get("machine"), run.environment or None
    return Side(
        run.commit or None, label, run.subject or None, run.dirty, machine, environment, run.context
    )


def _sections(table: Sequence[Row], layout: str, is_estimate: bool) -> list[Section]:
    by_device: dict[str, list[Row]] = {} if table else {"": []}
    for row in table:
        name = names.parse(row.change.name)
        by_device.setdefault(name.device if name else "", []).append(row)
    sections = []
    for device, own in by_device.items():
        counts = Counter(row.advice for row in own if row.advice)
        common = {text: count for text, count in counts.items() if count > _MOST_REPEATS}
        own = [row if row.advice in common else _with_advice(row) for row in own]
        changes = [row.change for row in own]
        ranked = [(rows.rank(row.change), row) for row in own]
        changed = sorted(((rank, row) for rank, row in ranked if rank), key=lambda item: item[0])
        rest = sorted(
            (row for rank, row in ranked if not rank), key=lambda r: names.order(r.change.name)
        )
        sections.append(
            Section(
                device=device or ("other" if len(by_device) > 1 else ""),
                headline=summary.headline(changes, layout, is_estimate),
                causes=summary.causes(changes),
                changed=rows.grouped([row for _, row in changed]),
                rest=rows.grouped(rest),
                advice=[f"For {n} unsure rows: {text}." for text, n in common.items()],
            )
        )
    return sections


def _with_advice(row: Row) -> Row:
    return replace(row, notes=[*row.notes, *filter(None, [row.advice])])


def _warnings(evidence: Evidence) -> list[str]:
    found = []
    if evidence.missing_shards:
        shards = ", ".join(evidence.missing_shards[:20])
        found.append(f"The results of shard {shards} are missing: run it and add its file.")
    if evidence.outdated:
        files = listed(evidence.outdated)
        found.append(f"These figures are from before the changes to {files}: compare again.")
    previous, current = evidence.previous, evidence.current
    if previous and not evidence.commands and previous.hardware_differs(current):
        found.append("The runs are from different hardware, so no timing gets a verdict.")
    if any(f.quick for run in (previous, current) if run for f in run.figures.values()):
        found.append("Figures of one sample, as from asv's --quick, get no verdict.")
    unknown = {
        figure.unit: figure.higher_is_better
        for figure in current.figures.values()
        if figure.usable and figure.unit not in units.KNOWN
    }
    found += [
        f"The unit {unit!r} is not known: it is compared as it stands, "
        f"with {'higher' if higher else 'lower'} as better."
        for unit, higher in unknown.items()
    ]
    return [*found, *dict.fromkeys(evidence.notes)]
