import compileall
import os
import signal

import pytest

# Cases prepared inside the test process are held to one thread, as in a worker.
os.environ.update(
    OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PJRT_NPROC="1"
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Or each process that uses Inductor would first try out the compiler on each set of instructions.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
# Without bytecode, each of the thousands of processes would compile adbench and pytest's plugins.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

import brief  # noqa: E402 (after those, since these import NumPy)
from support import ROOT, Project  # noqa: E402

from adbench.worker import settings  # noqa: E402


def pytest_sessionstart():
    compileall.compile_dir(ROOT / "adbench", quiet=2)  # which confined processes could not store


def pytest_collection_finish():
    settings.freeze()  # or every full collection would walk the objects of torch and JAX


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Nothing of the user's is read or written: home, cache, locks or git identity."""
    home = tmp_path_factory.mktemp(f"home-{tmp_path.name}", numbered=False)  # numbering is slow
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ADBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("ADBENCH_LOCKS", str(home))
    monkeypatch.setenv("ADBENCH_DEBUG", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@localhost")
    for name in (
        "ADBENCH_MACHINE",
        "ADBENCH_MATRIX",
        "ADBENCH_PYTHON",
        "GITHUB_TOKEN",
        "GITHUB_RUN_ID",
        "FORCE_COLOR",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def brief_driver(request, monkeypatch):
    """For the tests that run whole commands."""
    folder = request.path.parent.name
    if not (folder == "e2e" or (folder == "frameworks" and "project" in request.fixturenames)):
        return
    markers = {marker.name for marker in request.node.iter_markers()}
    brief.apply_all(monkeypatch.setattr, markers)
    if "plugins" not in markers:  # each pytest takes 0.5 s to load them
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.fixture
def project(tmp_path):
    """An empty repository, set up for adbench, at a path that is awkward on purpose."""
    return Project(tmp_path / "my pröject").configure()


@pytest.fixture
def layers(tmp_path):
    """A copy of adbench's own layers, with four NumPy cases that are quick to start."""
    return Project(tmp_path / "layers").copy_layers()
