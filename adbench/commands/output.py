"""Shows a report, writes its files and decides the exit status."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from adbench.commands import BROKEN, DONE
from adbench.config import Config
from adbench.judge import gate
from adbench.report import render
from adbench.report.build import build
from adbench.report.evidence import Evidence
from adbench.report.numbers import percent
from adbench.system import files
from adbench.system.console import doing, listed, say, shown


@dataclass(frozen=True)
class Output:
    form: str | None = None
    folder: Path | None = None
    layout: str = "ratio"
    gate: bool = False
    rule_out: float | None = None  # in place of the setting
    index: bool = False  # the page is written as index.html too
    is_one_of_many: bool = False  # as under --watch


def present(evidence: Evidence, config: Config, output: Output, *, measured: bool) -> int:
    """A command that has `measured` always writes files, and answers for its failed cases."""
    report = build(evidence, output.layout)
    try:
        text = render.render(report, output.form or "terminal")
        is_one_line = output.is_one_of_many and output.form == "json"
        sys.stdout.write(json.dumps(json.loads(text)) + "\n" if is_one_line else text)
        sys.stdout.flush()
    finally:  # a reader that has gone, such as `head`, costs no file
        if measured or output.folder or not output.form:
            folder = output.folder or config.reports
            with doing("writing the report's files"):
                written = render.write(report, folder)
            say(
                "Wrote {}, {} and {} in ".format(*(p.name for p in written.values()))
                + shown(folder)
            )
            if output.index:
                files.write_own(folder / "index.html", written["html"].read_text("utf-8"))
    rules = gate.Rules(config.gate, output.rule_out or config.rule_out)
    outcome = gate.decide(
        evidence.changes,
        evidence.current.figures,
        rules,
        evidence.missing_shards,
        evidence.without_a_row,
    )
    if output.gate:
        for line in _objections(outcome):
            say(line)
        return outcome.status
    is_broken = evidence.missing_shards or (measured and outcome.failed)
    return BROKEN if is_broken else DONE


def _objections(outcome: gate.Outcome) -> Iterator[str]:
    if outcome.worse:
        worse = [f"the {key.replace('_', ' ')} of {name}" for name, key in outcome.worse]
        yield f"The gate fails because of {listed(worse, 3)}."
    if outcome.not_compared:
        yield f"The gate cannot pass, since it did not compare {listed(outcome.not_compared, 3)}."
    if outcome.unmeasured:
        missing = [f"the {key} of {name}" for name, key in outcome.unmeasured]
        yield f"The gate cannot pass, since it has no verdict on {listed(missing, 3)}."
    for limit in sorted(set(outcome.vague.values())):
        cases = [name for name, own in outcome.vague.items() if own == limit]
        yield f"A slowdown of {percent(limit)} was not ruled out in {listed(cases, 3)}."
