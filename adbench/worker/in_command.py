"""Observes one Python process of a command from inside, and leaves a report as that ends."""

import atexit
import os
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from adbench.model.api import ForProfile
from adbench.model.failure import Failure
from adbench.model.redaction import redacted
from adbench.worker import line_profile
from adbench.worker.compiling import CompileWatch
from adbench.worker.confinement.guard import WRITING
from adbench.worker.lines import Lines
from adbench.worker.project import Project


def start(folder: str) -> None:
    setup, how = pickle.loads(Path(folder, "order").read_bytes())
    here, path, variables = os.getcwd(), sys.path[:], dict(os.environ)
    project = Project(setup)
    # The command has chosen these itself.
    os.chdir(here)
    sys.path[:] = path
    os.environ.update(variables)
    _keep_out_of_working_tree(project, folder)
    project.observer.watch()
    lines, stack = Lines(lambda file: bool(project.source_file(file))), ExitStack()
    figure = how.figure if isinstance(how, ForProfile) else None
    stretches = stack.enter_context(lines.sampling()) if figure == "" else []

    compilers = CompileWatch(project)
    compilers.begin(how)

    def report() -> None:
        stack.close()
        compilers.note_first_result()
        failure = ""
        try:
            project.prove_origin()
        except Failure as error:
            failure = str(error)
        found = {"files": project.files(), "traced": project.traced(), "failure": failure}
        profile = line_profile.of_samples(project, lines, stretches)
        more = {
            "profile": compilers.profile(figure) if figure else profile,
            "modules": project.library_modules(),
            "compiling": compilers.summary(with_later_calls=False),
        }
        draft = Path(folder, str(os.getpid()))
        if os.path.isdir(folder):  # or this process has outlived its command
            draft.write_bytes(pickle.dumps(found | more))
            draft.rename(draft.with_suffix(".report"))

    atexit.register(report)


def _keep_out_of_working_tree(project: Project, folder: str) -> None:
    """A script may hold the repository's path itself. The first run then stops before it has run or
    changed anything there, and no other run follows."""

    def check(path: Any, action: str) -> None:
        if isinstance(path, int) or not project.imports.is_foreign(real := os.fsdecode(path)):
            return
        text = (
            f"the command {action} {redacted(os.path.realpath(real), project.tree)}, in the "
            "working tree and not in the version's copy: have its scripts use relative paths"
        )
        Path(folder, "stopped").write_text(text, "utf-8", "replace")
        os._exit(1)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & WRITING:
            check(arguments[0], "writes to")
        elif event in ("os.remove", "os.rename", "os.truncate", "shutil.rmtree"):
            for path in arguments[: 1 + (event == "os.rename")]:
                check(path, "changes")
        elif event == "os.chdir":
            check(arguments[0], "runs in")
        elif event == "exec" and os.path.isabs(file := getattr(arguments[0], "co_filename", "")):
            check(file, "runs")

    check(os.getcwd(), "runs in")
    sys.addaudithook(hook)
