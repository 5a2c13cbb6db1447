"""One node as the rule for its op sees it, and the table of those rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import AttributeProto, NodeProto, defs, helper

from graphad.errors import GraphadError, abridge
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import FLOAT, FLOAT32, DType
from graphad.ir.node import Array
from graphad.ir.sizes import Size, is_below, product
from graphad.onnx.reading import files, values
from graphad.onnx.reading.limits import MOST_ITEMS, check_sizes
from graphad.onnx.reading.scope import Scope
from graphad.onnx.reading.values import Value, Weight

Rule: TypeAlias = Callable[["Context"], Value | Sequence[Value]]
_R = TypeVar("_R", bound=Rule)
RULES: dict[str, Rule] = {}
_HINTS = {"stash_type", "saturate", "round_mode", "seed"}  # for types and modes that are refused
# How many axes the first inputs have, which ONNX's schemas say only in prose. `+` allows more.
_RANKS = {
    op: counts.split()
    for ops, counts in {
        "Conv ConvTranspose": "3+ 3+ 1",
        "AveragePool LpPool MaxPool": "3+",
        "GlobalAveragePool GlobalLpPool GlobalMaxPool LRN": "2+",
        "BatchNormalization GroupNormalization InstanceNormalization": "2+ 1 1 1 1",
        "DepthToSpace SpaceToDepth": "4",
        "EyeLike": "2",
        "Trilu": "2+",
        "Gemm": "1+ 2",
        "GatherND MatMul ScatterND": "1+ 1+",
        "OneHot": "0+ 0+ 1",
        "GRU LSTM RNN": "3 3 3 2 1 3 3 2",
    }.items()
    for op in ops.split()
}


def rule(*op_types: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


class Context:
    """`ctx[i]` is an input as a vertex. An attribute that the rule never reads is refused."""

    def __init__(
        self, node: NodeProto, schema: defs.OpSchema, inputs: list[Value | None], scope: Scope
    ) -> None:
        self.node, self.op, self.version = node, node.op_type, schema.since_version
        self.inputs, self.scope, self.reader = inputs, scope, scope.reader
        self.computed = scope.reader.budget.computed
        self._given = {each.name: each for each in node.attribute}
        self._declared = dict[str, Any](schema.attributes)
        self._unread = set(self._given) - _HINTS
        self._check(schema)

    def _check(self, schema: defs.OpSchema) -> None:
        if not schema.min_input <= len(self.inputs) <= schema.max_input:
            raise GraphadError(f"has {len(self.inputs)} inputs, which its version cannot have")
        for slot, formal in enumerate(schema.inputs[: len(self.inputs)]):
            if formal.option != defs.OpSchema.FormalParameterOption.Optional:
                self.value(slot)
        for slot, rank in enumerate(_RANKS.get(self.op, ())):
            least = int(rank[0])
            count = len(values.shape_of(self.value(slot))) if self.has(slot) else least
            if count < least or (count > least and "+" not in rank):
                needed = rank.replace("+", " or more")
                raise GraphadError(f"needs {needed} axes in its input {slot}, which has {count}")
        for each in self.node.attribute:
            name = abridge(each.name, 40)
            if each.name not in self._declared or each.type != int(self._declared[each.name].type):
                raise GraphadError(f"has an attribute '{name}' that its version cannot have")
            if each.type == AttributeProto.TENSOR and not each.HasField("t"):
                raise GraphadError(f"has no tensor in its attribute '{name}'")

    def attribute(self, name: str, default: Any = None) -> Any:
        """As given, or else as this version of the op defines it, or else `default`."""
        self._unread.discard(name)
        proto = self._given.get(name)
        if proto is None and name in self._declared:
            if self._declared[name].required:
                raise GraphadError(f"lacks the attribute '{name}'")
            proto = self._declared[name].default_value
        if proto is None or proto.type == AttributeProto.UNDEFINED:
            return default
        value = helper.get_attribute_value(proto)
        if proto.type == AttributeProto.FLOAT and self.reader.dtype is FLOAT32:
            return float(str(np.float32(value)))
        if proto.type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, *choices: Any) -> Any:
        """An attribute of which only these values are supported. The first is its default."""
        value = self.attribute(name, choices[0])
        if value not in choices:
            raise GraphadError(f"has {name}={abridge(str(value), 40)}")
        return value

    def refuse_unread(self) -> None:
        for name in sorted(self._unread):
            default = self._declared[name].default_value
            value = helper.get_attribute_value(self._given[name])
            if not default.type or value != helper.get_attribute_value(default):
                raise GraphadError(f"has {name}={abridge(str(value), 40)}")

    def has(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def value(self, slot: int) -> Value:
        value = self.inputs[slot] if self.has(slot) else None
        if value is None:
            raise GraphadError(f"lacks its input {slot}")
        return value

    def all(self) -> list[Value]:
        return [self.value(slot) for slot in range(len(self.inputs))]

    def __getitem__(self, slot: int) -> Vertex:
        return values.vertex_of(self.value(slot))

    def operand(self, slot: int, default: Any = None) -> Any:
        return values.operand(self.value(slot)) if self.has(slot) else default

    def known(self, slot: int) -> Array:
        """An input that decides a shape. It may hold sizes."""
        value = self.value(slot)
        if is_below(MOST_ITEMS, count := product(values.shape_of(value))):
            raise GraphadError(f"has a list of {count:,} numbers for its input {slot}")
        if isinstance(value, Weight):
            return value.array
        array = self.computed(value) if isinstance(value, Vertex) else value
        if array is None:
            raise GraphadError(
                f"needs to know '{abridge(self.node.input[slot], 60)}' while loading",
                "A shape may depend on the sizes of the data and on small constants, never on the "
                "values of the data.",
            )
        return array

    def number(self, slot: int, default: Any = None) -> Any:
        if default is not None and not self.has(slot):
            return default
        return exactly(1, self.numbers(slot), f"its input {slot}")[0]

    def numbers(self, slot: int) -> list[Any]:
        items = list(self.known(slot).ravel().tolist())
        if any(type(each) is float and not math.isfinite(each) for each in items):
            raise GraphadError(f"needs finite numbers in its input {slot}")
        check_sizes(items)
        return items

    def sizes(self, slot: int) -> list[Any]:
        items = self.numbers(slot)
        if any(type(each) not in (int, Size) for each in items):
            raise GraphadError(f"needs integers in its input {slot}")
        return items

    def listed(self, name: str, slot: int) -> list[Any] | None:
        """A list that earlier versions have as an attribute, and later ones as an input."""
        found: list[Any] | None = self.sizes(slot) if self.has(slot) else self.attribute(name)
        return found

    def dtype_of(self, code: int) -> DType:
        """The dtype of a result, as the builder spells it."""
        if code in files.NARROW:
            raise GraphadError("gives integers narrower than 32 bits, or unsigned", "Use int64.")
        kind = files.kind_of(code, "its result")
        return FLOAT if kind is self.reader.dtype else kind

    def axis(self, ndim: int, default: int = 0) -> int:
        return normalized_axes([self.attribute("axis", default)], ndim)[0]


def exactly(count: int, items: Sequence[Any], what: str) -> Sequence[Any]:
    if len(items) != count:
        raise GraphadError(f"has {len(items)} items in {what}, where it needs {count}")
    return items


def normalized_axes(axes: Sequence[Any], ndim: int) -> list[int]:
    """The axes, with the negative ones counted from the front."""
    if any(isinstance(axis, Size) or not -ndim <= axis < ndim for axis in axes):
        raise GraphadError(f"asks for the axes {abridge(str(axes))} of an array that has {ndim}")
    if len(axes) > ndim:
        raise GraphadError(f"asks for {len(axes)} axes of an array that has {ndim}")
    return [axis % ndim for axis in axes]


def fixed(size: Any, what: str) -> int:
    if isinstance(size, Size):
        hint = "Export the model with a fixed size on that axis."
        raise GraphadError(f"needs a fixed size for {what}, which is {size}", hint)
    return int(size)
