"""A pin is installed as its file says, by the real uv. The default index holds a stranger's
packages, under the names of private ones."""

import json
import socket
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
from local_index import LocalIndex, hash_of

from adbench.commands import dependencies
from adbench.commands.plan import Plan
from adbench.config import Config
from adbench.engine.selection import CannotLoad, NotInstalled, Selection
from adbench.engine.session import Session
from adbench.model.errors import UserError
from adbench.model.records import Trace
from adbench.model.thresholds import Thresholds
from adbench.versions import cache, packages, pin_changes
from adbench.versions.declared import Pin
from adbench.versions.index import Installer, NotInstallable
from adbench.versions.workspace import Version, workspace

WRONG_HASH = "sha256:" + "0" * 64


@pytest.fixture
def public(tmp_path, monkeypatch):
    monkeypatch.setenv("ADBENCH_CACHE", str(tmp_path / "cache"))
    found = LocalIndex.as_default(tmp_path, monkeypatch)
    # This environment has no pip, whose start would take most of each test's time.
    next(found.env.glob("lib/*/site-packages/adbench-parent.pth")).unlink()
    for name, release in [("own", "1"), ("own", "2"), ("part", "1")]:
        found.add(name, release, "public")
    return found


@pytest.fixture
def private(tmp_path):
    found = LocalIndex(tmp_path / "private")
    found.wheel = found.add("own", "1", "private")
    return found


@pytest.fixture
def space(project):
    with workspace(Config(project.root)) as found:
        yield found


@pytest.fixture
def commit(project, space, public):
    def commit(files):
        for name, text in files.items():
            project.write(name, text)
        return Version(space.repo.commit(project.commit()), python=public.python)

    return commit


@pytest.fixture
def install(space, commit):
    """Commits files that pin `own`, and returns the text of a module on that version."""
    empty = commit({})

    def install(files, module="own"):
        head = commit(files)
        sides = map(space.dependencies, (empty, head))
        pins = pin_changes.changes(*sides, space.dependency_files(empty, head), {}).head
        return text_of(space.with_pins(head, [pins["own"]], pins), module)

    return install


def text_of(version, module="own"):
    return Path(packages.installed(version.python)[module].place, f"{module}.py").read_text()


UV_LOCK = '[[package]]\nname = "own"\nversion = "RELEASE"\nsource = { registry = "URL" }\n'
PROJECT = '[project]\ndependencies = ["own==RELEASE"]\n'
HASHED = {
    "requirements": {"requirements.txt": "-i URL\nown==RELEASE --hash=HASH"},
    "uv": {"uv.lock": UV_LOCK + 'wheels = [{ url = "x", hash = "HASH" }]'},
    "poetry": {
        "poetry.lock": '[[package]]\nname = "own"\nversion = "RELEASE"\nfiles = [{ file = "x", hash = "HASH" }]\nsource = { type = "legacy", url = "URL", reference = "our index" }'
    },
    "pdm": {
        "pdm.lock": '[[package]]\nname = "own"\nversion = "RELEASE"\nfiles = [{ file = "x", hash = "HASH" }]',
        "pyproject.toml": '[[tool.pdm.source]]\nname = "pypi"\nurl = "URL"',
    },
    "pipenv": {
        "Pipfile.lock": '{"_meta": {"sources": [{"name": "a", "url": "file:///a"}, {"name": "b", "url": "URL"}]}, "default": {"own": {"version": "==RELEASE", "index": "b", "hashes": ["HASH"]}}}'
    },
    "pylock": {
        "pylock.toml": '[[packages]]\nname = "own"\nversion = "RELEASE"\nwheels = [{ url = "URL/own/own-RELEASE-py3-none-any.whl", hashes = { sha256 = "DIGEST" } }]'
    },
}
PRIVATE = HASHED | {
    "an index that is included": {
        "requirements.txt": "own==RELEASE\n-r index.cfg",
        "index.cfg": "--index-url URL",
    },
    "a pin that is included": {
        "requirements.txt": "-i URL\n-r requirements/base.txt",
        "requirements/base.txt": "own==RELEASE",
    },
    "an included file with options": {
        "requirements.txt": "-i URL\n-r deps.txt",
        "deps.txt": "--only-binary own\nown==RELEASE",
    },
    "constraints": {"requirements.txt": "-i URL", "constraints.txt": "own==RELEASE"},
    "the project in requirements": {"requirements.txt": "-i URL\n-e .", "pyproject.toml": PROJECT},
    "a folder of wheels": {"requirements.txt": "--no-index\n-f URL/own\nown==RELEASE"},
    "a source for uv": {
        "pyproject.toml": PROJECT
        + '[tool.uv]\nsources.Own = { index = "x" }\nindex = [{ name = "x", url = "URL", explicit = true }]'
    },
    "an index for uv": {"requirements.txt": "own==RELEASE", "uv.toml": '[[index]]\nurl = "URL"'},
    "a source for Poetry": {
        "pyproject.toml": '[tool.poetry]\ndependencies.own = "RELEASE"\nsource = [{ name = "x", url = "URL" }]'
    },
}


def filled(files, url, release="1", hash_=WRONG_HASH):
    words = {"URL": url, "RELEASE": release, "HASH": hash_, "DIGEST": hash_.partition(":")[2]}
    for word, value in words.items():
        files = {name: text.replace(word, value) for name, text in files.items()}
    return files


@pytest.mark.parametrize("name", PRIVATE)
def test_a_pin_comes_from_its_own_index_or_from_none(install, private, public, name):
    assert install(filled(PRIVATE[name], private.url, "1", hash_of(private.wheel))) == "private"
    strangers = hash_of(public.add("own", "2", "public"))
    with pytest.raises(NotInstallable, match="own"):
        install(filled(PRIVATE[name], private.url, "2", strangers))


@pytest.mark.parametrize("name", HASHED)
def test_a_wrong_hash_is_refused_even_if_the_release_is_cached(install, private, name, monkeypatch):
    monkeypatch.setenv("UV_NO_VERIFY_HASHES", "1")
    assert install(filled(HASHED[name], private.url, hash_=hash_of(private.wheel))) == "private"
    with pytest.raises(NotInstallable, match="Hash mismatch"):
        install(filled(HASHED[name], private.url))


def test_the_users_other_indexes_are_not_asked(install, private, public, tmp_path, monkeypatch):
    for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.setenv(name, public.url)
    monkeypatch.setenv("UV_FIND_LINKS", f"{public.url}/own")
    (tmp_path / "settings/uv").mkdir(parents=True)
    (tmp_path / "settings/uv/uv.toml").write_text(f'[[index]]\nurl = "{public.url}"')
    assert install({"requirements.txt": f"-i {private.url}\nown==1"}) == "private"
    with pytest.raises(NotInstallable):
        install({"requirements.txt": f"-i {private.url}\nown==2"})


def test_an_install_from_one_index_is_not_used_for_another(install, private, public, monkeypatch):
    for index, text in [(public, "public"), (private, "private")]:
        monkeypatch.setenv("WHEELS", index.url)
        assert install({"requirements.txt": "-i ${WHEELS}\nown==1"}) == text


def test_an_extra_index_that_lacks_the_release_gives_way_as_under_pip(install, private):
    for release, text in [("1", "private"), ("2", "public")]:
        lines = f"--extra-index-url {private.url}\nown=={release}"
        assert install({"requirements.txt": lines}) == text


def test_an_index_that_refuses_the_login_gives_way_to_no_other(install, private, monkeypatch):
    monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-first-match")
    with private.served("me:right") as host, pytest.raises(NotInstallable, match="401") as error:
        install({"requirements.txt": f"--extra-index-url http://me:hunter2@{host}\nown==1"})
    assert "hunter2" not in str(error.value)


def test_credentials_from_variables_are_used_and_never_stored(install, private, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    with private.served("me:hunter2") as host:
        assert install({"requirements.txt": f"-i http://me:${{WORD}}@{host}\nown==1"}) == "private"
    stored = (path for path in cache.root().rglob("*") if path.is_file() and not path.is_symlink())
    assert not [path for path in stored if b"hunter2" in path.read_bytes()]


def test_a_variable_in_the_path_of_an_index_is_not_shown(install, private, monkeypatch):
    monkeypatch.setenv("WORD", "hunter2")
    with private.served("me:x") as host, pytest.raises(NotInstallable) as error:
        install({"requirements.txt": f"-f http://me:x@{host}/${{WORD}}/\nown==1"})
    assert "${WORD}" in str(error.value) and "hunter2" not in str(error.value)


@pytest.mark.parametrize("tool", ["pip", "uv", "poetry"])
def test_a_locked_index_gets_its_credentials_from_the_settings(install, private, monkeypatch, tool):
    with private.served("me:hunter2") as host:
        url, files = f"http://{host}", HASHED["poetry" if tool == "poetry" else "uv"]
        if tool == "pip":
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://me:hunter2@{host}/")
        else:
            files = files | {
                "uv.toml": 'index = [{ name = "our_index", url = "URL", explicit = true }]'
            }
            prefix = "UV_INDEX" if tool == "uv" else "POETRY_HTTP_BASIC"
            monkeypatch.setenv(f"{prefix}_OUR_INDEX_USERNAME", "me")
            monkeypatch.setenv(f"{prefix}_OUR_INDEX_PASSWORD", "hunter2")
        assert install(filled(files, url, hash_=hash_of(private.wheel))) == "private"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-i ${NOT_SET}", "NOT_SET"),
        ("-r absent.txt", "absent.txt"),
        ("${OPTIONS}", "only a variable"),
        ("--require-hashes", "no hash"),
        ("--no-binary own", "no source distribution"),
    ],
)
def test_a_file_that_cannot_be_obeyed_installs_nothing(install, line, cause):
    with pytest.raises(NotInstallable, match=cause):
        install({"requirements.txt": f"{line}\nown==1"})


def test_only_binary_builds_nothing(install, private):
    (private.folder / "own/own-3.tar.gz").touch()
    with pytest.raises(NotInstallable, match="no usable wheels"):
        install({"requirements.txt": f"--only-binary=:all:\n-f {private.url}/own\nown==3"})


def test_an_included_file_that_git_ignores_names_the_index(install, private):
    files = {
        ".gitignore": "mine",
        "mine": f"-i {private.url}",
        "requirements.txt": "-r mine\nown==1",
    }
    assert install(files) == "private"


def test_what_a_pin_needs_comes_from_the_same_index_with_its_own_hash(install, private):
    private.add("own", "2", needs=["part"])
    lines = f"-i {private.url}\nown==2\n"
    with pytest.raises(NotInstallable, match="part was not found"):
        install({"requirements.txt": lines})
    private.add("part", "1", "private")
    assert install({"requirements.txt": lines}, "part") == "private"
    with pytest.raises(NotInstallable, match="Hash mismatch"):
        install({"requirements.txt": f"{lines}part==1 --hash={WRONG_HASH}"})


def test_a_needed_package_that_the_project_takes_from_a_url_comes_from_no_index(install, public):
    public.add("own", "3", needs=["part"])
    with pytest.raises(NotInstallable, match="part is needed"):
        install({"requirements.txt": "own==3\npart @ git+file:///part"})


def test_a_release_from_a_flag_comes_from_the_projects_index(space, commit, private):
    version = commit({"requirements.txt": f"-i {private.url}\nown>=1"})
    assert text_of(space.with_requested(version, [Pin("own", "1")])) == "private"


def test_an_override_changes_neither_an_install_nor_the_releases(
    space, commit, public, monkeypatch
):
    public.add("own", "3")
    version = commit(
        {"pyproject.toml": '[tool.uv]\noverride-dependencies = ["own==2"]', "x": "own==2"}
    )
    monkeypatch.setenv("UV_OVERRIDE", str(space.repo.root / "x"))
    pinned = space.with_requested(version, [Pin("own", "1")])
    assert packages.releases(pinned.python)["own"] == "1"
    assert Installer(public.python, space.repo.root).releases(Pin("own", "0"), "3") == ["1", "2"]


def test_an_index_that_fails_is_not_taken_to_have_no_releases(
    public, private, tmp_path, monkeypatch
):
    with private.served("me:x") as host, pytest.raises(NotInstallable, match="401"):
        monkeypatch.setenv("UV_INDEX", f"http://{host}")
        Installer(public.python, tmp_path).releases(Pin("own", "0"), "3")


def test_a_release_that_another_copy_hides_is_not_reported_as_installed(
    install, tmp_path, monkeypatch
):
    (tmp_path / "path/own-7.dist-info").mkdir(parents=True)
    (tmp_path / "path/own-7.dist-info/METADATA").write_text("Name: own\nVersion: 7")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "path"))
    with pytest.raises(NotInstallable, match="Python finds 7"):
        install({"requirements.txt": "own==1"})


@pytest.fixture
def silent(public, monkeypatch):
    """The socket of a default index that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("UV_HTTP_TIMEOUT", "600")
        yield server


def test_an_install_ends_with_the_budget(silent, public, tmp_path):
    with pytest.raises(NotInstallable, match="--budget"):
        packages.environment(
            public.python, [Pin("own", "1")], tmp_path, deadline=time.monotonic() + 1
        )


def test_an_install_ends_when_the_command_is_killed(silent, public):
    script = "import pathlib, sys; from adbench.versions import packages as p; p.environment(sys.argv[1], [p.Pin('own', '1')], pathlib.Path())"
    with subprocess.Popen([sys.executable, "-c", script, public.python]) as command:
        try:
            connection, _ = silent.accept()
            connection.settimeout(60)
            request = connection.makefile("rb")
            assert request.readline().startswith(b"GET /own/")
        finally:
            command.kill()
    with connection, request:
        request.read()  # This times out unless uv has gone.


def tried_pins(space, commit, error, release="2"):
    """The pins with which the cases are looked for, when that always raises this error."""
    versions = tuple(commit({"requirements.txt": f"own=={each}"}) for each in ("1", release))
    tried = []

    def sides_of(space, session, versions, plan, chosen):
        tried.append([str(pin) for version in versions for pin in version.pins])
        raise error

    session, plan = Session(None, space.scratch), Plan(Selection(), Thresholds(0.05))
    with pytest.raises(UserError) as raised, mock.patch.object(dependencies, "sides_of", sides_of):
        dependencies.on_own_pins(space, session, versions, plan, None)
    return tried[-1], raised.value


@pytest.mark.parametrize(
    ("error", "pins"),
    [
        (UserError("-k 'x' selects no case"), []),
        (CannotLoad("SyntaxError: invalid syntax"), []),
        (CannotLoad("ImportError: cannot import name 'new'"), ["own==1", "own==2"]),
    ],
)
def test_only_a_failure_that_pins_could_cure_installs_them(space, commit, error, pins):
    assert tried_pins(space, commit, error) == (pins, error)


def test_a_mistyped_pattern_installs_nothing(project, commit):
    for release in "12":
        commit({"requirements.txt": f"own=={release}"})
    result = project.adbench("compare", "--stmt", "import own", "-k", "mistyped")
    assert result.status == 2 and "selects no case" in result.err and "Installing" not in result.err


def test_cases_that_cannot_be_loaded_name_the_pin_that_failed(space, commit):
    _, error = tried_pins(space, commit, CannotLoad("No module named 'own'"), release="9")
    assert isinstance(error, NotInstalled) and "own==9 could not be installed" in str(error)


def test_a_child_process_may_load_any_installed_package(public):
    public.add("own", "1", installed=True)
    assert dependencies.packages_of(Trace("a"), public.python) == set()
    assert dependencies.packages_of(Trace("a", has_unseen_children=True), public.python) == {"own"}


@pytest.mark.parametrize(
    ("installer", "origin", "is_released"),
    [
        ("conda", {"url": "file:///build/work", "dir_info": {}}, True),
        ("uv", {"url": "file:///home/conda/feedstock_root/a/work", "dir_info": {}}, True),
        ("pip", {"url": "file:///src/own", "dir_info": {}}, False),
        ("pip", {"url": "file:///own-1-py3-none-any.whl", "archive_info": {}}, False),
    ],
)
def test_a_conda_package_is_a_release_and_a_local_one_is_not(
    tmp_path, installer, origin, is_released
):
    (tmp_path / "INSTALLER").write_text(installer + "\n")
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    assert packages.Package("own", metadata.Distribution.at(tmp_path)).is_released == is_released
