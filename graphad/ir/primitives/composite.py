"""Layers that stay whole for a back end that has a kernel for them, and otherwise expand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphad.ir.dtypes import TUPLE
from graphad.ir.function import Function
from graphad.ir.leaves import placeholder_like
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, Primitive, current
from graphad.ir.primitives.marks import results_of
from graphad.ir.rules import Family


class Composite(Primitive[...]):
    """Decorates `expansion(*nodes, **options)`, which gives a list of results.

    A node carries that expansion as its `fallback`, which gives it every other rule.
    """

    def __init__(self, expansion: Callable[..., Sequence[Node]], name: str = "") -> None:
        super().__init__(self._build, Family.COMPOSITE, name or expansion.__name__)
        self._expansion = expansion
        self.types = lambda node: [(y.shape, y.dtype) for y in node.attrs["fallback"].results]

    def _build(self, *args: Node, fallback: Function, **options: Any) -> Node:
        return self.node(args, (), TUPLE, fallback=fallback, **options)

    def apply(self, *args: Node, **options: Any) -> Sequence[Node]:
        """The results: of one node if the back end wants that, and else of the expansion."""
        if not current().keeps_whole(self):
            return self._expansion(*args, **options)
        params = [placeholder_like(arg) for arg in args]
        fallback = Function(params, self._expansion(*params, **options))
        return results_of(self(*args, fallback=fallback, **options))


EVALUATE.update({Family.COMPOSITE: lambda *arrays, fallback, **_: fallback(*arrays)})
TRANSPOSE.declines(Family.COMPOSITE)


@JVP.register(Family.COMPOSITE)
def _(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    fallback: Function = node.attrs["fallback"]
    return fallback.jvp(node.args, tangents)
