"""Follows torch.compile. Dynamo's own work counts as tracing, and its backend's as compiling.

The hooks are set while torch is still being imported, so nothing here imports it at the top.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from types import CodeType, ModuleType
from typing import Any
from unittest import mock

from ...model.compiling import CompileLog, Operation
from ...model.profiles import Frame

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_LONGEST_GUARD = 160


def watch_frames(module: ModuleType, log: CompileLog) -> None:
    compile_frame, utils = module._compile, sys.modules["torch._dynamo.utils"]
    for name in ("guard_failures", "graph_break_reasons", "counters"):
        getattr(utils, name)  # fails here, and not in the middle of a case

    @wraps(compile_frame)
    def _compile(code: CodeType, *args: Any, **keywords: Any) -> Any:
        failures, breaks = len(utils.guard_failures[code]), len(utils.graph_break_reasons)
        graphs = utils.counters["stats"]["unique_graphs"]
        try:
            with log.timing(log.tracing):
                return compile_frame(code, *args, **keywords)
        except Exception as error:  # after which Dynamo runs the function eagerly
            if re.search(r"limit (exceeded|reached)|LimitHit|_limit ", repr(error)):
                log.at_the_limit.append(_named(code))
            else:
                log.graph_breaks.add((code.co_filename, code.co_firstlineno))
            raise
        finally:
            with log.reading():
                # Dynamo meets one break once for each function around it, so places are counted.
                stacks = (reason.user_stack for reason in utils.graph_break_reasons[breaks:])
                log.graph_breaks |= {(own[-1].filename, own[-1].lineno) for own in stacks if own}
                log.count += utils.counters["stats"]["unique_graphs"] > graphs
                for failure in utils.guard_failures[code][failures:][:1]:
                    guard = re.sub(r"^[\d/]+: |\s+#.*", "", failure.partition("\n")[0])
                    log.causes.append(f"{_named(code)} failed the guard: {guard[:_LONGEST_GUARD]}")

    module._compile = _compile  # type: ignore[attr-defined]


def watch_graphs(module: ModuleType, log: CompileLog) -> None:
    call_backend = module.OutputGraph.call_user_compiler

    @wraps(call_backend)
    def call_user_compiler(output: Any, graph: Any, *args: Any) -> Any:
        log.is_cold = False  # Inductor has many caches, and says little of what they save
        if log.reads_programs:
            with log.reading():
                _read(graph, output.compiler_fn, log)
        with log.timing(log.not_tracing, compiles=True):
            return call_backend(output, graph, *args)

    module.OutputGraph.call_user_compiler = call_user_compiler


def watch_backward(module: ModuleType, log: CompileLog) -> None:
    """The backward graph is compiled when it first runs, long after its forward graph."""
    compile_graph = module.compile_fx_inner

    @wraps(compile_graph)
    def compile_fx_inner(*args: Any, **keywords: Any) -> Any:
        is_apart = keywords.get("is_backward") and not _is_compiling_forward()
        with log.timing(log.not_tracing, compiles=bool(is_apart)):
            return compile_graph(*args, **keywords)

    # It is the default of an argument, which no new value in the module would reach.
    for function in (module.compile_fx, inspect.unwrap(module.compile_fx)):
        if defaults := getattr(function, "__defaults__", None):
            swapped = (compile_fx_inner if each is compile_graph else each for each in defaults)
            function.__defaults__ = tuple(swapped)


HOOKS: dict[str, Callable[[ModuleType, CompileLog], None]] = {
    "torch._dynamo.convert_frame": watch_frames,
    "torch._dynamo.output_graph": watch_graphs,
    "torch._inductor.compile_fx": watch_backward,
}


def has_compiled() -> bool:
    utils = sys.modules.get("torch._dynamo.utils")
    return bool(utils and utils.counters["stats"]["unique_graphs"])


@contextmanager
def eagerly() -> Iterator[bool]:
    """Compiled code runs as it is written. Gives whether there is any."""
    torch = sys.modules["torch"]
    if not has_compiled():
        yield False
    elif hasattr(torch.compiler, "set_stance"):
        with torch.compiler.set_stance("force_eager"):
            yield True
    else:  # before torch 2.6
        with mock.patch.object(torch._dynamo.eval_frame, "set_eval_frame", lambda callback: None):
            yield True


def stack_of(text: str) -> tuple[Frame, ...]:
    """Of a printed traceback, innermost first."""
    return tuple(Frame(file, int(line), name) for file, line, name in _FRAME.findall(text)[::-1])


def _is_compiling_forward() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "call_user_compiler":
        frame = frame.f_back
    return bool(frame)


def _named(code: CodeType) -> str:
    return code.co_qualname.replace("<locals>.", "")


def _read(graph: Any, backend: Any, log: CompileLog) -> None:
    """Names of variables and numbers of lines are left out, since the compiler ignores them."""
    torch, lines, operations = sys.modules["torch"], [], []
    for part in (each for each in graph.modules() if isinstance(each, torch.fx.GraphModule)):
        places = {node: place for place, node in enumerate(part.graph.nodes)}
        for node in places:
            name = getattr(node.target, "__name__", str(node.target))
            if node.op == "call_module":
                name = repr(part.get_submodule(node.target)).partition("\n")[0]
            elif not node.op.startswith("call"):
                name = node.op
            value = node.meta.get("example_value")
            inputs = torch.fx.node.map_arg((node.args, node.kwargs), places.get)
            form = isinstance(value, torch.Tensor) and _form(value)
            lines.append(re.sub(r" at 0x\w+", "", f"{name} {inputs} {form}"))
            if node.op.startswith("call"):
                stack = stack_of(node.stack_trace or "") if log.wants_origins else ()
                operations.append(Operation(name, stack))
    options = [torch.__version__, getattr(backend, "__name__", ""), getattr(backend, "config", "")]
    options.append(getattr(backend, "compiler_name", ""))
    if (config := sys.modules.get("torch._inductor.config")) and "inductor" in options:
        with suppress(AttributeError):
            saved = config.save_config_portable().items()
            options.append([item for item in saved if isinstance(item[1], int | float)])
    log.add_program("\n".join([*lines, str(torch.is_grad_enabled())]), operations, options)


def _form(tensor: Any) -> object:
    """A dynamic size is named after a hash of its variable, so only its being dynamic counts."""
    sizes = [size if isinstance(size, int) else "dynamic" for size in tensor.shape]
    return sizes, tensor.dtype, tensor.requires_grad
