"""The cross-entropy of a wide last layer, a block of rows at a time.

The loss is one number, so each block can give its share of the gradient at once. Neither all the
logits nor all their gradients are ever held, and nothing is computed twice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphad.ir.autodiff import pull_back, push_forward
from graphad.ir.leaves import full_like, placeholder, placeholder_like, zeros_like
from graphad.ir.node import Node, add_terms, current, substitute, typical_size
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import custom_jvp
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import product, typical

_LEAST_LOGITS = 1 << 24
_LEAST_ROWS, _BLOCK = 512, 1 << 22  # each block passes once more over the weight's gradient


def summed_in_blocks(logits: Node, labels: Node, loss: Callable[[Node, Node], Node]) -> Node | None:
    """`loss(logits, labels)`, a sum over rows in which a label of -1 adds nothing.

    None unless the logits are many, and come straight from a matrix product and a bias.
    """
    if not current().works_in_blocks or typical_size(logits) < _LEAST_LOGITS:
        return None
    scores, *added = logits.args if logits.prim is p.add else [logits]
    if scores.prim is not contract or scores.attrs["batch"] or scores.args[1].ndim != 2:
        return None
    biases = [x.args[0] for x in added if x.args and x.args[0].shape == logits.shape[-1:]]
    if scores.attrs["inner"] != 1 or added != [views.broadcast(x, logits.shape) for x in biases]:
        return None
    (x, matrix), rows = scores.args, product(labels.shape)
    most = max(_LEAST_ROWS, _BLOCK // typical(logits.shape[-1]))
    if typical(rows) <= most:
        return None
    count = (rows + most - 1) // most
    size = (rows + count - 1) // count

    def in_blocks(array: Node, fill: int) -> Node:
        rest = array.shape[labels.ndim :]
        flat = views.reshape(array, shape=(rows, *rest))
        flat = views.pad(flat, [(0, count * size - rows), *[(0, 0)] * len(rest)], fill)
        return views.reshape(flat, shape=(count, size, *rest))

    # The gradient is summed in the layout of the weight, which is mostly read transposed.
    weight = matrix.args[0] if matrix.prim is views.view else matrix
    shared = {placeholder_like(each): each for each in (weight, *biases)}
    block, own = placeholder((size, x.shape[-1]), x.dtype), placeholder((size,), labels.dtype)
    first, *rest = shared
    part = contract(block, substitute([matrix], {weight: first})[0], batch=0, inner=1)
    value = loss(sum(rest, part), own)
    seeds = {each: placeholder_like(each) for each in (*shared, block)}
    (tangent,) = push_forward([value], seeds)
    slopes: Any = pull_back([(tangent, full_like(value, 1))], list(seeds.values()))
    *terms, by_row = substitute([value, *slopes], shared)
    sums = [placeholder_like(each) for each in terms]
    found, *gradients, by_rows = loop(
        {each: zeros_like(each) for each in sums},
        {block: in_blocks(x, 0), own: in_blocks(labels, -1)},
        [*map(p.add, sums, terms), by_row],
        count,
    )
    by_rows = views.narrow(views.reshape(by_rows, shape=(count * size, x.shape[-1])), 0, 0, rows)
    gradients.append(views.reshape(by_rows, shape=x.shape))
    return custom_jvp(found, *shared.values(), x, *gradients, rule=_along_gradients)


def _along_gradients(_: Node, *args: Any) -> Node | None:
    count = len(args) // 4
    pairs = zip(args[count : 2 * count], args[2 * count :], strict=False)
    return add_terms(tangent and total(gradient * tangent) for gradient, tangent in pairs)
