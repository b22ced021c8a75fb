"""`--watch`, and the statements that a project saves."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
from support import Project, alive, wait_until

pytestmark = pytest.mark.slow
WORK = "def work(x):\n    return [sorted(x) for _ in range({})][0]\n"
SETTINGS = """
[tool.adbench]
threshold = "100%"
[tool.adbench.statements.work]
setup = "import lib; x = list(range(500))"
stmt = "lib.work(x)"
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project").write("lib.py", WORK.format(20))


def test_each_save_gets_a_verdict_on_the_same_base_and_only_the_last_is_stored(project):
    base = project.write("pyproject.toml", SETTINGS).commit()
    project.write("lib.py", WORK.format(400))
    watching = project.start("compare", "--watch", "--no-explain", "--format", "json")

    def save(name, text):
        (draft := project.root.parent / "draft").write_text(text)
        draft.rename(project.root / name)

    def after(**files):
        for name, text in files.items():
            save(f"{name}.py", text)
        report = json.loads(watching.stdout.readline())
        assert report["previous"]["commit"] == base
        return report["rows"][0]

    try:
        assert after()["verdict"] == "slower"
        assert "SyntaxError" in after(lib="def work(:\n")["reason"]
        assert "ModuleNotFoundError" in after(lib="from helper import work\n")["reason"]
        row = after(helper=WORK.format(1))
        assert (row["name"], row["verdict"]) == ("work", "faster")
        assert row["ratio_at_last_save"] > 2
        endless = f"open({str(project.root.parent / 'begun')!r}, 'w')\nwhile True: pass\n"
        save("helper.py", endless)
        wait_until((project.root.parent / "begun").exists)
        assert after(helper=WORK.format(400))["verdict"] == "slower"
        save("pyproject.toml", SETTINGS.replace("statements.work", "statements.other"))
        assert after()["name"] == "other"
        children = psutil.Process(watching.pid).children(recursive=True)
    finally:
        watching.send_signal(signal.SIGINT)
        watching.communicate()
    wait_until(lambda: not alive(children))
    assert watching.returncode == 130
    assert len(list(project.root.glob(".adbench/results/comparisons/*"))) == 1


def test_a_call_from_a_test_can_be_saved_and_reproduced(project):
    test = "import lib, numpy as np\ndef test_work():\n    lib.work(np.linspace(0, 1, 300))\n"
    project.write("test_lib.py", test).commit()
    project.write("lib.py", WORK.format(200)).commit()
    flags = ("--threshold", "100%", "--no-explain")
    (row,) = project.json("compare", "-k", "x=(300,)", *flags).rows.values()
    project.write("pyproject.toml", row["statement"])
    assert project.adbench("list").out == "work\n"

    setup = ("--setup", "import lib\nx = 'a \\'b\\'' * 100", "--stmt", "lib.work(x)")
    (row,) = project.json("compare", "HEAD~1", "HEAD", *setup, *flags).rows.values()
    pasted = f"{sys.executable} -m {row['reproduce']} --no-explain"
    assert "times slower" in subprocess.check_output(
        ["bash", "-c", pasted], cwd=project.root, text=True
    )
