"""From a product to its launch: blocks that fit the caches, tasks for the threads, and tables."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.backends.native import jit, product_kernel, reuse
from graphad.backends.native.blocks import ROWS
from graphad.backends.native.launch import CHUNK_CYCLES, Launch
from graphad.backends.native.product_kernel import GROUP, LIST_BYTES
from graphad.backends.planning.buffers import Ref, merged_axes
from graphad.backends.planning.steps import Product
from graphad.ir.formulas import Later
from graphad.ir.node import Array
from graphad.ir.sizes import Size, typical

_MOST_DEPTH = 384  # of a block, after which its sums go through memory
_BLOCK_BYTES = 256 << 10  # of packed B, which stays in the second cache
_LEAST_TILES = 4  # across a block, since A is packed again for each
_CACHED_BYTES = 1 << 20  # of all three matrices, up to which prefetching gains nothing
_LEAST_PREFETCHING = 32  # the depth at which a tile lasts long enough to prefetch for the next
_TASK_CYCLES = 1_000_000  # longer tasks would leave threads waiting for the last one
_PADDING = 16  # entries after a table, for vectors that start at its end


def launch(step: Product, threads: int) -> Launch:
    (a, b), (c,), batch, inner = step.inputs, step.outputs, step.batch, step.inner
    split, size = len(a.shape) - inner, c.buffer.itemsize
    groups = [
        *(
            a.along(axes)
            for axes in (range(batch), range(batch, split), range(split, len(a.shape)))
        ),
        *(b.along(axes) for axes in (range(batch), range(batch, batch + inner))),
        b.along(range(batch + inner, len(b.shape))),
        *(c.along(axes) for axes in (range(1, 1 + batch), range(1 + batch, 1 + split))),
    ]
    sizes = [math.prod(groups[i].shape) for i in (0, 1, 2, 5)]
    count, rows, depth, columns = map(typical, sizes)
    target, parts = jit.host(), c.shape[0]
    lanes = target.lanes(size)
    tile = product_kernel.tile_panels(target)[0] * lanes
    block_depth = _even_share(-(-sizes[2] // parts), _MOST_DEPTH, lanes)
    most_width = max(_BLOCK_BYTES // (block_depth * size) // tile, _LEAST_TILES) * tile
    block_width = _even_share(sizes[3], most_width, tile)
    pitch = (block_depth + 1) * lanes * size  # a power of two would crowd one set of the cache
    nest = step.epilogue
    epilogue = reuse.launches(nest, grain=0, is_epilogue=True)[0] if nest else None
    extra = epilogue.cycles / (rows * columns) if epilogue else 0
    tasks = Later(_tasks, (*sizes, extra, parts, c.strides[0] * size, threads, lanes, tile))
    words: list[Any] = [a, b, c, tasks, *map(table_of, groups)]
    words.append(Later(_offsets, ((block_width,), (size,))))
    words.append(Later(_offsets, ((GROUP // lanes, lanes), (pitch, size))))
    words.append(Later(_offsets, ((block_depth,), (lanes * size,))))
    words += [block_depth, block_width, pitch, int(_packs_a(groups[2].typical, columns, tile))]
    is_large = sum(ref.footprint for ref in (a, b, c)) * size > _CACHED_BYTES
    words += [int(is_large and depth >= _LEAST_PREFETCHING), int(step.is_tested), int(step.adds)]
    words += [epilogue.address, *epilogue.words] if epilogue else [0]
    address = jit.kernel(product_kernel.generate, c.buffer.dtype)
    scratch = LIST_BYTES + (block_width + GROUP) // lanes * pitch
    cycles = _cycles(count, rows, depth, columns, extra, lanes)
    flops = 2 * count * rows * depth * columns + (epilogue.flops if epilogue else 0)
    chunks = Later(len, (tasks,))
    return Launch(step.node, address, words, chunks, cycles, scratch, flops, epilogue=epilogue)


def _cycles(count: int, rows: int, depth: int, columns: int, extra: float, lanes: int) -> float:
    """`extra` is the epilogue's, for each element."""
    multiplying = depth * -(-columns // lanes) * (rows / 2 + 4)
    return count * (multiplying + rows * columns * (1 / lanes + extra))


@functools.lru_cache(maxsize=256)
def _tasks(
    count: int,
    rows: int,
    depth: int,
    columns: int,
    extra: float,
    parts: int,
    apart: int,
    threads: int,
    lanes: int,
    tile: int,
) -> Array:
    cycles = _cycles(count, rows, depth, columns, extra, lanes)
    cuts = _cuts(cycles, threads, count, parts, rows, columns)
    tasks = [
        (*bs, *ms, *ns, *ks, part * apart)
        for bs, (part, ks), ms, ns in itertools.product(
            _ranges(count, cuts[0], 1),
            enumerate(itertools.pairwise(depth * part // parts for part in range(parts + 1))),
            _ranges(rows, cuts[1], ROWS),
            _ranges(columns, cuts[2], tile),
        )
    ]
    return np.array(tasks, "int64")


def _packs_a(depths: Ref, columns: int, tile: int) -> bool:
    """Read in place, each k of a strip whose rows are not contiguous takes a whole cache line."""
    _, (strides,) = merged_axes(depths.shape, [depths.strides])
    return (
        bool(strides) and abs(strides[-1]) * depths.buffer.itemsize >= 256 and columns >= 3 * tile
    )


def _even_share(total: int, most: int, grain: int) -> int:
    share = most if isinstance(total, Size) else -(-total // -(-total // most))
    return -(-share // grain) * grain


def _cuts(
    cycles: float, threads: int, count: int, parts: int, rows: int, columns: int
) -> list[int]:
    """Into how many pieces the batch, the rows and the columns are cut. No sum depends on that."""
    if threads == 1 or cycles < 2 * CHUNK_CYCLES:
        wanted = 1 + int(cycles // (8 * _TASK_CYCLES))
    else:
        wanted = min(threads, int(cycles // CHUNK_CYCLES)) * (
            1 + int(cycles / threads // _TASK_CYCLES)
        )
    cuts = [min(count, -(-wanted // parts)), 1, 1]
    while math.prod(cuts) * parts < wanted:
        # Each cut of the rows packs B again, and each cut of the columns reads A again.
        height, width = rows / cuts[1], columns / cuts[2]
        least_height, least_width = (
            (768, 512) if math.prod(cuts) * parts >= threads else (2 * ROWS, 32)
        )
        if width >= least_width and (2 * width > height or height < least_height):
            cuts[2] *= 2
        elif height >= least_height:
            cuts[1] *= 2
        else:
            break
    return cuts


def _ranges(total: int, pieces: int, grain: int) -> list[tuple[int, int]]:
    if pieces == 1:
        return [(0, total)]
    grains = -(-total // grain)
    edges = sorted({min(grains * i // pieces * grain, total) for i in range(pieces + 1)})
    return list(itertools.pairwise(edges))


def table_of(ref: Ref) -> Later:
    sizes, (strides,) = merged_axes(ref.shape, [ref.strides])
    return Later(
        _offsets, (tuple(sizes), tuple(stride * ref.buffer.itemsize for stride in strides))
    )


@functools.lru_cache(maxsize=64)  # few, since a table is as long as its axis
def _offsets(sizes: Sequence[int], strides: Sequence[int]) -> Array:
    if len(sizes) == 1:
        return np.minimum(np.arange(sizes[0] + _PADDING), sizes[0] - 1) * strides[0]
    offsets = np.zeros(1, "int64")
    for size, stride in zip(sizes, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return np.concatenate([offsets, offsets[-1:].repeat(_PADDING)])
