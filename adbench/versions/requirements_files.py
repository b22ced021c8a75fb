"""Reads a requirements file, with those that it includes, as pip does."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from adbench.model.redaction import without_secrets
from adbench.versions.declared import CONFIGURED, NO_INDEX, Declared, Index, Source

Locate = Callable[[str], Path]
"""From a path in the repository to one version's copy of that file, which may not exist."""


def read(name: str, locate: Locate, root: Path) -> Declared:
    """Folders of wheels are looked for in the working tree at `root`."""
    reader = _Reader(locate, root)
    reader.read(name)
    found = reader.found
    found.source = reader.source()  # an option holds for all the files, wherever it stands
    for line in reader.requirements:
        if line.req and not line.link:
            line.req.marker = line.marker
            hashes = tuple(sorted(line.hash_options))
            found.add(Requirement(str(line.req)), found.source, hashes=hashes)
        else:
            package = canonicalize_name(line.name or "a URL")
            found.others.add((package, line.dumps()))
            found.sources[package] = NO_INDEX
            found.installs_project |= bool(line.is_local_path)
    return found


class _Reader:
    def __init__(self, locate: Locate, root: Path) -> None:
        self.found, self.requirements = Declared(), list[Any]()
        self._locate, self._root = locate, root
        self._main, self._extra, self._has_index = CONFIGURED, list[Index](), True
        self._source = Source()

    def source(self) -> Source:
        indexes = (each for each in [*self._extra, self._main] if self._has_index or each.is_flat)
        return replace(self._source, indexes=Source.of(*indexes).indexes)

    def read(self, name: str) -> None:
        from pip_requirements_parser import RequirementsFile

        self.found.included.add(name)
        file = RequirementsFile.from_file(str(self._locate(name)))
        self.requirements += file.requirements
        for line in file.options:
            self._apply(line.options, self._root / os.path.dirname(name))
            for key in ("requirements", "constraints"):
                for other in line.options.get(key, ()):
                    self._include(other, name)
        for line in file.invalid_lines:
            self.found.others.add((f"the line {without_secrets(line.line)!r}", ""))
            if line.line.startswith("$"):
                self._give_up(f"a line of {name} is only a variable: write its option out")

    def _include(self, given: str, parent: str) -> None:
        name = os.path.normpath(os.path.join(os.path.dirname(parent), os.path.expandvars(given)))
        if name in self.found.included:
            return
        if "://" not in given and self._locate(name).is_file():
            self.read(name)
        else:
            shown = Index(given).address
            self.found.others.add((without_secrets(shown), ""))
            self._give_up(f"{parent} includes {shown}, which is no file here: commit that file")

    def _give_up(self, cause: str) -> None:
        """What could not be read may name a private index."""
        problem = f"its index is not known, since {without_secrets(cause)}"
        self._source = replace(self._source, problem=problem)

    def _apply(self, options: dict[str, Any], folder: Path) -> None:
        if "index_url" in options:
            self._main = Index.at(options["index_url"], folder)
        self._extra += [Index.at(url, folder) for url in options.get("extra_index_urls", ())]
        for link in options.get("find_links", ()):
            start = folder if os.path.exists(folder / link) else self._root
            self._extra.append(Index.at(link, start, is_flat=True))
        self._has_index &= not options.get("no_index")
        formats = [
            f"--{kind}-binary {package}"
            for kind in ("no", "only")
            for packages in options.get(f"{kind}_binary", ())
            for package in packages.split(",")
        ]
        self._source = replace(
            self._source,
            options=(*self._source.options, *formats),
            trusted_hosts=(*self._source.trusted_hosts, *options.get("trusted_hosts", ())),
            needs_hashes=self._source.needs_hashes or "require_hashes" in options,
        )
