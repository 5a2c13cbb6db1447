"""How much a spec may ask for. Every limit is far above real use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphad.errors import GraphadError

FILE_BYTES = 200_000_000
NESTING = 100  # of YAML collections, and of brackets and calls in one expression
ALIASED_NODES = 1_000_000  # what YAML aliases may add to a file
BLOCK_DEPTH = 50
MODEL_FILES = 30  # that one spec opens, also through other specs
INTEGER_BITS = 1023  # so that every integer is a float too
SIZE_LENGTH = 1000  # characters in a formula of sizes
LIST_ITEMS = 1_000_000  # what lists may gain by holding other lists by name
VERTICES = 2_000_000


class Budget:
    """Counts what a spec makes, and refuses a `repeat` at its first step if the rest cannot fit."""

    def __init__(self) -> None:
        self._made = self._foreseen = self._items = 0
        self._copies = 1  # how often the present work will be done; 0 if that is counted already

    def count_vertex(self, count: int = 1) -> None:
        self._made += count
        self._foreseen += count * self._copies
        self.expect(0)

    def expect(self, vertices: int) -> None:
        """Refuses now if this many more will not fit."""
        if max(self._made + vertices, self._foreseen + vertices * self._copies) > VERTICES:
            raise GraphadError(
                f"the spec unfolds to more than {VERTICES:,} vertices",
                "Repeat fewer times, or use scan, which is never unrolled.",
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
