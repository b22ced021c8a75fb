"""The tables of docs/backends.md: ranks the core matrix, and sets its backends side by side.

python -m tools.verdicts.backends                           runs `adbench rank --device cpu` first
python -m tools.verdicts.backends results/rankings/FILE     from a ranking that is stored
"""

import sys
from pathlib import Path

from adbench.backends import BACKENDS, CORE
from adbench.model.results import Comparison
from adbench.report import evidence, ranking
from adbench.results import formats
from tools.common import ROOT, compare


def show(columns: list[str], rows: list[list[str]]) -> None:
    rule = [":--", ":--", *("--:" for _ in columns[2:])]
    print(*(f"| {' | '.join(cells)} |" for cells in [columns, rule, *rows]), "", sep="\n")


def main() -> None:
    if not sys.argv[1:]:
        compare(ROOT, ["--device", "cpu"], name="rank")
    path = Path(sys.argv[1]) if sys.argv[1:] else max(ROOT.glob("results/rankings/*"))
    measured = formats.read(path)
    assert isinstance(measured, Comparison)
    compiling, times, starts = [name for name in CORE if BACKENDS[name].compiles], [], []
    for group in ranking.groups(evidence.from_comparisons([measured])):
        table = ranking.table(group)
        cells = {row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows}
        workload, _, pass_ = group.title.rsplit(", ", 2)
        lead = [f"`{workload}`", pass_]
        leaders = ", ".join(group.leaders)
        outcome = leaders if group.place == "winner" else f"{group.place}: {leaders}"
        outcome += "".join(
            f"; {name}: {own['Place']}"
            for name, own in cells.items()
            if own["Place"] not in ("", group.place)
        )
        ratios = [cells[name]["Relative"] for name in CORE[1:]]
        times.append([*lead, cells[CORE[0]]["Time"], *ratios, outcome])
        keys = "First result, cold", "Break-even calls"
        starts.append([*lead, *(cells[name][key] for name in compiling for key in keys)])
    show(["Workload", "Pass", *CORE, "Fastest"], times)
    show(["Workload", "Pass", *(x for name in compiling for x in (name, "Break-even"))], starts)


if __name__ == "__main__":
    main()
