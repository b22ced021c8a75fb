"""What a runner must install to measure a project, read from its files without running any."""

import ast
import re
import sys
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from adbench.model.errors import UserError
from adbench.system.git import Repo
from adbench.versions import pins

_OLDEST_MINOR, _NEWEST_MINOR = 11, 20  # of Python 3
# These are installed wherever they are imported, since that is often inside a function.
_FRAMEWORKS = {"torch", "jax", "flax", "equinox", "optax"}
# Other names are never guessed from a module's, since a stranger may have taken them on the index.
_WELL_KNOWN = {
    **{name: name for name in (*_FRAMEWORKS, "pytest", "hypothesis", "pandas", "torchvision")},
    **{"yaml": "pyyaml", "PIL": "pillow", "sklearn": "scikit-learn", "cv2": "opencv-python"},
    **{"scipy": "scipy", "absl": "absl-py", "chex": "chex", "parameterized": "parameterized"},
    **{"pytest_benchmark": "pytest-benchmark", "pytest_codspeed": "pytest-codspeed"},
    **{"matplotlib": "matplotlib", "packaging": "packaging", "asv_runner": "asv-runner"},
}
_ALWAYS_THERE = {"adbench", "numpy"}
_PLUGINS = {r"--cov\b": "pytest-cov", r"[ '\"]-n ?(auto|\d)|--numprocesses": "pytest-xdist"}
_PLUGINS |= {r"--timeout\b": "pytest-timeout", r"--benchmark-": "pytest-benchmark"}


class Bundle(NamedTuple):
    """A set of packages that one flag installs."""

    kind: str  # "extra", "group", "file" or "environment"
    name: str


@dataclass(frozen=True)
class Needs:
    folder: str  # of the project, within the repository
    python: str
    manager: str  # "pip", "uv", "poetry" or "pixi"
    is_locked: bool
    is_package: bool
    bundles: Sequence[Bundle]
    packages: Sequence[str]  # that are imported, but declared nowhere
    unknown: Sequence[str]  # modules of which the package is not known
    has_submodules: bool
    has_lfs: bool
    hashed: Sequence[str]  # those of the files that give hashes
    uses_torch: bool

    def named(self, kind: str) -> list[str]:
        return [each.name for each in self.bundles if each.kind == kind]


def of_project(
    repo: Repo, folder: str, sources: Sequence[Path], runner: str, assumed: Collection[str] = ()
) -> Needs:
    """`sources` hold its benchmarks or tests, which `runner` runs: "benchmarks", "tests" or ""."""
    root, tracked = repo.root / folder, [*repo.tracked(), *repo.untracked()]
    project = _toml(root / "pyproject.toml")
    tool = project.get("tool", {})
    pixi = _toml(root / "pixi.toml") or tool.get("pixi", {})
    manager = _manager(root, tool, pixi)
    always, bundles = _declared(project, manager, pixi)
    for name in filter(pins.is_requirements_file, tracked):
        if manager == "pip" and name.endswith(".txt") and "constraint" not in name:
            found = pins.read(repo.root / name, name)
            bundles[Bundle("file", name)] = {*found.pins, *(each for each, _ in found.others)}
    usual = Bundle("file", str(PurePath(folder, "requirements.txt")))
    declared, required = always.union(*bundles.values()), always or bundles.get(usual, set())
    wanted, unknown = _imported(repo.root, tracked, sources, declared, required)
    wanted |= {*assumed, *_for_pytest(root, runner, declared)}
    wanted.discard(canonicalize_name(project.get("project", {}).get("name", "")))
    is_package = (root / "setup.py").is_file() or bool(project.keys() & {"project", "build-system"})
    is_a_lock = usual in bundles and "--hash" in _text(repo.root / usual.name)
    chosen = [usual] if usual in bundles and (is_a_lock or not always) else []
    left = wanted.difference(always, *(bundles[each] for each in chosen))
    while best := _best(bundles, left):
        chosen.append(best)
        left -= bundles[best]
        if best.kind == "environment":  # only one can be used at a time
            break
    attributes = (repo.root / name for name in tracked if name.endswith(".gitattributes"))
    return Needs(
        *(folder, _python(root, project, pixi), manager),
        is_locked=str(PurePath(folder, f"{manager}.lock")) in tracked,
        is_package=is_package or "poetry" in tool,
        bundles=chosen,
        packages=sorted(left),
        unknown=sorted(unknown),
        has_submodules=".gitmodules" in tracked,
        has_lfs=any("filter=lfs" in _text(path) for path in attributes),
        hashed=[n for kind, n in chosen if kind == "file" and "--hash" in _text(repo.root / n)],
        uses_torch="torch" in wanted.union(always, *(bundles[each] for each in chosen)),
    )


def _manager(root: Path, tool: Mapping[str, Any], pixi: Mapping[str, Any]) -> str:
    locks = (name for name in ("uv", "poetry", "pixi") if (root / f"{name}.lock").is_file())
    tables = (name for name in ("poetry", "uv") if name in tool)
    return next(locks, "pixi" if pixi else next(tables, "pip"))


def _python(root: Path, project: Mapping[str, Any], pixi: Mapping[str, Any]) -> str:
    """The project's own choice, or else the running version, or else the oldest that will do."""
    poetry = project.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python", "")
    script = _text(root / "setup.py") + _text(root / "setup.cfg")
    stated = re.findall(r"python_requires\s*=\s*['\"]?([<>=!~][\d.*<>=!~, ]+\d\*?)", script)
    stated += [project.get("project", {}).get("requires-python", ""), poetry]
    stated.append(pixi.get("dependencies", {}).get("python", ""))
    allowed = SpecifierSet()
    for text in map(str, stated):
        text = re.sub(r"^~(?=\d)|^=?(?=\d)", "==", text.replace("^", ">="))
        with suppress(InvalidSpecifier):
            allowed &= SpecifierSet(re.sub(r"^==(3\.\d+)[.\d]*$", r"==\1.*", text))
    chosen = map(int, re.findall(r"(?m)^\D*3\.(\d+)", _text(root / ".python-version")))
    for minor in [*chosen, sys.version_info.minor, *range(_OLDEST_MINOR, _NEWEST_MINOR)]:
        if minor >= _OLDEST_MINOR and (f"3.{minor}.0" in allowed or f"3.{minor}.99" in allowed):
            return f"3.{minor}"
    raise UserError(
        f"the project asks for Python {allowed}, and adbench needs 3.11 or later, so the workflows "
        "would fail: allow a newer Python"
    )


def _declared(
    project: Mapping[str, Any], manager: str, pixi: Mapping[str, Any]
) -> tuple[set[str], dict[Bundle, set[str]]]:
    """The packages that are always installed, and those of each bundle."""
    table, tool = project.get("project", {}), project.get("tool", {})
    lists = {Bundle("extra", n): own for n, own in table.get("optional-dependencies", {}).items()}
    lists |= {Bundle("group", n): own for n, own in project.get("dependency-groups", {}).items()}
    always = list(table.get("dependencies", ()))
    if manager == "uv" and (dev := tool.get("uv", {}).get("dev-dependencies")):
        lists[Bundle("group", "dev")] = [*lists.get(Bundle("group", "dev"), ()), *dev]
    if manager == "poetry":
        poetry = tool.get("poetry", {})
        lists |= {Bundle("extra", name): own for name, own in poetry.get("extras", {}).items()}
        groups = {"dev": {"dependencies": poetry.get("dev-dependencies")}} | poetry.get("group", {})
        lists |= {Bundle("group", n): d for n, g in groups.items() if (d := g.get("dependencies"))}
        given = poetry.get("dependencies", {}).items()
        always += [n for n, own in given if not (isinstance(own, dict) and own.get("optional"))]

    def names(entries: Iterable[Any], depth: int = 0) -> Iterator[str]:
        for entry in entries if depth < len(lists) + 1 else ():
            found = re.match(r"\s*([\w.-]+)\s*(?:\[(.*?)\])?", str(entry))
            inner = (
                [Bundle("group", entry.get("include-group", ""))] if isinstance(entry, dict) else []
            )
            if found and canonicalize_name(found[1]) == canonicalize_name(table.get("name", "")):
                inner = [Bundle("extra", name.strip()) for name in (found[2] or "").split(",")]
            yield from [canonicalize_name(found[1])] if found and not inner else ()
            yield from (name for each in inner for name in names(lists.get(each, ()), depth + 1))

    bundles = {bundle: set(names(entries)) for bundle, entries in lists.items()}
    if manager != "pixi":
        return set(names(always)), bundles

    def of_feature(name: str, own: Mapping[str, Any]) -> set[str]:
        listed = {*names([*own.get("dependencies", ()), *own.get("pypi-dependencies", ())])}
        listed |= {"torch"} if any(each.startswith("pytorch") for each in listed) else set()
        return listed.union(*(bundles.get(Bundle(kind, name), ()) for kind in ("extra", "group")))

    environments = {
        Bundle("environment", name): {
            package
            for feature in (own.get("features", ()) if isinstance(own, dict) else own)
            for package in of_feature(feature, pixi.get("feature", {}).get(feature, {}))
        }
        for name, own in pixi.get("environments", {}).items()
    }
    return {*names(always), *of_feature("", pixi)}, environments


def _best(bundles: Mapping[Bundle, set[str]], wanted: set[str]) -> Bundle | None:
    """The one that has the most of what is wanted, for the fewest other packages."""

    def merit(bundle: Bundle) -> tuple[int, int]:
        return len(bundles[bundle] & wanted), -len(bundles[bundle])

    return max((each for each in bundles if bundles[each] & wanted), key=merit, default=None)


def _imported(
    root: Path,
    tracked: Sequence[str],
    sources: Sequence[Path],
    declared: Collection[str],
    always: Collection[str],
) -> tuple[set[str], set[str]]:
    """The packages that the sources need, and the modules of which the package is not known."""
    code = [root / name for name in tracked if name.endswith(".py")]
    own = {part.removesuffix(".py") for name in tracked for part in PurePath(name).parts}
    files = {path for path in code if path.name == "conftest.py" and path.parent == root}
    files |= {f for source in sources for f in [source, *source.rglob("*.py")] if f.is_file()}
    installed, modules = metadata.packages_distributions(), set[str]()
    for path in files:
        at_the_top, anywhere = _imports(path)
        modules |= (at_the_top - own) | (anywhere & _FRAMEWORKS)
    # A research project may declare nothing. One that does declare a framework needs no other,
    # whatever some converter of its own imports.
    for path in code if _FRAMEWORKS.isdisjoint(always) else ():
        if not re.match(r"(docs?|examples?|scripts?)/", str(path.relative_to(root))):
            modules |= _imports(path)[0] & _FRAMEWORKS - own
    packages, unknown = set[str](), set[str]()
    for module in modules - _ALWAYS_THERE - sys.stdlib_module_names:
        known = [*filter(None, [_WELL_KNOWN.get(module)]), *installed.get(module, ())]
        guesses = map(canonicalize_name, [module, *known, f"py{module}", f"python-{module}"])
        if name := next((each for each in guesses if each in declared), next(iter(known), "")):
            packages.add(canonicalize_name(name))
        else:
            unknown.add(module)
    return packages, unknown


def _imports(path: Path) -> tuple[set[str], set[str]]:
    """The modules that a file imports at its top, and all that it imports outside a `try`."""

    def named(nodes: Iterable[ast.AST]) -> set[str]:
        found = set()
        for node in nodes:
            if isinstance(node, ast.Import):
                found |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.add(node.module or "")
        return {name.partition(".")[0] for name in found}

    with suppress(OSError, SyntaxError, ValueError):
        tree = ast.parse(path.read_bytes())
        tried = {id(n) for each in ast.walk(tree) if isinstance(each, ast.Try) for n in each.body}
        return named(tree.body), named(n for n in ast.walk(tree) if id(n) not in tried)
    return set(), set()


def _for_pytest(root: Path, runner: str, declared: Collection[str]) -> set[str]:
    """pytest stops at once if its settings use an option of a plugin that is missing."""
    if not runner:
        return set()
    names = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
    options = re.findall(
        r"(?s)\baddopts\b.*?(?:\n\w|\Z)", "\n".join(_text(root / n) for n in names)
    )
    found = {
        "pytest",
        *(plugin for flag, plugin in _PLUGINS.items() if re.search(flag, str(options))),
    }
    if runner == "benchmarks":
        uses_codspeed = "pytest-codspeed" in declared and "pytest-benchmark" not in declared
        found.add("pytest-codspeed" if uses_codspeed else "pytest-benchmark")
    return found


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except ValueError as error:
        raise UserError(f"{path.name} cannot be read ({error}): correct it") from None


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
