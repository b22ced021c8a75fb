"""The action that installs adbench and the project, and where it gets adbench from."""

import base64
import hashlib
import io
import json
import re
import shlex
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

import adbench
from adbench.model.errors import UserError
from adbench.scaffold.needs import Needs
from adbench.system.console import listed

FOLDER = ".github/actions/adbench"
_DISTRIBUTION = "adbench-layers"
_WHEEL = "Wheel-Version: 1.0\nGenerator: adbench\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_ENV = '"$RUNNER_TEMP/environment"'
_OWN_UV = 'uv() { "$RUNNER_TEMP/adbench/bin/uv" "$@"; }'  # which stays off the project's path
_PRIVATE_HOST = re.compile(r"[^.]*|[\d.]+|.*\.(local|internal|lan|corp|home|localhost)")


def text(template: str, needs: Needs, source: str) -> str:
    """`source` is a URL, or a path in the repository."""
    lines = "\n".join(f"        {line}" for line in _commands(needs))
    pixi = "    - if: inputs.device != 'none'\n      uses: prefix-dev/setup-pixi@v0.9.0\n"
    pixi += "      with:\n        run-install: false\n"
    path = f'"$GITHUB_WORKSPACE"/{shlex.quote(source)}'
    wanted = shlex.quote(f"{_DISTRIBUTION} @ {source}") if "://" in source else path
    filled = template.replace("@COMMANDS@", lines).replace("@SOURCE@", wanted)
    filled = filled.replace("@PYTHON@", needs.python)
    return filled.replace("@PIXI@\n", pixi if needs.manager == "pixi" else "")


def decisions(needs: Needs, source: str) -> Iterator[str]:
    parts = ["the project"] if needs.is_package else []
    parts += [f"the {kind} {name}" for kind, name in needs.bundles] + list(needs.packages)
    what = listed(parts, 20) or "only adbench"
    yield f"The workflows use Python {needs.python} and {needs.manager}, and install {what}."
    fetched = {"submodules": needs.has_submodules, "Git LFS files": needs.has_lfs}
    if any(fetched.values()):
        yield f"They check out {' and '.join(name for name, has in fetched.items() if has)}."
    if needs.unknown:
        yield (
            f"No dependency file lists a package for {listed(needs.unknown, 10)}. Unless another "
            f"package brings that, add it in {FOLDER}/action.yml."
        )
    if "://" in source:
        yield f"They get adbench from {source}."
    else:
        yield f"They get adbench from {source}: commit that file, or give --source URL."


def given_source(url: str) -> str:
    """In the form that pip takes."""
    url = re.sub(r"^(\w+@[\w.-]+):(?!//)", r"ssh://\1/", url.strip())
    parts = urlsplit(url)
    if parts.password or (parts.username and "ssh" not in parts.scheme):
        raise UserError("--source holds credentials, which would be committed: leave them out")
    if not re.fullmatch(r"[a-z+]+://[\w./@:+%~=#-]+", url):
        raise UserError("--source must be the URL of a git repository or a wheel: check it")
    is_archive = parts.path.endswith((".whl", ".tar.gz", ".zip"))
    return url if is_archive or url.startswith("git+") else f"git+{url}"


def own_source() -> str:
    """Where this adbench was installed from, if a runner could reach that too."""
    origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if not re.fullmatch(r"https://[\w./+%-]+", url) or _PRIVATE_HOST.fullmatch(
        urlsplit(url).netloc
    ):
        return ""
    return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url


def own_wheel() -> tuple[str, bytes]:
    """The name and the contents of a wheel of the running adbench, which may have no sources."""
    own, package = metadata.distribution(_DISTRIBUTION), Path(adbench.__file__).parent
    stem = f"{_DISTRIBUTION.replace('-', '_')}-{own.version}"
    contents = {
        str(path.relative_to(package.parent)): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    described = {
        "METADATA": own.read_text("METADATA") or own.read_text("PKG-INFO"),
        "entry_points.txt": own.read_text("entry_points.txt"),
        "licenses/LICENSE": own.read_text("licenses/LICENSE"),
        "WHEEL": _WHEEL,
    }
    contents |= {f"{stem}.dist-info/{n}": text.encode() for n, text in described.items() if text}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items()]
    name = f"{stem}.dist-info/RECORD"
    contents[name] = "".join([*record, f"{name},,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in contents.items():  # with no dates, so that its bytes repeat
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _commands(needs: Needs) -> Iterator[str]:
    def flags(flag: str, kind: str) -> list[str]:
        return [word for name in needs.named(kind) for word in (flag, name)]

    def line(*words: str) -> str:
        return shlex.join(word for word in words if not re.search(r"\n|\$\{\{", word))

    env, packages = _ENV, [*needs.packages, "numpy"]  # which is all that adbench's workers need
    yield from [_OWN_UV] if needs.manager != "pip" or needs.hashed else []
    if needs.manager == "pip":
        extras = f"[{','.join(needs.named('extra'))}]" if needs.named("extra") else ""
        project = ["-e", f"./{needs.folder}".rstrip("/") + extras] if needs.is_package else []
        settings = f"{needs.folder}/pyproject.toml:" if needs.folder else ""
        groups = [word for name in needs.named("group") for word in ("--group", settings + name)]
        plain = (name for name in needs.named("file") if name not in needs.hashed)
        files = [word for name in plain for word in ("-r", name)]
        yield f"python -m venv {env}"
        # Beside a file with hashes, pip refuses all that has none, even the project itself.
        yield from (f"uv pip install --python {env} {line('-r', n)}" for n in needs.hashed)
        yield from [f"{env}/bin/pip install --upgrade pip"] if groups else []
        yield f"{env}/bin/pip install {line(*project, *groups, *files, *packages)}"
    else:
        yield from [line("cd", needs.folder)] if needs.folder else []
        if needs.manager == "uv":
            chosen = ["--no-default-groups", *flags("--group", "group"), *flags("--extra", "extra")]
            frozen = ["--frozen"] if needs.is_locked else []
            yield f"export UV_PROJECT_ENVIRONMENT={env}"
            yield f"uv {line('sync', *frozen, '--python', needs.python, *chosen)}"
        elif needs.manager == "poetry":
            groups = ["--only", ",".join(["main", *needs.named("group")])]
            poetry = line("tool", "run", "poetry", "install", *groups, *flags("--extras", "extra"))
            yield f"python -m venv {env}"
            yield f"VIRTUAL_ENV={env} uv {poetry}"
        else:
            (name,) = needs.named("environment") or ["default"]
            yield line("pixi", "install", *["--frozen"] * needs.is_locked, "--environment", name)
            env = f'"$PWD"/{line(f".pixi/envs/{name}")}'
        yield f"uv pip install --python {env} {line(*packages)}"
    yield f'echo {env}/bin >> "$GITHUB_PATH"'
    yield f'echo ADBENCH_PYTHON={env}/bin/python >> "$GITHUB_ENV"'
