"""Small matrices inside a kernel: moving, transposing and multiplying them."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphad.backends.native.code import (
    INT,
    POINTER,
    Code,
    Operand,
    Type,
    Value,
    alarm_unless_finite,
)

ROWS = 6  # of a product that stay in registers
LINE = 64  # bytes of a cache line
_RING = 8192  # lines
_AT_A_TIME = 2  # lines of a row that are added
QUEUE_BYTES = LINE + 8 * _RING
_UNROLL = 2
_BLOCK = POINTER, INT, INT


class Block(NamedTuple):
    start: Value
    row: Any  # bytes from one to the next, as a value or a number
    column: Any

    def at(self, row: Operand, column: Operand) -> Block:
        return self._replace(start=self.start.plus(self.row * row).plus(self.column * column))

    @property
    def transposed(self) -> Block:
        return Block(self.start, self.column, self.row)


class Queue(NamedTuple):
    """A ring of the cache lines that will soon be needed, which `multiply` prefetches in turn."""

    ends: Value  # how many lines have been taken, and how many added

    def item(self, number: Value) -> Value:
        return self.ends.plus(LINE).plus((number & (_RING - 1)) * 8)

    def clear(self) -> None:
        self.ends[0] = self.ends[1] = 0

    def add(self, block: Block, rows: Operand, columns: Operand) -> None:
        code = self.ends.code
        code.call(INT, "expect", self.ends, *(code.like(x, INT) for x in (*block, rows, columns)))


def define_expect(code: Code, itemsize: int) -> None:
    """For `Queue.add`, which passes over a block whose rows are not contiguous."""
    with code.function("expect", POINTER, *_BLOCK, INT, INT) as (ends, *start, rows, columns):
        queue, block = Queue(ends), Block(*start)
        lines = block.column.equals(itemsize).select((columns * itemsize + (LINE - 1)) // LINE, 0)
        with code.loop(0, lines, _AT_A_TIME, [ends[1]]) as j:
            first = block.start.converted("ptrtoint", "i64").splat(_AT_A_TIME)
            first += (j.index.splat(_AT_A_TIME) + code.counting(_AT_A_TIME)) * LINE
            with code.loop(0, rows, 1, [*j.state, first]) as i:
                queue.item(i.state[0]).store(i.state[1])
                i.state = [i.state[0] + _AT_A_TIME, i.state[1] + block.row.splat(_AT_A_TIME)]
            j.state = i.state[:1]
        ends[1] = j.state[0]


def transposed(rows: list[Value]) -> list[Value]:
    """Exchanges ever smaller blocks across the diagonal."""
    lanes = len(rows)
    block = lanes // 2
    while block:
        low = [i + (lanes - block) * bool(i & block) for i in range(lanes)]
        for i in (i for i in range(lanes) if not i & block):
            pair = rows[i], rows[i + block]
            rows[i] = pair[0].shuffled(low, pair[1])
            rows[i + block] = pair[0].shuffled([index + block for index in low], pair[1])
        block //= 2
    return rows


def define_move(code: Code, vector: Type) -> None:
    """`move(*target, *source, rows, columns, adds, slots)` also tests that all is finite."""
    lanes, size = vector.lanes, vector.itemsize
    with code.function("move", *_BLOCK, *_BLOCK, INT, INT, INT, POINTER) as params:
        target, source, (rows, columns, adds, slots) = (
            Block(*params[:3]),
            Block(*params[3:6]),
            params[6:],
        )

        def put(place: Value, value: Value) -> Value:
            with code.loop(0, adds, 1, [value]) as once:
                once.state = [value + place.load(value.type)]
            place.store(once.state[0])
            return once.state[0]

        is_dense = target.column.equals(size)
        is_straight = is_dense & source.column.equals(size)
        is_crossed = is_dense & ~is_straight & source.row.equals(size) & adds.equals(0)
        wide, tall = columns // lanes * lanes, is_crossed.select(rows // lanes * lanes, 0)
        with code.loop(0, is_straight.select(rows, 0)) as i:
            with code.loop(0, wide, lanes, [code.like(0, vector)]) as j:
                value = source.at(i.index, j.index).start.load(vector)
                j.state = [j.state[0] + put(target.at(i.index, j.index).start, value)]
            alarm_unless_finite(slots, *j.state)
        with code.loop(0, tall, lanes) as i, code.loop(0, wide, lanes) as j:
            square = [source.at(i.index, j.index + n).start.load(vector) for n in range(lanes)]
            alarm_unless_finite(slots, *square)
            for n, row in enumerate(transposed(square)):
                target.at(i.index + n, j.index).start.store(row)
        with (
            code.loop(0, rows) as i,
            code.loop((is_straight | (i.index < tall)).select(wide, 0), columns) as j,
        ):
            value = source.at(i.index, j.index).start.load(Type(vector.scalar))
            alarm_unless_finite(slots, put(target.at(i.index, j.index).start, value))


def define_margins(code: Code, vector: Type) -> None:
    """`margins(*block, rows, columns)` clears what `multiply` reads beyond a dense block's edges.

    No result depends on it, but leftover bytes may be subnormal floats, which are far slower.
    """
    with code.function("margins", *_BLOCK, INT, INT) as (*start, rows, columns):
        block, whole = Block(*start), columns // vector.lanes * vector.lanes
        with (
            code.loop(0, (rows + (ROWS - 1)) // ROWS * ROWS) as i,
            code.loop((i.index < rows).select(whole, 0), columns, vector.lanes) as j,
        ):
            block.at(i.index, j.index).start.store(code.like(0, vector))
        with code.loop(0, rows) as i:  # which are rows too, once it is transposed
            block.at(i.index, columns).start.store(code.like(0, Type(vector.scalar, 8)))


def multiply(
    c: Block,
    a: Block,
    b: Block,
    vector: Type,
    queue: Queue,
    rows: Value,
    depth: Value,
    factors: Value | None = None,
    diagonal: Value | None = None,
) -> None:
    """`c = a @ b`, plus `c * factors` where those are not zero. Constant strides make it fast.

    `b` and `c` are one vector wide. It rounds `rows` up to a multiple of `ROWS`. With
    `diagonal`, row `i` of `a` is zero before column `i + diagonal`.
    """
    code, one = rows.code, Type(vector.scalar)
    end = queue.ends[1]
    with code.loop(0, rows, ROWS, [queue.ends[0]]) as strip:
        done = (strip.index + diagonal).at_least(0) if diagonal else code.like(0, INT)
        sums = [code.like(0, vector)] * ROWS
        for count in _UNROLL, 1:
            places = [a.at(strip.index, done).start, b.at(done, 0).start]
            with code.loop(done, depth - (count - 1), count, [*places, *strip.state, *sums]) as k:
                left, right = a._replace(start=k.state[0]), b._replace(start=k.state[1])
                front, *sums = k.state[2:]
                with code.when(front < end):
                    queue.item(front)[0].as_pointer().prefetch(locality=2)
                for step in range(count):
                    row = right.at(step, 0).start.load(vector)
                    terms = (
                        left.at(i, step).start.load(one).splat(vector.lanes) for i in range(ROWS)
                    )
                    sums = [x.fma(row, total) for x, total in zip(terms, sums, strict=True)]
                k.state = [left.at(0, count).start, right.at(count, 0).start, front + 1, *sums]
            done, strip.state, sums = k.index, k.state[2:3], k.state[3:]
        for i, total in enumerate(sums):
            place = c.at(strip.index, 0).at(i, 0).start
            if factors:
                total = factors.equals(0).select(0, place.load(vector)).fma(factors, total)
            place.store(total)
    queue.ends[0] = strip.state[0].at_most(end)
