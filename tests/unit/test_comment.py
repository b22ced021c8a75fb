"""`adbench ci comment`, against a local stand-in for GitHub's REST API."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from support import adbench, comparison_of

from adbench.ci import github
from adbench.ci.comment import MARKER
from adbench.results.store import Store

HEAD, BOT = "b" * 40, {"login": "github-actions[bot]"}


class Handler(BaseHTTPRequestHandler):
    def respond(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def serve(self):
        state, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.headers["Authorization"] != "Bearer secret":
            return self.respond(401, {"message": "Bad credentials"})
        if url.path == "/user":
            return self.respond(403, {"message": "Resource not accessible by integration"})
        if self.command == "GET":
            # As on GitHub, later pages are addressed by the repository's id.
            path = url.path.replace("/repos/o/r/", "/repositories/1/")
            items = {
                "/repositories/1/pulls": state.pulls,
                "/repositories/1/issues/7/comments": state.comments,
                "/repositories/1/issues": state.issues,
            }.get(path)
            if items is None:
                return self.respond(404, {"message": "Not Found"})
            query = parse_qs(url.query)
            size, page = (
                min(100, int(query.get("per_page", [30])[0])),
                int(query.get("page", [1])[0]),
            )
            link = f'<{state.url}{path}?per_page={size}&page={page + 1}>; rel="next"'
            return self.respond(
                200,
                items[(page - 1) * size : page * size],
                {"Link": link} if page * size < len(items) else {},
            )
        status, headers, arrives = state.faults.pop(0) if state.faults else (0, {}, True)
        if len(body["body"]) > 65536:
            return self.respond(422, {"message": "Validation Failed"})
        if url.path == "/repos/o/r/issues":
            state.issues.append({"number": 7, "user": state.bot, **body})
        elif url.path == "/repos/o/r/issues/7":
            state.issues[-1].update(body)
        elif arrives and self.command == "POST":
            assert url.path == "/repos/o/r/issues/7/comments"
            state.comments.append({"id": len(state.comments), "user": state.bot, **body})
        elif arrives:
            state.comments[
                int(re.fullmatch(r"/repos/o/r/issues/comments/(\d+)", url.path)[1])
            ].update(body)
        return self.respond(
            status or (201 if self.command == "POST" else 200), {"message": state.message}, headers
        )

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *details):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    state = HTTPServer(("127.0.0.1", 0), Handler)
    state.url, state.faults, state.waits = f"http://127.0.0.1:{state.server_port}", [], []
    state.bot, state.message, state.issues = BOT, "as planned", []
    state.pulls = [{"number": 100 + n, "head": {"sha": str(n)}} for n in range(150)] + [
        {"number": 7, "head": {"sha": HEAD}}
    ]
    state.comments = [
        {"id": n, "user": {"login": "someone"}, "body": f"{MARKER} quoted"} for n in range(230)
    ]
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(github.time, "sleep", state.waits.append)
    Store(tmp_path / "artifact").save_comparison(comparison_of({"x": 2}))
    threading.Thread(target=state.serve_forever, args=[0.01], daemon=True).start()
    yield state
    state.shutdown()
    state.server_close()


def comment(server, repository="o/r", commit=HEAD):
    return adbench(
        "ci",
        "comment",
        "artifact",
        "--commit",
        commit,
        "--repository",
        repository,
        "--api",
        server.url,
    )


def ours(server):
    return [item["body"] for item in server.comments if item["user"] == server.bot]


def test_one_comment_is_posted_and_then_updated_in_place(server, tmp_path):
    assert comment(server).status == 0
    assert ["1 case got slower" in body for body in ours(server)] == [True]
    Store(tmp_path / "artifact").save_comparison(
        comparison_of({f"case {n}" * 9: 1 for n in range(999)}, selection="later")
    )
    assert comment(server).status == 0
    assert ["Nothing got slower" in body for body in ours(server)] == [True]
    assert {item["body"] for item in server.comments[:230]} == {f"{MARKER} quoted"}


def test_a_post_that_arrived_despite_an_error_is_not_repeated(server):
    server.faults = [(502, {}, True)]
    assert (comment(server).status, len(ours(server))) == (0, 1)


def test_a_rate_limit_is_waited_out(server):
    server.faults = [(403, {"Retry-After": "30"}, False)]
    assert (comment(server).status, len(ours(server)), server.waits) == (0, 1, [30])


def test_a_pull_request_that_has_moved_on_gets_no_stale_comment(server):
    server.pulls[-1]["head"]["sha"] = "c" * 40
    assert (comment(server).status, ours(server)) == (0, [])


def test_a_comparison_of_another_commit_is_not_posted(server):
    server.pulls[-1]["head"]["sha"] = "c" * 40
    assert comment(server, commit="c" * 40).refused("bbbbbbbb", "cccccccc")
    assert ours(server) == []


def test_a_secondary_rate_limit_that_names_no_time_is_waited_out_ever_longer(server):
    server.message, server.faults = (
        "You have exceeded a secondary rate limit",
        [(403, {}, False)] * 2,
    )
    assert (comment(server).status, len(ours(server)), server.waits) == (0, 1, [60, 120])


def test_an_app_finds_its_own_comment(server):
    server.bot = {"login": "our-app[bot]"}
    assert [comment(server).status for _ in range(2)] == [0, 0]
    assert len(ours(server)) == 1


def test_one_issue_gains_each_night_that_found_a_slowdown_once(server, project):
    for night, ratio in [("1", 1), ("2", 3.5), ("3", 1), ("4", 5.5), ("4", 5.5)]:
        measured = comparison_of({"x": ratio}, selection=f"night {night} previous k")
        Store(project.root / "results").save_comparison(measured)
        flags = ("--night", night, "--repository", "o/r", "--api", server.url)
        assert project.adbench("ci", "issue", *flags).status == 0
    (issue,) = server.issues
    assert re.findall(r"`x`: (\d)", issue["body"]) == ["5", "3"]
    assert [re.findall(r"`x`: (\d)", body) for body in ours(server)] == [["5"]]


def test_refusals_name_their_cause_and_fix(server, monkeypatch):
    assert comment(server, repository="o/other").refused("404", "repository's name")
    server.faults = [(403, {}, False)]
    assert comment(server).refused("403", "pull-requests: write")
    server.faults = [(500, {}, False)] * 9
    assert comment(server).refused("500", "try again later")
    monkeypatch.setenv("GITHUB_TOKEN", "wrong")
    assert comment(server).refused("401", "Bad credentials", "GITHUB_TOKEN")
    monkeypatch.delenv("GITHUB_TOKEN")
    assert comment(server).refused("GITHUB_TOKEN is not set")
