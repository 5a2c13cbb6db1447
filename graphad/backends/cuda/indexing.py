"""Kernels whose indices are data."""

from __future__ import annotations

import math

from graphad.backends.cuda import elementary, loop_nests
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.cuda.launch import Code
from graphad.backends.planning.buffers import allocate
from graphad.backends.planning.delivery import filled
from graphad.backends.planning.steps import Kernel, Step
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64


def check(step: Kernel, status: int) -> list[Step]:
    indices, attrs = step.inputs[0], step.node.attrs
    code = Code(math.prod(indices.shape))
    index = code.let("word", f"{code.array(indices)}[t]")
    low, end = code.word(attrs.get("low", 0)), code.word(attrs.get("end", 1))
    code.stop_if(f"{index} < {low} || {index} >= {end}", code.word(status))
    return code.launches(step.node)


def gather(step: Kernel) -> list[Step]:
    (table, indices), (result,) = step.inputs, step.outputs
    code = Code(math.prod(result.shape))
    width = code.word(math.prod(table.shape[1:]))
    place = f"{code.array(indices)}[t / {width}] * {width} + t % {width}"
    code.line(f"{code.array(result)}[t] = {code.array(table)}[{place}];")
    return code.launches(step.node)


def scatter(step: Kernel) -> list[Step]:
    """Each element adds its own values in order, from the first mention of its row to the last.

    Adding them atomically would round differently from run to run.
    """
    (values, indices), (table,) = step.inputs, step.outputs
    count, dtype = math.prod(indices.shape), table.buffer.dtype
    spans = allocate([2 * table.shape[0]], INT64)  # for each row: count - first, and last + 1

    marking = Code(count)
    span = marking.let("word*", f"{marking.array(spans)} + 2 * {marking.array(indices)}[t]")
    marking.line(f"atomicMax({span}, w1 - t);")
    marking.line(f"atomicMax({span} + 1, t + 1);")

    code = Code(math.prod(table.shape))
    width = code.word(math.prod(table.shape[1:]))
    wide = FLOAT64 if dtype is FLOAT32 else dtype  # long float32 sums drift
    row, total = code.let("word", f"t / {width}"), code.let(TYPES[wide], "0")
    span = code.let("word*", f"{code.array(spans)} + 2 * {row}")
    code.line(f"for (word i = {code.word(count)} - {span}[0]; i < {span}[1]; i++) {{")
    code.line(f"if ({code.array(indices)}[i] != {row}) continue;")
    term = code.let(TYPES[wide], f"{code.array(values)}[i * {width} + t % {width}]")
    code.line(f"{total} = {elementary.apply('add', wide, [total, term])};")
    code.line("}")
    code.line(f"{code.array(table)}[t] = {total};")
    clearing = loop_nests.launches(filled(step.node, spans, 0))
    return [*clearing, *marking.launches(step.node), *code.launches(step.node)]
