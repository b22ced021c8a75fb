"""Masks secrets and the user's absolute paths in text that may be stored or published."""

import base64
import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from adbench.model.specs import Tree

_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|AUTH(?!OR(?!IZ))|KEYS?($|_)"
    r"|(^|_)(PASS|PAT|DSN|SAS)($|_)|_PWD$",
    re.IGNORECASE,
)
# Under any name, a long word of letters and digits may be a key.
_SECRET_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+=/.-]{19,}")
_SHORTEST_SECRET = 6  # a shorter value, such as "true", would be masked all over the text
_IN_URL = re.compile(r"(?<=://)[^\s/@'\"]+(?=@)")
_KNOWN_FORMS = re.compile(
    r"\b(hf_|gh[opsur]_|github_pat_|glpat-|sk-|xox[abps]-|pypi-|AKIA)(?=[\w-]*[A-Z\d])[\w-]{16,}"
    r"|(?<=Bearer )[\w.~+/=-]{12,}"
)
_IN_QUERY = re.compile(
    r"([?&][\w-]*(?:token|key|secret|password|sig(?:nature)?)=)[^\s&'\"$]+", re.I
)
# In code and flags, most of the words above are usual names, as in `key=len` or `--max-tokens`.
_SECRET_PARAMETER = re.compile(
    r"passw|passphrase|secret|credential|(^|[-_])pwd$|^token$"
    r"|(api|access|private)[-_]?key|(api|access|auth|hf|hub)[-_]?token",
    re.IGNORECASE,
)
_QUOTED = r"""'(?P<single>[^']*)'|"(?P<double>[^"]*)\""""
_ASSIGNMENTS = (
    # In a shell: `NAME=value`, `--name=value` and `--name value`.
    rf"(?<![\w.$-])(?:(?P<name>[A-Z_][A-Z\d_]*)=|--(?P<flag>[\w-]+)[= ])(?:{_QUOTED}|"
    r"(?P<bare>[^\s'\";&|()$-][^\s'\";&|()]*))",
    # In Python: `name="value"`, `{"name": "value"}` and `environ["NAME"] = "value"`.
    rf"""(?P<name>\w+)['"]?\]?\s*[=:]\s*(?:{_QUOTED})""",
)
_SYSTEM_FOLDERS = re.compile(r"/(usr|bin|sbin|lib|lib64|etc|dev|proc|sys|run)(/|$)|/tmp/?$|/$")
_OF_THE_SHELL = ("PWD", "OLDPWD", "_")
# The fields of a worker's replies that hold free text. The others hold names that must stay exact.
_TEXT_FIELDS = {
    "reason",
    "caveats",
    "wrong",
    "unchecked",
    "sources",
    "context",
    "settings",
    "causes",
}
_VISITED_FIELDS = {
    *_TEXT_FIELDS,
    "metrics",
    "inspection",
    "compiling",
    "estimate",
    "peak",
    "breakdown",
}

_AT_START = tuple(os.environ.items())  # a project may read a variable and then remove it
_typed: dict[tuple[str, str], None] = {}  # secrets that are in no variable, each with its name


def note_secrets(texts: Iterable[str]) -> None:
    """From here on, the secrets that these commands or statements assign are masked too."""
    for found in (
        each for text in texts for own in _ASSIGNMENTS for each in re.finditer(own, text)
    ):
        parts = found.groupdict()
        name = parts["name"] or parts["flag"]
        value = parts["single"] or parts["double"] or parts.get("bare") or ""
        is_a_count = value.isdigit() and not names_a_secret(name)  # as MAX_TOKENS is
        is_variable = name.isupper() and _SECRET_NAME.search(name) and not is_a_count
        if value and "$" not in value[:1] and (is_variable or names_a_secret(name)):
            _typed[name.upper().replace("-", "_"), value] = None


def names_a_secret(parameter: str) -> bool:
    return bool(_SECRET_PARAMETER.search(parameter))


def may_be_a_key(parameter: str, value: str) -> bool:
    """The names of models are long too, but have short words."""
    is_named = names_a_secret(parameter) and len(value) >= _SHORTEST_SECRET
    words = re.findall(r"[A-Za-z\d]{16,}", value)
    return is_named or any(not (word.isalpha() or word.isdigit()) for word in words)


def redacted(text: str, tree: Tree | None = None) -> str:
    """A secret becomes `$NAME`, and a path becomes relative to a folder that the reader knows.

    Call it before shortening a text, since half a secret is no longer recognised.
    """
    return _masker(_variables(), tree).mask(text)


def without_secrets(text: str) -> str:
    """For what the user typed, whose paths must stay usable."""
    return _masker(_variables(), None).mask_secrets(_without_typed(text))


def redacted_name(name: str, tree: Tree) -> str:
    """A case's name must be the same on every machine, so only a sure secret is masked in it."""
    variables = tuple(item for item in _variables() if _SECRET_NAME.search(item[0]))
    masker = _masker(variables, Tree(root=tree.root, data=tree.data), True)
    return masker.mask(_without_typed(name))


def redacted_fields(value: Any, tree: Tree) -> Any:
    """A reply with every field of free text masked, however deep it lies."""
    if isinstance(value, int | float | None):  # a sample
        return value
    mask = _masker(_variables(), tree).mask

    def visit(part: Any, is_text: bool) -> Any:
        if isinstance(part, str):
            return mask(part) if is_text else part
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            names = [f.name for f in dataclasses.fields(part) if f.name in _VISITED_FIELDS]
            changed = {name: visit(getattr(part, name), name in _TEXT_FIELDS) for name in names}
            return dataclasses.replace(part, **changed) if changed else part
        if isinstance(part, Mapping):
            return {key: visit(each, is_text) for key, each in part.items()}
        if type(part) in (list, tuple):
            return type(part)(visit(each, is_text) for each in part)
        return part

    return visit(value, False)


def _variables() -> tuple[tuple[str, str], ...]:
    return (*_AT_START, *os.environ.items(), *_typed)


def _without_typed(text: str) -> str:
    """Where a secret is assigned, it is masked however short it is."""
    for name, value in _typed:
        label = re.escape(name).replace("_", "[-_]")
        assigned = rf"""({label}['"\]\s]*[=: ][\s'"]*){re.escape(value)}(?!\w)"""
        text = re.sub(assigned, rf"\1${name}", text, flags=re.IGNORECASE)
    return text


class _Masker:
    def __init__(
        self, variables: tuple[tuple[str, str], ...], tree: Tree | None, for_names: bool = False
    ) -> None:
        self._secrets: dict[str, str] = {}
        folders, words = dict[str, str](), dict[str, str]()
        for name, value in variables:
            if os.path.isabs(value) and os.path.exists(value):
                if not (name in _OF_THE_SHELL or for_names):
                    folders[value] = f"${name}"
            elif _SECRET_NAME.search(name) or _SECRET_VALUE.fullmatch(value):
                is_word = for_names and value.isalpha() and value.islower()
                (words if is_word else self._secrets).update(
                    dict.fromkeys(_spellings(value), f"${name}")
                )
            elif login := _IN_URL.search(value):
                self._secrets |= dict.fromkeys(_spellings(login[0].split(":")[-1]), f"${name}")
        if not for_names:
            folders |= {os.path.expanduser("~"): "~", sys.prefix: "<environment>"}
        if tree:
            folders |= {tree.origin: "<repository>", tree.build: "<build>"}
            folders |= {tree.data: ".", tree.root: "."}
        self._folders = {
            path.rstrip("/"): label
            for path, label in folders.items()
            if os.path.isabs(path) and not (label[0] == "$" and _SYSTEM_FOLDERS.match(path))
            if path.rstrip("/")
        }
        # A plain word, such as "testing", may by chance be part of a path or of a function's name.
        alone = rf"(?<![\w./])(?:{_any_of(words)})(?![\w./(])"
        self._any_secret = re.compile(f"{_any_of(self._secrets)}|{alone}")
        self._secrets |= words
        self._any_folder = re.compile(rf"(?<![\w.~-])({_any_of(self._folders)})(?![\w-]|\.\w)")

    def mask_secrets(self, text: str) -> str:
        text = self._any_secret.sub(lambda found: self._secrets[found[0]], text)
        return _IN_QUERY.sub(r"\1***", _KNOWN_FORMS.sub("***", _IN_URL.sub("***", text)))

    def mask(self, text: str) -> str:
        text = self._any_folder.sub(lambda found: self._folders[found[0]], text)
        return self.mask_secrets(re.sub(r"(?<![\w.~>-])/(home|Users)/[\w.-]+", "~", text))


_masker = lru_cache(maxsize=8)(_Masker)


def _spellings(secret: str) -> set[str]:
    """As it stands, as each line of it, and as a URL, a header or a repr would hold it."""
    if len(secret.strip()) < _SHORTEST_SECRET:
        return set()
    raw = os.fsencode(secret)
    forms = [secret, repr(secret)[1:-1], quote(raw, safe=""), quote(raw), quote_plus(raw)]
    forms += [base64.b64encode(raw).decode(), *map(str.strip, secret.splitlines())]
    return {form for form in forms if len(form) >= _SHORTEST_SECRET}


def _any_of(words: Mapping[str, str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
