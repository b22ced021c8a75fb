"""The files that say what to measure, which both sides of a comparison take from the head."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from adbench.config import Config
from adbench.model.errors import UserError
from adbench.model.file_kinds import is_test_file
from adbench.model.specs import Existing, Setup
from adbench.system.git import Repo
from adbench.versions import checkout, data

_FOR_BENCHMARKS = re.compile(r"(asv_)?bench(mark)?s?|tests?|perf(ormance)?(_tests?)?")


def located(existing: Existing, config: Config, repo: Repo) -> Existing:
    """With the folders filled in, and pytest's paths made relative to where it is run."""
    here = Path.cwd().resolve()
    here = here if here.is_relative_to(repo.root) else repo.root

    def from_here(flag: str, target: str) -> str:
        path, colons, node = target.partition("::")
        if not (whole := Path(path).resolve()).is_relative_to(repo.root) or not whole.exists():
            raise UserError(f"{flag} {path} is not in this repository: check the path")
        return os.path.relpath(whole, here) + colons + node

    existing = replace(
        existing,
        pytest=tuple(from_here("--pytest", target) for target in existing.pytest),
        tests=tuple(from_here("--tests", target) for target in existing.tests),
    )
    if existing.asv and not config.benchmarks.is_dir():
        raise UserError(f'there is no folder {config.benchmarks}: correct "benchmark_dir"')
    asv_folder = str(config.benchmarks.resolve()) if existing.asv else ""
    folder = str(here.relative_to(repo.root))
    found = replace(existing, folder=folder, asv_folder=asv_folder)
    return replace(
        found, project=config.project, conf_folder=os.path.relpath(config.root, repo.root)
    )


class Benchmarks:
    """Folders that are named for benchmarks or tests count whole. Elsewhere tests may lie among the
    project's own code, which must stay each version's, so only the tests themselves count."""

    def __init__(self, repo: Repo, setup: Setup) -> None:
        self._repo, self._origin, existing = repo, repo.root, setup.existing
        origin, self._has_unit_tests = repo.root, bool(existing.tests)
        self.is_test: dict[str, bool] = {}  # for the files whose contents have been looked at
        own = [setup.suites, existing.asv_folder] if existing.asv or not existing.sources else []
        self._whole = [Path(f).relative_to(origin) for f in own if origin in Path(f).parents]
        self._tests = [
            Path(os.path.normpath(Path(existing.folder, target.partition("::")[0])))
            for target in (*existing.pytest, *existing.tests)
        ]
        for path in self._tests:
            named = (p for p in [path, *path.parents] if _FOR_BENCHMARKS.fullmatch(p.name))
            self._whole += list(named)[:1]
        # CI may write pytest's settings just before the run, and then no commit has them.
        options = [word.split("=", 1)[-1].removeprefix("-c") for word in existing.pytest_args]
        named_files = (Path(os.path.normpath(Path(existing.folder, word))) for word in options)
        self.options = [
            str(path)
            for path in named_files
            if not path.is_absolute() and ".." not in path.parts and os.path.isfile(origin / path)
        ]
        self.places = [*self._whole, *self._tests]

    def holds(self, name: str) -> bool:
        if name in self.is_test:
            return self.is_test[name]
        path = Path(name)
        if self.is_in_a_folder(name) or path in self._tests:
            return True
        above = path.name == "conftest.py" and any(
            t.is_relative_to(path.parent) for t in self._tests
        )
        return above or (is_test_file(name) and any(path.is_relative_to(t) for t in self._tests))

    def is_in_a_folder(self, name: str) -> bool:
        """Whether it lies in one of the folders that count whole."""
        path = Path(name)
        is_selected = self._has_unit_tests and any(map(path.is_relative_to, self._tests))
        is_among_tests = is_selected and not {"test", "tests"}.isdisjoint(path.parts[:-1])
        return is_among_tests or any(map(path.is_relative_to, self._whole))

    def files(self, root: Path) -> list[str]:
        conftests = [folder / "conftest.py" for path in self._tests for folder in path.parents]
        places = [root / place for place in [*self.places, *conftests] if (root / place).exists()]
        found = set[str]()
        if self._origin in places:  # which also holds environments, and all else that git ignores
            places.remove(root)
            found = {*self._repo.tracked(), *self._repo.untracked()}
        found.update(name for place in places for name in data.files_under(root, place))
        return sorted(n for n in found if self.holds(n) and os.path.lexists(root / n))

    def lay(self, source: Path | None, root: Path, store: Path) -> None:
        """Puts a checkout's benchmarks, or for None the working tree's, in place of another's."""
        for name in self.files(root):
            data.vacated(root, name)
        if source is None:
            checkout.copy_files(self._origin, self.files(self._origin), root, store)
            return
        for name in self.files(source):
            shutil.copy(source / name, data.vacated(root, name), follow_symlinks=False)
