"""Finds the flax and equinox modules that a call runs, and marks their work for a profile."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import jax

from ...model.profiles import Layer
from ..framework import LayerListener
from . import hlo
from .form import path_name

_FOR_GOOD = ExitStack()


def find(call: Callable[[], Any], listener: LayerListener) -> dict[str, Layer]:
    """A layer's bytes are those of its output."""
    marker = _Marker(listener)
    if linen := sys.modules.get("flax.linen"):
        _FOR_GOOD.enter_context(linen.intercept_methods(marker.intercept))
    for library, parts in (("flax.nnx", _nnx_parts), ("equinox", _equinox_parts)):
        for kind in _subclasses(sys.modules[library].Module) if library in sys.modules else ():
            if hasattr(vars(kind).get("__call__"), "__get__"):
                kind.__call__ = marker.wrapped(vars(kind)["__call__"], parts)
    _follow_reverse_passes(listener)
    jax.clear_caches()  # so that everything is traced again
    gc.collect()
    call()
    return marker.layers


def _follow_reverse_passes(listener: LayerListener) -> None:
    """An eager reverse pass runs each step under the names that its forward step had."""
    sources: Any = sys.modules["jax._src.source_info_util"]
    enter = sources.user_context

    @contextmanager
    def user_context(*args: Any, **keywords: Any) -> Iterator[None]:
        scope = str(keywords.get("name_stack", ""))
        with enter(*args, **keywords), ExitStack() as stack:
            if "transpose(" in scope and (paths := hlo.LAYER_SCOPE.findall(scope)):
                listener.enter(paths[-1], is_reverse=True)
                stack.callback(listener.leave)
            yield

    sources.user_context = user_context


class _Marker:
    def __init__(self, listener: LayerListener) -> None:
        self.layers: dict[str, Layer] = {}
        self._listener, self._open = listener, list[str]()
        self._paths: dict[int, tuple[str, Any]] = {}  # with the module, which keeps its id taken

    def intercept(self, proceed: Any, args: Any, keywords: Any, context: Any) -> Any:
        if context.module.scope is None or context.method_name == "setup":
            return proceed(*args, **keywords)
        path = ".".join(context.module.path)
        return self._run(path, context.module, lambda: proceed(*args, **keywords))

    def wrapped(self, method: Any, parts: Callable[[Any], Iterator[tuple[str, Any]]]) -> Any:
        """A transformation rebuilds the modules, so paths are found anew from each unknown one."""

        @wraps(method)
        def call(module: Any, *args: Any, **keywords: Any) -> Any:
            if not self._open:
                self._paths.clear()
            if id(module) not in self._paths:
                outer = self._open[-1:]
                for path, part in [("", module), *parts(module)]:
                    self._paths.setdefault(id(part), (".".join(filter(None, [*outer, path])), part))
            bound = method.__get__(module, type(module))
            return self._run(self._paths[id(module)][0], module, lambda: bound(*args, **keywords))

        return call

    def _run(self, path: str, module: Any, call: Callable[[], Any]) -> Any:
        self._open.append(path)
        self._listener.enter(path)
        try:
            with jax.named_scope(f"layer[{path}]"):
                result = call()
        finally:
            self._open.pop()
            self._listener.leave()
        # Under vmap, a tracer has the shape of one example, and holds the whole batch.
        arrays = (getattr(x, "val", x) for x in jax.tree.leaves(result) if isinstance(x, jax.Array))
        size = sum(x.size * x.dtype.itemsize for x in arrays)
        earlier = self.layers[path].memory if path in self.layers else 0
        self.layers[path] = Layer(type(module).__name__, max(earlier, size))
        return result


def _subclasses(kind: Any) -> set[Any]:
    return {each for own in kind.__subclasses__() for each in [own, *_subclasses(own)]}


def _nnx_parts(module: Any) -> Iterator[tuple[str, Any]]:
    nnx = sys.modules["flax.nnx"]
    for path, part in nnx.iter_graph(module):
        if isinstance(part, nnx.Module):
            yield ".".join(map(str, path)), part


def _equinox_parts(module: Any) -> Iterator[tuple[str, Any]]:
    def is_inner(part: Any) -> bool:
        return part is not module and isinstance(part, sys.modules["equinox"].Module)

    for path, part in jax.tree_util.tree_leaves_with_path(module, is_inner):
        if is_inner(part):
            yield path_name(path), part
            yield from ((f"{path_name(path)}.{inner}", own) for inner, own in _equinox_parts(part))
