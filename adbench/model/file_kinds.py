"""What a project's file is, as far as its name can tell.

`versions/tests.py` also reads the files, to tell tests from library modules that look like them.
"""

import os
import re
from pathlib import PurePath

CONFIG_FILES = ("asv.conf.json", "asv.conf.jsonc")
_CODE = {
    *(".py", ".pyx", ".pxd", ".pxi", ".so", ".toml", ".rs", ".cmake", ".f", ".f90"),
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip", ".metal"),
}
_PROSE = {".md", ".rst", ".log", ".out", ".pyi", ".ipynb"}


def is_code(name: str) -> bool:
    return PurePath(name).suffix.lower() in _CODE


def is_native(name: str) -> bool:
    return is_code(name) and not name.endswith((".py", ".toml"))


def is_inert(name: str) -> bool:
    """True for what no build reads, and no case unless it is seen to."""
    path = PurePath(name)
    settings = path.name in (*CONFIG_FILES, ".gitignore", "LICENSE")
    return settings or path.suffix in _PROSE or path.parts[0] in (".github", "docs", "doc")


def is_unit_test_file(path: str) -> bool:
    """As pytest finds them by default."""
    return bool(re.fullmatch(r"test_.*\.py|.*_test\.py", os.path.basename(path)))


def is_test_file(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith(".py") and bool(re.match(r"conftest\.py|(test|bench)_|.*_test\.py", name))


def is_in_a_test_folder(path: str) -> bool:
    return not {"test", "tests"}.isdisjoint(PurePath(path).parts[:-1])
