"""Custom ops that are functions of NumPy arrays. A compiled plan calls out to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from graphad.errors import MissingRuleError, OpError
from graphad.graph import scopes
from graphad.graph.arrays import converted
from graphad.ir.dtypes import DType
from graphad.ir.node import Array, Node
from graphad.ir.primitives import views
from graphad.ir.primitives.marks import results_of
from graphad.ir.primitives.pointwise import promote
from graphad.ir.sizes import Shape
from graphad.ir.transforms.custom_rules import opaque
from graphad.ops.checks import as_shape
from graphad.ops.custom.definition import CustomOp, Function, Rule, Use, call_rule, require_shape


def _plain(ufunc: np.ufunc) -> Function:
    """With only its operands, called `x`, or `x1`, `x2` and so on."""
    names = [f"x{i + 1}" for i in range(ufunc.nin)] if ufunc.nin > 1 else ["x"]
    function = functools.update_wrapper(lambda *arrays: ufunc(*arrays), ufunc)
    operands = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    vars(function)["__signature__"] = Signature(operands)
    return function


class ExternalOp(CustomOp):
    def __init__(self, function: Function, shape: Function | None) -> None:
        super().__init__(_plain(function) if isinstance(function, np.ufunc) else function)
        self._shape, self.broadcasts = shape, shape is None

    def arranged(self, arrays: dict[str, Node]) -> dict[str, Node]:
        if self._shape:
            return arrays
        shape = views.common_shape(each.shape for each in arrays.values())
        if shape is None:
            raise OpError(
                f"gives {self.name} the shapes {[each.shape for each in arrays.values()]}, "
                "which do not broadcast",
                "If it is not elementwise, define it with @ga.external(shape=...).",
            )
        return {name: views.broadcast(each, shape) for name, each in arrays.items()}

    def value(self, use: Use) -> Node:
        def call(*arrays: Array) -> list[Any]:
            return [self.function(*arrays, **use.options)]

        args = list(use.arrays.values())
        shapes = [arg.shape for arg in args]
        shape = as_shape(self._shape(*shapes)) if self._shape else shapes[0] if shapes else ()
        return self._opaque(call, args, None, [(shape, promote([*args, 0.0])[0].dtype)])[0]

    def apply_rule(
        self, rule: Rule, seeds: Sequence[Node], y: Node, use: Use, wanted: Mapping[int, Node]
    ) -> list[Node | None]:
        count, options = len(seeds), use.options

        def call(y: Array, *rest: Array) -> list[Any]:
            found = call_rule(rule, rest[:count], y, rest[count:], options)
            if lacking := [rule.arrays[index] for index in wanted if found[index] is None]:
                raise MissingRuleError(
                    f"the derivative of {self.name} with respect to its argument "
                    f"'{lacking[0]}' is needed, but its {rule.mode} rule returned None",
                    "Return it, or cut the argument with stop_gradient.",
                    scopes.defined(rule.function),
                )
            return [found[index] for index in wanted]

        types = [(like.shape, like.dtype) for like in wanted.values()]
        return [*self._opaque(call, [y, *seeds, *use.arrays.values()], rule, types)]

    def _opaque(
        self,
        call: Callable[..., list[Any]],
        args: list[Node],
        rule: Rule | None,
        types: Sequence[tuple[Shape, DType]],
    ) -> list[Node]:
        def checked(*arrays: Any) -> list[Array]:
            # Copies both ways, since the function may change or keep what it gets and gives.
            found = call(*(np.array(array, order="C") for array in arrays))
            results = []
            for result, (shape, dtype) in zip(found, types, strict=True):
                if result is None:
                    raise OpError(f"gets None from {self.name}", "Return an array.")
                array = converted(result, np.dtype(dtype), f"a result of {self.name}")
                require_shape(self, rule, array.shape, shape)
                results.append(array.copy())
            return results

        node = opaque(
            *args, function=checked, types=tuple(types), elementwise=self.broadcasts, name=self.name
        )
        return results_of(node)
