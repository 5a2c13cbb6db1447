"""A copy of a function that can run on vertices where NumPy's protocols do not reach.

`np.asarray`, `np.array` of a list, `math.exp` and most of SciPy never ask their arguments what to
do. So in the copy, and in the copies of its helpers, the names of those libraries mean stand-ins.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from graphad.graph.vertex import OPS, Vertex
from graphad.interop.distributions import Distribution
from graphad.ops import numpy_api

_LIBRARIES = ("numpy", "scipy", "math")
_MAKERS = {f"{x}{like}" for x in ("zeros", "ones", "empty", "full") for like in ("", "_like")}
_MAKERS |= {"eye", "identity"}
_MOST_ASSIGNED = 100_000  # elements of an array that takes vertices one by one


def rebound(function: Any, made: dict[Any, Any] | None = None) -> Any:
    made = {} if made is None else made
    if isinstance(function, functools.partial):
        return functools.partial(rebound(function.func, made), *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return MethodType(rebound(function.__func__, made), function.__self__)
    if not isinstance(function, FunctionType):
        return function
    if function in made:
        return made[function]
    codes = list(_codes(function.__code__))
    assigns = any(
        x.opname in ("STORE_SUBSCR", "STORE_SLICE")
        for code in codes
        for x in dis.get_instructions(code)
    )

    def stand_in(value: Any) -> Any:
        if isinstance(value, FunctionType) and _package(value) == _package(function):
            return rebound(value, made)
        return _stand_in(value, assigns)

    names, cells = {**_BUILTINS, **function.__globals__}, list(function.__closure__ or ())
    own = [CellType() for _ in cells]
    made[function] = copy = FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, tuple(own)
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    names |= {
        name: stand_in(names[name]) for code in codes for name in code.co_names if name in names
    }
    for new, old in zip(own, cells, strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            new.cell_contents = stand_in(old.cell_contents)
    return copy


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _codes(inner)


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def constant(value: Any) -> Any:
    return value.view(_Constant) if type(value) is np.ndarray else value


def _stand_in(value: Any, assigns: bool) -> Any:
    if type(value) is np.ndarray or value is np.r_:
        return _Joiner() if value is np.r_ else constant(value)
    if _package(value) == "scipy" and hasattr(value, "logcdf"):
        return Distribution(value)
    is_routine = callable(value) and hasattr(value, "__name__") and not isinstance(value, type)
    is_ours = (is_routine or isinstance(value, ModuleType)) and _package(value) in _LIBRARIES
    return _Library(value, assigns) if is_ours or isinstance(value, np.ufunc) else value


def _has_vertex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_vertex, value))
    return isinstance(value, Vertex)


class _Library:
    """A module or a function. With `assigns`, new arrays can take vertices as their elements."""

    def __init__(self, target: Any, assigns: bool) -> None:
        self._target, self._assigns = target, assigns

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._target, name), self._assigns)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        target, args = self._target, tuple(map(settled, args))
        if self._assigns and target.__name__ in _MAKERS:
            shaped = (np.zeros(x.shape, x.dtype) if isinstance(x, Vertex) else x for x in args[:1])
            if not _has_vertex(args[1:]):
                array = target(*shaped, *args[1:], **kwargs)
                is_small = array.dtype.kind == "f" and array.size <= _MOST_ASSIGNED
                return array.astype(object).view(_Elements) if is_small else array
        if _has_vertex([args, *kwargs.values()]) and numpy_api.rule_for(target):
            return numpy_api.call(target, args, kwargs)
        return constant(target(*args, **kwargs))


class _Joiner:
    def __getitem__(self, parts: Any) -> Any:
        return (
            np.hstack(list(map(numpy_api.as_array, parts))) if _has_vertex(parts) else np.r_[parts]
        )


class _Constant(np.ndarray[Any, Any]):
    """An array of numbers whose `dot` and whose index can be vertices."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def __getitem__(self, index: Any) -> Any:
        return numpy_api.as_array(self)[index] if _has_vertex(index) else super().__getitem__(index)

    def __array_wrap__(self, array: Any, context: Any = None, is_scalar: bool = False) -> Any:
        return array[()] if is_scalar else array.view(_Constant)


class _Elements(_Constant):
    """An array whose elements are numbers or vertices, so that it can be filled in place."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value := settled(value), Vertex) and value.shape:
            whole, value = value, np.empty(value.shape, object)
            for place in np.ndindex(value.shape):
                value[place] = whole[place]
        elif isinstance(value, Vertex) and isinstance(super().__getitem__(index), np.ndarray):
            single, value = value, np.empty((), object)
            value[()] = single
        super().__setitem__(index, value)

    def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        result = getattr(ufunc, method)(*map(settled, args), **kwargs)
        if not out:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*map(settled, args), **kwargs)


def settled(value: Any) -> Any:
    """With a vertex or an array of numbers in place of each array that could be filled."""
    if type(value) in (list, tuple):
        return type(value)(map(settled, value))
    if not isinstance(value, _Elements):
        return value
    plain = value.view(np.ndarray)
    return numpy_api.as_array(plain.tolist()) if _has_vertex([*plain.flat]) else plain.astype(float)


class _LikeFloat(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, float)


class _Float(metaclass=_LikeFloat):
    dtype = np.dtype(float)

    def __new__(cls, x: Any = 0.0) -> Any:
        return x.astype(float).item() if isinstance(x, Vertex) else float(x)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        args = tuple(list(x) if isinstance(x, Iterator) else x for x in args)
        if kwargs or not _has_vertex(args):
            return getattr(builtins, name)(*args, **kwargs)
        return OPS[name](list(args) if args[1:] else args[0], 0)

    return extreme


_BUILTINS = {"float": _Float, "max": _extreme("max"), "min": _extreme("min")}
