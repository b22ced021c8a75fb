"""Answers the driver's requests: one JSON line each way, on pipes that no `print` can reach."""

import json
import os
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import adbench
from adbench.backends.step import Skip
from adbench.checks import CheckFailed
from adbench.measure.side import Side
from adbench.measure.worker.bench import Bench
from adbench.measure.worker.project import Project


def serve(requests: int, replies: int) -> None:
    with suppress(OSError):  # if memory runs out, the kernel should pick this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    for pipe in (requests, replies):
        os.set_inheritable(pipe, False)
    with open(requests, "rb") as reader, open(replies, "wb") as writer:
        project = Project(Side.from_plain(json.loads(reader.readline())))
        bench = Bench(project)
        for line in reader:
            request = json.loads(line)
            reply: dict[str, Any]
            try:
                reply = {"result": getattr(bench, request.pop("do"))(**request)}
            except Skip as skip:
                reply = {"skipped": str(skip)}
            except CheckFailed as failure:
                reply = {"failed": str(failure)}
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                reply = {"failed": explain(error, project)}
            writer.write(json.dumps(reply).encode() + b"\n")
            writer.flush()
    os._exit(0)  # frameworks take seconds to shut down


def explain(error: BaseException, project: Project) -> str:
    """The error in one line, with the innermost line of the user's own code."""
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        lines = [error.msg]
    harness = str(Path(adbench.__file__).parent) + os.sep
    own = [(f, line) for f, line in places if project.owns(f) and not f.startswith(harness)]
    text = ": ".join([type(error).__name__, *lines[:1]])[:400]
    if "RecompileLimit" in type(error).__name__:
        text = "torch.compile recompiled until it hit its limit, and would fall back to eager"
    return f"{text} (at {project.place(*own[-1])})" if own else text
