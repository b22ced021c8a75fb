"""Has pytest say which files are tests, and collect a few of them when they are wanted."""

import glob
import os
from collections.abc import Generator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from adbench.sources.timed import Host


class Collector:
    """A folder that `--tests` names only narrows what the project's own `pytest` would collect. A
    file that it names is always collected."""

    session: Any

    def __init__(self, host: Host) -> None:
        self._host, existing = host, host.setup.existing
        self._root = Path(host.setup.tree.root)
        here = self._root / existing.folder
        self._nodes = [os.path.normpath(here / each) for each in existing.tests]
        self._places = [Path(node.partition("::")[0]) for node in self._nodes]
        self._starts: list[str] = []  # at which the project's own pytest starts to look
        self._is_wanted = False
        self._listed: list[Path] | None = None  # while the files are only being listed

    def files(self) -> list[str]:
        """Only the conftest.py files are imported, which may exclude others."""
        self._listed = listed = list[Path]()
        if self._starts:
            self._collect(self._starts)
        found = {*listed, *filter(Path.is_file, self._places)}
        inside = (path for path in found if path.is_relative_to(self._root))
        return sorted(str(path.relative_to(self._root)) for path in inside)

    def items(self, files: Sequence[str]) -> list[Any]:
        paths = [str(self._root / file) for file in files]
        self._collect(
            [
                target
                for path in filter(os.path.exists, paths)
                for target in [n for n in self._nodes if n.startswith(f"{path}::")] or [path]
            ]
        )
        return self.session.items

    def _collect(self, targets: list[str]) -> None:
        config = self.session.config
        config.args, config.option.pyargs, self._is_wanted = targets, False, True
        config.hook.pytest_collection(session=self.session)

    def _find_starts(self, config: Any) -> None:
        """As pytest does when it is run with no path, from the folder of its settings."""
        top, patterns = Path(config.rootpath), config.getini("testpaths")
        if config.known_args_namespace.pyargs:
            specs = (find_spec(name) for name in patterns if name.isidentifier())
            patterns = [*patterns, *(os.path.dirname(s.origin) for s in specs if s and s.origin)]
        own = [top / p for each in patterns for p in glob.glob(each, root_dir=top, recursive=True)]
        for folder in filter(Path.is_dir, self._places):
            if folder.is_relative_to(top):
                related = (each for each in own or [top] if _are_nested(each, folder))
                self._starts += [os.path.normpath(each) for each in related]
            else:  # another project of the same repository
                self._starts.append(str(folder))

    def plugin(self, pytest: Any) -> object:
        collector = self

        class Plugin:
            @pytest.hookimpl(wrapper=True)
            def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, Any]:
                collector._find_starts(early_config)
                given = early_config.known_args_namespace.file_or_dir
                if given:
                    given += collector._starts
                return (yield)

            @pytest.hookimpl(tryfirst=True)
            def pytest_collection(self) -> bool | None:
                """Nothing is collected until the driver asks."""
                return None if collector._is_wanted else True

            def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
                is_selected = any(_are_nested(collection_path, each) for each in collector._places)
                return None if is_selected else True

            @pytest.hookimpl(tryfirst=True)
            def pytest_make_collect_report(self, collector: Any) -> Any:
                return listing(collector)

        def listing(node: Any) -> Any:
            if confinement := self._host.confinement:
                confinement.refusal()  # of an earlier file, which carried on
            if self._listed is None or not isinstance(node, pytest.File):
                return None
            if any(node.path.is_relative_to(each) for each in self._places):
                self._listed.append(node.path)
            return pytest.CollectReport(node.nodeid, "passed", None, [])

        return Plugin()


def _are_nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
