"""ATen's layers and losses. `modes` is an op's switch in evaluation and in training."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphad.graph.vertex import OPS, Vertex
from graphad.interop.pytorch.rules import Rule, add, require, shape
from graphad.ops.numpy_api import ops

Modes = tuple[Any, Any]
_REDUCTIONS = "none", "mean", "sum"


def _or(x: Any, otherwise: Any) -> Any:
    return otherwise if x is None else x


def _one_or_all(values: Any) -> Any:
    return values[0] if isinstance(values, list) and len(set(values)) == 1 else values


def _linear(x: Vertex, weight: Vertex, bias: Any) -> Any:
    return ops.dense(x, shape(weight)[0], _or(bias, False), weight)


def _addmm(x: Vertex, a: Vertex, b: Vertex, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if beta == alpha == 1 and shape(x) == shape(b)[1:]:
        return _linear(a, ops.transpose(b), x)
    return add(beta * x, alpha * (a @ b))


def _conv(
    x: Vertex, weight: Vertex, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    sliding = map(_one_or_all, (shape(weight)[2:], stride, padding, dilation))
    return OPS[f"conv{len(weight.shape) - 2}d"](
        x, shape(weight)[0], *sliding, groups, _or(bias, False), weight
    )


def _conv_transpose(
    x: Vertex,
    weight: Vertex,
    bias: Any,
    stride: Any,
    padding: Any,
    extra: Any,
    groups: int,
    dilation: Any,
) -> Any:
    sliding = map(_one_or_all, (shape(weight)[2:], stride, padding, dilation))
    op = OPS[f"conv_transpose{len(weight.shape) - 2}d"]
    return op(
        x, shape(weight)[1] * groups, *sliding, groups, _or(bias, False), _one_or_all(extra), weight
    )


def _margins(x: Vertex, window: Sequence[Any], ceil_mode: bool) -> list[list[int]]:
    """What makes room for the last windows, which `ceil_mode` lets hang over."""
    count = len(x.shape) - 2
    kernel, stride, padding = (each * (count // len(each)) for each in window)
    require(
        not ceil_mode or all(isinstance(n, int) for n in shape(x)[2:]),
        "with ceil_mode on a dynamic axis",
    )
    extras = []
    for n, k, s, p in zip(shape(x)[2:], kernel, stride, padding, strict=True):
        last = min(-(-(n + 2 * p - k) // s), (n + p - 1) // s) * s if ceil_mode else 0
        extras.append([p, max(last + k - n - p, p) if ceil_mode else p])
    return [[0, 0], [0, 0], *extras]


def _max_pool(
    x: Vertex, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Any:
    require(set(dilation) == {1}, "with a dilation")
    op, window = OPS[f"max_pool{len(x.shape) - 2}d"], (kernel, stride or kernel, padding)
    if not ceil_mode:
        return op(x, *map(_one_or_all, window))
    return op(
        ops.pad(x, _margins(x, window, True), constant_values=-math.inf),
        *map(_one_or_all, window[:2]),
    )


def _avg_pool(
    x: Vertex,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
    *,
    divisor_override: Any = None,
) -> Any:
    require(not divisor_override, "with divisor_override")
    op, window = OPS[f"avg_pool{len(x.shape) - 2}d"], (kernel, stride or kernel, padding)
    if not ceil_mode and (counts_padding or not any(padding)):
        return op(x, *map(_one_or_all, window))
    margins, ones = _margins(x, window, ceil_mode), ops.ones([1, 1, *shape(x)[2:]])
    counted = [[before * counts_padding] * 2 for before, _ in margins]
    rest = [[a - c, b - c] for (a, b), (c, _) in zip(margins, counted, strict=True)]
    padded = ops.pad(x, margins), ops.pad(ops.pad(ones, counted, constant_values=1), rest)
    sums, counts = (op(each, *map(_one_or_all, window[:2])) for each in padded)
    return sums / counts


def _adaptive(op: Any) -> Rule:
    def rule(x: Vertex, sizes: Sequence[int]) -> Any:
        axes = list(range(len(x.shape) - len(sizes), len(x.shape)))
        if set(sizes) == {1} and op is ops.mean:
            return op(x, axes, True)
        for axis, size in reversed(list(zip(axes, sizes, strict=True))):
            n, rows = shape(x)[axis], ops.moveaxis(x, axis, 0)
            parts = [rows[i * n // size : -(-(i + 1) * n // size)] for i in range(size)]
            x = ops.stack([op(part, 0) for part in parts], axis)
        return x

    return rule


def _first_largest(x: Vertex, axis: int) -> Any:
    return ops.take_along_axis(x, ops.argmax(x, axis, True), axis)[0]


def _upsample(mode: str) -> Rule:
    def rule(
        x: Vertex, size: Any, *, scale_factors: Any = None, align_corners: bool = False
    ) -> Any:
        if size is not None:
            return ops.upsample(x, mode=mode, size=size, align_corners=align_corners)
        require(all(each == int(each) for each in scale_factors), "by a factor that is not whole")
        return ops.upsample(
            x, _one_or_all(list(map(int, scale_factors))), mode, align_corners=align_corners
        )

    return rule


def _pixel_shuffle(x: Vertex, r: int) -> Any:
    n, c, h, w = shape(x)
    parts = ops.transpose(ops.reshape(x, [n, c // r**2, r, r, h, w]), [0, 1, 4, 2, 5, 3])
    return ops.reshape(parts, [n, c // r**2, h * r, w * r])


def _by_channel(values: Any, x: Vertex) -> Any:
    return values[(slice(None), *[None] * (len(x.shape) - 2))]


def _affine(y: Vertex, weight: Any, bias: Any) -> Any:
    y = y if weight is None else y * _by_channel(weight, y)
    return y if bias is None else y + _by_channel(bias, y)


def _batch_norm(
    x: Vertex,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    _: bool,
    momentum: float,
    eps: float,
    *,
    modes: Modes,
) -> Any:
    if modes == (False, True):
        return ops.batchnorm(
            x, momentum, eps, _or(weight, ops.ones(shape(mean))), _or(bias, False), mean, variance
        )
    if modes[0]:
        axes = [0, *range(2, len(x.shape))]
        mean, variance = ops.mean(x, axes), ops.var(x, axes)
    return _affine(
        (x - _by_channel(mean, x)) / _by_channel(ops.sqrt(variance + eps), x), weight, bias
    )


def _over_last(op: Any, x: Vertex, sizes: Sequence[int], eps: Any, weight: Any, *bias: Any) -> Any:
    weight = _or(weight, ops.ones(sizes))
    if len(sizes) == 1:
        return op(x, eps, weight, *(_or(each, False) for each in bias))
    flat = ops.reshape(x, [*shape(x)[: -len(sizes)], math.prod(sizes)])
    rest = (False if each is None else ops.ravel(each) for each in bias)
    return ops.reshape(op(flat, eps, ops.ravel(weight), *rest), shape(x))


def _group_norm(x: Vertex, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    return ops.groupnorm(x, groups, eps, _or(weight, ops.ones(shape(x)[1:2])), _or(bias, False))


def _instance_norm(x: Vertex, weight: Any, bias: Any, *, running_mean: Any, eps: float) -> Any:
    require(running_mean is None, "with running statistics")
    return _group_norm(x, shape(x)[1], weight, bias, eps)


def _weight_norm(v: Vertex, g: Vertex, axis: int) -> Any:
    return v * (g / ops.norm(v, None, [i for i in range(len(v.shape)) if i != axis], True))


def _normalized(x: Vertex, axis: int, eps: float) -> Any:
    return x / ops.maximum(ops.norm(x, None, axis, True), eps)


def _embedding(weight: Vertex, ids: Vertex, padding: int, scales: bool) -> Any:
    require(not scales, "with scale_grad_by_freq")
    rows = ops.embedding(ids, *shape(weight), weight)
    return (
        rows
        if padding < 0
        else ops.where((ids == padding)[..., None], ops.stop_gradient(rows), rows)
    )


def _dropout(x: Vertex, rate: float, *, modes: Modes) -> Any:
    if modes[0] and rate:  # in evaluation too
        return ops.where(ops.random_uniform(shape(x)) < rate, 0, x / (1 - rate))
    return ops.dropout(x, rate) if modes[1] and rate else x


def _feature_dropout(x: Vertex, rate: float, *, modes: Modes) -> Any:
    ones = ops.ones(shape(x)[:2] + [1] * (len(x.shape) - 2))
    return x * _dropout(ones, rate, modes=modes)


def _attention(
    q: Vertex, k: Vertex, v: Vertex, mask: Any, _: float, causal: bool, *, scale: Any, modes: Modes
) -> Any:
    require(len(q.shape) in (3, 4), "without a batch, or with several")
    require(not modes[0], "with dropout in evaluation")
    options = {"causal": causal, "scale": scale, "dropout": modes[1]}
    if mask is not None:
        mask = mask[None] if len(q.shape) == 4 and len(mask.shape) == 3 else mask
        options["mask" if mask.dtype == bool else "bias"] = mask
    if len(q.shape) == 3:
        return ops.attention(q, k, v, **options)
    (batch, heads, time, _), shared = shape(q), shape(k)[1]
    joined = (
        ops.reshape(ops.swapaxes(x, 1, 2), [batch, shape(x)[2], shape(x)[1] * shape(x)[3]])
        for x in (q, k, v)
    )
    mixed = ops.attention(*joined, heads, kv_heads=None if shared == heads else shared, **options)
    return ops.swapaxes(ops.reshape(mixed, [batch, time, heads, shape(v)[3]]), 1, 2)


def _cell(
    op: Any, x: Vertex, states: Sequence[Vertex], weights: Sequence[Any], reverse: bool = False
) -> list[Any]:
    biases = [_or(each, ops.zeros(shape(weights[0])[:1])) for each in [*weights, None, None][2:4]]
    starts = dict(zip(("h0", "c0"), states, strict=False))
    return list(
        op(x, shape(weights[1])[1], reverse, *weights[:2], *biases, **starts, return_state=True)
    )


def _plain(activation: Any) -> Any:
    """`nn.RNN`, with the arguments of `gru`."""

    def op(x: Vertex, _: int, reverse: bool, *weights: Vertex, h0: Vertex, **__: Any) -> Any:
        def turned(y: Vertex) -> Vertex:
            return y[:, ::-1] if reverse else y

        def step(h: Vertex, given: Vertex) -> Any:
            return activation(given + _linear(h, weights[1], weights[3]))

        given = ops.swapaxes(turned(_linear(x, weights[0], weights[2])), 0, 1)
        states = ops.scan(step, h0, over=given)
        return turned(ops.swapaxes(states, 0, 1)), states[-1]

    return op


def _recurrent(op: Any) -> Rule:
    def rule(
        x: Vertex,
        *,
        hx: Any,
        params: Any,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        bidirectional: bool,
        modes: Modes,
        batch_first: Any = None,
    ) -> Any:
        require(batch_first is not None, "on packed sequences")
        starts, ways, count = (
            hx if isinstance(hx, list) else [hx],
            1 + bidirectional,
            2 + 2 * has_biases,
        )
        require(len(params) == num_layers * ways * count, "with proj_size")
        x, ends = x if batch_first else ops.swapaxes(x, 0, 1), []
        for layer in range(num_layers):
            x, both = _dropout(x, dropout, modes=modes) if layer else x, []
            for i in range(layer * ways, (layer + 1) * ways):
                y, *last = _cell(
                    op, x, [each[i] for each in starts], params[i * count :][:count], bool(i % ways)
                )
                both.append(y)
                ends.append(last)
            x = ops.concat(both, 2) if bidirectional else both[0]
        return [
            x if batch_first else ops.swapaxes(x, 0, 1),
            *(ops.stack(list(each)) for each in zip(*ends, strict=True)),
        ]

    return rule


def _cross_entropy(
    x: Vertex, target: Vertex, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Any:
    ignore_index = None if target.dtype.kind == "f" else ignored
    return ops.cross_entropy(
        x, target, weight, smoothing, ignore_index, min(len(x.shape) - 1, 1), _REDUCTIONS[reduction]
    )


def _reduced(terms: Vertex, reduction: int) -> Any:
    return OPS[_REDUCTIONS[reduction]](terms) if reduction else terms


def _nll(x: Vertex, target: Vertex, weight: Any, reduction: int, ignored: int) -> Any:
    labels, counts = ops.where(target == ignored, 0, target), ops.cast(target != ignored, "float")
    counts = counts if weight is None else counts * weight[labels]
    terms = -ops.take_along_axis(x, ops.expand_dims(labels, 1), 1)[:, 0] * counts
    return ops.sum(terms) / ops.sum(counts) if reduction == 1 else _reduced(terms, reduction)


def _bce(x: Vertex, target: Vertex, weight: Any, reduction: int) -> Any:
    yes, no = (ops.log(ops.maximum(each, math.exp(-87))) for each in (x, 1 - x))
    return _reduced(-(target * yes + (1 - target) * no) * _or(weight, 1), reduction)


def _elu(x: Vertex, alpha: float, scale: float, inner: float) -> Any:
    require(scale == inner == 1, "with a scale")
    return ops.elu(x, alpha)


def _glu(x: Vertex, axis: int) -> Any:
    value, gate = ops.split(x, 2, axis)
    return value * ops.sigmoid(gate)


RULES: dict[str, Rule] = {
    **{f"conv{n}d": _conv for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": _conv_transpose for n in (1, 2)},
    **{f"max_pool{n}d": _max_pool for n in (1, 2)},
    **{f"avg_pool{n}d": _avg_pool for n in (1, 2)},
    **{f"adaptive_avg_pool{n}d": _adaptive(ops.mean) for n in (1, 2, 3)},
    **{
        f"adaptive_max_pool{n}d": lambda x, sizes: [_adaptive(_first_largest)(x, sizes)]
        for n in (1, 2, 3)
    },
    **{f"upsample_nearest{n}d": _upsample("nearest") for n in (1, 2, 3)},
    **{f"upsample_{x}": _upsample("bilinear") for x in ("linear1d", "bilinear2d", "trilinear3d")},
    **dict.fromkeys(["nll_loss", "nll_loss_nd"], _nll),
    "linear": _linear,
    "addmm": _addmm,
    "embedding": _embedding,
    "dropout": _dropout,
    "feature_dropout": _feature_dropout,
    "pixel_shuffle": _pixel_shuffle,
    "batch_norm": _batch_norm,
    "layer_norm": lambda x, sizes, weight, bias, eps: _over_last(
        ops.layernorm, x, sizes, eps, weight, bias
    ),
    "rms_norm": lambda x, sizes, weight, eps: _over_last(ops.rmsnorm, x, sizes, eps, weight),
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "weight_norm": _weight_norm,
    "cosine_similarity": lambda a, b, axis, eps: ops.sum(
        _normalized(a, axis, eps) * _normalized(b, axis, eps), axis
    ),
    "scaled_dot_product_attention": _attention,
    "lstm": _recurrent(ops.lstm),
    "gru": _recurrent(ops.gru),
    "rnn_tanh": _recurrent(_plain(ops.tanh)),
    "rnn_relu": _recurrent(_plain(ops.relu)),
    "kl_div": lambda x, y, reduction, *, log_target: ops.kl_div(
        x, ops.exp(y) if log_target else y, _REDUCTIONS[reduction]
    ),
    "lstm_cell": lambda x, hx, a, b, c, d: _cell(ops.lstm, x[:, None], hx, [a, b, c, d])[1:],
    "gru_cell": lambda x, hx, a, b, c, d: _cell(ops.gru, x[:, None], [hx], [a, b, c, d])[1],
    "gelu": lambda x, *, approximate="none": ops.gelu(x, "tanh" if approximate == "tanh" else None),
    "leaky_relu": lambda x, slope: ops.leaky_relu(x, slope),
    "elu": _elu,
    "glu": _glu,
    "prelu": lambda x, slope: ops.where(x > 0, x, x * _by_channel(slope, x)),
    "hardtanh": lambda x, low, high: ops.clip(x, low, high),
    "softplus": lambda x, beta: ops.softplus(x) if beta == 1 else ops.softplus(beta * x) / beta,
    "cross_entropy_loss": _cross_entropy,
    "mse_loss": lambda x, y, reduction: ops.mse(x, y, reduction=_REDUCTIONS[reduction]),
    "l1_loss": lambda x, y, reduction: ops.mae(x, y, reduction=_REDUCTIONS[reduction]),
    "huber_loss": lambda x, y, reduction, delta: ops.huber(
        x, y, delta, reduction=_REDUCTIONS[reduction]
    ),
    "smooth_l1_loss": lambda x, y, reduction, beta: (
        ops.huber(x, y, beta, reduction=_REDUCTIONS[reduction]) / beta
    ),
    "binary_cross_entropy": _bce,
    "binary_cross_entropy_with_logits": lambda x, y, weight, pos_weight, reduction: (
        ops.bce_with_logits(x, y, weight, pos_weight, _REDUCTIONS[reduction])
    ),
}
