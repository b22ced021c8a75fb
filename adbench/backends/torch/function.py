"""A plain function as a module, whose parameters are those that the function closes over."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from .. import closures


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        function = closures.opened(function)
        self._function = function
        self._loose: list[tuple[str, Any, closures.Slot]] = []
        for slot in closures.slots(function, lambda value: bool(_weights(value))):
            for index, weight in enumerate(_weights(slot.value)):
                name = f"{slot.name}_{index}" if index or hasattr(self, slot.name) else slot.name
                if isinstance(weight, nn.Module):
                    self.add_module(name, weight)
                else:
                    self._parameters[name] = weight
                    self._loose.append((name, weight, slot))

    def forward(self, *args: Any, **keywords: Any) -> Any:
        # torch.func swaps this module's parameters, which a closure would not notice.
        swapped = {
            id(x): self._parameters[n] for n, x, _ in self._loose if self._parameters[n] is not x
        }
        if not swapped:
            return self._function(*args, **keywords)
        try:
            for _, _, slot in self._loose:
                slot.put(pytree.tree_map(lambda x: swapped.get(id(x), x), slot.value))
            return self._function(*args, **keywords)
        finally:
            for _, _, slot in self._loose:
                slot.put(slot.value)


def unreached(output: Any, known: set[int]) -> int:
    """How many tensors an output's graph would differentiate, beyond the known ones."""
    nodes, seen, count = [output.grad_fn], set(), 0
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            count += hasattr(node, "variable") and id(node.variable) not in known
            nodes += [following for following, _ in node.next_functions]
    return count


def _weights(value: Any) -> list[Any]:
    """The modules, and the tensors that ask for a gradient, in a nest."""
    return [
        x
        for x in pytree.tree_leaves(value)
        if isinstance(x, nn.Module)
        or (isinstance(x, torch.Tensor) and x.requires_grad and x.is_leaf)
    ]
