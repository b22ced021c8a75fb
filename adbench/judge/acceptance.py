"""Intended changes, which a `Benchmark-accept:` line of a commit lets through the gate."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from adbench import names
from adbench.git import Repo
from adbench.judge.verdicts import Change

# Anywhere in the message, since squashing a branch moves its trailers out of the last paragraph.
_TRAILER = re.compile(r"^Benchmark-accept[ \t]*:(.*)$", re.IGNORECASE | re.MULTILINE)


def patterns(message: str) -> list[str]:
    found = (text.strip() for text in _TRAILER.findall(message))
    return list(filter(None, (re.sub(r"""^(["'`])(.*)\1$""", r"\2", text) for text in found)))


def between(repo: Repo, base: str, head: str, cases: Sequence[str]) -> dict[str, str]:
    """The cases accepted after the base, each with the last first-parent commit that did so."""
    return {name: commit for commit, name in each(repo, base, head, cases)}


def each(repo: Repo, base: str, head: str, cases: Sequence[str]) -> list[tuple[str, str]]:
    """Every such commit with every case that it accepts, oldest first."""
    return [
        (commit, name)
        for commit, message in repo.messages(base, head, "Benchmark-accept")
        for pattern in patterns(message)
        for name in names.matching(pattern, cases)
    ]


def applied(rows: Sequence[Change], accepted: Iterable[str]) -> list[Change]:
    """A case that failed, or was not compared, is never accepted."""
    chosen = set(accepted)
    return [replace(r, accepted=True) if r.name in chosen and r.compared else r for r in rows]
