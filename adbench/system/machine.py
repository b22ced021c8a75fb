"""The machine and the environment that results are filed under, named as asv names them."""

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from adbench.system import limits

ENVIRONMENT_TYPE = "adbench"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT = f"{ENVIRONMENT_TYPE}-py{PYTHON}"


def describe() -> dict[str, str]:
    """asv's record of this machine: the user's own from `asv machine`, if there is one."""
    chosen = os.environ.get("ADBENCH_MACHINE")
    name = re.sub(r"[^\w.-]", "_", chosen).lstrip(".") if chosen else platform.node()
    with suppress(OSError, ValueError, AttributeError):
        known = json.loads(Path("~/.asv-machine.json").expanduser().read_bytes())
        known = {key: value for key, value in known.items() if isinstance(value, dict)}
        if len(known) == 1 and not chosen:
            (name,) = known
        if name in known:
            return {"machine": name, **known[name]}
    return {
        "machine": name or "unnamed",
        "arch": platform.machine(),
        "cpu": cpu(),
        "num_cpu": str(os.cpu_count()),
        "os": platform.system(),
        "ram": f"{round(memory() / 2**30)}GB",
    }


@cache
def cpu() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        with open("/proc/cpuinfo") as lines:
            for line in lines:
                if line.startswith(("model name", "CPU part")):
                    return line.partition(":")[2].strip()
    return platform.machine()


def memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def free_memory() -> float:
    """What new processes could take."""
    import psutil

    return min(psutil.virtual_memory().available, limits.memory())
