"""Progress, on a fake clock, and commands that are meant to be pasted."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbench.system import console


@pytest.fixture
def seconds(monkeypatch):
    """Lets so many pass, with a heartbeat in each."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    monkeypatch.setattr(console, "_status", console._Status())

    def advance(count):
        for _ in range(count):
            clock.now += 1
            console._status.show()

    return advance


def test_piped_work_speaks_within_a_second_and_is_never_silent_for_ten(seconds, capsys):
    with console.doing("collecting") as advance:
        seconds(1)
        advance("timing")
        seconds(20)
    assert capsys.readouterr().err == "[0:01] collecting\n[0:08] timing\n[0:15] timing\n"


def test_waiting_for_the_user_is_silent(seconds, capsys):
    with console.doing(""):
        seconds(30)
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_one_line_that_a_message_erases(seconds, capfd, monkeypatch):
    monkeypatch.setattr(os, "get_terminal_size", lambda file: os.terminal_size((12, 24)))
    console._status.is_live = True
    with console.doing("timing a row"):
        seconds(1)
        console.say("Done.")
    assert capfd.readouterr().err == "\r[0:01] timi\x1b[K\r\x1b[KDone.\n"


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.text("ab '\"\\\n\t$!é\x1b\u202e"), min_size=1, max_size=4))
def test_a_command_is_one_line_that_a_shell_reads_back(words):
    line = console.shell_words(["printf", "%s\\0", *words])
    assert line.isprintable()
    assert subprocess.check_output(["bash", "-c", line]).decode().split("\0")[:-1] == words
