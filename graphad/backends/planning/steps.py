"""The steps of a plan. Each says which buffers it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.cook_toom import Matrix
from graphad.ir.dtypes import DType
from graphad.ir.node import Node
from graphad.ir.rules import Family
from graphad.ir.sizes import Size


@dataclass(eq=False)
class Step:
    node: Node | None  # the first that it computes, for provenance

    def sources(self) -> Iterable[Ref]:
        return ()

    def targets(self) -> Iterable[Ref]:
        return ()

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return ()

    def reads(self) -> list[Buffer]:
        found = [ref.buffer for ref in self.sources()]
        for body in self.bodies:
            found += [each.owner for step in body for each in step.reads()]
        return found

    def writes(self) -> list[Buffer]:
        found = [ref.buffer for ref in self.targets()]
        for body in self.bodies:
            found += [each.owner for step in body for each in step.writes()]
        return found

    @property
    def may_stop(self) -> bool:
        """Whether the plan may end here, with an error or an alarm."""
        return any(step.may_stop for body in self.bodies for step in body)


class Instruction(NamedTuple):
    """A pointwise primitive on earlier instructions, or a "load" of a `Ref`, or a "number"."""

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    source: Any = None


class Store(NamedTuple):
    ref: Ref
    value: int
    combine: str = ""  # "sum", "max" or "min" with what is there; otherwise it overwrites


@dataclass(eq=False)
class LoopNest(Step):
    """One nest of loops over `shape`, outermost first, that computes and stores fused elements."""

    shape: tuple[int, ...]
    instructions: dict[Instruction, int] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)
    before: list[LoopNest] = field(default_factory=list)  # fills that must precede it
    serial_axes: set[int] = field(default_factory=set)  # along which its stores overlap
    tests: list[int] = field(default_factory=list)  # values that raise the alarm unless finite

    @property
    def may_stop(self) -> bool:
        return bool(self.tests)

    def add(self, instruction: Instruction) -> int:
        return self.instructions.setdefault(instruction, len(self.instructions))

    def load(self, ref: Ref) -> int:
        return self.add(Instruction("load", ref.buffer.dtype, (), ref))

    def number(self, value: float | Size, dtype: DType) -> int:
        source = value if isinstance(value, Size) else repr(value)
        return self.add(Instruction("number", dtype, (), source))

    def sources(self) -> list[Ref]:
        return [each.source for each in self.instructions if each.op == "load"]

    def targets(self) -> list[Ref]:
        return [store.ref for store in self.stores]


@dataclass(eq=False)
class Kernel(Step):
    """A primitive that has code of its own, or a whole tiny loop."""

    node: Node
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]

    def sources(self) -> Sequence[Ref]:
        return self.inputs

    def targets(self) -> Sequence[Ref]:
        return self.outputs

    @property
    def may_stop(self) -> bool:
        return self.node.prim.family in (Family.LOOP, Family.MATRIX, Family.COMPOSITE)


@dataclass(eq=False)
class Product(Kernel):
    """`[B, M, K] x [B, K, N] -> [parts, B, M, N]`, where each part sums its own stretch of K.

    The N axes of the output are contiguous.
    """

    batch: int
    inner: int
    adds: bool = False  # to what is there
    is_tested: bool = False
    epilogue: LoopNest | None = None  # over `[M, N]`, which runs on each block once that is summed

    def sources(self) -> Sequence[Ref]:
        return [*self.inputs, *self.epilogue.sources()] if self.epilogue else self.inputs

    def targets(self) -> Sequence[Ref]:
        return [*self.outputs, *self.epilogue.targets()] if self.epilogue else self.outputs

    @property
    def may_stop(self) -> bool:
        return self.is_tested or bool(self.epilogue and self.epilogue.may_stop)


class Depthwise(Kernel):
    """`[c, M, K] x [c, K] -> [c, M]`, where the elements along `c` are neighbours in all three."""


@dataclass(eq=False)
class Subplan(Kernel):
    """Steps that depend on nothing but `key` and how its arrays lie, so that they can be reused."""

    key: Hashable
    steps_for: Callable[..., list[Step]]  # its inputs and outputs

    may_stop = True


class Tiles(NamedTuple):
    """A grid of tiles over `[outer, row, column, lane]`. Beyond the edges are zeros."""

    ref: Ref
    steps: tuple[int, ...]  # in rows and columns, from one tile to the next
    before: tuple[int, ...]  # by how many the first tile starts before the edge
    pitches: tuple[int, ...] = (0, 0)  # in elements of the buffer, beside the steps


class Cancellation(NamedTuple):
    """What to do with results that are so small beside their terms that rounding shows in them.

    The numbers are shares of the sum of the terms' magnitudes.
    """

    ref: Ref | None  # where to list them; or else they are taken for zeros
    alone: float  # below which a result counts as cancelled
    together: float = 0  # or one whose neighbours, along the row or across the lanes, are as small


@dataclass(eq=False)
class Transform(Step):
    """Multiplies each tile by one matrix along its rows and by another along its columns.

    With `cancellation`, it also raises the alarm for a result that is not finite.
    """

    source: Tiles
    target: Tiles
    matrices: tuple[Matrix, ...]
    grid: tuple[int, ...]
    cancellation: Cancellation | None = None

    @property
    def lists(self) -> list[Ref]:
        return [self.cancellation.ref] if self.cancellation and self.cancellation.ref else []

    def sources(self) -> list[Ref]:
        return [self.source.ref, *self.lists]

    def targets(self) -> list[Ref]:
        return [self.target.ref, *self.lists]

    @property
    def may_stop(self) -> bool:
        return self.cancellation is not None


@dataclass(eq=False)
class Recompute(Kernel):
    """`result[n, y, x, f] = sum of image[n, y + i, x + j, k] * taps[f, i, j, k]`, where cancelled.

    Its inputs are the image, the taps and the list of such elements. Its outputs are the result,
    and whether the list was too short, in which case it has recomputed nothing.
    """

    before: Sequence[int]  # rows and columns of zeros


class Check(Kernel):
    """Tests that its first input is in a range, and calls out only to raise the error."""

    may_stop = True


class CallOut(Kernel):
    """Leaves compiled code, for the primitive's NumPy rule."""

    may_stop = True


class Cursor(NamedTuple):
    item: Buffer
    sequence: Ref  # whose first axis it follows
    is_written: bool


@dataclass(eq=False)
class Repeat(Step):
    length: int
    reverse: bool
    cursors: Sequence[Cursor]
    body: list[Step]
    gate: Ref | None  # a boolean, without which an iteration is skipped
    count: Ref | None = None  # an integer: only so many of the first iterations run

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return [self.body]

    def sources(self) -> list[Ref]:
        read = [cursor.sequence for cursor in self.cursors if not cursor.is_written]
        return [*read, *filter(None, [self.gate, self.count])]

    def targets(self) -> list[Ref]:
        return [cursor.sequence for cursor in self.cursors if cursor.is_written]
