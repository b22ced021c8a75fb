"""Any callable, timed as it stands."""

from collections.abc import Callable
from typing import Any

from ..model.redaction import redacted_name
from ..model.specs import Tree


class Call:
    """A function that `setup` returns: `Call("generate", setup, tokens=16)`.

    `setup` runs in the worker, untimed. It gets the parameters, and `device` if it requires one,
    and returns a callable with no arguments. No grad mode is set and nothing is compiled for it.

    Args:
        fresh: Run `setup` again before every call, for a call that uses up its input.
        version: Change it when old figures should no longer be compared with new ones.
        random: The result varies by nature, so it is never compared.
    """

    def __init__(
        self,
        name: str,
        setup: Callable[..., Callable[[], Any]],
        /,
        *,
        fresh: bool = False,
        version: str | int | None = None,
        random: bool = False,
        **parameters: Any,
    ) -> None:
        require_label("the name", name)
        if not callable(setup):
            raise ValueError(
                f"Call({name!r}) takes a function that returns what to time, "
                f"not a {type(setup).__name__}"
            )
        self.name, self.setup, self.parameters = name, setup, parameters
        self.fresh, self.version, self.random = fresh, version, random

    def __str__(self) -> str:
        return f"{self.name} {self.label}"

    @property
    def label(self) -> str:
        return ", ".join(assignment(*item) for item in self.parameters.items()) or "()"


def assignment(key: str, value: Any) -> str:
    """`key=value`, fit for a case's name, and the same in every process."""
    text = getattr(value, "__name__", None) or str(value)
    if " at 0x" in text or not text.isprintable():
        raise ValueError(f"{key} cannot be shown in a case's name: pass a number or a word for it")
    return f"{key}={redacted_name(text, Tree()).replace('/', '_')}"


def require_label(what: str, text: Any) -> None:
    if not (isinstance(text, str) and text and text.isprintable()) or "/" in text:
        raise ValueError(f"{what} {text!r} must be printable text without '/'")
