import pytest

from adbench.errors import UserError
from adbench.versions import index, pins
from adbench.versions.pins import Pin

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
}


def changes(tmp_path, files, encoding="utf-8"):
    copies = {name: (tmp_path / f"{n}a", tmp_path / f"{n}b") for n, name in enumerate(files)}
    for name, texts in files.items():
        assert pins.is_dependency_file(name)
        for path, text in zip(copies[name], texts, strict=True):
            if text is not None:
                path.write_bytes(text.encode(encoding))
    return pins.changes(copies)


@pytest.mark.parametrize("name", FORMS)
def test_a_changed_pin_is_read_from_each_kind_of_file(tmp_path, name):
    found = changes(tmp_path, {name: [FORMS[name].format(v, v) for v in ("1.0", "2.0")]})
    assert (found.pinned, found.others) == (["some-lib"], [])
    assert (found.base, found.head) == tuple(
        {"some-lib": Pin("some-lib", v)} for v in ("1.0", "2.0")
    )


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
    assert found.head == {"a": Pin("a", "2", ("https://own/simple",))}


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "[[package]]", "package = 1"])
def test_a_damaged_file_is_one_line(tmp_path, text):
    with pytest.raises(UserError, match=r"uv\.lock cannot be read.*--no-pins"):
        changes(tmp_path, {"uv.lock": ["", text]})


@pytest.mark.parametrize(
    "name", ["docs/requirements.txt", "examples/a/uv.lock", "requests.txt", "a.toml"]
)
def test_other_files_are_not_the_projects_dependencies(name):
    assert not pins.is_dependency_file(name)


def test_torch_keeps_its_build_if_any_index_has_it():
    exact, own_index, plain = index.torch_attempts(["torch==2.4.0", "a==1"], "2.13.0+cu130")
    assert (exact, plain) == ((["torch==2.4.0+cu130", "a==1"], []), (["torch==2.4.0", "a==1"], []))
    assert own_index[1][0].endswith("/whl/cu130")
    assert index.torch_attempts(["torch==2.4.0"], "2.13.0") == [(["torch==2.4.0"], [])]
