"""Guesses the tensors of a module from a file of `dynamo=False`, by their names and their uses."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto

from graphad.ir.node import Array
from graphad.onnx.reading.names import MADE_UP
from graphad.onnx.reading.pytorch.tensors import File

Readers: TypeAlias = Mapping[str, list[NodeProto]]

_BUFFERS = ("running_mean", "running_var", "inv_freq")  # which no library trains
_OF_LAYER = re.compile(
    r"weight(_g|_v|_orig)?|(in|q|k|v)_proj_(weight|bias)|(weight|bias)_[ih][hr](_l\d+)?(_reverse)?"
    r"|bias_[kv]|\w*bias_table|onnx::(LSTM|GRU|RNN|PRelu)\w*"
)
_MOVES = ("Slice", "Gather", "Reshape", "Unsqueeze", "Squeeze", "Expand", "Transpose", "Identity")
_TESTS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Shape")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_BESIDE_PRODUCTS = (*_PRODUCTS, "Add", "Pad", "Constant", "Identity")  # in a Linear or a Conv


def recover(file: File) -> None:
    readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
    for node in file.nodes():
        for name in node.input:
            readers[name].append(node)
    modules = {_module(node) for node in file.graph.node}
    _separate_copies(file, readers, modules)
    file.tie({}, {})
    if any(re.match(r"/.+|Identity_\d+$", node.name) for node in file.graph.node):  # it wrote this
        _guess_roles(file, readers, _layer_weights(file, readers, is_flat=len(modules) == 1))


def _module(node: NodeProto) -> str:
    return node.name.rpartition("/")[0]


class _Place(NamedTuple):
    """Where a node such as `/fc/MatMul` reads a tensor."""

    module: str
    label: str
    slot: int


def _place(readers: Readers, name: str) -> _Place:
    for node in (each for each in readers[name] if each.op_type != "Identity"):
        return _Place(*node.name.rpartition("/")[::2], list(node.input).index(name))
    return _Place("", name, 0)


def _separate_copies(file: File, readers: Readers, modules: set[str]) -> None:
    """The exporter gives the second of two equal tensors as an `Identity` of the first.

    One with a name of its own is another weight. A nameless one may be the same in a second call.
    """
    copies = {
        node.output[0]: (index, node)
        for index, node in enumerate(file.graph.node)
        if node.op_type == "Identity" and re.fullmatch(r"Identity_\d+", node.name)
        if len(node.input) == len(node.output) == 1 and node.input[0] in file.floats
        if node.output[0] not in file.outputs and node.output[0] not in file.stored
    }
    equals = {name: node.input[0] for name, (_, node) in copies.items()}
    places = {name: _place(readers, name) for name in (*equals, *equals.values())}
    # The first tensor of each value at each place, and in each module.
    at_place = {(source, places[source]): source for source in equals.values()}
    in_module = {(source, places[source].module): source for source in equals.values()}
    weights: defaultdict[str, set[str]] = defaultdict(set)  # by module; nameless equals as one
    for name in (*file.floats, *equals):
        for node in (each for each in readers[name] if each.op_type != "Identity"):
            weights[_module(node)].add(equals.get(name, name) if _is_nameless(name) else name)

    def in_first_call(source: str, place: _Place) -> str | None:
        """The exporter spells the second call of `/fc` as `/fc_1`, as it does a module `fc_1`."""
        match = re.fullmatch(r"(.*)_([1-9]\d{0,8})", place.module)
        if not match or weights[match[1]] != weights[place.module]:
            return None
        if match[2] != "1" and f"{match[1]}_{int(match[2]) - 1}" not in modules:
            return None  # calls are numbered without a gap
        return at_place.get((source, place._replace(module=match[1])))

    def same_as(name: str) -> str | None:
        source, place = equals[name], places[name]
        first, is_uniform = in_first_call(source, place), file.is_uniform(source)
        # Only a tensor with a name, such as the bias, proves that two calls are of one module.
        is_proved = first and not all(map(MADE_UP.fullmatch, weights[place.module]))
        if not (first or is_uniform):
            first = in_module.get((source, place.module))
        if first and not is_proved:
            file.flag(first, f"is taken to be one with '{name}', which it equals")
        elif not (first or (is_uniform and place.slot > 1)):  # a bias goes as its weight does
            file.flag(name, f"trains apart from '{source}', which it equals")
        at_place.setdefault((source, place), first or name)
        in_module.setdefault((source, place.module), first or name)
        return first

    for name in sorted(copies, key=places.__getitem__):
        if _is_nameless(name) and (first := same_as(name)):
            copies.pop(name)[1].input[0] = first
        else:
            file.add(name, file.floats[equals[name]])
    for index, _ in reversed(copies.values()):
        del file.graph.node[index]


def _is_nameless(name: str) -> bool:
    return name.startswith("onnx::")


def _guess_roles(file: File, readers: Readers, layer_weights: set[str]) -> None:
    """The exporter has parameters and buffers in initialisers, and nothing else."""
    roles = file.provenance.roles
    for node in file.graph.node if file.floats else ():
        if node.op_type == "Constant":
            roles |= dict.fromkeys(node.output, "constant")
    # A tool that simplifies a file moves the constants among the initialisers.
    is_mixed = any(name.startswith("/") for name in file.stored)
    is_mixed |= not any(node.name.startswith("/") for node in file.graph.node)
    for name, array in file.floats.items():
        may_be_constant = is_mixed and MADE_UP.fullmatch(name)
        is_buffer = name.rpartition(".")[2] in _BUFFERS
        if is_buffer or (array.size > 1 and _is_only_tested(file, readers, name)):
            roles[name] = "buffer"
        elif name not in layer_weights and _is_mask(array):
            roles[name] = "buffer"
            file.provenance.ambiguities[name] = "is taken to be a mask, and does not train"
        elif not (may_be_constant and array.size == 1):
            if not may_be_constant:
                roles[name] = "parameter"
            if name not in layer_weights:
                file.flag(name, "may have been a buffer or a constant")
            elif re.match("onnx::(MatMul|Gemm|Conv)", name) and _is_sparse(array):
                file.flag(name, "trains freely, but a mask may have kept its zeros")


def _layer_weights(file: File, readers: Readers, *, is_flat: bool) -> set[str]:
    """The tensors that their names or their uses show to be the weights of a layer."""
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    for node in file.graph.node:
        kinds[_module(node)].add(node.op_type)
    found = set()
    for name, array in file.floats.items():
        last = name.rpartition(".")[2]
        is_named = _OF_LAYER.fullmatch(last) or (last == "bias" and array.ndim == 1)
        is_of_norm = any("Norm" in n.op_type and name in n.input[1:] for n in readers[name])
        # Group normalisation is an instance normalisation, then a product and a sum.
        is_grouped = "InstanceNormalization" in kinds[_place(readers, name).module]
        if is_named or is_of_norm or (is_grouped and re.match("onnx::(Mul|Add)", name)):
            found.add(name)
    # A nameless factor is a layer's if it has a bias, or a module that does nothing else.
    for node in (each for each in file.nodes() if each.op_type in _PRODUCTS):
        weights = [name for name in node.input[1:] if name in file.floats]
        terms = (x for y in node.output for n in readers[y] if n.op_type == "Add" for x in n.input)
        tensors = weights + [x for x in terms if x in file.floats and file.floats[x].ndim == 1]
        if weights:
            found.update(n for n in tensors if re.search("weight|bias", n.rpartition(".")[2]))
        is_alone = kinds[_module(node)].issubset(_BESIDE_PRODUCTS)
        if tensors[1:] or (is_alone and (node.name.count("/") > 1 or is_flat)):
            found.update(filter(_is_nameless, tensors))
    return found


def _is_only_tested(file: File, readers: Readers, name: str) -> bool:
    """Whether it is a mask, of which parts are cut out and compared."""
    pending, seen = [name], 0
    while pending and (seen := seen + 1) < 100:
        name = pending.pop()
        passing = [node for node in readers[name] if not _is_test(node)]
        if name in file.outputs or any(n.op_type not in (*_MOVES, "Cast") for n in passing):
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
