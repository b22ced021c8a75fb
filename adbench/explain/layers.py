"""From the profiles of one version to its time by layer, by line and by operator."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from adbench.model.profiles import Breakdown, Layer, LayerCost, Part, Profile, Work
from adbench.model.sampling import rounded

_MOST_PARTS = 30
_LEAST_FUSED = 0.01  # of the call, for a note
_OUTSIDE = "outside the layers"


def breakdown(samples: Sequence[Profile], seconds: float, known: Mapping[str, Layer]) -> Breakdown:
    """`seconds` is the case's time, to which the profile is scaled."""
    works = {work: None for profile in samples for work in profile.costs}
    middle = {
        work: statistics.median(p.costs[work].seconds if work in p.costs else 0 for p in samples)
        for work in works
    }
    total = sum(middle.values()) or 1
    costs = {work: own * seconds / total for work, own in middle.items() if own}
    layers = _layers(costs, known)
    stacks = defaultdict[tuple[str, ...], float](float)
    for work, own in costs.items():
        for stack in (shared := list(_stacks(work, samples[-1], bool(layers)))):
            stacks[stack] += own / len(shared)
    notes = [f"{samples[-1].note}."] if samples[-1].note else []
    if (fused := sum(layer.fused for layer in layers) / seconds) >= _LEAST_FUSED:
        notes.append(
            f"{fused:.0%} of the time is in kernels that the compiler has fused across layers. "
            "Each is shared equally among its layers."
        )
    lines, operators = _lines(costs, samples[-1]), _operators(costs)
    return Breakdown(layers, lines, operators, dict(stacks), " ".join(notes))


def _layers(costs: Mapping[Work, float], known: Mapping[str, Layer]) -> tuple[LayerCost, ...]:
    totals = {name: [0.0, 0.0, 0.0] for name in known}
    for work, seconds in costs.items():
        for name in work.layers:
            own, share = totals.setdefault(name, [0, 0, 0]), seconds / len(work.layers)
            own[work.is_reverse] += share
            own[2] += share if work.layers[1:] else 0
    found = (
        LayerCost(name, rounded(forward), rounded(reverse), memory, rounded(fused), kind)
        for name, (forward, reverse, fused) in totals.items()
        for kind, memory in [known.get(name, Layer("", 0))]
    )
    return tuple(sorted(found, key=lambda layer: -layer.forward - layer.reverse))


def _lines(costs: Mapping[Work, float], profile: Profile) -> tuple[Part, ...]:
    totals = defaultdict[tuple[str, str], float](float)
    for work, seconds in costs.items():
        for file, number in work.lines:
            source = "".join(profile.sources.get(file, ())[number - 1 : number]).strip()
            totals[f"{file}:{number}", source[:200]] += seconds / len(work.lines)
    return _costliest([Part(place, own, source) for (place, source), own in totals.items()])


def _operators(costs: Mapping[Work, float]) -> tuple[Part, ...]:
    groups = defaultdict[str, list[Work]](list)
    for work in costs:
        if work.kind == "operator":
            groups[f"{work.name} {work.shapes}".strip()].append(work)
    parts = []
    for name, own in groups.items():
        places = [f"{file}:{number}" for file, number in max(own, key=costs.__getitem__).lines]
        parts.append(Part(name, sum(costs[work] for work in own), "".join(places[:1])))
    return _costliest(parts)


def _costliest(parts: Sequence[Part]) -> tuple[Part, ...]:
    ordered = sorted(parts, key=lambda part: -part.seconds)[:_MOST_PARTS]
    return tuple(part._replace(seconds=rounded(part.seconds)) for part in ordered)


def _stacks(work: Work, profile: Profile, has_layers: bool) -> Iterator[tuple[str, ...]]:
    """By module where there is a model, and otherwise by file, function and line."""
    leaf = work.name or {"python": "Python"}.get(work.kind, work.kind)
    for path in work.layers:
        yield ("the model", *filter(None, path.split(".")), leaf)
    if not work.layers:
        outer = (_OUTSIDE,) if has_layers else ()
        for line in work.lines:
            yield (*outer, line.file, profile.functions.get(line, ""), f"line {line.number}", leaf)
        if not work.lines:
            yield (*outer, leaf)
