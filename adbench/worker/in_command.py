"""Observes one Python process of a command from inside, and leaves a report as that ends."""

import atexit
import os
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path

from adbench.model.failure import Failure
from adbench.worker import line_profile
from adbench.worker.compiling import CompileWatch
from adbench.worker.lines import Lines
from adbench.worker.project import Project


def start(folder: str) -> None:
    setup, how, profiles = pickle.loads(Path(folder, "order").read_bytes())
    here, path, variables = os.getcwd(), sys.path[:], dict(os.environ)
    project = Project(setup)
    # The command has chosen these itself.
    os.chdir(here)
    sys.path[:] = path
    os.environ.update(variables)
    project.observer.watch()
    lines, stack = Lines(lambda file: bool(project.source_file(file))), ExitStack()
    stretches = stack.enter_context(lines.sampling()) if profiles else []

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
            "profile": compilers.profile(how.explains) if how.explains else profile,
            "modules": project.library_modules(),
            "compiling": compilers.summary(with_later_calls=False),
        }
        draft = Path(folder, str(os.getpid()))
        if os.path.isdir(folder):  # or this process has outlived its command
            draft.write_bytes(pickle.dumps(found | more))
            draft.rename(draft.with_suffix(".report"))

    atexit.register(report)
