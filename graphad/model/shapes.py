"""Which shapes get a plan of their own, and which share one whose sizes are symbols.

The two kinds may round differently, so the choice follows from the shapes so far and nothing else.
A run that must resume exactly saves them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.ir.sizes import Size

Sizes = tuple[int, ...]  # in the order of the names, with -1 for one that is not used
_KEPT = 16  # shapes of each kind
_OFTEN = 50  # calls, after which a shape gets its own plan
_LEAST_TYPICAL, _BELOW, _ABOVE = 64, 16, 4  # the range of a plan, around its typical size
_OWN, _EXAMPLE = -1, -2  # in place of a count, when it is saved


class ShapeHistory:
    def __init__(self, graph: Graph, saved: Array | None = None) -> None:
        sizes = (size for vertex in graph.inputs.values() for size in vertex.shape)
        self.names = sorted(
            {size.text for size in sizes if isinstance(size, Size) and size.is_name}
        )
        self._own: list[Sizes] = []
        self._examples: list[Sizes] = []  # for which plans with symbols were made
        self._counts: dict[Sizes, int] = {}  # of the other shapes, the latest last
        fits = saved is not None and saved.shape[1:] == (1 + len(self.names),)
        for count, *numbers in saved.astype(int).tolist() if saved is not None and fits else ():
            if count in (_OWN, _EXAMPLE):
                (self._own if count == _OWN else self._examples).append(tuple(numbers))
            else:
                self._counts[tuple(numbers)] = count

    def as_array(self) -> Array:
        rows = [(_OWN, *x) for x in self._own] + [(_EXAMPLE, *x) for x in self._examples]
        rows += [(count, *sizes) for sizes, count in self._counts.items()]
        return np.array(rows, "float64").reshape(len(rows), 1 + len(self.names))

    def has_own_plan(self, named: Mapping[str, int]) -> bool:
        """Counts a call. Once true for a shape, it stays so."""
        sizes = self._ordered(named)
        if sizes in self._own:
            return True
        self._counts[sizes] = count = self._counts.pop(sizes, 0) + 1
        if len(self._counts) > _KEPT:
            del self._counts[next(iter(self._counts))]
        # The last batch of an epoch is shorter, which is no sign that more sizes will come.
        is_last = len(self._own) == 1 and self._changed([self._own[0], sizes]) == ["batch"]
        if not self._own or is_last or (count >= _OFTEN and len(self._own) < _KEPT):
            self._own.append(sizes)
            self._counts.pop(sizes, None)
            return True
        return False

    def examples(self, named: Mapping[str, int]) -> Iterator[dict[str, tuple[int, int]]]:
        """For each plan that may serve, the example and the typical value of each of its symbols.

        If the caller goes through them all, these sizes become the last example.
        """
        sizes = self._ordered(named)
        for index in range(_KEPT):
            if index == len(self._examples):
                self._examples.append(sizes)
            example = self._examples[index]
            changed = self._changed([*self._own[:1], *self._examples[: index + 1]])
            # Sizes of 0 and 1 have plans that are simpler, and far faster.
            symbols = {
                name: (size, max(size, _LEAST_TYPICAL))
                for name, size in zip(self.names, example, strict=True)
                if name in changed and size > 1
            }
            if all(
                _is_near(size, *symbols[name]) if name in symbols else size == known
                for name, size, known in zip(self.names, sizes, example, strict=True)
            ):
                yield symbols
            if example == sizes:
                return

    def _ordered(self, named: Mapping[str, int]) -> Sizes:
        return tuple(named.get(name, -1) for name in self.names)

    def _changed(self, shapes: Sequence[Sizes]) -> list[str]:
        columns = zip(self.names, *shapes, strict=True)
        return [name for name, *sizes in columns if len(set(sizes)) > 1]


def _is_near(size: int, example: int, typical: int) -> bool:
    return max(example // _BELOW, 2) <= size <= typical * _ABOVE
