"""Questions put to git. Nothing here changes a working tree, an index or a ref."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from adbench.model.errors import UserError
from adbench.model.redaction import without_secrets
from adbench.system import limits

SHALLOW = "this is a shallow clone: run `git fetch --unshallow` (in Actions, set fetch-depth: 0)"
# Set inside git hooks, where they would point every command at the hook's own index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


class GitError(UserError):
    pass


class NoRepository(UserError):
    pass


class Commit(NamedTuple):
    hash: str
    date: int  # milliseconds since 1970, as asv stores it
    subject: str


def git(folder: Path, *args: str, env: Mapping[str, str] | None = None) -> str:
    return os.fsdecode(_output(folder, args, env)).removesuffix("\n")


def _output(folder: Path, args: Sequence[str], env: Mapping[str, str] | None = None) -> bytes:
    environment = {key: value for key, value in os.environ.items() if key not in _HOOK_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **(env or {})}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *args],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=environment,
        )
    except FileNotFoundError:
        raise UserError("git is not installed: install it and try again") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
        if any(re.search(r"git.lfs\b.*not found|'lfs' is not a git", line) for line in lines):
            raise GitError("this repository uses Git LFS, which is not installed: install git-lfs")
        if "write" in str(lines) and (disk := limits.full_disk(str(lines), folder)):
            raise GitError(disk)
        causes = [line for line in lines if line.startswith(("fatal", "error"))] or lines
        raise GitError(f"git {args[0]} failed: {without_secrets(causes[0])}")
    return done.stdout


@dataclass(frozen=True)
class Repo:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repo":
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            if "dubious ownership" in str(error):
                raise
            raise NoRepository(
                f"{folder} is not in a git repository: run `git init` and commit your code"
            ) from None

    def commit(self, revision: str) -> Commit:
        try:
            found = self._run("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError:
            raise UserError(self._unknown(revision)) from None
        return self.log(found, 1)[0]

    def has(self, commit: str) -> bool:
        try:
            return self._run("cat-file", "-t", commit) == "commit"
        except GitError:
            return False

    def span(self, text: str) -> tuple[Commit, Commit | None]:
        """The ends of `A..B`, or the merge base and B for `A...B`. None if there is no B."""
        first, dots, second = text.partition("..." if "..." in text else "..")
        first = first or "HEAD"
        start = self.merge_base(first, second or "HEAD") if dots == "..." else self.commit(first)
        return start, self.commit(second) if second else None

    def parent(self, commit: Commit) -> Commit:
        ancestors = self.log(commit.hash, 2)[1:]
        if not ancestors:
            fix = "commit or edit something, or try `adbench compare HEAD HEAD`"
            fix = SHALLOW if self.shallow else fix
            raise UserError(f"{commit.hash[:8]} has no parent to compare with: {fix}")
        return ancestors[0]

    def merge_base(self, first: str, second: str) -> Commit:
        hashes = self.commit(first).hash, self.commit(second).hash
        try:
            return self.commit(self._run("merge-base", *hashes))
        except GitError:
            fix = SHALLOW if self.shallow else "name the two commits instead"
            raise UserError(f"{first} and {second} have no common ancestor: {fix}") from None

    def log(self, span: str, limit: int = -1) -> list[Commit]:
        """The commits of a hash or a range of hashes, newest first, by first parents."""
        return self._commits("--first-parent", f"-n{limit}", span)

    def ancestors(self, commit: str) -> list[Commit]:
        """By all parents, each before its children. The commit itself is the last."""
        return self._commits("--topo-order", "--reverse", commit)

    def _commits(self, *arguments: str) -> list[Commit]:
        lines = self._run("rev-list", "--format=%H %at %s", *arguments, "--").split("\n")
        fields = [line.split(" ", 2) for line in lines[1::2]]
        return [Commit(hash_, int(date) * 1000, _readable(text)) for hash_, date, text in fields]

    def between(self, first: Commit, last: Commit) -> list[Commit]:
        """Oldest first, with both ends."""
        return [first, *reversed(self.log(f"{first.hash}..{last.hash}"))]

    def messages(self, base: str, head: str, *containing: str) -> list[tuple[str, str]]:
        """The commits after the base, up to the head, whose messages hold one of these texts. Each
        comes with its message, and after its parents."""
        found = self._run(
            *("rev-list", "--topo-order", "--reverse", "-i", "-F", "--format=%B%x00"),
            *(f"--grep={text}" for text in containing),
            *(f"{base}..{head}", "--"),
        )
        entries = [entry.lstrip("\n").partition("\n") for entry in found.split("\0")[:-1]]
        return [(top.removeprefix("commit "), _readable(text)) for top, _, text in entries]

    def landing(self, commit: str, base: str, head: str) -> str:
        """The first-parent commit of the head that brought in a commit after the base."""
        later = {commit, *self._run("rev-list", "--ancestry-path", f"{commit}..{head}").split()}
        return next(c.hash for c in reversed(self.log(f"{base}..{head}")) if c.hash in later)

    def brought_in(self, commit: str) -> list[str]:
        """The commit itself, and for a merge all those that its first parent lacks."""
        parents = self._run("rev-parse", f"{commit}^@").split()
        return self._run("rev-list", commit, "--not", *parents[:1], "--").split()

    def is_ancestor(self, commit: str, of: str) -> bool:
        return not self._run("rev-list", "-n1", commit, "--not", of, "--")

    def contents(self, commit: Commit, name: str) -> bytes:
        return _output(self.root, ["cat-file", "blob", f"{commit.hash}:{name}"])

    def files(self, commit: Commit) -> list[str]:
        return self._names("ls-tree", "-r", "-z", "--name-only", commit.hash)

    def tracked(self) -> list[str]:
        return self._names("ls-files", "-z")

    def modified(self) -> list[str]:
        """The tracked files that are not as HEAD has them."""
        lines = self._names("status", "--porcelain", "-z", "-uno", "--no-renames")
        return [line[3:] for line in lines]

    def untracked(self) -> list[str]:
        """Less what git ignores, and any virtual environment that it does not."""
        names = self._names("ls-files", "-oz", "--exclude-standard")
        venvs = tuple(n.removesuffix("pyvenv.cfg") for n in names if n.endswith("/pyvenv.cfg"))
        return [name for name in names if not name.startswith(venvs)]

    def ignored(self, *patterns: str) -> list[str]:
        return self._names("ls-files", "-oiz", "--exclude-standard", "--", *patterns)

    def differing(self, first: Commit, second: Commit) -> list[str]:
        return self._names(
            "diff-tree", "-r", "-z", "--name-only", "--no-renames", first.hash, second.hash
        )

    def _names(self, *args: str) -> list[str]:
        return [name for name in self._run(*args).split("\0")[:-1] if "__pycache__/" not in name]

    @property
    def shallow(self) -> bool:
        return self._run("rev-parse", "--is-shallow-repository") == "true"

    def _unknown(self, revision: str) -> str:
        if not self._run("rev-list", "-n1", "--all"):
            return "this repository has no commits yet: commit your code first"
        fix = SHALLOW if self.shallow else "`git log --oneline` lists the ones there are"
        return f"{revision!r} is not a revision of this repository: {fix}"

    def _run(self, *args: str) -> str:
        return git(self.root, *args)


def _readable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def enclosing(folder: Path) -> Path:
    """The top of the repository around a folder, or the folder itself."""
    return next((each for each in [folder, *folder.parents] if (each / ".git").exists()), folder)
