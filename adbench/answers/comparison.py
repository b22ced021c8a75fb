"""How the head's answer departs from the base's: in its structure, or in any one element."""

import math
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from adbench.answers import elements, weights
from adbench.answers.elements import Gap
from adbench.model.answers import (
    CHUNK,
    GRADIENT,
    Answer,
    Exact,
    Instance,
    Node,
    Stored,
    Tolerance,
    Unread,
    is_gradient,
    is_of_a_parameter,
)
from adbench.model.redaction import redacted

# For a plain call, by the precision of each array. A workload has the tolerance of its case.
_TOLERANCES, _USUAL_TOLERANCE = {"bfloat16": 5e-2, "float16": 1e-2}, 1e-4
# A gradient that is truly zero, as that of a bias before BatchNorm, comes out as rounding errors.
_SHARE_OF_THE_STEEPEST = 0.01
_NUMBERS = (bool, int, float, complex)


class Rule(NamedTuple):
    """By default every element must match, within the answer's own tolerance."""

    tolerance: Tolerance | None = None
    # Rounding flips some ReLUs, which changes single elements entirely. Where that is known to be
    # the only cause, or cannot be ruled out, these arrays are judged by their norm.
    outputs_by_norm: bool = False
    gradients_by_norm: bool = False
    same_model: bool = True  # if not, parameters that only one side has are passed over
    same_classes: bool = True  # if not, the two may come from different frameworks


def difference(base: Answer, head: Answer, rule: Rule = Rule()) -> str | None:  # noqa: B008 (frozen)
    """The first difference that is found, in words, or None if there is none."""
    found = next(_Walk(base, head, rule).differences(), None)
    return found and redacted(found)


def rounding(rounded: Answer, exact: Answer) -> Tolerance:
    """The worst errors, by norm, of one version's answer against its own in float64."""
    walk, errors = _Walk(exact, rounded, Rule()), [0.0, 0.0]
    for name in exact.parts.keys() & rounded.parts.keys():
        was, now = exact.parts[name], rounded.parts[name]
        if isinstance(was, Stored) and isinstance(now, Stored) and was.shape == now.shape:
            own = walk.gap(name, was, now).overall
            errors[is_gradient(name)] = max(errors[is_gradient(name)], own if own < math.inf else 0)
    return Tolerance(*errors)


class _Walk:
    def __init__(self, base: Answer, head: Answer, rule: Rule) -> None:
        self._base, self._head, self._rule = base, head, rule
        sizes = (x.rms for x in weights.gradients(base).values() if math.isfinite(x.rms))
        self._least_gradient = _SHARE_OF_THE_STEEPEST * max(sizes, default=0)

    def differences(self) -> Iterator[str]:
        """A changed output explains every changed gradient, so outputs come first."""
        was, now = (
            {name: part for name, part in side.parts.items() if not is_of_a_parameter(name)}
            for side in (self._base, self._head)
        )
        yield from (f"{name} is gone" for name in was if name not in now)
        yield from (f"{name} is new" for name in now if name not in was)
        for name in sorted(was.keys() & now.keys(), key=lambda name: (is_gradient(name), name)):
            yield from self._nodes(name, was[name], now[name])
        if self._base.rest is not None and self._head.rest is not None:
            yield from self._nodes("output", self._base.rest, self._head.rest)
        for name in sorted(self._base.arguments.keys() & self._head.arguments.keys()):
            left = self._base.arguments[name], self._head.arguments[name]
            yield from self._nodes(f"after the call, the argument {name}", *left)
        yield from self._gradients()

    def gap(self, name: str, was: Stored, now: Stored | None) -> Gap:
        """Without an array of the head's, the gap is to zero."""
        if now and (was.dtype, was.checksum) == (now.dtype, now.checksum):
            return Gap()

        stride = math.lcm(was.stride, now.stride if now else 1)

        def chunks() -> Iterator[tuple[Any, Any]]:
            zeros = repeat(np.zeros(CHUNK, np.float32))
            others = elements.read(self._head.file, now, stride) if now else zeros
            pairs = zip(elements.read(self._base.file, was, stride), others, strict=False)
            return ((base, head[: len(base)]) for base, head in pairs)

        least = self._least_gradient if is_of_a_parameter(name) else 0
        found = elements.gap(chunks, self._tolerance(name, was), least)
        chunk, within = divmod(found.position, CHUNK)
        return found._replace(position=chunk * stride * CHUNK + within)

    def _gradients(self) -> Iterator[str]:
        partners = weights.partners(self._base, self._head)
        was, now = weights.gradients(self._base), weights.gradients(self._head)
        for name, gradient in was.items():
            partner = partners.get(name)
            if partner in now or not (partner or self._rule.same_model):
                continue
            # A gradient that is gone counts as zero, so a parameter that did nothing may go.
            if self._is_wrong(GRADIENT + name, self.gap(GRADIENT + name, gradient, None), gradient):
                if partner:
                    yield f"{partner} no longer gets a gradient"
                else:
                    yield f"{name} had a gradient, and no parameter of the head stands for it"
        for name, partner in partners.items():
            if name in was and partner in now:
                alike = math.prod(was[name].shape) == math.prod(now[partner].shape)
                own = now[partner]._replace(shape=was[name].shape) if alike else now[partner]
                yield from self._nodes(GRADIENT + partner, was[name], own)
            elif partner in now:
                yield f"{partner} was frozen, and now gets a gradient"

    def _nodes(self, name: str, was: Node, now: Node) -> Iterator[str]:
        if isinstance(was, Instance) or isinstance(now, Instance):
            if self._rule.same_classes and not _are_related(was, now):
                yield f"{name} was {_of_class(was)} and is {_of_class(now)}"
            yield from self._nodes(name, _contents(was), _contents(now))
        elif self._rule.same_classes and {_is_integer(was), _is_integer(now)} == {True, False}:
            kinds = ["an integer" if _is_integer(each) else "a float" for each in (was, now)]
            yield f"{name} held {kinds[0]} and holds {kinds[1]}"
        elif isinstance(was, Unread) or isinstance(now, Unread):
            if None in (was, now):
                yield f"{name} was {_told(was)} and is {_told(now)}"
        elif isinstance(was, dict) and isinstance(now, dict):
            yield from (f"{name}[{key}] is gone" for key in was if key not in now)
            yield from (f"{name}[{key}] is new" for key in now if key not in was)
            for key in (key for key in was if key in now):
                yield from self._nodes(f"{name}[{key}]", was[key], now[key])
        elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
            for index, pair in enumerate(zip(was, now, strict=True)):
                yield from self._nodes(f"{name}[{index}]", *pair)
        elif isinstance(was, Stored) and isinstance(now, Stored) and was.shape == now.shape:
            if self._is_wrong(name, gap := self.gap(name, was, now), was):
                place = [int(each) for each in np.unravel_index(gap.position, was.shape)]
                told = f"{name}{place or ''} was {_told(gap.was)} and is {_told(gap.now)}"
                is_cast = was.precision and now.precision and was.precision != now.precision
                yield told + (f", in {now.precision} for {was.precision}" if is_cast else "")
        elif isinstance(was, Stored) != isinstance(now, Stored) and _shape(was) == _shape(now):
            bound = self._tolerance(name, was) if isinstance(was, Stored) else self._usual()
            lists = _numbers(self._base, was), _numbers(self._head, now)
            for index, (one, other) in enumerate(zip(*lists, strict=True)):
                if not _is_close(one, other, bound):
                    place_ = f"[{index}]" if _shape(was) else ""
                    yield f"{name}{place_} was {_told(one)} and is {_told(other)}"
        elif not _is_close(was, now, self._usual()):
            before, after = _told(was), _told(now)
            is_alike = before == after
            yield f"{name} has another value" if is_alike else f"{name} was {before} and is {after}"

    def _is_wrong(self, name: str, gap: Gap, was: Stored) -> bool:
        rule = self._rule
        by_norm = rule.gradients_by_norm if is_gradient(name) else rule.outputs_by_norm
        return (min(gap.error, gap.overall) if by_norm else gap.error) > self._tolerance(name, was)

    def _tolerance(self, name: str, was: Stored) -> float:
        """The base's precision decides, so that a head cannot loosen the check by a cast."""
        given = self._rule.tolerance or self._base.tolerance
        return (
            given.of(name) if given else _TOLERANCES.get(was.precision, self._usual(was.precision))
        )

    def _usual(self, precision: str = "") -> float:
        """TF32 has as many digits as float16."""
        is_rounded = self._base.may_be_tf32 and precision != "float64"
        return _TOLERANCES["float16"] if is_rounded else _USUAL_TOLERANCE


def _contents(node: Node) -> Node:
    return node.contents if isinstance(node, Instance) else node


def _are_related(was: Node, now: Node) -> bool:
    """A subclass counts as the same. Where only one side is an object, the contents decide."""
    if not (isinstance(was, Instance) and isinstance(now, Instance)):
        return True
    return was.classes[0] in now.classes or now.classes[0] in was.classes


def _of_class(node: Node) -> str:
    return f"of the class {node.classes[0]}" if isinstance(node, Instance) else _told(node)


def _is_integer(node: Node) -> bool | None:
    """None for anything but numbers, and for an array that has none."""
    if isinstance(node, Stored):
        return np.dtype(node.dtype).kind in "biu" if math.prod(node.shape) else None
    return isinstance(node, int) if isinstance(node, _NUMBERS) else None


def _shape(node: Node) -> tuple[int, ...] | None:
    """Of an array, a number or a list of numbers."""
    if isinstance(node, Stored):
        return node.shape
    if isinstance(node, list) and all(_shape(each) == () for each in node):
        return (len(node),)
    return () if isinstance(node, _NUMBERS) else None


def _numbers(answer: Answer, node: Node) -> list[Any]:
    if isinstance(node, Stored):
        return [
            x for chunk in elements.read(answer.file, node, node.stride) for x in chunk.tolist()
        ]
    return (
        [x for each in node for x in _numbers(answer, each)] if isinstance(node, list) else [node]
    )


def _is_close(was: Any, now: Any, tolerance: float) -> bool:
    """For anything but two arrays. Only floating-point numbers may differ at all."""
    if was == now or not (isinstance(was, _NUMBERS) and isinstance(now, _NUMBERS)):
        return bool(was == now)
    if isinstance(was, int) and isinstance(now, int):
        return False
    try:
        return (was != was and now != now) or abs(now - was) <= 2 * tolerance * abs(was) < math.inf
    except OverflowError:  # an integer that no float can hold
        return False


def _told(node: Any) -> str:
    if isinstance(node, Stored):
        return f"an array of the shape {list(node.shape)}"
    if isinstance(node, Exact | Unread):
        return node[0]
    if isinstance(node, Mapping | list):
        return f"a {'list' if isinstance(node, list) else 'mapping'} of {len(node)}"
    if isinstance(node, int) and node.bit_length() > 64:
        return "a long integer"
    return f"{node:.6g}" if isinstance(node, float | complex) else str(node)
