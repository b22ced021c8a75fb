"""The sentences above the table."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from adbench.judge import Change, unpaired
from adbench.model import names
from adbench.model.metrics import METRICS
from adbench.model.reasons import Reason
from adbench.report import numbers, why
from adbench.report.evidence import Evidence
from adbench.report.rows import COUNTED, WORK, moved
from adbench.report.rows import verdict as rows_verdict
from adbench.system.console import counted, listed

_FEWEST_FOR_A_CAUSE = 3
_MOST_GAPS, _MOST_STATEMENTS, _FEW_STATEMENTS = 5, 10, 4
_LONGEST_NAME = 90
_WORTH_A_HEADLINE = 1.25  # the ratio of a figure other than the time
_ANY_SIZE = 10
_MOST_CLAUSES = 3
_NOTHING_COMPARED = "nothing was compared"


def headline(changes: Sequence[Change], layout: str = "ratio", is_estimate: bool = False) -> str:
    count = Counter("unaffected" if change.is_spared else change.verdict for change in changes)
    better, worse = ("Improved", "Worsened") if layout == "ops" else ("Faster", "Slower")
    if is_estimate or any(change.estimated for change in changes):
        better, worse = "Less memory", "More memory"
    parts = [("Total", len(changes)), (better, count["faster"]), (worse, count["slower"])]
    parts += [("Same", count["same"]), ("Unsure", count["unsure"])]
    rare = ("failed", "new", "removed", "skipped", "incomparable", "unaffected")
    parts += [(verdict.title(), count[verdict]) for verdict in rare if count[verdict]]
    if missed := sum(not change.compared for change in changes) - count["unaffected"]:
        parts.append(("Not compared", missed))
    return " ".join(f"{label}: {number}." for label, number in parts)


def conclusion(evidence: Evidence, ranking: str = "") -> tuple[str, str]:
    """The headline, which is one sentence, and its tone. The lines below it give the rest."""
    outcome, tone = ([ranking], "same") if ranking else _outcome(evidence)
    reservations = [] if ranking else _rises(evidence.changes)
    count = evidence.not_compared - evidence.spared - _failed(evidence)
    if count and evidence.previous and outcome != [_NOTHING_COMPARED]:
        reservations.append(
            f"{counted(count, 'case')} {'was' if count == 1 else 'were'} not compared"
        )
    if evidence.outdated:
        reservations.append("the code has changed since it was measured")
    if evidence.failed_pins:
        reservations.append(f"{listed(list(evidence.failed_pins), 2)} could not be installed")
    if (measured := evidence.measured) and measured.other_dependencies:
        reservations.append("some changed dependencies were not compared")
    if measured and measured.unpaired_files:
        reservations.append(f"changes to {listed(measured.unpaired_files, 1)} were not compared")
    if evidence.untimed and evidence.changes:
        count = len(evidence.untimed)
        reservations.append(
            f"{counted(count, 'change')} {'was' if count == 1 else 'were'} not {_verb(evidence)}"
        )
    text = _joined(outcome)
    if reservations and tone in ("slower", "new"):
        text = _joined([*outcome, *reservations[: max(_MOST_CLAUSES - len(outcome), 1)]])
    elif reservations:
        main = outcome[:1] if tone == "faster" else outcome  # a gain can wait for the table
        text = f"{_joined(main)}, but {_joined(reservations[:2])}"
    # A backend's name keeps its small letter.
    text = text if ranking else text[0].upper() + text[1:]
    return f"{text}.", "unsure" if reservations and tone == "faster" else tone


def _verb(evidence: Evidence) -> str:
    return "estimated" if evidence.is_estimate else "timed"


def _joined(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def _failed(evidence: Evidence) -> int:
    return sum(change.verdict == "failed" for change in evidence.changes)


def _rises(changes: Sequence[Change]) -> list[str]:
    """Of figures other than the time, in rows that are not slower anyway."""
    counts = Counter(
        key
        for change in changes
        for key, metric in moved(change).items()
        if change.verdict != "slower" and _calls_for_action(metric)
    )
    clauses, risen = list[str](), dict[str, list[str]]()
    for key, count in counts.items():
        label, cases = METRICS[key].label, counted(count, "case")
        if key == "recompile_limit":
            clauses.insert(0, f"{cases} reached torch's recompile limit")
        elif key in COUNTED:
            clauses.append(f"there are more {label}s in {cases}")
        else:
            risen.setdefault(cases, []).append(label[0].lower() + label[1:])
    return clauses + [f"{' and '.join(own)} rose in {cases}" for cases, own in risen.items()]


def _calls_for_action(metric: Change) -> bool:
    """Whether a rise belongs in the headline. A smaller one is still a finding, and can fail the
    gate."""
    if metric.verdict != "slower" or metric.name not in METRICS or metric.name in WORK:
        return False
    rise = (metric.current or 0) - (metric.previous or 0)
    is_large = (metric.ratio or math.inf) > _WORTH_A_HEADLINE and (
        metric.unit != "bytes" or rise > 2**20
    )
    return is_large or METRICS[metric.name].rule in ("events", "ordinary", "compiler")


def answers(evidence: Evidence) -> str:
    paired = [
        change
        for change in evidence.changes
        if change.compared and change.name in evidence.commands and not change.estimated
        if not change.from_test or change.from_test.is_call  # a whole test returns nothing
    ]
    count = Counter(change.answer for change in paired)
    if not (count["same"] or count["differs"]):
        return "Answers were not compared." if paired else ""
    if count["same"] == len(paired):
        return (
            f"The answers match in all {len(paired)} cases." if paired[1:] else "The answers match."
        )
    parts = [f"match in {counted(count['same'], 'case')}"]
    parts += [f"differ in {count['differs']}"] if count["differs"] else []
    parts += [f"could not be compared in {count[None]}"] if count[None] else []
    return f"The answers {', '.join(parts)}."


def coverage(evidence: Evidence) -> str:
    code = evidence.changed_code
    if not (code and (total := len(code.run) + len(code.not_run))):
        return ""
    if not code.not_run:
        return (
            f"The cases ran {'both' if total == 2 else f'all {total}'} changed statements."
            if total > 1
            else "The cases ran the one changed statement."
        )
    told = f"The cases ran {len(code.run)} of {counted(total, 'changed statement')}."
    return f"{told} Not run, and so not measured: {_places(code.not_run)}."


def _places(places: Sequence[str]) -> str:
    """Of many, each file is named once."""
    if len(places) <= _FEW_STATEMENTS:
        return listed(places)
    lines: dict[str, list[str]] = {}
    for place in places:
        file, _, line = place.rpartition(":")
        lines.setdefault(file, []).append(line)
    files = [f"{file}:{listed(own, _FEW_STATEMENTS)}" for file, own in lines.items()]
    more = len(files) - _FEW_STATEMENTS
    return "; ".join(
        [*files[:_FEW_STATEMENTS], *[f"and {counted(more, 'more file')}"] * (more > 0)]
    )


def gaps(evidence: Evidence) -> list[str]:
    """What was not compared. Cases with the same reason share a line."""
    found: dict[str, list[str]] = {}
    for change in evidence.changes if evidence.previous else ():
        if not (change.compared or change.is_spared):
            found.setdefault(change.reason or change.verdict, []).append(change.name)
    for name, package in evidence.current.not_installed.items():
        found.setdefault(f"{package} is not installed", []).append(name)
    lines = [f"Not compared: {_some(cases)}: {reason}." for reason, cases in found.items()]
    more = [f"Not compared for {counted(len(lines) - _MOST_GAPS, 'other reason')}: see the rows."]
    untimed: dict[str, list[str]] = {}
    for function, reason in (evidence.untimed or {}).items():
        untimed.setdefault(reason, []).append(function)
    others = []
    if 0 < evidence.spared < len(evidence.changes):
        others.append(
            f"Not timed: {counted(evidence.spared, 'case')} that the change does not reach."
        )
    if evidence.measured and (files := evidence.measured.unpaired_files):
        others.append(
            f"Not compared: the changes to {listed(files)}, since both sides run the head's "
            "benchmarks and their helpers."
        )
    return [
        *others,
        *(lines[:_MOST_GAPS] + more if len(lines) > _MOST_GAPS else lines),
        *(
            f"Not compared: {pin}, which cannot be installed: {cause}."
            for pin, cause in evidence.failed_pins.items()
        ),
        *(
            f"Not {_verb(evidence)}: {listed(own, _MOST_STATEMENTS)}: {why}."
            for why, own in untimed.items()
        ),
    ]


def _some(cases: Sequence[str]) -> str:
    return names.shortened(cases[0], _LONGEST_NAME) + (
        f" and {counted(len(cases) - 1, 'other')}" if cases[1:] else ""
    )


def _outcome(evidence: Evidence) -> tuple[list[str], str]:
    """The main clauses of the headline, and its tone."""
    changes = evidence.changes
    count = Counter(change.verdict for change in changes)
    differing = [change for change in changes if change.answer == "differs"]
    bad = []
    if shards := len(evidence.missing_shards):
        bad.append(f"{counted(shards, 'shard')} {'is' if shards == 1 else 'are'} missing")
    if differing:
        faster = all(change.verdict == "faster" for change in differing)
        which = " that got faster" if faster else ""
        bad.append(f"the answer differs in {counted(len(differing), 'case')}{which}")
    if count["slower"] and evidence.is_estimate:
        bad.append(f"the estimated GPU memory rose in {counted(count['slower'], 'case')}")
    elif count["slower"]:
        slower = f"{counted(count['slower'], 'case')} got slower{_passing(changes)}"
        is_gated = any(not change.from_test for change in differing)  # and so is told first
        bad.insert(len(bad) - bool(differing and not is_gated), slower)
    if accepted := sum(c.accepted and (c.verdict == "slower" or c in differing) for c in changes):
        bad.append(f"a commit message accepts the change in {counted(accepted, 'case')}")
    if count["failed"]:
        bad.append(f"{counted(count['failed'], 'case')} failed")
    if evidence.profiles is not None:
        profiled = counted(len(evidence.profiles), "case")
        done = "estimated the GPU memory of" if evidence.is_estimate else "profiled"
        return [f"{done} {profiled}", *bad], "slower" if bad else "new"
    if bad:
        return bad, "slower"
    if evidence.untimed is not None and not changes:
        nothing = f"nothing was {_verb(evidence)}"
        if evidence.untimed:
            untimed = counted(len(evidence.untimed), "change")
            return [f"{nothing}, since no usable test was found for {untimed}"], "unsure"
        return [f"{nothing}, since nothing that a test could use has changed"], "faster"
    if changes and evidence.spared == len(changes):
        return ["nothing was timed, since the change reaches no case"], "faster"
    if not (count["same"] or count["faster"] or count["unsure"]):
        alone = "there are no earlier results to compare with"
        return [_NOTHING_COMPARED if evidence.previous else alone], "new"
    if evidence.is_estimate:
        if not any(change.compared for change in changes):
            return [_NOTHING_COMPARED], "unsure"
        fell = [f"it fell in {counted(count['faster'], 'case')}"] if count["faster"] else []
        return ["the estimated GPU memory did not rise", *fell], "faster"
    faster_ones = [f"{counted(count['faster'], 'case')} got faster"] if count["faster"] else []
    if count["unsure"]:
        # Those that were not compared have a clause of their own, and must not be counted twice.
        unsure = sum(change.verdict == "unsure" and change.compared for change in changes)
        doubt = f"{counted(unsure, 'case')} {'is' if unsure == 1 else 'are'} unsure"
        return ["no slowdown is confirmed", *faster_ones, *([doubt] if unsure else [])], "unsure"
    return [
        "no timed case got slower" if evidence.untimed else "nothing got slower",
        *faster_ones,
    ], "faster"


def _passing(changes: Sequence[Change]) -> str:
    """Of the slower rows, those that pass the gate."""
    kinds = Counter(change.passes for change in changes if change.passes)
    told = [f"{count} {kind.text}" for kind, count in kinds.items() if kind == Reason.TOO_SMALL]
    told += [counted(kinds[Reason.TRADE_OFF], "trade-off")] if Reason.TRADE_OFF in kinds else []
    return f" ({' and '.join(told)})" if told else ""


def precision(evidence: Evidence) -> str:
    """The one statement of how large a slowdown may have gone unnoticed."""
    worst = max((change.possible_slowdown for change in evidence.changes if change.high), default=0)
    if not worst or evidence.against:
        return ""
    where = " in the other cases" if any(c.verdict == "slower" for c in evidence.changes) else ""
    size = f"up to {numbers.percent(worst)}" if worst < _ANY_SIZE else "any size"
    return f"A slowdown of {size} was not ruled out{where}."


def method(evidence: Evidence) -> str:
    """How the two versions were measured."""
    if evidence.is_estimate:
        limits = {numbers.percent(c.threshold) for c in evidence.changes if c.threshold and c.ratio}
        return (
            "These are estimates of torch.cuda.max_memory_allocated in a second call, worked out "
            "on a CPU. They leave out the workspaces of cuBLAS and cuDNN, and fragmentation."
        ) + (f" The threshold is {limits.pop()}." if len(limits) == 1 else "")
    if evidence.profiles is not None:
        return "Each case was timed alone, and its profile is scaled to that time."
    if evidence.previous is None:
        return "No earlier results were found, so every row is new."
    if not evidence.changes:
        return ""
    judged = [change for change in evidence.changes if change.ratio is not None]
    paired = sum(change.name in evidence.commands for change in judged)
    parts = []
    if evidence.distance:
        parts.append(f"The previous version is {counted(evidence.distance, 'commit')} back.")
    if evidence.commands:
        parts.append("Paired: the two sides ran alternately on the same cores.")
    if paired < len(judged) or not evidence.commands:
        which = (
            f"{counted(len(judged) - paired, 'row')} unpaired" if evidence.commands else "Unpaired"
        )
        parts.append(f"{which}: the runs were made at different times.")
        if any(change.low for change in judged):
            parts.append(
                "Intervals allow for the drift between runs, taken from this machine's history or "
                f"else assumed to be {unpaired.ASSUMED_DRIFT:.0%}."
            )
    if thresholds := Counter(change.threshold for change in judged if change.threshold):
        usual = numbers.percent(thresholds.most_common(1)[0][0])
        parts.append(
            f"The threshold is {usual}{', with overrides' if len(thresholds) > 1 else ''}."
        )
    return " ".join(parts)


def findings(changes: Sequence[Change]) -> list[str]:
    """Changes other than of time. Cases with the same finding share a line."""
    found: dict[tuple[int, str], list[str]] = {}
    for change in changes:
        for key in _findings(change):
            found.setdefault(key, []).append(change.name)
    return [
        f"{text}, in {_some(cases)}."
        for (_, text), cases in sorted(found.items(), key=lambda item: item[0][0])
    ]


def _findings(change: Change) -> Iterator[tuple[int, str]]:
    if change.answer == "differs":
        lead = {"faster": "Faster, but the", "slower": "Slower, and the"}.get(change.verdict, "The")
        yield 0, f"{lead} answer differs: {change.reason}"
    loop = change.metrics.get("plain")
    if loop and loop.verdict == "faster" and change.verdict != "faster":
        yield 3, f"Faster only in an ordinary process, with a ratio of {numbers.ratio(loop.ratio)}"
    for key, metric in moved(change).items():
        assert metric.current is not None and metric.previous is not None
        worse = metric.verdict == "slower"
        if key == "recompile_limit":
            told = f"{metric.reason} reached torch's recompile limit, and so runs eagerly"
            yield (1, told) if worse else (3, "torch's recompile limit is no longer reached")
        elif key == "compilations":
            told = f"Compilations went from {metric.previous:.0f} to {metric.current:.0f}"
            yield (1, f"{told}: {metric.reason}") if worse and metric.reason else (3, told)
        elif key in COUNTED:
            noun = f"{'new' if worse else 'fewer'} {COUNTED[key]}"
            place = f", at {metric.reason}" if worse and metric.reason else ""
            place += ", which costs time only on a GPU" if worse and key != "graph_breaks" else ""
            yield 1 if worse else 3, counted(abs(metric.current - metric.previous), noun) + place
        elif key not in WORK:
            before, now = (
                numbers.quantity(v, metric.unit) for v in (metric.previous, metric.current)
            )
            label = METRICS[key].label if key in METRICS else key
            told = f"{label} {'rose' if worse else 'fell'} from {before} to {now}"
            yield 2 if worse else 3, told + why.in_brief(metric)


def causes(changes: Sequence[Change]) -> list[str]:
    """Groups by model, backend or pass in which every case moved the same way, largest first."""
    groups: dict[tuple[str, ...], list[Change]] = {}
    for change in changes:
        if change.ratio is not None and (name := names.parse(change.name)):
            facets = (name.model, name.backend, name.pass_)
            for size in range(3):
                for key in combinations(facets, size):
                    groups.setdefault(key, []).append(change)
    found, told = [], set[str]()
    for key, group in sorted(groups.items(), key=lambda item: (-len(item[1]), -len(item[0]))):
        alike = {change.verdict for change in group} in ({"slower"}, {"faster"})
        if alike and sum(change.name not in told for change in group) >= _FEWEST_FOR_A_CAUSE:
            which = " ".join([str(len(group)), *key])
            told.update(change.name for change in group)
            ratio = numbers.ratio(statistics.geometric_mean(change.ratio or 1 for change in group))
            word = rows_verdict(replace(group[0], ratio=None, answer=None, accepted=False))
            found.append(f"{word.capitalize()}: all {which} cases: {ratio}x")
    return found


def differences(evidence: Evidence) -> list[str]:
    if evidence.previous is None or evidence.against:
        return []
    before, now = (
        {"machine": run.machine.get("machine"), "environment": run.environment} | run.context
        for run in (evidence.previous, evidence.current)
    )
    # Cores and precision vary with the selection, and are in the names anyway.
    keys = [key for key in now if key not in ("cores", "precision", "inputs", "loss", "weights")]
    return [
        f"{k}: {before[k]} before, {now[k]} now"
        for k in keys
        if before.get(k) and now[k] and before[k] != now[k]
    ]
