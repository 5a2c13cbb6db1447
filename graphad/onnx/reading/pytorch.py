"""Undoes what PyTorch's exporters do to weights, as far as the file tells.

Both store equal tensors once, store a tied weight again where it is transposed, and write
parameters, buffers and constants alike. The newer one records what each node was made from.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, helper

from graphad.errors import listing
from graphad.ir.node import Array
from graphad.onnx.reading import files, limits
from graphad.onnx.reading.names import MADE_UP

Role: TypeAlias = Literal["parameter", "buffer", "constant"]
Sources: TypeAlias = tuple[str, ...]  # the module's tensors that one of the file is made from

_SIGNATURE = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'", re.M)
_ROLES: dict[str, Role] = {"PARAMETER": "parameter", "BUFFER": "buffer"}
_BUFFERS = ("running_mean", "running_var", "inv_freq")  # which no library trains
_OF_A_LAYER = re.compile("weight|bias|^onnx::(MatMul|Conv|LSTM|GRU|RNN|PRelu)")
_MOVES = ("Slice", "Gather", "Reshape", "Unsqueeze", "Squeeze", "Expand", "Transpose", "Identity")
_TESTS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Shape")


@dataclass
class Findings:
    roles: dict[str, Role] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)


class _Read(NamedTuple):
    node: NodeProto
    slot: int
    name: str


def restore(graph: GraphProto, stored: files.Stored) -> Findings:
    """Changes the nodes and `stored`, so that each of the module's tensors is one initialiser."""
    file = _File(graph, stored)
    signature = _note(graph, "ExportedProgram.graph_signature")
    if signature:
        sources = _Recorded(file, signature).parted()
        file.tie(sources)
        file.doubt_doubles(sources)
    else:
        file.part_copies()
        file.tie({})
        file.guess_buffers()
    return file.findings


def _note(message: Any, key: str) -> str:
    return next((str(e.value) for e in message.metadata_props if str(e.key).endswith(key)), "")


def _is_uniform(array: Array) -> bool:
    return bool(array.min() == array.max())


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


class _File:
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
        for node in files.nested(list(graph.node)):
            self.taken.update(node.output)
            for name in node.input:
                self.readers[name].append(node)
        self.modules = {node.name.rpartition("/")[0] for node in graph.node}
        self.parameters: frozenset[str] = frozenset()  # the module's, if they are recorded
        self._added = 0

    def copy(self, name: str, new: str) -> None:
        self._added += self.floats[name].nbytes
        if self._added > limits.REPEATED_BYTES:
            raise limits.TooLarge(f"copies its weights into over {limits.REPEATED_BYTES:,} bytes")
        self.stored[new] = self.floats[new] = self.floats[name]
        self.taken.add(new)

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
                self.copy(equals[name], name)
                parted.append(index)
        for index in sorted(parted, reverse=True):
            del self.graph.node[index]

    def tie(self, sources: Mapping[str, Sources]) -> None:
        """A nameless matrix that is the transpose of another is that one again."""
        originals, doubts = _Matrices(self.floats), self.findings.doubts
        for name in sorted(self.floats, key=lambda name: bool(MADE_UP.fullmatch(name))):
            array, source = self.floats[name], sources.get(name)
            if array.ndim != 2 or name in self.outputs:
                continue
            others = originals.transposes(name, source) if re.match(r"val_\d|onnx::", name) else []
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

    def doubt_doubles(self, sources: Mapping[str, Sources]) -> None:
        homes: dict[str, str] = {}
        for name in self.floats:
            for each in filter(self.parameters.__contains__, sources.get(name, ())):
                if (home := homes.setdefault(each, name)) != name:
                    self.findings.doubts[name] = f"trains apart from '{home}'; both were '{each}'"

    def guess_buffers(self) -> None:
        if not any(re.match(r"/.+|Identity_\d+$", node.name) for node in self.graph.node):
            return  # the older exporter did not write this file
        for node in self.graph.node if self.floats else ():
            if node.op_type == "Constant":  # it keeps parameters in initialisers
                self.findings.roles |= dict.fromkeys(node.output, "constant")
        norms = {n.name.rpartition("/")[0] for n in self.graph.node if "Norm" in n.op_type} - {""}
        for name, array in self.floats.items():
            last = name.rpartition(".")[2]
            if last in _BUFFERS or (array.size > 1 and self._is_only_tested(name)):
                self.findings.roles[name] = "buffer"
            elif not _OF_A_LAYER.search(last) and self.place(name).module not in norms:
                self.findings.doubts.setdefault(name, "may have been a buffer or a constant")

    def _is_only_tested(self, name: str) -> bool:
        """Whether it is a mask, of which parts are cut out and compared."""
        pending, seen = [name], 0
        while pending and (seen := seen + 1) < 100:
            name = pending.pop()
            kinds = {node.op_type for node in self.readers[name]}
            if name in self.outputs or not kinds <= {*_MOVES, *_TESTS}:
                return False
            pending += [o for n in self.readers[name] if n.op_type in _MOVES for o in n.output]
        return not pending


class _Calls:
    """The older exporter spells the second call of `/fc` as `/fc_1`, as it does a module `fc_1`."""

    def __init__(self, file: _File, equals: Mapping[str, str]) -> None:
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
        is_uniform = _is_uniform(self.file.floats[source])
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


class _Recorded:
    """The newer exporter's notes: the module's tensors, and the call that each node is part of."""

    def __init__(self, file: _File, signature: str) -> None:
        self.file, entries = file, _SIGNATURE.findall(signature)
        self.targets = {variable: target for variable, _, target in entries}
        self.roles = {target: _ROLES.get(kind, "constant") for _, kind, target in entries}
        file.parameters = frozenset(t for t, role in self.roles.items() if role == "parameter")
        self.sources: dict[str, Sources] = {}  # lacks those of which the file says nothing
        for info in (each for each in file.graph.value_info if each.name in file.floats):
            if folded := _note(info, "folded_from"):
                parts = re.findall(r"'([^']*)'", folded)
                self.sources[info.name] = tuple(part for part in parts if part in self.roles)
            elif info.name in self.roles and _note(info, "InputSpec.kind"):
                self.sources[info.name] = (info.name,)

    def parted(self) -> dict[str, Sources]:
        """Gives each reader the tensor that it had in the module, and each tensor its role."""
        file, claims = self.file, defaultdict[str, dict[Sources, list[_Read]]](dict)
        for read, sources in self._claims():
            claims[read.name].setdefault(sources, []).append(read)
        for name, by_sources in claims.items():
            own = self.sources.setdefault(name, next(iter(by_sources)))
            for sources, reads in by_sources.items():
                if sources != own:
                    new = self._name_for(name, sources)
                    file.copy(name, new)
                    self.sources[new] = sources
                    for read in reads:
                        read.node.input[read.slot] = new
        for name, sources in self.sources.items():
            roles = {self.roles[each] for each in sources}
            is_buffer = "buffer" in roles and name in self.roles
            role: Role = "buffer" if is_buffer else "constant"
            file.findings.roles[name] = "parameter" if "parameter" in roles else role
        self._doubt_what_is_missing(claims)
        return self.sources

    def _name_for(self, name: str, sources: Sources) -> str:
        """The module's own name, unless the tensor is laid out otherwise."""
        stem = sources[0] if sources else "val_constant"
        if sources and (len(sources) > 1 or name not in self.roles):
            stem = f"{stem.rpartition('.')[0]}.{name.rpartition('.')[2]}".lstrip(".")
        return stem if stem not in self.file.taken else f"{stem}_{len(self.file.taken)}"

    def _claims(self) -> Iterator[tuple[_Read, Sources]]:
        calls: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in self.file.graph.node:
            calls[_note(node, "fx_node")].append(node)
        for call, nodes in calls.items():
            given = re.findall(r"%(\w+)", call)[1:]
            named = [self.targets[each] for each in given if each in self.targets]
            named = [*named[1:], *named[:1]] if "aten.addmm." in call else named  # bias first
            reads = [
                _Read(node, slot, name)
                for node in nodes
                for slot, name in enumerate(node.input)
                if name in self.file.floats and (self.file.floats[name].ndim or name in self.roles)
            ]
            made = {"", *(name for node in nodes for name in node.output)}
            inputs = {name for node in nodes for name in node.input} - made
            data = {name for name in inputs if name in given or name not in self.file.stored}
            is_all_data = call and not named and len(data) >= len(set(given))
            # Numbers that the exporter added, such as the ones of a norm that has no weights.
            fillers = [
                read
                for read in reads
                if (is_all_data and (read.name in self.roles or "Norm" in read.node.op_type))
                or ("group_norm" in call and read.node.op_type == "InstanceNormalization")
            ]
            yield from ((read, ()) for read in fillers)
            added = {(id(read.node), read.slot) for read in fillers}
            yield from self._paired([r for r in reads if (id(r.node), r.slot) not in added], named)

    def _paired(self, reads: list[_Read], named: list[str]) -> Iterator[tuple[_Read, Sources]]:
        """The tensors that the nodes of one call read, with those that the call was given."""
        counts, left, unsure = Counter(read.name for read in reads), dict.fromkeys(named), []
        for read in reads:
            own = self.sources.get(read.name, ())
            if own and counts[read.name] == 1 and all(each in left for each in own):
                for each in own:
                    left.pop(each, None)
                yield read, own
            else:
                unsure.append(read)
        if len(unsure) == len(left) and all(read.name in self.sources for read in unsure):
            yield from zip(unsure, ((each,) for each in left), strict=True)
        elif not self.file.parameters.isdisjoint(left):  # as for a convolution with its norm
            for read in unsure:
                known = self.sources.get(read.name)
                if known is None or (known and left.keys().isdisjoint(known)):
                    yield read, tuple(left)

    def _doubt_what_is_missing(self, claims: Mapping[str, dict[Sources, list[_Read]]]) -> None:
        """A parameter that left no trace was unused, or lies hidden in an equal tensor."""
        file = self.file
        missing = sorted(file.parameters.difference(file.floats, *self.sources.values()))
        for name, readers in file.readers.items() if missing else ():
            explained = sum(map(len, claims.get(name, {}).values()))
            if len(readers) > max(explained, 1) and file.findings.roles.get(name) == "parameter":
                file.findings.doubts[name] = f"may also stand for {listing(missing, 3)}"
