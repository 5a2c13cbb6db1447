"""How much a spec may ask for. Every limit is far above real use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphad.errors import GraphadError
from graphad.graph.op import CONSTANT_EFFORT
from graphad.system import capacity

FILE_BYTES = 200_000_000
NESTING = 100  # of YAML collections, and of brackets and calls in one expression
ALIASED_NODES = 1_000_000  # what YAML aliases may add to a file, counting long text as many
BLOCK_DEPTH = 50
RECURSIVE_CALLS = 10_000  # that one call of a block leads to
MODEL_FILES = 30  # that one spec opens, also through other specs
INTEGER_BITS = 1023  # so that every integer is a float too
LIST_ITEMS = 1_000_000  # what lists may gain by holding other lists by name
VERTICES = 2_000_000
CONSTANT_BYTES = 100_000_000  # of all the arrays that are computed while a spec loads
# Roughly the memory that loading takes.
BYTES_PER_CHARACTER, _BYTES_PER_VERTEX = 100, 2000
_FEWER = "Repeat fewer times, or use scan, which is never unrolled."


class Budget:
    """Counts what a spec makes, and refuses a `repeat` at its first step if the rest cannot fit."""

    def __init__(self) -> None:
        self._made = self._projected = self._items = self._effort = self._bytes = 0
        self._known_to_fit = 0  # vertices
        self._copies = 1  # how often the present work will be done; 0 if that is counted already

    def count_vertex(self, count: int = 1) -> None:
        self._made += count
        self._projected += count * self._copies
        self.expect(0)

    def expect(self, vertices: int) -> None:
        """Refuses now if this many more will not fit."""
        count = max(self._made + vertices, self._projected + vertices * self._copies)
        if self._known_to_fit < count <= VERTICES:
            self._known_to_fit = count + count // 10
            what = f"a graph of {count:,} vertices"
            capacity.require(_BYTES_PER_VERTEX * count, what, _FEWER)
        if count > VERTICES:
            raise GraphadError(f"the spec unfolds to more than {VERTICES:,} vertices", _FEWER)

    def count_constant(self, effort: int, size: int) -> None:
        self._effort, self._bytes = self._effort + effort, self._bytes + size
        if self._effort > CONSTANT_EFFORT or self._bytes > CONSTANT_BYTES:
            raise GraphadError(
                "the spec has too much to compute while it loads",
                "Make large arrays vertices, or give them as inputs or weights.",
            )

    @contextmanager
    def repeated(self, step: int, times: int) -> Iterator[None]:
        outer = self._copies
        self._copies *= 0 if step else times
        try:
            self.count_vertex()
            yield
        finally:
            self._copies = outer

    def count_items(self, value: object) -> None:
        """Lists that hold each other by name can double at every line."""
        pending = [(value, 0)]
        while pending:
            items, depth = pending.pop()
            if isinstance(items, list | tuple):
                self._items += len(items)
                if self._items > LIST_ITEMS or depth > NESTING:
                    raise GraphadError(
                        f"lists unfold to more than {LIST_ITEMS:,} items or {NESTING} levels",
                        "Give large arrays as inputs or parameters.",
                    )
                pending += [(item, depth + 1) for item in items if isinstance(item, list | tuple)]
