"""From a loop nest to kernels. Sizes, strides and numbers are arguments, so layers share them.

A thread takes one element, or one part of a reduction, and later kernels join the parts. The parts
depend on the shape alone and nothing is added atomically, so results repeat bit for bit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from operator import mul

from graphad.backends.cuda import elementary
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.cuda.launch import Code
from graphad.backends.planning import fusion
from graphad.backends.planning.buffers import Ref, allocate, memory_order, merged_axes
from graphad.backends.planning.delivery import copy_of
from graphad.backends.planning.fusion import COMBINING
from graphad.backends.planning.steps import Instruction, LoopNest, Step, Store
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64, DType

_ALONE = 64  # terms that one thread reduces, rather than launch another kernel
_LEAST_TERMS, _WARP, _ENOUGH_THREADS = 32, 32, 1 << 17
NARROW = 1 << 30  # elements, below which indices take 32 bits and divide much faster


def copying(source: Ref, target: Ref) -> list[Step]:
    order = memory_order([target], len(target.shape))
    return launches(fusion.reordered(copy_of(source, target), order))


def launches(nest: LoopNest) -> list[Step]:
    if 0 in nest.shape:
        return []
    if nest.serial_axes:
        return _overlapping(nest)
    groups: dict[tuple[int, ...], list[Store]] = {}
    for store in nest.stores:
        still = (a for a, n in enumerate(nest.shape) if n > 1 and not store.ref.strides[a])
        groups.setdefault(tuple(still) if store.combine else (), []).append(store)
    # A plain store may overwrite what the loop nest reads, so it belongs to the last kernel.
    plain = [store._replace(combine="") for store in groups.pop((), [])]
    parts = list(groups.items()) or [((), [])]
    parts[-1][1].extend(plain)
    return [
        step
        for reduced, stores in parts
        for step in _nest(fusion.without_stores(nest, stores), reduced)
    ]


def _overlapping(nest: LoopNest) -> list[Step]:
    """Windows that add up: one launch for each index of the axes that would make threads meet."""
    ((target, value, _),), shape = nest.stores, nest.shape
    free: list[int] = []
    for axis in sorted(range(len(shape)), key=lambda a: (a in nest.serial_axes, -shape[a])):
        free += [axis] if _is_one_to_one(target.along([*free, axis])) else []
    adding = LoopNest(nest.node, shape, dict(nest.instructions), tests=nest.tests)
    instruction = Instruction("add", target.buffer.dtype, (adding.load(target), value))
    adding.stores.append(Store(target, adding.add(instruction)))
    places = itertools.product(*(range(1 if a in free else n) for a, n in enumerate(shape)))
    cut = tuple(n if axis in free else 1 for axis, n in enumerate(shape))
    return [step for starts in places for step in _nest(adding, (), cut, starts)]


def _is_one_to_one(ref: Ref) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, ref.strides), ref.shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def _parts(kept: int, terms: int, is_innermost: bool) -> int:
    """Among how many threads a reduction is shared. Neighbours should read neighbours."""
    wanted = max(_ENOUGH_THREADS // kept, _WARP if is_innermost else 1)
    return 1 if terms <= _ALONE else min(-(-terms // _LEAST_TERMS), wanted)


def _nest(
    nest: LoopNest, reduced: Sequence[int], cut: Sequence[int] = (), starts: Sequence[int] = ()
) -> list[Step]:
    """The kernels for a loop nest whose reductions share their axes, or for a cut of it."""
    shape, refs = cut or nest.shape, [*nest.sources(), *nest.targets()]
    refs = [r._replace(offset=r.offset + sum(map(mul, starts, r.strides))) for r in refs]

    def merged(axes: Sequence[int]) -> tuple[list[int], list[list[int]]]:
        return merged_axes([shape[a] for a in axes], [ref.along(axes).strides for ref in refs])

    sizes, strides = merged([axis for axis in range(len(shape)) if axis not in reduced])
    lengths, steps = merged(reduced)
    is_innermost = len(shape) - 1 in reduced
    parts = _parts(math.prod(sizes), math.prod(lengths), is_innermost)
    part_axis = len(sizes) if is_innermost else 0
    if reduced:
        for each, entry in ((sizes, parts), *((row, 0) for row in strides)):
            each.insert(part_axis, entry)

    code = Code(math.prod(sizes))
    extent = max(math.prod(shape), *(ref.buffer.size for ref in refs), 0)
    walk = _Walk(code, is_narrow=extent < NARROW)
    indices = walk.split("t", sizes)
    offsets = [walk.moved("0", indices, row) for row in strides]
    first = len(refs) - len(nest.stores)
    totals = {
        i: (code.let(TYPES[dtype], elementary.identity(store.combine, dtype)), dtype)
        for i, store in enumerate(nest.stores, first)
        if store.combine
        for dtype in [_accumulator(store)]
    }
    inside = offsets
    if reduced:
        end, step = walk.word(math.prod(lengths)), walk.word(parts)
        code.line(f"for ({walk.type} r = {indices[part_axis]}; r < {end}; r += {step}) {{")
        inner = walk.split("r", lengths)
        inside = [walk.moved(start, inner, row) for start, row in zip(offsets, steps, strict=True)]
    values = _values(code, nest, refs, inside)
    for i, (_, value, combine) in enumerate(nest.stores, first):
        if combine:
            total, dtype = totals[i]
            term = code.let(TYPES[dtype], values[value])
            code.line(f"{total} = {elementary.apply(COMBINING[combine], dtype, [total, term])};")
        else:
            code.line(f"{code.array(refs[i])}[{inside[i]}] = {values[value]};")
    if reduced:
        code.line("}")

    joining = LoopNest(nest.node, tuple(sizes))
    for i, (total, _) in totals.items():
        target, place = Ref(refs[i].buffer, joining.shape, tuple(strides[i]), refs[i].offset), "t"
        if parts > 1:
            partial = allocate(sizes, target.buffer.dtype)
            combine = nest.stores[i - first].combine
            joining.stores.append(Store(target, joining.load(partial), combine))
        else:
            partial, place = target, offsets[i]
        code.line(f"{code.array(partial)}[{place}] = ({TYPES[target.buffer.dtype]}){total};")
    return code.launches(nest.node) + (launches(joining) if joining.stores else [])


def _accumulator(store: Store) -> DType:
    """Long float32 sums drift."""
    dtype = store.ref.buffer.dtype
    return FLOAT64 if store.combine == "sum" and dtype is FLOAT32 else dtype


class _Walk:
    """The arithmetic of indices."""

    def __init__(self, code: Code, *, is_narrow: bool) -> None:
        self._code = code
        self.type, self._unsigned = ("int", "unsigned") if is_narrow else ("word", "bits")

    def word(self, value: int) -> str:
        return f"({self.type}){self._code.word(value)}"

    def split(self, flat: str, sizes: Sequence[int]) -> list[str]:
        """A flat index as one for each axis."""
        code, indices = self._code, []
        rest = code.let(self._unsigned, flat)
        for size in reversed(sizes[1:]):
            length = f"({self._unsigned}){code.word(size)}"
            indices.append(code.let(self.type, f"{rest} % {length}"))
            rest = code.let(self._unsigned, f"{rest} / {length}")
        return [code.let(self.type, rest), *indices[::-1]][: len(sizes)]

    def moved(self, start: str, indices: Sequence[str], strides: Sequence[int]) -> str:
        terms = (f"{i} * {self.word(s)}" for i, s in zip(indices, strides, strict=True))
        return self._code.let(self.type, " + ".join([start, *terms]))


def _values(code: Code, nest: LoopNest, refs: Sequence[Ref], offsets: Sequence[str]) -> list[str]:
    loads = zip(refs, offsets, strict=True)
    values: list[str] = []
    for op, dtype, args, source in nest.instructions:
        if op == "load":
            ref, offset = next(loads)
            is_index = ref.buffer.kind == "index"
            text = f"{code.word(ref.offset)} + " if is_index else code.array(ref)
            text += offset if is_index else f"[{offset}]"
        elif op == "number":
            text = elementary.from_word(code.word(_word_for(source, dtype)), dtype)
        else:
            text = elementary.apply(op, dtype, [values[arg] for arg in args])
        values.append(code.let(TYPES[dtype], text))
    for index in nest.tests:
        code.test(values[index])
    return values


def _word_for(spelling: str, dtype: DType) -> int:
    spelling = {"True": "1", "False": "0"}.get(spelling, spelling)
    is_whole = dtype is INT64 and spelling.lstrip("-").isdecimal()
    return elementary.as_word(int(spelling) if is_whole else float(spelling), dtype)
