"""Walks a function's nodes in order, giving each a place in memory and a step that fills it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

from graphad.backends.planning import epilogues, fusion, in_place, products, rows, winograd
from graphad.backends.planning.abilities import Abilities
from graphad.backends.planning.buffers import Buffer, Ref, allocate, memory_order
from graphad.backends.planning.delivery import (
    copy_of,
    deliver,
    filled,
    overwrite_dying,
    reduction_of,
)
from graphad.backends.planning.printing import listing
from graphad.backends.planning.rematerializing import rematerialized
from graphad.backends.planning.rewrites import as_real, for_kernels
from graphad.backends.planning.steps import (
    CallOut,
    Check,
    Cursor,
    Depthwise,
    Instruction,
    Kernel,
    LoopNest,
    Product,
    Repeat,
    Step,
    Store,
    Subplan,
)
from graphad.ir.function import Function, evaluator
from graphad.ir.leaves import constant, full, iota, leaf
from graphad.ir.node import (
    Node,
    Primitive,
    in_programs,
    result_types,
    shape_of,
    size_of,
)
from graphad.ir.primitives import loops
from graphad.ir.primitives.assertions import require, tested
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.marks import after, pick
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.products import contract, convolve, given_roles
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import (
    Walks,
    concat,
    inverse_walks,
    overlapping_axes,
    reshape,
    scatter_view,
    view,
)
from graphad.ir.program import Program
from graphad.ir.rules import Family, Rules
from graphad.ir.sizes import Size, typical


class Plan(NamedTuple):
    steps: list[Step]
    inputs: list[Ref]
    outputs: list[Ref]

    def __str__(self) -> str:
        return listing(*self)


def plan(program: Program, abilities: Abilities) -> Plan:
    uses_winograd = abilities.has_winograd and not program.is_masked
    function = rematerialized(as_real(program.function), abilities.fuses)
    function = for_kernels(function, abilities, uses_winograd=uses_winograd)
    inputs = [_fresh(node, "input") for node in function.params]
    outputs = [_fresh(node, "output") for node in function.results]
    outputs = outputs[: len(outputs) - len(program.updated)]
    targets = [*outputs, *(inputs[place] for place in program.updated_places)]
    steps = _Planner(function, inputs, abilities).steps_into(targets)
    inputs = list(map(_as_given, inputs, program.function.params))
    return Plan(steps, inputs, list(map(_as_given, outputs, program.function.results)))


def _as_given(ref: Ref, node: Node) -> Ref:
    """Callers have a complex array where the steps have pairs."""
    if not node.dtype.is_complex:
        return ref
    whole = _fresh(node, ref.buffer.kind)
    ref.buffer.same_as = whole.buffer
    return whole


def _fresh(node: Node, kind: str = "arena", order: Sequence[int] | None = None) -> Ref:
    return allocate(shape_of(node), node.dtype, order, kind)


class _Planner:
    def __init__(self, function: Function, args: Sequence[Ref], abilities: Abilities) -> None:
        if abilities.loops_over_rows:
            function = rows.looped(function, abilities.has_kernel)
        self.function, self.abilities = function, abilities
        self.refs: dict[Node, Any] = dict(zip(function.params, args, strict=True))
        self.steps: list[Step] = []
        self.products: dict[Buffer, Product] = {}  # by what they write
        self.writers: dict[Buffer, list[LoopNest]] = {}  # that fill it between them
        self.already_tested: set[Buffer] = set()
        self.may_overwrite: set[Node] = set()
        self.carries: set[Node] = set()
        self.layouts = _preferred_layouts(function)

    def steps_into(self, targets: Sequence[Ref]) -> list[Step]:
        fused = fusion.fused_nodes(self.function, self._fuses)
        self.may_overwrite = in_place.may_overwrite(self.function, fused.__contains__)
        # A carry may be added to where it is, if the sum is the next one.
        pairs = zip(self.function.params, self.function.results, targets, strict=False)
        self.carries = {x for x, y, target in pairs if self.refs[x] is target and _origin(y) is x}
        for node in self.function.nodes:
            if node.prim is not full and node not in fused:
                self.refs[node] = self._planned(node)
        results = [self.ref(result) for result in self.function.results]
        steps = deliver(self.steps, list(zip(results, targets, strict=True)))
        overwrite_dying(steps, [*map(self.refs.__getitem__, self.function.params), *targets])
        return epilogues.attached(steps) if self.abilities.has_epilogues else steps

    def _fuses(self, node: Node) -> bool:
        is_midway = node.prim is tested and node.phase == "forward"  # a gradient has memory anyway
        return self.abilities.fuses(node.args[0] if is_midway else node)

    def _planned(self, node: Node) -> Any:
        if not node.is_tuple and not size_of(node) and not node.prim.is_costly:
            return _fresh(node)
        return (_fused if self._fuses(node) else PLANNING[node.prim])(self, node)

    def ref(self, node: Node) -> Ref:
        """Where a node's value is. Only here does a number get memory."""
        if node.prim is not full:
            ref: Ref = self.refs[node]
            return ref if ref.buffer.kind != "index" else self.contiguous(ref, force=True)
        one = Buffer(1, node.dtype, "constant", value := node.attrs["value"])
        if isinstance(value, Size):
            one = Buffer(1, node.dtype)
            self.steps.append(filled(node, Ref(one, (), ()), value))
        return Ref(one, shape_of(node), (0,) * node.ndim)

    def contiguous(self, ref: Ref, *, force: bool = False) -> Ref:
        if ref.is_contiguous and not force:
            return ref
        copy = allocate(ref.shape, ref.buffer.dtype)
        self.emit(copy_of(ref, copy), range(len(ref.shape)))
        return copy

    def emit(self, nest: LoopNest, order: Any) -> LoopNest:
        """Gives the step that does its work."""
        nest = fusion.reordered(nest, order)
        host = fusion.join_earlier(nest, self.steps)
        self.steps += [] if host else [nest]
        return host or nest

    def expression(self, node: Node) -> tuple[LoopNest, int, list[int]]:
        nest, value = fusion.express(node, self.refs)
        return nest, value, memory_order(nest.sources(), node.ndim)


def as_kernel(planner: _Planner, node: Node) -> Any:
    """One step of its own: the back end's kernel if it has one, and else a call out to NumPy."""
    inputs = [planner.ref(arg) for arg in node.args]
    outputs = [allocate(shape, dtype) for shape, dtype in result_types(node)]
    if node.prim.family is Family.COMPOSITE:  # whose kernel takes any strides
        order = memory_order(inputs[:1], len(inputs[0].shape))
        outputs = [allocate(ref.shape, ref.buffer.dtype, order) for ref in outputs]
        planner.steps.append(Kernel(node, inputs, outputs))
    elif node.prim is loops.scan or planner.abilities.has_kernel(node):
        planner.steps.append(Kernel(node, [planner.contiguous(x) for x in inputs], outputs))
    else:
        planner.steps.append(CallOut(node, inputs, outputs))
    return outputs if node.is_tuple else outputs[0]


# (planner, node) -> where the node's value is, once the steps that it has added have run
PLANNING: Rules[Callable[[_Planner, Node], Any]] = Rules(
    "planning", as_kernel, "it is one step, for which each back end may have a kernel", in_programs
)
PLANNING.declines(
    Family.MATRIX, Family.OPAQUE, Family.COMPOSITE, gather, scatter, cumsum, cumprod, argsort
)
PLANNING.declines(Family.POINTWISE, leaf, full)  # unless it fuses; and these need no step


def takes_a_kernel(prim: Primitive[...]) -> bool:
    """Whether a back end's table of kernels must answer for it."""
    is_fused = prim.family in (Family.POINTWISE, Family.SOURCE)
    return in_programs(prim) and not is_fused and not PLANNING.has_rule(prim)


def _fused(planner: _Planner, node: Node) -> Ref:
    nest, value, order = planner.expression(node)
    order = planner.layouts.get(node, order)
    result = _fresh(node, order=order)
    nest.stores.append(Store(result, value))
    planner.emit(nest, order)
    return result


@PLANNING.register(constant)
def _constant(planner: _Planner, node: Node) -> Ref:
    result = _fresh(node, "constant")
    result.buffer.content = evaluator(node)()
    return result


@PLANNING.register(iota)
def _iota(planner: _Planner, node: Node) -> Ref:
    """A short one is faster to load than to count."""
    is_short = isinstance(node.shape[0], int) and node.shape[0] < 4096
    return _constant(planner, node) if is_short else _fresh(node, "index")


@PLANNING.register(view)
def _view(planner: _Planner, node: Node) -> Ref:
    base: Ref = planner.refs[node.args[0]]
    return base.viewed(**node.attrs)


@PLANNING.register(reshape)
def _reshape(planner: _Planner, node: Node) -> Ref | None:
    base: Ref = planner.refs[node.args[0]]
    return base.reshaped(shape_of(node)) or planner.contiguous(base).reshaped(shape_of(node))


@PLANNING.register(Family.IDENTITY)
def _after(planner: _Planner, node: Node) -> Ref:
    return planner.ref(node.args[0])


@PLANNING.register(tested)
def _tested(planner: _Planner, node: Node) -> Ref:
    """Tests the elements while they are still in registers, if it can."""
    ref = planner.ref(node.args[0])
    if ref.buffer in planner.products and ref.is_whole:
        planner.products[ref.buffer].is_tested = True
    elif ref.buffer in planner.writers and ref.is_whole:
        for each in planner.writers[ref.buffer]:
            each.tests += [store.value for store in each.stores if store.ref.buffer is ref.buffer]
    elif ref.buffer not in planner.already_tested:
        nest = LoopNest(node, ref.shape)
        nest.tests.append(nest.load(ref))
        planner.emit(nest, memory_order([ref], node.ndim))
    return ref


@PLANNING.register(pick)
def _pick(planner: _Planner, node: Node) -> Any:
    return planner.refs[node.args[0]][node.attrs["index"]]


@PLANNING.register(reduce)
def _reduce(planner: _Planner, node: Node) -> Ref:
    nest, value, order = planner.expression(node.args[0])
    axes, kind = node.attrs["axes"], node.attrs["kind"]
    if window := fusion.window_axes(nest, order, axes):
        nest, value = fusion.express(node.args[0], planner.refs, window, kind)
    nest.node = node
    result = reduction_of(nest, value, order, axes, kind, node.dtype)
    planner.emit(nest, order)
    return result


@PLANNING.register(scatter_view)
def _scatter_view(planner: _Planner, node: Node) -> Ref:
    nest, value, order = planner.expression(node.args[0])
    walks: Walks = node.attrs["walks"]
    innermost = {walk[0]: place for place, axis in enumerate(order) if (walk := walks[axis])}
    layout = sorted(range(node.ndim), key=lambda axis: innermost.get(axis, -1))
    nest.node, nest.serial_axes = node, set(overlapping_axes(nest.shape, walks))
    is_chosen = node in planner.layouts and not nest.serial_axes
    layout = planner.layouts[node] if is_chosen else layout
    result = _fresh(node, order=layout)
    inside = result.viewed(nest.shape, walks, node.attrs["starts"])
    order = memory_order([inside], len(nest.shape)) if is_chosen else order
    nest.stores.append(Store(inside, value, "sum" if nest.serial_axes else ""))
    for part in _uncovered(result, node):
        nest.before.append(fusion.reordered(filled(node, part, node.attrs["fill"]), layout))
    planner.emit(nest, order)
    return result


@PLANNING.register(concat)
def _concat(planner: _Planner, node: Node) -> Ref:
    axis, start = node.attrs["axis"], 0
    parts = [planner.expression(part) for part in node.args]
    layout = (
        planner.layouts.get(node) or max(parts, key=lambda part: typical(part[0].shape[axis]))[2]
    )
    result = _fresh(node, order=layout)
    for nest, value, _ in parts:
        nest.node = node
        nest.stores.append(Store(result.narrowed(axis, start, nest.shape[axis]), value))
        planner.writers.setdefault(result.buffer, []).append(planner.emit(nest, layout))
        start += nest.shape[axis]
    return result


@PLANNING.register(contract)
def _contract(planner: _Planner, node: Node) -> Ref:
    if products.is_depthwise(node):
        return _depthwise(planner, node)
    a, b = map(planner.ref, node.args)
    preferred, may_split = planner.layouts.get(node), planner.abilities.splits_products
    step, parts, wanted = products.plan_product(node, a, b, preferred, may_split)
    planner.steps.append(step)
    if parts.shape[0] == 1:
        planner.products[parts.buffer] = step
        found = parts.along(range(1, len(parts.shape)))
    else:
        nest, order = LoopNest(node, parts.shape), memory_order([parts], len(parts.shape))
        found = reduction_of(nest, nest.load(parts), order, [0], "sum", node.dtype)
        planner.emit(nest, order)
    result = _fresh(node, order=wanted)
    if result.strides == found.strides:
        return found
    copy = copy_of(found, result)
    copy.node = node
    planner.emit(copy, wanted)
    return result


def _depthwise(planner: _Planner, node: Node) -> Ref:
    def channels_last(arg: Node) -> Ref:
        """Windows stay a view, of a copy of their image."""
        if (ref := planner.ref(arg)).strides[0] == 1:
            return ref
        is_view = arg.prim is view and arg.attrs["walks"][0] and arg.attrs["walks"][0][1] == 1
        base, axis = (planner.ref(arg.args[0]), arg.attrs["walks"][0][0]) if is_view else (ref, 0)
        order = [*(each for each in range(len(base.shape)) if each != axis), axis]
        copy = allocate(base.shape, arg.dtype, order)
        planner.emit(copy_of(base, copy), order)
        return copy.viewed(**arg.attrs) if is_view else copy

    (a, b), result = map(channels_last, node.args), _fresh(node, order=[*range(1, node.ndim), 0])
    kept = result.along(range(len(a.shape) - node.attrs["inner"]))
    planner.steps.append(Depthwise(node, [a, b], [kept]))
    return result


@PLANNING.register(convolve)
def _convolve(planner: _Planner, node: Node) -> Ref:
    roles = given_roles(node.attrs["gives"])
    a, b = (
        ref if role == "weight" or ref.strides[-1] == 1 else planner.contiguous(ref)
        for role, ref in zip(roles, map(planner.ref, node.args), strict=True)
    )

    abilities, result = planner.abilities, _fresh(node)

    def steps_for(a: Ref, b: Ref, result: Ref) -> list[Step]:
        def planned(function: Function, target: Ref, gate: Ref | None) -> Step:
            function = for_kernels(function, abilities, uses_winograd=False)
            body = _Planner(function, [a, b], abilities).steps_into([target])
            return Repeat(node, 1, False, [], body, gate)

        return winograd.steps_for(node, a, b, result, planned)

    planner.steps.append(Subplan(node, [a, b], [result], (*node.attrs.values(),), steps_for))
    planner.already_tested.add(result.buffer)
    return result


@PLANNING.register(in_range, require)
def _in_range(planner: _Planner, node: Node) -> Ref:
    inputs = [planner.contiguous(planner.ref(arg)) for arg in node.args]
    planner.steps.append(Check(node, inputs, []))
    return inputs[0]


def _origin(node: Node) -> Node:
    """The array that it is, but for moves and additions in place."""
    same = view, reshape, in_place.add_to_rows, in_place.add_to_view
    while node.prim.family is Family.IDENTITY or node.prim in same:
        node = node.args[0]
    return node


def _to_add_to(planner: _Planner, node: Node, *, is_contiguous: bool) -> Ref:
    """The memory of its first argument if that is free, and else a copy."""
    base, source = planner.ref(node.args[0]), node.args[0]
    while source.prim in (view, reshape) or source.prim.family is Family.IDENTITY:
        source = source.args[0]
    is_own = source in planner.carries or bool(source.args)
    is_whole = base.buffer.kind == "arena" and base.is_whole and size_of(node) == base.buffer.size
    if (
        node in planner.may_overwrite
        and is_own
        and is_whole
        and (base.is_contiguous or not is_contiguous)
    ):
        planner.products.pop(base.buffer, None)
        planner.writers.pop(base.buffer, None)
        planner.already_tested.discard(base.buffer)
        return base
    return planner.contiguous(base, force=True)


@PLANNING.register(in_place.add_to_rows)
def _add_to_rows(planner: _Planner, node: Node) -> Ref:
    inputs = [planner.contiguous(planner.ref(arg)) for arg in node.args[1:]]
    base = _to_add_to(planner, node, is_contiguous=True)
    planner.steps.append(Kernel(node, [*inputs, base], [base]))
    return base


@PLANNING.register(in_place.add_to_view)
def _add_to_view(planner: _Planner, node: Node) -> Ref:
    base = _to_add_to(planner, node, is_contiguous=False)
    nest, value, _ = planner.expression(node.args[1])
    inside, nest.node = base.viewed(nest.shape, **node.attrs), node
    total = nest.add(Instruction("add", node.dtype, (nest.load(inside), value)))
    nest.stores.append(Store(inside, total))
    # Not with an earlier loop nest, which may still have to read the old elements.
    planner.steps.append(fusion.reordered(nest, memory_order([inside], len(nest.shape))))
    return base


@PLANNING.register(loops.scan)
def _scan(planner: _Planner, node: Node) -> Any:
    if planner.abilities.has_kernel(node):
        return as_kernel(planner, node)
    starts, sequences, invariants = loops.groups(node, [planner.ref(arg) for arg in node.args])
    results = [allocate(shape, dtype) for shape, dtype in result_types(node)]
    carries = results[: len(starts)]
    for start, carry in zip(starts, carries, strict=True):
        planner.emit(copy_of(start, carry), range(len(carry.shape)))
    cursors: list[Cursor] = []

    def item_of(sequence: Ref, *, is_written: bool) -> Ref:
        item = Buffer(math.prod(sequence.shape[1:]), sequence.buffer.dtype, "cursor")
        cursors.append(Cursor(item, sequence, is_written))
        return Ref(item, sequence.shape[1:], sequence.strides[1:])

    args = [*carries, *(item_of(each, is_written=False) for each in sequences), *invariants]
    targets = [*carries, *(item_of(each, is_written=True) for each in results[len(starts) :])]
    body = _Planner(node.attrs["body"], args, planner.abilities).steps_into(targets)
    gate, kind = loops.gate_of(node, args), loops.gate_kind(node)
    if kind == "item":
        planner.steps += [filled(node, stack, 0) for stack in results[len(starts) :]]
    course = node.attrs["length"], node.attrs["reverse"]
    gates = (None, gate) if kind == "count" else (gate, None)
    planner.steps.append(Repeat(node, *course, cursors, body, *gates))
    return results


def _uncovered(whole: Ref, node: Node) -> list[Ref]:
    """The parts of a `scatter_view` that need its fill: only the margins, if it merely pads."""
    inner, walks = shape_of(node.args[0]), node.attrs["walks"]
    lengths = {walk[0]: size for size, walk in zip(inner, walks, strict=True) if walk}
    if len(lengths) < sum(map(bool, walks)) or any(walk and walk[1] != 1 for walk in walks):
        return [whole]
    margins = []
    for axis, (start, size) in enumerate(zip(node.attrs["starts"], whole.shape, strict=True)):
        end = start + lengths.get(axis, 1)
        margins += [whole.narrowed(axis, 0, start), whole.narrowed(axis, end, size - end)]
        whole = whole.narrowed(axis, start, end - start)
    return [margin for margin in margins if 0 not in margin.shape]


def _preferred_layouts(function: Function) -> Mapping[Node, list[int]]:
    """The orders of axes that would save a copy: results and reshapes want the plain one."""
    joined = [node.args[0] for node in function.nodes if node.prim is reshape and _joins(node)]
    layouts = {node: list(range(node.ndim)) for node in (*function.results, *joined)}
    for node in reversed(function.nodes):
        if node.prim in (after, tested, in_place.add_to_view) and node in layouts:
            layouts[node.args[0]] = layouts[node]
        elif node.phase == "update" and is_pointwise(node) and node in layouts:
            layouts.update(dict.fromkeys(node.args, layouts[node]))  # gradients lie like parameters
        elif node.prim is view and node in layouts:
            base, walks = node.args[0], node.attrs["walks"]
            if inverse_walks(node.shape, base.shape, walks) is not None:
                moving = [walks[axis][0] for axis in layouts[node] if walks[axis]]
                layouts[base] = [axis for axis in range(base.ndim) if axis not in moving] + moving
    return layouts


def _joins(node: Node) -> bool:
    """Whether a reshape joins axes. Splitting them needs no particular layout."""
    before, after = (set(accumulate(shape_of(each), mul)) for each in (node.args[0], node))
    return not before - {1} <= after
