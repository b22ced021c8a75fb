"""One version of the project, as a worker imports it and accounts for what it used."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

import adbench
from adbench.model.api import Traced
from adbench.model.devices import Device
from adbench.model.failure import Failure
from adbench.model.file_kinds import is_test_file
from adbench.model.keys import key_of
from adbench.model.reasons import Reason
from adbench.model.redaction import note_secrets, redacted
from adbench.model.specs import Setup, with_advice_on_memory
from adbench.sources.statements import TYPED_FILES
from adbench.system import limits
from adbench.worker import confinement, heap
from adbench.worker.confinement.estimates import FileGuard
from adbench.worker.confinement.guard import Guard
from adbench.worker.import_clock import ImportClock
from adbench.worker.imports import Redirect, file_of, inside, own_modules
from adbench.worker.libraries import Libraries
from adbench.worker.observe import Observer

if TYPE_CHECKING:
    from adbench.backends.framework import Estimator

TOO_OLD = "this commit of adbench is too old to be measured: choose a later one"
_UNDER_TEST = "adbench_under_test"
# By name, since the adbench under test has twins of them. The last is asv's.
_OUR_ERRORS = {
    "Skip": Reason.SKIPPED,
    "NoGpu": Reason.CHECK,
    "NotInstalled": Reason.NOT_INSTALLED,
    "NoShapeRule": Reason.NO_SHAPE_RULE,
    "SkipNotImplemented": Reason.SKIPPED,
}
# How torch, XLA and the CUDA libraries say that a GPU has no room for this process.
_GPU_FULL = re.compile(
    "out of memory|OutOfMemory|RESOURCE_EXHAUSTED|ALLOC_FAILED|busy or unavailable"
)
_HOST_FULL = re.compile("can't allocate memory|not enough memory")  # torch's words
# pytest and confinement give these another value in each worker.
_OF_THE_HARNESS = re.compile("PYTEST_|ADBENCH_|TMPDIR$")


class Project:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.tree = setup, setup.tree
        self.confinement = confinement.current()
        note_secrets(setup.existing.typed)
        self.imports = Redirect(setup)
        self.observer = Observer(setup, self.imports.owns)
        if os.path.isdir(self.tree.root):
            os.chdir(self.tree.root)
        if self.tree.root != self.tree.origin:  # or every worker would compile the copy again
            sys.dont_write_bytecode = False
        self.context: dict[str, str] = {}  # of frameworks that were configured on import
        sys.dont_write_bytecode |= bool(self.tree.root) and self.tree.root == self.tree.origin
        self.imports.install()
        self._variables = dict(os.environ)
        self.source = ""  # whose cases its fork server has collected
        self.libraries: Libraries | None = None
        self.import_clock, self.held_before = ImportClock(), heap.in_use()
        if self.tree.root:
            self.import_clock.start(self.imports.owns)
        if setup.traces:
            self.observer.follow()
        self.estimator: Estimator | None = None
        if self.confinement:
            self._check_native_writers(self.confinement.guard)
        elif setup.estimates:
            self._check_native_writers(FileGuard(confinement.folders()))
        if setup.estimates:
            # transformers would download kernels for the GPU that it seems to have.
            os.environ.update(CUDA_VISIBLE_DEVICES="", USE_HUB_KERNELS="0")
            self.imports.when_imported("torch", self._start_estimating)

    def _check_native_writers(self, guard: Guard) -> None:
        def check(module: str, name: str) -> None:
            guard.check_writes_of(sys.modules[module], name)

        self.imports.when_imported("torch", partial(check, "torch._C", "PyTorchFileWriter"))
        self.imports.when_imported("safetensors", partial(check, "safetensors", "serialize_file"))

    def _start_estimating(self) -> None:
        """Before the project can make a tensor, as it may when it is imported."""
        from adbench.backends.framework import TORCH

        with self.observer.unwatched():
            self.estimator = TORCH.runtime.estimator(bool(self.setup.existing.tests))
        TORCH.runtime.seed()

    def configure_on_import(self, device: Device, ordinary: bool, seeded: bool = False) -> None:
        """For code whose frameworks are not known until it imports them. This imports nothing, not
        even NumPy, before the project has had its chance to set their variables."""

        def configure(name: str) -> None:
            from adbench.backends.framework import FRAMEWORKS

            runtime = FRAMEWORKS[name].runtime
            self.context |= runtime.configure(device, self.tree.digest, ordinary)
            if seeded:
                runtime.seed()

        for name in ("torch", "jax"):
            self.imports.when_imported(name, partial(configure, name))

    def objection(self) -> Failure | None:
        return self.confinement.objection() if self.confinement else None

    def variables_set(self) -> str:
        """A digest of the environment variables that have changed since the project was entered."""
        changed = sorted(os.environ.items() - self._variables.items())
        own = (item for item in changed if not _OF_THE_HARNESS.match(item[0]))
        return key_of([(name, value.replace(self.tree.root, "")) for name, value in own])

    def suite_module(self, name: str) -> ModuleType:
        return self.package_module(self.setup.suites, name)

    def package_module(self, folder: str, name: str) -> ModuleType:
        """A module of the package in this folder, or for "" the package itself."""
        package = os.path.basename(folder)
        before = sys.dont_write_bytecode
        # The package may be in the user's own folder, which must stay as it is.
        sys.dont_write_bytecode |= not inside(folder, self.tree.root)
        try:
            if package not in sys.modules:
                _load_package(package, Path(folder), run=Path(folder, "__init__.py").is_file())
            return importlib.import_module(f"{package}.{name}" if name else package)
        finally:
            sys.dont_write_bytecode = before

    def is_suite(self, module: str) -> bool:
        return module.partition(".")[0] == os.path.basename(self.setup.suites)

    def entry_point(self) -> Callable[[Any, Any], Any]:
        """`prepare_plain`: the running adbench's, or this version's if the project is adbench."""
        if not self.tree.is_adbench:
            return importlib.import_module("adbench.backends.entry").prepare_plain
        package = Path(self.tree.root, "adbench")
        if not (package / "backends" / "entry.py").is_file():
            raise Failure(TOO_OLD, Reason.LACKING)
        if _UNDER_TEST not in sys.modules:
            _load_package(_UNDER_TEST, package, run=False)
        return importlib.import_module(f"{_UNDER_TEST}.backends.entry").prepare_plain

    def files(self) -> list[str]:
        """Those of this version's files that have been imported or opened."""
        used = {*map(file_of, own_modules()), *self.observer.paths}
        owned = (path for path in used if self.imports.owns(path) and "__pycache__" not in path)
        return sorted({self.relative(path) for path in owned if os.path.isfile(path)})

    def library_modules(self) -> frozenset[str]:
        """Those that were imported or looked for, and the folders of the native libraries."""
        names = {name for name in [*sys.modules, *self.imports.asked] if "." not in name}
        with suppress(OSError), self.observer.unwatched():
            mapped = Path("/proc/self/maps").read_text(errors="replace")
            names |= set(re.findall(r"-packages/(\w+)", mapped))
        return frozenset(names - {"adbench", *self.tree.packages, *sys.stdlib_module_names})

    def traced(self) -> Traced | None:
        observer = self.observer
        if not observer.has_followed:
            return None
        doubt = "it starts a debugger or a tracer" if observer.was_displaced else ""
        doubt = "it starts another process" if observer.has_children else doubt
        codes, owns = observer.codes(), cache(self.imports.owns)

        def by_file(places: Iterable[tuple[str, int]]) -> dict[str, frozenset[int]]:
            found = defaultdict(set)
            for file, line in places:
                if not file.startswith("<") and owns(file := os.path.abspath(file)):
                    found[file].add(line)
            return {self.relative(file): frozenset(own) for file, own in found.items()}

        def starts(codes: Iterable[CodeType]) -> dict[str, frozenset[int]]:
            return by_file(
                (c.co_filename, 0 if c.co_name == "<module>" else c.co_firstlineno) for c in codes
            )

        seen, compiled = list(observer.lines), [each.__code__ for each in list(observer.compiled)]
        whole = [(c.co_filename, line) for c in compiled for *_, line in c.co_lines() if line]
        built = [code for code in codes if "site-packages" in code.co_filename]
        return Traced(
            tuple(self.files()),
            frozenset(starts(code for code in codes if code.co_name == "<module>")),
            starts(codes),
            doubt,
            signatures=starts(each.__code__ for each in list(observer.asked_for_signature)),
            lines=by_file([*whole, *(each[:2] for each in seen if each.in_function)]),
            lines_on_import=by_file(each[:2] for each in seen if not each.in_function),
            installed=frozenset(starts(built)),
            called=starts(code for code in observer.called() if code.co_name != "<module>"),
        )

    def in_use(self) -> bool:
        """Whether any module has come from the checkout, apart from the suites."""
        files = filter(self.imports.owns, map(file_of, own_modules()))
        return any(not inside(file, self.setup.suites) for file in files)

    def prove_origin(self) -> None:
        with self.observer.unwatched():
            self.imports.prove()
        changed = {os.path.join(self.tree.origin, name) for name in self.setup.changed}
        for path in sorted(changed & self.observer.paths):
            if self.imports.is_foreign(path):
                raise Failure(
                    f"{path} was read from the working tree, not from the version being measured: "
                    "find it from __file__, or by a relative path"
                )

    def relative(self, file: str) -> str:
        """A file's name, the same on both sides of a comparison."""
        file = file.rpartition(f"site-packages{os.sep}")[2]
        built = self.tree.build and os.path.join(self.tree.build, "checkout")
        for folder in (self.tree.root, self.tree.data, built, os.path.dirname(self.setup.suites)):
            if inside(file, folder):
                return os.path.relpath(file, folder)
        return file

    def source_file(self, path: str) -> str:
        if path.startswith("<") or not self.imports.owns(path := os.path.abspath(path)):
            return ""
        return self.in_repository(self.relative(path))

    def in_repository(self, name: str) -> str:
        """A build installs src/pkg/a.py as pkg/a.py."""
        is_moved = self.tree.build and os.path.exists(os.path.join(self.tree.root, "src", name))
        return f"src/{name}" if is_moved else name

    def place(self, file: str, line: int | None) -> str:
        return redacted(f"{self.relative(file)}:{line}", self.tree)

    def failure(self, error: BaseException) -> Failure:
        """The error in one line, with the innermost line of the user's own code."""
        if isinstance(error, Failure):
            return Failure(redacted(str(error), self.tree), error.code)
        message = redacted(str(error), self.tree)
        if (kind := type(error).__name__) in _OUR_ERRORS:
            return Failure(message or f"it raised {kind}", _OUR_ERRORS[kind])
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        lines = [line.strip() for line in message.splitlines() if line.strip()]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
            lines = [error.msg]
        harness = os.path.dirname(adbench.__file__)
        own = [(f, line) for f, line in places if self.imports.owns(f) and not inside(f, harness)]
        text = ": ".join([type(error).__name__, *lines[:1]])[:400]
        if "RecompileLimit" in type(error).__name__:
            text = "torch.compile recompiled until it hit its limit, and would fall back to eager"
        if limit := limits.behind(error):
            text += f", as {limit}"
        opened = list(self.observer.paths)
        for path in sorted(filter(_is_lfs_pointer, filter(self.imports.owns, opened))):
            text += (
                f", and {self.relative(path)} is only a Git LFS pointer: install git-lfs and pull"
            )
        folders = (self.setup.suites, self.setup.existing.asv_folder)
        in_suites = bool(own) and any(inside(own[-1][0], folder) for folder in folders)
        in_suites |= bool(own) and is_test_file(own[-1][0])
        in_suites |= bool(places) and places[-1][0] in TYPED_FILES
        code = Reason.LACKING if in_suites and self._is_lack(error) else Reason.ERROR
        code = Reason.GPU_FULL if _GPU_FULL.search(text) else code
        text = f"{text} (at {self.place(*own[-1])})" if own else text
        if code == Reason.GPU_FULL or _HOST_FULL.search(text):
            text = with_advice_on_memory(text, self.setup)
        return Failure(text, code)

    def _is_lack(self, error: BaseException) -> bool:
        """Whether a suite that met this error asked for something that the project lacks."""
        if isinstance(error, ImportError):
            name = (error.name or "").partition(".")[0]
            return name in self.tree.packages or self.imports.owns(error.path or "")
        return isinstance(error, AttributeError) or "unexpected keyword argument" in str(error)


def _is_lfs_pointer(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return file.read(23) == b"version https://git-lfs"
    return False


def _load_package(name: str, folder: Path, run: bool) -> None:
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if run:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
