"""Runs asv's `build_command` and `install_command`, in one commit's own environment."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from adbench.config import Config
from adbench.model.errors import UserError
from adbench.model.redaction import redacted
from adbench.versions.interpreter import project_python


class BuildFailed(Exception):
    pass


def build(config: Config, folder: Path, commit: str, python: str) -> None:
    """Builds `folder`/checkout. Whatever gets installed goes to `folder`/env."""
    env, wheels = folder / "env", folder / "wheels"
    source = folder / "checkout" / config.repo_subdir
    wheels.mkdir()
    make_environment(python, env)
    words = {
        "project": config.project,
        "commit": commit,
        "conf_dir": str(config.root),
        "build_dir": str(source),
        "build_cache_dir": str(wheels),
        "env_dir": str(env),
        "env_name": "adbench",
        "env_type": "adbench",
    }
    for command in config.build_command or ():
        _run(command, words, {}, config.install_timeout, folder / "log")
    built = list(wheels.glob("*.whl"))
    if len(built) > 1:
        raise BuildFailed("the build made several wheels: add --no-deps to `pip wheel`")
    words |= {"wheel_file": str(built[0])} if built else {}
    if config.install_command is None and built:
        _install(built[0], env)
    # Dependencies come from the user's environment, where pip also sees their copy of the project.
    alone = {"PIP_NO_DEPS": "1", "PIP_FORCE_REINSTALL": "1"}
    for command in config.install_command or ():
        _run(command, words, alone if built else {}, config.install_timeout, folder / "log")
    (site_packages(folder / "env") / "adbench-parent.pth").unlink()


def _install(wheel: Path, env: Path) -> None:
    """Needs no pip, which some environments lack."""
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    places = dict.fromkeys(["purelib", "platlib"], site_packages(env))
    places |= {"scripts": env / "bin", "headers": env / "include", "data": env}
    scheme = {name: str(path) for name, path in places.items()}
    with WheelFile.open(wheel) as source:
        install(source, SchemeDictionaryDestination(scheme, str(env / "bin/python"), "posix"), {})


def site_packages(env: Path) -> Path:
    return next(env.glob("lib/*/site-packages"))


def make_environment(python: str, env: Path) -> None:
    """An empty virtual environment that can import what `python` can."""
    script = (
        "import site, sys, venv; venv.create(sys.argv[1], symlinks=True);"
        "print(ascii(site.getsitepackages() + [site.USER_SITE] * bool(site.ENABLE_USER_SITE)))"
    )
    parents = subprocess.check_output([python, "-c", script, env], text=True).strip()
    link = f"import site; list(map(site.addsitedir, {parents}))\n"
    (site_packages(env) / "adbench-parent.pth").write_text(link)
    for name in ("pip", "pip3"):  # or the user's own would be found, and install there
        script_path = env / "bin" / name
        script_path.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n')
        script_path.chmod(0o755)


def _run(
    command: str, words: dict[str, str], extra: dict[str, str], timeout: float, log: Path
) -> None:
    """One command in asv's syntax: `[NAME=value] [in-dir=...] [return-code=...] program ...`."""
    try:
        arguments = [word.format(**words) for word in shlex.split(command)]
    except (KeyError, IndexError, ValueError) as error:
        if error.args == ("wheel_file",):
            raise BuildFailed("the build left no wheel in {build_cache_dir}") from None
        raise UserError(f"asv.conf.json: correct the command {command!r} ({error})") from None
    settings = {}
    while arguments and (found := re.fullmatch(r"([\w-]+)=(.*)", arguments[0], re.DOTALL)):
        settings[found[1]] = found[2]
        del arguments[0]
    if not arguments:
        raise UserError(f"asv.conf.json: the command {command!r} names no program: add one")
    folder, codes = settings.pop("in-dir", words["build_dir"]), settings.pop("return-code", "0")
    path = [f"{words['env_dir']}/bin", os.path.dirname(project_python()), os.getenv("PATH", "")]
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    variables |= {f"ASV_{key.upper()}": value for key, value in words.items()}
    variables |= {"PATH": os.pathsep.join(path), "VIRTUAL_ENV": words["env_dir"], "PIP_USER": "0"}
    # A checkout has no .git from which to derive a version.
    variables.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", f"0+g{words['commit'][:8]}")
    try:
        with log.open("ab") as output:
            code = subprocess.run(
                arguments,
                cwd=Path(words["build_dir"], folder),
                env=variables | extra | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=timeout,
            ).returncode
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildFailed(f"`{command}` failed: {error}") from None
    if codes != "any" and str(code) not in codes.split(","):
        last = redacted(log.read_text(errors="replace")).strip().rpartition("\n")[2].strip()[:200]
        raise BuildFailed(f"`{command}` exited with status {code} ({last}): see {log}")
