"""The cache folder: compiled code, built commits, and the checkouts of commands in progress."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adbench.errors import UserError
from adbench.files import explained

_COMPILERS = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "JAX_COMPILATION_CACHE_DIR": "jax",
}


def root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ADBENCH_CACHE") or Path(home, "adbench")).resolve()


def compile_variables(folder: Path) -> dict[str, str]:
    return {variable: str(folder / name) for variable, name in _COMPILERS.items()}


def extension_variables(folder: Path, side: str) -> dict[str, str]:
    """torch files an extension under its name alone, so two sides would load the same one."""
    name = hashlib.sha256(side.encode()).hexdigest()[:16]
    return {"TORCH_EXTENSIONS_DIR": str(folder / "builds" / f"extensions-{name}")}


@contextmanager
def scratch(limit_gb: float) -> Iterator[Path]:
    """A folder for one command. Those of killed commands are removed, and the cache is trimmed."""
    with explained(root()):
        (root() / "scratch").mkdir(parents=True, exist_ok=True)
    with suppress(BlockingIOError), _held(root(), fcntl.LOCK_EX | fcntl.LOCK_NB):
        for baton in root().glob("builds/extensions-*/*/lock"):  # torch would wait on it for ever
            baton.unlink()
    # Each command holds its folder's lock, and a share of the cache's, until it ends or dies.
    with _held(root(), fcntl.LOCK_SH):
        with _held(root() / "scratch", fcntl.LOCK_EX):
            for stale in (root() / "scratch").iterdir():
                with suppress(OSError), _held(stale, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(stale)
            with explained(root()):
                folder = Path(tempfile.mkdtemp(dir=root() / "scratch"))
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
    with suppress(BlockingIOError):
        _trim(limit_gb * 2**30)


def size() -> int:
    return sum(bytes_ for _, bytes_, _ in _items())


def clear() -> None:
    try:
        _trim(-1)
    except BlockingIOError:
        raise UserError("another adbench is using the cache: clear it when that one ends") from None


def _trim(limit: float) -> None:
    """Removes whole items, those written longest ago first, while nothing else uses the cache."""
    if not root().is_dir():
        return
    with _held(root(), fcntl.LOCK_EX | fcntl.LOCK_NB):
        items = sorted(_items())
        excess = sum(bytes_ for _, bytes_, _ in items) - limit
        for _, bytes_, path in items:
            if excess > 0:
                shutil.rmtree(path, ignore_errors=True)
                excess -= bytes_


def _items() -> Iterator[tuple[float, int, Path]]:
    """Each build, and each compiler's whole cache, since its files refer to each other."""
    whole = [root() / name for name in _COMPILERS.values()]
    for item in [*whole, *root().glob("builds/*"), *root().glob("scratch/*")]:
        stats = []
        for folder, _, files in os.walk(item):
            for name in files:
                with suppress(OSError):
                    stats.append(os.lstat(os.path.join(folder, name)))
        yield max((s.st_mtime for s in stats), default=0), sum(s.st_size for s in stats), item


@contextmanager
def _held(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
