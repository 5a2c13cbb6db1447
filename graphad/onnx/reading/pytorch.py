"""Undoes what PyTorch's exporters do to weights, as far as the file tells.

Both store equal tensors once, store a tied weight again where it is transposed, and write
parameters, buffers and constants alike. The newer one records what each node was made from.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from graphad.ir.node import Array
from graphad.onnx.reading import files, limits
from graphad.onnx.reading.calls import note
from graphad.onnx.reading.folds import Fold
from graphad.onnx.reading.names import MADE_UP
from graphad.onnx.reading.recorded import Recorded, Role, Sources

_BUFFERS = ("running_mean", "running_var", "inv_freq")  # which no library trains
_OF_LAYER = re.compile(
    r"weight(_g|_v|_orig)?|(in|q|k|v)_proj_(weight|bias)|(weight|bias)_[ih][hr](_l\d+)?(_reverse)?"
    r"|bias_[kv]|\w*bias_table|onnx::(LSTM|GRU|RNN|PRelu)\w*"
)
_MOVES = ("Slice", "Gather", "Reshape", "Unsqueeze", "Squeeze", "Expand", "Transpose", "Identity")
_TESTS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Shape")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_BESIDE_PRODUCTS = (*_PRODUCTS, "Add", "Pad", "Constant", "Identity")  # in a Linear or a Conv


@dataclass
class Findings:
    roles: dict[str, Role] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  # by the name of a tensor in the file
    recorded: set[str] = field(default_factory=set)  # the tensors that are known to have trained
    lost: dict[str, str] = field(default_factory=dict)  # by the name of a parameter in the module


def restore(graph: GraphProto, stored: files.Stored) -> Findings:
    """Changes the nodes and `stored`, so that each of the module's tensors is one initialiser."""
    file = File(graph, stored)
    if signature := note(graph, "ExportedProgram.graph_signature"):
        Recorded(file, signature).restore()
    else:
        file.part_copies()
        file.tie({}, {})
        file.guess_roles()
    return file.findings


def _digest(array: Array) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


class _Matrices:
    """Finds transposes, and reads a matrix whole only once its first row has matched."""

    def __init__(self, floats: Mapping[str, Array]) -> None:
        self._floats = floats
        self._by_row: dict[object, list[str]] = {}
        self._by_value: defaultdict[object, list[str]] = defaultdict(list)

    def add(self, name: str, source: Sources | None) -> None:
        array = self._floats[name]
        self._by_row.setdefault((source, array.shape, array[0].tobytes()), []).append(name)

    def transposes(self, name: str, source: Sources | None) -> list[str]:
        array = self._floats[name].T
        if (key := (source, array.shape, array[0].tobytes())) not in self._by_row:
            return []
        for other in self._by_row[key]:
            self._by_value[key, _digest(self._floats[other])].append(other)
        self._by_row[key].clear()
        return self._by_value[key, _digest(array)]


class _Place(NamedTuple):
    """Where the older exporter's `/fc/MatMul` reads a tensor."""

    module: str
    label: str
    slot: int


class File:
    def __init__(self, graph: GraphProto, stored: files.Stored) -> None:
        self.graph, self.stored, self.findings = graph, stored, Findings()
        self.floats = {
            name: array
            for name, array in stored.items()
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size
        }
        self.outputs = {each.name for each in graph.output}
        self.readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        self.taken = {*stored, *(each.name for each in graph.input)}
        for node in self.nodes():
            self.taken.update(node.output)
            for name in node.input:
                self.readers[name].append(node)
        self.modules = {node.name.rpartition("/")[0] for node in graph.node}
        self._added = 0
        self._is_uniform: dict[str, bool] = {}

    def nodes(self) -> Iterator[NodeProto]:
        return files.nested(list(self.graph.node))

    def is_uniform(self, name: str) -> bool:
        if name not in self._is_uniform:
            self._is_uniform[name] = bool(self.floats[name].min() == self.floats[name].max())
        return self._is_uniform[name]

    def _spend(self, count: int) -> None:
        self._added += count
        if self._added > limits.REPEATED_BYTES:
            raise limits.TooLarge(f"copies its weights into over {limits.REPEATED_BYTES:,} bytes")

    def add(self, name: str, array: Array) -> None:
        self._spend(array.nbytes)
        self.stored[name] = self.floats[name] = array
        self.taken.add(name)

    def repeated(self, node: NodeProto, names: dict[str, str]) -> NodeProto:
        """A copy of the node that reads the new `names`, and adds those of its results."""
        self._spend(node.ByteSize())
        copy = NodeProto()
        copy.CopyFrom(node)
        for name in filter(None, node.output):
            names[name] = name
            while names[name] in self.taken:
                names[name] += f"_{len(self.taken)}"
            self.taken.add(names[name])
        copy.input[:] = [names.get(name, name) for name in node.input]
        copy.output[:] = [names.get(name, name) for name in node.output]
        return copy

    def place(self, name: str) -> _Place:
        for node in (each for each in self.readers[name] if each.op_type != "Identity"):
            module, _, label = node.name.rpartition("/")
            return _Place(module, label, list(node.input).index(name))
        return _Place("", name, 0)

    def part_copies(self) -> None:
        """The older exporter gives the second of two equal tensors by an `Identity` of the first.

        A weight with a name of its own is another. A nameless one may be the same again.
        """
        copies = {
            node.output[0]: (index, node)
            for index, node in enumerate(self.graph.node)
            if node.op_type == "Identity" and re.fullmatch(r"Identity_\d+", node.name)
            if len(node.input) == len(node.output) == 1 and node.input[0] in self.floats
            if node.output[0] not in self.outputs and node.output[0] not in self.stored
        }
        equals = {name: node.input[0] for name, (_, node) in copies.items()}
        calls, parted = _Calls(self, equals), []
        for name in sorted(copies, key=calls.places.__getitem__):
            index, node = copies[name]
            if name.startswith("onnx::") and (first := calls.same_as(name)):
                node.input[0] = first
            else:
                self.add(name, self.floats[equals[name]])
                parted.append(index)
        for index in sorted(parted, reverse=True):
            del self.graph.node[index]

    def tie(self, sources: Mapping[str, Sources], folds: Mapping[str, Fold]) -> None:
        """A nameless matrix that is the transpose of another is that one again."""
        originals, doubts = _Matrices(self.floats), self.findings.doubts
        folded = {name for name in folds if sources[name] and name not in sources[name]}
        for name in sorted(self.floats, key=lambda n: n in folded or bool(MADE_UP.fullmatch(n))):
            array, source = self.floats[name], sources.get(name)
            if array.ndim != 2 or name in self.outputs:
                continue
            is_nameless = re.match(r"val_\d|onnx::", name)
            may_be_tied = folds[name].is_transpose if name in folded else is_nameless
            others = originals.transposes(name, source) if may_be_tied else []
            # With no record, only numbers too varied to agree by chance are evidence.
            sample = np.diagonal(array[::-1])[:32]
            if others and (source or len(set(sample)) > max(len(sample) // 2, 1)):
                del self.stored[name], self.floats[name]
                doubts.pop(name, None)
                self.graph.node.insert(0, helper.make_node("Transpose", others[:1], [name]))
                if not source:
                    rival = f", which may be tied to '{others[1]}' instead" if others[1:] else ""
                    doubts[others[0]] = f"is taken to be tied to its transpose '{name}'{rival}"
                continue
            if others and source is None:
                doubts.setdefault(name, f"trains apart from its transpose '{others[0]}'")
            originals.add(name, source)

    def guess_roles(self) -> None:
        """The older exporter has its parameters and buffers in initialisers, and nothing else."""
        if not any(re.match(r"/.+|Identity_\d+$", node.name) for node in self.graph.node):
            return  # it did not write this file
        roles, doubts = self.findings.roles, self.findings.doubts
        for node in self.graph.node if self.floats else ():
            if node.op_type == "Constant":
                roles |= dict.fromkeys(node.output, "constant")
        # A tool that simplifies a file moves the constants among the initialisers.
        is_mixed = any(name.startswith("/") for name in self.stored)
        is_mixed |= not any(node.name.startswith("/") for node in self.graph.node)
        of_layers = self._of_layers()
        for name, array in self.floats.items():
            is_buffer = name.rpartition(".")[2] in _BUFFERS
            if is_buffer or (array.size > 1 and self._is_only_tested(name)):
                roles[name] = "buffer"
            elif is_mixed and MADE_UP.fullmatch(name) and array.size == 1:
                continue
            elif name not in of_layers and _is_mask(array):
                roles[name], doubts[name] = "buffer", "is taken to be a mask, and does not train"
            else:
                if not (is_mixed and MADE_UP.fullmatch(name)):
                    roles[name] = "parameter"
                if name not in of_layers:
                    doubts.setdefault(name, "may have been a buffer or a constant")
                elif re.match("onnx::(MatMul|Gemm|Conv)", name) and _is_sparse(array):
                    doubts.setdefault(name, "trains freely, but a mask may have kept its zeros")

    def _of_layers(self) -> set[str]:
        """The tensors that their names or their uses show to be the weights of a layer."""
        kinds: defaultdict[str, set[str]] = defaultdict(set)
        for node in self.graph.node:
            kinds[node.name.rpartition("/")[0]].add(node.op_type)
        found = set()
        for name, array in self.floats.items():
            last = name.rpartition(".")[2]
            is_named = _OF_LAYER.fullmatch(last) or (last == "bias" and array.ndim == 1)
            # Group normalisation is an instance normalisation, then a product and a sum.
            is_grouped = "InstanceNormalization" in kinds[self.place(name).module]
            is_of_norm = any(
                "Norm" in n.op_type and name in n.input[1:] for n in self.readers[name]
            )
            if is_named or is_of_norm or (is_grouped and re.match("onnx::(Mul|Add)", name)):
                found.add(name)
        # A nameless factor is a layer's if it has a bias, or a module that does nothing else.
        for node in (each for each in self.nodes() if each.op_type in _PRODUCTS):
            weights = [name for name in node.input[1:] if name in self.floats]
            sums = [n for y in node.output for n in self.readers[y] if n.op_type == "Add"]
            biases = [name for n in sums for name in n.input if name in self.floats]
            biases = [name for name in biases if self.floats[name].ndim == 1]
            named = [*weights, *biases] if weights else []
            found.update(n for n in named if re.search("weight|bias", n.rpartition(".")[2]))
            weights += biases
            is_alone = kinds[node.name.rpartition("/")[0]].issubset(_BESIDE_PRODUCTS)
            if weights[1:] or (is_alone and (node.name.count("/") > 1 or len(self.modules) == 1)):
                found.update(name for name in weights if name.startswith("onnx::"))
        return found

    def _is_only_tested(self, name: str) -> bool:
        """Whether it is a mask, of which parts are cut out and compared."""
        pending, seen = [name], 0
        while pending and (seen := seen + 1) < 100:
            name = pending.pop()
            passing = [node for node in self.readers[name] if not _is_test(node)]
            if name in self.outputs or any(n.op_type not in (*_MOVES, "Cast") for n in passing):
                return False
            pending += [each for node in passing for each in node.output]
        return not pending


def _is_test(node: NodeProto) -> bool:
    is_to_bool = node.op_type == "Cast" and any(a.i == TensorProto.BOOL for a in node.attribute)
    return is_to_bool or node.op_type in _TESTS


def _is_matrix(array: Array) -> bool:
    return sum(size > 1 for size in array.shape) > 1


def _is_mask(array: Array) -> bool:
    """Whether it is a matrix of both zeros and ones, and nothing else."""
    ones = int(np.count_nonzero(array == 1)) if _is_matrix(array) else 0
    return 0 < ones < array.size and ones == int(np.count_nonzero(array))


def _is_sparse(array: Array) -> bool:
    return _is_matrix(array) and 0 < int(np.count_nonzero(array)) <= 0.95 * array.size


class _Calls:
    """The older exporter spells the second call of `/fc` as `/fc_1`, as it does a module `fc_1`."""

    def __init__(self, file: File, equals: Mapping[str, str]) -> None:
        self.file, self.equals = file, equals
        self.places = {name: file.place(name) for name in (*equals, *equals.values())}
        self.firsts: dict[tuple[str, _Place], str] = {}  # what stands at each place
        self.in_module: dict[tuple[str, str], str] = {}
        for source in equals.values():
            self._settle(source, source, source)
        # What each call reads, with the nameless tensors of one value as one.
        self.weights: defaultdict[str, set[str]] = defaultdict(set)
        for name in (*file.floats, *equals):
            value = equals.get(name, name) if name.startswith("onnx::") else name
            for node in (each for each in file.readers[name] if each.op_type != "Identity"):
                self.weights[node.name.rpartition("/")[0]].add(value)

    def _settle(self, name: str, source: str, first: str) -> None:
        self.firsts.setdefault((source, self.places[name]), first)
        self.in_module.setdefault((source, self.places[name].module), first)

    def same_as(self, name: str) -> str | None:
        """The tensor that a nameless copy stands for, if it is none of its own. Notes a guess."""
        source, place, doubts = self.equals[name], self.places[name], self.file.findings.doubts
        is_uniform = self.file.is_uniform(source)
        first = self._of_first_call(source, place)
        # Only a tensor with a name, such as the bias, proves that two calls are of one module.
        is_told = first and not all(map(MADE_UP.fullmatch, self.weights[place.module]))
        if not (first or is_uniform):
            first = self.in_module.get((source, place.module))
        if first and not is_told:
            doubts.setdefault(first, f"is taken to be one with '{name}', which it equals")
        elif not (first or (is_uniform and place.slot > 1)):  # a bias goes as its weight does
            doubts[name] = f"trains apart from '{source}', which it equals"
        self._settle(name, source, first or name)
        return first

    def _of_first_call(self, source: str, place: _Place) -> str | None:
        match = re.fullmatch(r"(.*)_([1-9]\d{0,8})", place.module)
        if not match or self.weights[match[1]] != self.weights[place.module]:
            return None
        if match[2] != "1" and f"{match[1]}_{int(match[2]) - 1}" not in self.file.modules:
            return None  # calls are numbered without a gap
        return self.firsts.get((source, place._replace(module=match[1])))
