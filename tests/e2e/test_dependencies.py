"""Each side on its own releases, from an index of local files."""

import subprocess

import brief
import pytest
from local_index import WORK, LocalIndex
from support import Result

from adbench.versions import packages
from adbench.versions.build import site_packages
from adbench.versions.pins import Pin

FLAGS = ("--setup", "import lib", "--stmt", "lib.work()", "--threshold", "100%")


class Index(LocalIndex):
    def adbench(self, project, *arguments):
        command = [self.python, "-P", brief.__file__, *arguments]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def compare(self, project, *flags):
        return self.adbench(project, "compare", *FLAGS, "--gate", "--format=json", *flags)

    def releases(self, project, *pins, **options):
        wanted = [Pin(*pin.split("==")) for pin in pins]
        python = packages.environment(self.python, wanted, project.root, **options)
        return packages.releases(python)


@pytest.fixture
def index(tmp_path, monkeypatch):
    found = Index.as_default(tmp_path, monkeypatch)
    for name in ("alpha", "beta", "gamma"):
        found.add(name, "1", installed=True)
        found.add(name, "2", WORK.format(30 if name == "beta" else 1))
    return found


def bump(project, before, after, times=(1, 1), imports="alpha, beta, gamma"):
    calls = " + ".join(f"{name}.work()" for name in imports.split(", "))
    for pins, count in zip((before, after), times, strict=True):
        project.write(
            "lib.py",
            f"import {imports}\ndef work():\n    return [{calls} for _ in range({count})][0]\n",
        )
        project.write("requirements.txt", "\n".join(pins.split())).commit()


def test_what_a_release_needs_comes_with_it_and_nothing_else(index, project):
    index.add("top", "1", needs=["alpha>=2", "gamma", "new[more]", "absent; extra == 'other'"])
    index.add("new", "1", needs=["beta==2; extra == 'more'"])
    index.add("new", "2", needs=["beta==2; extra == 'more'"])
    found = index.releases(project, "top==1", locked={"new": Pin("new", "1")})
    assert [found[name] for name in ("top", "alpha", "beta", "gamma", "new")] == list("12211")
    assert packages.releases(index.python)["alpha"] == "1"


def test_jax_brings_jaxlib_and_its_plugin_and_a_loaded_library_follows(index, project):
    for release in ("0.0.1", "0.0.2", "0.0.3"):
        for name in ("jax", "jaxlib", "jax-cuda12-plugin", "user"):
            needs = [f"jax=={release}"] if name == "user" else []
            index.add(name, release, "", needs, release == "0.0.3", f"fake_{name[:4]}")
    found = index.releases(project, "jax==0.0.2", loaded=["user"])
    assert {found[name] for name in ("jax", "jaxlib", "jax-cuda12-plugin", "user")} == {"0.0.2"}
    assert index.releases(project, "jax==0.0.2")["user"] == "0.0.3"


def test_packages_that_need_each_other_move_together_and_others_after_their_needs(index, project):
    for release in "12":
        index.add("core", release, needs=[f"native=={release}"], installed=release == "1")
        index.add("native", release, installed=release == "1")
        index.add("app", release, needs=[f"beta>={release}"], installed=release == "1")
    head = packages.environment(index.python, [Pin("core", "2"), Pin("app", "2")], project.root)
    sides = map(packages.installed, (index.python, head))
    steps = packages.upgrade_steps(["app", "beta", "core", "native"], *sides)
    assert steps == [["beta"], ["app"], ["core", "native"]]


@pytest.mark.slow
def test_the_slow_package_among_several_is_named_with_its_line(index, project):
    bump(project, "alpha==1 beta==1 gamma==1 unused==1", "alpha==2 beta==2 gamma==2 unused==2")
    result = index.compare(project)
    (row,) = result.rows.values()
    assert (result.status, row["package"]) == (1, {"name": "beta", "previous": "1", "current": "2"})
    assert row["why"][0]["place"] == "beta.py:2"
    assert "Installing alpha==2, beta==2, gamma==2" in result.err and "unused==" not in result.err


@pytest.mark.slow
def test_the_projects_own_edit_is_told_from_a_harmless_upgrade(index, project):
    bump(project, "alpha==1", "alpha==2", times=(1, 10))
    result = index.compare(project)
    (row,) = result.rows.values()
    assert (row["verdict"], row["package"], row["why"][0]["edit"]) == ("slower", None, "lib.py:3")
    assert "own edit" in str(result.report["warnings"])


@pytest.mark.slow
def test_a_package_that_the_environment_lacks_is_installed_under_any_name(index, project):
    for release in "12":
        index.add("py-delta", release, WORK.format(30 if release == "2" else 1), module="delta")
    bump(project, "py-delta==1", "py-delta==2", imports="delta")
    (row,) = index.compare(project, "--no-explain").rows.values()
    assert (row["verdict"], row["package"]["name"]) == ("slower", "py-delta")


@pytest.mark.slow
def test_a_package_that_only_a_child_process_imports_is_installed(index, project):
    child = "[sys.executable, '-c', 'import beta']"
    project.write("lib.py", f"import subprocess, sys\ndef work():\n    subprocess.run({child})\n")
    for release in "19":
        project.write("requirements.txt", f"beta=={release}").commit()
    result = index.compare(project, "--no-explain")
    assert result.status == 4 and "beta==9 could not be installed" in result.report["conclusion"]


@pytest.mark.slow
def test_a_pin_that_cannot_be_installed_fails_the_gate_and_shows_no_password(index, project):
    bump(project, "beta==1", "--extra-index-url=http://me:hunter2secret@127.0.0.1:9/simple beta==9")
    result = index.compare(project)
    assert result.status == 4 and "beta==9 could not be installed" in result.report["conclusion"]
    stored = [path.read_text() for path in project.root.rglob("*.comparison")]
    assert stored and "hunter2secret" not in str([result, *stored])


@pytest.mark.slow
@pytest.mark.parametrize(("pins", "flags"), [("beta==2", ["--no-pins"]), ("beta>=2", [])])
def test_what_is_left_alone_passes_and_is_named(index, project, pins, flags):
    bump(project, pins.replace("2", "1"), pins)
    result = index.compare(project, *flags)
    assert result.status == 0 and "Installing" not in result.err
    assert "dependencies were not compared" in result.report["conclusion"]
    assert "beta" in str(result.report["warnings"])


@pytest.mark.slow
def test_bisect_steps_over_a_broken_release_and_writes_a_report(index, project):
    for release, source in {
        "1.1": WORK.format(1),
        "1.2": "raise OSError",
        "1.3": WORK.format(1),
    }.items():
        index.add("beta", release, source)
    index.add("beta", "1.4", WORK.format(30))
    bump(project, "", "")
    result = index.adbench(project, "bisect", "--package", "beta", "1", "2", *FLAGS)
    assert result.out.startswith("First slow release: beta==1.4\n"), result.err
    assert "| 1.2 | could not be measured" in result.out and "```python\nimport lib\n" in result.out
    assert project.adbench("bisect", "--package", "beta", "2", "1", *FLAGS).refused("older")


@pytest.mark.slow
def test_a_night_compares_any_loaded_package_with_the_last_nights(index, project):
    bump(project, "", "")
    for night in "12":
        assert index.adbench(project, "ci", "nightly", "--night", night, *FLAGS[:4]).status == 0
        for old in site_packages(index.env).glob("beta-1.*/*"):
            old.unlink()
        index.add("beta", "2", WORK.format(30), installed=True)
    result = project.adbench("ci", "publish", "--night", 2, "--gate")
    assert result.status == 1 and "caused by beta 1 to 2" in result.out
