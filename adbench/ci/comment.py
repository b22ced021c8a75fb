"""`adbench ci comment`: one comment on a pull request, updated in place.

The comparison comes from a job that ran the pull request's code, so it is only data: it is rendered
again here, and has no say in which pull request gets the comment.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from adbench.ci.github import GitHub, Refused, connect, retrying
from adbench.commands import DONE
from adbench.model.errors import UserError
from adbench.report import evidence
from adbench.report.build import build
from adbench.report.render import render
from adbench.results.store import Store
from adbench.system.console import say

MARKER = "<!-- adbench -->"


def comment(results: Path, commit: str, repository: str, api: str) -> int:
    github, base = connect(api, repository), f"/repos/{repository}"
    store = Store(results)
    comparisons = store.comparisons()
    if not comparisons:
        cause = " ".join(store.warnings) or "See why the measuring job failed."
        raise UserError(f"there is no comparison in {results}. {cause}")
    latest = comparisons[-1].head.commit
    comparisons = [c for c in comparisons if c.head.commit == commit and not c.head.dirty]
    if not comparisons:
        raise UserError(
            f"the comparison in {results} is of {latest[:8] or 'no commit'}, not of "
            f"{commit[:8]} as committed: give the results of that commit"
        )
    shards = [c for c in comparisons if c.selection == comparisons[-1].selection]
    found = replace(
        evidence.from_comparisons(shards), missing_shards=evidence.missing_shards(shards)
    )
    body = f"{MARKER}\n{render(build(found), 'markdown')}"

    pulls = retrying(lambda: list(github.pages(f"{base}/pulls?state=open")))
    numbers = [int(pull["number"]) for pull in pulls if pull["head"]["sha"] == commit]
    if not numbers:
        say(f"No open pull request is at {commit[:8]} any more, so nothing is posted.")
    for number in numbers:
        # Retried as a whole: a post that seemed to fail may have arrived.
        say(retrying(partial(_post, github, base, number, body)))
    return DONE


def _post(github: GitHub, base: str, number: int, body: str) -> str:
    for earlier in github.written_by_us(f"{base}/issues/{number}/comments", MARKER):
        try:
            github.request("PATCH", f"{base}/issues/comments/{int(earlier['id'])}", {"body": body})
        except Refused as refusal:
            if refusal.status not in (403, 404) or refusal.wait is not None:
                raise
        else:  # otherwise it was another app's, or has been deleted
            return f"Updated the comment on pull request {number}."
    github.request("POST", f"{base}/issues/{number}/comments", {"body": body})
    return f"Commented on pull request {number}."
