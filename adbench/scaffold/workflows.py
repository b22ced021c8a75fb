"""Writes the workflows, and merges the changes of a newer release into them."""

import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path

from adbench.scaffold import action
from adbench.scaffold.needs import Needs
from adbench.system import files
from adbench.system.console import say, shown
from adbench.system.git import GitError, Repo, git

_TEMPLATES = resources.files("adbench") / "scaffold" / "templates"
_WORKFLOWS = ("adbench-pull-request.yml", "adbench-comment.yml", "adbench-nightly.yml")
_STAMP = re.compile(r"^(# adbench template \d+)(?:, (\w+))?", re.MULTILINE)
_ESTIMATE = re.compile(r"      - name: Estimate GPU memory\n(?:        .*\n)+")
_LFS_OF_BOTH_SIDES = re.compile(r"      - name: Fetch both sides' LFS files\n(?:        .*\n)+")
_WHOLE_HISTORY = "          fetch-depth: 0\n"


def template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def create(path: Path, text: str | bytes) -> None:
    if not os.path.lexists(path):
        files.write(path, text)
        say(f"Wrote {shown(path)}")


def add_workflows(
    root: Path, flags: list[str], config_file: Path, needs: Needs, update: bool
) -> None:
    words, setting = _words(flags), ""
    if config_file.parent != root:
        setting = _words(["--config", str(config_file.relative_to(root))])

    def filled(text: str) -> str:
        text = re.sub(
            r"adbench (compare|list|ci nightly)(?= )", lambda found: found[0] + words, text
        )
        commands = r"(run: |^ +)adbench (compare|list|rank|ci (?!comment)\w+)"
        text = re.sub(commands, lambda found: found[0] + setting, text, flags=re.MULTILINE)
        fetched = {"submodules: recursive": needs.has_submodules, "lfs: true": needs.has_lfs}
        more = "".join(f"          {line}\n" for line, is_needed in fetched.items() if is_needed)
        text = text.replace(_WHOLE_HISTORY, _WHOLE_HISTORY + more)
        if more:
            text = re.sub(r"(checkout@\w+\n)(?= +- )", rf"\1        with:\n{more}", text)
        text = text if needs.has_lfs else _LFS_OF_BOTH_SIDES.sub("", text)
        text = text if needs.uses_torch else _ESTIMATE.sub("", text)
        # Only adbench's own suites have backends to rank.
        return _stamped(text.partition("  rank:\n")[0] if flags else text)

    for name in _WORKFLOWS:
        if "--tests" in flags and name == "adbench-nightly.yml":  # their cases have no history
            continue
        path, now = root / ".github" / "workflows" / name, filled(template(name))
        create(path, now)
        _update(Repo(root), path, now, update)


def add_action(root: Path, needs: Needs, source: str, update: bool) -> None:
    """Without a `source` that a runner can reach, a wheel of adbench goes beside the action."""
    path = root / action.FOLDER / "action.yml"
    own = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    if os.path.lexists(path) and not (update or source):
        if _release(own) != _release(template("action.yml.txt")):
            say(f"{shown(path)} is from an earlier release: run `adbench init --ci --update`.")
        return
    earlier = re.findall(r"layers @ (\S+://[^\s']+)", own)
    source = source or action.own_source() or "".join(earlier[:1])
    if source:
        source = action.given_source(source)
    else:
        name, wheel = action.own_wheel()
        # pip reads a wheel's name, so the wheels of two commits are told apart by their folders.
        folder = path.parent / f"wheel-{hashlib.sha256(wheel).hexdigest()[:8]}"
        create(folder / name, wheel)
        create(folder / ".gitignore", "!*.whl\n")
        create(folder / ".gitattributes", "*.whl !filter binary\n")
        source = (folder / name).relative_to(root).as_posix()
    now = _stamped(action.text(template("action.yml.txt"), needs, source))
    if own != now and _is_as_written(own):
        files.write(path.resolve(), now)
        say(f"Updated {shown(path)}")
    elif os.path.lexists(path) and own != now:
        files.write(draft := files.unused(path.with_suffix(".merge")), now)
        say(f"{shown(path)} may hold your edits: take what you need from {shown(draft)}.")
        return
    create(path, now)
    for line in action.decisions(needs, source):
        say(line)


def _words(flags: Sequence[str]) -> str:
    """Quoted for the shell, and with nothing that YAML or Actions would act on."""
    return "".join(f" {shlex.quote(w)}" for w in flags if not re.search(r"[#\n]|: |\$\{\{", w))


def _update(repo: Repo, path: Path, now: str, wanted: bool) -> None:
    """Merges in what has changed in the template since adbench last wrote this file."""
    raw = path.read_bytes().decode("utf-8-sig", "surrogateescape")
    own = raw.replace("\r\n", "\n")
    if own == now or _release(own) == _release(now):
        return
    if not wanted:
        say(f"{shown(path)} is from an earlier release: run `adbench init --ci --update`.")
        return
    if not (origin := _as_written(repo, path, own)):
        files.write(draft := files.unused(path.with_suffix(".merge")), now)
        say(
            f"Git does not hold {path.name} as adbench wrote it, so your edits cannot be told "
            f"apart: copy them into {shown(draft)} and rename that."
        )
        return
    with tempfile.TemporaryDirectory() as folder:
        texts = {"yours": own, "earlier": origin, "adbench": now}
        for name, text in texts.items():
            Path(folder, name).write_text(text, "utf-8", "surrogateescape")
        done = subprocess.run(["git", "merge-file", "-p", *texts], cwd=folder, capture_output=True)
    merged = done.stdout.decode(errors="replace").replace("\n", "\r\n" if raw != own else "\n")
    if done.returncode:
        files.write(draft := files.unused(path.with_suffix(".merge")), merged)
        say(
            f"Your edits to {path.name} clash with the update: settle {shown(draft)} and rename it."
        )
    else:
        files.write(path.resolve(), merged)
        say(f"Updated {shown(path)}")


def _as_written(repo: Repo, path: Path, own: str) -> str:
    """The newest text of this file that is just what adbench wrote, from git's history."""
    name, texts = path.relative_to(repo.root).as_posix(), [own]
    with suppress(GitError):  # there is no commit yet
        for commit in git(repo.root, "rev-list", "HEAD", "--", name).split():
            with suppress(GitError):  # this commit removed the file
                texts.append(git(repo.root, "show", f"{commit}:{name}") + "\n")
    texts = [text.replace("\r\n", "\n").removeprefix("\ufeff") for text in texts]
    return next((text for text in texts if _is_as_written(text)), "")


def _stamped(text: str) -> str:
    """Its first line gets a digest of the rest, by which a later release can tell the user's edits
    from its own."""
    bare = _STAMP.sub(r"\1", text, count=1)
    digest = hashlib.sha256(os.fsencode(bare)).hexdigest()[:12]
    return _STAMP.sub(rf"\1, {digest}", bare, count=1)


def _is_as_written(text: str) -> bool:
    return bool(_release(text)) and _stamped(text) == text


def _release(text: str) -> str:
    return found[1] if (found := _STAMP.search(text)) else ""
