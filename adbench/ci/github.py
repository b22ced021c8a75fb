"""The little of GitHub's REST API that a comment and an issue need."""

import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, TypeVar

from adbench.model.errors import UserError

_T = TypeVar("_T")
_ATTEMPTS, _LONGEST_WAIT = 4, 240
_SECONDARY_WAIT = 60  # what GitHub asks for, where it names no time
_FIXES = {
    401: "check GITHUB_TOKEN",
    403: "give the job pull-requests: write for a comment, or issues: write for an issue",
    404: "check the repository's name and the token's access to it",
}


class Refused(UserError):
    def __init__(self, message: str, status: int = 0, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait = wait  # seconds until another try makes sense; None if it never will


@dataclass(frozen=True)
class GitHub:
    api: str
    token: str = field(repr=False)

    def request(self, method: str, path: str, body: Any = None) -> tuple[Any, str]:
        """The reply, and its Link header."""
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "adbench",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.api.rstrip("/") + path, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urllib.request.urlopen(request, timeout=60) as reply:
                return json.load(reply), reply.headers.get("Link", "")
        except urllib.error.HTTPError as error:
            raise _refusal(error, f"{method} {path}") from None
        except (OSError, HTTPException, ValueError) as error:
            raise Refused(
                f"{self.api} gave no usable answer ({error}): try again later", wait=1
            ) from None

    def pages(self, path: str) -> Iterator[Any]:
        path += f"{'&' if '?' in path else '?'}per_page=100"
        root = re.escape(self.api.rstrip("/"))  # the token follows no link to another host
        while path:
            items, links = self.request("GET", path)
            yield from items
            following = re.search(rf'<{root}(/[^>]*)>; rel="next"', links)
            path = following[1] if following else ""

    def written_by_us(self, path: str, marker: str) -> list[Any]:
        """The comments or issues that begin with the marker, and that this token may have made."""
        login = None
        try:
            login = self.request("GET", "/user")[0]["login"]
        except Refused as refusal:  # a workflow's or an app's token may not ask whose it is
            if refusal.status != 403 or refusal.wait is not None:
                raise

        def is_ours(item: Any) -> bool:
            author = (item.get("user") or {}).get("login", "")
            ours = author == login if login else author.endswith("[bot]")
            return ours and (item.get("body") or "").startswith(marker)

        return list(filter(is_ours, self.pages(path)))


def connect(api: str, repository: str) -> GitHub:
    token = os.environ.get("GITHUB_TOKEN")
    if not token:
        raise UserError("GITHUB_TOKEN is not set: give the job a token that may write")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UserError(f"--repository must be OWNER/NAME, not {repository!r}")
    return GitHub(api, token)


def retrying(action: Callable[[], _T]) -> _T:
    for attempt in range(_ATTEMPTS - 1):
        try:
            return action()
        except Refused as refusal:
            if refusal.wait is None or refusal.wait > _LONGEST_WAIT:
                raise
            backoff = _SECONDARY_WAIT if refusal.wait == _SECONDARY_WAIT else 1
            time.sleep(max(refusal.wait, backoff * 2**attempt))
    return action()


def _refusal(error: urllib.error.HTTPError, what: str) -> Refused:
    message, wait = error.reason, 1.0 if error.code >= 500 else None
    with suppress(ValueError, KeyError, TypeError, OSError):
        message = json.load(error)["message"]
    if error.code == 429 or re.search("secondary rate limit|abuse", str(message), re.IGNORECASE):
        wait = _SECONDARY_WAIT
    with suppress(ValueError, TypeError):
        if "Retry-After" in error.headers:
            wait = float(error.headers["Retry-After"])
        elif error.headers["X-RateLimit-Remaining"] == "0":
            wait = float(error.headers["X-RateLimit-Reset"]) - time.time()
    fix = "try again later" if wait is not None else _FIXES.get(error.code, "see GitHub's message")
    return Refused(f"GitHub answered {error.code} to {what} ({message}): {fix}", error.code, wait)
