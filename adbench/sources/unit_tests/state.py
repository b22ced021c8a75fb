"""The state that a call starts from, saved so that what the call changes can be put back.

It is restored in place, so objects keep their identities, and none has to be copyable.
"""

import functools
import inspect
import io
import operator
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from adbench.backends import arrays
from adbench.backends.arrays import Saved, saved_by

_MOST_OBJECTS = 300_000
_LARGEST_ARRAY = 2**27  # elements
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
# The state of these is not the call's, and is vast or must move on.
_NOT_FOLLOWED = {
    *("_pytest", "pluggy", "unittest", "hypothesis", "logging", "threading", "pathlib", "jax")
}
_CONTAINERS = (OrderedDict, dict, list, tuple, deque, bytearray, set)
_CACHED = type(functools.cache(int))
_UNSET = object()


def of_arguments(values: Iterable[Any], modules: Sequence[ModuleType]) -> list[Saved]:
    """All that can be reached from them."""
    return _reached(values, modules, follows_all=True)


def of_holders(values: Iterable[Any]) -> list[Saved]:
    """The containers and objects that can be reached from them, but no array's contents."""
    return _reached(values, (), follows_all=True, with_arrays=False)


def of_generators() -> list[Saved]:
    """The global random generators."""
    generators = [random._inst, *(each for kind in arrays.kinds() for each in kind.generators())]
    return _reached(generators, (), follows_all=False)


def attributes(value: Any) -> dict[str, Any]:
    """Of an object that holds data, and that a copy of its attributes can stand for."""
    kind: Any = type(value)
    is_plain = kind.__module__.partition(".")[0] not in (*_NOT_FOLLOWED, "builtins")
    is_plain = is_plain and not issubclass(kind, ModuleType | type | Enum) and not _container(kind)
    found: dict[str, Any] = {}
    if is_plain:
        for name in _slots(kind):
            with suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
        with suppress(AttributeError):
            found |= object.__getattribute__(value, "__dict__")
    return found


def of_modules(modules: Sequence[ModuleType]) -> list[Saved]:
    """Their variables, and what those hold, but not the insides of other libraries' objects."""
    values = (v for module in modules for k, v in vars(module).items() if k[:2] != "__")
    return [*(_of_module(vars(m)) for m in modules), *_reached(values, modules, follows_all=False)]


def _reached(
    first: Iterable[Any], modules: Sequence[ModuleType], follows_all: bool, with_arrays: bool = True
) -> list[Saved]:
    own, kinds = {module.__name__ for module in modules}, arrays.kinds() if with_arrays else []
    found, waiting = list[Saved](), deque(first)
    seen: dict[int, Any] = {id(vars(module)): module for module in modules}
    while waiting and len(seen) < _MOST_OBJECTS:
        if type(value := waiting.popleft()) not in _ATOMS and id(value) not in seen:
            seen[id(value)] = value
            with suppress(Exception):  # a proxy or a lazy object may refuse to be looked at
                found += _of(value, kinds, own)
                waiting += _inside(value, own, follows_all)
    return found


def _of(value: Any, kinds: list[arrays.Arrays], own: set[str]) -> Iterator[Saved]:
    kind: Any = type(value)
    if container := _container(kind):
        yield from [_of_container(value, container)] if container is not tuple else ()
        yield from [_of_attributes(value, slots)] if (slots := _slots(kind)) else ()
    elif kind is CellType:
        yield _of_attributes(value, ["cell_contents"])
    elif kind is _CACHED and value.__module__ in own:
        misses = value.cache_info().misses
        yield Saved(lambda: value.cache_info().misses != misses, value.cache_clear)
    elif issubclass(kind, random.Random):
        yield saved_by(value.getstate, value.setstate)
    elif issubclass(kind, io.IOBase) and value.seekable():
        yield saved_by(value.tell, value.seek)
    elif issubclass(kind, type):
        yield from [_of_attributes(value, _data_of(value))] if value.__module__ in own else ()
    elif kind is not FunctionType:
        for each in kinds:
            if not each.holds(value) or _size(value) <= _LARGEST_ARRAY:
                yield from filter(None, [each.saved(value)])
        if slots := _slots(kind):
            yield _of_attributes(value, slots)


def _inside(value: Any, own: set[str], follows_all: bool) -> Iterator[Any]:
    kind: Any = type(value)
    if issubclass(kind, dict):
        yield from dict.values(value)
    elif container := _container(kind):
        yield from container.__iter__(value) if container is not bytearray else ()
    elif kind is CellType:
        yield value.cell_contents
    elif kind is MethodType:
        yield from (value.__self__, value.__func__)
    elif kind in (staticmethod, classmethod):
        yield value.__func__
    elif kind is property:
        yield value.fget
    elif kind is functools.partial:
        yield from (value.func, *value.args, value.keywords)
    elif kind is FunctionType:
        if value.__module__ in own:
            yield from (*(value.__closure__ or ()), *(value.__defaults__ or ()))
            yield vars(value)
    elif issubclass(kind, type):
        yield from vars(value).values() if value.__module__ in own else ()
    is_plain = not issubclass(kind, ModuleType | FunctionType | type)
    is_followed = kind.__module__ in own or follows_all
    if is_plain and is_followed and kind.__module__.partition(".")[0] not in _NOT_FOLLOWED:
        yield from (getattr(value, name, None) for name in _slots(kind))
        yield object.__getattribute__(value, "__dict__")


def _of_module(variables: dict[str, Any]) -> Saved:
    """New names stay, since lazy imports and generated code need theirs."""
    then = dict(variables)

    def has_changed() -> bool:
        return any(variables.get(name, _UNSET) is not value for name, value in then.items())

    return Saved(has_changed, lambda: variables.update(then))


def _of_items(get: Callable[[], list[Any]], put: Callable[[list[Any]], Any]) -> Saved:
    then = get()

    def has_changed() -> bool:
        return len(now := get()) != len(then) or not all(map(operator.is_, now, then))

    return Saved(has_changed, lambda: put(then))


@functools.cache
def _container(kind: type) -> Any:
    return next((each for each in _CONTAINERS if issubclass(kind, each)), None)


def _of_container(value: Any, base: Any) -> Saved:
    """By the built-in type's methods. A subclass's own may refuse, or change other state too."""

    def get() -> list[Any]:
        return [*base.__iter__(value), *(base.values(value) if isinstance(value, dict) else ())]

    def put(items: list[Any]) -> None:
        base.clear(value)
        if isinstance(value, dict):
            for key, item in zip(items, items[len(items) // 2 :], strict=False):
                base.__setitem__(value, key, item)
        else:
            (set.update if base is set else base.extend)(value, items)

    return _of_items(get, put)


def _of_attributes(value: Any, names: list[str]) -> Saved:
    """A frozen dataclass refuses `setattr`, but not that of its base class."""
    base = type if isinstance(value, type) else object

    def get() -> list[Any]:
        known = vars(value) if base is type else None
        return [known.get(n, _UNSET) if known else getattr(value, n, _UNSET) for n in names]

    def put(items: list[Any]) -> None:
        for name, then, now in zip(names, items, get(), strict=True):
            if then is _UNSET and now is not _UNSET:
                base.__delattr__(value, name)
            elif then is not now:
                base.__setattr__(value, name, then)

    return _of_items(get, put)


def _data_of(kind: type) -> list[str]:
    return [name for name, own in vars(kind).items() if name[:2] != "__" and not callable(own)]


@functools.cache
def _slots(kind: Any) -> list[str]:
    """Other than those that a subclass has hidden, as behind a property."""
    names = (n for each in kind.__mro__ if "__slots__" in vars(each) for n in vars(each))
    return [n for n in names if type(inspect.getattr_static(kind, n)) is MemberDescriptorType]


def _size(array: Any) -> int:
    return functools.reduce(operator.mul, array.shape, 1)
