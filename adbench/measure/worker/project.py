"""Imports the suites and the project, and proves where the project's modules came from."""

import importlib
import importlib.util
import os
import site
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import adbench
from adbench.backends.entry import prepare_plain
from adbench.backends.step import Skip, Step
from adbench.checks import CheckFailed
from adbench.measure.side import Side
from adbench.workloads import Case
from adbench.workloads.plain import to_plain

_UNDER_TEST = "adbench_under_test"


class Project:
    def __init__(self, side: Side) -> None:
        self.side, self.tree = side, side.tree
        self.suites = Path(side.suites)
        self._proved: set[str] = set()
        self.in_use = False  # whether any module has come from the checkout
        if self.tree.root and not self.tree.is_adbench:
            self._redirect_imports()

    def _redirect_imports(self) -> None:
        tree = self.tree
        # An editable install is usually a path into the working tree; the checkout has it too.
        sys.path[:] = [
            os.path.join(tree.root, os.path.relpath(path, tree.origin))
            if self._is_foreign(path)
            else path
            for path in map(os.path.abspath, sys.path)
        ]
        before = list(sys.path)
        for path in tree.paths:
            if path.endswith("site-packages"):
                site.addsitedir(path)
        added = [path for path in sys.path if path not in before and path not in tree.paths]
        self._paths = [*tree.paths, *added]
        sys.path[:] = [*self._paths, *before]
        sys.meta_path.insert(0, self)  # ahead of editable installs that are import hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.tree.packages:
            return None
        spec = PathFinder.find_spec(name, self._paths)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r} in this version", name=name)
        return spec

    def suite_module(self, name: str) -> ModuleType:
        package = self.suites.name
        # The suites may be the user's own folder, which must stay as it is.
        sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
        try:
            if package not in sys.modules:
                _load_package(package, self.suites, run=(self.suites / "__init__.py").is_file())
            return importlib.import_module(f"{package}.{name}" if name else package)
        finally:
            sys.dont_write_bytecode = before

    def prepare(self, case: Case, **options: Any) -> Step:
        step = self._entry_point()(to_plain(case), options)
        if isinstance(step, str):
            raise Skip(step)
        return step

    def _entry_point(self) -> Callable[[Any, Any], Step | str]:
        if not self.tree.is_adbench:
            return prepare_plain
        package = Path(self.tree.root, "adbench")
        if not (package / "backends" / "entry.py").is_file():
            raise CheckFailed("this commit has no adbench/backends/entry.py")
        if _UNDER_TEST not in sys.modules:
            _load_package(_UNDER_TEST, package, run=False)
        return importlib.import_module(f"{_UNDER_TEST}.backends.entry").prepare_plain

    def prove_origin(self) -> None:
        """Otherwise both sides could import the same code, and say "same" for ever."""
        if not self.tree.root:
            return
        for name in sys.modules.keys() - self._proved:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and os.path.isabs(file):
                if self._is_foreign(file):
                    raise CheckFailed(
                        f"{name} was imported from the working tree ({file}), not from the version "
                        'being measured: set "repo_subdir" or "build_command" in asv.conf.json'
                    )
                self.in_use |= self.owns(file) and not _inside(file, self.side.suites)
            self._proved.add(name)

    def _is_foreign(self, path: str) -> bool:
        path, origin = os.path.realpath(path), self.tree.origin
        if not _inside(path, origin) or {"site-packages", "dist-packages"} & set(Path(path).parts):
            return False
        ours = [
            self.tree.root,
            *self.tree.paths,
            self.side.suites,
            os.path.dirname(adbench.__file__),
        ]
        pythons = [prefix for prefix in (sys.prefix, sys.base_prefix) if prefix != origin]
        allowed = [os.path.realpath(folder) for folder in ours + pythons]
        return not any(_inside(path, folder) and _inside(folder, origin) for folder in allowed)

    def owns(self, file: str) -> bool:
        return any(_inside(file, f) for f in (self.side.suites, self.tree.root, *self.tree.paths))

    def place(self, file: str, line: int | None) -> str:
        """`file:line`, the same on both sides of a comparison."""
        file = file.rpartition(f"site-packages{os.sep}")[2]
        for folder in (self.tree.root, str(self.suites.parent)):
            if _inside(file, folder):
                return f"{os.path.relpath(file, folder)}:{line}"
        return f"{file}:{line}"


def _inside(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _load_package(name: str, folder: Path, run: bool) -> None:
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if run:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
