"""Which edit accounts for the time that a line gained or lost."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from adbench.model.edits import Edit
from adbench.model.profiles import Line, Profile

# Scores for how closely an edit is tied to a line. Each call in between subtracts `_A_CALL`.
_IS_IT, _FEEDS_IT, _RAN_BEFORE_IT, _A_CALL = 100, 75, 50, 10
_RAN_AFTER_IT = 1  # which can cause it only by way of a loop, or of the next call
_DEEPEST = 12


def behind(
    line: Line | None,
    edits: Sequence[Edit],
    callers: Mapping[Line, Sequence[Line]],
    text: Callable[[Line], str],
    functions: Mapping[Line, str],
) -> Edit | None:
    """A line that only the base has is negative, and so are the `callers` of such a line."""
    stack = [
        (depth, each, set(re.findall(r"\w+", text(each)))) for depth, each in _up(line, callers)
    ]

    def closeness(edit: Edit) -> float:
        ties = [(_tie(edit, each, words), depth) for depth, each, words in stack]
        # An edit in a helper counts as an edit at the line that calls the helper, with a lower
        # score.
        ties += [
            (_tie_of_a_call(site, text(site), each, words, functions), depth + distance)
            for distance, site in _call_sites(edit, callers)
            for depth, each, words in stack
        ]
        best = max((max(tie - _A_CALL * depth, tie / 25) for tie, depth in ties), default=0)
        return best / (3 if edit.is_declaration else 1)

    if (nearest := max(edits, key=closeness, default=None)) and closeness(nearest):
        return nearest
    # A helper that is too quick to be in the profile may still prepare the line's arguments.
    named = set().union(*(words for _, _, words in stack))
    return only([e for e in edits if e.part.rpartition(".")[2] in named]) or only(edits)


def only(edits: Sequence[Edit]) -> Edit | None:
    """The first, if they all lie in one function or one hunk. What merely provides for that, such
    as an import or a constant that it uses, does not count."""
    used = frozenset().union(*(edit.words for edit in edits if edit.part))
    telling = [e for e in edits if not e.is_declaration and (e.part or not e.binds & used)] or edits
    return telling[0] if len({(e.file, e.part or e.hunk) for e in telling}) == 1 else None


def outermost(edits: Sequence[Edit], profile: Profile) -> list[Edit]:
    """Those that have the fewest callers in the head's profile, or lead to none of its costs. A
    function is recompiled because of how it is wrapped or called, and seldom by its own body."""
    # `profile.functions` will not do: it also has those that were sampled outside of tracing.
    costly = {line for work in profile.costs for line in work.lines}
    on_a_stack = {each for line in costly for _, each in _up(line, profile.callers)}

    def depth(edit: Edit) -> int:
        own = (Line(edit.file, number) for number in edit.scopes[1] if edit.part)
        start = next((line for line in own if line in on_a_stack), None)
        return max((level for level, _ in _up(start, profile.callers)), default=-1)

    least = min(map(depth, edits), default=0)
    return [edit for edit in edits if depth(edit) == least]


def of_setting(name: str, edits: Sequence[Edit]) -> Edit | None:
    """The name of a setting begins like a word of the code that sets it."""
    start = name[:5].lower()
    return next((e for e in edits if any(start in w.lower() for w in e.words)), only(edits))


def _tie(edit: Edit, line: Line, words: set[str]) -> float:
    side, number = line.number > 0, abs(line.number)
    if edit.file == line.file and number in edit.spans[side]:
        return _IS_IT
    is_beside = edit.file == line.file and number in edit.scopes[side]
    # Among the edits of one function, the last before the line goes first.
    gap = number - (edit.spans[side] or [edit.line])[0]
    nearness = 1 / (1 + gap) if gap >= 0 else 1 / (1000 - gap)
    if edit.binds & words and (gap >= 0 if is_beside else not edit.part or "self" in edit.words):
        return _FEEDS_IT + nearness if is_beside else _FEEDS_IT
    if not is_beside:
        return 0
    return (_RAN_BEFORE_IT if gap >= 0 else _RAN_AFTER_IT) + nearness


def _call_sites(edit: Edit, callers: Mapping[Line, Sequence[Line]]) -> list[tuple[int, Line]]:
    """The head's lines that lead to the edit's function, each with the calls in between."""
    own = (Line(edit.file, number) for number in edit.scopes[1])
    start = next((line for line in own if callers.get(line)), None)
    return [(distance, site) for distance, site in _up(start, callers) if distance]


def _tie_of_a_call(
    site: Line, source: str, line: Line, words: set[str], functions: Mapping[Line, str]
) -> float:
    is_beside = site.file == line.file and functions.get(site, "?") == functions.get(line)
    if not (is_beside and site.number <= line.number):
        return 0
    assigned = re.findall(r"\w+", source.partition(" = ")[0]) if " = " in source else []
    return _FEEDS_IT if site == line or words.intersection(assigned) - {"self"} else _RAN_BEFORE_IT


def _up(line: Line | None, callers: Mapping[Line, Sequence[Line]]) -> Iterator[tuple[int, Line]]:
    level, seen = [line] if line else [], {line}
    for depth in range(_DEEPEST):
        yield from ((depth, each) for each in level)
        level = [
            *dict.fromkeys(c for each in level for c in callers.get(each, ()) if c not in seen)
        ]
        seen.update(level)
