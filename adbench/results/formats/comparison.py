"""adbench's own record of two sides measured together. A file is never rewritten."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.config import Thresholds, fraction
from adbench.results import encoding, text
from adbench.results.model import Comparison, Pair, Run, plausible

NAME = "an adbench comparison"
SUFFIX = ".comparison"  # asv takes every *.json under results/ for one of its own
FORMAT, VERSION = "adbench-comparison", 1


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def dumps(comparison: Comparison) -> str:
    def plain(cases: Mapping[str, Sequence[Pair]]) -> Any:
        return {name: [list(map(list, pair)) for pair in pairs] for name, pairs in cases.items()}

    document = {
        "format": FORMAT,
        "version": VERSION,
        "id": comparison.id,
        "threshold": comparison.thresholds.default,
        "thresholds": dict(comparison.thresholds.overrides),
        "family": comparison.family,
        "shard": comparison.shard,
        "selection": comparison.selection,
        "command": comparison.command,
        "environments": comparison.environments,
        "notes": comparison.notes,
        "base": encoding.run_to_plain(comparison.base, comparison.pairs),
        "head": encoding.run_to_plain(comparison.head, comparison.pairs),
        "answers": dict(comparison.answers),
        "pairs": plain(comparison.pairs),
        "cold_pairs": plain(comparison.cold_pairs),
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def read(document: Any, path: Path) -> Comparison:
    if document["version"] != VERSION:
        raise text.Unreadable(path, f"has format version {document['version']}", "upgrade adbench")
    pairs = _pairs(document["pairs"])
    index, count = map(int, document["shard"])
    overrides = {key: _share(value) for key, value in document["thresholds"].items()}
    return Comparison(
        id=str(document["id"]),
        base=_side(document["base"], pairs, 0),
        head=_side(document["head"], pairs, 1),
        thresholds=Thresholds(_share(document["threshold"]), overrides),
        family=max(1, int(document["family"])),
        pairs=pairs,
        cold_pairs=_pairs(document["cold_pairs"]),
        answers={name: str(answer) for name, answer in document["answers"].items()},
        shard=(index, count),
        selection=str(document["selection"]),
        command=str(document["command"]),
        environments=bool(document["environments"]),
        notes=tuple(map(str, document["notes"])),
    )


def _share(value: Any) -> float:
    return float(value) if float(value) >= 1 else fraction(value)


def _pairs(plain: Mapping[str, Any]) -> dict[str, list[Pair]]:
    found = {
        name: [Pair(*(tuple(map(float, side)) for side in pair)) for pair in pairs]
        for name, pairs in plain.items()
    }
    for name, pairs in found.items():
        matched = pairs and all(len(base) == len(head) > 0 for base, head in pairs)
        if not matched or not all(plausible(x) for p in pairs for x in p.base + p.head):
            raise ValueError(f"the pairs of {name} are not matched, positive times")
    return found


def _side(plain: Any, pairs: Mapping[str, Sequence[Pair]], index: int) -> Run:
    run = encoding.run_from_plain(plain)
    sampled = {
        name: replace(run.figures[name], samples=tuple(x for pair in own for x in pair[index]))
        for name, own in pairs.items()
        if run.figures[name].usable
    }
    return replace(run, figures={**run.figures, **sampled})
