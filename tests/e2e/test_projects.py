"""Each side gets its own commit's code, however the project is laid out, installed or built."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
import pytest
from support import Project, call_suite, called, eager, torch_suite

from adbench.versions import build

pytestmark = pytest.mark.slow
FAST = "def model(x): return x + 1\ndef other(x): return x + 2\n"
SLOW = FAST.replace("x + 1", "x + 1 + 0 * sum(range(100_000))")
PYPROJECT = '[project]\nname = "mylib"\nversion = "1"\n'


def overlay(folder):
    """An environment of its own, on top of this one's packages."""
    build.make_environment(sys.executable, folder / "env")
    return str(folder / "env" / "bin" / "python")


def only_model_is_slower(result, name=called):
    assert result.verdicts[name("model")] == "slower", result
    return result.verdicts[name("other")] in ("same", "unsure")


def test_an_editable_src_layout_library(project, tmp_path):
    project.write("suites/mine.py", "    import torch, mylib" + torch_suite("model", "other"))
    project.write("pyproject.toml", PYPROJECT).write("src/mylib/__init__.py", FAST).commit()
    python = overlay(tmp_path)
    install = [
        python,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-build-isolation",
        "--no-index",
        "-e",
        project.root,
    ]
    subprocess.run(install, check=True, capture_output=True)
    project.write("src/mylib/__init__.py", SLOW).commit()
    result = project.json("compare", "--base-python", python, "--head-python", python, "HEAD~1")
    assert only_model_is_slower(result, eager)
    assert any(f"--head-python {python}" in str(row["reproduce"]) for row in result.rows.values())


def test_a_package_in_a_subfolder(project):
    project.configure(repo_subdir="python").write("suites/mine.py", call_suite("model", "other"))
    project.write("python/mylib/__init__.py", FAST).write(
        ".gitattributes", "python export-ignore"
    ).commit()
    assert only_model_is_slower(project.write("python/mylib/__init__.py", SLOW).json("compare"))


def test_a_submodule(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.write("__init__.py", FAST).commit()
    project.git(
        "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", inner.root, "mylib"
    )
    project.write("suites/mine.py", call_suite("model", "other")).commit()
    project.write("mylib/__init__.py", SLOW)
    assert only_model_is_slower(project.json("compare"))
    project.git("-C", "mylib", "commit", "--quiet", "--all", "-m", "Slow")
    project.commit()
    assert only_model_is_slower(project.json("compare"))


def test_code_that_comes_from_the_working_tree_is_refused(project):
    sneak = f"    import sys; sys.path.insert(0, {str(project.root / 'hidden')!r})"
    project.write("suites/mine.py", sneak + call_suite("model")).write(
        "hidden/mylib.py", FAST
    ).commit()
    result = project.json("compare", "HEAD", "HEAD")
    assert (result.status, result.verdicts) == (3, {called("model"): "failed"})
    assert "mylib was imported from the working tree" in result.rows[called("model")]["reason"]


def test_a_module_that_the_base_lacks_is_a_new_row_even_if_it_is_installed(
    project, tmp_path, monkeypatch
):
    (tmp_path / "mylib.py").write_text(FAST)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    project.write("suites/mine.py", call_suite("model")).commit()
    assert project.write("mylib.py", FAST).json("compare").verdicts == {called("model"): "new"}


EXTENSION = """
#include <Python.h>
static PyObject *spin(PyObject *self, PyObject *unused) {
    for (volatile long i = 0; i < ROUNDS; i++) {}
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"spin", spin, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", 0, -1, methods};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""
WHEEL = (
    "python -m pip wheel --no-deps --no-build-isolation --no-index -w {build_cache_dir} {build_dir}"
)


@pytest.mark.parametrize(
    "commands",
    [
        {"build_command": [WHEEL]},
        {
            "build_command": [WHEEL],
            "install_command": ["in-dir={env_dir} pip install {wheel_file}"],
        },
        {"build_command": ["python setup.py build_ext --inplace"]},
    ],
    ids=["wheel", "pip install", "in place"],
)
def test_a_c_extension_is_built_once_a_commit_and_installed_nowhere(project, commands):
    setup = """
    from setuptools import Extension, setup
    setup(name="mylib", packages=["mylib"], ext_modules=[Extension("mylib.native", ["native.c"])])
    """
    project.configure(**commands).write("setup.py", setup).write(
        "suites/mine.py", call_suite("model", "other")
    )
    project.write(
        "mylib/__init__.py",
        "from . import native\n" + FAST.replace("x + 1", "native.spin() or x + 1"),
    )
    project.write("native.c", EXTENSION.replace("ROUNDS", "1")).commit()
    project.write("native.c", EXTENSION.replace("ROUNDS", "3000000")).commit()
    result = project.json("compare")
    assert only_model_is_slower(result)
    assert result.err.count("Building") == 2
    again = project.json("run", "-k", "other")
    assert (again.status, "Building" in again.err) == (0, False)
    assert not list(Path(sysconfig.get_path("platlib")).glob("*mylib*"))
    assert project.git("status", "--porcelain") == ""


def test_a_base_that_does_not_build_is_a_new_row_and_no_pass(project):
    project.configure(build_command=["python make.py"]).write("suites/mine.py", call_suite("model"))
    project.write("mylib.py", FAST).write(
        "make.py", "print('no compiler'); raise SystemExit(5)"
    ).commit()
    result = project.write("make.py", "").json("compare", "--gate")
    (row,) = result.rows.values()
    assert (result.status, row["verdict"]) == (4, "new")
    assert "exited with status 5 (no compiler)" in row["reason"]


def test_another_environment_needs_no_adbench_and_its_versions_are_shown(layers, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    other = ("--head-python", tmp_path / "env")
    assert layers.adbench("compare", *other).refused("needs NumPy")
    packages, source = build.site_packages(tmp_path / "env"), Path(numpy.__file__).parent
    for path in source.parent.glob("numpy*"):
        (packages / path.name).symlink_to(path)
    (packages / "patch.pth").write_text("import numpy; numpy.__version__ = '99.0'")
    result = layers.json("compare", *other, "-k", "2)/cpu/forward")
    assert (result.status, result.report["differences"]) == (
        0,
        [f"numpy: {numpy.__version__} before, 99.0 now"],
    )
    assert list(layers.root.glob("results/*/*.json")) == []

    layers.edit("suites/layers.py", '"numpy"', '"numpy", "jax.jit"')
    result = layers.json("compare", *other, "--device", "cpu", "-k", "2)/cpu/forward")
    assert (
        len(result.rows),
        "The jax cases are left out: jax is not installed." in result.err,
    ) == (1, True)


def test_each_side_builds_torch_extensions_in_a_folder_of_its_own(project):
    library = """
    import os, pathlib
    built = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "extension")
    built.parent.mkdir(parents=True, exist_ok=True)
    built.exists() or built.write_text("1")
    def model(x): return x + int(built.read_text())
    """
    project.write("mylib.py", library).write("suites/mine.py", call_suite("model")).commit()
    assert project.json("run").status == 0
    result = project.edit("mylib.py", '"1"', '"2"').json("compare")
    assert result.rows[called("model")]["answer"] == "differs"


def test_the_edit_is_named_for_the_tests_of_a_built_src_layout(tmp_path):
    project = Project(tmp_path / "project").write("pyproject.toml", PYPROJECT)
    project.write("asv.conf.json", json.dumps({"build_command": [WHEEL]}))
    project.write("tests/test_it.py", "import mylib\ndef test_it(): mylib.model(1)")
    for library in (FAST, SLOW):
        project.write("src/mylib/__init__.py", library).commit()
    rows = project.json("compare", "--threshold", "100%").rows.values()
    assert [row["why"][0]["edit"] for row in rows] == ["mylib/__init__.py:1"] * 2
