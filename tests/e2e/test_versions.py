"""Each side is its own version however its code is reached, and the working tree loses nothing."""

import json
import os

import pytest
from support import call_suite, called, torch_suite

from adbench.versions import cache

pytestmark = pytest.mark.slow
MODEL = called("model")
SUITE = call_suite("model")


def library(rounds):
    return f"def model(x): return x + 0 * sum(range({rounds}))\n"


def reading(path):
    """A library whose model does as much work as a file says."""
    return f"import os\nHERE = os.path.dirname(__file__)\nN = int(open({path}).read())\n" + library(
        "N"
    )


@pytest.fixture
def mine(project):
    return project.write("suites/mine.py", SUITE).write("mylib.py", library(0))


def warnings(result):
    return " ".join(result.report["warnings"])


@pytest.mark.parametrize("command", ["compare", "run"])
def test_paths_built_from_the_suites_own_file_lead_to_each_version(project, command):
    header = "    import sys; sys.path.insert(0, __file__.removesuffix('suites/mine.py') + 'lab')"
    project.write("suites/mine.py", header + SUITE).write("lab/mylib.py", library(0)).commit()
    project.json("run")
    project.write("lab/mylib.py", library(100_000)).commit()
    project.write("lab/mylib.py", library(0) if command == "run" else library(200_000))
    arguments = ["HEAD~1", "HEAD"] * (command == "compare")
    assert project.json(command, *arguments).verdicts == {MODEL: "slower"}


@pytest.mark.parametrize("target", ["{root}/conf/n", "../{name}/conf/n", "{alias}/conf/n"])
def test_a_link_that_comes_back_into_the_repository(mine, tmp_path, target):
    (tmp_path / "alias").symlink_to(mine.root)
    (mine.root / "link").symlink_to(
        target.format(root=mine.root, name=mine.root.name, alias=tmp_path / "alias")
    )
    mine.write("mylib.py", reading("HERE + '/link'")).write("conf/n", "0").commit()
    mine.write("conf/n", "100000").commit()
    assert mine.json("compare").verdicts == {MODEL: "slower"}


def test_a_link_that_leaves_the_repository_still_leads_there(mine, tmp_path):
    (tmp_path / "outside").write_text("3")
    (mine.root / "link").symlink_to("../outside")
    mine.write("mylib.py", reading("'link'")).commit()
    assert mine.json("compare", "HEAD", "HEAD").rows[MODEL]["answer"] == "same"


def test_a_changed_file_that_is_read_from_the_working_tree_is_named(mine):
    mine.write("mylib.py", reading(repr(str(mine.root / "n")))).write("n", "0").commit()
    result = mine.write("n", "100000").json("compare")
    assert (result.status, "read from the working tree" in result.rows[MODEL]["reason"]) == (
        3,
        True,
    )


@pytest.mark.parametrize("changed", ["engine/__init__.py", "native/kernel.c"])
def test_a_second_package_that_is_installed_as_a_copy_is_named(
    mine, tmp_path, monkeypatch, changed
):
    (tmp_path / "elsewhere" / "engine").mkdir(parents=True)
    (tmp_path / "elsewhere" / "engine" / "__init__.py").write_text(library(0))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"), prepend=":")
    mine.write("mylib.py", "from engine import model").write("parts/a/pyproject.toml", "")
    mine.write("parts/a/engine/__init__.py", library(0)).commit()
    mine.write(f"parts/a/{changed}", library(100_000)).commit()
    result = mine.json("compare")
    assert (result.status, "`pip install -e parts/a`" in result.rows[MODEL]["reason"]) == (3, True)


def test_a_folder_that_only_shares_a_librarys_name_is_no_copy_of_it(mine):
    mine.write("suites/mine.py", torch_suite("model"))
    mine.write("tests/torch/__init__.py", "").write("tests/torch/test_a.py", "a = 1").commit()
    mine.write("tests/torch/test_a.py", "a = 2").commit()
    result = mine.json("compare")
    assert (result.status, "both sides ran the same code" in warnings(result)) == (0, True)


def test_a_build_is_made_again_when_an_untracked_input_changes(mine):
    make = """
    import glob, pathlib
    open("made", "w").write(pathlib.Path(*glob.glob("CMake*") or ["default"]).read_text())
    """
    mine.write("default", "0")
    mine.configure(build_command=["python make.py"]).write("make.py", make)
    mine.write("mylib.py", reading("'made'")).commit()
    assert mine.write("CMakeLists.txt", "0").json("compare").verdicts != {MODEL: "slower"}
    assert mine.write("CMakeLists.txt", "100000").json("compare").verdicts == {MODEL: "slower"}


@pytest.mark.parametrize("name", ["env", "results"])
def test_a_package_named_like_an_output_folder(project, name):
    project.configure(env_dir="env").write(".gitignore", "").write("suites/mine.py", SUITE)
    project.write("mylib.py", f"from {name} import model").write(
        f"{name}/__init__.py", library(0)
    ).commit()
    project.write(f"{name}/__init__.py", "from .new import model").write(
        f"{name}/new.py", library(100_000)
    )
    assert project.json("compare").verdicts == {MODEL: "slower"}


def test_uncommitted_files_that_no_case_uses_leave_the_last_commit_in_question(mine):
    base = mine.write("README.md", "").commit()
    head = mine.write("mylib.py", library(100_000)).write("other.py", "").commit()
    result = mine.write("scratch.py", "").write("README.md", "More").json("compare")
    assert (result.verdicts, result.report["previous"]["commit"]) == ({MODEL: "slower"}, base)
    assert "No case loaded this changed code: other.py, scratch.py." in warnings(result)
    mine.write("mylib.py", library(100_001))
    assert mine.json("compare").report["previous"]["commit"] == head


@pytest.mark.parametrize(
    "write", ["open('table.bin', 'r+b').write(b'new')", "import torch; torch.save(1, 'table.bin')"]
)
def test_what_a_version_writes_never_reaches_the_working_tree(mine, write):
    mine.commit()
    (mine.root / "table.bin").write_bytes(contents := b"x" * 20_000_000)
    result = mine.write("mylib.py", library(0) + write).json("compare")
    assert (result.status, (mine.root / "table.bin").read_bytes() == contents) == (0, True)


@pytest.mark.parametrize(
    "read",
    [
        "assert os.path.getsize('data/3') == 5_000_000 == len(open('data/3').read())",
        "import torch; torch.from_file('data/3', size=9)",
    ],
    ids=["by Python", "by compiled code"],
)
def test_untracked_data_is_copied_only_if_a_case_reads_it(mine, tmp_path, read):
    mine.commit()
    for index in range(9):
        mine.write(f"data/{index}", "x" * 5_000_000)
    count = "sum(entry.is_file() for entry in os.scandir('data'))"
    note = f"open({str(tmp_path / 'copied')!r}, 'w').write(str({count}))"
    result = mine.write("mylib.py", f"import os\n{read}\n{note}\n{library(0)}").json("compare")
    assert (result.rows[MODEL]["answer"], (tmp_path / "copied").read_text()) == ("same", "2")
    assert list((cache.root() / "scratch").iterdir()) == []


def test_ignored_data_that_a_case_cannot_do_without_is_lent_to_both_sides(mine):
    mine.write(".gitignore", "/data/\n/results/\n/reports/").write("data/n", "1")
    mine.write("mylib.py", reading("HERE + '/data/n'")).commit()
    result = mine.json("compare", "HEAD", "HEAD")
    assert (result.rows[MODEL]["answer"], "data is not in git" in warnings(result)) == (
        "same",
        True,
    )


def test_a_base_that_lacks_what_the_heads_suite_imports_runs_its_own(mine):
    mine.commit()
    mine.write("mylib.py", library(100_000) + "added = model\n")
    mine.write(
        "suites/mine.py", "    from mylib import added" + call_suite("added", "model")
    ).commit()
    result = mine.json("compare", "--gate")
    assert (result.status, result.verdicts) == (1, {called("added"): "new", MODEL: "slower"})


def test_a_stored_comparison_gates_only_the_code_that_it_measured(mine):
    mine.commit()
    assert mine.write("mylib.py", library(1)).json("compare", "--gate").status == 0
    assert mine.write("scratch.py", "").json("report", "--gate").status == 0
    for rounds in (100_000, 0):  # edited again, and then put back
        result = mine.write("mylib.py", library(rounds)).json("report", "--gate")
        assert (result.status, "changes to mylib.py" in warnings(result)) == (4, True)


def test_a_changed_backward_formula_is_not_hidden_by_the_compile_cache(project):
    operator = """
    import torch
    @torch.library.custom_op("mine::model", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor: return 2 * x
    double.register_fake(torch.empty_like)
    double.register_autograd(lambda context, gradient: 2 * gradient)
    def model(x): return double(x)
    """
    suite = torch_suite("model", passes=["reverse"]).replace("torch.eager", "torch.compile")
    project.write("mylib.py", operator).write("suites/mine.py", suite).commit()
    assert project.json("run").status == 0
    (row,) = project.edit("mylib.py", "2 * gradient", "3 * gradient").json("compare").rows.values()
    assert row["answer"] == "differs"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"build_command": [" "]}, ['"build_command"', "empty"]),
        ({"install_command": ["A=1"]}, ["names no program"]),
        ({"repo": "../nowhere"}, ["../nowhere"]),
        ({"repo_subdir": "pyhton"}, ["pyhton"]),
    ],
)
def test_a_setting_that_leads_nowhere(mine, settings, words):
    mine.commit()
    result = mine.configure(**settings).adbench("compare", "HEAD", "HEAD")
    assert (result.status, all(word in result.err.splitlines()[-1] for word in words)) == (2, True)


def test_a_folder_for_locks_is_made_or_named(layers, tmp_path, monkeypatch):
    monkeypatch.setenv("ADBENCH_LOCKS", str(tmp_path / "not" / "yet"))
    assert layers.adbench("run", "-k", "2)/cpu/forward").status == 0
    monkeypatch.setenv("ADBENCH_LOCKS", os.devnull)
    assert layers.adbench("run", "-k", "2)/cpu/forward").refused("ADBENCH_LOCKS")


def test_git_lfs_where_it_is_not_installed(mine):
    mine.write(".gitattributes", "*.bin filter=lfs").write(
        "w.bin", "version https://git-lfs.github.com/spec/v1"
    )
    mine.write("mylib.py", reading("'w.bin'")).commit()
    assert "w.bin is only a Git LFS pointer" in json.dumps(mine.json("run").report)
    mine.git("config", "filter.lfs.process", "git-lfs-is-absent filter-process")
    mine.git("config", "filter.lfs.required", "true")
    assert mine.adbench("compare", "HEAD", "HEAD").refused("Git LFS", "not installed")
