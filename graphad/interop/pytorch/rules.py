"""ATen's ops on arrays. A rule takes the first arguments of its op, in the schema's order."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphad.errors import GraphadError
from graphad.graph.vertex import OPS, Vertex
from graphad.ops.numpy_api import as_array, ops

Rule = Callable[..., Any]
_FAR = 2**62  # a slice up to here goes to the end


def called(rule: Rule, arguments: Mapping[str, Any], extra: Mapping[str, Any]) -> Any:
    """A keyword-only parameter of the rule gets the argument of its name."""
    own = inspect.signature(rule).parameters.values()
    known = {**arguments, **extra}
    keywords = {x.name: known[x.name] for x in own if x.kind is x.KEYWORD_ONLY and x.name in known}
    count = sum(x.kind is x.POSITIONAL_OR_KEYWORD for x in own)
    skipped = {*keywords, "dtype", "layout", "device", "pin_memory", "memory_format"}
    return rule(*[x for key, x in arguments.items() if key not in skipped][:count], **keywords)


def kind_of(dtype: Any) -> str:
    kinds = {
        "float": dtype.is_floating_point,
        "complex": dtype.is_complex,
        "bool": dtype is torch.bool,
    }
    return next((kind for kind, is_so in kinds.items() if is_so), "int")


def as_declared(value: Any, like: Any) -> Any:
    """In the kind of dtype that PyTorch gives, which also makes every cast an identity."""
    if isinstance(like, list | tuple):
        return [as_declared(*pair) for pair in zip(value, like, strict=False)]
    if not isinstance(like, torch.Tensor):
        return value
    if kind_of(like.dtype) == "int" and as_array(value).dtype.kind == "f":
        value = ops.where(ops.isfinite(value), value, 0)  # modules cast first, and then discard
    vertex = as_array(value, kind_of(like.dtype))
    fits = len(vertex.shape) == like.ndim and all(
        a == b for a, b in zip(shape(vertex), like.shape, strict=True) if type(a) is type(b)
    )
    if not fits:
        raise GraphadError(f"would have the shape {vertex.shape}, not {tuple(like.shape)}")
    return vertex


def shape(x: Vertex) -> list[Any]:
    return list(x.type.shape)


def require(condition: Any, what: str) -> None:
    if not condition:
        raise GraphadError(what)


def _elementwise(op: Any) -> Rule:
    """PyTorch lets a column meet a row, which graphad wants spelt out."""

    def rule(*args: Any) -> Any:
        most = max(len(x.shape) if isinstance(x, Vertex) else 0 for x in args)
        return op(
            *(
                x[None] if most == 2 and isinstance(x, Vertex) and len(x.shape) == 1 else x
                for x in args
            )
        )

    return rule


def _scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int) and factor == 1 else ops.multiply(x, factor)


add, subtract, multiply, where = map(
    _elementwise, map(OPS.get, ["add", "subtract", "multiply", "where"])
)


def _divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    found = _elementwise(ops.floor_divide if rounding_mode == "floor" else ops.divide)(x, y)
    return ops.trunc(found) if rounding_mode == "trunc" else found


def _at(x: Vertex, axis: int, item: Any) -> Vertex:
    return x[(*[slice(None)] * (axis % len(x.shape)), item)]


def _slice(x: Vertex, axis: int, start: Any, end: Any, step: int) -> Vertex:
    end = None if isinstance(end, int) and end >= _FAR else end
    is_whole = end is None and step == 1 and start in (None, 0)
    return x if is_whole else _at(x, axis, slice(start, end, None if step == 1 else step))


def _split(x: Vertex, sizes: Any, axis: int) -> list[Vertex]:
    length = shape(x)[axis]
    if not isinstance(sizes, list):
        require(isinstance(length, int), "along a dynamic axis")
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [
        _at(x, axis, slice(start, start + size)) for start, size in zip(starts, sizes, strict=True)
    ]


def _regrouped(x: Vertex, first: int, last: int, sizes: Sequence[Any] | None = None) -> Any:
    old = shape(x) or [1]
    first, last = first % len(old), last % len(old) + 1
    return ops.reshape(x, [*old[:first], *(sizes or [math.prod(old[first:last])]), *old[last:]])


def _squeeze(x: Vertex, *, dim: Any = None) -> Any:
    axes = range(len(x.shape)) if dim is None else dim if isinstance(dim, list) else [dim]
    return ops.squeeze(x, [axis for axis in axes if shape(x)[axis] == 1]) if x.shape else x


def _expand(x: Vertex, sizes: Sequence[Any]) -> Any:
    old = [1] * (len(sizes) - len(x.shape)) + shape(x)
    return ops.broadcast_to(
        x, [had if size == -1 else size for size, had in zip(sizes, old, strict=True)]
    )


def _reduction(op: Any) -> Rule:
    def rule(x: Vertex, *, dim: Any = None, keepdim: bool = False) -> Any:
        return op(x, None if dim == [] or not x.shape else dim, keepdims=keepdim)

    return rule


def _moment(op: Any) -> Rule:
    def rule(
        x: Vertex,
        *,
        dim: Any = None,
        keepdim: bool = False,
        unbiased: bool = True,
        correction: Any = None,
    ) -> Any:
        return op(
            x,
            None if dim == [] else dim,
            int(unbiased) if correction is None else correction,
            keepdim,
        )

    return rule


def _extreme(name: str) -> Rule:
    def rule(x: Vertex, *, other: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
        if dim is None:
            return OPS[name](x) if other is None else _elementwise(OPS[f"{name}imum"])(x, other)
        # Along an axis, the whole gradient goes to the first of equal elements.
        places = OPS[f"arg{name}"](x, dim, True)
        found = ops.take_along_axis(x, places, dim), places
        return found if keepdim else [ops.squeeze(each, dim) for each in found]

    return rule


def _norm(x: Vertex, *, ord: Any = 2, p: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    order = next((x for x in (p, ord) if x is not None), 2)
    require(order > 0, f"of the order {order}")
    axes = list(range(len(x.shape))) if dim in (None, []) else dim
    if order == 2:
        return ops.norm(x, None, axes, keepdim)
    return (
        ops.max(abs(x), axes, keepdim)
        if order == math.inf
        else ops.sum(abs(x) ** order, axes, keepdim) ** (1 / order)
    )


def _clamp(x: Vertex, low: Any = None, high: Any = None) -> Any:
    """At a bound, the gradient passes."""
    x = x if low is None else where(_elementwise(ops.less)(x, low), low, x)
    return x if high is None else where(_elementwise(ops.greater)(x, high), high, x)


def _gather(x: Vertex, axis: int, indices: Vertex) -> Any:
    pairs = enumerate(zip(shape(indices), shape(x), strict=True))
    part = x[tuple(slice(None if i == axis % len(x.shape) or a == b else a) for i, (a, b) in pairs)]
    return ops.take_along_axis(part, indices, axis)


def _positions(x: Vertex) -> Any:
    return ops.reshape(ops.arange(math.prod(shape(x))), shape(x))


def _written(x: Vertex, places: Vertex, values: Any, op: Any) -> Any:
    values = ops.ravel(ops.broadcast_to(values, shape(places)))
    return ops.reshape(op(ops.ravel(x), ops.ravel(places), values), shape(x))


def _index(x: Vertex, indices: Sequence[Any]) -> Vertex:
    return x[tuple(slice(None) if each is None else each for each in indices)]


def _index_put(x: Vertex, indices: Sequence[Any], values: Vertex, accumulate: bool) -> Any:
    if len(indices) == 1 and indices[0].dtype == bool and not (values.shape or accumulate):
        return where(indices[0][(..., *[None] * (len(x.shape) - len(indices[0].shape)))], values, x)
    return _written(
        x, _index(_positions(x), indices), values, ops.scatter_add if accumulate else ops.scatter
    )


def _scatter(op: Any) -> Rule:
    def rule(x: Vertex, axis: int, indices: Vertex, values: Any, *, reduce: Any = None) -> Any:
        require(reduce is None, "with reduce")
        if isinstance(values, Vertex) and values.shape != indices.shape:
            values = values[tuple(map(slice, shape(indices)))]
        return _written(x, _gather(_positions(x), axis, indices), values, op)

    return rule


def _pad(x: Vertex, widths: Sequence[Any], *, mode: str = "constant", value: Any = None) -> Any:
    pairs = [[0, 0]] * (len(x.shape) - len(widths) // 2) + [
        list(widths[i : i + 2]) for i in range(0, len(widths), 2)
    ][::-1]
    for axis, pair in enumerate(pairs):
        start, end = (-n if isinstance(n, int) and n < 0 else 0 for n in pair)
        x, pairs[axis] = _slice(x, axis, start, -end or None, 1), [pair[0] + start, pair[1] + end]
    if mode == "constant":
        return ops.pad(x, pairs, constant_values=value or 0)
    return ops.pad(x, pairs, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def _repeat(x: Vertex, repeats: Any, *, dim: Any = None) -> Any:
    return ops.repeat_elements(x, repeats, dim)


def _sort(x: Vertex, *, dim: int = -1, descending: bool = False) -> list[Any]:
    places = ops.argsort(-x if descending else x, dim)
    return [ops.take_along_axis(x, places, dim), places]


def _unfold(x: Vertex, axis: int, size: int, step: int) -> Any:
    starts = ops.arange((shape(x)[axis] - size) // step + 1) * step
    windows = ops.take(x, starts[:, None] + ops.arange(size), axis)
    return ops.moveaxis(windows, axis % len(x.shape) + 1, -1)


def _meshgrid(xs: Sequence[Vertex], *, indexing: str = "ij") -> list[Any]:
    require(indexing == "ij", "with xy indexing")
    sizes = [shape(x)[0] for x in xs]
    columns = (x[(slice(None), *[None] * (len(xs) - 1 - i))] for i, x in enumerate(xs))
    return [ops.broadcast_to(x, sizes) for x in columns]


def _diff(x: Vertex, n: int, axis: int, before: Any, after: Any) -> Any:
    return ops.diff(
        ops.concat([each for each in (before, x, after) if each is not None], axis), n, axis
    )


def _arange(*, end: Any, start: Any = 0, step: Any = 1) -> Any:
    return ops.arange(start, end, step)


def _on_booleans(name: str) -> Rule:
    def rule(x: Any, y: Any) -> Any:
        require(x.dtype == bool, "on integers")
        return _elementwise(OPS[name])(x, y)

    return rule


def _same(x: Any) -> Any:
    return x


def _aliases(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_UNARY = (
    "abs sign floor ceil trunc square sqrt exp exp2 expm1 log log2 log10 log1p reciprocal sin cos"
)
_UNARY += " tan sinh cosh tanh erf erfc erfinv digamma sigmoid relu relu6 selu silu mish hardswish"
_UNARY += " hardsigmoid log_sigmoid isnan isinf isfinite zeros_like ones_like real imag angle sinc"
_RENAMED = {
    "neg": "negative",
    "lgamma": "gammaln",
    "detach": "stop_gradient",
    "special_expit": "sigmoid",
}
_RENAMED |= {f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_RENAMED |= {
    "linalg_det": "det",
    "linalg_inv": "inv",
    "inverse": "inv",
    "empty_like": "zeros_like",
    "zero": "zeros_like",
}
_BINARY = {
    "mul": "multiply",
    "pow": "power",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "atan2": "arctan2",
}
_BINARY |= {"le": "less_equal", "gt": "greater", "ge": "greater_equal", "true_divide": "divide"}
_BINARY |= {
    x: x for x in ("maximum", "minimum", "remainder", "floor_divide", "hypot", "logaddexp", "xlogy")
}


def _unary(op: Any) -> Rule:
    return lambda x: op(x)


def _binary(op: Any) -> Rule:
    return lambda x, y: op(x, y)


RULES: dict[str, Rule] = {
    **{name: _unary(OPS[_RENAMED.get(name, name)]) for name in [*_UNARY.split(), *_RENAMED]},
    **{name: _binary(_elementwise(OPS[op])) for name, op in _BINARY.items()},
    **{
        f"{kind}{x}": _on_booleans(f"logical_{x}")
        for x in ("and", "or", "xor")
        for kind in ("", "bitwise_")
    },
    **{
        f"logical_{x}": _binary(
            lambda a, b, x=x: _on_booleans(f"logical_{x}")(a.astype(bool), b.astype(bool))
        )
        for x in ("and", "or", "xor")
    },
    **{
        x: _reduction(OPS[x])
        for x in ("sum", "mean", "prod", "any", "all", "argmax", "argmin", "logsumexp")
    },
    **{
        x: _binary(OPS[x])
        for x in (
            "dot",
            "outer",
            "softmax",
            "log_softmax",
            "cumsum",
            "cumprod",
            "flip",
            "tril",
            "triu",
            "tile",
            "stack",
            "one_hot",
        )
    },
    **_aliases(
        "clone contiguous alias to to_copy type_as lift_fresh_copy resolve_conj positive", _same
    ),
    **_aliases("matmul mm bmm mv", _binary(ops.matmul)),
    **_aliases("view reshape unsafe_view", _binary(ops.reshape)),
    **_aliases("view_as reshape_as", lambda x, like: ops.reshape(x, shape(like))),
    **_aliases("expand broadcast_to", _expand),
    **_aliases(
        "cat concat concatenate",
        lambda xs, axis: ops.concat([x for x in xs if x.shape != (0,)], axis),
    ),
    **_aliases("transpose swapaxes swapdims", lambda x, a, b: ops.swapaxes(x, a, b)),
    **_aliases("movedim moveaxis", lambda x, a, b: ops.moveaxis(x, a, b)),
    **_aliases("split split_with_sizes unsafe_split", _split),
    **_aliases("pad constant_pad_nd", _pad),
    **_aliases("norm linalg_vector_norm", _norm),
    **_aliases("clamp clip", _clamp),
    **_aliases("zeros empty", lambda sizes: ops.zeros(sizes)),
    **_aliases("new_zeros new_empty", lambda _, sizes: ops.zeros(sizes)),
    **_aliases("fill full_like copy", lambda x, value: ops.broadcast_to(value, shape(x))),
    **_aliases("t numpy_T", lambda x: ops.transpose(x)),
    "add": lambda x, y, *, alpha=1: add(x, _scaled(y, alpha)),
    "sub": lambda x, y, *, alpha=1: subtract(x, _scaled(y, alpha)),
    "rsub": lambda x, y, *, alpha=1: subtract(y, _scaled(x, alpha)),
    "div": _divide,
    "addcmul": lambda x, a, b, *, value=1: add(x, _scaled(multiply(a, b), value)),
    "lerp": lambda a, b, share: add(a, multiply(subtract(b, a), share)),
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "round": lambda x, *, decimals=0: ops.round(x, decimals),
    "bitwise_not": lambda x: ~x,
    "logical_not": lambda x: ~x.astype(bool),
    "clamp_min": lambda x, low: _clamp(x, low),
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "where": lambda condition, x, y: where(condition, x, y),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "amax": _reduction(ops.max),
    "amin": _reduction(ops.min),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": _moment(ops.var),
    "std": _moment(ops.std),
    "sort": _sort,
    "argsort": lambda x, *, dim=-1, descending=False: _sort(x, dim=dim, descending=descending)[1],
    "topk": lambda x, k, axis, largest: (
        list(ops.topk(x, k, axis))
        if largest
        else [_slice(each, axis, 0, k, 1) for each in _sort(x, dim=axis)]
    ),
    "diff": _diff,
    "unfold": _unfold,
    "meshgrid": _meshgrid,
    "diag": _binary(ops.diag),
    "nan_to_num": lambda x, nan, high, low: ops.nan_to_num(x, nan or 0, high, low),
    "cdist": lambda a, b, p: _norm(a[..., None, :] - b[..., None, :, :], p=p, dim=[-1]),
    "baddbmm": lambda x, a, b, *, beta=1, alpha=1: add(_scaled(x, beta), _scaled(a @ b, alpha)),
    "einsum": lambda subscripts, operands: ops.einsum(subscripts, *operands),
    "linalg_solve": lambda a, b: ops.solve(a, b),
    "sym_size": lambda x, axis: shape(x)[axis],
    "sym_numel": lambda x: functools.reduce(operator.mul, shape(x), 1),
    "permute": _binary(ops.transpose),
    "mT": lambda x: ops.swapaxes(x, -1, -2),
    "flatten": lambda x, first, last: _regrouped(x, first, last),
    "unflatten": lambda x, axis, sizes: _regrouped(x, axis, axis, sizes),
    "squeeze": _squeeze,
    "unsqueeze": _binary(ops.expand_dims),
    "expand_as": lambda x, like: ops.broadcast_to(x, shape(like)),
    "broadcast_tensors": lambda xs: [
        ops.broadcast_to(x, shape(functools.reduce(add, xs))) for x in xs
    ],
    "repeat": _binary(ops.tile),
    "repeat_interleave": _repeat,
    "roll": lambda x, shifts, axes: functools.reduce(
        lambda y, pair: ops.roll(y, *pair), zip(shifts, axes or [None], strict=True), x
    ),
    "diagonal": lambda x, offset, a, b: ops.diagonal(x, offset, a, b),
    "slice": _slice,
    "narrow": lambda x, axis, start, length: _slice(x, axis, start, start + length or None, 1),
    "select": _at,
    "chunk": lambda x, count, axis: _split(x, -(-shape(x)[axis] // count), axis),
    "unbind": lambda x, axis: [ops.squeeze(each, axis) for each in _split(x, 1, axis)],
    "index": _index,
    "index_select": lambda x, axis, indices: ops.take(x, ops.ravel(indices), axis),
    "index_put": _index_put,
    "index_add": lambda x, axis, indices, values, *, alpha=1: ops.scatter_add(
        x, indices, _scaled(values, alpha), axis
    ),
    "gather": _gather,
    "scatter": _scatter(ops.scatter),
    "scatter_add": _scatter(ops.scatter_add),
    "arange": _arange,
    "linspace": lambda start, end, count: ops.linspace(start, end, count),
    "eye": lambda n, *, m=None: ops.eye(n, m),
    "ones": lambda sizes: ops.ones(sizes),
    "new_ones": lambda _, sizes: ops.ones(sizes),
    "full": _binary(ops.full),
    "new_full": lambda _, sizes, value: ops.full(sizes, value),
    "scalar_tensor": _same,
    "rand": lambda sizes: ops.random_uniform(sizes),
    "randn": lambda sizes: ops.random_normal(sizes),
    "rand_like": lambda x: ops.random_uniform(shape(x)),
    "randn_like": lambda x: ops.random_normal(shape(x)),
}
