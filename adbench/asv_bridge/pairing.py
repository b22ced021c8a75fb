"""Has `asv run` pair each commit with the previous one, before asv asks for its first sample.

asv measures one commit at a time, and tells an environment nothing of the others. So this module
wraps the three steps of its `run` command that know the commits, the flags and the benchmarks.
"""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from asv.benchmarks import Benchmarks
from asv.commands import run as run_command
from asv.console import log

from adbench.asv_bridge import handover, measuring
from adbench.asv_bridge.recording import RecordingResults, cases_of
from adbench.commands.pipeline import measure
from adbench.commands.plan import Plan
from adbench.engine.selection import Selection
from adbench.engine.servers.launcher import ProcessLauncher
from adbench.engine.session import Session
from adbench.model.errors import UserError
from adbench.model.redaction import without_secrets
from adbench.model.results import Comparison, Figure, Run
from adbench.results.archive import Archive
from adbench.results.store import Store
from adbench.versions.workspace import Version, Workspace


@dataclass
class _Command:
    """One `asv run` or `asv continuous`."""

    is_stored: bool = True
    given_pair: Sequence[str] = ()  # the head and the base of `asv continuous`
    commits: Sequence[str] = ()
    figures: dict[tuple[str, str], Mapping[str, Figure]] = field(default_factory=dict)

    def paired(self, env: Any, results: Any, names: Sequence[str]) -> Mapping[str, Figure]:
        """The figures of the commit that `env` holds. A case without one is measured alone."""
        commit, space = env.installed_commit_hash, env.workspace
        if (commit, env.name) not in self.figures:
            head = Version(space.repo.commit(self.given_pair[0] if self.given_pair else commit))
            machine = {key: value for key, value in results.params.items() if key != "python"}
            blank = replace(head.blank_run(), machine=machine, environment=env.name)
            base = self._base(space, blank)
            if base and (measured := _compared(env, base, head, blank, names)):
                if self.given_pair:
                    was = {name: f for name, f in measured.base.figures.items() if f.usable}
                    self.figures[base.commit.hash, env.name] = was
                self.figures[head.commit.hash, env.name] = measured.head.figures
        return self.figures.setdefault((commit, env.name), {})

    def _base(self, space: Workspace, head: Run) -> Version | None:
        """The nearest first-parent ancestor that has results or is in this run, or the parent."""
        if self.given_pair:
            return Version(space.repo.commit(self.given_pair[1]))
        stored = Archive(Store.of(space.config), space.repo).baseline(head)
        known = {*self.commits, stored and stored.commit}
        ancestors = space.repo.log(head.commit)[1:]
        nearest = [commit for commit in ancestors if commit.hash in known] or ancestors
        return Version(nearest[0]) if nearest else None


def install(can_pair: Callable[[Any], bool]) -> None:
    """`can_pair` is asked of an environment."""
    run, run_benchmarks, command = run_command.Run.run, run_command.run_benchmarks, _Command()

    def noting_flags(conf: Any, range_spec: Any = None, **flags: Any) -> Any:
        command.is_stored = not flags.get("dry_run")
        command.given_pair = range_spec if isinstance(range_spec, list) else ()
        return run(conf, range_spec, **flags)

    class NotingCommits(Benchmarks):
        @classmethod
        def discover(cls, conf: Any, repo: Any, envs: Any, commits: Any, **flags: Any) -> Any:
            command.commits = commits
            return Benchmarks.discover(conf, repo, envs, commits, **flags)

    def pairing_first(benchmarks: Any, env: Any, results: Any, **flags: Any) -> Any:
        names = [
            case
            for name, benchmark in benchmarks.items()
            for index, case in enumerate(cases_of(benchmark))
            if index in benchmarks.benchmark_selection[name]
        ]
        is_wanted = names and command.is_stored and not flags.get("quick") and can_pair(env)
        # With --set-commit-hash, the results are filed under a commit that was not measured.
        is_wanted = is_wanted and results.commit_hash == env.installed_commit_hash
        with measuring.answering(command.paired(env, results, names) if is_wanted else {}):
            return run_benchmarks(benchmarks, env, results=results, **flags)

    run_command.Run.run = staticmethod(noting_flags)
    run_command.Benchmarks, run_command.run_benchmarks = NotingCommits, pairing_first


def _compared(
    env: Any, base: Version, head: Version, blank: Run, names: Sequence[str]
) -> Comparison | None:
    """Stored under asv's names for the machine and the environment, which `blank` has."""
    space, variables = env.workspace, env.env_vars
    present = Version(space.repo.commit("HEAD"), dirty=True)
    plan = Plan(
        Selection(names, handover.matrix()),
        space.config.thresholds,
        # asv runs the working tree's benchmarks, whatever the commit.
        benchmarks_from="." if space.benchmarks_differ(head, present) else None,
        keep=False,
    )
    log.flush()
    try:
        with ProcessLauncher(inherited={**os.environ, **variables}) as launcher:
            measured = measure(space, Session(launcher, space.scratch), (base, head), plan)
    except UserError as error:
        log.warning(f"{head} is measured alone, as it cannot be paired with {base}: {error}")
        return None

    def filed(side: Run) -> Run:
        figures = {name: replace(f, comparison=measured.id) for name, f in side.figures.items()}
        return replace(side, figures=figures, machine=blank.machine, environment=blank.environment)

    assignments = "".join(f"{key}={shlex.quote(value)} " for key, value in variables.items())
    measured = replace(
        measured,
        base=filed(measured.base),
        head=replace(filed(measured.head), not_installed=RecordingResults.not_installed),
        command=without_secrets(assignments) + measured.command,
    )
    store = Store.of(space.config)
    store.save_comparison(measured)
    store.export(measured)
    return measured
