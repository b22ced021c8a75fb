"""Descriptions as built-in values: the basis of versions, and what crosses the entry point.

Fields at their defaults are left out, so a new optional field changes no existing version.
"""

import dataclasses
import hashlib
import json
from typing import Any

from . import layers
from .case import Case
from .chain import Chain
from .custom import Custom
from .inputs import Data, Input
from .workload import Workload

_TYPES = vars(layers) | {kind.__name__: kind for kind in (Case, Chain, Custom, Data, Input)}


def to_plain(value: Any) -> Any:
    if type(value) is tuple:  # an optax transformation is a named one, and must stay so
        return tuple(map(to_plain, value))
    if callable(value) or not dataclasses.is_dataclass(value):
        return value
    return {"type": type(value).__name__} | {
        field.name: to_plain(getattr(value, field.name))
        for field in dataclasses.fields(value)
        if getattr(value, field.name) != field.default
    }


def from_plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(from_plain, value))
    if not isinstance(value, dict) or "type" not in value:
        return value
    fields = {key: from_plain(item) for key, item in value.items() if key != "type"}
    if value["type"] == "Workload":
        model, inputs, keywords = (
            fields.pop("model"),
            fields.pop("inputs"),
            fields.pop("keywords", ()),
        )
        return Workload(model, *inputs, **fields, **dict(keywords))
    if value["type"] not in _TYPES:
        raise LookupError(f"this commit has no layer called {value['type']}")
    return _TYPES[value["type"]](**fields)


def version(workload: Workload, method: str) -> str:
    """Changes with a workload's definition or the timing method, and with nothing else."""
    plain = to_plain(workload)
    if isinstance(workload.model, Custom):
        plain["model"] = [workload.model.name, workload.model.version]
    return digest(plain, method)


def digest(description: Any, method: str) -> str:
    """Functions are left out, since their code is what is being measured."""
    text = json.dumps([description, method], sort_keys=True, default=lambda function: None)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
