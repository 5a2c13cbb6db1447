"""Custom ops that are written with other ops."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.errors import GraphadError, OpError, describe, warn
from graphad.graph import scopes
from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, Watch, needed
from graphad.graph.site import site
from graphad.graph.vertex import Type, Vertex, reachable
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import placeholder
from graphad.ir.node import Node, current
from graphad.ir.primitives.pointwise import cast
from graphad.ir.sizes import Size
from graphad.ops.blocks import block
from graphad.ops.custom.definition import CustomOp, Rule, Use, call_rule, require_shape


class ComposedOp(CustomOp):
    _was_expanded = False  # into a block, which no later rule can reach

    def __call__(self, /, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        if self._rules:
            return super().__call__(*args, name=name, **kwargs)
        try:
            self._check_call(args, kwargs)
        except OpError as error:
            raise error.about(scopes.subject(self.name, name), scopes.here()) from None
        self._was_expanded = True
        return block(self.function)(*args, name=name, **kwargs)

    def _add_rule(self, rule: Rule) -> None:
        if self._was_expanded and not self._rules:
            message = (
                f"{self.name} was used before it had a rule, and those uses will not follow it"
            )
            hint = "Build those vertices again, or load the model again."
            warn(describe(message, hint, scopes.defined(rule.function)))
        super()._add_rule(rule)

    def value(self, use: Use) -> Node:
        def call(*arrays: Vertex) -> list[Any]:
            return [self.function(*arrays, **use.options)]

        (y,) = self._inlined(call, list(use.arrays.values()), use.training, site().random_key())
        if y is None or not y.is_float:
            raise OpError(f"calls {self.name}, which has a rule and so must give one float array")
        return y

    def apply_rule(
        self, rule: Rule, seeds: Sequence[Node], y: Node, use: Use, wanted: Mapping[int, Node]
    ) -> list[Node | None]:
        def call(y: Vertex, *rest: Vertex) -> list[Any]:
            found = call_rule(rule, rest[: len(seeds)], y, rest[len(seeds) :], use.options)
            return [found[index] for index in wanted]

        try:
            results = self._inlined(call, [y, *seeds, *use.arrays.values()], use.training, None)
        except OpError as error:
            raise error.about(f"a {rule.mode} rule", scopes.defined(rule.function)) from None
        pairs = list(zip(results, wanted.values(), strict=True))
        for result, like in pairs:
            require_shape(self, rule, (result or like).shape, like.shape)
        return [result and cast(result, dtype=like.dtype) for result, like in pairs]

    def _inlined(
        self, call: Callable[..., list[Any]], args: Sequence[Node], training: bool, key: Node | None
    ) -> list[Node | None]:
        """What a function of vertices makes of nodes. It may read nothing else."""

        def build() -> tuple[list[Vertex], list[Vertex | None]]:
            inputs = [
                scopes.make("input", {}, Type(x.shape, x.dtype), f"argument_{i}")
                for i, x in enumerate(args)
            ]
            found = enumerate(call(*inputs))
            return inputs, [y if y is None else scopes.named(y, f"result_{i}") for i, y in found]

        inputs, results = contextvars.Context().run(build)  # outside whatever call is being built
        roots = [result for result in results if result is not None]
        for vertex in reachable(roots):
            if vertex.op in ("param", "input") and vertex not in inputs:
                noun = "parameter" if vertex.op == "param" else "input"
                raise OpError(
                    f"uses the {noun} '{vertex.name or 'weight'}' inside {self.name}, "
                    "whose own rule would hide it from differentiation",
                    f"Make it an argument of {self.name}, and cover it in the rule.",
                )
        if any(root.type.parts for root in roots):
            raise OpError(f"gets a tuple from {self.name} where one array is needed")
        if current().float is FLOAT or not roots:  # only the types are wanted
            return [y if y is None else placeholder(*y.type[:2]) for y in results]
        if key is None and any(vertex.definition.is_random for vertex in reachable(roots)):
            raise GraphadError(f"a rule of {self.name} uses dropout, whose mask it cannot know")

        graph = Graph(roots, vertices=inputs, dtype=current().float)
        outputs = [graph[each.name] for each in roots]
        given = {vertex.name: arg for vertex, arg in zip(inputs, args, strict=True)}
        vertices, watch = needed(graph, outputs), Watch(outputs)
        open_sizes = (size for x in args for size in x.shape if isinstance(size, Size))  # in export
        sizes: dict[str, Any] = {n: Size.named(n) for size in open_sizes for n in size.names()}
        lowering = Lowering(graph, vertices, sizes, watch, training, given=given, key=key)
        values = (lowering.values[output] for output in outputs)
        return [None if result is None else next(values) for result in results]
