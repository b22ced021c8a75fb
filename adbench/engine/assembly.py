"""From rows to a comparison. Rows with one target leave its base empty."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from adbench.engine import break_even
from adbench.engine.rows import Row
from adbench.model.profiles import Explanation
from adbench.model.records import ColdStart
from adbench.model.results import Comparison

# What is stored of one comparison's explanations, some 3 MB at most.
_ROWS_WITH_TRACES, _ROWS_IN_FULL, _FEW_ENTRIES = 10, 30, 10


def assemble(blank: Comparison, rows: Collection[Row]) -> Comparison:
    """`blank` is the comparison without any figures."""
    base = {row.name: figure for row in rows if (figure := row.sides[0])}
    head = {row.name: row.sides[1] for row in rows}
    baselines = base if blank.against else None
    starts = {r.name: [s.pair for s in r.of(ColdStart) if s.pair and s.pair.base] for r in rows}
    return replace(
        blank,
        base=replace(blank.base, figures=base if baselines else break_even.with_break_even(base)),
        head=replace(blank.head, figures=break_even.with_break_even(head, baselines)),
        pairs={row.name: row.pairs for row in rows if row.pairs},
        servers={row.name: row.servers for row in rows if any(row.servers)},
        in_turn=tuple(row.name for row in rows if row.is_sequential),
        cold_pairs={name: own for name, own in starts.items() if own},
        answers={row.name: row.answer for row in rows if row.answer},
        doubted_answers=tuple(row.name for row in rows if row.doubts_answer and not row.answer),
        explanations=bounded({row.name: row.explanation for row in rows if row.explanation}),
        notes=tuple(dict.fromkeys([*blank.notes, *(note for row in rows for note in row.notes)])),
    )


def bounded(explanations: Mapping[str, Explanation]) -> dict[str, Explanation]:
    """The rows that changed most keep their traces and all their entries."""

    def change(name: str) -> float:
        entries = explanations[name].entries
        before, now = (sum(entry.seconds[side] for entry in entries) or 1 for side in (0, 1))
        return abs(math.log(now / before))

    kept = {}
    for place, name in enumerate(sorted(explanations, key=change, reverse=True)):
        own = explanations[name]
        entries = own.entries if place < _ROWS_IN_FULL else own.entries[:_FEW_ENTRIES]
        traces = own.traces if place < _ROWS_WITH_TRACES else ()
        kept[name] = replace(own, entries=entries, traces=traces)
        kept[name] = kept[name] if place < _ROWS_IN_FULL else replace(kept[name], diff=())
    return kept
