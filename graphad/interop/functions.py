"""`ga.function`: a function of NumPy arrays, compiled and differentiated."""

from __future__ import annotations

import functools
import inspect
import pickle
import re
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.values import atoms, mapped
from graphad.graph.vertex import OPS, Vertex
from graphad.interop.rebinding import constant, rebound, settled
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.ops.numpy_api import as_array, meant_to_broadcast
from graphad.system.caches import Cache

Wrt: TypeAlias = int | str | Sequence[int | str]


class _Traced(NamedTuple):
    model: Model
    layout: Any  # the path of the result, or a tuple of them


class _Slot(NamedTuple):
    """Stands for an array among the arguments."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    kind: type  # a Series, say, may mean something else


@dataclass(frozen=True)
class _Fixed:
    """An argument that is a part of the graph. It is traced again when the state differs."""

    value: Any = field(compare=False)
    state: Hashable

    @classmethod
    def of(cls, value: Any) -> _Fixed:
        return cls(value, _state_of(value))


class _Differs(GraphadError):
    pass


class Function:
    """Made by `ga.function`. Each method takes the arguments of the function.

    `wrt` is the position or the name of an argument. For a tuple of them, the result is a tuple.
    """

    def __init__(self, f: Callable[..., Any], backend: str, check: bool) -> None:
        if not callable(f):
            raise GraphadError(f"ga.function needs a function, not {f!r}")
        self._f, self._backend, self._traced = f, backend, Cache[_Traced](32)
        self._check, self._fixes_data = check, False
        try:
            own = inspect.signature(f).parameters.values()
        except ValueError:
            own = inspect.Signature().parameters.values()
        self._names = [x.name for x in own if x.kind <= x.POSITIONAL_OR_KEYWORD]
        functools.update_wrapper(self, f, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The function's result. On vertices, it builds them."""
        if any(isinstance(x, Vertex) for x in (*args, *kwargs.values())):
            return settled(rebound(self._f)(*args, **kwargs))
        (model, layout), data, _ = self._prepared(args, kwargs, ())
        found = model.run(data)
        return mapped(layout, lambda path: found[path][()])

    def value_and_grad(self, /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> tuple[Any, Any]:
        """The result, which must be one number, and its gradient."""
        (model, _), data, paths = self._prepared(args, kwargs, wrt)
        if model.graph.loss is None:
            raise GraphadError(
                "a gradient needs a function that gives one real number", "Use jacobian."
            )
        value, found = model.value_and_grad(data, list(atoms(paths)))
        return value, mapped(paths, lambda path: found[path][()])

    def grad(self, /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> Any:
        """The gradient."""
        return self.value_and_grad(*args, wrt=wrt, **kwargs)[1]

    def jacobian(self, /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> Any:
        """It has the axes of the result, and then those of the argument."""
        (model, layout), data, paths = self._prepared(args, kwargs, wrt)
        blocks = {of: model.jacobian(data, list(atoms(paths)), of=of) for of in atoms(layout)}
        return mapped(layout, lambda of: mapped(paths, lambda path: blocks[of][path][()]))

    def hessian(self, /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> Any:
        """It has the axes of the argument twice."""
        (model, _), data, paths = self._prepared(args, kwargs, wrt)
        if model.graph.loss is None:
            raise GraphadError("a Hessian needs a function that gives one real number")
        found = model.hessian(data, list(atoms(paths)))
        return mapped(paths, lambda a: mapped(paths, lambda b: found[a][b][()]))

    def model(self, /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> Model:
        """A model that needs no data: the arrays are its parameters, of which `wrt` trains."""
        structure, data, paths = self._split(args, kwargs, wrt)

        def declared(slot: _Slot) -> Any:
            array, trains = data[slot.name], slot.name in atoms(paths)
            if array.dtype.kind not in "fc":
                return OPS["identity"](array, name=slot.name)
            return OPS["param"](name=slot.name, value=array, trainable=trains)

        return self._trace(structure, len(args), declared).model

    def __get__(self, instance: Any, _: Any = None) -> Any:
        """As a method, whose arguments are counted after `self`."""
        if instance is None:
            return self
        bound = Function(MethodType(self._f, instance), self._backend, self._check)
        return vars(instance).setdefault(self._f.__name__, bound)

    def _prepared(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], wrt: Wrt
    ) -> tuple[_Traced, dict[str, Array], Any]:
        structure, data, paths = self._split(args, kwargs, wrt)
        owner = _state_of(getattr(self._f, "__self__", None))

        def make() -> _Traced:
            traced = self._trace(structure, len(args), lambda x: OPS["input"].public(*x[:3]))
            if self._check:
                self._compare(traced, data, lambda: self._f(*deepcopy(args), **deepcopy(kwargs)))
                # At a point such as zeros, different functions can agree.
                nearby = {k: _moved(x) for k, x in data.items()}
                on_numpy = functools.partial(self._call, self._f, structure, len(args))
                self._compare(traced, nearby, lambda: on_numpy(lambda x: nearby[x.name].copy()[()]))
            return traced

        try:
            return self._traced.add((structure, len(args), owner), make), data, paths
        except _Differs:
            raise
        except (GraphadError, TypeError):  # it may branch on its data, or pick from it
            if self._fixes_data or len(data) < 2:
                raise
        self._fixes_data = True
        return self._prepared(args, kwargs, wrt)

    def _split(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], wrt: Wrt
    ) -> tuple[Any, dict[str, Array], Any]:
        """What decides the graph, the arrays by the names of its inputs, and those of `wrt`."""
        names = [
            *self._names[: len(args)],
            *(f"arg{i}" for i in range(len(self._names), len(args))),
        ]
        given = dict(zip(names, args, strict=True)) | dict(kwargs)

        def name_of(key: Any) -> str:
            order = list(given)
            name = order[key] if isinstance(key, int) and -len(order) <= key < len(order) else key
            if not isinstance(name, str) or name not in given:
                raise GraphadError(f"wrt={key!r} is none of the arguments {order}")
            return name

        paths = mapped(tuple(wrt) if isinstance(wrt, list) else wrt, name_of)
        data, moving = dict[str, Array](), set(atoms(paths))
        varying = (moving or set(list(given)[:1])) if self._fixes_data else given
        structure = tuple(
            (k, _structure(x, k, k in moving, data) if k in varying else _Fixed.of(x))
            for k, x in given.items()
        )
        return structure, data, paths

    @staticmethod
    def _call(
        f: Callable[..., Any], structure: Any, count: int, fill: Callable[[_Slot], Any]
    ) -> Any:
        values = [(name, _filled(each, fill)) for name, each in structure]
        return f(*(value for _, value in values[:count]), **dict(values[count:]))

    def _trace(self, structure: Any, count: int, declare: Callable[[_Slot], Vertex]) -> _Traced:
        declared: dict[_Slot, Vertex] = {}
        result = settled(
            self._call(
                rebound(self._f),
                structure,
                count,
                lambda x: meant_to_broadcast(declared.setdefault(x, declare(x))),
            )
        )
        stem = "result" + "_" * any(slot.name.startswith("result") for slot in declared)
        is_tuple = isinstance(result, tuple) or (
            isinstance(result, Vertex) and bool(result.type.parts)
        )
        layout = tuple(f"{stem}_{i}" for i in range(len(result))) if is_tuple else stem
        parts = result if is_tuple else [result]
        outputs = [as_array(x).named(path) for x, path in zip(parts, atoms(layout), strict=True)]
        is_loss = not is_tuple and outputs[0].dtype.kind == "f" and set(outputs[0].shape) <= {1}
        floats = {slot.dtype for slot in declared if slot.shape and slot.dtype[0] in "fc"}
        dtype = "float32" if floats and floats <= {"float32", "complex64"} else "float64"
        graph = Graph(
            outputs, outputs[0] if is_loss else None, vertices=declared.values(), dtype=dtype
        )
        return _Traced(Model(graph, backend=self._backend), layout)

    @staticmethod
    def _compare(traced: _Traced, data: Mapping[str, Array], on_numpy: Callable[[], Any]) -> None:
        """A change in place, say, reaches other names for an array, but not those for a vertex."""
        try:
            with warnings.catch_warnings(action="ignore"):
                found, expected = Model(traced.model.graph, backend="numpy").run(data), on_numpy()
                pairs = zip(
                    found.values(),
                    expected if isinstance(traced.layout, tuple) else [expected],
                    strict=True,
                )
                slack = np.finfo(traced.model.graph.dtype).eps ** 0.4
                is_same = all(
                    np.allclose(x, y, slack, slack * np.abs(np.nan_to_num(y)).max(initial=1), True)
                    for x, y in pairs
                )
        except Exception:  # it may be written with graphad's ops, or fail at this point
            return
        if not is_same:
            raise _Differs(
                "this function gives another result in NumPy than in graphad",
                "Give it plain arrays. It must not draw random numbers, or change an array in "
                "place that has another name: write `x = x + 1` for `x += 1`. If it is only "
                "sensitive to rounding, give ga.function check=False.",
            )


class _Items(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...]
    values: tuple[Any, ...]


def _structure(value: Any, name: str, moves: bool, data: dict[str, Array]) -> Any:
    """Floats and arrays become inputs. Integers, masks and all else are a part of the graph."""
    if type(value) in (dict, tuple) and not moves:
        items = dict(value if isinstance(value, dict) else enumerate(value))
        names = (re.sub(r"\W", "_", f"{name}_{key}_{len(data)}") for key in items)
        return _Items(
            type(value),
            tuple(items),
            tuple(
                _structure(x, k, False, data) for x, k in zip(items.values(), names, strict=True)
            ),
        )
    is_array = moves or isinstance(value, float | complex | list) or hasattr(value, "__array__")
    if not is_array or (isinstance(value, np.integer | np.bool_) and not moves):
        return _Fixed.of(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise GraphadError(f"the argument '{name}' is no array of numbers")
    if array.dtype.kind == "b" and not moves:  # so that it can pick elements
        return _Fixed.of(array)
    kind = (
        array.dtype.name
        if array.dtype.name in ("float32", "complex64", "complex128")
        else "int64"
        if array.dtype.kind in "iu" and not moves
        else "float64"
    )
    data[name] = np.asarray(array, kind)
    return _Slot(name, array.shape, kind, type(value))


def _filled(structure: Any, fill: Callable[[_Slot], Any]) -> Any:
    if isinstance(structure, _Slot):
        return fill(structure)
    if isinstance(structure, _Items):
        values = [_filled(each, fill) for each in structure.values]
        return (
            dict(zip(structure.keys, values, strict=True))
            if structure.kind is dict
            else tuple(values)
        )
    return constant(structure.value)


def _state_of(value: Any) -> Any:
    """What changes with an object's attributes, or else the object itself."""
    if callable(value) or value is None:
        return value
    try:
        return pickle.dumps(value)
    except Exception:  # each kind of object has its own error
        return id(value), str(getattr(value, "__dict__", ""))


def _moved(array: Array) -> Array:
    if array.dtype.kind not in "fc":
        return array
    share = np.random.default_rng(0).uniform(0.01, 0.1, array.shape)
    return np.asarray(np.where(array == 0, share, array * (1 - share)), array.dtype)


def function(f: Callable[..., Any], *, backend: str = "auto", check: bool = True) -> Function:
    """Compiles a function that is written in NumPy, and gives its derivatives.

    It is traced once for each set of shapes, and of arguments that are neither floats nor arrays.
    What it reads from around it is taken as it is then. With `check`, it then also runs once
    in NumPy, and another result is an error.
    """
    return Function(f, backend, check)
