"""`C[m, c] = sum over k of A[m, k, c] * B[k, c]`: a batch of products, one in each lane.

This is a depthwise convolution, or its weight's gradient. As in the matrix kernel, `m` and `k` go
through tables of offsets, and a few rows share each load of B.
"""

from __future__ import annotations

import math
from typing import Any

from graphad.backends.native import jit
from graphad.backends.native.code import INT, SCALARS, Code, Type, step_function
from graphad.backends.native.launch import Launch, shared_out
from graphad.backends.native.products import table_of
from graphad.backends.planning.steps import Depthwise
from graphad.ir.dtypes import DType
from graphad.ir.sizes import typical

_ROWS, _DEPTH = 8, 256  # of a block, whose sums stay in registers and do not drift


def launch(step: Depthwise) -> Launch:
    (a, b), (c,) = step.inputs, step.outputs
    split = len(c.shape)
    groups = [a.along(range(1, split)), c.along(range(1, split))]
    groups += a.along(range(split, len(a.shape))), b.along(range(1, len(b.shape)))
    rows, depth = math.prod(c.shape[1:]), math.prod(b.shape[1:])
    flops = 2 * typical(rows * depth * c.shape[0])
    span, chunks = shared_out((rows + (_ROWS - 1)) // _ROWS, flops / 16)
    words: list[Any] = [a, b, c, *map(table_of, groups), rows, depth, c.shape[0], span * _ROWS]
    return Launch(
        step.node, jit.kernel(_generate, c.buffer.dtype), words, chunks, flops / 16, 0, flops
    )


def _generate(target: jit.Target, dtype: DType) -> str:
    code, size = Code(), dtype.itemsize
    with step_function(code) as (args, chunk, _):
        a, b, c = args.array(), args.array(), args.array()
        a_rows, c_rows, a_depth, b_depth = (args.table() for _ in range(4))
        rows, depth, channels, span = args.several(4)
        first, end = chunk * span, (chunk * span + span).at_most(rows)
        with code.loop(0, depth, _DEPTH) as block, code.loop(first, end, _ROWS) as strip:
            done = code.like(0, INT)
            for lanes in target.lanes(size), 1:
                type = Type(SCALARS[dtype], lanes)
                with code.loop(done, channels - (lanes - 1), lanes) as channel:
                    left, right, result = (each.plus(channel.index * size) for each in (a, b, c))
                    # The tables repeat their last entry, and so do the rows of the last strip.
                    starts = [left.plus(a_rows[strip.index + i]) for i in range(_ROWS)]
                    stop = (block.index + _DEPTH).at_most(depth)
                    with code.loop(block.index, stop, 1, [code.like(0, type)] * _ROWS) as k:
                        factor, offset = right.plus(b_depth[k.index]).load(type), a_depth[k.index]
                        terms = (start.plus(offset).load(type) for start in starts)
                        k.state = [x.fma(factor, y) for x, y in zip(terms, k.state, strict=True)]
                    places = [result.plus(c_rows[strip.index + i]) for i in range(_ROWS)]
                    with code.loop(0, (block.index > 0).select(1, 0), 1, k.state) as again:
                        again.state = [
                            x.load(type) + y for x, y in zip(places, again.state, strict=True)
                        ]
                    for place, total in zip(places, again.state, strict=True):
                        place.store(total)
                done = channel.index
    return code.text()
