"""`adbench ci publish`: a night's reports, and asv's site for the whole history."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from adbench.ci import culprits
from adbench.ci.nights import CULPRIT, ROLES, has_role, label
from adbench.commands import BROKEN, DONE, GATED, NOT_COMPARED
from adbench.commands.output import Output, present
from adbench.config import Config
from adbench.model.results import Comparison, Figure, Run
from adbench.report import evidence
from adbench.report.build import build
from adbench.report.evidence import Evidence
from adbench.report.render import render
from adbench.report.timeline import Timeline
from adbench.results.formats.asv import case_name
from adbench.results.store import Shelf, Store
from adbench.system import files
from adbench.system.console import say, shown

_BARE = Figure()  # a year's figures share its empty tables
_PAGES = {
    "previous": "Last night",
    "baseline": "Against the pinned baseline",
    "environment": "Against the last night's libraries",
    "estimate": "Estimated GPU memory",
    "ranking": "Ranking of the backends",
    "asv": "Raw times, in asv's site",
}


def publish(config: Config, night: str, out: Path, gate: bool) -> int:
    """Prints markdown, for the job summary."""
    store, repo = Store.of(config), config.repository()
    comparisons = recent(store, night)
    pages = {role: found for role in ROLES if (found := of_night(comparisons, night, role))}
    if not pages:
        say(f"adbench: every shard of night {night} is missing: see why the measuring jobs failed")
        return BROKEN
    current = next(iter(pages.values())).current
    timeline = Timeline(repo, current) if repo.has(current.commit) else None
    raw, rankings = _read_history(store, timeline)
    folders = {role: out if role == "previous" else out / role for role in pages}
    folders |= {"ranking": out / "ranking"} if rankings else {}
    statuses = [DONE]
    if raw and (site := _asv_site(config, raw, out / "asv")):
        folders["asv"] = site
    elif raw:
        statuses.append(BROKEN)

    def linked(found: Evidence, page: str) -> Evidence:
        others = {_PAGES[key]: folder for key, folder in folders.items() if key != page}
        paths = {t: os.path.relpath(f / "index.html", folders[page]) for t, f in others.items()}
        return replace(found, links=paths)

    for role, found in pages.items():
        found = replace(linked(found, role), notes=[*found.notes, *store.warnings])
        if role == "previous":
            found = replace(found, timeline=lambda: timeline, is_nightly=True)
        print(f"## Against {ROLES[role]}\n")
        # The first night has no base, and nothing that a gate could hold back.
        is_gated = gate and found.previous is not None
        # Nor has a project that uses no torch, whose estimates are all skipped.
        is_gated &= role != "estimate" or any(row.current for row in found.changes)
        output = Output("markdown", folders[role], gate=is_gated, index=True)
        statuses.append(present(found, config, output, measured=True))
        print()
        if role == "previous":
            print(culprits.told(comparisons, night))
    if rankings:
        ranked = linked(evidence.from_comparisons(rankings), "ranking")
        files.write_own(folders["ranking"] / "index.html", render(build(ranked), "html"))
    return max(statuses, key=[DONE, NOT_COMPARED, GATED, BROKEN].index)


def recent(store: Store, night: str) -> list[Comparison]:
    """This night's comparisons, and those that found any night's culprits."""

    def is_wanted(selection: str) -> bool:
        return selection.startswith(f"night {night} ") or has_role(selection, CULPRIT)

    return list(store.read([*store.comparison_files(), *store.estimate_files()], is_wanted))


def _read_history(store: Store, timeline: Timeline | None) -> tuple[list[Run], list[Comparison]]:
    """Fills the timeline. Returns each night's bare times, and the shards of the last ranking."""
    raw: dict[tuple[str, Shelf], Run] = {}
    rankings: list[Comparison] = []
    for each in store.read(store.comparison_files(), lambda s: not has_role(s, "baseline")):
        if each.against:
            key = each.selection, each.head.commit
            rankings = [*(r for r in rankings if (r.selection, r.head.commit) == key), each]
        elif timeline and each.selection.startswith("night "):
            timeline.add(each)
        if has_role(each.selection, "previous"):
            run = _by_hardware(each.head)
            figures = {
                sys.intern(name): replace(_BARE, value=f.value, status=f.status, **_identity(f))
                for name, f in run.figures.items()
                if case_name(repr(name)) and f.status != "skipped"
            }
            known = raw.get((run.commit, Shelf.of(run)), Run()).figures
            raw[run.commit, Shelf.of(run)] = replace(run, figures={**known, **figures})
    return [run for run in raw.values() if run.figures], rankings


def _identity(figure: Figure) -> dict[str, Any]:
    return {"version": sys.intern(figure.version), "benchmark": sys.intern(figure.benchmark)}


def of_night(comparisons: Sequence[Comparison], night: str, role: str) -> Evidence | None:
    shards = [each for each in comparisons if each.selection.startswith(label(night, role))]
    if not shards:
        return None
    found = evidence.from_comparisons(shards)
    if role == "environment":  # only cases that load a changed library have any to pair
        return found
    missing = evidence.missing_shards(shards)
    # A shard that was stopped between two of its bases has left only some of its rows.
    if not missing and len(found.changes) < sum({c.selection: c.family for c in shards}.values()):
        missing = ["with the remaining cases"]
    return replace(found, missing_shards=missing)


def _asv_site(config: Config, history: Sequence[Run], target: Path) -> Path | None:
    """Returns its folder, or None if asv has failed."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "results"))
        for run in history:
            store.save_run(run)
        settings = {
            "version": 1,
            "project": config.project,
            "repo": str(config.repository().root),
            "branches": ["HEAD"],
            "html_dir": str(Path(folder, "html")),  # which asv empties first
        }
        Path(folder, "asv.conf.json").write_text(json.dumps(settings))
        command = [sys.executable, "-m", "asv", "publish"]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        if not done.returncode:
            with files.explained(target := files.own_folder(target)):
                shutil.copytree(Path(folder, "html"), target, dirs_exist_ok=True)
    if done.returncode:
        say(f"adbench: `asv publish` failed: {(done.stdout + done.stderr).strip()[-300:]}")
        return None
    say(f"Wrote asv's site in {shown(target)}")
    return target


def _by_hardware(run: Run) -> Run:
    """Hosted runners change hardware under one name. Each kind gets a line of its own."""
    context = run.context
    words = [run.machine["machine"], context.get("cpu", ""), context.get("gpu", "")]
    name = "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(words)))[:100]
    environment = re.sub(r"[^\w.-]", "_", run.environment)
    return replace(
        run, machine={"machine": name, "cpu": context.get("cpu", "")}, environment=environment
    )
