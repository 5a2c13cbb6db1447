"""Views and their transposes, as slices, gathers, transposes, pads and scatters."""

from __future__ import annotations

from collections.abc import Callable

from graphad.ir.dtypes import BOOL, INT64
from graphad.ir.leaves import full, iota, zeros_like
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import scatter
from graphad.ir.primitives.pointwise import cast, where
from graphad.ir.sizes import Dim, Shape, product
from graphad.onnx.bounds import is_at_least
from graphad.onnx.writing.builder import Builder

_END = 2**63 - 1


def viewed(b: Builder, node: Node, name: str) -> tuple[str, Shape]:
    """The view, with 1 for each axis along which it only repeats."""
    base, walks, starts = node.args[0].shape, node.attrs["walks"], node.attrs["starts"]
    walkers = [
        [i for i, walk in enumerate(walks) if walk and walk[0] == a] for a in range(len(base))
    ]
    cuts: list[tuple[Dim, Dim, int, int]] = []
    gathered = {axis for axis, group in enumerate(walkers) if len(group) > 1}  # windows
    for axis, group in enumerate(walkers):
        size, step = (node.shape[group[0]], walks[group[0]][1]) if group else (1, 1)
        if step < 0 and not is_at_least(size, 1):  # Slice moves such a start back into the axis
            gathered.add(axis)
        if axis not in gathered and (starts[axis], size, step) != (0, base[axis], 1):
            cuts.append((starts[axis], _stop(starts[axis], size, step, base[axis]), axis, step))
    if cuts:
        name = b("Slice", name, *map(b.sizes, zip(*cuts, strict=True)))
    for axis, group in reversed(list(enumerate(walkers))):
        if axis in gathered:
            places = b.size(starts[axis])
            for each in group:
                steps = b("Mul", b.iota(node.shape[each]), b.constant(walks[each][1]))
                places = b("Add", b.with_axes(places, [-1]), steps)
            name = b("Gather", name, places, axis=axis)
    order: list[int | None] = []
    for group in walkers:
        order += group or [None]
    spare = [i for i, walk in enumerate(walks) if walk is None]
    # An axis of one element can stand for one that repeats.
    order = [spare.pop(0) if each is None and spare else each for each in order]
    if dropped := [i for i, each in enumerate(order) if each is None]:
        name = b("Squeeze", name, b.constant(dropped))
    kept = [each for each in order if each is not None]
    name = b.with_axes(b.transpose(name, [kept.index(each) for each in sorted(kept)]), spare)
    return name, tuple(size if walk else 1 for size, walk in zip(node.shape, walks, strict=True))


def _stop(start: Dim, size: Dim, step: int, length: Dim) -> Dim:
    following = start + size * step
    if step > 0:
        # Just after the last element, if there is one: a stop below 0 would count from the end.
        stop = following - step + 1 if is_at_least(size, 1) else following
        return _END if is_at_least(following, length) else stop
    # A stop of -1 would mean the last element, so going backwards it counts from the end.
    return -_END if is_at_least(-1, following) else following - step - 1 - length


def padded(b: Builder, node: Node, whole: Callable[[Node], str]) -> str | None:
    """An `scatter_view` that only adds a border, or else None."""
    (x,), walks = node.args, node.attrs["walks"]
    targets = {walk[0]: axis for axis, walk in enumerate(walks) if walk}
    if any(walk and walk[1] != 1 for walk in walks) or len(targets) < sum(map(bool, walks)):
        return None
    shape = tuple(x.shape[targets[a]] if a in targets else 1 for a in range(node.ndim))
    back = tuple((targets[a], 1) if a in targets else None for a in range(node.ndim))
    core = views.view(x, shape=shape, walks=back, starts=(0,) * x.ndim)
    befores = node.attrs["starts"]
    afters = [n - start - size for n, start, size in zip(node.shape, befores, shape, strict=True)]
    dtype = INT64 if x.dtype is BOOL else x.dtype
    name, fill = whole(cast(core, dtype=dtype)), b.constant(node.attrs["fill"], dtype)
    name = b("Pad", name, b.sizes([*befores, *afters]), fill)
    return name if dtype == x.dtype else b.cast(name, x.dtype)


def scattered(node: Node) -> Node:
    """A `scatter_view`, spelt out: the same view of the places tells where each part goes."""
    (x,), count, fill = node.args, product(node.shape), node.attrs["fill"]
    places = views.reshape(iota(length=count), shape=node.shape)
    places = views.view(
        places, shape=x.shape, walks=node.attrs["walks"], starts=node.attrs["starts"]
    )

    def spread(values: Node) -> Node:
        return views.reshape(scatter(values, places, rows=count), shape=node.shape)

    sums = cast(spread(cast(x, dtype=INT64) if x.dtype is BOOL else x), dtype=x.dtype)
    if fill == 0:
        return sums
    hits = spread(full(value=1, shape=x.shape, dtype=INT64))
    return where(hits > 0, sums, full(value=fill, shape=(), dtype=x.dtype))


def summed_into_rows(b: Builder, node: Node, whole: Callable[[Node], str]) -> str:
    values, indices = node.args
    flat = (product(indices.shape), *node.shape[1:])
    rows = views.spread(views.reshape(indices, shape=flat[:1]), flat, [0])
    arrays = zeros_like(node), rows, views.reshape(values, shape=flat)
    return b("ScatterElements", *map(whole, arrays), reduction="add")
