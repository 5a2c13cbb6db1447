"""ONNX nodes, constants and sizes, each made once."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from graphad.ir.dtypes import INT64, DType
from graphad.ir.sizes import Dim, Shape, Size

OPSET = 21


def code_of(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def declared(name: str, shape: Shape, dtype: DType) -> ValueInfoProto:
    axes = [size.text if isinstance(size, Size) else size for size in shape]
    return helper.make_tensor_value_info(name, code_of(dtype), axes)


class Builder:
    """Calling it adds a node, and gives the name of its result. Made-up names have a slash."""

    def __init__(self, axes: Mapping[str, tuple[str, int]], taken: set[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.line = ""  # the path of the vertex that is being written
        self.opset = OPSET
        self._axes, self._taken = axes, taken  # the input and the axis that give each size
        self._made: ChainMap[Hashable, list[str]] = ChainMap()
        self._serials = itertools.count()
        self._outer: list[list[NodeProto]] = []

    def fresh(self, stem: str) -> str:
        names = (f"{self.line}/{stem}_{serial}" for serial in self._serials)
        return next(name for name in names if name not in self._taken)

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.fresh(op) for _ in range(count)]
        node = helper.make_node(op, inputs, outputs, outputs[0], **attributes)
        key = (op, inputs, *(each.SerializeToString() for each in node.attribute))
        if key not in self._made:
            self._made[key] = outputs
            self.nodes.append(node)
        return self._made[key]

    def enter(self) -> None:
        """What follows goes into the body of a loop or a branch."""
        self._outer.append(self.nodes)
        self.nodes, self._made = [], self._made.new_child()

    def leave(
        self, inputs: Sequence[ValueInfoProto], results: Sequence[tuple[str, DType]]
    ) -> GraphProto:
        """The body, given the name and the dtype of each result."""
        outputs = []
        for name, dtype in results:  # each must be made inside, and have a name of its own
            self.nodes.append(helper.make_node("Identity", [name], [own := self.fresh("result")]))
            outputs.append(helper.make_tensor_value_info(own, code_of(dtype), None))
        graph = helper.make_graph(self.nodes, self.fresh("body"), inputs, outputs)
        self.nodes, self._made = self._outer.pop(), self._made.parents
        return graph

    def constant(self, value: Any, dtype: DType = INT64) -> str:
        with np.errstate(over="ignore"):
            return self("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def cast(self, name: str, dtype: DType) -> str:
        return self("Cast", name, to=code_of(dtype))

    def zero_unless(self, failures: str, demand: str) -> str:
        """Zero, from a node that is named for the demand, and fails if there are failures."""
        table, line, self.line = self.constant([0]), self.line, demand
        zero, self.line = self("Gather", table, failures), line
        return zero

    def size(self, size: Dim) -> str:
        """As one integer."""
        if not isinstance(size, Size):
            return self.constant(size)
        terms = []
        for monomial, coefficient in size.terms.items():
            factors = [self._factor(atom) for atom in monomial]
            factors += [self.constant(coefficient)] if coefficient != 1 or not factors else []
            terms.append(functools.reduce(functools.partial(self, "Mul"), factors))
        return functools.reduce(functools.partial(self, "Add"), terms)

    def _factor(self, atom: Any) -> str:
        if isinstance(atom, str):
            source, axis = self._axes[atom]
            return self("Gather", self("Shape", source), self.constant(axis))
        return self.floor_divide(*map(self.size, atom))

    def floor_divide(self, a: str, b: str) -> str:
        """Of integers, which `Div` alone rounds towards zero."""
        return self("Div", self("Sub", a, self("Mod", a, b)), b)

    def sizes(self, sizes: Sequence[Dim]) -> str:
        """As a vector of integers."""
        if not any(isinstance(size, Size) for size in sizes):
            return self.constant(sizes)
        parts = (
            self.with_axes(self.size(n), [0]) if isinstance(n, Size) else self.constant([n])
            for n in sizes
        )
        return self("Concat", *parts, axis=0)

    def reshape(self, name: str, old: Shape, new: Shape) -> str:
        return name if old == new else self("Reshape", name, self.sizes(new), allowzero=1)

    def with_axes(self, name: str, axes: Sequence[int]) -> str:
        return self("Unsqueeze", name, self.constant(axes)) if axes else name

    def transpose(self, name: str, order: Sequence[int]) -> str:
        is_same = list(order) == sorted(order)
        return name if is_same else self("Transpose", name, perm=list(order))

    def iota(self, length: Dim) -> str:
        return self("Range", self.constant(0), self.size(length), self.constant(1))
