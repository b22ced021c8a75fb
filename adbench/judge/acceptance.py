"""Intended changes, which a `Benchmark-accept:` line of a commit lets through the gate."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from adbench.judge.verdicts import Change
from adbench.model import names
from adbench.system.git import Repo

# Anywhere in the message, since squashing a branch moves its trailers out of the last paragraph,
# and may indent them.
_TRAILER = re.compile(r"^[ \t]*Benchmark-accept[ \t]*:(.*)$", re.IGNORECASE | re.MULTILINE)
# What `git merge --squash` writes above each message that it takes in.
_SQUASHED = re.compile(r"^commit ([0-9a-f]{40,64})\n(?:\w+: .*\n)+", re.MULTILINE)
_REVERTED_HASH = re.compile(r"^\s*This reverts commit ([0-9a-f]{7,64})", re.MULTILINE)
_REVERTED_SUBJECT = re.compile(r'Revert "(.*)"')


class _Message(NamedTuple):
    commit: str
    written_as: str  # differs from `commit` for a message that was squashed into it
    text: str

    @property
    def subject(self) -> str:
        """Without the number that GitHub adds for a pull request."""
        return _without_number(self.text.strip().partition("\n")[0].strip())


def patterns(message: str) -> list[str]:
    found = (text.strip() for text in _TRAILER.findall(message))
    return list(filter(None, (re.sub(r"""^(["'`])(.*)\1$""", r"\2", text) for text in found)))


def between(repo: Repo, base: str, head: str, cases: Sequence[str]) -> dict[str, str]:
    """The cases accepted after the base, each with the last first-parent commit that did so."""
    return {name: commit for commit, name in each(repo, base, head, cases)}


def each(repo: Repo, base: str, head: str, cases: Sequence[str]) -> list[tuple[str, str]]:
    """Every such commit with every case that it accepts, oldest first. A commit that has been
    reverted accepts nothing."""
    if not repo.messages(base, head, "Benchmark-accept"):
        return []
    found = repo.messages(base, head, "Benchmark-accept", "This reverts commit", 'Revert "')
    messages = [part for commit, text in found for part in _parts(commit, text)]
    landing = cache(lambda commit: repo.landing(commit, base, head))
    return [
        (landing(message.commit), name)
        for message in _standing(repo, messages)
        for pattern in patterns(message.text)
        for name in names.matching(pattern, cases)
    ]


def applied(rows: Sequence[Change], accepted: Iterable[str]) -> list[Change]:
    """A case that failed, or was not compared, is never accepted."""
    chosen = set(accepted)
    return [replace(r, accepted=True) if r.name in chosen and r.compared else r for r in rows]


def _parts(commit: str, text: str) -> list[_Message]:
    """Oldest first."""
    own, *rest = _SQUASHED.split(text)
    squashed = [_Message(commit, *part) for part in zip(rest[::2], rest[1::2], strict=True)]
    return [*reversed(squashed), _Message(commit, commit, own)]


def _standing(repo: Repo, messages: Sequence[_Message]) -> list[_Message]:
    """Those that are not reverted. A revert that is itself reverted undoes nothing."""
    left, standing = list(messages), []
    while left:
        standing.append(last := left.pop())
        undone = _reverted_by(repo, last, left)
        left = [message for message in left if message not in undone]
    return standing[::-1]


def _reverted_by(repo: Repo, revert: _Message, earlier: Sequence[_Message]) -> list[_Message]:
    given = tuple(_REVERTED_HASH.findall(revert.text))
    known = [commit for commit in given if repo.has(commit)]
    undone = {each for commit in known for each in repo.brought_in(commit)}
    found = [m for m in earlier if m.commit in undone or m.written_as.startswith(given)]
    subject = _REVERTED_SUBJECT.fullmatch(revert.subject)
    if found or not subject or any(repo.is_ancestor(commit, revert.commit) for commit in known):
        return found
    # After a rebase the hash leads elsewhere, and GitHub's button gives none.
    same = [message for message in earlier if message.subject == _without_number(subject[1])]
    return same[-1:]


def _without_number(subject: str) -> str:
    return re.sub(r" \(#\d+\)$", "", subject)
