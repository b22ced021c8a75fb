"""`adbench bisect --package`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version as Release

from adbench import judge
from adbench.commands import DONE
from adbench.commands.binary_search import search
from adbench.commands.bisect import clearest, with_interval
from adbench.commands.pipeline import measure
from adbench.commands.plan import Plan
from adbench.commands.sides import suites_for
from adbench.config import Config
from adbench.engine.selection import choose
from adbench.engine.session import session
from adbench.judge import Change
from adbench.model.errors import UserError
from adbench.model.results import Comparison
from adbench.report import numbers, why
from adbench.report.render.markdown import code, text
from adbench.sources import excerpt
from adbench.system.console import as_pattern, printable, say
from adbench.versions.index import Installer, NotInstallable
from adbench.versions.pins import Pin
from adbench.versions.workspace import Version, workspace


def bisect_package(config: Config, package: str, good: str, bad: str, plan: Plan) -> int:
    name = _checked(package, good, bad, plan)
    plan = replace(plan, keep=False, attributes=False, explain="none")
    with (
        workspace(config, plan.selection.existing) as space,
        session(space.scratch, plan.jobs) as running,
    ):
        current = Version(space.repo.commit("HEAD"), space.working.is_dirty)

        def under(release: str) -> Version:
            return space.with_requested(current, [Pin(name, release)])

        def compared(one: str, other: str, names: Sequence[str], plan: Plan = plan) -> Comparison:
            return measure(space, running, (under(one), under(other)), plan, chosen.only(names))

        setup = space.setup(under(bad), suites_for(space, current, plan))
        chosen = choose(setup, plan.selection)
        whole = judge.comparison(compared(good, bad, [case.name for case in chosen.cases]))
        if (case := clearest(whole)) is None:
            seen = (
                f"{c.name}: {c.verdict}, {c.reason or numbers.ratio(c.ratio)}" for c in whole[:3]
            )
            raise UserError(
                f"no selected case is slower on {name} {bad} than on {good} ({'; '.join(seen)}): "
                "choose other releases or cases"
            )
        index = Installer(current.python, space.repo.root / config.repo_subdir)
        oldest = space.dependencies(current).with_source(Pin(name, good))
        try:
            releases, found = [good, *index.releases(oldest, bad), bad], {bad: case}
        except NotInstallable as error:
            fix = "check your package index"
            raise UserError(f"the releases of {name} cannot be listed ({error}): {fix}") from None
        say(f"Following {case.name} through {len(releases) - 1} releases of {name}.")

        def is_slow(place: int) -> bool | None:
            try:
                (change,) = judge.comparison(compared(good, releases[place], [case.name]))
            except UserError as error:
                change = Change(case.name, case.unit, "failed", reason=str(error))
            found[releases[place]] = change
            say(f"{name} {releases[place]}: {_outcome(change)}")
            return change.ratio > math.sqrt(case.ratio or 1) if change.ratio else None

        fast, slow = search(len(releases), is_slow)
        last = compared(
            releases[fast], releases[slow], [case.name], replace(plan, explain="changed")
        )
        source = list(excerpt.of(next(c for c in chosen.cases if c.name == case.name), setup))
        print(f"First slow release: {name}=={releases[slow]}")
        if untried := releases[fast + 1 : slow]:
            print(f"It may instead be one that could not be measured: {', '.join(untried)}.")
        print("\nThe rest is a report to paste into an issue.\n")
        steps = {release: found[release] for release in releases if release in found}
        print("\n".join(_report(name, (good, releases[fast], releases[slow]), last, steps, source)))
        return DONE


def _checked(package: str, good: str, bad: str, plan: Plan) -> str:
    try:
        name, is_in_order = canonicalize_name(package, validate=True), Release(good) < Release(bad)
    except ValueError as error:
        raise UserError(f"{error}: write it as `--package jax 0.4.28 0.4.38`") from None
    if not is_in_order:
        raise UserError(f"{good} is not before {bad}: give the older, faster release first")
    if plan.selection.existing.tests:
        raise UserError(
            "--tests times only changed functions, and the code is the same for every release: "
            "give --stmt, --command or a benchmark"
        )
    return name


def _outcome(change: Change) -> str:
    return with_interval(change) if change.ratio else f"could not be measured: {change.reason}"


def _report(
    name: str,
    releases: tuple[str, str, str],
    last: Comparison,
    steps: Mapping[str, Change],
    source: Sequence[str],
) -> Iterator[str]:
    (good, fast, slow), (step,) = releases, judge.comparison(last)
    yield f"### Slowdown of {numbers.ratio(step.ratio)}x from {name} {fast} to {slow}\n"
    before, now = (numbers.quantity(v, step.unit) for v in (step.previous, step.current))
    yield (
        f"{code(step.name)} takes {before} on {fast} and {now} on {slow}. The ratio is "
        f"{with_interval(step)}, with a 95% confidence interval from {step.pairs} pairs of "
        "processes that ran alternately on the same cores."
    )
    if step.verdict != "slower":
        yield "That does not confirm it: the slowdown may be spread over several releases."
    yield f"\n| {name} | Time relative to {good} |\n| :-- | :-- |"
    yield from (f"| {release} | {text(_outcome(own))} |" for release, own in steps.items())
    if causes := why.sentences(step):
        yield "\nWhere the extra time goes:\n"
        yield from (f"- {code(line)}" for line in causes)
    if source:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "\n".join(source)))])
        yield from (f"\nThe benchmark:\n\n{fence}python", *map(printable, source), fence)
    was, context = last.base.context, last.head.context
    facts = (
        f"{key} {value}" if was.get(key, value) == value else f"{key} {was[key]} and {value}"
        for key, value in context.items()
        if key not in ("method", "pinned", "dispatch")
    )
    yield f"\nEnvironment: {text(', '.join(facts))}.\n"
    yield f"Measured by {code(f'{last.command} -k {as_pattern(step.name)}')}."
