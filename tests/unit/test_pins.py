import pytest

from adbench.model.errors import UserError
from adbench.versions import index, pin_changes, pins
from adbench.versions.declared import USUAL, Index, Pin, Source
from adbench.versions.index import Request

UV = '[[package]]\nname = "Some_Lib"\nversion = "{}"\nsource = {{ registry = "https://pypi.org/simple" }}\n'
FORMS = {
    "requirements.txt": "some-lib=={}\n",
    "requirements/base.txt": "# pinned\r\nSome.Lib[extra] == {} ; python_version > '3' \\\r\n  --hash=sha256:a\r\n",
    "constraints.txt": "\ufeffsome_lib==={}  # exact\nother==1; sys_platform == 'none'\n",
    "dev-requirements.txt": "-r requirements.txt\n-e .\nsome-lib=={}\n",
    "pyproject.toml": '[project]\ndependencies = ["some-lib=={}", "other>=1"]\n',
    "sub/pyproject.toml": '[tool.poetry.dependencies]\npython = "3.11"\nsome-lib = {{ version = "{}" }}\n',
    "uv.lock": UV + '[[package]]\nname = "own"\nversion = "{}"\nsource = {{ editable = "." }}\n',
    "poetry.lock": '[[package]]\nname = "some-lib"\nversion = "{}"\nmarkers = {{ main = "os_name != \'x\'" }}\n',
    "pylock.dev.toml": '[[packages]]\nname = "some-lib"\nversion = "{}"\nmarker = "\'dev\' in dependency_groups"\n',
    "pdm.lock": '[[package]]\nname = "some-lib"\nversion = "{}"\ngroups = ["default"]\n',
    "Pipfile.lock": '{{"_meta": {{}}, "default": {{"some-lib": {{"version": "=={}"}}}}}}',
}


def changes(tmp_path, files, encoding="utf-8", installed=None):
    """Each file has its two texts, or one if it does not change. None is for no file."""
    files = {name: [own] * 2 if isinstance(own, str) else own for name, own in files.items()}
    sides = []
    for side, folder in enumerate([tmp_path / "base", tmp_path / "head"]):
        texts = {name: own[side] for name, own in files.items() if own[side] is not None}
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode(encoding))
        sides.append(pins.Dependencies(texts, folder.joinpath, tmp_path))
    differing = [name for name, (was, now) in files.items() if was != now]
    return pin_changes.changes(*sides, differing, installed or {})


def edited(text, releases=("1.1", "1.5")):
    return [text.replace("RELEASE", release) for release in releases]


def locked(*releases, more=""):
    return "".join(f'[[package]]\nname = "a"\nversion = "{each}"\n{more}' for each in releases)


@pytest.mark.parametrize("name", FORMS)
def test_a_changed_pin_is_read_from_each_kind_of_file(tmp_path, name):
    found = changes(tmp_path, {name: [FORMS[name].format(v, v) for v in ("1.0", "2.0")]})
    assert (found.pinned, found.others) == (["some-lib"], [])
    assert [str(side["some-lib"]) for side in (found.base, found.head)] == [
        "some-lib==1.0",
        "some-lib==2.0",
    ]


def test_requirements_that_powershell_wrote(tmp_path):
    assert changes(tmp_path, {"requirements.txt": ["a==1", "a==2"]}, "utf-16").pinned == ["a"]


def test_what_is_not_a_pin_is_named(tmp_path):
    git = '[[package]]\nname = "c"\nversion = "1"\nsource = {{ git = "https://host/c#{}" }}\n'
    files = {
        "requirements.txt": ["a>=1\nb==1.*", "a>=2\nb==2.*"],
        "uv.lock": [git.format("aaa"), git.format("bbb")],
        "environment.yml": ["", "dependencies: [a]"],
    }
    found = changes(tmp_path, files)
    assert found.pinned == []
    assert found.others == [
        "environment.yml",
        "a in requirements.txt",
        "b in requirements.txt",
        "c in uv.lock",
    ]


def test_a_lock_outranks_the_project_and_a_pin_that_only_moves_is_no_change(tmp_path):
    files = {
        "uv.lock": [None, UV.format("1.0")],
        "requirements.txt": ["some-lib==1.0", None],
        "pyproject.toml": ["", FORMS["pyproject.toml"].format("0.5")],
    }
    assert changes(tmp_path, files).pinned == []


def test_a_lock_for_several_pythons_gives_the_release_for_this_one_from_its_own_index(tmp_path):
    def lock(release):
        return "".join(
            f'[[package]]\nname = "a"\nversion = "{own}"\nsource = {{ registry = "https://own/simple" }}\n'
            f"resolution-markers = [\"python_version {sign} '3.9'\"]\n"
            for own, sign in ((release, ">"), ("0.1", "<="))
        )

    found = changes(tmp_path, {"uv.lock": [lock("1"), lock("2")]})
    assert found.head == {"a": Pin("a", "2", Source((Index("https://own/simple"),)))}


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "[[package]]", "package = 1"])
def test_a_damaged_file_is_one_line(tmp_path, text):
    with pytest.raises(UserError, match=r"uv\.lock cannot be read.*--no-pins"):
        changes(tmp_path, {"uv.lock": ["", text]})


@pytest.mark.parametrize(
    "name",
    [
        "docs/requirements.txt",
        "examples/a/uv.lock",
        "requests.txt",
        "a.toml",
        "templates/app/pyproject.toml",
        "{{name}}/requirements.txt",
        "third_party/a/uv.lock",
    ],
)
def test_other_files_are_not_the_projects_dependencies(name):
    assert not pins.is_dependency_file(name)


EXTRAS = (
    '[project.optional-dependencies]\nnew = ["a==RELEASE"]\nold = ["a==1.0"]\nnext = ["a==3"]\n'
)
OVERRIDE = '[project]\ndependencies = ["a=={}"]\n[tool.uv]\noverride-dependencies = ["a{}"]\n'
TWICE = {
    "included": {
        "requirements.txt": "-r docs/x.txt",
        "docs/x.txt": edited("a==RELEASE\n-r ../requirements.txt"),
    },
    "a constraint": {"requirements.txt": "a\n-c tested", "tested": edited("a==RELEASE")},
    "listed for setuptools": {
        "pyproject.toml": '[tool.setuptools.dynamic]\ndependencies = { file = "x.txt" }',
        "x.txt": edited("a==RELEASE"),
    },
    "two extras": {"pyproject.toml": edited(EXTRAS)},
    "beside the oldest": {
        "requirements.txt": edited("a==RELEASE"),
        "requirements_min.txt": ["a==0.1", "a==0.2"],
    },
    "beside a lock that did not change": {
        "requirements.txt": edited("a==RELEASE"),
        "uv.lock": locked("1.1"),
    },
    "a lock": {"requirements.txt": ["a==1", "a==2"], "uv.lock": edited(locked("RELEASE", "2"))},
    "an override": {"pyproject.toml": edited(OVERRIDE.format("2", "==RELEASE"))},
    "moved": {
        "requirements.txt": ["a==1.1", None],
        "requirements/all.txt": [None, "a==1.5"],
        "constraints.txt": "a==2",
    },
    "added": {"requirements.txt": "a==1.1", "requirements/new.txt": [None, "a==1.5"]},
    "markers of Poetry": {
        "pyproject.toml": edited(
            '[tool.poetry.dependencies]\na = [{ version = "RELEASE", python = "^3.9" }, { version = "RELEASE.1", python = "~3.8" }, { version = "RELEASE.2", platform = "none" }]'
        )
    },
    "a marker beside an extra": {
        "poetry.lock": edited(
            locked("RELEASE")
            + locked("RELEASE.1", more="markers = \"os_name == 'none' and extra == 'x'\"\n")
        )
    },
}


@pytest.mark.parametrize("name", TWICE)
def test_of_several_pins_the_one_that_changed_is_used(tmp_path, name):
    found = changes(tmp_path, TWICE[name])
    assert (found.pinned, found.base["a"].release, found.head["a"].release) == (["a"], "1.1", "1.5")


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("pyproject.toml", {"pyproject.toml": edited(OVERRIDE.format("RELEASE", "==2"))}),
        ("pyproject.toml", {"pyproject.toml": edited(OVERRIDE.format("RELEASE", ">=2"))}),
        (
            "requirements-min.txt",
            {"requirements.txt": "a==2", "requirements-min.txt": [None, "a==1"]},
        ),
    ],
)
def test_a_changed_pin_that_would_not_be_installed_is_named(tmp_path, name, files):
    found = changes(tmp_path, files)
    assert (found.pinned, found.outranked) == ([], [f"a in {name}"])


@pytest.mark.parametrize("build", ["cpu", "cu128"])
def test_of_two_locked_builds_the_installed_one_is_used(tmp_path, build):
    files = {"uv.lock": edited(locked("RELEASE+cpu", "RELEASE+cu128"))}
    found = changes(tmp_path, files, installed={"a": f"1.0+{build}"})
    assert (found.base["a"].release, found.head["a"].release) == (f"1.1+{build}", f"1.5+{build}")
    assert not found.outranked


@pytest.mark.parametrize(
    ("was", "now", "differs"),
    [
        ("-i file:///one\na==1", "-i file:///two\na==1", True),
        ("a==1 --hash=sha256:a", "a==1 --hash=sha256:b", True),
        ("a==1 --hash=sha256:a", "a==1 --hash=sha256:a --hash=sha256:b", False),
        ("-i http://me:old@own\na==1", "-i http://me:new@own/\na==1.0", False),
    ],
)
def test_one_release_is_a_change_if_it_may_be_another_file(tmp_path, was, now, differs):
    assert bool(changes(tmp_path, {"requirements.txt": [was, now]}).pinned) == differs


def test_a_damaged_file_of_another_project_is_only_named(tmp_path):
    files = {"app/pyproject.toml": ["{% if a %}", "{% if b %}"], "other/uv.lock": "{{"}
    assert changes(tmp_path, files).others == ["app/pyproject.toml"]


def test_a_password_in_a_line_that_is_not_understood_is_not_shown(tmp_path):
    lines = "--no-such http://me:hunter2@own\n-r http://me:hunter2@own/more.txt\na==1"
    found = changes(tmp_path, {"requirements.txt": ["", lines]})
    assert len(found.others) == 2 and "hunter2" not in repr(found)


def test_torch_keeps_its_build_if_any_index_has_it():
    plain = [Request("torch", "==2.4.0")]
    exact, from_torch, last = index.torch_attempts(plain, "2.13.0+cu130")
    assert (exact, last) == ([Request("torch", "==2.4.0+cu130")], plain)
    assert from_torch[0].source.indexes[0].url.endswith("/whl/cu130")
    assert index.torch_attempts(plain, "2.13.0") == [plain]


def test_a_build_of_torch_that_is_named_gives_way_to_no_other():
    attempts = index.torch_attempts([Request("torch", "==2.4.0+cpu")], "2.13.0+cu130")
    assert {str(request) for (request,) in attempts} == {"torch==2.4.0+cpu"}


@pytest.mark.parametrize(
    ("source", "hashes"), [(Source((Index("file:///own"),)), ()), (USUAL, ("sha256:a",))]
)
def test_torch_with_an_index_or_a_hash_is_installed_as_written(source, hashes):
    asked = [Request("torch", "==2.4.0", source, hashes)]
    assert index.torch_attempts(asked, "2.13.0+cu130") == [asked]
