"""Nodes that stand for others: a file's own functions, and the ops that ONNX defines by them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, helper

from graphad.errors import GraphadError
from graphad.ir.sizes import Size
from graphad.onnx.reading.use import Use
from graphad.onnx.reading.values import Value, Weight, shape_of, vertex_of

_CODES = {"bool": TensorProto.BOOL, "int64": TensorProto.INT64}
_CODES |= {"float32": TensorProto.FLOAT, "float64": TensorProto.DOUBLE}
_UNDEFINED = (
    RuntimeError,
    ValueError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
)


def is_defined_by_others(schema: Any) -> bool:
    """Whether ONNX itself spells the op in simpler ones."""
    return bool(schema.has_function or schema.has_context_dependent_function)


def definition(schema: Any, use: Use, opset: int) -> FunctionProto:
    def nearest(versions: Sequence[int]) -> int:
        return max((each for each in versions if each <= opset), default=min(versions))

    if schema.has_function:
        content = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
        return _parsed(content)
    types = [_type_of(each, use.scope.reader.dtype).SerializeToString() for each in use.inputs]
    version = nearest(schema.context_dependent_function_opset_versions)
    try:
        content = schema.get_context_dependent_function_with_opset_version(
            version, use.node.SerializeToString(), types
        )
    except _UNDEFINED:
        content = b""
    if not content:
        raise GraphadError("has attributes or inputs for which ONNX gives no definition")
    return _parsed(content)


def _parsed(content: bytes) -> FunctionProto:
    function = FunctionProto()
    function.ParseFromString(content)
    return function


def _type_of(value: Value | None, dtype: str) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    kind = "float" if isinstance(value, Weight) else vertex_of(value).type.dtype.name
    shape = [size.text if isinstance(size, Size) else size for size in shape_of(value)]
    return helper.make_tensor_type_proto(_CODES.get(kind, _CODES[dtype]), shape)


def without(node: NodeProto, absent: set[str]) -> NodeProto:
    if absent.isdisjoint(node.input):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in absent else name for name in node.input]
    return copy


def with_attributes(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """The node, with the attributes that it takes from the call of its function."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for each in node.attribute:
        source = given.get(each.ref_attr_name) if each.ref_attr_name else each
        if source is not None:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound
