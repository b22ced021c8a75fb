"""What asv's format has no room for, in a file beside each of its result files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.model.reasons import add_codes
from adbench.model.results import Figure, Run
from adbench.results import encoding, text

SUFFIX = ".details"  # asv takes every *.json under results/ for one of its own
FORMAT, VERSION = "adbench-details", 2


def dumps(run: Run, earlier: Sequence[Mapping[str, Any]]) -> str:
    """`earlier` keeps the figures that newer ones have replaced."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "subject": run.subject,
        "declared": sorted(run.declared),
        "figures": {n: encoding.plain(replace(f, samples=())) for n, f in run.figures.items()},
        "earlier": earlier,
        "not_installed": dict(run.not_installed),
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def load(results_file: Path) -> dict[str, Any] | None:
    path = results_file.with_suffix(SUFFIX)
    if not path.is_file():
        return None
    document = text.load(path)
    with text.understood(path, "adbench's details of a run"):
        if document["version"] == 1:
            add_codes(document)
        elif document["version"] != VERSION:
            raise text.Unreadable(
                path, f"has format version {document['version']}", "upgrade adbench"
            )
        return {
            "subject": str(document["subject"]),
            "declared": frozenset(map(str, document["declared"])),
            "figures": encoding.structured(document["figures"], dict[str, Figure]),
            "not_installed": encoding.structured(document.get("not_installed", {}), dict[str, str]),
            "earlier": list(document["earlier"]),
        }


def apply(run: Run, results_file: Path) -> Run:
    try:
        known = load(results_file)
    except text.Unreadable as error:
        return replace(run, notes=(f"Passed over: {error}.",))
    if known is None:
        return run
    figures: dict[str, Figure] = {}
    for name, figure in run.figures.items():
        detailed = known["figures"].get(name)
        # asv, used without the plugin, may have rewritten its file since.
        if detailed and (detailed.value, detailed.version) == (figure.value, figure.version):
            figures[name] = replace(detailed, samples=figure.samples, error=figure.error)
        elif figure.usable or name not in known["declared"]:
            figures[name] = figure  # otherwise it is asv's filler for a case that -b left out
    order = [name for name in known["figures"] if name in figures]
    figures = {name: figures[name] for name in order} | figures
    told = {key: known[key] for key in ("subject", "declared", "not_installed")}
    return replace(run, figures=figures, **told)
