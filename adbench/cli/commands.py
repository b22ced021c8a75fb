"""The commands and their arguments."""

from pathlib import Path
from typing import Any

import click

from adbench import config
from adbench.cli import options
from adbench.cli.ci import ci
from adbench.commands import DONE, NOT_COMPARED
from adbench.system.console import say


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="adbench-layers", prog_name="adbench")
def adbench() -> None:
    """Continuous benchmarks for torch and JAX models.

    Exit status: 0 done; 1 a slowdown or changed answer, with --gate; 2 wrong usage or input;
    3 a case failed or a shard is missing; 4 a case was not compared, with --gate, or a slowdown
    was not ruled out; 130 interrupted.
    """


adbench.add_command(ci)


@adbench.command("list")
@click.argument("base", required=False)
@click.argument("head", required=False)
@options.selecting(existing=True)
@click.option("--affected", is_flag=True, help="Only those that the change from BASE can reach.")
def list_(settings: config.Config, selection: Any, affected: bool, **revisions: Any) -> int:
    """Print the selected case names."""
    from adbench.commands.listing import list_affected, list_calls, list_cases

    if selection.existing.tests:
        return list_calls(settings, selection, **revisions)
    if affected:
        return list_affected(settings, selection, **revisions)
    if revisions["base"]:
        raise click.UsageError("a revision needs --affected, and a pattern needs -k")
    return list_cases(settings, selection)


@adbench.command()
@options.selecting()
@options.resume
@options.cold
@options.jobs
@options.reporting
def run(settings: config.Config, selection: Any, output: Any, **given: Any) -> int:
    """Measure HEAD into results/."""
    from adbench.commands.run import run

    return run(settings, selection, output, **given)


@adbench.command()
@click.argument("base", required=False)
@click.argument("head", required=False)
@options.selecting(existing=True)
@options.benchmarks_from
@options.threshold
@options.budget
@options.gate
@options.rule_out
@click.option(
    "--affected/--no-affected", default=None, help="Time only the cases that the change can reach."
)
@options.resume
@options.jobs
@click.option("--base-python", metavar="PYTHON", help="Run the base in this environment.")
@click.option("--head-python", metavar="PYTHON", help="Run the head in this environment.")
@options.pins("base")
@options.pins("head")
@options.no_pins
@options.cold
@click.option(
    "--cold-pairs",
    type=click.IntRange(1),
    help="Starts with empty caches for each side. A verdict needs 3.",
)
@options.explain
@click.option("--watch", is_flag=True, help="Report again after each save, until interrupted.")
@options.reporting
def compare(settings: config.Config, selection: Any, output: Any, **given: Any) -> int:
    """Measure two versions side by side, and report.

    With no arguments, compares uncommitted changes with HEAD, or a clean HEAD with its parent.
    HEAD defaults to the working tree. `main...` means the merge base with main.
    """
    from adbench.commands.compare import Asked, compare
    from adbench.commands.plan import Plan, deadline
    from adbench.commands.sides import OutOfBudget
    from adbench.engine.selection import NotInstalled

    plan = Plan(
        selection,
        settings.thresholds.with_default(given["threshold"]),
        deadline(given["budget"]),
        given["resume"],
        given["cold_pairs"] or int(given["cold"]),
        jobs=given["jobs"],
        explain="changed" if given["explain"] is None else "all" if given["explain"] else "none",
        rule_out=output.rule_out,
        benchmarks_from=given["benchmarks_from"],
        affected=settings.affected if given["affected"] is None else given["affected"],
        pins=not given["no_pins"],
        shows_rows=True,
    )
    asked = Asked(
        (given["base"], given["head"]),
        (given["base_python"], given["head_python"]),
        (given["base_with"], given["head_with"]),
    )
    if given["watch"]:
        from adbench.commands.watch import watch

        return watch(settings, asked, plan, output, given["budget"])
    try:
        return compare(settings, asked, plan, output)
    except (NotInstalled, OutOfBudget) as error:
        if not output.gate:
            raise
        say(f"adbench: {error}")
        return NOT_COMPARED


@adbench.command()
@options.selecting(existing=True)
@options.budget
@options.reporting
def profile(settings: config.Config, selection: Any, output: Any, budget: float | None) -> int:
    """Show where the working tree's time and memory go, by layer, line and operator."""
    from adbench.commands.plan import Plan, deadline
    from adbench.commands.profile import profile

    return profile(settings, Plan(selection, settings.thresholds, deadline(budget)), output)


@adbench.command()
@options.selecting()
@options.against
@options.threshold
@options.budget
@options.resume
@options.jobs
@click.option("--cold/--no-cold", default=True, help="Time compiling too, with empty caches.")
@click.option("--explain", is_flag=True, help="Compare each case's operators with its baseline's.")
@click.option("--if-any", is_flag=True, help="Exit with 0 if there is nothing to rank.")
@options.reporting
def rank(settings: config.Config, selection: Any, output: Any, **given: Any) -> int:
    """Rank the working tree's backends, implementations, precisions and thread counts."""
    from adbench.commands.plan import Plan, deadline
    from adbench.commands.rank import rank
    from adbench.engine.selection import NoCases

    plan = Plan(
        selection,
        settings.thresholds.with_default(given["threshold"]),
        deadline(given["budget"]),
        given["resume"],
        cold_pairs=int(given["cold"]),
        jobs=given["jobs"],
        explain="all" if given["explain"] else "none",
    )
    try:
        return rank(settings, plan, given["against"], output)
    except NoCases as error:
        if not given["if_any"]:
            raise
        say(f"There is nothing to rank: {error}.")
        return DONE


@adbench.command()
@click.argument("base", required=False)
@click.argument("head", required=False)
@click.option(
    "--results", type=click.Path(path_type=Path), help="Another results folder, or a data.js."
)
@click.option("--machine", help="Whose results, where there are several machines'.")
@click.option("--environment", help="Which environment's results, where there are several.")
@options.threshold
@options.gate
@options.rule_out
@options.reporting
@options.config_file
def report(**given: Any) -> int:
    """Report from stored results.

    BASE and HEAD are revisions or result files: adbench's, asv's, pytest-benchmark's,
    CodSpeed's, github-action-benchmark's, pyperf's, Google Benchmark's, hyperfine's or
    BenchmarkTools.jl's.
    By default, HEAD is compared with its nearest ancestor with results.
    """
    from adbench.commands.report import report

    return report(**given)


@adbench.command()
@options.selecting()
@options.jobs
def check(settings: config.Config, selection: Any, jobs: int | None) -> int:
    """Check the outputs and gradients of the selected cases, without timing them."""
    from adbench.commands.check import check

    return check(settings, selection, jobs)


@adbench.command()
@click.option("--core", is_flag=True, help="Add the core suites: Dense, Conv and VGG16.")
@click.option("--ci", is_flag=True, help="Add GitHub Actions workflows.")
@click.option("--update", is_flag=True, help="Bring older workflows up to date, keeping edits.")
@click.option(
    "--source",
    default="",
    metavar="URL",
    help="The git repository or wheel that CI gets adbench from.",
)
def init(core: bool, ci: bool, update: bool, source: str) -> int:
    """Set up this git repository. Nothing is overwritten."""
    from adbench.commands.init import init

    return init(core, ci, update, source)


@adbench.command()
@click.argument("good")
@click.argument("bad")
@options.selecting(shards=False, existing=True)
@options.benchmarks_from
@options.threshold
@options.no_pins
@click.option("--package", metavar="NAME", help="GOOD and BAD are releases of this package.")
def bisect(settings: config.Config, selection: Any, good: str, bad: str, **given: Any) -> int:
    """Find the commit, or the release of a package, that slowed the selected cases."""
    from adbench.commands.bisect import bisect
    from adbench.commands.bisect_package import bisect_package
    from adbench.commands.plan import Plan

    thresholds = settings.thresholds.with_default(given["threshold"])
    plan = Plan(
        selection, thresholds, benchmarks_from=given["benchmarks_from"], pins=not given["no_pins"]
    )
    if given["package"] is None:
        return bisect(settings, good, bad, plan)
    if given["no_pins"]:
        raise click.UsageError("--package has to install releases, so leave out --no-pins")
    return bisect_package(settings, given["package"], good, bad, plan)


@adbench.command()
@click.option("--clear", is_flag=True, help="Empty it.")
def cache(clear: bool) -> None:
    """Show the cache of compiled code, builds, packages and traces."""
    from adbench.report.numbers import quantity
    from adbench.versions import cache

    if clear:
        cache.clear()
    print(f"{cache.root()}: {quantity(cache.size(), 'bytes')}")
