"""Which float tensors of a file train. ONNX does not say, so their uses and names decide."""

from __future__ import annotations

import contextvars
import json
import re
from collections import defaultdict

import numpy as np
import onnx

from graphad.errors import GraphadError, Location
from graphad.graph import scopes
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.onnx.metadata import FIXED_KEY
from graphad.onnx.reading.files import all_nodes
from graphad.onnx.reading.names import MADE_UP, Paths
from graphad.onnx.reading.pytorch import Provenance
from graphad.onnx.reading.values import SMALL, Value, Weight, ops

_LAYERS = ["Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "LSTM", "GRU", "RNN"]
_LAYERS += [f"{kind}Normalization" for kind in ("Batch", "Layer", "Group", "RMS")]
_WEIGHTS = {(op, slot) for op in _LAYERS for slot in (1, 2, 3)}
_STATISTICS = {("BatchNormalization", 3), ("BatchNormalization", 4)}
_SCALES = {(op, 1) for op in _LAYERS if op.endswith("Normalization")}
_SCALES |= {("InstanceNormalization", 1), ("BatchNormalization", 4), ("Mul", 0), ("Mul", 1)}
_SETTINGS = {("Clip", 1), ("Clip", 2), ("Pow", 1), ("OneHot", 2)}
_MASK = 1e30  # no weight is this large
# The end of a weight's name. TensorFlow reads each variable with a ReadVariableOp.
_VARIABLE = re.compile(r"(weight|bias|ReadVariableOp(_\d+)?(/resource)?)[^./]*$")


class Weights:
    def __init__(
        self, model: onnx.ModelProto, provenance: Provenance, paths: Paths, location: Location
    ) -> None:
        self.paths, self.location, self._provenance = paths, location, provenance
        self.values: dict[str, Array] = {}  # by path
        self.origins: dict[str, str] = {}  # the name of each path in the file
        self.fixed = _listed_as_fixed(model)
        self._uses: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        products, self._biases = set[str](), set[str]()
        for node in all_nodes(model):
            for slot, name in enumerate(node.input):
                self._uses[name].add((node.op_type, slot))
            if node.op_type in _LAYERS:
                products.update(node.output)
            elif node.op_type == "Add" and not products.isdisjoint(node.input):
                self._biases.update(node.input)
        # Other exporters give their constants names too.
        self._names_only_weights = model.producer_name == "pytorch"
        # Some exporters write every weight as a Constant node.
        self._has_initializers = bool(model.graph.initializer)

    def value(self, name: str, array: Array, *, is_initializer: bool) -> Value:
        trains = self._trains(name, array, is_initializer) if array.dtype.kind == "f" else None
        if trains is None:
            return array
        # In a context of its own, so that a loop that is being traced does not take it for its own.
        return Weight(array, lambda: contextvars.Context().run(self._param, name, array, trains))

    def _trains(self, name: str, array: Array, is_initializer: bool) -> bool | None:
        """None for a number or a small array that belongs in the spec."""
        constant = None if array.size <= SMALL else False
        uses = self._uses[name]
        if self.fixed is not None:
            return name not in self.fixed if is_initializer else constant
        if uses & _STATISTICS:
            return False
        if not array.size or not max(array.max(), -array.min()) < _MASK:
            return constant
        if role := self._provenance.roles.get(name):
            return {"parameter": True, "buffer": False, "constant": constant}[role]
        if uses & _WEIGHTS and (is_initializer or array.size > 1):
            return True
        if array.size == 1 and uses <= _SETTINGS:
            return None
        if array.size == 1 and is_initializer and not self._names_only_weights:
            if _VARIABLE.search(name) or (array.ndim and name in self._biases):
                return True
            if array.ndim and uses and not MADE_UP.fullmatch(name):
                self._provenance.doubts[name] = "may be a parameter or a constant"
                return True
            return None
        if not MADE_UP.fullmatch(name):
            return is_initializer or (array.size > 1 and not self._has_initializers) or constant
        # PyTorch writes group normalisation with an instance normalisation that scales by ones.
        is_filler = {op for op, _ in uses} == {"InstanceNormalization"} and not np.ptp(array)
        return (is_initializer and array.size > 1 and not is_filler) or constant

    def _param(self, name: str, array: Array, trains: bool) -> Vertex:
        path = self.paths.of.get(name)
        if path is None or path in self.values:
            path = self.paths.fresh(name)
        self.values[path], self.origins[path] = array, name
        init = 1.0 if self._uses[name] & _SCALES and array.ndim == 1 else None  # for a new start
        doubt = self._provenance.doubts.get(name) if trains else None
        with scopes.at(self.location, path):
            return ops.param(name=path, shape=array.shape, init=init, trainable=trains, doubt=doubt)


def _listed_as_fixed(model: onnx.ModelProto) -> set[str] | None:
    """In a file that graphad wrote, the initialisers are the parameters, and these do not train."""
    for entry in model.metadata_props:
        if entry.key == FIXED_KEY:
            try:
                return set(json.loads(entry.value))
            except (ValueError, TypeError, RecursionError):
                raise GraphadError(f"the metadata '{FIXED_KEY}' is damaged") from None
    return None
