"""Settings, read from asv's configuration file with its "adbench" key, and from pyproject.toml."""

import ast
import difflib
import json
import math
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import dedent
from typing import Any

from adbench.config.packaging_rules import would_be_packaged
from adbench.model.errors import UserError
from adbench.model.file_kinds import CONFIG_FILES
from adbench.model.metrics import GATED
from adbench.model.specs import Statement
from adbench.model.thresholds import Thresholds
from adbench.system.files import PROJECT_FOLDER
from adbench.system.git import Repo, enclosing

PLUGIN = ".adbench.asv_bridge"
_URL = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Config:
    root: Path  # the folder that holds the file
    project: str = ""
    repo: str = "."
    repo_subdir: str = ""
    suites: Path = Path("benchmarks")
    benchmarks: Path = Path("benchmarks")  # asv's own, which may be the same folder
    results: Path = Path("results")
    earlier_results: tuple[Path, ...] = ()  # other folders in which results may have been stored
    reports: Path = Path("reports")
    site: Path = Path("html")
    environments: Path = Path("env")
    build_command: tuple[str, ...] | None = None
    install_command: tuple[str, ...] | None = None
    install_timeout: float = 600
    thresholds: Thresholds = field(default_factory=Thresholds)
    has_threshold: bool = False  # its default was set, and so holds for --tests too
    gate: tuple[str, ...] | None = None  # without it, the default gate
    rule_out: float | None = None  # the gate fails where a slowdown of this share is not excluded
    affected: bool = False  # `compare` times only the cases that a change can reach
    pair: bool = True  # `asv run` pairs each commit with the previous one
    timeout: float = 600  # seconds that a case may take to prepare, or to give one sample
    memory_gb: float | None = None
    cache_gb: float = 5
    tune_malloc: bool = True
    fork: bool = True
    flush_l2: bool = False
    baseline: str | None = None
    statements: tuple[Statement, ...] = ()
    estimates: bool = False  # as --estimate-gpu asks

    @property
    def outputs(self) -> list[Path]:
        """The folders that adbench and asv write to."""
        return [self.results, *self.earlier_results, self.reports, self.site, self.environments]

    @property
    def builds(self) -> bool:
        return bool(self.build_command or self.install_command)

    def repository(self) -> Repo:
        """For a URL, that is the clone around the configuration."""
        folder = self.root / self.repo
        if not folder.is_dir() and not _URL.match(self.repo):
            raise UserError(f'asv.conf.json: there is no "repo" at {self.repo}: correct the path')
        repo = Repo.around(folder if folder.is_dir() else self.root)
        if not (repo.root / self.repo_subdir).is_dir():
            raise UserError(
                f'asv.conf.json: the repository has no "repo_subdir" {self.repo_subdir}: '
                "correct the path"
            )
        return repo


def locate(start: Path) -> Path | None:
    """The configuration file in this folder or the nearest above it, within one repository."""
    for folder in [start, *start.parents]:
        for name in CONFIG_FILES:
            if (folder / name).is_file():
                return folder / name
        if (folder / ".git").exists():
            break
    return None


def below(root: Path) -> Path | None:
    """Many asv projects keep their configuration in a folder such as benchmarks/."""
    return next((path for name in CONFIG_FILES for path in sorted(root.glob(f"*/{name}"))), None)


def load(path: Path | None = None) -> Config:
    path = path or locate(Path.cwd())
    if path is None:
        if _of_pyproject(root := enclosing(Path.cwd())):
            return default(root)
        raise UserError("there is no asv.conf.json here or above: run `adbench init` to make one")
    return from_settings(read(path), path.resolve().parent, path.name)


def default(root: Path) -> Config:
    """For a project with no asv.conf.json. All that adbench writes goes in one folder."""
    own, signs = Path(PROJECT_FOLDER), ("comparisons", "unfinished", "benchmarks.json")
    earlier = (root / name for name in ("results", "adbench_results"))
    given = _of_pyproject(root)
    usual = {"benchmark_dir": "suites", "results_dir": str(own / "results")}
    config = from_settings({key: usual[key] for key in usual.keys() - given}, root)
    return replace(
        config,
        earlier_results=tuple(f for f in earlier if any((f / sign).exists() for sign in signs)),
        reports=config.reports if "reports" in given else root / own / "reports",
    )


def _of_pyproject(root: Path) -> dict[str, Any]:
    """The [tool.adbench] table of the nearest pyproject.toml in the repository that has one."""
    for folder in [root, *root.parents]:
        path = folder / "pyproject.toml"
        try:
            text = path.read_text("utf-8-sig") if path.is_file() else ""
            tools = tomllib.loads(text).get("tool") if "adbench" in text else None
        except (OSError, ValueError) as error:
            raise UserError(f"{path} cannot be read ({error}): correct the file") from None
        if isinstance(tools, dict) and "adbench" in tools:
            if not isinstance(tools["adbench"], dict):
                raise UserError(f"{path}: tool.adbench must be a table, as in [tool.adbench]")
            return tools["adbench"]
        if (folder / ".git").exists():
            break
    return {}


def read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        try:
            settings = json.loads(text)
        except ValueError:
            import json5  # asv allows comments; this parser is slow, so it comes second

            settings = json5.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        cause = str(error).replace("<string>:", "line ")
        raise UserError(f"{path} cannot be read as JSON ({cause}): correct the file") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold one JSON object: correct the file")
    return settings


def from_settings(settings: Mapping[str, Any], root: Path, source: str = CONFIG_FILES[0]) -> Config:
    in_pyproject = _of_pyproject(root)

    def get(table: Mapping[str, Any], key: str, parse: Callable[[Any], Any], default: Any) -> Any:
        if key in in_pyproject and table.get(key) is not None:
            raise UserError(f'"{key}" is set in both {source} and pyproject.toml: remove one')
        value = in_pyproject.get(key, table.get(key))
        try:
            return default if value is None else parse(value)
        except ValueError as error:
            file = "pyproject.toml" if key in in_pyproject else source
            raise UserError(f'{file}: "{key}" {error}') from None

    own = get(settings, "adbench", _table, {})
    _refuse_unknown(own, [*_OWN], f'{source}: "adbench"')
    _refuse_unknown(in_pyproject, [*_OWN, *_SHARED_WITH_ASV], "pyproject.toml: [tool.adbench]")
    values = {key: get(own, key, parse, None) for key, parse in _OWN.items()}
    values = {key: value for key, value in values.items() if value is not None}
    suites = values.pop("suites", None) or get(settings, "benchmark_dir", _text, "benchmarks")

    def output(name: str) -> Path:
        """A folder that the settings leave to adbench is never one that would break the build."""
        is_safe = (root / name).exists() or not would_be_packaged(root, name)
        return root / name if is_safe else root / PROJECT_FOLDER / name

    # With the plugin, asv itself writes adbench's results, to the folder that it has by default.
    usual = root / "results" if PLUGIN in str(settings.get("plugins")) else output("results")
    results = root / get(settings, "results_dir", _text, usual)
    return Config(
        root=root,
        project=get(settings, "project", _text, root.name),
        repo=get(settings, "repo", _text, "."),
        repo_subdir=get(settings, "repo_subdir", _text, ""),
        suites=root / suites,
        benchmarks=root / get(settings, "benchmark_dir", _text, "benchmarks"),
        results=results,
        earlier_results=tuple({root / PROJECT_FOLDER / "results"} - {results}),
        reports=root / (values.pop("reports", None) or output("reports")),
        site=root / get(settings, "html_dir", _text, "html"),
        environments=root / get(settings, "env_dir", _text, "env"),
        build_command=get(settings, "build_command", _commands, None),
        install_command=get(settings, "install_command", _commands, None),
        install_timeout=get(settings, "install_timeout", _positive, 600),
        has_threshold="threshold" in values,
        thresholds=Thresholds(values.pop("threshold", 0.05), values.pop("thresholds", {})),
        **values,
    )


def is_set_in_pyproject(root: Path, key: str) -> bool:
    return key in _of_pyproject(root)


def _refuse_unknown(table: Mapping[str, Any], known: list[str], place: str) -> None:
    for key in sorted(table.keys() - set(known)):
        nearest = difflib.get_close_matches(key, known, 1) or known
        raise UserError(f'{place} has no setting "{key}": use {" or ".join(nearest)}')


def python(text: str) -> str:
    """Code with at least one statement."""
    try:
        compile(dedent(text), "<string>", "exec")
    except SyntaxError as error:
        raise ValueError(f"is not valid Python ({error.msg}, on line {error.lineno})") from None
    if not ast.parse(dedent(text)).body:
        raise ValueError("is empty")
    return text


def fraction(value: Any) -> float:
    """ "5%" or 0.05. A bare 5 could mean 5% or 500%, so it is refused."""
    text = str(value).strip()
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < (math.inf if text.endswith("%") else 1):
        raise ValueError(f"must be a share above zero, such as 5% or 0.05, not {text!r}")
    return number


def duration(text: str) -> float:
    """Seconds, from "90", "90s", "10m" or "1h30m"."""
    units = {"": 1, "s": 1, "m": 60, "h": 3600}
    parts = re.findall(r"(\d+(?:\.\d+)?)([smh]?)", text)
    seconds = sum(float(number) * units[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text or seconds <= 0:
        raise ValueError(f"must be a time such as 90s, 10m or 1h, not {text!r}")
    return seconds


def _of_type(kind: type, wanted: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError(f"must be {wanted}, not {value!r}")
        return value

    return parse


_text = _of_type(str, "text")
_table = _of_type(dict, "an object")


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list) else [value]))


def _commands(value: Any) -> tuple[str, ...]:
    if not all(command.strip() for command in _texts(value)):
        raise ValueError("has an empty command: fill it in, or remove it")
    return _texts(value)


def _positive(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"must be a number above zero, not {value!r}")
    return value


def _gate(value: Any) -> tuple[str, ...]:
    if not set(_texts(value)) <= set(GATED):
        raise ValueError(f"must list some of {', '.join(GATED)}, not {value!r}")
    return _texts(value)


def _statements(value: Any) -> tuple[Statement, ...]:
    def code(name: str, own: Mapping[str, Any], key: str) -> str:
        try:
            text = "\n".join(_texts(own.get(key, "")))
            return python(text) if key == "stmt" or text.strip() else ""
        except ValueError as error:
            raise ValueError(f'has "{name}", whose {key} {error}') from None

    for name, own in _table(value).items():
        is_table = isinstance(own, dict) and "stmt" in own and own.keys() <= {"setup", "stmt"}
        if not (is_table and name.strip()):
            raise ValueError(f'has "{name}", which must be a table of "stmt" and perhaps "setup"')
    return tuple(
        Statement(name, code(name, own, "setup"), code(name, own, "stmt"))
        for name, own in value.items()
    )


_SHARED_WITH_ASV = (
    *("repo_subdir", "build_command", "install_command", "install_timeout"),
    *("benchmark_dir", "results_dir"),
)
_OWN: dict[str, Callable[[Any], Any]] = {
    "threshold": fraction,
    "thresholds": lambda value: {key: fraction(item) for key, item in _table(value).items()},
    "gate": _gate,
    "rule_out": fraction,
    "affected": _of_type(bool, "true or false"),
    "pair": _of_type(bool, "true or false"),
    "timeout": _positive,
    "memory_gb": _positive,
    "cache_gb": _positive,
    "tune_malloc": _of_type(bool, "true or false"),
    "fork": _of_type(bool, "true or false"),
    "flush_l2": _of_type(bool, "true or false"),
    "suites": _text,
    "reports": _text,
    "baseline": _text,
    "statements": _statements,
}
