"""Lowering with the sizes left as formulas, and with the layers kept in sight."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from graphad.errors import OpError
from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.values import atoms, mapped
from graphad.graph.vertex import Vertex
from graphad.ir.leaves import iota, placeholder_like
from graphad.ir.node import Node, ancestors
from graphad.ir.primitives.composite import Composite
from graphad.ir.primitives.marks import respelt
from graphad.ir.primitives.pointwise import cast
from graphad.ir.primitives.views import scatter_view, view
from graphad.ir.sizes import Dim, Size
from graphad.onnx.bounds import is_at_least
from graphad.onnx.writing.layers import has_spelling


@Composite
def layer(*arrays: Node, vertex: Vertex, keys: tuple[str, ...], run: Any) -> list[Node]:
    """A vertex that one ONNX op computes from the arrays."""
    return [run(dict(zip(keys, arrays, strict=True)))]


def settings_of(vertex: Vertex) -> dict[str, Any]:
    """Its arguments, with the defaults."""
    defaults = {key: each.default for key, each in vertex.definition.parameters.items()}
    return defaults | dict(vertex.arguments)


class Symbolic(Lowering):
    """Ops take an unknown axis to be long enough. `assumed` has what must not be below zero."""

    checks_values = False  # a runtime cannot raise an error

    def __init__(
        self,
        graph: Graph,
        vertices: Sequence[Vertex],
        sizes: dict[str, Any],
        wide: Collection[Vertex],
    ) -> None:
        self._in_float64 = wide
        self.assumed: dict[Dim, str] = {}  # with the vertex that needs it
        self.refused: dict[Vertex, str] = {}
        super().__init__(graph, vertices, sizes, Watch(), training=False)

    def wide_vertices(self) -> Collection[Vertex]:
        return self._in_float64

    def value_of(self, vertex: Vertex) -> Any:
        return self._nodes[vertex]

    def needs_number(self, size: Dim) -> None:
        self.refused[self._vertex] = f"needs a fixed size in place of {size}"

    def assumes(self, *margins: Dim) -> None:
        for margin in margins:
            if is_at_least(-1, margin):
                raise OpError(
                    "reaches outside an axis whose size comes from the data, or counts a size "
                    "from the end of one, so it cannot be exported",
                    "Count from the front, as in x[:, length - n:].",
                )
            if not is_at_least(margin, 0):
                self.assumed.setdefault(margin, self.graph.homes[self._vertex][0].name)

    def _lower(self, vertex: Vertex) -> Any:
        definition, result = vertex.definition, super()._lower(vertex)
        if definition.builder or definition.reads or definition.anchored:
            return result
        values = definition.nodes_for(vertex.arguments, self._convert)
        if has_spelling(vertex.op, settings_of(vertex), result):
            arrays = {key: x for key, x in values.items() if isinstance(x, Node)}
            typed = (cast(x, dtype=result.dtype) for x in arrays.values())
            (whole,) = layer.apply(
                *typed, vertex=vertex, keys=tuple(arrays), run=lambda x: definition.run(values | x)
            )
            # A logarithm or a quotient must still see the exponentials of a softmax.
            return respelt(whole, result)
        shapes = [each.type.shape for each in (vertex, *vertex.operands)]
        if any(isinstance(each, Size) for each in atoms((*shapes, *vertex.arguments.values()))):
            self._note_assumptions(vertex)
        return result

    def _note_assumptions(self, vertex: Vertex) -> None:
        """From the op alone, since its views would otherwise merge with those before it."""

        def alone(atom: Any) -> Any:
            value = self._convert(atom)
            return mapped(value, placeholder_like) if isinstance(atom, Vertex) else value

        if vertex.op == "getitem":  # a formula that turned out negative would count from the end
            self.assumes(*(n for n in atoms(vertex.arguments["index"]) if isinstance(n, Size)))
        for node in ancestors(atoms(vertex.definition.apply(vertex.arguments, alone))):
            self.assumes(*_margins(node))


def _margins(node: Node) -> Iterator[Dim]:
    """What is not below zero if the node has the sizes it says, and stays within its argument."""
    if node.prim in (view, scatter_view, iota):
        yield from (size for size in node.shape if isinstance(size, Size))
    if node.prim not in (view, scatter_view):
        return
    inner, outer = (node, node.args[0]) if node.prim is view else (node.args[0], node)
    for axis, start in enumerate(node.attrs["starts"]):
        low = high = start
        for size, walk in zip(inner.shape, node.attrs["walks"], strict=True):
            if walk and walk[0] == axis:
                reach = (size - 1) * walk[1]
                low, high = (low, high + reach) if walk[1] > 0 else (low + reach, high)
        yield from (low, outer.shape[axis] - 1 - high)
