"""Optimisers as plain data, for specs and checkpoints: a call is `{"name", "arguments"}`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.errors import GraphadError, did_you_mean, listing
from graphad.optim import factories
from graphad.optim.calls import Call, frozen

FACTORIES: dict[str, Callable[..., Call]] = dict(inspect.getmembers(factories, inspect.isfunction))


def to_config(value: Any) -> Any:
    if isinstance(value, Call):
        arguments = {key: to_config(each) for key, each in value.arguments.items()}
        return {"name": value.name, "arguments": arguments}
    value = frozen(value)
    return list(map(to_config, value)) if isinstance(value, tuple) else value


def from_config(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_config, value))
    if not isinstance(value, Mapping):
        return value
    name = str(value.get("name"))
    if name not in FACTORIES:
        raise GraphadError(f"there is no optimiser '{name}'", did_you_mean(name, FACTORIES))
    if not isinstance(given := value.get("arguments", {}), Mapping):
        raise GraphadError(f"the arguments of {name} must be a mapping")
    return FACTORIES[name](**bind(name, [], {key: from_config(given[key]) for key in given}))


def bind(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call by name."""
    signature = inspect.signature(FACTORIES[name])
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        hint = f"Its arguments are {listing(signature.parameters)}."
        raise GraphadError(f"{name} is called wrongly: {error}", hint) from None
    rest = (key for key, each in signature.parameters.items() if each.kind == each.VAR_KEYWORD)
    extra: dict[str, Any] = bound.pop(next(rest, ""), {})
    return bound | extra
