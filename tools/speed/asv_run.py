"""One `asv run` of the 88 cases with empty caches, and then `adbench report`.

python -m tools.speed.asv_run documents   # the last commit changes only a document
python -m tools.speed.asv_run planted     # it adds 10% to the work of torch's Dense(2000 => 2000)
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tools.common import commit, report_of, scratch_clone

LAYER = "adbench/workloads/layers/dense.py"
LINEAR = "        return torch.nn.Linear(self.inputs, self.outputs)\n"
PLANT = """\
        class Repeating(torch.nn.Linear):
            def forward(self, x):
                again = torch.nn.functional.linear(x, self.weight[:200].detach())
                return super().forward(x) + 0 * again[:, :1]

        return (Repeating if self.inputs == 2000 else torch.nn.Linear)(self.inputs, self.outputs)
"""


def change(repo: Path, kind: str) -> None:
    path = repo / ("README.md" if kind == "documents" else LAYER)
    text = path.read_text()
    path.write_text(f"{text}\nA remark.\n" if kind == "documents" else text.replace(LINEAR, PLANT))
    commit(repo, "Change something")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["documents", "planted"])
    parser.add_argument("--out", type=Path, help="a file for the JSON report")
    options = parser.parse_args()
    with scratch_clone() as repo, tempfile.TemporaryDirectory() as cache:
        change(repo, options.kind)
        os.environ["ADBENCH_CACHE"], started = cache, time.monotonic()
        subprocess.run([sys.executable, "-P", "-m", "asv", "run"], cwd=repo, check=True)
        seconds, (report, _) = time.monotonic() - started, report_of(repo, [], "report")
    rows = report["rows"]
    print(f"{seconds / 60:.1f} minutes; {sum(row['paired'] for row in rows)} paired rows")
    print(f"Verdicts: {dict(Counter(row['verdict'] for row in rows))}")
    print(f"Answers: {dict(Counter(row['answer'] for row in rows))}")
    for row in rows:
        if row["verdict"] != "same" or (options.kind == "planted" and "2000" in row["name"]):
            edits = [cause["edit"] for cause in row["why"][:1]]
            print(f"  {row['name']}: {row['verdict']}, {row['ratio']:.2f} {edits} {row['reason']}")
    if options.out:
        options.out.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
