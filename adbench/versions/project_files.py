"""Reads the dependencies in a pyproject.toml, with the indexes of uv, Poetry and PDM."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from adbench.versions import interpreter
from adbench.versions.declared import (
    CONFIGURED,
    NO_INDEX,
    Declared,
    Index,
    Source,
    Weight,
    applies,
)

Table = Mapping[str, Any]


def read(project: Table, folder: Path) -> Declared:
    """Relative paths start at `folder`."""
    tool, indexes = project.get("tool", {}), Indexes(project, folder)
    uv, found = tool.get("uv", {}), Declared(source=indexes.general)
    for name, given in uv.get("sources", {}).items():
        found.sources[canonicalize_name(name)] = indexes.source_of(name)
        found.others.add((canonicalize_name(name), str(given)))
    overrides = map(Requirement, _texts(uv.get("override-dependencies", ())))
    overridden = {canonicalize_name(r.name) for r in overrides if applies(str(r.marker or ""))}
    for section, weight, texts in _lists(project):
        for requirement in map(Requirement, _texts(texts)):
            is_void = weight < Weight.OVERRIDE and canonicalize_name(requirement.name) in overridden
            source = indexes.source_of(requirement.name, section)
            found.add(requirement, source, Weight.OVERRIDDEN if is_void else weight, section)
    for section, name, given in _of_poetry(tool.get("poetry", {})):
        source = indexes.source_of(name, section)
        # To Poetry, a bare version is an exact one.
        exact = re.fullmatch(r"=*\s*(\d[\w.+!]*)", given.get("version", ""))
        if exact and name != "python":
            weight = Weight.OPTIONAL if section else Weight.PLAIN
            found.add(Requirement(f"{name}=={exact[1]}"), source, weight, section)
        else:
            found.sources[canonicalize_name(name)] = source
            found.others.add((canonicalize_name(name), str(given)))
    if "pixi" in tool:
        found.others.add(("pixi's table", str(tool["pixi"])))
    dynamic = tool.get("setuptools", {}).get("dynamic", {})
    for each in [
        dynamic.get("dependencies", {}),
        *dynamic.get("optional-dependencies", {}).values(),
    ]:
        found.included |= set(map(os.path.normpath, as_list(each.get("file", []))))
    return found


class Indexes:
    """Which index a project names for which package."""

    def __init__(self, project: Table, folder: Path) -> None:
        tool = project.get("tool", {})
        uv, poetry = tool.get("uv", {}), tool.get("poetry", {})
        self._of_poetry = {canonicalize_name(name): own for _, name, own in _of_poetry(poetry)}
        self._chosen = {canonicalize_name(n): own for n, own in uv.get("sources", {}).items()}
        self._named, self._of_pdm = {"pypi": CONFIGURED}, list[tuple[Table, Index]]()
        asked, has_default = list[Index](), False
        for table, index in uv_indexes(uv, folder):
            self._named[index.name.lower()] = index
            has_default |= bool(table.get("default"))
            if not table.get("explicit"):
                asked.append(index)
        for table in poetry.get("source", ()):
            index = Index.at(table["url"], folder, table["name"]) if "url" in table else CONFIGURED
            self._named[table["name"].lower()] = index
            priority = table.get("priority", "primary")
            has_default |= priority in ("primary", "default") and not table.get("secondary")
            if priority != "explicit":
                asked.append(index)
        for table in tool.get("pdm", {}).get("source", ()):
            name, is_flat = table["name"], table.get("type") == "find_links"
            url = table.get("url")
            index = Index.at(url, folder, name, is_flat) if url else Index("", name)
            self._of_pdm.append((table, index))
            has_default |= name == "pypi"
            asked.append(index)
        self.general = Source.of(*asked) if has_default else Source.of(*asked, CONFIGURED)

    def source_of(self, package: str, section: str = "") -> Source:
        """`section` is the extra or the group that asks for the package."""
        package = canonicalize_name(package)
        choices = [
            c for c in as_list(self._chosen.get(package, [])) if applies(c.get("marker", ""))
        ]
        for choice in choices:
            if not section or choice.get("extra", choice.get("group", section)) == section:
                return self._only(choice["index"]) if "index" in choice else NO_INDEX
        given = self._of_poetry.get(package, {})
        if given.keys() & {"git", "path", "url"}:
            return NO_INDEX
        if "source" in given:
            return self._only(given["source"])

        def among(key: str) -> list[Index]:
            tables = ((table.get(key, ()), index) for table, index in self._of_pdm)
            return [index for globs, index in tables if any(fnmatch(package, g) for g in globs)]

        if own := among("include_packages"):
            return replace(Source.of(*own), for_dependencies=self.general)
        return Source.of(*(i for i in self.general.indexes if i not in among("exclude_packages")))

    def _only(self, name: str) -> Source:
        index = self._named.get(name.lower(), Index("", name))
        return replace(Source.of(index), for_dependencies=self.general)


def uv_indexes(settings: Table, folder: Path) -> list[tuple[Table, Index]]:
    """Those in a table of uv's settings, in the order in which uv asks them."""
    tables = [
        *settings.get("index", ()),
        *({"url": url} for url in settings.get("extra-index-url", ())),
        *({"url": url, "format": "flat"} for url in settings.get("find-links", ())),
        *({"url": url, "default": True} for url in as_list(settings.get("index-url", []))),
    ]
    gives_way = settings.get("index-strategy", "").startswith("unsafe")
    return [
        (t, Index.at(t["url"], folder, t.get("name", ""), t.get("format") == "flat", gives_way))
        for t in sorted(tables, key=lambda table: bool(table.get("default")))
    ]


def suits_this_python(constraint: str) -> bool:
    """For one of Poetry's constraints. One that is not understood counts as met."""
    release = interpreter.markers()["python_full_version"]
    for option in constraint.split("||"):
        text = re.sub(r"~(?!=)\s*(\d+\.\d+)[\d.]*", r"==\1.*", option.replace("^", ">="))
        text = re.sub(r"^\s*(\d+\.\d+)(\.\*)?\s*$", r"==\1.*", text)
        with suppress(InvalidSpecifier):
            if not SpecifierSet(text).contains(release, prereleases=True):
                continue
        return True
    return False


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _lists(project: Table) -> Iterator[tuple[str, Weight, Iterable[Any]]]:
    table, tool = project.get("project", {}), project.get("tool", {})
    uv = tool.get("uv", {})
    for groups in (project.get("dependency-groups", {}), table.get("optional-dependencies", {})):
        yield from ((name, Weight.OPTIONAL, texts) for name, texts in groups.items())
    yield "dev", Weight.OPTIONAL, uv.get("dev-dependencies", ())
    yield "", Weight.PLAIN, [*table.get("dependencies", ()), *uv.get("constraint-dependencies", ())]
    yield "", Weight.OVERRIDE, uv.get("override-dependencies", ())


def _texts(entries: Iterable[Any]) -> list[str]:
    """Without the tables by which one group includes another."""
    return [each for each in entries if isinstance(each, str)]


def _of_poetry(poetry: Table) -> Iterator[tuple[str, str, Table]]:
    """The group, the name and the table of each dependency that applies here."""
    groups = {name: own.get("dependencies", {}) for name, own in poetry.get("group", {}).items()}
    groups = {"dev": poetry.get("dev-dependencies", {})} | groups
    for section, dependencies in (groups | {"": poetry.get("dependencies", {})}).items():
        for name, choices in dependencies.items():
            for choice in as_list(choices):
                given = choice if isinstance(choice, dict) else {"version": str(choice)}
                is_here = given.get("platform", sys.platform) == sys.platform
                is_here &= suits_this_python(given.get("python", ""))
                if is_here and applies(given.get("markers", "")):
                    yield section, name, given
