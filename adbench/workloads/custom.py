"""A user's own model."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

Factory = Callable[..., Any]
Loss = Callable[..., Any]
FRAMEWORKS = ("torch", "jax")


@dataclass(frozen=True, eq=False)
class Custom:
    """A model that a factory builds, in the worker, from the commit being measured.

    Attributes:
        torch, jax: A function that returns a module or a plain function. A dict of them gives
            several implementations, named `name[key]` and checked against the first.
        loss: `loss(output, *loss_inputs)` gives the scalar that is differentiated, in place of the
            sum of squared outputs. A dict gives one for "torch" and one for "jax".
        optimizer: For the "train" pass, in place of AdamW: for torch a function of the parameters,
            for JAX an optax transformation or a function that returns one, or a dict of the two.
        version: Change it when old figures should no longer be compared with new ones.
        random: The answer varies by nature, so it is never compared.
        surrogate: The gradients are not the loss's true ones, so no finite difference is taken.
    """

    name: str
    _: KW_ONLY
    torch: Factory | Mapping[str, Factory] | None = None
    jax: Factory | Mapping[str, Factory] | None = None
    loss: Loss | Mapping[str, Loss] | None = None
    optimizer: Any = None
    version: str | int | None = None
    random: bool = False
    surrogate: bool = False

    def __post_init__(self) -> None:
        given = [getattr(self, framework) for framework in self.frameworks]
        if not given:
            raise ValueError(f"Custom({self.name!r}) needs torch=<factory> or jax=<factory>")
        if len({isinstance(entry, Mapping) for entry in given}) > 1:
            raise ValueError(f"Custom({self.name!r}): make both torch= and jax= dicts, or neither")
        for entry in given:
            for factory in entry.values() if isinstance(entry, Mapping) else [entry]:
                is_module = hasattr(factory, "named_parameters") or hasattr(factory, "init")
                if not callable(factory) or (is_module and not isinstance(factory, type)):
                    raise ValueError(
                        f"Custom({self.name!r}) takes a function that builds the model, "
                        f"not a {type(factory).__name__}: write `lambda: Model(...)`"
                    )

    def __str__(self) -> str:
        return self.name

    @property
    def frameworks(self) -> list[str]:
        return [framework for framework in FRAMEWORKS if getattr(self, framework) is not None]

    def loss_for(self, framework: str) -> Loss | None:
        return self.loss.get(framework) if isinstance(self.loss, Mapping) else self.loss

    def optimizer_for(self, framework: str) -> Any:
        own = self.optimizer
        return own.get(framework) if isinstance(own, Mapping) else own

    def implementations(self) -> list["Custom"]:
        """One model for each implementation, in the order declared."""
        torch, jax = self.torch or {}, self.jax or {}
        if not (isinstance(torch, Mapping) and isinstance(jax, Mapping)):
            return [self]
        return [
            replace(self, name=f"{self.name}[{key}]", torch=torch.get(key), jax=jax.get(key))
            for key in {**torch, **jax}
        ]
