"""`adbench ci publish`: a night's reports, and asv's site for the whole history."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adbench import files
from adbench.ci import culprits
from adbench.ci.nights import ROLES, label
from adbench.commands import BROKEN, DONE, GATED, NOT_COMPARED
from adbench.commands.output import Output, present, shown
from adbench.config import Config
from adbench.console import say
from adbench.git import Repo
from adbench.model.results import Comparison, Run
from adbench.report import evidence
from adbench.report.evidence import Evidence
from adbench.results.store import Store


def publish(config: Config, night: str, out: Path, gate: bool) -> int:
    """Prints markdown, for the job summary."""
    store = Store.of(config)
    comparisons = store.comparisons()
    history = [c.head for c in comparisons if re.match(r"night .* previous ", c.selection)]
    statuses = []
    for role, against in ROLES.items():
        if (found := of_night(comparisons, night, role)) is None:
            continue
        found = replace(found, notes=[*found.notes, *store.warnings], history=lambda: history)
        folder = out if role == "previous" else out / role
        print(f"## Against {against}\n")
        # The first night has no base, and nothing that a gate could hold back.
        output = Output("markdown", folder, gate=gate and found.previous is not None, index=True)
        statuses.append(present(found, config, output, measured=True))
        print()
        if role == "previous":
            print(culprits.told(comparisons, night))
    if not statuses:
        say(f"adbench: every shard of night {night} is missing: see why the measuring jobs failed")
        return BROKEN
    statuses.append(_asv_site(config, history, out / "asv"))
    return max(statuses, key=[DONE, NOT_COMPARED, GATED, BROKEN].index)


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


def _asv_site(config: Config, history: Sequence[Run], target: Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "results"))
        for run in history:
            store.export(Comparison("", Run(), _by_hardware(run)))
        if not store.shelves:
            return DONE
        settings = {
            "version": 1,
            "project": config.project,
            "repo": str(Repo.of(config).root),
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
        return BROKEN
    say(f"Wrote asv's site in {shown(target)}")
    return DONE


def _by_hardware(run: Run) -> Run:
    """Hosted runners change hardware under one name. Each kind gets a line of its own."""
    context = run.context
    words = [run.machine["machine"], context.get("cpu", ""), context.get("gpu", "")]
    name = "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(words)))[:100]
    environment = re.sub(r"[^\w.-]", "_", run.environment)
    return replace(
        run, machine={"machine": name, "cpu": context.get("cpu", "")}, environment=environment
    )
