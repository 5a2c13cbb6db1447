"""From a loop nest to kernels. Sizes, strides and numbers are arguments, so layers share them.

A team of threads takes a reduction, or a part of one, and a later kernel joins the parts. Teams and
parts depend on the shape alone and nothing is added atomically, so results repeat bit for bit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from operator import mul

from graphad.backends.cuda import elementary
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.cuda.launch import BLOCK, Code
from graphad.backends.planning import fusion
from graphad.backends.planning.buffers import Ref, allocate, memory_order, merged_axes
from graphad.backends.planning.delivery import copy_of
from graphad.backends.planning.fusion import COMBINING
from graphad.backends.planning.steps import Instruction, LoopNest, Step, Store
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64, DType

_ALONE = 16  # terms that one thread reduces, rather than launch another kernel
_LEAST_TERMS, _WARP, _ENOUGH_THREADS = 4, 32, 1 << 18
_SECTOR = 8  # floats that the memory moves as one
LARGE = 1 << 17  # elements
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


def margin_of(step: Step) -> Hashable:
    """The array and number of a small fill, and else the step itself."""
    if not isinstance(step, LoopNest) or step.sources() or step.tests or len(step.stores) != 1:
        return step
    ((ref, _, combine),) = step.stores
    is_margin = not combine and math.prod(step.shape) <= 4 * LARGE
    return (ref.buffer, *step.instructions) if is_margin else step


def margins(fills: Sequence[LoopNest]) -> list[Step]:
    """One kernel for the margins of one array, as a launch takes longer than any of them."""
    code = Code(max(math.prod(fill.shape) for fill in fills))
    for fill in fills:
        ((ref, value, _),) = fill.stores
        walk = _Walk(code, is_narrow=ref.buffer.size < NARROW)
        code.line(f"if (t < {code.word(math.prod(fill.shape))}) {{")
        offset = walk.moved("0", walk.split("t", fill.shape), ref.strides)
        code.line(f"{code.array(ref)}[{offset}] = {_values(code, fill, [])[value]};")
        code.line("}")
    return code.launches(fills[0].node)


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


def _nest(
    nest: LoopNest, reduced: Sequence[int], cut: Sequence[int] = (), starts: Sequence[int] = ()
) -> list[Step]:
    """The kernels for a loop nest whose reductions share their axes, or for a cut of it."""
    shape, refs = cut or nest.shape, [*nest.sources(), *nest.targets()]
    refs = [r._replace(offset=r.offset + sum(map(mul, starts, r.strides))) for r in refs]

    def merged(axes: Sequence[int]) -> list[Ref]:
        sizes, rows = merged_axes([shape[a] for a in axes], [r.along(axes).strides for r in refs])
        pairs = zip(refs, rows, strict=True)
        return [Ref(ref.buffer, tuple(sizes), tuple(row), ref.offset) for ref, row in pairs]

    kept = merged([axis for axis in range(len(shape)) if axis not in reduced])
    is_narrow = max(math.prod(shape), *(ref.buffer.size for ref in refs), 0) < NARROW
    if reduced:
        return _reducing(nest, kept, merged(reduced), len(shape) - 1 in reduced, is_narrow)
    return _mapping(nest, kept, is_narrow)


def _mapping(nest: LoopNest, refs: Sequence[Ref], is_narrow: bool) -> list[Step]:
    """In a large nest a thread takes four neighbours, as it takes that to keep the memory busy."""
    sizes, first = refs[0].shape if refs else (), len(refs) - len(nest.stores)
    is_large = math.prod(sizes) >= LARGE and sizes[-1] % 4 == 0
    lanes = 4 if is_large and all(map(_is_in_fours, refs[first:])) else 1
    code = Code(math.prod(sizes) // lanes)
    walk = _Walk(code, is_narrow=is_narrow)
    indices = walk.split(f"t * {lanes}", sizes)
    offsets = [walk.moved("0", indices, ref.strides) for ref in refs]

    def four(ref: Ref, offset: str) -> str:
        return f"*(Four<{TYPES[ref.buffer.dtype]}>*)({code.array(ref)} + {offset})"

    def loaded(ref: Ref, offset: str) -> list[str]:
        if lanes == 1:
            return [_load(code, ref, offset)]
        if _is_in_fours(ref):
            whole = code.let("auto", four(ref, offset))
            return [f"{whole}.at[{lane}]" for lane in range(lanes)]
        stride = walk.word(ref.strides[-1])
        return [_load(code, ref, f"{offset} + {lane} * {stride}") for lane in range(lanes)]

    loads = list(map(loaded, refs[:first], offsets))
    values = [_values(code, nest, [each[lane] for each in loads]) for lane in range(lanes)]
    for store, ref, offset in zip(nest.stores, refs[first:], offsets[first:], strict=True):
        place = four(ref, offset) if lanes > 1 else f"{code.array(ref)}[{offset}]"
        found = (f"({TYPES[ref.buffer.dtype]}){each[store.value]}" for each in values)
        code.line(f"{place} = {{{', '.join(found)}}};")
    return code.launches(nest.node)


def _is_in_fours(ref: Ref) -> bool:
    """Whether it can be moved in aligned vectors. An item of a loop may begin anywhere."""
    is_aligned = not any(each % 4 for each in (ref.offset, *ref.strides[:-1]))
    return is_aligned and ref.strides[-1] == 1 and ref.buffer.owner.kind not in ("cursor", "index")


def _shares(kept: int, terms: int, is_innermost: bool) -> tuple[int, int]:
    """How many threads of a block share a reduction, and how many such teams there are."""
    wanted = min(-(-terms // _LEAST_TERMS), max(_ENOUGH_THREADS // kept, _WARP * is_innermost, 1))
    team = min(1 << (wanted - 1).bit_length(), BLOCK if is_innermost else BLOCK // _SECTOR)
    return team, 1 if terms <= team * _ALONE else max(wanted // team, 1)


def _reducing(
    nest: LoopNest, kept: Sequence[Ref], reduced: Sequence[Ref], is_innermost: bool, is_narrow: bool
) -> list[Step]:
    """Neighbours should read neighbours, so a team's threads are apart unless its terms are not."""
    terms, first = math.prod(reduced[0].shape), len(kept) - len(nest.stores)
    team, parts = _shares(math.prod(kept[0].shape), terms, is_innermost)
    apart, sizes = 1 if is_innermost else BLOCK // team, (parts, *kept[0].shape)
    code = Code(-(-math.prod(sizes) // apart) * apart * team)
    walk = _Walk(code, is_narrow=is_narrow)
    size, gap, low, high = map(
        code.word, (team, apart, *(n.bit_length() - 1 for n in (apart, team)))
    )
    member = code.let("int", f"t >> {low} & {size} - 1")
    flat = code.let("word", f"t >> {low} >> {high} << {low} | t & {gap} - 1")
    code.line(f"if ({flat} >= {code.word(math.prod(sizes))}) return;")
    part, *indices = walk.split(flat, sizes)
    offsets = [walk.moved("0", indices, ref.strides) for ref in kept]
    totals = {
        i: (code.let(TYPES[dtype], elementary.identity(store.combine, dtype)), dtype, store.combine)
        for i, store in enumerate(nest.stores, first)
        if store.combine
        for dtype in [_accumulator(store)]
    }

    end, step = walk.word(terms), walk.word(parts * team)
    code.line(f"for ({walk.type} r = {part} * {size} + {member}; r < {end}; r += {step}) {{")
    inner = walk.split("r", reduced[0].shape)
    inside = [walk.moved(at, inner, ref.strides) for at, ref in zip(offsets, reduced, strict=True)]
    values = _values(code, nest, [_load(code, kept[i], inside[i]) for i in range(first)])
    for i, store in enumerate(nest.stores, first):
        if i in totals:
            total, dtype, combine = totals[i]
            term = code.let(TYPES[dtype], values[store.value])
            code.line(f"{total} = {elementary.apply(COMBINING[combine], dtype, [total, term])};")
        else:
            code.line(f"{code.array(kept[i])}[{inside[i]}] = {values[store.value]};")
    code.line("}")

    joining = LoopNest(nest.node, sizes)
    for i, (total, dtype, combine) in totals.items():
        mine, other = f"s{i}[threadIdx.x]", f"s{i}[threadIdx.x + half * (int){gap}]"
        joined = elementary.apply(COMBINING[combine], dtype, [total, other])
        code.line(f"__shared__ {TYPES[dtype]} s{i}[{BLOCK}];")
        code.line(f"for (int half = {size} / 2; half; half /= 2) {{")
        code.line(f"if ({member} >= half && {member} < 2 * half) {mine} = {total};")
        code.line("__syncthreads();")
        code.line(f"if ({member} < half) {total} = {joined};")
        code.line("}")
        target, place = kept[i], offsets[i]
        if parts > 1:
            whole = target._replace(shape=sizes, strides=(0, *target.strides))
            target, place = allocate(sizes, target.buffer.dtype), flat
            joining.stores.append(Store(whole, joining.load(target), combine))
        code.line(f"if (!{member}) {code.array(target)}[{place}] = {total};")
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
            length, shift = self.word(size), 30 + (size - 1).bit_length()
            quotient = f"{rest} / {length}"
            if self.type == "int":  # a GPU has no divider, and this is exact below 2 ** 30
                factor = f"(unsigned){code.word(-(-(1 << shift) // size))}"
                quotient = f"(bits){rest} * {factor} >> {self.word(shift)}"
            whole, rest = rest, code.let(self._unsigned, quotient)
            indices.append(code.let(self.type, f"{whole} - {rest} * {length}"))
        return [code.let(self.type, rest), *indices[::-1]][: len(sizes)]

    def moved(self, start: str, indices: Sequence[str], strides: Sequence[int]) -> str:
        terms = (f"{i} * {self.word(s)}" for i, s in zip(indices, strides, strict=True))
        return self._code.let(self.type, " + ".join([start, *terms]))


def _load(code: Code, ref: Ref, offset: str) -> str:
    is_index = ref.buffer.kind == "index"
    text = f"{code.word(ref.offset)} + {offset}" if is_index else f"{code.array(ref)}[{offset}]"
    return code.let(TYPES[ref.buffer.dtype], text)


def _values(code: Code, nest: LoopNest, loads: Sequence[str]) -> list[str]:
    loaded = iter(loads)
    values: list[str] = []
    for op, dtype, args, source in nest.instructions:
        if op == "load":
            text = next(loaded)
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
