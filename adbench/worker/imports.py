"""Sends the project's imports to the version being measured, and proves that they went there."""

import os
import site
import sys
from collections.abc import Callable
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

import adbench
from adbench.model.failure import Failure
from adbench.model.specs import Setup

_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg")
_FILES_COMPARED = 40  # of a package, to tell whether an installed one is a copy of it
_HARMLESS: set[str] = set()  # modules that a fork server has found not to belong to the project


def note_harmless(origin: str) -> None:
    """Saves workers from checking the thousands of modules that their fork server imported."""
    files = {name: file_of(name) for name in list(sys.modules)}
    _HARMLESS.update(n for n, f in files.items() if "/site-packages/" in f or not inside(f, origin))


def own_modules() -> list[str]:
    return list(sys.modules.keys() - _HARMLESS)


class Redirect:
    """An import hook, ahead of those of editable installs."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._tree = setup, setup.tree
        self._paths: list[str] = []
        self._proved = set(_HARMLESS)
        self._after_import: dict[str, list[Callable[[], Any]]] = {}
        self.asked: list[str] = []  # the modules that were looked for, in order

    def install(self) -> None:
        tree = self._tree
        if tree.root and not tree.is_adbench:
            # An editable install is usually a path into the working tree; the checkout has it too.
            before = [self._own(path) for path in map(os.path.abspath, sys.path)]
            sys.path[:] = before
            for path in tree.paths:
                if path.endswith("site-packages"):
                    site.addsitedir(path)
            added = [path for path in sys.path if path not in before and path not in tree.paths]
            self._paths = [*tree.paths, *added]
            sys.path[:] = [*self._paths, *before]
            inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
            os.environ["PYTHONPATH"] = os.pathsep.join([*self._paths, *map(self._own, inherited)])
        sys.meta_path.insert(0, self)

    def when_imported(self, module: str, action: Callable[[], Any]) -> None:
        """Acts at once if the module has been imported already."""
        if sys.modules.get(module):
            action()
        else:
            self._after_import.setdefault(module, []).append(action)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        self.asked.append(name)
        if name in self._after_import and name not in self._tree.packages:
            return self._hooked(PathFinder.find_spec(name, path), self._after_import[name])
        if not self._paths or "." in name:
            return None
        if name in self._tree.packages:
            own = filter(self.owns, map(os.path.abspath, sys.path))
            spec = PathFinder.find_spec(name, [*own, *self._paths])
        elif not (file := self._editable(name)):
            return None
        elif file.exists():  # whose folder may have another name, as under `package-dir`
            spec = spec_from_file_location(name, file)
        else:
            spec = PathFinder.find_spec(name, [str(file.parents[file.name == "__init__.py"])])
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r} in this version", name=name)
        return spec

    def shadowed(self) -> list[str]:
        """The project's own modules of which another copy was imported before it could be."""
        return [
            name
            for name in self._tree.packages
            if self._paths and (file := file_of(name)) and not self.owns(file)
        ]

    def prove(self) -> None:
        """Checks that all modules came from this version. Otherwise both sides could import the
        same code, and always read "same"."""
        if not self._tree.root:
            return
        new = {name: file for name in sys.modules.keys() - self._proved if (file := file_of(name))}
        for name, file in sorted(new.items()):
            if self.is_foreign(file):
                raise Failure(
                    f"{name} was imported from the working tree ({file}), not from the version "
                    'being measured: set "repo_subdir" or "build_command" in asv.conf.json'
                )
        for name in self.shadowed():
            raise Failure(
                f"{name} was imported from {file_of(name)} as Python started, not from the version "
                "being measured: uninstall that copy"
            )
        for own in [] if self._tree.is_adbench else self._changed_packages():
            installed = _location(own.name.removesuffix(".py"))
            if installed and not self.owns(str(installed)) and _is_copy(installed, own):
                folder = os.path.relpath(own.parent, self._tree.root).removesuffix("/src")
                raise Failure(
                    f"{own.stem} differs between the versions, but both import the copy in "
                    f"{installed.parent}: run `pip install -e {folder}`, or install it in "
                    '"build_command"'
                )
        self._proved |= sys.modules.keys()

    def owns(self, file: str) -> bool:
        tree = self._tree
        return any(inside(file, f) for f in (self._setup.suites, tree.root, tree.build, tree.data))

    def is_foreign(self, path: str) -> bool:
        """True for what lies in the user's working tree, and is not part of the environment."""
        if "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/":
            return False
        path = os.path.realpath(path)
        return inside(path, self._tree.origin) and not any(inside(path, f) for f in self._allowed)

    @cached_property
    def _allowed(self) -> list[str]:
        """The folders inside the working tree that are no part of its code."""
        tree = self._tree
        ours = [tree.root, tree.build, tree.data, self._setup.suites]
        pythons = [prefix for prefix in (sys.prefix, sys.base_prefix) if prefix != tree.origin]
        folders = filter(None, [*ours, os.path.dirname(adbench.__file__), *pythons])
        return [f for f in map(os.path.realpath, folders) if inside(f, tree.origin)]

    def _hooked(self, spec: Any, after: list[Callable[[], Any]]) -> ModuleSpec | None:
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (
                execute(module),
                [action() for action in after],
            )
        return spec

    def _own(self, path: str) -> str:
        if not self.is_foreign(path):
            return path
        within = os.path.relpath(os.path.realpath(path), self._tree.origin)
        return os.path.normpath(os.path.join(self._tree.root, within))

    def _editable(self, name: str) -> Path | None:
        """Where this version keeps a package that another hook would take from the working tree."""
        for finder in sys.meta_path:
            if "editable" in f"{getattr(finder, '__module__', '')} {finder!r}".lower():
                spec = finder.find_spec(name, None)
                if spec and spec.origin and self.is_foreign(spec.origin):
                    return Path(self._own(spec.origin))
        return None

    def _changed_packages(self) -> set[Path]:
        """Whatever could be installed under its own name, and holds or lies beside a change."""
        root, found = Path(self._tree.root), set[Path]()
        for name in self._setup.changed:
            path = root / name
            found |= {path, *(p for p in path.parents if root in p.parents)}
            marked = (p for p in path.parents if any((p / m).exists() for m in _MARKERS))
            if path.suffix != ".py" and (project := next(marked, None)) and root in project.parents:
                found |= {*project.glob("*"), *project.glob("src/*")}
        return {
            path
            for path in found
            if path.name.removesuffix(".py") in sys.modules
            if not (path.parent / "__init__.py").exists()
        }


def inside(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def file_of(module: str) -> str:
    """The module's file. It avoids `getattr`, which could make a lazy module import something."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and os.path.isabs(file) else ""


def _location(module: str) -> Path | None:
    if file := file_of(module):
        return Path(file).parent if file.endswith("__init__.py") else Path(file)
    return next(map(Path, getattr(sys.modules.get(module), "__path__", ())), None)


def _is_copy(installed: Path, own: Path) -> bool:
    """True if much of the repository's text is in the installed package, of whatever version."""
    files = sorted(own.rglob("*.py"))[:_FILES_COMPARED] if own.is_dir() else [own]
    total = common = 0
    for file in filter(Path.is_file, files):
        twin = installed / file.relative_to(own) if own.is_dir() else installed
        lines = set(filter(None, map(bytes.strip, file.read_bytes().splitlines())))
        total += len(lines)
        if twin.is_file():
            common += len(lines & set(map(bytes.strip, twin.read_bytes().splitlines())))
    is_project = any((p / m).exists() for p in own.parents[:2] for m in _MARKERS)
    twins = installed.is_dir() and all((installed / f.relative_to(own)).exists() for f in files)
    return 0 < total <= 2 * common or (is_project and bool(files) and twins)
