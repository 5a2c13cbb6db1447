"""The generator of the one matrix kernel, `C[b, m, n] = sum over k of A[b, m, k] * B[b, k, n]`.

Every index goes through a table of byte offsets, so transposed operands and the windows of a
convolution need no code of their own. A block of B is packed into panels one vector wide; a tile of
`ROWS` rows and a few panels then stays in registers for the whole block.

For large operands, each group of rows lists the cache lines that are needed next, and its tiles
prefetch those one at a time while they multiply.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphad.backends.native.blocks import LINE, ROWS, transposed
from graphad.backends.native.code import (
    BYTES,
    INT,
    POINTER,
    SCALARS,
    VOID,
    Code,
    Entry,
    Type,
    Value,
    alarm_unless_finite,
    step_function,
)
from graphad.backends.native.jit import Target
from graphad.ir.dtypes import DType

GROUP = 48  # rows of A that are packed at a time: a multiple of ROWS and of any vector's lanes
LIST_BYTES = 64 << 10  # of addresses to prefetch, beyond which the rest are left out
_UNROLL = 4
_LEAST_MASKED = 32  # bytes of a vector; processors with shorter ones have no masked loads
_LISTED = 8  # addresses at a time


def tile_panels(target: Target) -> tuple[int, ...]:
    """The widths of tile, in panels, widest first."""
    return (4, 2, 1) if target.registers >= 32 else (2, 1)


def generate(target: Target, dtype: DType) -> str:
    scalar = SCALARS[dtype]
    vector = Type(scalar, target.lanes(BYTES[scalar]))
    code = Code()
    _pack(code, vector)
    _list(code, vector.itemsize)
    for panels in tile_panels(target):
        _tile(code, vector, panels)
    with step_function(code) as entry:
        _Task(entry, vector, tile_panels(target)).run()
    return code.text()


class _Range(NamedTuple):
    start: Value
    length: Value

    def of(self, table: Value) -> tuple[Value, Value]:
        return table.plus(self.start * 8), self.length


class _Group(NamedTuple):
    """Some rows of A, and the block of B that they multiply."""

    batch: Value
    columns: _Range
    depths: _Range
    rows: _Range


class _Task:
    """A chunk is a row of the table of tasks: ranges of b, m, n and k, and an offset into C."""

    def __init__(self, entry: Entry, vector: Type, widths: Sequence[int]) -> None:
        args, self.code, self.vector, self.widths = entry.args, entry.chunk.code, vector, widths
        self.a, self.b, self.c = args.array(), args.array(), args.array()
        tasks, self.a_batch, self.a_rows, self.a_depth = (args.table() for _ in range(4))
        self.b_batch, self.b_depth, self.b_columns = (args.table() for _ in range(3))
        self.c_batch, self.c_rows, self.c_columns = (args.table() for _ in range(3))
        self.packed_rows, self.packed_depth = args.table(), args.table()
        self.block_depth, self.block_width, self.pitch = args.several(3)
        packs_a, self.prefetches, is_tested, self.keeps = args.several(4)
        self.epilogue, self.epilogue_args = args.word(), (args.rest(), args.slots)
        self.is_packed = packs_a.differs(0)
        self.slots = is_tested.differs(0).select(args.slots, Value(self.code, POINTER, "null"))
        *edges, self.part = (tasks[entry.chunk * 9 + i] for i in range(9))
        self.b0, self.b1, self.m0, self.m1, self.n0, self.n1, self.k0, self.k1 = edges
        self.lines, self.packed_b = entry.scratch, entry.scratch.plus(LIST_BYTES)
        self.packed_a = self.packed_b.plus(self.block_width // vector.lanes * self.pitch)

    def run(self) -> None:
        with (
            self.code.loop(self.b0, self.b1) as batch,
            self.code.loop(self.n0, self.n1, self.block_width) as n,
            self.code.loop(self.k0, self.k1, self.block_depth) as k,
            self.code.loop(self.m0, self.m1, GROUP) as m,
        ):
            group = self._group(batch.index, n.index, k.index, m.index)
            with self.code.loop(0, self.prefetches, 1, [self.code.like(0, INT)]) as once:
                once.state = [self._list_ahead(group)]
            self._multiply(group, *once.state)
            with self.code.when(self.epilogue.differs(0) & (k.index + self.block_depth >= self.k1)):
                self._apply_epilogue(group)

    def _apply_epilogue(self, group: _Group) -> None:
        """Its bounds take the place of the list, which is used up."""
        for i, (start, length) in enumerate([group.rows, group.columns]):
            self.lines[2 * i], self.lines[2 * i + 1] = start, start + length
        chunk = self.code.like(0, INT)
        self.code.call(INT, self.epilogue.as_pointer(), *self.epilogue_args, chunk, self.lines)

    def _group(self, batch: Value, n: Value, k: Value, m: Value) -> _Group:
        axes = (n, self.n1, self.block_width), (k, self.k1, self.block_depth), (m, self.m1, GROUP)
        return _Group(batch, *(_Range(x, (stop - x).at_most(most)) for x, stop, most in axes))

    def _after(self, group: _Group) -> _Group:
        m = group.rows.start + GROUP
        k = group.depths.start + (m < self.m1).select(0, self.block_depth)
        n = group.columns.start + (k < self.k1).select(0, self.block_width)
        batch = (group.batch + (n < self.n1).select(0, 1)).at_most(self.b1 - 1)
        axes = (n, self.n0, self.n1), (k, self.k0, self.k1), (m, self.m0, self.m1)
        return self._group(batch, *((x < stop).select(x, start) for x, start, stop in axes))

    def _of_a(self, group: _Group) -> tuple[Value, ...]:
        start = self.a.plus(self.a_batch[group.batch])
        return start, *group.depths.of(self.a_depth), *group.rows.of(self.a_rows)

    def _of_b(self, group: _Group, first: Value | int) -> tuple[Value, ...]:
        """The columns of the tile that starts there, or none if they are packed already."""
        count = (group.columns.length - first).at_most(self.widths[0] * self.vector.lanes)
        depths = _Range(
            group.depths.start, group.rows.start.equals(self.m0).select(group.depths.length, 0)
        )
        columns = _Range(group.columns.start + first, count).of(self.b_columns)
        return self.b.plus(self.b_batch[group.batch]), *depths.of(self.b_depth), *columns

    def _of_c(self, group: _Group) -> tuple[Value, ...]:
        offset = self.c_batch[group.batch] + self.part + group.columns.start * self.vector.itemsize
        return (
            self.c.plus(offset),
            *group.rows.of(self.c_rows),
            self.c_columns,
            group.columns.length,
        )

    def _list_ahead(self, group: _Group) -> Value:
        """Its own later tiles of B, and then what the next group needs. Gives the list's length."""
        code, following = self.code, self._after(group)
        width = self.widths[0] * self.vector.lanes
        with code.loop(width, group.columns.length, width, [code.like(0, INT)]) as tile:
            block = self._of_b(group, tile.index)
            tile.state = [code.call(INT, "list", self.lines, *tile.state, *block)]
        (length,) = tile.state
        for block in self._of_a(following), self._of_b(following, 0), self._of_c(following):
            length = code.call(INT, "list", self.lines, length, *block)
        return length

    def _multiply(self, group: _Group, listed: Value) -> None:
        code, lanes, is_packed = self.code, self.vector.lanes, self.is_packed
        left, depths, depth, rows, count = block = self._of_a(group)
        with code.when(is_packed):
            code.call(INT, "pack", self.packed_a, self.pitch, *block)
        left, rows = is_packed.select(self.packed_a, left), is_packed.select(self.packed_rows, rows)
        depths = is_packed.select(self.packed_depth, depths)
        corner, c_rows, _, _, width = self._of_c(group)
        adds = (group.depths.start > self.k0).converted("zext", "i64") | self.keeps
        done, line = code.like(0, INT), self.lines.converted("ptrtoint", "i64")
        end = line + listed
        for panels in self.widths:
            # A narrower tile is used only when the columns that are left fit in it.
            with code.loop(done, width - panels // 2 * lanes, panels * lanes, [line]) as tile:
                right = self.packed_b.plus(tile.index // lanes * self.pitch)
                target = corner.plus(tile.index * self.vector.itemsize)
                code.call(INT, "pack", right, self.pitch, *self._of_b(group, tile.index))
                with code.loop(0, count, ROWS, tile.state) as strip:
                    last = (count - strip.index).at_most(ROWS) - 1
                    tables = rows.plus(strip.index * 8), c_rows.plus(strip.index * 8)
                    args = [left, *tables, last, depths, depth, right, self.pitch, target]
                    args += [width - tile.index, adds, self.slots, *strip.state, end]
                    strip.state = [code.call(INT, f"tile{panels}", *args)]
                tile.state = strip.state
            done, (line,) = tile.index, tile.state


def _list(code: Code, size: int) -> None:
    """Appends the cache lines of `source[first[i] + second[j]]`, and gives the list's new length.

    It takes one of the axes to be contiguous. If neither is, some lines are not prefetched.
    """
    types = POINTER, INT, POINTER, POINTER, INT, POINTER, INT
    with code.function("list", *types) as (lines, length, source, *axes):
        is_first = (axes[0][1] - axes[0][0]).equals(size)
        along, run, across, count = (is_first.select(axes[i], axes[i ^ 2]) for i in range(4))
        base = source.converted("ptrtoint", "i64")
        with code.loop(0, (run > 0).select(count, 0), _LISTED, [length]) as i:
            starts = across.plus(i.index * 8).load(Type("i64", _LISTED))
            with code.loop(0, run, LINE // size, i.state) as j:
                lines.plus(*j.state).store(starts + (base + along[j.index]).splat(_LISTED))
                j.state = [(j.state[0] + 8 * _LISTED).at_most(LIST_BYTES - 8 * _LISTED)]
            i.state = j.state
        code.leave(*i.state)


def _pack(code: Code, vector: Type) -> None:
    """Copies `source[depths[k] + columns[n]]` to panels `[n / lanes][k][n % lanes]`.

    It works in squares, each in the fastest way that its offsets allow. Tables are padded with
    their last entry, so a square at an edge reads only elements that exist.
    """
    lanes, size = vector.lanes, BYTES[vector.scalar]
    row_bytes = lanes * size

    def run(table: Value, count: Value) -> tuple[Value, Value | None]:
        """Whether the elements are neighbours, and which of them exist, if loads can be masked."""
        steps = table.load(Type("i64", lanes)) - table[0].splat(lanes)
        is_next = steps.equals(code.counting(lanes) * size)
        if row_bytes < _LEAST_MASKED:
            return is_next.all(), None
        exists = code.counting(lanes) < count.splat(lanes)
        return (is_next | ~exists).all(), exists

    types = POINTER, INT, POINTER, POINTER, INT, POINTER, INT
    with code.function("pack", *types) as params:
        packed, pitch, source, depths, depth, columns, width = params
        with code.loop(0, depth, lanes) as k:
            down = depths.plus(k.index * 8)
            (runs_down, tall), offsets = run(down, depth - k.index), [down[i] for i in range(lanes)]
            with code.loop(0, width, lanes, [packed.plus(k.index * row_bytes)]) as n:
                across, (square,) = columns.plus(n.index * 8), n.state
                runs_across, wide = run(across, width - n.index)
                with code.when(runs_across):
                    first = source.plus(across[0])
                    for i, offset in enumerate(offsets):
                        square.plus(i * row_bytes).store(_load(first.plus(offset), vector, wide))
                with code.when(~runs_across & runs_down):
                    first = source.plus(offsets[0])
                    loaded = [_load(first.plus(across[i]), vector, tall) for i in range(lanes)]
                    for i, row in enumerate(transposed(loaded)):
                        square.plus(i * row_bytes).store(row)
                with code.when(~runs_across & ~runs_down), code.loop(0, lanes) as each:
                    first = source.plus(down[each.index])
                    items = [first.plus(across[i]).load(Type(vector.scalar)) for i in range(lanes)]
                    square.plus(each.index * row_bytes).store(code.vector(items))
                n.state = [square.plus(pitch)]


def _load(place: Value, vector: Type, mask: Value | None) -> Value:
    if mask is None:
        return place.load(vector)
    align, zeros = place.code.like(vector.itemsize, Type("i32")), place.code.like(0, vector)
    return place.code.call(
        vector, f"llvm.masked.load.{vector.suffix}.p0", place, align, mask, zeros
    )


def _tile(code: Code, vector: Type, panels: int) -> None:
    """Gives the place in the list that its prefetching has reached.

    Rows after `last` repeat it, so the bottom edge needs no code of its own.
    """
    lanes, size = vector.lanes, BYTES[vector.scalar]
    row_bytes = lanes * size
    types = POINTER, POINTER, POINTER, INT, POINTER, INT, POINTER, INT, POINTER, INT, INT, POINTER
    with code.function(f"tile{panels}", *types, INT, INT) as params:
        a, a_rows, c_rows, last, depths, depth, b, pitch, c, width, adds, slots, line, end = params
        rows = [a.plus(a_rows[last.at_most(i)]) for i in range(ROWS)]
        # A panel beyond the width was never packed, and what lies there could raise the alarm.
        last_panel = (width - 1) // lanes
        columns = [b.plus(pitch * last_panel.at_most(j)) for j in range(panels)]

        for i in range(ROWS):
            row = c.plus(c_rows[last.at_most(i)])
            for j in range(0, panels * row_bytes, LINE):
                row.plus(j).prefetch()

        def advance(k: Value, extra: int, sums: Sequence[Value]) -> list[Value]:
            offset = depths.plus(k * 8)[extra]
            right = [
                each.plus(k * row_bytes).plus(extra * row_bytes).load(vector) for each in columns
            ]
            following = []
            for i, row in enumerate(rows):
                left = row.plus(offset).load(Type(vector.scalar)).splat(lanes)
                following += [left.fma(right[j], sums[i * panels + j]) for j in range(panels)]
            return following

        with code.loop(
            0, depth - (_UNROLL - 1), _UNROLL, [line, *[code.like(0, vector)] * (ROWS * panels)]
        ) as k:
            line, *sums = k.state
            with code.when(line < end):  # more at a time would hold up the loads of B
                line.as_pointer()[0].as_pointer().prefetch(locality=2)
            for extra in range(_UNROLL):
                sums = advance(k.index, extra, sums)
            k.state = [line + 8, *sums]
        line, *sums = k.state
        with code.loop(k.index, depth, 1, sums) as rest:
            rest.state = advance(rest.index, 0, rest.state)

        starts = [c.plus(c_rows[last.at_most(i)]) for i in range(ROWS)]
        places = [start.plus(j * row_bytes) for start in starts for j in range(panels)]
        with code.when(width >= panels * lanes):
            _finish(code, rest.state, places, adds, slots, None, line)
        remaining = (width - (panels - 1) * lanes).converted("trunc", "i32").splat(lanes)
        masks = [
            code.counting(lanes, "i32") < remaining + (panels - 1 - j) * lanes
            for j in range(panels)
        ]
        is_whole = [j < panels // 2 for j in range(panels)]
        edge = [None if whole else mask for whole, mask in zip(is_whole, masks, strict=True)]
        _finish(code, rest.state, places, adds, slots, edge * ROWS, line)


def _finish(
    code: Code,
    sums: Sequence[Value],
    places: Sequence[Value],
    adds: Value,
    slots: Value,  # or null, if the result is not tested
    masks: Sequence[Value | None] | None,
    result: Value,
) -> None:
    """Stores the tile and returns. All loads come first, because repeated rows share a place."""
    vector = sums[0].type
    align = code.like(BYTES[vector.scalar], Type("i32"))
    targets = list(zip(places, masks or [None] * len(places), strict=True))

    def store(values: Sequence[Value]) -> None:
        for value, (place, mask) in zip(values, targets, strict=True):
            if mask is None:
                place.store(value)
            else:
                code.call(VOID, f"llvm.masked.store.{vector.suffix}.p0", value, place, align, mask)
        with code.when(slots.converted("ptrtoint", "i64").differs(0)):
            alarm_unless_finite(slots, *values)
        code.leave(result)

    with code.when(adds.equals(0)):
        store(sums)
    store([x + _load(place, vector, mask) for x, (place, mask) in zip(sums, targets, strict=True)])
