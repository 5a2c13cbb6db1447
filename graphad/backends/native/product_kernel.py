"""The generator of the one matrix kernel, `C[b, m, n] = sum over k of A[b, m, k] * B[b, k, n]`.

Every index goes through a table of byte offsets, so transposed operands and the windows of a
convolution need no code of their own. A block of B is packed into panels one vector wide; a tile of
`ROWS` rows and a few panels then stays in registers for the whole block.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphad.backends.native.blocks import ROWS, transposed
from graphad.backends.native.code import (
    BYTES,
    INT,
    POINTER,
    SCALARS,
    VOID,
    Code,
    Type,
    Value,
    alarm_unless_finite,
    step_function,
)
from graphad.backends.native.jit import Target
from graphad.ir.dtypes import DType

GROUP = 48  # rows of A that are packed at a time: a multiple of ROWS and of any vector's lanes
_UNROLL = 4


def tile_panels(target: Target) -> tuple[int, ...]:
    """The widths of tile, in panels, widest first."""
    return (4, 2, 1) if target.registers >= 32 else (2, 1)


def generate(target: Target, dtype: DType) -> str:
    scalar = SCALARS[dtype]
    vector = Type(scalar, target.lanes(BYTES[scalar]))
    code = Code()
    _pack(code, vector)
    for panels in tile_panels(target):
        _tile(code, vector, panels)
    _entry(code, vector, tile_panels(target))
    return code.text()


def _entry(code: Code, vector: Type, widths: Sequence[int]) -> None:
    """A chunk is a row of the table of tasks: ranges of b, m, n and k, and an offset into C."""
    lanes, size = vector.lanes, BYTES[vector.scalar]
    with step_function(code) as (args, chunk, packed_b):
        a, b, c = args.array(), args.array(), args.array()
        tasks, a_batch, a_rows, a_depth, b_batch, b_depth, b_columns, c_batch, c_rows = (
            args.table() for _ in range(9)
        )
        block_depth, block_width, pitch, packs_a, is_tested, keeps = args.several(6)
        slots = is_tested.differs(0).select(args.slots, Value(code, POINTER, "null"))
        packed_rows, packed_depth = args.table(), args.table()
        b0, b1, m0, m1, n0, n1, k0, k1, part = (tasks[chunk * 9 + i] for i in range(9))
        packed_a, is_packed = packed_b.plus(block_width // lanes * pitch), packs_a.differs(0)

        def rows(batch: Value, n: Value, width: Value, k: Value, depth: Value) -> None:
            left, corner = a.plus(a_batch[batch]), c.plus(c_batch[batch] + part + n * size)
            adds = (k > k0).converted("zext", "i64") | keeps
            with code.loop(m0, m1, GROUP) as group:
                count, own_rows = (m1 - group.index).at_most(GROUP), a_rows.plus(group.index * 8)
                with code.when(is_packed):
                    code.call(
                        INT,
                        "pack",
                        packed_a,
                        pitch,
                        left,
                        a_depth.plus(k * 8),
                        depth,
                        own_rows,
                        count,
                    )
                source = is_packed.select(packed_a, left)
                row_table = is_packed.select(packed_rows, own_rows)
                depth_table = is_packed.select(packed_depth, a_depth.plus(k * 8))
                done: Value | int = 0
                for panels in widths:
                    # A narrower tile is used only when the columns that are left fit in it.
                    with (
                        code.loop(done, width - panels // 2 * lanes, panels * lanes) as tile,
                        code.loop(0, count, ROWS) as strip,
                    ):
                        last = (count - strip.index).at_most(ROWS) - 1
                        tables = (
                            row_table.plus(strip.index * 8),
                            c_rows.plus((group.index + strip.index) * 8),
                        )
                        right = packed_b.plus(tile.index // lanes * pitch)
                        target = corner.plus(tile.index * size)
                        code.call(
                            *(INT, f"tile{panels}", source, *tables, last, depth_table, depth),
                            *(right, pitch, target, width - tile.index, adds, slots),
                        )
                    done = tile.index

        with code.loop(b0, b1) as batch, code.loop(n0, n1, block_width) as n:
            width = (n1 - n.index).at_most(block_width)
            with code.loop(k0, k1, block_depth) as k:
                depth, right = (k1 - k.index).at_most(block_depth), b.plus(b_batch[batch.index])
                tables = b_depth.plus(k.index * 8), depth, b_columns.plus(n.index * 8), width
                code.call(INT, "pack", packed_b, pitch, right, *tables)
                rows(batch.index, n.index, width, k.index, depth)


def _pack(code: Code, vector: Type) -> None:
    """Copies `source[depths[k] + columns[n]]` to panels `[n / lanes][k][n % lanes]`.

    It works in squares, each in the fastest way that its offsets allow. Tables are padded with
    their last entry, so a square at an edge reads only elements that exist.
    """
    lanes, size = vector.lanes, BYTES[vector.scalar]
    row_bytes = lanes * size

    def is_run(table: Value) -> Value:
        steps = table.load(Type("i64", lanes)) - table[0].splat(lanes)
        return steps.equals(code.counting(lanes) * size).all()

    types = POINTER, INT, POINTER, POINTER, INT, POINTER, INT
    with code.function("pack", *types) as params:
        packed, pitch, source, depths, depth, columns, width = params
        with code.loop(0, depth, lanes) as k:
            down = depths.plus(k.index * 8)
            runs_down, offsets = is_run(down), [down[i] for i in range(lanes)]
            with code.loop(0, width, lanes, [packed.plus(k.index * row_bytes)]) as n:
                across, (square,) = columns.plus(n.index * 8), n.state
                runs_across = is_run(across)
                with code.when(runs_across):
                    first = source.plus(across[0])
                    for i, offset in enumerate(offsets):
                        square.plus(i * row_bytes).store(first.plus(offset).load(vector))
                with code.when(~runs_across & runs_down):
                    first = source.plus(offsets[0])
                    loaded = [first.plus(across[i]).load(vector) for i in range(lanes)]
                    for i, row in enumerate(transposed(loaded)):
                        square.plus(i * row_bytes).store(row)
                with code.when(~runs_across & ~runs_down), code.loop(0, lanes) as each:
                    first = source.plus(down[each.index])
                    items = [first.plus(across[i]).load(Type(vector.scalar)) for i in range(lanes)]
                    square.plus(each.index * row_bytes).store(code.vector(items))
                n.state = [square.plus(pitch)]


def _tile(code: Code, vector: Type, panels: int) -> None:
    """Rows after `last` repeat it, so the bottom edge needs no code of its own."""
    lanes, size = vector.lanes, BYTES[vector.scalar]
    row_bytes = lanes * size
    types = POINTER, POINTER, POINTER, INT, POINTER, INT, POINTER, INT, POINTER, INT, INT, POINTER
    with code.function(f"tile{panels}", *types) as params:
        a, a_rows, c_rows, last, depths, depth, b, pitch, c, width, adds, slots = params
        rows = [a.plus(a_rows[last.at_most(i)]) for i in range(ROWS)]
        # A panel beyond the width was never packed, and what lies there could raise the alarm.
        last_panel = (width - 1) // lanes
        columns = [b.plus(pitch * last_panel.at_most(j)) for j in range(panels)]

        for i in range(ROWS):
            c.plus(c_rows[last.at_most(i)]).prefetch()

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
            0, depth - (_UNROLL - 1), _UNROLL, [code.like(0, vector)] * (ROWS * panels)
        ) as k:
            for extra in range(_UNROLL):
                k.state = advance(k.index, extra, k.state)
        with code.loop(k.index, depth, 1, k.state) as rest:
            rest.state = advance(rest.index, 0, rest.state)

        starts = [c.plus(c_rows[last.at_most(i)]) for i in range(ROWS)]
        places = [start.plus(j * row_bytes) for start in starts for j in range(panels)]
        with code.when(width >= panels * lanes):
            _finish(code, rest.state, places, adds, slots, None)
        remaining = (width - (panels - 1) * lanes).converted("trunc", "i32").splat(lanes)
        masks = [
            code.counting(lanes, "i32") < remaining + (panels - 1 - j) * lanes
            for j in range(panels)
        ]
        is_whole = [j < panels // 2 for j in range(panels)]
        edge = [None if whole else mask for whole, mask in zip(is_whole, masks, strict=True)]
        _finish(code, rest.state, places, adds, slots, edge * ROWS)


def _finish(
    code: Code,
    sums: Sequence[Value],
    places: Sequence[Value],
    adds: Value,
    slots: Value,  # or null, if the result is not tested
    masks: Sequence[Value | None] | None,
) -> None:
    """Stores the tile and returns. All loads come first, because repeated rows share a place."""
    vector = sums[0].type
    align = code.like(BYTES[vector.scalar], Type("i32"))
    targets = list(zip(places, masks or [None] * len(places), strict=True))

    def load(place: Value, mask: Value | None) -> Value:
        if mask is None:
            return place.load(vector)
        zeros = code.like(0, vector)
        return code.call(vector, f"llvm.masked.load.{vector.suffix}.p0", place, align, mask, zeros)

    def store(values: Sequence[Value]) -> None:
        for value, (place, mask) in zip(values, targets, strict=True):
            if mask is None:
                place.store(value)
            else:
                code.call(VOID, f"llvm.masked.store.{vector.suffix}.p0", value, place, align, mask)
        with code.when(slots.converted("ptrtoint", "i64").differs(0)):
            alarm_unless_finite(slots, *values)
        code.leave(0)

    with code.when(adds.equals(0)):
        store(sums)
    store([value + load(*target) for value, target in zip(sums, targets, strict=True)])
