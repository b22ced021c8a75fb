"""Finds a project's settings and, where no flag names any, what it has that can be measured."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from adbench import config as configuration
from adbench.config import Config
from adbench.model.errors import UserError
from adbench.model.file_kinds import is_in_a_test_folder, is_test_file, is_unit_test_file
from adbench.model.redaction import note_secrets
from adbench.model.specs import Existing
from adbench.system.console import say
from adbench.system.git import Repo, enclosing

THRESHOLD_OF_TESTS = 0.2  # their calls were not chosen for timing, and there are many
_USES_FIXTURE = rb"def test\w*\([^)]*\bbenchmark\b"
_PYTEST_SETTINGS = {
    **dict.fromkeys(["pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"], b""),
    "pyproject.toml": rb"\[tool\.pytest",
    "tox.ini": rb"\[pytest\]",
    "setup.cfg": rb"\[tool:pytest\]",
}
_NOT_UNIT_TESTS = re.compile(r"(asv_)?bench(mark)?s?|examples?|docs?")
_ASV_BENCHMARK = rb"def (time|timeraw|track|mem|peakmem)_"


def settings(path: Path | None, existing: Existing, is_needed: bool) -> Config:
    """Unless a file `is_needed`, a project without one gets the defaults."""
    root, path = enclosing(Path.cwd()), path or configuration.locate(Path.cwd())
    if existing.asv or not (is_needed or existing.sources):
        path = path or configuration.below(root)
    if existing.asv and not path:
        raise UserError("--asv needs an asv.conf.json, and there is none here: check the folder")
    if path or is_needed:
        return configuration.load(path)
    return configuration.default(root)


def with_default_threshold(config: Config, existing: Existing) -> Config:
    if config.has_threshold or not existing.tests:
        return config
    return replace(config, thresholds=config.thresholds.with_default(THRESHOLD_OF_TESTS))


def source(config: Config, given: Existing) -> Existing:
    """The first that it has of suites, saved statements, other tools' benchmarks and unit tests."""
    if has_suites(config):
        if config.statements:
            say("The suites come before the saved statements. For those, add --statements.")
        return given
    if config.statements:
        return with_statements(config, given)
    repo = config.repository()

    def from_here(places: list[str]) -> tuple[str, ...]:
        return tuple(os.path.relpath(repo.root / place, Path.cwd().resolve()) for place in places)

    found = replace(
        given, pytest=from_here(pytest_benchmarks(repo)), asv=has_asv_benchmarks(config)
    )
    lacks = "suites"
    if not found.sources:
        found, lacks = replace(given, tests=from_here(unit_tests(repo))), "benchmarks"
    if found.sources:
        say(f"This project has no {lacks}, so adbench uses `{shlex.join(flags(found))}`.")
    elif not configuration.locate(config.root):
        raise UserError(
            "this project has no benchmarks and no tests: give --stmt or --command, "
            "or run `adbench init` to write a suite"
        )
    return found


def with_statements(config: Config, given: Existing) -> Existing:
    if not config.statements:
        raise UserError(
            "no statement is saved: add [tool.adbench.statements.NAME] to pyproject.toml"
        )
    if given.tests:
        raise UserError("--tests takes no other source of cases: run the others apart")
    note_secrets((found := replace(given, saved=config.statements)).typed)
    return found


def flags(existing: Existing) -> list[str]:
    paths = {"--pytest": existing.pytest, "--tests": existing.tests}
    words = [word for flag, own in paths.items() for path in own for word in (flag, path)]
    return [*words, "--asv"] if existing.asv else words


def has_suites(config: Config) -> bool:
    return any(_has(file, b"adbench") for file in config.suites.rglob("*.py"))


def has_asv_benchmarks(config: Config) -> bool:
    files = config.benchmarks.rglob("*.py") if configuration.locate(config.root) else ()
    return any(_has(file, _ASV_BENCHMARK) for file in files)


def pytest_benchmarks(repo: Repo) -> list[str]:
    """A folder stands for its files, so that benchmarks which are added later are run too."""
    tests = [n for n in repo.tracked() if is_test_file(n) and _has(repo.root / n, _USES_FIXTURE)]
    return _outermost({os.path.dirname(name) or name for name in tests})


def unit_tests(repo: Repo) -> list[str]:
    """The folders from which the project runs pytest, which then says what the tests are."""
    names = [PurePath(name) for name in [*repo.tracked(), *repo.untracked()]]
    configured = {
        str(path.parent)
        for path in names
        if path.name in _PYTEST_SETTINGS and _has(repo.root / path, _PYTEST_SETTINGS[path.name])
    }
    tests = [path for path in names if is_unit_test_file(path.name)]
    if "." in configured or any(not any(map(t.is_relative_to, configured)) for t in tests):
        return ["."]
    return _outermost(configured)


def unit_test_files(repo: Repo) -> list[Path]:
    """By their names, for a command that runs nothing."""
    paths = map(PurePath, [*repo.tracked(), *repo.untracked()])
    return [
        repo.root / path
        for path in paths
        if is_test_file(path.name) or is_in_a_test_folder(str(path))
        if path.suffix == ".py" and not _NOT_UNIT_TESTS.fullmatch(path.parts[0])
    ]


def _outermost(places: set[str]) -> list[str]:
    return sorted(p for p in places if not any(p.startswith(f"{other}/") for other in places))


def _has(file: Path, pattern: bytes) -> bool:
    with suppress(OSError):
        return bool(re.search(pattern, file.read_bytes()))
    return False
