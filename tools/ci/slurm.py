"""Runs the manual's Slurm example on a one-node cluster, and requeues one task in mid-run.

    python -m tools.ci.slurm

It needs root and Debian's slurm-wlm. The cluster lives in a temporary folder.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.common import ROOT, commit, scratch_project

SUITE = """
from adbench import Dense, Suite, Workload

class Many(Suite):
    backends = ["numpy"]
    workloads = [Workload(Dense(n, n), (8, n)) for n in range(1, 49)]
"""
SETTINGS = """
ClusterName=study
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
KillWait=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.\n{output('squeue')}")
        time.sleep(0.2)


@contextmanager
def cluster() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        host, settings = socket.gethostname().partition(".")[0], Path(folder, "slurm.conf")
        settings.write_text(SETTINGS.format(host=host, folder=folder))
        os.environ["SLURM_CONF"] = str(settings)
        daemons = [subprocess.Popen([name, "-D", "-s"]) for name in ("slurmctld", "slurmd")]
        try:
            until(lambda: "idle" in output("sinfo"), "the node")
            yield
        finally:
            for daemon in daemons:
                daemon.terminate()
                daemon.wait()


def main() -> None:
    (example,) = re.findall(r"(?s)```sh\n(job=.*?)```", (ROOT / "docs" / "ci.md").read_text())
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with cluster(), scratch_project(SUITE) as repo:
        commit(repo, "Change nothing")
        subprocess.run(["bash", "-ec", example], cwd=repo, check=True)
        journals = repo / "results" / "unfinished"
        until(
            lambda: any(f.read_text().count("\n") > 4 for f in journals.glob("*.journal")), "work"
        )
        task = output("squeue", "--noheader", "--states=RUNNING", "--format=%i").split()[0]
        output("scancel", "--signal=STOP", "--full", task)  # so that it can tidy nothing up
        subprocess.run(["scontrol", "requeue", task], check=True)
        until(lambda: task in output("squeue", "--array", "--states=PENDING"), "the requeue")
        output("scontrol", "update", f"JobId={task}", "StartTime=now")
        until(lambda: not output("squeue", "--noheader"), "the jobs")
        print(f"Task {task} was killed and requeued. It then wrote:")
        print((repo / f"slurm-{task}.out").read_text()[:400])
        (last,) = (path for path in repo.glob("slurm-*.out") if "_" not in path.name)
        print("The report:", *last.read_text().splitlines()[:6], sep="\n")
        print("Exit codes:", re.findall(r"ExitCode=(\S+)", output("scontrol", "show", "job")))


if __name__ == "__main__":
    main()
