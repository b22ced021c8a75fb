"""The cache folder: compiled code, builds, packages, traces, and the checkouts of running commands.

The folder that the user names may hold anything, so all of these go in one subfolder that adbench
has made and marked. Nothing outside it is ever removed.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from adbench.model.errors import UserError
from adbench.model.keys import key_of
from adbench.system.files import explained, own_folder

_COMPILERS = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "JAX_COMPILATION_CACHE_DIR": "jax",
}
# These are left where the user has them, except in a confined process, which cannot write there.
_OTHER_COMPILERS = (
    *("TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("PYTORCH_KERNEL_CACHE_PATH", "WARP_CACHE_PATH", "KEOPS_CACHE_FOLDER", "CCACHE_DIR"),
)
_ITEM_NAMES = {"builds": r"(extensions-|packages-)?[0-9a-f]{16}", "scratch": r"command-\w{8}"}


def root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    chosen = Path(os.environ.get("ADBENCH_CACHE") or Path(home, "adbench")).expanduser()
    return own_folder(chosen.resolve() / "adbench-cache")


def compile_variables(folder: Path) -> dict[str, str]:
    return {variable: str(folder / name) for variable, name in _COMPILERS.items()}


def confined_variables(folder: Path) -> dict[str, str]:
    others = {variable: str(folder / "compilers" / variable) for variable in _OTHER_COMPILERS}
    return compile_variables(folder) | others


def extension_variables(folder: Path, side: str) -> dict[str, str]:
    """torch files an extension under its name alone, so two sides would load the same one."""
    return {"TORCH_EXTENSIONS_DIR": str(folder / "builds" / f"extensions-{key_of(side)}")}


@contextmanager
def scratch(limit_gb: float) -> Iterator[Path]:
    """A folder for one command. Those of killed commands are removed, and the cache is trimmed."""
    with _guarded():
        if _is_idle():
            for build in _own("builds"):
                if build.name.startswith("extensions-"):
                    for baton in build.glob("*/lock"):  # torch would wait for it for ever
                        baton.unlink()
        with explained(root()):
            folder = Path(tempfile.mkdtemp(prefix="command-", dir=root() / "scratch"))
            claim = _claim(folder)
            claim.acquire()
    try:
        yield folder
    finally:
        with suppress(OSError):  # deleting a large checkout can take a minute
            sys.stdout.flush()
        with _guarded():
            claim.release()
            if _is_idle():
                _trim(limit_gb * 2**30)


def size() -> int:
    return sum(bytes_ for _, bytes_, _ in _items())


def clear() -> None:
    with _guarded():
        if not _is_idle():
            raise UserError("another adbench is using the cache: clear it when that one ends")
        _trim(-1)


@contextmanager
def _guarded() -> Iterator[None]:
    """While this is held, no other command starts or ends."""
    with explained(root()):
        (root() / "scratch").mkdir(parents=True, exist_ok=True)
        held = FileLock(root() / "lock").acquire()
    with held:
        yield


def _claim(folder: Path) -> BaseFileLock:
    """Held by the command that works in this folder, until it ends or dies."""
    return FileLock(folder / "lock", blocking=False, thread_local=False)


def _is_idle() -> bool:
    """Removes the folders of commands that have ended, and says whether that was all of them."""
    idle = True
    for folder in _own("scratch"):
        try:
            with suppress(PermissionError), _claim(folder):
                pass
        except Timeout:
            idle = False
        else:
            shutil.rmtree(folder, ignore_errors=True)
    return idle


def _own(kind: str) -> list[Path]:
    """The folders of this kind that have a name which adbench gives. No link is followed."""
    found = (root() / kind).iterdir() if _is_plain_folder(root() / kind) else ()
    return [p for p in found if re.fullmatch(_ITEM_NAMES[kind], p.name) and _is_plain_folder(p)]


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _trim(limit: float) -> None:
    """Removes whole items, those written longest ago first."""
    items = sorted(_items())
    excess = sum(bytes_ for _, bytes_, _ in items) - limit
    for _, bytes_, path in items:
        if excess > 0:
            shutil.rmtree(path, ignore_errors=True)
            excess -= bytes_


def _items() -> Iterator[tuple[float, int, Path]]:
    """Each build, and each compiler's whole cache, since its files refer to each other."""
    whole = [root() / name for name in [*_COMPILERS.values(), "compilers", "bytecode", "reach"]]
    for item in [*filter(_is_plain_folder, whole), *_own("builds"), *_own("scratch")]:
        stats = []
        for folder, _, files in os.walk(item):
            for name in files:
                with suppress(OSError):
                    stats.append(os.lstat(os.path.join(folder, name)))
        yield max((s.st_mtime for s in stats), default=0), sum(s.st_size for s in stats), item
