"""The results folder. Every write is atomic and under a lock, and none destroys a figure."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from adbench.config import Config
from adbench.model.results import Comparison, Figure, Run
from adbench.results import asv_export, details, encoding, formats, text
from adbench.results.formats import asv, comparison
from adbench.system import files
from adbench.system.console import say


class Shelf(NamedTuple):
    """Where comparable runs are kept."""

    machine: str
    environment: str

    @classmethod
    def of(cls, run: Run) -> "Shelf":
        return cls(run.machine.get("machine", ""), run.environment)


class Store:
    def __init__(self, folder: Path, *earlier: Path) -> None:
        """`earlier` folders hold results that were stored elsewhere before. They are only read."""
        self.folder, self.folders = folder, (*earlier, folder)
        self.warnings: list[str] = []  # about damaged files that were passed over

    @classmethod
    def of(cls, config: Config) -> "Store":
        return cls(config.results, *config.earlier_results)

    @property
    def journals(self) -> list[Path]:
        """New ones go in the last."""
        return [folder / "unfinished" for folder in self.folders]

    def path_of(self, run: Run) -> Path:
        return self.folder / run.machine["machine"] / f"{run.commit[:8]}-{run.environment}.json"

    @cached_property
    def shelves(self) -> dict[Shelf, dict[str, Path]]:
        """Each shelf's result files, by the first eight digits of their commit."""
        found: dict[Shelf, dict[str, Path]] = {}
        for path in (p for folder in self.folders for p in sorted(folder.glob("*/*-*.json"))):
            commit, _, environment = path.stem.partition("-")
            found.setdefault(Shelf(path.parent.name, environment), {})[commit] = path
        return found

    def run(self, path: Path, whole: bool = True) -> Run | None:
        """None, and a warning, for a damaged file."""
        with self._passing_over():
            document = text.load(path)
            with text.understood(path, asv.NAME):
                return asv.read(document, path, whole)
        return None

    def comparisons(self, base: str = "", head: str = "") -> list[Comparison]:
        """Oldest first, between these commits if they are given. Rankings are left out."""
        paths = self.comparison_files(base, head)
        found = {each.id: each for each in self.read(paths) if not each.against}
        return [found[key] for key in sorted(found)]

    def comparison_files(self, base: str = "", head: str = "") -> list[Path]:
        """Oldest first, since a name begins with its comparison's id."""
        pattern = f"*-{base[:8] or '*'}-{head[:8]}*{comparison.SUFFIX}"
        found = {path.name: path for folder in self.folders for path in folder.rglob(pattern)}
        return [found[name] for name in sorted(found)]

    def estimate_files(self) -> list[Path]:
        """Oldest first. They have a suffix of their own, so nothing takes them for measurements."""
        pattern = f"*{comparison.ESTIMATE_SUFFIX}"
        found = {path.name: path for folder in self.folders for path in folder.rglob(pattern)}
        return [found[name] for name in sorted(found)]

    def read(
        self, paths: Iterable[Path], is_wanted: Callable[[str], bool] = lambda selection: True
    ) -> Iterator[Comparison]:
        """One at a time, as a year of them would fill the memory. Damaged files are passed over."""
        for path in paths:
            found = None
            with self._passing_over():
                document = text.load(path)
                if not comparison.recognises(document) or is_wanted(str(document.get("selection"))):
                    found = formats.of_document(document, path)
            if isinstance(found, Comparison):
                yield found

    def save_comparison(self, measured: Comparison) -> Path:
        head = measured.head.commit[:8] + ("-dirty" if measured.head.dirty else "")
        name = f"{measured.id}-{measured.base.commit[:8] or 'none'}-{head}"
        folder = "rankings" if measured.against else "comparisons"
        path = self.folder / folder / f"{name}{comparison.SUFFIX}"
        if measured.is_estimate:
            path = self.folder / "estimates" / f"{name}{comparison.ESTIMATE_SUFFIX}"
        files.write(path, comparison.dumps(measured))
        return path

    def export(self, measured: Comparison) -> None:
        """Files the committed sides as asv results. Other environments have no place there."""
        for side in (measured.base, measured.head):
            if not side.dirty and not (measured.environments or measured.is_estimate):
                figures = {
                    name: replace(figure, comparison=measured.id)
                    for name, figure in side.figures.items()
                    if asv.case_name(repr(name))  # other tools' benchmarks keep their own history
                    if figure.usable or (side is measured.head and figure.status == "failed")
                }
                if figures:
                    self.save_run(replace(side, figures=figures))

    def save_run(self, run: Run, asv_document: dict[str, Any] | None = None) -> None:
        """Adds figures to their commit's results, or to the file that asv is about to write."""
        assert not run.dirty
        path = self.path_of(run)
        with self._locked():
            document, stored, earlier = self._open(path)
            ours = {name: f for name, f in stored.figures.items() if asv.case_name(repr(name))}
            figures = _merge(ours, run, earlier)
            declared = (run.declared or stored.declared) | figures.keys()
            absent = {**stored.not_installed, **run.not_installed}
            absent = {name: package for name, package in absent.items() if name not in figures}
            merged = replace(run, figures=figures, declared=frozenset(declared))
            merged = replace(merged, not_installed=absent)
            self._update(self.folder / "benchmarks.json", partial(asv_export.benchmarks, merged))
            self._update(path.with_name("machine.json"), lambda _: {**run.machine, "version": 1})
            files.write(path.with_suffix(details.SUFFIX), details.dumps(merged, earlier))
            files.write(path, json.dumps(asv_export.results(merged, asv_document or document)))
        self.__dict__.pop("shelves", None)

    def _update(self, path: Path, updated: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """One of asv's two files whose name is so common that a user's own file may have it."""
        known: Any = {}
        if os.path.lexists(path):
            with suppress(text.Unreadable):
                known = text.load(path)
            if not _is_asvs(path.name, known):
                warning = (
                    f"{path} is not asv's, so it stays as it is. `asv publish` needs it moved."
                )
                if warning not in self.warnings:
                    self.warnings.append(warning)
                return
        if (now := updated(known)) != known:
            files.write(path.resolve(), json.dumps(now, indent=1))

    def _open(self, path: Path) -> tuple[dict[str, Any], Run, list[Any]]:
        document = self._readable(path)
        try:
            known = details.load(path)
        except text.Unreadable as error:
            known = self._set_aside(path.with_suffix(details.SUFFIX), error)
        try:
            with text.understood(path, asv.NAME):
                stored = asv.read(document, path) if document else Run()
        except text.Unreadable as error:
            document, stored = self._set_aside(path, error), Run()
        return document, stored, known["earlier"] if known else []

    def _readable(self, path: Path) -> dict[str, Any]:
        try:
            with text.understood(path, "asv's JSON"):
                return dict(text.load(path).items()) if path.exists() else {}
        except text.Unreadable as error:
            return self._set_aside(path, error)

    def _set_aside(self, path: Path, error: text.Unreadable) -> dict[str, Any]:
        kept = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
        with files.explained(kept):
            path.rename(kept)
        say(f"Warning: {error}. It is kept as {kept.name}.")
        return {}

    @contextmanager
    def _passing_over(self) -> Iterator[None]:
        try:
            yield
        except text.Unreadable as error:
            if (warning := f"Passed over: {error}.") not in self.warnings:
                self.warnings.append(warning)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with files.explained(self.folder):
            files.make_folder(self.folder)
            lock = FileLock(self.folder / ".adbench.lock").acquire()
        with lock:
            yield


def _is_asvs(name: str, document: Any) -> bool:
    if not (isinstance(document, dict) and document.get("version") in (1, 2)):
        return False
    if name == "machine.json":
        return "machine" in document
    entries = (entry for key, entry in document.items() if key != "version")
    return all(isinstance(entry, dict) and "name" in entry for entry in entries)


def _merge(stored: dict[str, Figure], run: Run, earlier: list[Any]) -> dict[str, Figure]:
    """The stored figures with the run's on top. What they displace goes to `earlier`."""
    versions = {figure.benchmark: figure.version for figure in run.figures.values()}
    merged = {}
    for name, old in stored.items():
        new = run.figures.get(name)
        current = versions.get(old.benchmark, old.version) == old.version
        if current and (new is None or (new.quick and old.usable and not old.quick)):
            merged[name] = old
        elif old.usable and not old.comparison and old.samples != (new and new.samples):
            earlier.append({"name": name, **encoding.plain(old)})
    order = [name for name in stored if name in merged or name in run.figures]
    merged = {**run.figures, **merged}
    return {name: merged[name] for name in order} | merged
