"""The call in a PyTorch module that the newer exporter notes behind each node."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from onnx import NodeProto

# The exporter names a variable after the function that made it.
_NUMBERED = r"(_default)?(_\d+)?"
_FRESH = re.compile(rf"((new_)?(zeros|ones|full)(_like)?|scalar_tensor|arange|eye){_NUMBERED}")
_IN_ORDER = re.compile(r"aten\.(cat|concat|concatenate|stack|where)\.")
_STATES = {"GRU": 1, "LSTM": 2}


def note(message: Any, key: str) -> str:
    return next((str(e.value) for e in message.metadata_props if str(e.key).endswith(key)), "")


def modules_of(node: NodeProto) -> list[str]:
    """Those that the node's call was made in, from the innermost."""
    return re.findall(r"'([^']*)'", note(node, "name_scopes"))[-2::-1]


def is_fresh(variable: str) -> bool:
    """Whether it is a constant that the module made as it ran, such as `torch.zeros(4)`."""
    return bool(_FRESH.fullmatch(variable))


def function_of(variable: str) -> str:
    return re.sub(rf"{_NUMBERED}$", "", variable, count=1)


class Read(NamedTuple):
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

    def lined_up(self) -> Iterator[tuple[Read, list[str]]]:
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


def calls_of(nodes: Iterable[NodeProto]) -> dict[str, Call]:
    """By their notes."""
    groups: defaultdict[str, list[NodeProto]] = defaultdict(list)
    for node in nodes:
        groups[note(node, "fx_node")].append(node)
    return {text: Call(text, group) for text, group in groups.items()}
