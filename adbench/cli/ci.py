"""The commands that the workflows are made of. All of them run locally too."""

from pathlib import Path
from typing import Any

import click

from adbench import config
from adbench.cli import options

remote = click.option("--remote", default="origin", show_default=True)
branch = click.option(
    "--branch", default="adbench-results", show_default=True, help="The results branch."
)
night = click.option(
    "--night", required=True, envvar="GITHUB_RUN_ID", help="An id that one night's shards share."
)
repository = click.option(
    "--repository", required=True, envvar="GITHUB_REPOSITORY", help="OWNER/NAME"
)
api = click.option(
    "--api", default="https://api.github.com", envvar="GITHUB_API_URL", show_default=True
)


@click.group()
def ci() -> None:
    """Steps for nightly and pull-request jobs."""


@ci.command()
@remote
@branch
@options.config_file
def fetch(path: Path | None, remote: str, branch: str) -> int:
    """Copy the results branch's comparisons into results/."""
    from adbench.ci.branch import fetch

    return fetch(config.load(path), remote, branch)


@ci.command()
@remote
@branch
@options.config_file
def push(path: Path | None, remote: str, branch: str) -> int:
    """Add new comparisons to the results branch."""
    from adbench.ci.branch import push

    return push(config.load(path), remote, branch)


@ci.command()
@night
@options.selecting(existing=True)
@options.budget
@options.resume
@options.jobs
@click.option(
    "--bisect-budget",
    type=options.Parsed("time", lambda text: 0 if text == "0" else config.duration(text)),
    default="20m",
    show_default=True,
    help="Time for finding the commits behind slowdowns, or 0 for none.",
)
def nightly(
    settings: config.Config, selection: Any, night: str, budget: float | None, **given: Any
) -> int:
    """Pair each case with its last commit, the pinned baseline and its last libraries."""
    from adbench.ci.nightly import nightly

    return nightly(settings, selection, night, budget, **given)


@ci.command()
@night
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="site", show_default=True
)
@options.gate
@options.config_file
def publish(path: Path | None, night: str, out: Path, gate: bool) -> int:
    """Merge a night's shards into reports, and build asv's site beside them."""
    from adbench.ci.publish import publish

    return publish(config.load(path), night, out, gate)


@ci.command()
@click.argument("results", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--commit", required=True, help="The head of the pull request that was measured.")
@repository
@api
def comment(results: Path, commit: str, repository: str, api: str) -> int:
    """Post the comparison in RESULTS on its pull request, or update the earlier comment.

    The token is read from GITHUB_TOKEN.
    """
    from adbench.ci.comment import comment

    return comment(results, commit, repository, api)


@ci.command()
@night
@repository
@api
@options.config_file
def issue(path: Path | None, night: str, repository: str, api: str) -> int:
    """Add a night's slowdowns to one open GitHub issue.

    The token is read from GITHUB_TOKEN.
    """
    from adbench.ci.issue import issue

    return issue(config.load(path), night, repository, api)
