"""Nodes that stand for others: a file's own functions, and the ops that ONNX defines by them."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from graphad.errors import GraphadError
from graphad.ir.dtypes import BOOL, FLOAT, FLOAT32, FLOAT64, INT64, DType
from graphad.ir.sizes import Size
from graphad.onnx.reading.context import Context
from graphad.onnx.reading.values import Value, Weight, shape_of, vertex_of

_CODES = {BOOL: TensorProto.BOOL, INT64: TensorProto.INT64}
_CODES |= {FLOAT32: TensorProto.FLOAT, FLOAT64: TensorProto.DOUBLE}


def has_definition(schema: Any) -> bool:
    """Whether ONNX itself spells the op in simpler ones."""
    return bool(schema.has_function or schema.has_context_dependent_function)


def definition(schema: Any, ctx: Context) -> FunctionProto:
    def nearest(versions: Sequence[int]) -> int:
        return max((n for n in versions if n <= ctx.scope.opsets[""]), default=min(versions))

    content = b""
    if schema.has_function:
        content = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    else:
        types = [_type_of(each, ctx.reader.dtype).SerializeToString() for each in ctx.inputs]
        version = nearest(schema.context_dependent_function_opset_versions)
        with suppress(RuntimeError, ValueError, InferenceError, ValidationError):
            content = schema.get_context_dependent_function_with_opset_version(
                version, ctx.node.SerializeToString(), types
            )
    if not content:
        raise GraphadError("has attributes or inputs for which ONNX gives no definition")
    function: FunctionProto = FunctionProto.FromString(content)
    return function


def _type_of(value: Value | None, dtype: DType) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    kind = FLOAT if isinstance(value, Weight) else vertex_of(value).type.dtype
    shape = [size.text if isinstance(size, Size) else size for size in shape_of(value)]
    return helper.make_tensor_type_proto(_CODES.get(kind, _CODES[dtype]), shape)


def bound(node: NodeProto, given: Mapping[str, AttributeProto], absent: set[str]) -> NodeProto:
    """A node of a function, with the attributes of a call, and without the inputs that it lacks."""
    if absent.isdisjoint(node.input) and not any(each.ref_attr_name for each in node.attribute):
        return node
    new = copy.deepcopy(node)
    new.input[:] = ["" if name in absent else name for name in node.input]
    del new.attribute[:]
    for each in node.attribute:
        source = given.get(each.ref_attr_name) if each.ref_attr_name else each
        if source is not None:
            new.attribute.append(source)
            new.attribute[-1].name = each.name
    return new
