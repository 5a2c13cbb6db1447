"""Attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphad.errors import OpError
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.op import op_with
from graphad.graph.site import site
from graphad.ir.autodiff import pull_back, push_forward
from graphad.ir.dtypes import BOOL, FLOAT
from graphad.ir.leaves import full, placeholder_like, zeros_like
from graphad.ir.node import JVP, Node, current, stamped
from graphad.ir.primitives import views
from graphad.ir.primitives.composite import Composite
from graphad.ir.primitives.marks import results_of
from graphad.ir.primitives.pointwise import as_float, cast, promote, sqrt, where
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.random import bernoulli
from graphad.ir.sizes import Dim, Shape, is_below, may_equal, typical
from graphad.ir.transforms.custom_rules import custom_transpose
from graphad.ops.checks import at_least, laid_out
from graphad.ops.indexing import coordinates
from graphad.ops.reductions import normalized_exp

# Blocks pay only if the queries fill a vector, and fit the cache only if a head is narrow.
_LEAST_QUERIES, _MOST_HEAD_BYTES = 8, 1024


@op_with(has_modes=True, is_random=True)
def attention(
    q: Node,
    k: Node,
    v: Node,
    heads: int = 1,
    causal: bool = False,
    mask: Node | None = None,
    bias: Node | None = None,
    dropout: float = 0.0,
    scale: float | None = None,
    kv_heads: int | None = None,
) -> Node:
    """Scaled dot-product attention on `[batch, time, width]`.

    True in `mask` means attend, and `bias` is added to the scores. Each broadcasts to
    `[batch, query, key]`, or with four axes to `[batch, heads, query, key]`. With `causal`, query
    `i` sees the keys up to `i`. A query that may attend to nothing gives zeros. In training,
    `dropout` is applied to the weights. `scale` is by default 1 over the root of a head's width.
    With `kv_heads`, `k` and `v` have only so many heads, and neighbouring heads of `q` share one.
    """
    kv_heads = heads if kv_heads is None else kv_heads
    at_least(1, heads=heads, kv_heads=kv_heads)
    if heads % kv_heads:
        raise OpError(f"cannot share kv_heads={kv_heads} evenly among {heads} heads")
    if not 0 <= dropout < 1:
        raise OpError(f"has dropout={dropout}, which must be at least 0 and below 1")
    for x in (q, k, v):
        laid_out(x, "batch, time, width", "attention")
    fits = q.shape[0] == k.shape[0] and q.shape[2] * kv_heads == k.shape[2] * heads
    if not fits or k.shape[:2] != v.shape[:2]:
        raise OpError(
            f"gives attention q {q.shape}, k {k.shape} and v {v.shape}",
            "All need the same batch, q and k the same width for each head, and k and v the same "
            "time.",
        )
    q, k, v, *biases = promote([q, k, v, *([bias] if bias else [])], FLOAT)
    q, k, v = map(_split_heads, (q, k, v), (heads, kv_heads, kv_heads))
    scores = (*q.shape[:3], k.shape[2])
    extras = {"mask": _for_scores(mask, scores, "mask")} if mask else {}
    extras |= {"bias": _for_scores(biases[0], scores, "bias")} if bias else {}
    extras |= {"key": site().random_key()} if dropout and site().training else {}
    if scale is None and isinstance(q.shape[3], int):
        scale = max(q.shape[3], 1) ** -0.5
    elif scale is None:
        q, scale = q / sqrt(cast(as_float(q.shape[3]), dtype=q.dtype)), 1
    options: dict[str, Any] = {
        "causal": causal,
        "scale": float(scale),
        "rate": dropout,
        "extras": tuple(extras),
    }
    mixed = (attend.apply if _suits_blocks(q, k, v) else _attend)(
        q, k, v, *extras.values(), **options
    )[0]
    return views.reshape(views.move_axis(mixed, 1, 2), shape=(*scores[::2], heads * v.shape[3]))


def _split_heads(x: Node, heads: int) -> Node:
    share: Dim = x.shape[2] // heads
    if not may_equal(share * heads, x.shape[2]):
        raise OpError(f"cannot share a width of {x.shape[2]} among {heads} heads")
    return views.move_axis(views.reshape(x, shape=(*x.shape[:2], heads, share)), 2, 1)


def _for_scores(x: Node, scores: Shape, name: str) -> Node:
    shape = (x.shape[0], 1, *x.shape[1:]) if x.ndim == 3 else x.shape
    if (name == "mask" and x.dtype is not BOOL) or views.common_shape([shape, scores]) != scores:
        raise OpError(
            f"gives attention a {x.dtype} {name} of shape {x.shape}",
            f"It takes {'booleans' if name == 'mask' else 'numbers'} that broadcast to "
            f"{(scores[0], *scores[2:])}. For a {name} [batch, key], write {name}[:, none, :].",
        )
    return views.broadcast(views.reshape(x, shape=shape), scores)


def _suits_blocks(q: Node, k: Node, v: Node) -> bool:
    widths = (x.shape[3] * x.dtype.itemsize for x in (q, v))
    is_narrow = all(isinstance(width, int) and width <= _MOST_HEAD_BYTES for width in widths)
    is_empty = 0 in (*q.shape, *k.shape, *v.shape)
    return is_narrow and not is_empty and not is_below(typical(q.shape[2]), _LEAST_QUERIES)


def _attend(
    q: Node,
    k: Node,
    v: Node,
    *others: Node,
    causal: bool,
    scale: float,
    rate: float,
    extras: tuple[str, ...],
) -> list[Node]:
    """On `[batch, heads, time, width]`. The second result is what only a kernel keeps."""
    given, (batch, heads, queries, _) = dict(zip(extras, others, strict=True)), q.shape

    def by_head(x: Node, shared: Node) -> Node:
        if shared.shape[1] == heads:
            return contract(x, shared, batch=2, inner=1)
        grouped = views.reshape(
            x, shape=(*shared.shape[:2], heads // shared.shape[1], *x.shape[2:])
        )
        product = contract(grouped, shared, batch=2, inner=1)
        return views.reshape(product, shape=(*x.shape[:3], shared.shape[3]))

    scores = by_head(q, views.move_axis(k, 3, 2)) * scale
    if "bias" in given:
        scores = scores + given["bias"]
    if causal:
        query, key = coordinates(scores.shape[2:])
        scores = where(key <= query, scores, -math.inf)
    if "mask" in given:
        scores = where(given["mask"], scores, -math.inf)
    weights = normalized_exp(scores, (3,))
    if "key" in given:
        weights = where(bernoulli(given["key"], weights.shape, rate), 0, weights * (1 / (1 - rate)))
    return [
        by_head(weights, v),
        full(value=math.nan, shape=(batch, heads, queries, 2), dtype=q.dtype),
    ]


attend = Composite(_attend, "attend")


@Composite
def attend_backward(*args: Node, **options: Any) -> list[Node]:
    """The cotangents of q, k and v, from the arguments of `attend`, its results and a cotangent."""
    *given, _, _, cotangent = args
    seeds = {x: placeholder_like(x) for x in given[:3]}
    with stamped(phase="partial"):
        (tangent,) = push_forward(_attend(*given, **options)[:1], seeds)
    found = pull_back([(tangent, cotangent)], list(seeds.values()))
    return [share or zeros_like(x) for share, x in zip(found, seeds, strict=True)]


@JVP.register(attend)
def _(node: Node, tangents: Sequence[Node | None]) -> Sequence[Node | None]:
    """The gradient of a bias is as large as the scores, so only the expansion gives it."""
    options = dict(node.attrs)
    fallback = options.pop("fallback")
    if not current().is_reversing or any(tangents[3:]):
        found: Sequence[Node | None] = fallback.jvp(node.args, tangents)
        return found

    def transpose(ct: Node, _: Sequence[bool], *args: Node) -> list[Node | None]:
        known = args[1:-3]
        return [*[None] * (1 + len(known)), *attend_backward.apply(*known, ct, **options)]

    results = results_of(node)
    moved = (tangent or zeros_like(x) for tangent, x in zip(tangents, node.args[:3], strict=False))
    return [custom_transpose(results[0], *node.args, *results, *moved, rule=transpose), None]


@channels(attention)
def _attention_channels(use: Use) -> list[Axis]:
    """Heads come and go whole, so the scale of the scores stays."""
    heads = use.free(use["heads"])
    for key in ("mask", "bias"):
        if len(axes := use.lay(key)) == 4 and len(axes[1]) > 1:
            use.pin(heads, reason=f"has a {key} for each head")
    if use["kv_heads"] is not None:
        for key in "qkv":
            use.pin(*use.axes(key), reason="shares keys among heads")
        return list(map(use.fixed, use.vertex.type.shape))
    for key in "qkv":
        batch, time, width = use.axes(key)
        use.pin(batch, time)
        if not len(width):
            use.pin(heads)
        mixed = use.join(width, heads.repeated(len(width) // len(heads) or 1))
    use.follows("heads", heads)
    return [*map(use.fixed, use.vertex.type.shape[:2]), mixed]
