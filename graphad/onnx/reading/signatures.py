"""What a node must look like before its rule sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, defs

from graphad.errors import GraphadError, abridge
from graphad.onnx.reading.values import Value, shape_of

# How many axes the first inputs have, which ONNX's schemas say only in prose. `+` allows more.
_AXES = {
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


def check(node: NodeProto, schema: defs.OpSchema, inputs: Sequence[Value | None]) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise GraphadError(f"has {len(inputs)} inputs, which its version cannot have")
    for slot, (value, formal) in enumerate(zip(inputs, schema.inputs, strict=False)):
        if value is None and formal.option != defs.OpSchema.FormalParameterOption.Optional:
            raise GraphadError(f"lacks its input {slot}")
    for slot, (value, wanted) in enumerate(zip(inputs, _AXES.get(node.op_type, ()), strict=False)):
        least = int(wanted[0])
        count = least if value is None else len(shape_of(value))
        if count < least or (count > least and "+" not in wanted):
            needed = wanted.replace("+", " or more")
            raise GraphadError(f"needs {needed} axes in its input {slot}, which has {count}")
    declared = dict[str, Any](schema.attributes)
    for each in node.attribute:
        name = abridge(each.name, 40)
        if each.name not in declared or each.type != int(declared[each.name].type):
            raise GraphadError(f"has an attribute '{name}' that its version cannot have")
        if each.type == AttributeProto.TENSOR and not each.HasField("t"):
            raise GraphadError(f"has no tensor in its attribute '{name}'")
