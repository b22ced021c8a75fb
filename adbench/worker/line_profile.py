"""A profile by line, from samples of the stack or from anything else that has a stack."""

import linecache
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

from adbench.model.profiles import Cost, Frame, Line, Profile, Work
from adbench.worker.lines import Lines, Stretch
from adbench.worker.project import Project


def of_samples(project: Project, lines: Lines, samples: Iterable[Stretch]) -> Profile:
    costs = (
        (Work("python"), [frame] if frame else [], Cost(0, (end - start) / 1e9))
        for frame, start, end, *_ in samples
    )
    return of_stacks(
        project, costs, [(inner, outer) for inner, outer in lines.calls() if inner and outer]
    )


def of_stacks(
    project: Project,
    costs: Iterable[tuple[Work, Sequence[Frame], Cost]],
    calls: Iterable[tuple[Frame, Frame]] = (),
) -> Profile:
    """Each cost goes to the innermost line of the project. `calls` are inner and outer frames."""
    functions, files, owns = dict[Line, str](), dict[str, str](), cache(project.imports.owns)

    @cache
    def line_of(frame: Frame) -> Line:
        line = Line(project.relative(frame.file), frame.line)
        functions[line], files[line.file] = frame.function.partition(".<")[0], frame.file
        return line

    totals, known = defaultdict[Work, Cost](lambda: Cost(0, 0)), dict.fromkeys(calls)
    for work, stack, cost in costs:
        own = [frame for frame in stack if owns(frame.file)]
        known |= dict.fromkeys(pairwise(own))
        work = work._replace(lines=tuple(map(line_of, own[:1])))
        totals[work] = Cost(totals[work].calls + cost.calls, totals[work].seconds + cost.seconds)
    sites: dict[tuple[str, str], dict[Line, None]] = defaultdict(dict)
    for inner, outer in known:
        line = line_of(inner)
        sites[line.file, functions[line]][line_of(outer)] = None
    return Profile(
        dict(totals),
        functions,
        {name: tuple(linecache.getlines(file)) for name, file in files.items()},
        callers={line: tuple(sites[line.file, name]) for line, name in functions.items()},
    )
