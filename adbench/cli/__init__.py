"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from adbench.cli.commands import adbench
from adbench.commands import BROKEN, DONE, INTERRUPTED, USAGE
from adbench.model.errors import UserError
from adbench.system import limits
from adbench.system.console import heartbeat, say


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):  # a cancelled job cleans up as Ctrl-C does
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Nearly all that a command allocates lives to its end, so the collector's walks find little.
    gc.set_threshold(50_000)
    with heartbeat():
        status = invoke(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def invoke(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit status. Every error is one line."""
    try:
        with adbench.make_context("adbench", list(arguments)) as context:
            return adbench.invoke(context) or DONE
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "adbench"
        say(f"adbench: {error.format_message().rstrip('.')}. See `{command} --help`.")
        return USAGE
    except UserError as error:
        say(f"adbench: {error}")
        return USAGE
    except KeyboardInterrupt:
        say("adbench: interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if limit := limits.behind(error):
            say(f"adbench: {limit}")
            return USAGE
        if os.environ.get("ADBENCH_DEBUG"):
            traceback.print_exc()
        say(f"adbench broke ({type(error).__name__}: {error}): set ADBENCH_DEBUG=1 for a traceback")
        return BROKEN
