"""What one run says across backends, passes, sizes and implementations."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

from adbench.model import names
from adbench.model.metrics import labels
from adbench.model.names import Name
from adbench.model.results import Figure, Run
from adbench.report import numbers
from adbench.report.model import Grid, Multiples, Scaling, Table

BASELINE = "torch.eager"
_UNPAIRED = "These cases were timed one after another. For paired ratios, use `adbench rank`."
_CLEAR_LEAD = 1.05
_FIGURES = {"memory": "Peak memory", "first_result": "First result"} | {
    key: label
    for key, label in labels("derived").items()
    if key not in ("collecting", "faults", "cores", "threads", "background")
}
Times = dict[Name, float]
_Pivot = dict[tuple[str, str], dict[str, dict[str, float]]]


def times(run: Run) -> Times:
    return {
        name: figure.value
        for text, figure in run.figures.items()
        if figure.usable
        and figure.value
        and figure.unit == "seconds"
        and (name := names.parse(text))
    }


def tables(run: Run) -> list[Table]:
    known = times(run)
    found = [
        *_against_baseline(known),
        *_pass_costs(known),
        _implementations(known),
        _figures(run),
    ]
    return [table for table in found if table.rows]


def grids(known: Times) -> list[Grid]:
    found = []
    for (device, pass_), workloads in _pivot(known).items():
        rows = {w: row for w, row in workloads.items() if BASELINE in row and len(row) > 1}
        backends = _columns(rows)[1:]
        relative = [
            [row[b] / row[BASELINE] if b in row else None for b in backends]
            for row in rows.values()
        ]
        found += [Grid(f"{device}, {pass_}", list(rows), backends, relative)] if rows else []
    return found


def multiples(known: Times) -> list[Multiples]:
    found: dict[str, dict[str, dict[str, float]]] = {}
    for name, cost in _over_forward(known).items():
        passes = found.setdefault(f"{name.model} {name.shape}, {name.device}", {})
        passes.setdefault(name.pass_, {})[name.backend] = cost
    ordered = sorted(found.items(), key=lambda item: -len(item[1]))
    return [Multiples(title, passes) for title, passes in ordered]


def scalings(known: Times, paired: bool = True) -> list[Scaling]:
    """Families of workloads that differ only in a width, or only in their batch.

    Only paired times can say which backend leads.
    """
    families: dict[tuple[str, str], dict[str, dict[float, float]]] = {}
    for name, seconds in known.items():
        square, batch = (
            re.search(r"\b(\d{1,9}) => \1\b", name.model),
            re.match(r"\((\d{1,9}),", name.shape),
        )
        precision = name.shape.rpartition(")")[2]
        if square:
            family, axis, size = name.model.replace(square[0], "n => n") + precision, "n", square[1]
        elif batch:
            family, axis, size = (
                f"{name.model} (batch,{name.shape[batch.end() :]}",
                "batch",
                batch[1],
            )
        else:
            continue
        key = f"{family}, {name.device}, {name.pass_}", axis
        families.setdefault(key, {}).setdefault(name.backend, {})[int(size) or 1] = seconds
    scaled = (
        Scaling(
            title, axis, {b: sorted(line.items()) for b, line in lines.items() if len(line) > 1}
        )
        for (title, axis), lines in families.items()
    )
    return [
        each._replace(crossovers=_crossovers(each) if paired else [])
        for each in scaled
        if each.lines
    ]


def _crossovers(scaling: Scaling) -> list[tuple[float, float, str]]:
    """Where the lead passes from one backend to another, between sizes at which it is clear."""
    lines = {backend: dict(points) for backend, points in scaling.lines.items()}
    found = []
    for small, large in pairwise(sorted({size for line in lines.values() for size in line})):
        both = {
            b: (line[small], line[large]) for b, line in lines.items() if {small, large} <= {*line}
        }
        first, then = (min(both, key=lambda b: both[b][end], default="") for end in (0, 1))
        if first != then:
            lead = math.log(both[then][0] / both[first][0])
            lag = math.log(both[first][1] / both[then][1])
            if min(lead, lag) > math.log(_CLEAR_LEAD):
                way, (start, end) = lead / (lead + lag), both[first]
                leaders = " or ".join(b for b in both if both[b][1] < both[then][1] * _CLEAR_LEAD)
                found.append(
                    (small * (large / small) ** way, start * (end / start) ** way, leaders)
                )
    return found


def _over_forward(known: Times) -> Times:
    return {
        name: seconds / known[forward]
        for name, seconds in known.items()
        if name.pass_ != "forward" and (forward := name._replace(pass_="forward")) in known
    }


def _pivot(known: Times) -> _Pivot:
    """By device and pass, then workload, then backend."""
    found: _Pivot = {}
    for name, seconds in known.items():
        workloads = found.setdefault((name.device, name.pass_), {})
        workloads.setdefault(f"{name.model} {name.shape}", {})[name.backend] = seconds
    return {key: {w: own[w] for w in sorted(own, key=names.order)} for key, own in found.items()}


def _columns(rows: dict[str, dict[str, float]]) -> list[str]:
    backends = dict.fromkeys(backend for row in rows.values() for backend in row)
    return sorted(backends, key=lambda backend: backend != BASELINE)


def _times(value: float | None, base: float = 1) -> str:
    return numbers.MISSING if value is None else f"{numbers.ratio(value / base)}x"


def _against_baseline(known: Times) -> Iterator[Table]:
    for (device, pass_), workloads in _pivot(known).items():
        rows = {w: row for w, row in workloads.items() if BASELINE in row and len(row) > 1}
        others = _columns(rows)[1:]
        cells = [
            [
                workload,
                numbers.quantity(row[BASELINE], "seconds"),
                *(_times(row.get(backend), row[BASELINE]) for backend in others),
            ]
            for workload, row in rows.items()
        ]
        title = f"Time relative to {BASELINE}: {device}, {pass_}"
        yield Table(title, ["Workload", BASELINE, *others], cells, _UNPAIRED)


def _pass_costs(known: Times) -> Iterator[Table]:
    for (device, pass_), rows in _pivot(_over_forward(known)).items():
        backends = _columns(rows)
        cells = [[w, *(_times(row.get(b)) for b in backends)] for w, row in rows.items()]
        yield Table(
            f"{pass_.capitalize()} relative to forward: {device}", ["Workload", *backends], cells
        )


def _implementations(known: Times) -> Table:
    groups: dict[Name, list[Name]] = {}
    for name in known:
        if found := re.fullmatch(r"(.+)\[[^\[]*\]", name.model):
            groups.setdefault(name._replace(model=found[1], backend=""), []).append(name)
    rows = [
        [str(name), numbers.quantity(known[name], "seconds"), _times(known[name], known[group[0]])]
        for group in groups.values()
        if len({name.model for name in group}) > 1
        for name in group
    ]
    return Table(
        "Implementations relative to the first", ["Case", "Time", "Relative"], rows, _UNPAIRED
    )


def _figures(run: Run) -> Table:
    known = [(key, each) for f in run.figures.values() for key, each in f.metrics.items()]
    shown = {key for key, each in known if _metric(each) != numbers.MISSING}
    keys = [key for key in _FIGURES if key in shown]
    rows = []
    for name, figure in run.figures.items():
        metrics = [figure.metrics.get(key) for key in keys]
        cells = list(map(_metric, metrics))
        rows += [[name, *cells]] if any(metrics) else []
    note = "Memory is that of one call, without weights and inputs; for JAX it is XLA's estimate."
    columns = ["Case", *(_FIGURES[key] for key in keys)]
    note = note if "memory" in keys else ""
    return Table("Other figures", columns, rows, note, brief="first_result" in keys)


def _metric(metric: Figure | None) -> str:
    if metric is None:
        return numbers.MISSING
    never = metric.unit == "calls" and not metric.usable
    return "never" if never else numbers.quantity(metric.value, metric.unit)
