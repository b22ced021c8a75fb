"""Whether a new top-level folder would break a project's build, or end up in its wheel."""

import ast
import configparser
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any


def would_be_packaged(root: Path, name: str) -> bool:
    """Nothing of the project is run to find out, so the answer is yes wherever it is in doubt."""
    pyproject, script, options = (root / n for n in ("pyproject.toml", "setup.py", "setup.cfg"))
    try:
        settings = tomllib.loads(pyproject.read_text("utf-8-sig")) if pyproject.is_file() else {}
        backend = settings.get("build-system", {}).get("build-backend", "setuptools")
        if backend.startswith(("hatchling", "flit", "poetry", "maturin", "mesonpy", "uv_build")):
            return False  # these look for the package that is named after the project
        if not (pyproject.is_file() or script.is_file() or options.is_file()):
            return False
        answers = [
            _by_table(settings.get("tool", {}).get("setuptools", {}), name),
            _by_setup_cfg(options, name),
            _by_setup_py(script, name) if script.is_file() else None,
        ]
    except (OSError, ValueError, SyntaxError, AttributeError, TypeError, configparser.Error):
        return True
    explicit = [answer for answer in answers if answer is not None]
    # Without a list of packages, setuptools searches src/ if there is one, and else the top.
    return any(explicit) if explicit else not (root / "src").is_dir()


def _by_table(table: dict[str, Any], name: str) -> bool | None:
    if isinstance(packages := table.get("packages"), dict):
        search = packages.get("find", {})
        return _is_found(name, search.get("where", ["."]), search.get("include", ["*"]))
    return False if packages is not None or "py-modules" in table else None


def _by_setup_cfg(path: Path, name: str) -> bool | None:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(path, "utf-8-sig")

    def listed(key: str, default: str) -> list[str]:
        text = parser.get("options.packages.find", key, fallback=default)
        return text.replace(",", " ").split()

    if (packages := parser.get("options", "packages", fallback="")).strip().startswith("find"):
        return _is_found(name, listed("where", "."), listed("include", "*"))
    return False if packages or parser.has_option("options", "py_modules") else None


def _by_setup_py(path: Path, name: str) -> bool | None:
    calls = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)]
    searches = [
        dict(zip(("where", "exclude", "include"), call.args, strict=False))
        | {keyword.arg or "": keyword.value for keyword in call.keywords}
        for call in calls
        if ast.unparse(call.func).endswith(("find_packages", "find_namespace_packages"))
    ]
    for search in searches:
        where = ast.literal_eval(search["where"]) if "where" in search else "."
        include = ast.literal_eval(search["include"]) if "include" in search else ["*"]
        if _is_found(name, [where], include):
            return True
    given = {keyword.arg for call in calls for keyword in call.keywords}
    return False if searches or given & {"packages", "py_modules", "ext_modules"} else None


def _is_found(name: str, where: Sequence[str], include: Sequence[str]) -> bool:
    searches_top = any(Path(folder) == Path() for folder in where)
    return searches_top and any(fnmatch(name, pattern) for pattern in include)
