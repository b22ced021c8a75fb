"""`adbench init`. It only ever adds: no file is replaced and no setting is changed."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from adbench import config as configuration
from adbench import files, machine
from adbench.commands import DONE
from adbench.commands.output import shown
from adbench.config import Config
from adbench.console import say
from adbench.git import Repo
from adbench.model.arms import is_test_file

_PLUGIN = ".adbench.asv_bridge"
_USES_FIXTURE = rb"def test\w*\([^)]*\bbenchmark\b"
_ASV_BENCHMARK = rb"def (time|timeraw|track|mem|peakmem)_"
_WORKFLOWS = ("adbench-pull-request.yml", "adbench-comment.yml", "adbench-nightly.yml")


def init(core: bool, ci: bool) -> int:
    repo = Repo.around(Path.cwd())
    path = configuration.locate(Path.cwd()) or _existing_below(repo.root)
    is_new = path is None
    if path is None:
        path = repo.root / configuration.FILE_NAMES[0]
        _create(path, json.dumps(_new_settings(repo.root), indent=4, ensure_ascii=False) + "\n")
    else:
        _complete(path)
    config = configuration.load(path)
    has_suite = any(b"adbench" in file.read_bytes() for file in config.suites.rglob("*.py"))
    existing = _existing_benchmarks(repo, config) if ci else []
    if core or not existing:
        _create(config.suites / "__init__.py", "")
    if core:
        core_suite, taken = _scaffold("core.py.txt"), config.suites / "core.py"
        is_other = taken.exists() and b"adbench" not in taken.read_bytes()
        _create(config.suites / "adbench_core.py" if is_other else taken, core_suite)
    elif not (has_suite or existing):
        name = "adbench_example.py" if (config.suites / "example.py").exists() else "example.py"
        _create(config.suites / name, _scaffold("example.py.txt"))
    _ignore(config, everything=is_new)
    if ci:
        _add_workflows(repo.root, existing, path.resolve())
    where = "" if path.parent in (Path.cwd(), *Path.cwd().parents) else f" in {shown(path.parent)}"
    if existing:
        say(f"The workflows use your own benchmarks. Try `adbench compare {shlex.join(existing)}`.")
        return DONE
    say(
        f"Next: describe your models in {shown(config.suites)}/, then run `adbench compare`{where}."
    )
    return DONE


def _existing_below(root: Path) -> Path | None:
    """Many asv projects keep their configuration in a folder such as benchmarks/."""
    return next(
        (path for name in configuration.FILE_NAMES for path in sorted(root.glob(f"*/{name}"))), None
    )


def _new_settings(root: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {"version": 1, "project": root.name, "repo": "."}
    markers = ("pyproject.toml", "setup.py", "src")
    inner = {path.parent.name for marker in markers for path in root.glob(f"[!.]*/{marker}")}
    if len(inner) == 1 and not any((root / marker).exists() for marker in markers):
        settings["repo_subdir"] = inner.pop()
    return settings | {
        "branches": ["HEAD"],
        "plugins": [_PLUGIN],
        "environment_type": machine.ENVIRONMENT_TYPE,
        "benchmark_dir": _unused(root, "suites"),
        "results_dir": _unused(root, "results"),
        "env_dir": ".asv/env",
        "html_dir": ".asv/html",
        "adbench": {"threshold": "5%"} | _reports(root),
    }


def _unused(root: Path, name: str) -> str:
    """A folder of the user's own must be neither written to nor ignored."""
    folder = root / name
    ours = any(
        b"import" in (text := f.read_bytes()) and b"adbench" in text for f in folder.glob("*.py")
    )
    return f"adbench_{name}" if folder.exists() and not ours else name


def _reports(root: Path) -> dict[str, str]:
    return {} if _unused(root, "reports") == "reports" else {"reports": "adbench_reports"}


def _complete(path: Path) -> None:
    """Inserts the missing keys as text, so that comments and layout survive."""
    settings = configuration.read(path)
    configuration.from_settings(settings, path.parent, path.name)
    missing: dict[str, Any] = {}
    if "environment_type" not in settings and "plugins" not in settings:
        missing |= {"plugins": [_PLUGIN], "environment_type": machine.ENVIRONMENT_TYPE}
    if "adbench" not in settings:
        missing["adbench"] = {"threshold": "5%"} | _reports(path.parent)
        if (settings | missing).get("environment_type") not in (
            machine.ENVIRONMENT_TYPE,
            "existing",
        ):
            # asv's own environments lack adbench, and one failed import would stop every benchmark.
            missing["adbench"]["suites"] = _unused(path.parent, "suites")
            say("asv builds its own environments here, so adbench's suites get a folder apart.")
    if missing:
        text = path.read_bytes().decode()
        opening = re.match(r"(?:\s|\ufeff|//[^\n]*|/\*.*?\*/)*\{", text, re.DOTALL)
        assert opening
        newline = "\r\n" if "\r\n" in text else "\n"
        added = ",".join(
            f'{newline}    "{key}": {json.dumps(value)}' for key, value in missing.items()
        )
        files.write(path, opening[0] + added + "," * bool(settings) + text[opening.end() :])
        say(f"Added {', '.join(missing)} to {shown(path)}")


def _ignore(config: Config, everything: bool) -> None:
    """An existing project may well commit its results, so they are not ignored there."""
    ignored = [config.reports, config.suites / "__pycache__"]
    if everything:
        ignored += [config.results, config.root / ".asv"]
    path = config.root / ".gitignore"
    text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    rules = [rule for rule in _rules(ignored, config.root) if rule not in text.split()]
    if rules:
        with files.explained(path), path.open("a", encoding="utf-8") as file:
            file.write(
                "\n" * (text[-1:] not in ("", "\n")) + "".join(f"{rule}\n" for rule in rules)
            )
        say(f"Added {' '.join(rules)} to {shown(path)}")


def _rules(folders: list[Path], root: Path) -> Iterator[str]:
    # Anchored: a bare `results/` would also hide a package of that name.
    return (f"/{folder.relative_to(root)}/" for folder in folders if root in folder.parents)


def _existing_benchmarks(repo: Repo, config: Config) -> list[str]:
    """The flags that select the benchmarks that the project has for other tools."""

    def has(file: Path, pattern: bytes) -> bool:
        return file.is_file() and bool(re.search(pattern, file.read_bytes()))

    tests = [n for n in repo.tracked() if is_test_file(n) and has(repo.root / n, _USES_FIXTURE)]
    # A folder stands for its files, so that benchmarks which are added later are run too.
    places = {os.path.dirname(name) or name for name in tests}
    outermost = sorted(p for p in places if not any(p.startswith(f"{other}/") for other in places))
    flags = [word for place in outermost for word in ("--pytest", place)]
    if any(has(file, _ASV_BENCHMARK) for file in config.benchmarks.rglob("*.py")):
        flags.append("--asv")
    elif flags and any(b"adbench" in file.read_bytes() for file in config.suites.rglob("*.py")):
        flags.append("--asv")  # which brings in adbench's own suites too
    return flags


def _add_workflows(root: Path, flags: list[str], config_file: Path) -> None:
    if config_file.parent != root:
        flags = [*flags, "--config", str(config_file.relative_to(root))] if flags else flags
    # Quoted for the shell, and with nothing that YAML or Actions would act on.
    words = "".join(f" {shlex.quote(w)}" for w in flags if not re.search(r"[#\n]|: |\$\{\{", w))
    for name in _WORKFLOWS:
        text = re.sub(
            r"adbench (compare|ci nightly)(?= )", lambda found: found[0] + words, _scaffold(name)
        )
        _create(root / ".github" / "workflows" / name, text)
    source = _public_source()
    action = _scaffold("action.yml.txt").replace("@SOURCE@", source)
    if "--pytest" in flags:
        action = action.replace("run: pip install .", "run: pip install . pytest-benchmark")
    _create(root / ".github" / "actions" / "adbench" / "action.yml", action)
    if not source:
        say("Set ADBENCH_SOURCE in .github/actions/adbench/action.yml to adbench's git URL.")


def _public_source() -> str:
    """Where this adbench was installed from, if a runner could reach that too."""
    with suppress(metadata.PackageNotFoundError, KeyError, TypeError):
        origin = json.loads(
            metadata.distribution("adbench-layers").read_text("direct_url.json") or "{}"
        )
        if re.fullmatch(r"https://[\w./-]+", origin["url"]):
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""


def _scaffold(name: str) -> str:
    return (resources.files("adbench") / "scaffold" / name).read_text(encoding="utf-8")


def _create(path: Path, text: str) -> None:
    if not path.exists():
        files.write(path, text)
        say(f"Wrote {shown(path)}")
