"""The FX calls that the dynamo exporter notes behind each node and each folded tensor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from graphad.ir.node import Array

# The exporter names a variable after the function that made it.
_NUMBERED = r"(_default)?(_\d+)?"
_FRESH = re.compile(rf"((new_)?(zeros|ones|full)(_like)?|scalar_tensor|arange|eye){_NUMBERED}")
_IN_ORDER = re.compile(r"aten\.(cat|concat|concatenate|stack|where)\.")
_STATES = {"GRU": 1, "LSTM": 2}
# Functions that the exporter may fold into a weight. `val` is a step within a call.
_COPY = "val|clone|contiguous|alias|detach_?|lift_fresh_copy|to|_to_copy|type_as|convert_\\w+"
_TRANSPOSE = "t|numpy_t|m_t|permute|transpose|movedim"
_RESHAPE = "(_unsafe_)?view(_as)?|reshape|(un)?flatten|(un)?squeeze|neg"
_CUT = "slice|narrow|select|getitem|split(_with_sizes)?|chunk|unbind|flip"
_REPEAT = "expand(_as)?|repeat|tile|embedding|index(_select)?|gather"


def note(message: Any, key: str) -> str:
    return next((str(e.value) for e in message.metadata_props if str(e.key).endswith(key)), "")


def modules_of(node: NodeProto) -> list[str]:
    """Those that the node's call was made in, from the innermost."""
    return re.findall(r"'([^']*)'", note(node, "name_scopes"))[-2::-1]


def is_fresh(variable: str) -> bool:
    """Whether it is a constant that the module made as it ran, such as `torch.zeros(4)`."""
    return bool(_FRESH.fullmatch(variable))


class Read(NamedTuple):
    """One input of a node."""

    node: NodeProto
    slot: int
    name: str

    @property
    def place(self) -> tuple[tuple[str, ...], int]:
        return tuple(self.node.output), self.slot


class Call:
    def __init__(self, text: str, nodes: list[NodeProto]) -> None:
        self.text, self.nodes = text, nodes
        self.variables: list[str] = re.findall(r"%(\w+)", text)[1:]
        # Their order is reliable up to the first list.
        self.arguments = [each.strip("%)") for each in text.partition("args = (")[2].split(", ")]

    def by_position(self) -> Iterator[tuple[Read, list[str]]]:
        """The variables behind an input, where its position tells them."""
        layers = [node for node in self.nodes if node.op_type in _STATES]
        for index, node in enumerate(layers):
            for slot, variables in self._of_layer(node, index, len(layers)).items():
                if variables and slot < len(node.input):
                    yield Read(node, slot, node.input[slot]), variables
        last = self.nodes[-1]
        is_ordered = last.op_type in ("Concat", "Where") and _IN_ORDER.search(self.text)
        if is_ordered and len(last.input) == len(self.variables):
            for slot, name in enumerate(last.input):
                yield Read(last, slot, name), [self.variables[slot]]

    def _of_layer(self, node: NodeProto, index: int, count: int) -> dict[int, list[str]]:
        """A recurrent call takes data, states, and each direction's two weights and two biases."""
        first = 1 + _STATES[node.op_type]
        share, rest = divmod(len(self.variables) - first, count)
        step = share / (2 if any(each.s == b"bidirectional" for each in node.attribute) else 1)
        if rest or step not in (2, 4):
            return {}
        own, stride = self.variables[first + index * share :][:share], int(step)
        biases = [each for i, each in enumerate(own) if i % stride >= 2]
        states = {5 + i: [each] for i, each in enumerate(self.variables[1:first])}
        return {1: own[::stride], 2: own[1::stride], 3: biases, **states}


def _functions(variables: list[str], *but: str) -> set[str]:
    """Those that made the variables, except the ones that match a pattern."""
    names = {re.sub(rf"{_NUMBERED}$", "", x, count=1) for x in variables if not is_fresh(x)}
    return {name for name in names if not re.fullmatch("|".join(but), name)}


def is_transpose(steps: list[str]) -> bool:
    return not _functions(steps, _COPY, _TRANSPOSE)


def constraints(steps: list[str], trains: list[bool], array: Array) -> list[str]:
    """The folded functions that restricted a tensor's numbers, as a mask or `exp` does.

    `steps` made it from tensors of the module, and `trains` says which of those are parameters.
    """
    if trains == [True] and not _functions(steps, _COPY, _RESHAPE, "add|r?sub"):  # `1 + weight`
        return []
    harmless = [_COPY, _TRANSPOSE, _RESHAPE, _CUT]
    if trains[1:] and all(trains) and not any(map(is_fresh, steps)):
        harmless.append("cat|stack")
    if _functions(steps, *harmless) and not _may_repeat(array):
        harmless.append(_REPEAT)
    return sorted(_functions(steps, *harmless))


def _may_repeat(array: Array) -> bool:
    distinct = np.unique(array).size
    if distinct == 1:  # as before training: only a single row is taken to be the parameter itself
        return any(size > 1 for size in array.shape[:-1])
    return distinct < 0.95 * array.size
