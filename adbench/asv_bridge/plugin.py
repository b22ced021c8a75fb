"""Loaded into asv's main process: an environment type, a machine record and richer results."""

import atexit
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from asv import util
from asv.commands import run as run_command
from asv.console import log
from asv.environment import Environment, EnvironmentUnavailable
from asv.machine import Machine, MachineCollection

from adbench import config
from adbench.asv_bridge import handover, measuring, pairing
from adbench.asv_bridge.recording import RecordingResults
from adbench.engine.selection import NoCases, Selection, choose
from adbench.model.errors import UserError
from adbench.model.specs import Setup
from adbench.system import machine
from adbench.versions.workspace import Version, Workspace, in_place, workspace

_cleanup = ExitStack()


def install() -> None:
    atexit.register(_cleanup.close)
    described = machine.describe()
    Machine.hardcoded_machine_name = described["machine"]
    MachineCollection.save(described["machine"], described)  # or asv would ask
    run_command.Results = RecordingResults
    pairing.install(lambda env: isinstance(env, CurrentEnvironment) and env.workspace.config.pair)
    mailbox = _cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="adbench-"))  # noqa: SIM115
    os.environ[handover.MAILBOX] = mailbox.name
    _cleanup.enter_context(measuring.serving())
    with suppress(UserError):  # for `--python=same`, which measures the working tree
        settings = config.load()
        os.environ[handover.SETUP] = handover.pack(in_place(settings, settings.repository()))


class CurrentEnvironment(Environment):
    """The Python that runs asv, with each commit checked out beside it. Nothing is installed."""

    tool_name = machine.ENVIRONMENT_TYPE
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if python not in (machine.PYTHON, "same"):
            raise EnvironmentUnavailable(f"adbench runs on asv's own Python, not on {python}")
        self._requirements: dict[str, str] = {}
        self._commit: str | None = None
        self._variables: dict[str, str] = {}
        with _in_one_line():
            self._config = config.from_settings(vars(conf), Path.cwd())
        super().__init__(conf, machine.PYTHON, {}, tagged_env_vars)

    @property
    def installed_commit_hash(self) -> str | None:
        return self._commit

    def create(self) -> None:
        """There is nothing to create."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        if commit_hash == self._commit:
            return
        with _in_one_line():
            setup = self.workspace.setup(Version(self.workspace.repo.commit(commit_hash)))
            if handover.RUNNABLE not in self._variables:
                self._variables[handover.RUNNABLE] = self._runnable(setup)
        self._commit = commit_hash
        self._set_commit_hash(commit_hash)
        self._variables[handover.SETUP] = handover.pack(setup)
        # asv imports the suites, and the project's other benchmarks, in processes of its own.
        paths = [] if setup.tree.is_adbench else setup.tree.paths
        self._variables["PYTHONPATH"] = os.pathsep.join(paths)

    def run(self, args: list[str], **options: Any) -> Any:
        variables = {**options.pop("env", os.environ), **self._global_env_vars, **self._variables}
        paths = [
            variables["PYTHONPATH"],
            os.environ.get("PYTHONPATH"),
            variables.get("ASV_PYTHONPATH"),
        ]
        variables["PYTHONPATH"] = variables["ASV_PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if not variables["PYTHONPATH"]:
            del variables["PYTHONPATH"], variables["ASV_PYTHONPATH"]
        return util.check_output([sys.executable, *args], env=variables, **options)

    @cached_property
    def workspace(self) -> Workspace:
        return _cleanup.enter_context(workspace(self._config))

    def _runnable(self, setup: Setup) -> str:
        """Found once, so that no benchmark process probes for a GPU."""
        log.flush()
        # A suite that an old commit cannot import may still load against the working tree.
        selection = Selection(matrix=handover.matrix())
        try:
            chosen = choose(setup, selection)
        except NoCases:  # the project may have plain asv benchmarks alone
            return "[]"
        except UserError:
            chosen = choose(in_place(self._config, self.workspace.repo), selection)
        RecordingResults.declared = frozenset(chosen.found.declared)
        RecordingResults.not_installed = chosen.not_installed
        return json.dumps(sorted({(case.framework, case.device.name) for case in chosen.cases}))


@contextmanager
def _in_one_line() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        log.error(str(error))
        sys.exit(2)
