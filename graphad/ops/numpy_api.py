"""NumPy's functions, ufuncs and methods on vertices, as the ops that mean the same."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph import scopes
from graphad.graph.vertex import NUMPY, OPS, Vertex


class _Ops:
    def __getattr__(self, name: str) -> Any:
        return OPS[name]


ops = _Ops()


def as_array(x: Any, dtype: Any = None, **_: Any) -> Vertex:
    """Also of nested lists that hold vertices."""
    vertex: Vertex = (
        x
        if isinstance(x, Vertex) and not x.type.parts
        else ops.identity(list(x) if isinstance(x, tuple | Vertex) else x)
    )
    kind = vertex.dtype.kind if dtype is None else np.dtype(dtype).kind
    names = {"f": "float", "i": "int", "u": "int", "b": "bool", "c": "complex"}
    return vertex if kind == vertex.dtype.kind else ops.cast(vertex, names[kind])


def _at_least(ndim: int, x: Any) -> Any:
    x = as_array(x)
    return x[(None,) * (ndim - len(x.shape))] if len(x.shape) < ndim else x


def _hstack(arrays: Sequence[Any]) -> Any:
    parts = [_at_least(1, x) for x in arrays]
    return ops.concat(parts, min(len(parts[0].shape) - 1, 1))


def _column(x: Any) -> Any:
    x = _at_least(1, x)
    return x[:, None] if len(x.shape) == 1 else x


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    shape = list((a := as_array(a)).shape)
    shape[axis] = 1
    parts = [as_array(x) for x in (prepend, a, append) if x is not None]
    return ops.diff(
        ops.concat([x if x.shape else ops.broadcast_to(x, shape) for x in parts], axis), n, axis
    )


def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return ops.mean(a, axis)
    a, weights = as_array(a), as_array(weights)
    if weights.shape != a.shape:
        a, axis = ops.moveaxis(a, axis, -1), -1
    return ops.sum(a * weights, axis) / ops.sum(weights, axis)


def _kron(a: Any, b: Any) -> Any:
    shape = [m * n for m, n in zip(np.shape(a), np.shape(b), strict=True)]
    return ops.reshape(ops.einsum("i,j->ij" if len(shape) == 1 else "ij,kl->ikjl", a, b), shape)


def _cholesky(a: Any, upper: bool = False) -> Any:
    return ops.swapaxes(ops.cholesky(a), -1, -2) if upper else ops.cholesky(a)


def _matrix_power(a: Any, n: int) -> Any:
    a = as_array(a) if n >= 0 else ops.inv(a)
    return functools.reduce(ops.matmul, [a] * abs(n), ops.eye(a.shape[-1]))


def _over_all(op: str) -> Callable[..., Any]:
    return lambda x, axis=None: OPS[op](
        x, list(range(np.ndim(as_array(x)))) if axis is None else axis
    )


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    if b is None:
        return ops.logsumexp(a, axis, keepdims)
    peak = ops.stop_gradient(ops.max(a, axis, True))
    return ops.log(ops.sum(ops.exp(ops.subtract(a, peak)) * b, axis, keepdims)) + ops.max(
        peak, axis, keepdims
    )


# Each takes the arguments of its namesake.
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["array", "asarray", "asanyarray", "ascontiguousarray", "copy", "astype"], as_array
    ),
    "atleast_1d": functools.partial(_at_least, 1),
    "atleast_2d": functools.partial(_at_least, 2),
    "shape": lambda a: as_array(a).shape,
    "ndim": lambda a: len(as_array(a).shape),
    "size": lambda a, axis=None: math.prod(np.shape(a)) if axis is None else np.shape(a)[axis],
    "where": lambda *args: ops.where(*args),
    "dot": lambda a, b: (
        ops.dot(a, b) if np.ndim(as_array(a)) and np.ndim(as_array(b)) else ops.multiply(a, b)
    ),
    "inner": lambda a, b: ops.dot(a, b if np.ndim(b) < 2 else ops.swapaxes(b, -1, -2)),
    "vdot": lambda a, b: ops.sum(ops.conj(ops.ravel(a)) * ops.ravel(b)),
    "vecdot": lambda a, b, axis=-1: ops.sum(ops.conj(a) * b, axis),
    "einsum": lambda subscripts, *operands, optimize=False: ops.einsum(subscripts, *operands),
    "concatenate": lambda arrays, axis=0: ops.concat(
        [ops.ravel(x) if axis is None else x for x in arrays], axis or 0
    ),
    "stack": lambda arrays, axis=0: ops.stack(list(arrays), axis),
    "hstack": _hstack,
    "vstack": lambda arrays: ops.concat([_at_least(2, x) for x in arrays]),
    "column_stack": lambda arrays: ops.concat(list(map(_column, arrays)), 1),
    "append": lambda arr, values, axis=None: _RULES["concatenate"]([arr, values], axis),
    "reshape": lambda a, shape: ops.reshape(a, shape),
    "clip": lambda a, a_min=None, a_max=None, **ends: ops.clip(
        a, **{"min": a_min, "max": a_max, **ends}
    ),
    "zeros_like": lambda a, dtype=None: as_array(ops.zeros_like(a), dtype),
    "ones_like": lambda a, dtype=None: as_array(ops.ones_like(a), dtype),
    "diff": _diff,
    "average": _average,
    "kron": _kron,
    "cholesky": _cholesky,
    "matrix_power": _matrix_power,
    "matrix_transpose": lambda x: ops.swapaxes(x, -1, -2),
    "positive": as_array,
    "fmod": lambda x, y: x - ops.trunc(ops.divide(x, y)) * y,
    "copysign": lambda x, y: ops.where(ops.less(y, 0), -1, 1) * ops.abs(x),
    "heaviside": lambda x, y: ops.where(ops.equal(x, 0), y, ops.cast(ops.greater(x, 0), "float")),
    "exprel": lambda x: ops.where(ops.abs(x) < 1e-5, 1 + x / 2 + x * x / 6, ops.expm1(x) / x),
    "entr": lambda x: ops.where(x < 0, -math.inf, -ops.xlogy(x, x)),
    "rel_entr": lambda x, y: ops.xlogy(x, x) - ops.xlogy(x, y),
    "gamma": lambda x: ops.exp(ops.gammaln(x)) * ops.where((x < 0) & (x % 2 > 1), -1, 1),
    "i0": lambda x: ops.i0e(x) * ops.exp(ops.abs(x)),
    "i1": lambda x: ops.i1e(x) * ops.exp(ops.abs(x)),
    "softmax": _over_all("softmax"),
    "log_softmax": _over_all("log_softmax"),
    "logsumexp": _logsumexp,
}
_SCIPY: dict[str, Callable[..., Any]] = {
    "cholesky": lambda a, lower=False, **_: _cholesky(a, not lower),
    "cho_factor": lambda a, lower=False, **_: (_cholesky(a, not lower), lower),
    "cho_solve": lambda c, b, **_: ops.cho_solve(c[0], b, c[1]),
}
_OTHER_NAMES = {
    **{
        "amax": "max",
        "amin": "min",
        "around": "round",
        "rint": "round",
        "repeat": "repeat_elements",
    },
    **{
        "conjugate": "conj",
        "fabs": "abs",
        "float_power": "power",
        "pow": "power",
        "psi": "digamma",
    },
    **{"radians": "deg2rad", "degrees": "rad2deg", "lgamma": "gammaln", "log_expit": "log_sigmoid"},
    **{"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"},
    **{f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
# Ops whose namesakes in these libraries mean something else.
_FALSE_FRIENDS = {
    "huber",
    "kl_div",
    "identity",
    "root",
    "odeint",
    "jacobian",
    "hessian",
    "upsample",
}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logaddexp": "logsumexp", "logical_and": "all", "logical_or": "any"}
_METHODS = (
    "all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot max "
    "mean min prod ravel repeat round squeeze std sum swapaxes take trace var"
)
_IDLE = ("dtype", "out", "check_finite")  # which change no value
_USUAL = {"assume_a": ("gen", "sym", "pos"), "ord": ("fro",)}


def rule_for(function: Any) -> Callable[..., Any] | None:
    """What stands for a function of NumPy, SciPy or `math`."""
    name, home = function.__name__, getattr(function, "__module__", None) or ""
    if rule := (home.startswith("scipy") and _SCIPY.get(name)) or _RULES.get(name):
        return rule
    op = OPS.get(_OTHER_NAMES.get(name, name))
    if not (op and op.is_public) or name in _FALSE_FRIENDS:
        return None
    if isinstance(function, np.ufunc) or home == "math":
        return op

    def by_name(*args: Any, **kwargs: Any) -> Vertex:
        """Optional arguments go by name, since an op lacks some, such as `out`."""
        signature = inspect.signature(function)
        given, own = signature.bind(*args, **kwargs).arguments, signature.parameters
        required = [x for key, x in given.items() if own[key].default is own[key].empty]
        options = {key: x for key, x in given.items() if own[key].default is not own[key].empty}
        options |= required.pop() if isinstance(required[-1], dict) else {}
        idle = [key for key in _IDLE if options.get(key) in (None, True, False, float, np.float64)]
        idle += [key for key, words in _USUAL.items() if options.get(key) in words]
        return op(*required, **{key: x for key, x in options.items() if key not in idle})

    return by_name


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if (rule := rule_for(function)) is None:
        raise _lack(function.__name__)
    try:
        return meant_to_broadcast(rule(*args, **kwargs))
    except TypeError as error:
        cause = str(error).rpartition("() ")[2]
        raise GraphadError(f"{function.__name__} of a vertex {cause}", "", scopes.here()) from None


def meant_to_broadcast(x: Any) -> Any:
    """In NumPy, a column and a row make all pairs without a complaint."""
    is_column = isinstance(x, Vertex) and x.type.shape[1:] == (1,) and not x.type.made_axis
    return x[:, 0, None] if is_column else x


def _lack(name: str) -> GraphadError:
    hint = "Write it from other functions, or wrap it with ga.external."
    return GraphadError(f"graphad has no op for {name}", hint, scopes.here())


def _ufunc(ufunc: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, out = ufunc.__name__, kwargs.pop("out", None)
    if out and out[0] is not args[0]:  # which is how `array += vertex` arrives
        raise GraphadError(
            f"{name} cannot write a vertex into an array", "Use its result.", scopes.here()
        )
    if method == "outer":
        first = as_array(args[0])[(..., *[None] * np.ndim(as_array(args[1])))]
        return call(ufunc, [first, args[1]], kwargs)
    if method == "reduce" and name in _REDUCTIONS:
        return OPS[_REDUCTIONS[name]](args[0], kwargs.get("axis", 0), kwargs.get("keepdims", False))
    if method == "accumulate" and name in ("add", "multiply"):
        return OPS[f"cum{_REDUCTIONS[name]}"](args[0], kwargs.get("axis", 0))
    if method != "__call__":
        raise _lack(f"{name}.{method}")
    return call(ufunc, args, kwargs)


def _attribute(x: Vertex, name: str) -> Any:
    def listed(sizes: Sequence[Any]) -> Any:
        return sizes[0] if len(sizes) == 1 else sizes or None

    if x.type.parts:
        return None
    if name in _METHODS.split():
        return lambda *args, **kwargs: call(getattr(np, name), [x, *args], kwargs)
    others: dict[str, Callable[[], Any]] = {
        **{
            key: functools.partial(call, getattr(np, key), [x], {})
            for key in ("ndim", "size", "real", "imag")
        },
        "T": lambda: np.transpose(x),
        "mT": lambda: np.swapaxes(x, -1, -2),
        "flatten": lambda: x.ravel,
        "item": lambda: lambda: ops.reshape(x, []),
        "reshape": lambda: lambda *shape: call(np.reshape, [x, listed(shape)], {}),
        "transpose": lambda: lambda *axes: np.transpose(x, listed(axes)),
    }
    return others[name]() if name in others else None


NUMPY.update(function=call, ufunc=_ufunc, attribute=_attribute)
