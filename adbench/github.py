"""The little of GitHub's REST API that a comment needs."""

import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, TypeVar

from adbench.errors import UserError

_T = TypeVar("_T")
_ATTEMPTS, _LONGEST_WAIT = 4, 120
_FIXES = {
    401: "check GITHUB_TOKEN",
    403: "give the job pull-requests: write",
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

    def login(self) -> str:
        try:
            return self.request("GET", "/user")[0]["login"]
        except Refused as refusal:
            if refusal.status != 403 or refusal.wait is not None:
                raise
            return "github-actions[bot]"  # a workflow's token is nobody's, and may not ask


def retrying(action: Callable[[], _T]) -> _T:
    for attempt in range(_ATTEMPTS - 1):
        try:
            return action()
        except Refused as refusal:
            if refusal.wait is None or refusal.wait > _LONGEST_WAIT:
                raise
            time.sleep(max(refusal.wait, 2**attempt))
    return action()


def _refusal(error: urllib.error.HTTPError, what: str) -> Refused:
    message, wait = error.reason, 1.0 if error.code >= 500 else None
    with suppress(ValueError, KeyError, TypeError, OSError):
        message = json.load(error)["message"]
    with suppress(ValueError, TypeError):
        if "Retry-After" in error.headers:
            wait = float(error.headers["Retry-After"])
        elif error.headers["X-RateLimit-Remaining"] == "0":
            wait = float(error.headers["X-RateLimit-Reset"]) - time.time()
    fix = "try again later" if wait is not None else _FIXES.get(error.code, "see GitHub's message")
    return Refused(f"GitHub answered {error.code} to {what} ({message}): {fix}", error.code, wait)
