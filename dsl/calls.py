"""Calling an op from a spec. Its signature says where a bare name is a word or a function."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np

import graphad.ops  # noqa: F401  (registers them)
from graphad.dsl.names import Word
from graphad.errors import GraphadError, OpError
from graphad.graph import initial, scopes
from graphad.graph.op import Op
from graphad.graph.parameters import Parameter
from graphad.graph.vertex import CUSTOM_OPS, OPS
from graphad.ir.leaves import Data
from graphad.ir.sizes import check_shape

EMPTY = "__empty"  # spells the constants that no list can, such as one of shape (0, 3)


def op_named(name: str, custom_ops: Mapping[str, Op] = CUSTOM_OPS) -> Op | None:
    op = custom_ops.get(name) or OPS.get(name)
    return op if op and op.is_public and name != "input" else None


def constant_function(name: str) -> Callable[..., Any] | None:
    """The functions that make no vertex: the schemes for `init`, and empty constants."""
    if name in initial.SCHEMES:
        return functools.partial(_scheme, name)
    return _empty if name == EMPTY else None


def _scheme(name: str, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return initial.scheme(
            name, *resolve_words(list(args)), **{k: resolve_words(kwargs[k]) for k in kwargs}
        )
    except OpError as error:
        raise error.about("this parameter", scopes.here()) from None


def _empty(*args: Any, **kwargs: Any) -> Data:
    match args:
        case (list(shape), "bool" | "int64" | "float64" as dtype) if not kwargs:
            if all(type(size) is int and size >= 0 for size in shape) and 0 in shape:
                check_shape(tuple(shape))
                return Data(np.zeros(shape, str(dtype)))
    raise GraphadError(f"{EMPTY} takes a shape with a 0 in it, and 'bool', 'int64' or 'float64'")


@functools.lru_cache(maxsize=4096)
def parameter_for(op: Op, key: int | str) -> Parameter | None:
    """The parameter that takes the argument at this position or with this keyword."""
    if isinstance(key, str):
        return op.parameters.get(key)
    for position, parameter in enumerate(op.parameters.values()):
        if position == key or parameter.is_variadic:
            return parameter
    return None


def takes_function(op: Op, key: int | str | None = None) -> bool:
    """Whether this argument, or without a key any argument, is a block or an op."""
    parameters = op.parameters.values() if key is None else [parameter_for(op, key)]
    return any(each and each.kind == "function" for each in parameters)


@functools.cache
def words_of(op: Op, parameter: Parameter) -> Collection[str] | None:
    """The option words that a parameter takes, or None if it takes any."""
    if parameter.kind == "function":
        return None
    if op.name == "param" and parameter.name not in ("dtype", "constraint"):
        takes_init = parameter.name == "init" or parameter.is_variadic
        return [*initial.NUMBERS, *initial.SCHEMES] if takes_init else ()
    words: list[str] = []
    hints = [parameter.hint]
    while hints:
        hint = hints.pop()
        if hint is str:
            return None
        (words if typing.get_origin(hint) is Literal else hints).extend(typing.get_args(hint))
    return words


def is_word(op: Op | None, key: int | str, name: str) -> bool:
    """Whether `name`, as this argument of `op`, means itself even if a vertex is called so."""
    parameter = parameter_for(op, key) if op else None
    if op is None or parameter is None or (parameter.kind == "function" and name == "none"):
        return False
    words = words_of(op, parameter)
    return words is None or name in words


def resolve_words(value: Any, words: Collection[str] | None = ()) -> Any:
    """Turns each `Word` among `words` (None: any) into text. Any other is an unknown name."""
    if type(value) in (list, tuple):
        return type(value)(resolve_words(item, words) for item in value)
    if not isinstance(value, Word):
        return value
    if words is not None and value not in words:
        raise value.unknown(words)
    return str(value)


def call_op(
    op: Op,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    function_for: Callable[[Word], Callable[..., Any]],
) -> Any:
    def prepared(key: int | str, value: Any) -> Any:
        if not isinstance(value, Word | list | tuple):
            return value
        parameter = parameter_for(op, key)
        if parameter is None or (parameter.is_variadic and takes_function(op)):
            return value  # a form passes it on to its function
        if parameter.kind == "function" and isinstance(value, Word):
            return function_for(value)
        return resolve_words(value, words_of(op, parameter))

    if "name" in kwargs:
        raise GraphadError(
            f"{scopes.subject(op.name)} gives {op.name} the unknown argument 'name'",
            "In a spec, a vertex takes its name from its line.",
        )
    return op(
        *[prepared(position, value) for position, value in enumerate(args)],
        **{key: prepared(key, value) for key, value in kwargs.items()},
    )
