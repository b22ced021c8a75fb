"""`adbench ci issue`: one open GitHub issue, which holds the nights that found a slowdown."""

import hashlib
from functools import partial

from adbench.ci import culprits
from adbench.ci.github import GitHub, connect, retrying
from adbench.ci.nights import ROLES
from adbench.ci.publish import of_night, recent
from adbench.commands import DONE
from adbench.config import Config
from adbench.judge import gate
from adbench.report.build import build
from adbench.report.render.markdown import LIMIT, code
from adbench.results.store import Store
from adbench.system.console import say

MARKER = "<!-- adbench nightly -->"
_NIGHT = "<!-- night "
_TITLE = "The nightly benchmarks found a slowdown"
_MOST_ROWS, _MOST_BYTES = 10, LIMIT // 2


def issue(config: Config, night: str, repository: str, api: str) -> int:
    """A quiet night changes nothing: it is compared with the slow commit, so it proves no fix."""
    github, comparisons = connect(api, repository), recent(Store.of(config), night)
    lines, rules = [], gate.Rules(config.gate)
    for role in ("previous", "environment"):  # the pinned baseline would repeat itself every night
        report = (found := of_night(comparisons, night, role)) and build(found)
        changed = [row for section in report.sections for row in section.changed] if report else []
        rows = [r for r in changed if gate.worse(r.change, rules) and not r.change.accepted]
        if report and rows:
            lines += [
                f"## {code(report.current.label)} against {ROLES[role]}",
                "",
                report.conclusion,
                "",
            ]
            lines += [
                f"- {code(r.cells[0])}: {r.cells[-2]}, {r.cells[-1]}" for r in rows[:_MOST_ROWS]
            ]
    if not lines:
        say("Nothing got slower, so the issue stays as it is.")
        return DONE
    news = "\n".join([*lines, "", culprits.told(comparisons, night)])
    news = news.encode()[:_MOST_BYTES].decode(errors="ignore")
    stamp = f"{_NIGHT}{hashlib.sha256(night.encode()).hexdigest()[:12]} -->"
    say(retrying(partial(_post, github, f"/repos/{repository}/issues", stamp, news)))
    return DONE


def _post(github: GitHub, path: str, stamp: str, news: str) -> str:
    """Safe to repeat. Editing an issue tells nobody, so each night also gets a comment."""
    found = [
        i for i in github.written_by_us(f"{path}?state=open", MARKER) if "pull_request" not in i
    ]
    if not found:
        github.request("POST", path, {"title": _TITLE, "body": f"{MARKER}\n{stamp}\n{news}"})
        return "Opened an issue."
    path, body = f"{path}/{int(found[0]['number'])}", found[0]["body"]
    if stamp not in body and not github.written_by_us(f"{path}/comments", stamp):
        github.request("POST", f"{path}/comments", {"body": f"{stamp}\n{news}"})
    older = [_NIGHT + part for part in body.split(_NIGHT)[1:]]
    parts = [f"{MARKER}\n", f"{stamp}\n{news}\n", *(p for p in older if not p.startswith(stamp))]
    while len("".join(parts).encode()) > LIMIT:
        parts.pop()
    github.request("PATCH", path, {"body": "".join(parts)})
    return f"Updated issue {found[0]['number']}."
