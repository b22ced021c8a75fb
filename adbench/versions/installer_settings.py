"""The user's settings for uv and pip, and how they combine with a package's source.

uv is not left to read its own files. An override in them would change which release it installs,
and an index in them would be asked before the one that a pin names.
"""

import ast
import os
import re
import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from adbench.model.errors import UserError
from adbench.model.redaction import redacted
from adbench.versions.declared import CONFIGURED, Index, Source
from adbench.versions.project_files import Table, as_list, uv_indexes

# Settings for the connection and the build, each with the variable that tells uv the same.
_OF_PIP = {
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
}
_OF_UV = {
    "allow-insecure-host": "UV_INSECURE_HOST",
    "cache-dir": "UV_CACHE_DIR",
    "http-proxy": "HTTP_PROXY",
    "https-proxy": "HTTPS_PROXY",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "native-tls": "UV_NATIVE_TLS",
    "no-build-isolation": "UV_NO_BUILD_ISOLATION",
    "no-cache": "UV_NO_CACHE",
    "offline": "UV_OFFLINE",
    "system-certs": "UV_SYSTEM_CERTS",
}
# These would change what is installed, or from where.
_LEFT_OUT = re.compile(
    r"UV_(OVERRIDE|CONSTRAINT|EXCLUDE|NO_VERIFY_HASHES|REQUIRE_HASHES|CONFIG_FILE|TORCH_BACKEND"
    r"|INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|INDEX_STRATEGY)"
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SHORTEST_SECRET = 4  # a shorter value would be masked all over a message

PUBLIC = Index("", "the public index")
"""uv's own default."""


class NotInstallable(UserError):
    """The message is the cause, with no credentials in it."""


@dataclass(frozen=True)
class Settings:
    project: Path
    indexes: tuple[Index, ...]  # that are asked for a package whose file names none
    known: tuple[Index, ...]  # also those that are asked only by name
    uses_indexes: bool
    options: tuple[str, ...]
    variables: Mapping[str, str]  # for uv's process

    def indexes_of(self, source: Source) -> list[Index]:
        """With full URLs, and the user's credentials. Raises NotInstallable."""
        if source.problem:
            raise NotInstallable(source.problem)
        found: list[Index] = []
        for index in source.indexes:
            found += self.indexes if index == CONFIGURED else [self.completed(index)]
        if not (self.uses_indexes and any(not index.is_flat for index in found)):
            found = [index for index in [*found, *self.indexes] if index.is_flat]
        first: dict[tuple[str, bool], Index] = {}
        for index in found:
            first.setdefault((index.address, index.is_flat), index)
        return list(first.values())

    def completed(self, index: Index) -> Index:
        """A lock file leaves out an index's credentials, and a project may give only its name."""
        if not index.url:
            if named := next((each for each in self.known if each.name == index.name), None):
                return named
            raise NotInstallable(f"no index is named {index.name}: give its URL in pyproject.toml")
        own = replace(index, url=Index.at(_expanded(index.url), self.project).url)
        same = [each for each in self.known if each.address == own.address]
        with_login = (each.url for each in [own, *same] if each.url.rstrip("/") != each.address)
        return replace(
            own,
            url=next(with_login, own.url),
            name=own.name or next((each.name for each in same if each.name), ""),
            is_flat=own.is_flat or (bool(same) and all(each.is_flat for each in same)),
        )

    def masked(self, text: str, indexes: list[Index]) -> str:
        """Without what these indexes take from variables, and without any login."""
        urls = [index.url for index in [*indexes, *self.known]]
        secrets = {login: "***" for url in urls for login in re.findall(r"://([^?#]*)@", url)}
        for name in _VARIABLE.findall(" ".join(urls)):
            value = os.environ.get(name, "")
            secrets |= dict.fromkeys([value, Index(value).address], f"${{{name}}}")
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, secrets[secret])
        return redacted(text)


def settings(python: str, project: Path) -> Settings:
    """uv's variables come first, then its files, then pip's settings. uv reads none of pip's,
    though most users' index is named only there."""
    pip = _pip_files(python) | {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_")
    }
    files = list(_uv_files(project))
    uv = {key: value for table, _ in reversed(files) for key, value in table.items()}
    strategy = {"index-strategy": os.environ.get("UV_INDEX_STRATEGY", uv.get("index-strategy", ""))}
    tables = [(table | strategy, folder) for table, folder in [(_uv_variables(), project), *files]]
    found = [each for own in [*tables, (_as_for_uv(pip), project)] for each in uv_indexes(*own)]
    extra = [index for t, index in found if not (t.get("default") or t.get("explicit"))]
    default = next((index for table, index in found if table.get("default")), PUBLIC)
    variables = {name: " ".join(pip[key].split()) for key, name in _OF_PIP.items() if pip.get(key)}
    for key in _OF_UV.keys() & uv.keys():
        words = (str(int(each) if isinstance(each, bool) else each) for each in as_list(uv[key]))
        variables[_OF_UV[key]] = " ".join(words)
    for name, value in os.environ.items():
        if login := re.fullmatch(r"POETRY_HTTP_BASIC_(\w+_(USERNAME|PASSWORD))", name):
            variables[f"UV_INDEX_{login[1]}"] = value
    variables |= {
        name: value for name, value in os.environ.items() if not _LEFT_OUT.fullmatch(name)
    }
    wheels_only = [*re.findall(r"[^\s,]+", pip.get("only-binary", "")), *uv.get("only-binary", ())]
    wheels_only += [":all:"] if uv.get("no-build") else uv.get("no-build-package", [])
    return Settings(
        project,
        indexes=(*extra, default),
        known=tuple(index for _, index in found),
        uses_indexes=not (_is_on(pip.get("no-index", "")) or uv.get("no-index")),
        options=tuple(f"--only-binary {name}" for name in wheels_only),
        variables=variables,
    )


def _expanded(url: str) -> str:
    if unset := [name for name in _VARIABLE.findall(url) if not os.environ.get(name)]:
        raise NotInstallable(f"the URL of its index needs the variable {unset[0]}: set it")
    return _VARIABLE.sub(lambda found: os.environ[found[1]], url)


def _uv_variables() -> dict[str, object]:
    def table(word: str, is_default: bool) -> Table:
        named = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", word, re.DOTALL)
        assert named
        return {"name": named[1] or "", "url": named[2], "default": is_default}

    get = os.environ.get
    extra = f"{get('UV_INDEX', '')} {get('UV_EXTRA_INDEX_URL', '')}".split()
    default = filter(None, [get("UV_DEFAULT_INDEX") or get("UV_INDEX_URL")])
    return {
        "index": [
            *(table(each, False) for each in extra),
            *(table(each, True) for each in default),
        ],
        "find-links": list(filter(None, get("UV_FIND_LINKS", "").split(","))),
    }


def _uv_files(project: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Each table of settings with its folder, the most binding first."""
    get = os.environ.get
    homes = [get("XDG_CONFIG_HOME") or Path.home() / ".config"]
    homes += [*(get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    paths = [
        folder / ("uv.toml" if os.path.isfile(folder / "uv.toml") else "pyproject.toml")
        for folder in [project, *project.parents]
    ]
    paths += [Path(home, "uv", "uv.toml") for home in homes]
    if chosen := get("UV_CONFIG_FILE"):
        paths = [Path(chosen).resolve()]
    elif _is_on(get("UV_NO_CONFIG", "")):
        paths = []
    for path in filter(os.path.isfile, paths):
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
            table = table.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else table
            table = table | table.get("pip", {})
            uv_indexes(table, path.parent)
        except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
            cause = f"uv's settings in {path} cannot be read ({error}): correct them"
            raise NotInstallable(redacted(cause)) from None
        yield table, path.parent


def _as_for_uv(pip: Mapping[str, str]) -> Table:
    keys = ("index-url", "extra-index-url", "find-links")
    return {key: pip.get(key, "").split() for key in keys} | {
        "index-strategy": "unsafe-first-match"
    }


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "true", "yes", "on")


@cache
def _pip_files(python: str) -> dict[str, str]:
    """Empty for an environment without pip."""
    done = subprocess.run(
        [python, "-P", "-m", "pip", "config", "list"], capture_output=True, text=True
    )
    found = re.findall(r"(?m)^(?:global|install)\.([\w-]+)=(.*)$", done.stdout)
    return {key: ast.literal_eval(value) for key, value in found}
