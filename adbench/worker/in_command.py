"""Observes one Python process of a command from inside, and leaves a report as that ends."""

import atexit
import linecache
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from adbench.model.failure import Failure
from adbench.model.profiles import Cost, Frame, Line, Profile, Work
from adbench.worker.lines import Lines, Stretch
from adbench.worker.project import Project


def start(folder: str) -> None:
    setup, profiles = pickle.loads(Path(folder, "order").read_bytes())
    here, path, variables = os.getcwd(), sys.path[:], dict(os.environ)
    project = Project(setup)
    # The command has chosen these itself.
    os.chdir(here)
    sys.path[:] = path
    os.environ.update(variables)
    project.observer.watch()
    lines, stack = Lines(lambda file: bool(project.source_file(file))), ExitStack()
    stretches = stack.enter_context(lines.sampling()) if profiles else []

    def report() -> None:
        stack.close()
        failure = ""
        try:
            project.prove_origin()
        except Failure as error:
            failure = str(error)
        found = {"files": project.files(), "traced": project.traced(), "failure": failure}
        profile = {"profile": _profile(project, lines, stretches)}
        draft = Path(folder, str(os.getpid()))
        if os.path.isdir(folder):  # or this process has outlived its command
            draft.write_bytes(pickle.dumps(found | profile))
            draft.rename(draft.with_suffix(".report"))

    atexit.register(report)


def _profile(project: Project, lines: Lines, stretches: Sequence[Stretch]) -> Profile:
    functions, files = dict[Line, str](), dict[str, str]()

    def line_of(frame: Frame) -> Line:
        line = Line(project.source_file(frame.file), frame.line)
        functions[line], files[line.file] = frame.function.partition(".<")[0], frame.file
        return line

    seconds: dict[Work, float] = defaultdict(float)
    for frame, start, end, *_ in stretches:
        seconds[Work("python", lines=(line_of(frame),) if frame else ())] += (end - start) / 1e9
    sites: dict[tuple[str, str], dict[Line, None]] = defaultdict(dict)
    for inner, outer in lines.calls():
        if inner and outer:
            line = line_of(inner)
            sites[line.file, functions[line]][line_of(outer)] = None
    return Profile(
        {work: Cost(0, total) for work, total in seconds.items()},
        functions,
        {name: tuple(linecache.getlines(file)) for name, file in files.items()},
        callers={line: tuple(sites[line.file, name]) for line, name in functions.items()},
    )
