"""Convolution with fewer multiplications: transforms of tiles, around a batch of matrix products.

The work goes in blocks of images or of filters, so that the transformed arrays stay in the cache.

Its rounding is relative to a whole tile, so it would blur exact zeros and the neighbours of an
outlier. `cancellation.py` has what is done about that.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphad.backends.planning import cancellation, cook_toom
from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.delivery import filled
from graphad.backends.planning.steps import (
    Cancellation,
    Cursor,
    Product,
    Repeat,
    Step,
    Tiles,
    Transform,
)
from graphad.ir.node import Node
from graphad.ir.primitives.products import Convolution, unfolded

_MOST_PRODUCTS = 48  # for a tile; beyond, float32 errs by more than 3e-5 of the largest value
_BLOCK_BYTES = 3 << 20
_LEAST_TILES, _LEAST_FILTERS = 96, 32  # of a block, so that packing its operands pays
# In multiply-adds, for each transformed element of an image or an output, and of a weight.
_TRANSFORM_COST, _WEIGHT_COST, _STEP_COST = 14, 28, 100_000


class Geometry(NamedTuple):
    images: int
    channels: int
    filters: int
    kernel: tuple[int, ...]
    positions: tuple[int, ...]
    products: tuple[int, ...]  # for a tile, along each axis

    @property
    def outputs(self) -> list[int]:
        return [p - k + 1 for p, k in zip(self.products, self.kernel, strict=True)]

    @property
    def grid(self) -> list[int]:
        return [-(-n // m) for n, m in zip(self.positions, self.outputs, strict=True)]

    @property
    def cost(self) -> int:
        tiles, weights = self.images * math.prod(self.grid), self.channels * self.filters
        # Channels that do not fill a vector go one at a time, which costs most just short of one.
        widths = sum(2 * n if 8 < n < 16 else n for n in (self.channels, self.filters))
        moved = tiles * widths * _TRANSFORM_COST + weights * _WEIGHT_COST
        return math.prod(self.products) * (tiles * weights + moved) + _STEP_COST


@functools.lru_cache(maxsize=256)
def geometry(form: Convolution) -> Geometry | None:
    """The cheapest tiles, if any beat the direct way."""
    sliding, shape = form.sliding, form.weight
    if len(sliding.kernel) != 2 or shape[0] != 1 or max(*sliding.stride, *sliding.dilation) > 1:
        return None
    sizes: Any = form.image[0], shape[2], shape[1], sliding.kernel, form.output[1:3]
    choices = [[p for p in cook_toom.POINTS if p > k] if k > 1 else [1] for k in sliding.kernel]
    options = [p for p in itertools.product(*choices) if 1 < math.prod(p) <= _MOST_PRODUCTS]
    best = min((Geometry._make([*sizes, p]) for p in options), key=lambda g: g.cost, default=None)
    direct: Any = math.prod(form.output) * math.prod(shape[2:])
    return best if best and best.cost < 0.9 * direct else None


def steps_for(node: Node, a: Ref, b: Ref, result: Ref, planned: cancellation.Planned) -> list[Step]:
    """For a `convolve` that gives the output or the weight."""
    form, gives = node.attrs["form"], node.attrs["gives"]
    plan = functools.partial(_Convolution, node, form)
    if gives == "output":
        arrays = _images(a), _weights(b), _images(result)
        steps, is_blurred = cancellation.recomputed(node, arrays, lambda x: plan(x).output(*arrays))
    else:
        arrays = _images(a), _images(b), _weights(result)
        steps, is_blurred = cancellation.zeroed(node, planned, lambda x: plan(x).weight(*arrays))
    return [*steps, planned(unfolded(form, gives, node.dtype), result, is_blurred)]


def _images(ref: Ref) -> Ref:
    return ref.along([0, 1, 2, 4])


def _weights(ref: Ref) -> Ref:
    """`[filter, row, column, channel]`, so that a weight is an image of one tile."""
    return ref.along([1, 3, 4, 2])


class _Convolution:
    """A transformed array has a plane for each product: tiles or filters, by channels."""

    def __init__(self, node: Node, form: Any, cancellation: Cancellation) -> None:
        found = geometry(form)
        assert found is not None
        self.node, self.g, self.cancellation = node, found, cancellation
        self.before = [pair[0] for pair in form.sliding.padding]
        self.matrices = list(map(cook_toom.filtering, found.products, found.kernel))
        self.is_tall = found.images * math.prod(found.grid) >= found.channels

    def output(self, image: Ref, weight: Ref, result: Ref) -> list[Step]:
        def finish(tiles: Ref, taps: Ref, result: Ref) -> list[Step]:
            sums = self._transformed(tiles.shape[1], taps.shape[1])
            product = self._product(tiles, taps.along([0, 2, 1]), sums)
            return [product, self._transform("output", result, sums, back=True)]

        def for_images(image: Ref, result: Ref) -> list[Step]:
            step, tiles = self._forward("image", image)
            return [step, *finish(tiles, whole, result)]

        def for_filters(weight: Ref, result: Ref) -> list[Step]:
            step, taps = self._forward("weight", weight)
            return [step, *finish(whole, taps, result)]

        if self.is_tall:
            first, whole = self._forward("weight", weight)
            return [first, *self._blocks(for_images, [(image, 0), (result, 0)])]
        first, whole = self._forward("image", image)
        return [first, *self._blocks(for_filters, [(weight, 0), (result, 3)])]

    def weight(self, image: Ref, output: Ref, result: Ref) -> list[Step]:
        def for_images(image: Ref, output: Ref) -> list[Step]:
            (first, tiles), (second, shares) = map(
                self._forward, ("image", "output"), (image, output)
            )
            return [first, second, self._product(shares.along([0, 2, 1]), tiles, whole, adds=True)]

        def for_filters(output: Ref, result: Ref) -> list[Step]:
            step, shares = self._forward("output", output)
            sums = self._transformed(result.shape[0], self.g.channels)
            product = self._product(shares.along([0, 2, 1]), whole, sums)
            return [step, product, self._transform("weight", result, sums, back=True)]

        if not self.is_tall:
            first, whole = self._forward("image", image)
            return [first, *self._blocks(for_filters, [(output, 3), (result, 0)])]
        whole = self._transformed(self.g.filters, self.g.channels)
        summing = self._blocks(for_images, [(image, 0), (output, 0)], writes_last=False)
        last = self._transform("weight", result, whole, back=True)
        return [filled(self.node, whole, 0), *summing, last]

    def _transformed(self, rows: int, columns: int) -> Ref:
        pitch = -(-rows * columns // 32) * 32 + 16  # planes that are far apart share a cache set
        count = math.prod(self.g.products)
        strides = pitch, columns * (rows > 1), int(columns > 1)
        return Ref(Buffer(count * pitch, self.node.dtype), (count, rows, columns), strides)

    def _forward(self, role: str, array: Ref) -> tuple[Step, Ref]:
        tiles = 1 if role == "weight" else math.prod(self.g.grid)
        is_crossed = role == "weight" and abs(array.strides[0]) < abs(array.strides[3])
        array = array.along([3, 1, 2, 0]) if is_crossed else array
        planes = self._transformed(array.shape[0] * tiles, array.shape[3])
        step = self._transform(role, array, planes, back=False)
        return step, planes.along([0, 2, 1]) if is_crossed else planes

    def _transform(self, role: str, array: Ref, planes: Ref, *, back: bool) -> Transform:
        matrices = [getattr(each, role) for each in self.matrices]
        grid = [1, 1] if role == "weight" else self.g.grid
        before = self.before if role == "image" else [0, 0]
        spatial = Tiles(array, tuple(self.g.outputs), tuple(before))
        # Seen as an image whose tiles lie side by side, with a plane for each place in a tile.
        plane, tile, lane = planes.strides
        strides = tile * math.prod(grid), plane * self.g.products[1], plane, lane
        shape = array.shape[0], *self.g.products, array.shape[3]
        planar = Tiles(planes._replace(shape=shape, strides=strides), (0, 0), (0, 0))
        planar = planar._replace(pitches=(tile * grid[1], tile))
        if not back:
            return Transform(self.node, spatial, planar, tuple(matrices), tuple(grid))
        inverses = tuple(map(cook_toom.transposed, matrices))
        # An infinity spreads over its whole tile, so a program without this method must take over.
        return Transform(self.node, planar, spatial, inverses, tuple(grid), self.cancellation)

    def _product(self, a: Ref, b: Ref, c: Ref, *, adds: bool = False) -> Product:
        parts = c._replace(shape=(1, *c.shape), strides=(0, *c.strides))
        return Product(self.node, [a, b], [parts], batch=1, inner=1, adds=adds)

    def _blocks(
        self,
        body: Callable[..., list[Step]],
        cut: Sequence[tuple[Ref, int]],
        *,
        writes_last: bool = True,
    ) -> list[Step]:
        """The body for each block of the arrays, which are cut along these axes."""
        g, per_image = self.g, math.prod(self.g.grid)
        room = _BLOCK_BYTES // (math.prod(g.products) * cut[0][0].buffer.itemsize)
        if self.is_tall:
            total, grain = g.images, 1
            size = -(-max(room // (g.channels + g.filters), _LEAST_TILES) // per_image)
        else:
            total, grain = g.filters, 16
            size = max(room // (g.channels + g.images * per_image), _LEAST_FILTERS)
        size = -(-total // (max(round(total / size), 1) * grain)) * grain
        count = total // size if total >= 2 * size else 0
        steps: list[Step] = []
        if count:
            cursors, items = [], []
            for ref, axis in cut:
                first = ref.narrowed(axis, 0, size)
                items.append(Ref(Buffer(0, ref.buffer.dtype, "cursor"), first.shape, first.strides))
                strides = ref.strides[axis] * size, *first.strides
                sequence = ref._replace(shape=(count, *first.shape), strides=strides)
                cursors.append(Cursor(items[-1].buffer, sequence, writes_last and len(items) == 2))
            steps.append(Repeat(self.node, count, False, cursors, body(*items), None))
        if rest := total - count * size:
            steps += body(*(ref.narrowed(axis, total - rest, rest) for ref, axis in cut))
        return steps
