"""What the compilers do for one case, and the lines that cause that work."""

import os
import sys
import tempfile
from bisect import bisect_right
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

from adbench.model.api import ForCompiling, ForProfile, Preparation
from adbench.model.compiling import CompileLog, Compiling
from adbench.model.profiles import Cost, Profile, Work
from adbench.worker import line_profile
from adbench.worker.lines import Lines, Stretch
from adbench.worker.project import Project

_WATCHED = {
    "torch": ("_dynamo.convert_frame", "_dynamo.output_graph", "_inductor.compile_fx"),
    "jax": ("_src.compiler",),
}


class CompileWatch:
    """One for each process, since its hooks stay."""

    def __init__(self, project: Project) -> None:
        self.log = CompileLog()
        self._project, self._is_hooked = project, False
        self._is_first, self._is_cold, self._figure = False, False, ""
        self._lines, self._sampling = Lines(project.imports.owns), ExitStack()
        self._samples: list[Stretch] = []
        self._at_first_result = Compiling()
        self._at_first_result_log = CompileLog()

    def begin(self, how: Preparation) -> None:
        """Before any of the case's own code has run."""
        for framework, modules in () if self._is_hooked else _WATCHED.items():
            for name in (f"{framework}.{module}" for module in modules):
                self._project.imports.when_imported(name, partial(self._hook, framework, name))
        self._is_hooked, self._is_first, self._is_cold = True, how.first, False
        self._figure = how.figure if isinstance(how, ForProfile) else ""
        if isinstance(how, ForCompiling) and how.empty_caches:
            use_empty_caches(how.empty_caches)
            self._is_cold = True
        self.restart()

    def restart(self) -> None:
        """Forgets what has been compiled so far."""
        self._sampling.close()
        log = self.log
        log.reads_programs = self._is_first or bool(self._figure)
        log.wants_origins = bool(self._figure)
        log.clear()
        if self._figure == "trace":
            self._samples = self._sampling.enter_context(self._lines.sampling())

    def end_set_up(self) -> None:
        self.log.in_set_up = False
        self._project.observer.begin_calls()

    def note_first_result(self) -> None:
        self._sampling.close()
        self._at_first_result = self.log.summary()
        log = self.log
        self._at_first_result_log = replace(log, tracing=log.traced(), operations=log.operations[:])

    def summary(self, with_later_calls: bool) -> Compiling | None:
        if self.log.problem:
            return None
        first, now = self._at_first_result, self.log.summary()
        first = replace(first, is_cold=first.is_cold or self._is_cold)
        if not with_later_calls:
            return first
        return replace(first, count=now.count, causes=now.causes, at_the_limit=now.at_the_limit)

    @property
    def has_sizes(self) -> bool:
        return any(each.size for each in self._at_first_result_log.operations)

    def profile(self, figure: str) -> Profile:
        """Tracing is sampled. Compiling is shared out by the programs' operations, and memory by
        the sizes of their results."""
        log = self._at_first_result_log
        if figure != "trace":
            costs = (
                (
                    Work("operator", each.name),
                    each.stack,
                    Cost(1, each.size if figure == "memory" else 1),
                )
                for each in log.operations
            )
            return line_profile.of_stacks(self._project, costs)
        starts = [start for start, _ in log.tracing]

        def is_tracing(sample: Stretch) -> bool:
            place = bisect_right(starts, middle := (sample.start + sample.end) // 2) - 1
            return place >= 0 and middle <= log.tracing[place][1]

        return line_profile.of_samples(
            self._project, self._lines, filter(is_tracing, self._samples)
        )

    def _hook(self, framework: str, name: str) -> None:
        hooks = import_module(f"adbench.backends.{framework}.compiling").HOOKS
        try:
            hooks[name](sys.modules[name], self.log)
        except (AttributeError, KeyError) as error:
            self.log.problem = repr(error)


def use_empty_caches(parent: str) -> None:
    """Inductor's precompiled headers stay, as they are the same for all programs."""
    folder = tempfile.mkdtemp(dir=parent)
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": folder, "TRITON_CACHE_DIR": f"{folder}/triton"}
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_enable_compilation_cache", False)
        with suppress(KeyError):
            sys.modules["jax._src.compilation_cache"].reset_cache()
