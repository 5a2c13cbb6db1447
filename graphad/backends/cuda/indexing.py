"""Kernels whose indices are data."""

from __future__ import annotations

import math

from graphad.backends.cuda import elementary
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.cuda.launch import Code
from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.steps import Kernel, Step
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64

_WAYS = 4  # sorted runs that one launch merges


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
    """Sorts the mentions by row, and then each element adds its own values in order.

    Adding them atomically would round differently from run to run. So that a row with many
    mentions does not keep one thread busy, every run of sorted mentions is also added beforehand.
    """
    (values, indices, *base), (table,) = step.inputs, step.outputs
    count, width = math.prod(indices.shape), math.prod(table.shape[1:])
    wide = FLOAT64 if table.buffer.dtype is FLOAT32 else table.buffer.dtype  # sums drift
    steps, keys = _sorted(step, indices, count)
    run = math.isqrt(count) + 1
    sums = allocate([count // run * width], wide)
    for target in (sums, table):
        code = Code(math.prod(target.shape))
        n, w, r, key = *map(code.word, (count, width, run)), code.array(keys)
        row, total = code.let("word", f"t / {w}"), code.let(TYPES[wide], "0")
        term = f"{code.array(values)}[{key}[i] % {n} * {w} + t % {w}]"
        start, end = f"{row} * {r}", f"({row} + 1) * {r}"
        if target is table:
            for each in base:
                code.line(f"{total} = {code.array(each)}[t];")
            start = code.let("word", f"first_from({key}, 0, {n}, {row} * {n})")
            end = code.let("word", f"first_from({key}, {start}, {n}, ({row} + 1) * {n})")
            whole = f"{code.array(sums)}[(i += {r} - 1) / {r} * {w} + t % {w}]"
            term = f"i % {r} == 0 && i + {r} <= {end} ? {whole} : {term}"
        code.line(f"for (word i = {start}; i < {end}; i++) {{")
        term = code.let(TYPES[wide], term)
        code.line(f"{total} = {elementary.apply('add', wide, [total, term])};")
        code.line("}")
        code.line(f"{code.array(target)}[t] = {total};")
        steps += code.launches(step.node)
    return steps


def _sorted(step: Kernel, indices: Ref, count: int) -> tuple[list[Step], Ref]:
    """A merge sort of `row * count + place`, in which each key finds its own next place."""
    keys, code = allocate([count], INT64), Code(count)
    code.line(f"{code.array(keys)}[t] = {code.array(indices)}[t] * w1 + t;")
    steps, length = code.launches(step.node), 1
    while length < count:
        code, merged = Code(count), allocate([count], INT64)
        source, short, long = code.array(keys), code.word(length), code.word(length * _WAYS)
        key, first = code.let("word", f"{source}[t]"), code.let("word", f"t - t % {long}")
        place = code.let("word", first)
        code.line(f"for (word i = {first}; i < smaller({first} + {long}, w1); i += {short}) {{")
        code.line(f"{place} += first_from({source}, i, smaller(i + {short}, w1), {key}) - i;")
        code.line("}")
        code.line(f"{code.array(merged)}[{place}] = {key};")
        steps, keys, length = steps + code.launches(step.node), merged, length * _WAYS
    return steps, keys
