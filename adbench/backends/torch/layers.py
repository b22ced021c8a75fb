"""Finds the modules that a call runs, and marks their work for a profile."""

import re
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import accumulate
from typing import Any

import torch
from torch.nn.modules import module as modules

from ...model.profiles import LAYER, Layer
from ..framework import LayerListener
from . import compiling

_Allocations = Callable[[], AbstractContextManager[list[tuple[int, int]]]]


def find(
    call: Callable[[], Any], listener: LayerListener, allocations: _Allocations
) -> dict[str, Layer]:
    """A layer's bytes are the peak of its eager forward pass, above what was held before it."""
    spans, starts = list[tuple[Any, int, int]](), list[int]()
    with (
        compiling.eagerly() as is_compiled,
        allocations() as changes,
        modules.register_module_forward_pre_hook(lambda *_: starts.append(time.time_ns())),
        modules.register_module_forward_hook(
            lambda module, *_: spans.append((module, starts.pop(), time.time_ns()))
        ),
    ):
        call()
    seen = {id(module): module for module, _, _ in spans if not hasattr(module, "_orig_mod")}
    named = paths(seen)
    inside_graphs = _recompile(call, named) if is_compiled else set()
    plain = torch.compiler.disable if is_compiled else lambda hook: hook
    for key in named.keys() - inside_graphs:
        seen[key].register_forward_pre_hook(plain(lambda own, _: listener.enter(named[id(own)])))
        seen[key].register_forward_hook(plain(lambda *_: listener.leave()), always_call=True)
    # The reverse pass comes last, and its changes have earlier times.
    peaks, moments = (
        dict.fromkeys(named.values(), 0),
        list(accumulate((t for t, _ in changes), max)),
    )
    changes = [
        each if each[0] == moment else (moment, 0)
        for each, moment in zip(changes, moments, strict=True)
    ]
    for module, start, end in spans:
        during = changes[bisect_left(moments, start) : bisect_left(moments, end)]
        if (path := named.get(id(module))) is not None:
            peaks[path] = max(peaks[path], *accumulate((size for _, size in during), initial=0))
    return {path: Layer(type(seen[key]).__name__, peaks[path]) for key, path in named.items()}


def plain_attributes(module: Any) -> list[Any]:
    """The tensors of a module that are neither parameters nor buffers."""
    return [each for each in vars(module).values() if type(each) is torch.Tensor]


def paths(seen: Mapping[int, Any]) -> dict[int, str]:
    """The largest module is the model. Any other that is not part of it is named by its class."""
    found: dict[int, str] = {}
    for root in sorted(seen.values(), key=lambda module: -len(list(module.modules()))):
        if id(root) not in found:
            prefix = type(root).__name__ if found else ""
            while prefix and prefix in found.values():
                prefix += "'"
            named = root.named_modules(prefix=prefix)
            found = {
                id(own): path.replace("._orig_mod", "").removeprefix("_orig_mod.")
                for path, own in named
            } | found
    return {key: path for key, path in found.items() if key in seen}


def _recompile(call: Callable[[], Any], paths: Mapping[int, str]) -> set[int]:
    """Inductor keeps the stack of each node for its kernels, so the layer is added to that stack.
    Returns the modules that were compiled into another's graph."""
    from torch._dynamo.output_graph import OutputGraph
    from torch._functorch import config as functorch_config
    from torch._inductor import config as inductor_config

    call_backend, inside = OutputGraph.call_user_compiler, set[int]()

    def call_user_compiler(output: Any, graph: Any, *args: Any) -> Any:
        scopes = {"L": output.local_scope, "G": output.global_scope}
        own = paths.get(id(output.local_scope.get("self")))
        for node in graph.graph.nodes:
            path = own
            for source, _ in node.meta.get("nn_module_stack", {}).values():
                if (key := id(_module_at(source, scopes))) in paths:
                    path = paths[key]
                    inside.add(key)
            if path is not None:
                frame = f'File "{LAYER}", line 0, in .{path.replace(" ", "_")}'
                node.stack_trace = f"{node.stack_trace or ''}\n  {frame}\n"
        return call_backend(output, graph, *args)

    OutputGraph.call_user_compiler = call_user_compiler
    # A cached graph would come back without its layers. Compiled kernels are still cached.
    inductor_config.fx_graph_cache = False
    with suppress(AttributeError):
        functorch_config.enable_autograd_cache = False
    torch.compiler.reset()
    call()
    return inside


def _module_at(source: str, scopes: Mapping[str, Any]) -> Any:
    """Dynamo names a module as L['self'].layers.0 or G['model']._modules['layers'][0]."""
    found: Any = scopes
    with suppress(LookupError, AttributeError):
        for word in re.findall(r"\w+", source):
            if isinstance(found, list | tuple):
                found = found[int(word)]
            else:
                found = found[word] if isinstance(found, Mapping) else getattr(found, word)
        return found
    return None
