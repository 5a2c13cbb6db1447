"""Dense layers, embeddings, attention and dropout."""

from __future__ import annotations

import math

from graphad.errors import OpError
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.initial import Init, fan_in_uniform
from graphad.graph.op import op, op_with
from graphad.graph.site import parameter, site
from graphad.ir.dtypes import BOOL, FLOAT
from graphad.ir.leaves import zeros_like
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.composite import Composite
from graphad.ir.primitives.indexing import gather, in_range
from graphad.ir.primitives.pointwise import as_float, cast, promote, sqrt, where
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.random import bernoulli
from graphad.ir.sizes import Dim, Shape, may_equal
from graphad.ops.checks import at_least, integers, laid_out
from graphad.ops.indexing import coordinates
from graphad.ops.reductions import normalized_exp


def linear(x: Node, weight: Node) -> Node:
    """`x @ transpose(weight)`"""
    x, weight = promote([x, weight], FLOAT)
    return contract(x, views.permute(weight, [1, 0]), batch=0, inner=1)


@op
def dense(x: Node, units: int, bias: bool | Node = True, weight: Node | None = None) -> Node:
    """A linear layer on the last axis, with `weight [units, in]` and `bias`."""
    laid_out(x, "..., features", "dense")
    at_least(1, units=units)
    init = fan_in_uniform(x.shape[-1])
    y = linear(x, parameter("weight", weight, (units, x.shape[-1]), init))
    return y if bias is False else y + parameter("bias", bias, (units,), init)


@op
def embedding(ids: Node, count: int, dim: int, weight: Node | None = None) -> Node:
    """The rows of `weight [count, dim]` at the ids, which go from 0 to `count - 1`."""
    at_least(1, count=count, dim=dim)
    table = parameter("weight", weight, (count, dim), Init("normal", (1.0, 0.0)))
    return gather(table, in_range(integers(ids, "its ids"), low=0, end=count, noun="id"))


@op
def attention(
    q: Node, k: Node, v: Node, heads: int = 1, causal: bool = False, mask: Node | None = None
) -> Node:
    """Scaled dot-product attention on `[batch, time, width]`.

    True in `mask` means attend; it broadcasts to `[batch, query, key]`, or with four axes to
    `[batch, heads, query, key]`. A query that may attend to nothing gives zeros.
    """
    at_least(1, heads=heads)
    for x in (q, k, v):
        laid_out(x, "batch, time, width", "attention")
    if q.shape[::2] != k.shape[::2] or k.shape[:2] != v.shape[:2]:
        raise OpError(
            f"gives attention q {q.shape}, k {k.shape} and v {v.shape}",
            "All need the same batch, q and k the same width, and k and v the same time.",
        )
    result_shape = (*q.shape[:2], v.shape[2])
    q, k, v = (_split_heads(x, heads) for x in promote([q, k, v], FLOAT))
    masks = [] if mask is None else [_head_mask(mask, (*q.shape[:3], k.shape[2]))]
    (mixed,) = attend.apply(q, k, v, *masks, causal=causal)
    return views.reshape(views.move_axis(mixed, 1, 2), shape=result_shape)


@Composite
def attend(q: Node, k: Node, v: Node, mask: Node | None = None, *, causal: bool) -> list[Node]:
    """Attention on `[batch, heads, time, width]`."""
    scores = contract(q, views.move_axis(k, 3, 2), batch=2, inner=1)
    scores = scores * (1 / sqrt(cast(as_float(q.shape[3]), dtype=q.dtype)))
    if causal:
        query, key = coordinates(scores.shape[2:])
        scores = where(key <= query, scores, -math.inf)
    if mask is not None:
        scores = where(mask, scores, -math.inf)
    return [contract(normalized_exp(scores, (3,)), v, batch=2, inner=1)]


def _split_heads(x: Node, heads: int) -> Node:
    share: Dim = x.shape[2] // heads
    if not may_equal(share * heads, x.shape[2]):
        raise OpError(f"cannot share a width of {x.shape[2]} among {heads} heads")
    return views.move_axis(views.reshape(x, shape=(*x.shape[:2], heads, share)), 2, 1)


def _head_mask(mask: Node, scores: Shape) -> Node:
    shape = (mask.shape[0], 1, *mask.shape[1:]) if mask.ndim == 3 else mask.shape
    if mask.dtype is not BOOL or views.common_shape([shape, scores]) != scores:
        raise OpError(
            f"gives attention a {mask.dtype} mask of shape {mask.shape}",
            f"It takes booleans that broadcast to {(scores[0], *scores[2:])}. "
            "For a mask [batch, key], write mask[:, none, :].",
        )
    return views.reshape(mask, shape=shape)


@op_with(has_modes=True, is_random=True)
def dropout(x: Node, rate: float = 0.5) -> Node:
    """In training, zeros a share `rate` of the elements and scales up the rest."""
    if not 0 <= rate <= 1:
        raise OpError(f"has a dropout rate of {rate}, which must be from 0 to 1")
    x = as_float(x)
    if not site().training or rate == 0:
        return x
    if rate == 1:
        return zeros_like(x)
    return where(bernoulli(site().random_key(), x.shape, rate), 0, x * (1 / (1 - rate)))


@channels(dense)
def _dense_channels(use: Use) -> list[Axis]:
    *leading, features = use.axes("x")
    units = use.free(use["units"])
    use.sums(features, use.lay("weight", units, features)[1])
    use.lay("bias", units)
    use.follows("units", units)
    return [*(use.join(axis) for axis in leading), units]


@channels(embedding)
def _embedding_channels(use: Use) -> list[Axis]:
    dim = use.lay("weight", use.fixed(use["count"], "indexes it"), use.free(use["dim"]))[1]
    use.follows("dim", dim)
    return [*use.axes("ids"), dim]


@channels(attention)
def _attention_channels(use: Use) -> list[Axis]:
    """Heads come and go whole, so the scale of the scores stays."""
    heads, mask = use.free(use["heads"]), use.lay("mask")
    if len(mask) == 4 and len(mask[1]) > 1:
        use.pin(heads, reason="has a mask for each head")
    for key in "qkv":
        batch, time, width = use.axes(key)
        use.pin(batch, time)
        if not len(width):
            use.pin(heads)
        mixed = use.join(width, heads.repeated(len(width) // len(heads) or 1))
    use.follows("heads", heads)
    return [*map(use.fixed, use.vertex.type.shape[:2]), mixed]
