"""Attention and its gradient in blocks, so that no matrix of scores is ever whole.

Each lane of a vector takes one query. The softmax over the keys then needs no sum across lanes, and
every product is `c[row, lanes] = sum over k of a[row, k] * b[k, lanes]`. The forward pass keeps a
running maximum and sum for each query, from which the reverse pass finds the weights again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from graphad.backends.native import elementary, jit, pool
from graphad.backends.native.blocks import (
    QUEUE_BYTES,
    ROWS,
    Block,
    Queue,
    define_expect,
    define_margins,
    define_move,
    multiply,
)
from graphad.backends.native.code import (
    INT,
    SCALARS,
    Arguments,
    Code,
    Type,
    Value,
    as_word,
    step_function,
)
from graphad.backends.native.launch import CHUNK_CYCLES, Launch
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import DType
from graphad.ir.primitives.random import threshold
from graphad.ir.sizes import typical

_KEYS = 16 * ROWS  # of a block
_PADDING = 16  # elements, since rows a power of two apart would crowd a few sets of the cache
_ROUND_CYCLES = 500_000  # of a chunk, beside which its unprefetched first block is small


class Variant(NamedTuple):
    dtype: DType
    is_backward: bool
    is_causal: bool
    room: int  # for a head's features, and the rows that a product rounds up to
    queries: int  # of a block
    query_lanes: int  # of a tile
    feature_lanes: int  # of a tile, for the slopes of keys and values
    extras: tuple[str, ...]  # of "mask", "bias" and "key"
    uniform: tuple[str, ...]  # those that are the same for all queries


def launch(step: Kernel) -> Launch:
    attrs, (q, _, v) = step.node.attrs, step.inputs[:3]
    dtype, is_backward = q.buffer.dtype, len(step.outputs) == 3
    extras = zip(attrs["extras"], step.inputs[3:], strict=False)
    uniform = tuple(name for name, ref in extras if ref.shape and not ref.strides[2])
    (batch, heads, queries, width), (_, kv_heads, keys, kept) = q.shape, v.shape
    room = -(-max(width, kept) // 64) * 64 + _PADDING
    block = 128 if room * dtype.itemsize <= 640 else 64
    lanes = _tile_lanes(dtype, typical(queries)), _tile_lanes(dtype, min(width, kept))
    variant = Variant(
        dtype, is_backward, attrs["causal"], room, block, *lanes, attrs["extras"], uniform
    )
    tasks = batch * kv_heads if is_backward else batch * heads * -(-queries // block)
    flops = typical(batch * heads * queries * keys) * (width + kept) * (5 if is_backward else 2)
    flops //= 1 + attrs["causal"]
    threads, cycles = pool.thread_count(), flops // 32
    rounds = 1 + cycles // (threads * _ROUND_CYCLES)
    chunks = max(min(typical(tasks), cycles // CHUNK_CYCLES, threads * rounds), 1)
    words: list[Any] = [tasks, chunks, heads, heads // kv_heads, queries, keys, width, kept]
    words += [as_word(x, dtype) for x in (attrs["scale"], 1 / (1 - attrs["rate"]))]
    words.append(threshold(attrs["rate"]))
    for ref in (*step.inputs, *step.outputs):
        words += [ref, *(stride * ref.buffer.itemsize for stride in ref.strides or (0,) * 4)]
    scratch = (
        QUEUE_BYTES
        + (
            room * (2 * (block + ROWS) + 3 * _KEYS + 1)
            + (block + _PADDING) * (3 * room + 2 * _KEYS + ROWS)
        )
        * dtype.itemsize
    )
    return Launch(step.node, jit.kernel(_generate, variant), words, chunks, cycles, scratch, flops)


def _tile_lanes(dtype: DType, length: int) -> int:
    """Four vectors load the least for each multiply-add, but pay only if they are mostly full."""
    target = jit.host()
    two = 2 * target.lanes(dtype.itemsize)
    is_wide = target.registers >= 32 and -(-length // two) not in (1, 3)
    return 2 * two if is_wide else two


class _Array:
    """`[batch, head, time, feature]`, with any strides."""

    def __init__(self, args: Arguments) -> None:
        self.start, self.strides = args.array(), args.several(4)

    def at(self, batch: Value, head: Value, time: Value | int) -> Block:
        by_batch, by_head, by_time, by_feature = self.strides
        return Block(
            self.start.plus(batch * by_batch + head * by_head + time * by_time), by_time, by_feature
        )


def _generate(target: jit.Target, variant: Variant) -> str:
    code, scalar = Code(), SCALARS[variant.dtype]
    lanes = target.lanes(variant.dtype.itemsize)
    define_move(code, Type(scalar, lanes))
    define_margins(code, Type(scalar, max(variant.query_lanes, variant.feature_lanes)))
    define_expect(code, variant.dtype.itemsize)
    with step_function(code) as (args, chunk, scratch):
        tasks, chunks = args.several(2)
        kernel = _Kernel(args, scratch, variant, Type(scalar, variant.query_lanes))
        # The slopes of heads that share keys add up, so one task has all their queries.
        blocks = kernel.sharing * kernel.groups if variant.is_backward else 1
        first, end = (tasks * (chunk + i) // chunks * blocks for i in (0, 1))
        with code.loop(first, end) as number:
            kernel.queue.clear()
            each = map(kernel.queries_of, (number.index, (number.index + 1).at_most(end - 1)))
            (kernel.backward if variant.is_backward else kernel.forward)(*each)
    return code.text()


class _Queries(NamedTuple):
    batch: Value
    head: Value
    first: Value
    length: Value

    def of(self, array: _Array) -> Block:
        return array.at(self.batch, self.head, self.first)


class _Kernel:
    def __init__(self, args: Arguments, scratch: Value, variant: Variant, vector: Type) -> None:
        self.code, self.slots, self.variant, self.vector = scratch.code, args.slots, variant, vector
        self.heads, self.sharing, self.queries, self.keys = args.several(4)
        (self.width, self.kept), self.room = args.several(2), variant.room
        self.scale, self.boost = (args.number(vector.scalar).splat(vector.lanes) for _ in range(2))
        self.block, self.pitch = variant.queries, variant.queries + _PADDING
        self.groups = (self.queries + (self.block - 1)) // self.block
        self.threshold, self.queue = args.word(), Queue(scratch)
        self._free = scratch.plus(QUEUE_BYTES)
        self.q, self.k, self.v = (_Array(args) for _ in range(3))
        self.extras = {name: _Array(args) for name in variant.extras}
        self.out, self.stats = _Array(args), _Array(args)
        self.slopes = [_Array(args) for _ in range(4 * variant.is_backward)]  # of out, q, k and v
        self.q_t, self.sums_t = (
            self._scratch(self.room, self.pitch),
            self._scratch(self.room, self.pitch),
        )
        self.k_rows, self.v_rows = self._scratch(_KEYS, self.room), self._scratch(_KEYS, self.room)
        self.weights, self.running = (
            self._scratch(_KEYS, self.pitch),
            self._scratch(ROWS, self.pitch),
        )

    def _scratch(self, rows: int, columns: int) -> Block:
        block = Block(self._free, columns * self.vector.itemsize, self.vector.itemsize)
        self._free = block.at(rows, 0).start
        return block

    def _move(self, target: Block, source: Block, rows: Any, columns: Any, adds: Any = 0) -> None:
        args = (self.code.like(each, INT) for each in (*target, *source, rows, columns, adds))
        self.code.call(INT, "move", *args, self.slots)

    def _load(self, target: Block, source: Block, rows: Any, columns: Any) -> None:
        """Into the scratch memory."""
        self.code.call(INT, "margins", *(self.code.like(x, INT) for x in (*target, rows, columns)))
        self._move(target, source, rows, columns)

    def _product(self, c: Block, a: Block, b: Block, *rest: Value) -> None:
        multiply(c, a, b, self.vector, self.queue, *rest)

    def queries_of(self, number: Value) -> _Queries:
        """A head's last block comes first, since it sees the most keys."""
        head, first = number // self.groups, (self.groups - 1 - number % self.groups) * self.block
        length = (self.queries - first).at_most(self.block)
        return _Queries(head // self.heads, head % self.heads, first, length)

    def _keys_for(self, queries: _Queries) -> Value:
        end = (queries.first + queries.length).at_most(self.keys)
        return end if self.variant.is_causal else self.keys

    def _keys_at(self, array: _Array, queries: _Queries, first: Value | int) -> Block:
        return array.at(queries.batch, queries.head // self.sharing, first)

    @contextmanager
    def _key_blocks(self, own: _Queries, following: _Queries) -> Iterator[tuple[Value, Value]]:
        """The first key and the count. It also queues what later blocks read and write."""
        code, end, widths = self.code, self._keys_for(own), (self.width, self.kept)

        def expect(arrays: Sequence[_Array], queries: _Queries, first: Value | int) -> None:
            count = (self._keys_for(queries) - first).at_most(_KEYS)
            for array, width in zip(arrays, widths, strict=False):
                self.queue.add(self._keys_at(array, queries, first), count, width)

        with code.loop(0, end, _KEYS) as block:
            count = (end - block.index).at_most(_KEYS)
            self._load(self.k_rows, self._keys_at(self.k, own, block.index), count, self.width)
            self._load(self.v_rows, self._keys_at(self.v, own, block.index), count, self.kept)
            expect(self.slopes[2:], own, block.index)
            expect([self.k, self.v], own, block.index + _KEYS)
            last_but_one = (end - _KEYS - 1).at_least(0) // _KEYS * _KEYS  # the last may be short
            with code.when(block.index.equals(last_but_one)):
                written = (self.slopes[1], self.width) if self.slopes else (self.out, self.kept)
                self.queue.add(own.of(written[0]), own.length, written[1])
                self.queue.add(following.of(self.q), following.length, self.width)
                for array in (self.slopes[0], self.out) if self.slopes else ():
                    self.queue.add(following.of(array), following.length, self.kept)
                expect([self.k, self.v], following, 0)
            yield block.index, count

    def _seen(self, count: Value, first_key: Value, first_query: Value) -> Value:
        """How many keys of a block some query of a vector may see."""
        reach = first_query + self.vector.lanes - first_key
        return count.at_most(reach).at_least(0) if self.variant.is_causal else count

    def _score(self, product: Value, place: Sequence[Value], key: Value) -> Value:
        code, lanes, score = self.code, self.vector.lanes, product * self.scale
        if "bias" in self.extras:
            score = score + self._extra("bias", self.vector.scalar, place, key)
        if "mask" in self.extras:
            score = self._extra("mask", "i1", place, key).select(score, -math.inf)
        if self.variant.is_causal:
            ahead = (key - place[2]).at_least(0).converted("trunc", "i32").splat(lanes)
            score = (ahead <= code.counting(lanes, "i32")).select(score, -math.inf)
        return score

    def _extra(self, name: str, scalar: str, place: Sequence[Value], key: Value) -> Value:
        block, lanes = self.extras[name].at(*place), self.vector.lanes
        if name in self.variant.uniform:
            return block.at(0, key).start.load(Type(scalar)).splat(lanes)
        last = self.queries - 1 - place[2]
        return self.code.vector(
            [block.at(last.at_most(i), key).start.load(Type(scalar)) for i in range(lanes)]
        )

    def _dropped(self, place: Sequence[Value], key: Value, *values: Value) -> Sequence[Value]:
        if "key" not in self.extras:
            return values
        (batch, head, query), lanes = place, self.vector.lanes
        first = ((batch * self.heads + head) * self.queries + query) * self.keys + key
        index = first.splat(lanes) + self.code.counting(lanes) * self.keys.splat(lanes)
        bits = elementary.mix(self.extras["key"].start[0].splat(lanes), index)
        return [(bits < self.threshold.splat(lanes)).select(0, x * self.boost) for x in values]

    def forward(self, own: _Queries, following: _Queries) -> None:
        code, vector, (batch, head, first, count) = self.code, self.vector, own
        self._load(self.q_t, own.of(self.q).transposed, self.width, count)
        with code.loop(0, count, vector.lanes) as lane:
            for row, start in enumerate([-math.inf, 0]):
                self.running.at(row, lane.index).start.store(code.like(start, vector))
        with (
            self._key_blocks(own, following) as (first_key, keys),
            code.loop(0, count, vector.lanes) as lane,
        ):
            seen = self._seen(keys, first_key, first + lane.index)
            with code.when(seen > 0):
                self._absorb((batch, head, first + lane.index), lane.index, first_key, seen)
        with code.loop(0, count, vector.lanes) as lane:
            peak, mass = (self.running.at(row, lane.index).start for row in (0, 1))
            share = 1.0 / (total := mass.load(vector)).equals(0).select(1, total)
            peak.store(_shift(peak.load(vector)))
            mass.store(share)
            with code.loop(0, self.kept) as feature:
                place = self.sums_t.at(feature.index, lane.index).start
                place.store(place.load(vector) * share)
        self._move(own.of(self.out), self.sums_t.transposed, count, self.kept)
        self._move(own.of(self.stats), self.running.transposed, count, 2)

    def _absorb(self, place: Sequence[Value], lane: Value, first_key: Value, seen: Value) -> None:
        """A block of keys into the running sums of a vector of queries."""
        code, vector, weights = self.code, self.vector, self.weights.at(0, lane)
        peak, mass = (self.running.at(row, lane).start for row in (0, 1))
        self._product(weights, self.k_rows, self.q_t.at(0, lane), seen, self.width)
        with code.loop(0, seen, 1, [old := peak.load(vector)]) as key:
            cell = weights.at(key.index, 0).start
            cell.store(score := self._score(cell.load(vector), place, first_key + key.index))
            key.state = [key.state[0].at_least(score)]
        peak.store(key.state[0])
        shift = _shift(key.state[0])
        with code.loop(0, seen, 1, [code.like(0, vector)]) as key:
            cell = weights.at(key.index, 0).start
            weight = elementary.exp_below_zero(cell.load(vector) - shift)
            cell.store(self._dropped(place, first_key + key.index, weight)[0])
            key.state = [key.state[0] + weight]
        fading = elementary.exp_below_zero(old - shift)
        mass.store(mass.load(vector).fma(fading, key.state[0]))
        self._product(
            self.sums_t.at(0, lane), self.v_rows.transposed, weights, self.kept, seen, fading
        )

    def backward(self, own: _Queries, following: _Queries) -> None:
        code, vector, zero = self.code, self.vector, self.code.like(0, INT)
        (batch, head, first, count), (d_out, d_q, d_k, d_v) = own, self.slopes
        across = vector._replace(lanes=self.variant.feature_lanes)
        d_out_t, d_scores = self._scratch(self.room, self.pitch), self._scratch(_KEYS, self.pitch)
        q_rows, d_out_rows = (self._scratch(self.block + ROWS, self.room) for _ in range(2))
        terms, zeros = self._scratch(_KEYS, self.room), self._scratch(1, self.room)
        sums = (d_k, d_scores, q_rows, self.width), (d_v, self.weights, d_out_rows, self.kept)
        adds = (head % self.sharing > 0) | (first + count < self.queries)
        with code.when(~adds):  # the keys that no query sees
            with code.loop(0, self.room - _PADDING, across.lanes) as feature:
                zeros.at(0, feature.index).start.store(code.like(0, across))
            for target, _, _, width in sums:
                unseen = self._keys_at(target, own, end := self._keys_for(own))
                self._move(unseen, zeros._replace(row=zero), self.keys - end, width)
        self._load(q_rows, own.of(self.q), count, self.width)
        self._load(d_out_rows, own.of(d_out), count, self.kept)
        self._load(self.q_t, q_rows.transposed, self.width, count)
        self._load(d_out_t, d_out_rows.transposed, self.kept, count)
        self._load(self.sums_t, own.of(self.out).transposed, self.kept, count)
        self._load(self.running, own.of(self.stats).transposed, 2, count)
        with code.loop(0, count, vector.lanes) as lane:  # the mean slope of a query's weights
            with code.loop(0, self.kept, 1, [code.like(0, vector)]) as feature:
                a, b = (
                    x.at(feature.index, lane.index).start.load(vector)
                    for x in (self.sums_t, d_out_t)
                )
                feature.state = [a.fma(b, feature.state[0])]
            self.running.at(2, lane.index).start.store(feature.state[0])
        with self._key_blocks(own, following) as (first_key, keys):
            with code.loop(0, count, vector.lanes) as lane:
                place = batch, head, first + lane.index
                self._slopes(place, lane.index, first_key, keys, d_out_t, d_scores)
            diagonal = first_key - first if self.variant.is_causal else None
            for target, left, right, width in sums:
                with code.loop(0, width, across.lanes) as at:
                    blocks = terms.at(0, at.index), left, right.at(0, at.index)
                    multiply(*blocks, across, self.queue, keys, count, diagonal=diagonal)
                total = self._keys_at(target, own, first_key)
                self._move(total, terms, keys, width, adds.converted("zext", "i64"))
        self._move(own.of(d_q), self.sums_t.transposed, count, self.width)

    def _slopes(
        self,
        place: Sequence[Value],
        lane: Value,
        first_key: Value,
        keys: Value,
        d_out_t: Block,
        d_scores: Block,
    ) -> None:
        """The weights of a block of keys for a vector of queries, and their scores' slopes."""
        code, vector, seen = self.code, self.vector, self._seen(keys, first_key, place[2])
        weights, slopes = self.weights.at(0, lane), d_scores.at(0, lane)
        self._product(weights, self.k_rows, self.q_t.at(0, lane), seen, self.width)
        self._product(slopes, self.v_rows, d_out_t.at(0, lane), seen, self.kept)
        shift, share, mean = (self.running.at(row, lane).start.load(vector) for row in range(3))
        with code.loop(0, seen) as key:
            cells = [each.at(key.index, 0).start for each in (weights, slopes)]
            score = self._score(cells[0].load(vector), place, first_key + key.index)
            weight = elementary.exp_below_zero(score - shift) * share
            kept, slope = self._dropped(place, first_key + key.index, weight, cells[1].load(vector))
            cells[0].store(kept)
            cells[1].store(weight * self.scale * (slope - mean))
        with code.loop(seen, (keys + (ROWS - 1)) // ROWS * ROWS) as key:
            for each in (weights, slopes):
                each.at(key.index, 0).start.store(code.like(0, vector))
        goes_on = (first_key > 0).select(code.like(1, vector), 0)
        self._product(
            self.sums_t.at(0, lane), self.k_rows.transposed, slopes, self.width, seen, goes_on
        )


def _shift(peak: Value) -> Value:
    """A query that has seen nothing yet has no maximum."""
    return peak.equals(-math.inf).select(0, peak)
