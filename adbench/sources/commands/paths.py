"""Turns a command's paths into the working tree into paths into one version's copy.

Otherwise both sides would run the working tree's code, and would write over the user's files.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from adbench.model.specs import Tree

# One part of a shell word: in single quotes, in double quotes, or bare.
_PART = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?:\\.|[^\s'"\\;&|<>()])+""")
_PATH_START = re.compile(r"(?<![\w./~$}-])(?=/|~|\$)")
_PATH_END = re.compile(r"""(?=[/\s:;&|<>()'",]|$)""")


def in_command(text: str, tree: Tree) -> str:
    def moved(found: re.Match[str]) -> str:
        part = found[0]
        if part[0] in "'\"":
            return part[0] + _moved(part[1:-1], tree) + part[0]
        return _moved(part, tree, is_bare=True)

    return _PART.sub(moved, text)


def in_variables(variables: Mapping[str, str], tree: Tree) -> dict[str, str]:
    """A variable may name the project's folder. Data that the copy lacks stays where it is."""

    def moved(path: str) -> str:
        copy = _in_copy(path, tree) if os.path.isabs(path) else None
        return copy if copy and os.path.exists(copy) else path

    return {
        name: os.pathsep.join(map(moved, value.split(os.pathsep)))
        for name, value in variables.items()
    }


def _moved(text: str, tree: Tree, is_bare: bool = False) -> str:
    """However the path is spelt: through a link, with `~`, or with a variable."""
    done, position = "", 0
    for start in (each.start() for each in _PATH_START.finditer(text)):
        for end, copy in _entrances(text, start, tree) if start >= position else ():
            done += text[position:start] + (shlex.quote(copy) if is_bare else copy)
            position = end
    return done + text[position:]


def _entrances(text: str, start: int, tree: Tree) -> Iterator[tuple[int, str]]:
    """Where the path that starts here first enters the working tree, if it does."""
    for end in (each.start() for each in _PATH_END.finditer(text, start + 1)):
        path = os.path.expandvars(os.path.expanduser(text[start:end].replace("\\ ", " ")))
        if not os.path.isabs(path) or text[start:end].strip("${}") == "PWD":
            return
        if copy := _in_copy(path, tree):
            rest = re.split(r"""[\s:;&|<>()'",]""", text[end:])[0]
            if _in_copy(path + rest, tree):
                yield end, copy
            return


def _in_copy(path: str, tree: Tree) -> str | None:
    """None outside the working tree, and for an environment or a cache that is kept in it."""
    real, origin = Path(os.path.realpath(os.path.dirname(path))), Path(tree.origin)
    real = real / os.path.basename(path)
    real = real if real.is_relative_to(origin) else Path(os.path.realpath(path))
    if not real.is_relative_to(origin):
        return None
    inner = [each for each in (real, *real.parents) if origin in each.parents]
    marks = ("pyvenv.cfg", "conda-meta", ".adbench-folder")
    if any(os.path.exists(each / mark) for each in inner for mark in marks):
        return None
    return os.path.normpath(Path(tree.root, real.relative_to(origin)))
