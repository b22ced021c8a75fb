"""`adbench ci comment`: one comment on a pull request, updated in place.

The comparison comes from a job that ran the pull request's code, so it is only data: it is rendered
again here, and has no say in which pull request gets the comment.
"""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from adbench.commands import DONE
from adbench.console import say
from adbench.errors import UserError
from adbench.github import GitHub, retrying
from adbench.report import evidence
from adbench.report.build import build
from adbench.report.render import render
from adbench.results.store import Store

MARKER = "<!-- adbench -->"


def comment(results: Path, commit: str, repository: str, api: str) -> int:
    token = os.environ.get("GITHUB_TOKEN")
    if not token:
        raise UserError("GITHUB_TOKEN is not set: give the job a token with pull-requests: write")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UserError(f"--repository must be OWNER/NAME, not {repository!r}")
    store = Store(results)
    comparisons = store.comparisons()
    if not comparisons:
        cause = " ".join(store.warnings) or "See why the measuring job failed."
        raise UserError(f"there is no comparison in {results}. {cause}")
    shards = [c for c in comparisons if c.selection == comparisons[-1].selection]
    found = replace(
        evidence.from_comparisons(shards), missing_shards=evidence.missing_shards(shards)
    )
    body = f"{MARKER}\n{render(build(found), 'markdown')}"

    github, base = GitHub(api, token), f"/repos/{repository}"
    pulls = retrying(lambda: list(github.pages(f"{base}/pulls?state=open")))
    numbers = [int(pull["number"]) for pull in pulls if pull["head"]["sha"] == commit]
    if not numbers:
        say(f"No open pull request is at {commit[:8]} any more, so nothing is posted.")
    for number in numbers:
        # Retried as a whole: a post that seemed to fail may have arrived.
        say(retrying(partial(_post, github, base, number, body)))
    return DONE


def _post(github: GitHub, base: str, number: int, body: str) -> str:
    login = github.login()
    for earlier in github.pages(f"{base}/issues/{number}/comments"):
        if (earlier.get("body") or "").startswith(MARKER) and (earlier.get("user") or {}).get(
            "login"
        ) == login:
            github.request("PATCH", f"{base}/issues/comments/{int(earlier['id'])}", {"body": body})
            return f"Updated the comment on pull request {number}."
    github.request("POST", f"{base}/issues/{number}/comments", {"body": body})
    return f"Commented on pull request {number}."
