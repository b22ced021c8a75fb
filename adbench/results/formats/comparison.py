"""adbench's own record of two sides measured together. A file is never rewritten."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.reasons import add_codes
from adbench.model.results import Comparison, Pair, Run, plausible
from adbench.results import encoding, text

NAME = "an adbench comparison"
SUFFIX = ".comparison"  # asv takes every *.json under results/ for one of its own
ESTIMATE_SUFFIX = ".estimate"
FORMAT, VERSION = "adbench-comparison", 3
_OF_A_SIDE = (
    *("commit", "dirty", "date", "subject", "machine", "environment"),
    *("figures", "not_installed", "packages"),
)


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def dumps(comparison: Comparison) -> str:
    def side(run: Run) -> Any:
        """The samples of paired cases are left out, since their pairs hold them."""
        bare = {name: replace(run.figures[name], samples=()) for name in comparison.pairs}
        kept = replace(run, figures={**run.figures, **bare}, declared=frozenset())
        return {key: encoding.plain(getattr(kept, key)) for key in _OF_A_SIDE}

    document = {
        "format": FORMAT,
        "version": VERSION,
        **{key: encoding.plain(value) for key, value in vars(comparison).items()},
        "threshold": comparison.thresholds.default,
        "thresholds": dict(comparison.thresholds.overrides),
        "base": side(comparison.base),
        "head": side(comparison.head),
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def read(document: Any, path: Path) -> Comparison:
    if document["version"] == 1:
        add_codes(document)
    elif document["version"] == 2:  # whose rows from unit tests were all calls
        document["from_tests"] = {
            name: {"test": test, "grown": grown, "function": name.partition("(")[0]}
            for name, (test, grown) in document.get("from_tests", {}).items()
        }
    elif document["version"] != VERSION:
        raise text.Unreadable(path, f"has format version {document['version']}", "upgrade adbench")
    thresholds = {"default": document["threshold"], "overrides": document["thresholds"]}
    required = {key: document[key] for key in ("pairs", "family", "shard")}
    found = encoding.structured(document | required | {"thresholds": thresholds}, Comparison)
    _validate(found)
    base, head = (_sampled(run, found.pairs, i) for i, run in enumerate((found.base, found.head)))
    return replace(found, base=base, head=head, family=max(1, found.family))


def _validate(found: Comparison) -> None:
    for share in (found.thresholds.default, *found.thresholds.overrides.values()):
        if not 0 < share < math.inf:
            raise ValueError(f"a threshold must be a finite share above zero, not {share}")
    hidden = (("a hidden row", row.pairs) for row in found.hidden)
    for name, pairs in [*found.pairs.items(), *found.cold_pairs.items(), *hidden]:
        matched = pairs and all(len(base) == len(head) > 0 for base, head in pairs)
        sides = (side for pair in pairs for side in pair)
        if not (matched and all(plausible(min(own)) and plausible(sum(own)) for own in sides)):
            raise ValueError(f"the pairs of {name} are not matched, positive times")
    for name, servers in found.servers.items():
        if len(servers) != len(found.pairs[name]):
            raise ValueError(f"the pairs of {name} and their servers differ in number")
    for name, figure in found.head.figures.items():
        before = found.base.figures.get(name)
        if (
            figure.usable
            and before
            and before.usable
            and not figure.exact
            and name not in found.pairs
        ):
            raise ValueError(f"{name} has a figure on both sides, but no pairs")


def _sampled(run: Run, pairs: Mapping[str, Sequence[Pair]], index: int) -> Run:
    sampled = {
        name: replace(run.figures[name], samples=tuple(x for pair in own for x in pair[index]))
        for name, own in pairs.items()
        if run.figures[name].usable
    }
    return replace(run, figures={**run.figures, **sampled})
