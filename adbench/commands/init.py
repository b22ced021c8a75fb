"""`adbench init`. Unless it is asked to update the workflows, it only ever adds."""

import json
import re
import shlex
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from adbench import config as configuration
from adbench.commands import DONE, detection
from adbench.config import PLUGIN, Config
from adbench.config.packaging_rules import would_be_packaged
from adbench.model.file_kinds import CONFIG_FILES
from adbench.model.specs import Existing
from adbench.scaffold import action, needs
from adbench.scaffold.workflows import add_action, add_workflows, create, template
from adbench.system import files, machine
from adbench.system.console import say, shown
from adbench.system.git import Repo


def init(core: bool, ci: bool, update: bool = False, source: str = "") -> int:
    source = action.given_source(source) if source else ""
    ci |= update or bool(source)
    repo = Repo.around(Path.cwd())
    path = configuration.locate(Path.cwd()) or configuration.below(repo.root)
    is_new = path is None
    if ci and is_new and not core and _add_ci_alone(repo, source, update):
        return DONE
    if path is None:
        path = repo.root / CONFIG_FILES[0]
        create(path, json.dumps(_new_settings(repo.root), indent=4, ensure_ascii=False) + "\n")
    else:
        _complete(path)
    config = configuration.load(path)
    has_suite = detection.has_suites(config)
    benchmarks = tuple(detection.pytest_benchmarks(repo))
    # --asv also brings in adbench's own suites, beside pytest's benchmarks.
    with_asv = detection.has_asv_benchmarks(config) or bool(benchmarks and has_suite)
    existing = detection.flags(Existing(benchmarks, asv=with_asv)) if ci else []
    if core or not existing:
        create(config.suites / "__init__.py", "")
    if core:
        core_suite, taken = template("core.py.txt"), config.suites / "core.py"
        is_other = taken.exists() and b"adbench" not in taken.read_bytes()
        create(config.suites / "adbench_core.py" if is_other else taken, core_suite)
    elif not (has_suite or existing):
        name = "adbench_example.py" if (config.suites / "example.py").exists() else "example.py"
        create(config.suites / name, _example())
    _ignore(config, everything=is_new)
    if ci:
        used = [config.suites, config.benchmarks, *(repo.root / each for each in benchmarks)]
        # Built-in layers import no framework, and run on those that are installed.
        suites = (file.read_bytes() for file in config.suites.rglob("*.py"))
        is_described = any(re.search(rb"Workload\(\s*(Dense|Conv|Chain|vgg16)", t) for t in suites)
        frameworks = [name for name in ("torch", "jax", "flax") if is_described]
        frameworks += ["asv-runner"] if with_asv else []
        runner = "benchmarks" if benchmarks else ""
        found = needs.of_project(repo, config.repo_subdir, used, runner, frameworks)
        add_workflows(repo.root, existing, path.resolve(), found, update)
        add_action(repo.root, found, source, update)
    where = "" if path.parent in (Path.cwd(), *Path.cwd().parents) else f" in {shown(path.parent)}"
    if existing:
        say(f"The workflows use your own benchmarks. Try `adbench compare {shlex.join(existing)}`.")
        return DONE
    first = "" if has_suite else f"describe your models in {shown(config.suites)}/, then "
    say(f"Next: {first}run `adbench compare`{where}.")
    return DONE


def _add_ci_alone(repo: Repo, source: str, update: bool) -> bool:
    """For saved statements or unit tests, which an example suite would only displace."""
    folder = _new_settings(repo.root).get("repo_subdir", "")
    if configuration.default(repo.root).statements:
        flags, what = ["--statements"], "saved statements"
        found = needs.of_project(repo, folder, [], "")
    elif not detection.pytest_benchmarks(repo) and (tests := detection.unit_tests(repo)):
        flags, what = detection.flags(Existing(tests=tuple(tests))), "tests"
        found = needs.of_project(repo, folder, detection.unit_test_files(repo), "tests")
    else:
        return False
    add_workflows(repo.root, flags, repo.root / CONFIG_FILES[0], found, update)
    add_action(repo.root, found, source, update)
    say(f"This project has no benchmarks, so the workflow uses its {what}. Try `adbench compare`.")
    return True


def _example() -> str:
    """With a model for each framework that is installed, or else with a plain function."""
    text = template("example.py.txt")
    models = {"torch": ("torch_model", ["torch"]), "jax": ("flax_model", ["jax", "flax"])}
    absent = [name for name, (_, needs) in models.items() if not all(map(find_spec, needs))]
    if len(absent) == len(models):
        return template("example_call.py.txt")
    for name in absent:
        text = text.replace(f", {name}={models[name][0]}", "")
        text = re.sub(rf"def {models[name][0]}\(\):.*?\n\n\n", "", text, flags=re.DOTALL)
    return text


def _new_settings(root: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {"version": 1, "project": root.name, "repo": "."}
    markers = ("pyproject.toml", "setup.py", "src")
    inner = {path.parent.name for marker in markers for path in root.glob(f"[!.]*/{marker}")}
    if len(inner) == 1 and not any((root / marker).exists() for marker in markers):
        settings["repo_subdir"] = inner.pop()
    settings |= {
        "branches": ["HEAD"],
        "plugins": [PLUGIN],
        "environment_type": machine.ENVIRONMENT_TYPE,
        "benchmark_dir": _unused(root, "suites"),
        "results_dir": _unused(root, "results"),
        "env_dir": ".asv/env",
        "html_dir": ".asv/html",
        "adbench": _own_settings(root),
    }
    return _not_in_pyproject(root, settings)


def _own_settings(root: Path) -> dict[str, Any]:
    return _not_in_pyproject(root, {"threshold": "5%"} | _reports(root))


def _not_in_pyproject(root: Path, settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if not configuration.is_set_in_pyproject(root, k)}


def _unused(root: Path, name: str) -> str:
    """A folder that is not the user's own, and that stays out of the project's build."""
    folder = root / name
    ours = any(
        b"import" in (text := f.read_bytes()) and b"adbench" in text for f in folder.glob("*.py")
    )
    if ours:
        return name
    free = f"adbench_{name}" if folder.exists() else name
    return f"{files.PROJECT_FOLDER}/{name}" if would_be_packaged(root, free) else free


def _reports(root: Path) -> dict[str, str]:
    folder = _unused(root, "reports")
    return {} if folder == "reports" else {"reports": folder}


def _complete(path: Path) -> None:
    """Inserts the missing keys as text, so that comments and layout survive."""
    settings = configuration.read(path)
    config = configuration.from_settings(settings, path.parent, path.name)
    missing: dict[str, Any] = {}
    if "environment_type" not in settings and "plugins" not in settings:
        missing |= {"plugins": [PLUGIN], "environment_type": machine.ENVIRONMENT_TYPE}
        if "results_dir" not in settings and config.results != path.parent / "results":
            missing["results_dir"] = str(config.results.relative_to(path.parent))
    if "adbench" not in settings:
        missing["adbench"] = _own_settings(path.parent)
        if (settings | missing).get("environment_type") not in (
            machine.ENVIRONMENT_TYPE,
            "existing",
        ):
            # asv's own environments lack adbench, and one failed import would stop every benchmark.
            missing["adbench"]["suites"] = _unused(path.parent, "suites")
            say("asv builds its own environments here, so adbench's suites get a folder apart.")
        elif _would_become_a_package(config):
            missing["adbench"]["suites"] = f"{files.PROJECT_FOLDER}/suites"
    if missing:
        text = path.read_bytes().decode()
        opening = re.match(r"(?:\s|\ufeff|//[^\n]*|/\*.*?\*/)*\{", text, re.DOTALL)
        assert opening
        newline = "\r\n" if "\r\n" in text else "\n"
        added = ",".join(
            f'{newline}    "{key}": {json.dumps(value)}' for key, value in missing.items()
        )
        text = opening[0] + added + ("," if settings else "") + text[opening.end() :]
        files.write(path.resolve(), text)
        say(f"Added {', '.join(missing)} to {shown(path)}")


def _would_become_a_package(config: Config) -> bool:
    is_new = config.suites.parent == config.root and not (config.suites / "__init__.py").exists()
    return is_new and would_be_packaged(config.root, config.suites.name)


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
            if text and not text.endswith("\n"):
                file.write("\n")
            file.writelines(f"{rule}\n" for rule in rules)
        say(f"Added {' '.join(rules)} to {shown(path)}")


def _rules(folders: list[Path], root: Path) -> Iterator[str]:
    # Anchored: a bare `results/` would also hide a package of that name.
    names = (folder.relative_to(root) for folder in folders if root in folder.parents)
    return (f"/{name}/" for name in names if name.parts[0] != files.PROJECT_FOLDER)
