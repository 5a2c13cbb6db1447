"""What a file from PyTorch states about its tensors, and what it leaves in doubt.

Both exporters store equal tensors once, compute others ahead from weights, and write parameters,
buffers and constants alike. Only the newer one lists what the module had.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from graphad.errors import listing
from graphad.ir.node import Array
from graphad.onnx.reading import limits
from graphad.onnx.reading.files import Stored, all_nodes
from graphad.onnx.reading.names import MADE_UP

_SIGNATURE = re.compile(r"^\w+: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'", re.M)
_LINEAR = re.compile(r"aten\.linear\.default\]\(args = \(%\w+, %p_(\w+)")
_WEIGHT = re.compile(r"(^|\.)(in_proj_)?(weight|(?P<bias>bias))$")
_STATISTIC = re.compile(r"running_(mean|var)$")
_MOST_ZEROS = 0.01  # the share in a weight that was not pruned


@dataclass
class Provenance:
    """By the names of the file's tensors."""

    roles: dict[str, str] = field(default_factory=dict)  # parameter, buffer or constant
    doubts: dict[str, str] = field(default_factory=dict)


def provenance_of(model: ModelProto, stored: Stored) -> Provenance:
    """It also gives each name that the older exporter kept for an equal tensor its own copy."""
    if model.producer_name != "pytorch":
        return Provenance()
    if signature := _note(model.graph, "ExportedProgram.graph_signature"):
        return _stated(model, stored, {name: kind for kind, name in _SIGNATURE.findall(signature)})
    graph, found = model.graph, Provenance()
    outputs = {each.name for each in graph.output}
    twins = [x for x in graph.node if x.op_type == "Identity" and x.input[0] in stored]
    if sum(getattr(stored[x.input[0]], "nbytes", 0) for x in twins) > limits.REPEATED_BYTES:
        raise limits.TooLarge(f"copies its weights into over {limits.REPEATED_BYTES:,} bytes")
    for node in (node for node in twins if node.output[0] not in outputs):
        stored[node.output[0]] = stored[node.input[0]]
        graph.node.remove(node)
    readers = _readers(model)
    floats = {k: x for k, x in stored.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
    copies = Counter(_content(x) for x in floats.values() if x.ndim == 2)
    for name, array in floats.items():
        if array.size == 1 and MADE_UP.fullmatch(name) and not name.startswith("onnx::"):
            continue  # a number of the newer exporter, whose records have been removed
        found.roles[name] = "buffer" if _STATISTIC.search(name) else "parameter"
        in_modules = all(x.op_type == "MatMul" and x.name.count("/") > 1 for x in readers[name])
        if name.startswith("onnx::MatMul") and array.ndim == 2 and in_modules:  # as of a Linear
            if copies[_content(array)] > 1:
                found.doubts[name] = "may be the transpose of a tied weight"
            elif np.mean(array == 0) > _MOST_ZEROS:
                found.doubts[name] = "may have been masked"
        elif MADE_UP.fullmatch(name):
            found.doubts[name] = "was computed by the exporter, perhaps from other weights"
        elif not (usual := _WEIGHT.search(name)) or (usual["bias"] and array.ndim > 1):
            found.doubts[name] = "may be a parameter or a buffer"
    return found


def _content(array: Array) -> int:
    """The same for its transpose."""
    return hash(np.sort(array, None).tobytes())


def _stated(model: ModelProto, stored: Stored, kinds: dict[str, str]) -> Provenance:
    roles = {name: kind.lower().removesuffix("_tensor") for name, kind in kinds.items()}
    found, readers = Provenance(roles), _readers(model)
    params = [name for name, role in roles.items() if role == "parameter"]
    folded = {info.name: _note(info, "folded_from") for info in model.graph.value_info}
    sources = {k: re.findall(r"'([^']*)'", folded.get(k, "")) for k in stored if k not in roles}
    sources = {k: [x for x in own if x in params] for k, own in sources.items()}
    uses, kept = Counter(x for own in sources.values() for x in own), set(stored)
    for name, own in sources.items():
        # The transpose that only `Linear` layers read is as good as their weight.
        read = {
            x for node in readers[name] for x in _LINEAR.findall(_note(node, "fx_node")) or [""]
        }
        is_sole = len(own) == 1 and uses[own[0]] == 1 and own[0] not in kept
        if is_sole and read == {own[0].replace(".", "_").lower()}:
            roles[name] = "parameter"
            kept.add(own[0])
    lost = [name for name in params if name not in kept]
    for name in stored:
        if name not in roles and (sources[name] or (lost and not folded.get(name))):
            origin = listing(sources[name] or lost, 3)
            found.doubts[name] = f"was computed by the exporter from {origin}"
        elif name not in roles:
            roles[name] = "constant"
        elif lost and len(readers[name]) > 1:
            found.doubts[name] = f"may also stand for {listing(lost, 3)}, which the file lacks"
    # What is gone was tied, merged, folded or dropped, so the rest of its layer may have changed.
    layers = {name.rpartition(".")[0]: name for name in lost}
    trained = [name for name in stored if roles.get(name) == "parameter"]
    for name in trained:
        if gone := layers.get(sources.get(name, [name])[0].rpartition(".")[0]):
            found.doubts.setdefault(name, f"has lost '{gone}'")
    if lost and not found.doubts:
        found.doubts = dict.fromkeys(trained, f"is in a file that lacks {listing(lost, 3)}")
    return found


def _note(message: Any, key: str) -> str:
    return next((str(e.value) for e in message.metadata_props if str(e.key).endswith(key)), "")


def _readers(model: ModelProto) -> dict[str, list[NodeProto]]:
    """For each name, the nodes that read it."""
    found = defaultdict(list)
    for node in all_nodes(model):
        for name in node.input:
            found[name].append(node)
    return found
