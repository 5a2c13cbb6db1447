"""Dense layers, embeddings and dropout."""

from __future__ import annotations

from graphad.errors import OpError
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.initial import Init, fan_in_uniform
from graphad.graph.op import op, op_with
from graphad.graph.site import parameter, site
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import zeros_like
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather, in_range
from graphad.ir.primitives.pointwise import add, as_float, promote, where
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.random import bernoulli
from graphad.ir.sizes import product, typical
from graphad.ops.checks import at_least, integers, laid_out


def linear(x: Node, weight: Node) -> Node:
    """`x @ transpose(weight)`"""
    x, weight = promote([x, weight], FLOAT)
    if weight.prim is add and (change := weight.args[1]).prim is contract:
        b, a = change.args
        if (
            a.ndim == b.ndim == 2
            and change.attrs["inner"]
            and 4 * typical(a.shape[0]) <= min(map(typical, weight.shape))
        ):
            # A change of low rank: through its middle, no gradient is as large as the weight.
            return linear(x, weight.args[0]) + linear(linear(x, a), b)
    return contract(x, views.permute(weight, [1, 0]), batch=0, inner=1)


@op
def dense(x: Node, units: int, bias: bool | Node = True, weight: Node | None = None) -> Node:
    """A linear layer on the last axis, with `weight [units, in]` and `bias`."""
    laid_out(x, "..., features", "dense")
    at_least(1, units=units)
    init = fan_in_uniform(x.shape[-1])
    y = linear(x, parameter("weight", weight, (units, x.shape[-1]), init))
    return y if bias is False else y + parameter("bias", bias, (units,), init)


@op_with(is_layer=False)
def low_rank(weight: Node, a: Node, b: Node, scale: float = 1.0) -> Node:
    """`weight + scale * (b @ a)`, in the shape of the weight: an adapter, as `ga.edit` adds it."""
    size = weight.shape[:1], (product(weight.shape[1:]),)
    if (a.ndim, b.ndim) != (2, 2) or (b.shape[:1], a.shape[1:]) != size or b.shape[1] != a.shape[0]:
        raise OpError(f"adapts a weight of shape {weight.shape} by {b.shape} @ {a.shape}")
    weight, a, b = promote([weight, a, b], FLOAT)
    return weight + views.reshape(contract(b * scale, a, batch=0, inner=1), shape=weight.shape)


@op
def embedding(ids: Node, count: int, dim: int, weight: Node | None = None) -> Node:
    """The rows of `weight [count, dim]` at the ids, which go from 0 to `count - 1`."""
    at_least(1, count=count, dim=dim)
    table = parameter("weight", weight, (count, dim), Init("normal", (1.0, 0.0)))
    return gather(table, in_range(integers(ids, "its ids"), low=0, end=count, noun="id"))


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
