"""The bytes of an ONNX file, and of its external data, as messages and arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from graphad.errors import GraphadError, abridge
from graphad.io.references import beside
from graphad.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from graphad.ir.node import Array
from graphad.ir.sizes import AXES
from graphad.onnx.reading import limits

Stored: TypeAlias = dict[str, Array | GraphadError]  # a graph's initialisers, or their faults

FILE_BYTES = 2**31 - 1  # protobuf's own limit
# All integers are held in 64 bits, so those that wrap round sooner may only be moved and cast.
NARROW = {TensorProto.INT8, TensorProto.INT16, TensorProto.UINT8}
NARROW |= {TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64}
_KINDS: dict[int, DType] = {TensorProto.FLOAT: FLOAT32, TensorProto.DOUBLE: FLOAT64}
_KINDS |= {TensorProto.BOOL: BOOL}
_KINDS |= dict.fromkeys([TensorProto.INT32, TensorProto.INT64, *NARROW], INT64)


def read_model(path: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        if Path(path).stat().st_size > FILE_BYTES:
            hint = "A larger model keeps its weights in external data files."
            raise GraphadError(f"'{path}' is larger than the 2 GiB that an ONNX file can be", hint)
        model.ParseFromString(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise GraphadError(f"cannot read '{path}': {reason}") from None
    except DecodeError:
        model.Clear()
    if not model.graph.output or not all(isinstance(name, str) for name in _names(model)):
        hint = "Export or download it again. A file of about 130 bytes is a Git LFS pointer."
        raise GraphadError(f"'{path}' is damaged or is no ONNX model", hint)
    opset, newest = opsets_of(model).get("", 0), onnx.defs.onnx_opset_version()
    if opset > newest:
        message = f"'{path}' has opset {opset}, and the onnx package knows those up to {newest}"
        raise GraphadError(message, "Upgrade it with `pip install --upgrade onnx`.")
    return model


def _names(model: onnx.ModelProto) -> Iterator[object]:
    """Protobuf gives bytes for a name that is not UTF-8."""
    graphs = [model.graph]
    for node in all_nodes(model):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (each.name for each in node.attribute)
        graphs += subgraphs(node)
    for graph in graphs:
        yield from (each.name for each in (*graph.input, *graph.output, *graph.initializer))
        yield from (dim.dim_param for x in graph.input for dim in x.type.tensor_type.shape.dim)
    for function in model.functions:
        yield from (*function.input, *function.output)
    yield from (each.domain for each in model.opset_import)


def domain_of(message: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def nested(nodes: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and all those in their bodies."""
    pending = nodes[::-1]
    while pending:
        yield (node := pending.pop())
        pending += [inner for graph in subgraphs(node) for inner in graph.node]


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return nested([*model.graph.node, *(node for each in model.functions for node in each.node)])


def kind_of(code: int, what: str) -> DType:
    """The dtype in which graphad holds an ONNX element type."""
    if code not in _KINDS:
        is_known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if is_known else f"of type {code}"
        raise GraphadError(
            f"{what} is {name}", "graphad computes in float32, float64, int64 and bool."
        )
    return _KINDS[code]


class Tensors:
    """Reads the tensors of one file, and counts how often it does so from the same bytes."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._taken: Counter[Path] = Counter()

    def stored_in(self, graph: onnx.GraphProto) -> Stored:
        arrays: Stored = {}
        for tensor in graph.initializer:
            try:
                arrays[tensor.name] = self.array_of(tensor)
            except GraphadError as error:
                arrays[tensor.name] = error
        return arrays

    def array_of(self, tensor: TensorProto) -> Array:
        kind, shape = kind_of(tensor.data_type, "the tensor"), tuple(tensor.dims)
        try:
            if len(shape) > AXES or min(shape, default=0) < 0:
                raise ValueError(f"its shape is {abridge(str(list(shape)))}")
            if tensor.data_location == TensorProto.EXTERNAL:
                array = self._external(tensor).reshape(shape)
            else:
                array = numpy_helper.to_array(tensor)
                self._take(self._path, array.nbytes, 8)  # a small integer is stored in a byte
            if array.dtype == "uint64" and array.max(initial=0) >= 2**63:
                raise GraphadError("the tensor has numbers that do not fit in int64")
        except (ValueError, TypeError, OSError, OverflowError) as error:
            hint = "Export or download the model again."
            raise GraphadError(f"the tensor is damaged: {error}", hint) from None
        limits.check_shape(shape)  # which an empty one may have
        return array.astype(kind, copy=False)

    def _external(self, tensor: TensorProto) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        hint = "It holds the weights. Copy it into the model's folder, or below it."
        file = beside(self._path, str(fields.get("location", "")), hint)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).newbyteorder("<")
        count, offset = math.prod(tensor.dims), int(fields.get("offset") or 0)
        length = count * dtype.itemsize
        if int(fields.get("length") or length) != length:
            raise ValueError(f"it needs {length:,} bytes, but has {abridge(fields['length'])}")
        if not 0 <= offset <= file.stat().st_size - length:
            raise ValueError(f"'{file.name}' is too short to hold it")
        self._take(file.resolve(), length)
        return np.fromfile(file, dtype, count, offset=offset)

    def _take(self, file: Path, length: int, growth: int = 1) -> None:
        self._taken[file] += length
        if self._taken[file] > growth * file.stat().st_size + limits.REPEATED_BYTES:
            raise limits.TooLarge(f"uses the same bytes of '{file.name}' many times over")
