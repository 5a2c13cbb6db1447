"""Recovers the tensors of a module from the notes in a file of `dynamo=True`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from graphad.errors import listing
from graphad.onnx.reading.pytorch import fx
from graphad.onnx.reading.pytorch.fx import Call, Read, is_fresh, modules_of, note
from graphad.onnx.reading.pytorch.tensors import File, Role, Sources

_SIGNATURE = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'", re.M)
_ROLES: dict[str, Role] = {"PARAMETER": "parameter", "BUFFER": "buffer"}
_BIAS_THIRD = re.compile(r"aten\.(linear|conv|_?(native_)?batch_norm)")
_MOST_STEPS = 8  # from a weight to the node that uses it on data
_MOST_BORROWED = 64  # nodes, of one module that serve another too
_MOST_PARTS = 20  # of a parameter's name


def _is_under(target: str, module: str) -> bool:
    return not module or target.startswith(f"{module}.")


class _Derived(NamedTuple):
    """A value, by the stored tensors and the nodes that it comes from."""

    tensors: tuple[str, ...]
    steps: tuple[NodeProto, ...] = ()


class Recovery:
    def __init__(self, file: File, signature: str) -> None:
        self.file, entries = file, _SIGNATURE.findall(signature)
        self.targets = {variable: target for variable, _, target in entries}
        self.roles = {target: _ROLES.get(kind, "constant") for _, kind, target in entries}
        # With their places. Of the names of a tied weight, the calls use only the last.
        self.parameters = {t: i for i, t in enumerate(self.roles) if self.roles[t] == "parameter"}
        self.sources: dict[str, Sources] = {}  # lacks those of which the file says nothing
        self.folds: dict[str, list[str]] = {}  # the steps from its sources to a folded tensor
        for info in (each for each in file.graph.value_info if each.name in file.floats):
            if folded := note(info, "folded_from"):
                parts = re.findall(r"'([^']*)'", folded)
                self.sources[info.name] = tuple(part for part in parts if part in self.roles)
                self.folds[info.name] = [x for x in (*parts, info.name) if x not in self.roles]
            elif info.name in self.roles and note(info, "InputSpec.kind"):
                self.sources[info.name] = (info.name,)
        # A layer that took a batch norm in has kept only the name of its weight.
        fused = {name for name in self.parameters if name in file.floats} - set(self.sources)
        self.fused = {f"{name.removesuffix('weight')}bias" for name in fused}
        groups: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in file.graph.node:
            groups[note(node, "fx_node")].append(node)
        self.calls = {text: Call(text, nodes) for text, nodes in groups.items()}
        self.claimed: set[object] = set()  # the places of the reads whose calls explain them
        self._copies: dict[tuple[str, Sources], str] = {}

    def run(self) -> None:
        """Gives each reader the tensor that it had in the module, and each tensor its role."""
        self._restore_biases()
        for read, sources in list(self._claims()):
            self.claimed.add(read.place)
            if sources != self.sources.setdefault(read.name, sources):
                read.node.input[read.slot] = self._copy(read.name, sources)
        self._separate_by_module()
        provenance = self.file.provenance
        provenance.is_recorded = True
        for name, sources in self.sources.items():
            is_buffer = name in self.roles and "buffer" in map(self.roles.get, sources)
            role: Role = "buffer" if is_buffer else "constant"
            provenance.roles[name] = "parameter" if self._trained(name) else role
        for read in self._maybe_merged():
            self.file.flag(read.name, f"may also stand for an equal tensor, in '{read.node.name}'")
        self._note_lost()
        folded = (n for n in self.folds if self.sources[n] and n not in self.sources[n])
        self.file.tie(self.sources, {name: fx.is_transpose(self.folds[name]) for name in folded})
        self._flag_folded()

    def _restore_biases(self) -> None:
        """The exporter leaves out a bias that is all zeros."""
        file = self.file
        for text, call in self.calls.items():
            layers = [n for n in call.nodes if n.op_type in ("Conv", "ConvTranspose", "Gemm")]
            if len(layers) != 1 or any(node.op_type == "Add" for node in call.nodes):
                continue
            node, is_first = layers[0], "aten.addmm." in text and "beta" not in text
            variable = [*call.arguments, "", ""][0 if is_first else 2]
            bias = self.targets.get(variable, "") if is_first or _BIAS_THIRD.search(text) else ""
            weight = file.floats.get(node.input[1]) if len(node.input) == 2 else None
            if bias not in self.parameters or weight is None or weight.ndim < 2:
                continue
            settings = {each.name: each.i for each in node.attribute}
            units = weight.shape[0 if node.op_type == "Conv" or settings.get("transB") else 1]
            units *= settings.get("group", 1) if node.op_type == "ConvTranspose" else 1
            if bias not in file.taken and 0 < units <= weight.size:
                file.add(bias, np.zeros(units, weight.dtype))
                self.sources[bias] = (bias,)
            zeros = file.floats.get(bias)
            if zeros is not None and zeros.shape == (units,) and not zeros.any():
                node.input.append(bias)

    def _copy(self, name: str, sources: Sources) -> str:
        """An equal tensor for other sources: under their name, unless it is laid out otherwise."""
        if (name, sources) not in self._copies:
            new = sources[0] if sources else "val_constant"
            if sources and (len(sources) > 1 or name not in self.roles):
                new = f"{new.rpartition('.')[0]}.{name.rpartition('.')[2]}".lstrip(".")
            new = self._copies[name, sources] = self.file.fresh(new)
            self.file.add(new, self.file.floats[name])
            self.sources[new] = sources
        return self._copies[name, sources]

    def _named(self, call: Call) -> list[str]:
        return [self.targets[each] for each in call.variables if each in self.targets]

    def _claims(self) -> Iterator[tuple[Read, Sources]]:
        """Which of the module's tensors each read stands for, where its call tells that."""
        for call in self.calls.values():
            reads = self._reads(call)
            told = [*self._by_position(call), *((read, ()) for read in self._fillers(call, reads))]
            yield from told
            places = {read.place for read, _ in told}
            used = {each for _, sources in told for each in sources}
            named = [each for each in self._named(call) if each not in used]
            named = [*named[1:], *named[:1]] if "aten.addmm." in call.text else named  # bias first
            yield from self._paired([r for r in reads if r.place not in places], named)

    def _reads(self, call: Call) -> list[Read]:
        return [
            Read(node, slot, name)
            for node in call.nodes
            for slot, name in enumerate(node.input)
            if name in self.file.floats and (self.file.floats[name].ndim or name in self.roles)
        ]

    def _by_position(self, call: Call) -> Iterator[tuple[Read, Sources]]:
        for read, variables in call.by_position():
            is_known = all(each in self.targets or is_fresh(each) for each in variables)
            if is_known and read.name in self.file.floats:
                sources = tuple(self.targets[each] for each in variables if each in self.targets)
                own = self.sources.get(read.name, ())
                yield read, own if set(own) == set(sources) else sources

    def _fillers(self, call: Call, reads: list[Read]) -> list[Read]:
        """Numbers that the exporter added, such as the ones of a norm that has no weights."""
        absent = {slot for slot, each in enumerate(call.arguments) if each == "None"}
        made = {"", *(name for node in call.nodes for name in node.output)}
        inputs = {name for node in call.nodes for name in node.input} - made
        given = set(call.variables)
        data = {name for name in inputs if name in given or name not in self.file.stored}
        is_all_data = call.text and not self._named(call) and len(data) >= len(given)
        return [
            read
            for read in reads
            if (is_all_data and (read.name in self.roles or "Norm" in read.node.op_type))
            or ("group_norm" in call.text and read.node.op_type == "InstanceNormalization")
            or (read.node.op_type == "BatchNormalization" and read.slot in absent)
        ]

    def _paired(self, reads: list[Read], named: list[str]) -> Iterator[tuple[Read, Sources]]:
        """Matches the tensors that the nodes of one call read with the call's arguments."""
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
        elif any(each in self.parameters for each in left):  # as for a convolution with its norm
            for read in unsure:
                known = self.sources.get(read.name)
                if known is None or (known and left.keys().isdisjoint(known)):
                    yield read, tuple(left)

    def _trained(self, name: str) -> list[str]:
        """The parameters that a tensor is made from."""
        return [each for each in self.sources.get(name, ()) if each in self.parameters]

    def _unexplained(self) -> Iterator[tuple[Read, _Derived]]:
        """Where data meets a value made from parameters, in a call that was given neither."""
        derived = {name: _Derived((name,)) for name in self.file.stored}
        for node in self.file.graph.node:
            parts = [derived[name] for name in node.input if name in derived]
            steps = {tuple(step.output): step for part in parts for step in part.steps}
            tensors = tuple(dict.fromkeys(name for part in parts for name in part.tensors))
            is_short = len(steps) < _MOST_STEPS and len(tensors) <= 4 * _MOST_STEPS
            if is_short and all(name in derived for name in node.input if name):
                derived |= dict.fromkeys(node.output, _Derived(tensors, (*steps.values(), node)))
                continue
            call = self.calls[note(node, "fx_node")]
            known = {*call.variables, *self._named(call)} if parts else set()
            for slot, name in enumerate(node.input):
                if name in derived and (tuple(node.output), slot) not in self.claimed:
                    origins = [p for tensor in derived[name].tensors for p in self._trained(tensor)]
                    if origins and known.isdisjoint([name, *origins]):
                        yield Read(node, slot, name), derived[name]

    def _in_use(self) -> list[str]:
        read = self.file.outputs.union(*(node.input for node in self.file.nodes()))
        return [name for name in self.file.floats if name in read]

    def _missing(self) -> list[str]:
        """The parameters of which no tensor that is read is made."""
        tensors = self._in_use()
        found = self.fused.union(tensors, *(self.sources.get(name, ()) for name in tensors))
        return [each for each in self.parameters if each not in found]

    def _separate_by_module(self) -> None:
        """Undoes the merging of what was computed from equal weights, such as `1 + weight`.

        A module that reads another's parameter, and has lost one of that name, gets its own back.
        """
        named = {target for call in self.calls.values() for target in self._named(call)}
        lost: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for target in (each for each in self._missing() if each not in named):
            *parts, last = target.split(".")
            for count in range(1, min(len(parts), _MOST_PARTS) + 1):
                lost[".".join(parts[:count]), last].append(target)

        def own(target: str, modules: list[str]) -> str:
            for module in (each for each in modules if not _is_under(target, each)):
                found = lost.get((module, target.rpartition(".")[2]), [])
                if len(found) == 1 and self.parameters[found[0]] > self.parameters[target]:
                    return found[0]
            return target

        if lost:
            self._recompute([*self._unexplained(), *self._borrowed()], own)

    def _borrowed(self) -> Iterator[tuple[Read, _Derived]]:
        """Where common subexpression elimination made a module read what another computed.

        With equal weights, the layers of a decoder have only one projection of their memory.
        """
        nodes = list(self.file.graph.node)
        modules = [modules_of(node) for node in nodes]
        makers = {name: index for index, node in enumerate(nodes) for name in node.output}
        firsts: dict[tuple[object, ...], int] = {}
        for index, node in enumerate(nodes):
            target = note(node, "fx_node").partition("target=")[2].partition("]")[0]
            for slot, name in enumerate(node.input):
                twin = firsts.setdefault((name, slot, node.op_type, target), index)
                home = modules[makers[name]][:1] if name in makers else []
                if not home or home != modules[twin][:1] or home[0] in modules[index]:
                    continue
                found, pending = set[int](), [makers[name]]
                while pending and len(found) < _MOST_BORROWED:
                    if (i := pending.pop()) not in found and home[0] in (modules[i] or home):
                        found.add(i)
                        pending += [makers[each] for each in nodes[i].input if each in makers]
                steps = tuple(nodes[i] for i in sorted(found))
                tensors = tuple(n for step in steps for n in step.input if n in self.file.floats)
                if not pending and name not in self.calls[note(node, "fx_node")].variables:
                    yield Read(node, slot, name), _Derived(tensors, steps)

    def _recompute(
        self, reads: list[tuple[Read, _Derived]], own: Callable[[str, list[str]], str]
    ) -> None:
        """Works each value out again for its reader, from that module's `own` parameters."""
        file = self.file
        places = {tuple(node.output): index for index, node in enumerate(file.graph.node)}
        by_module: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        added, renamed = list[tuple[int, NodeProto]](), list[Read]()
        for read, value in sorted(reads, key=lambda pair: places[tuple(pair[0].node.output)]):
            modules = modules_of(read.node)[:_MOST_PARTS]
            names = by_module[tuple(modules)]
            for name in filter(self._trained, value.tensors):
                old = self.sources[name]
                new = tuple(own(t, modules) if t in self.parameters else t for t in old)
                if new != old:
                    names[name] = self._copy(name, new)
                    file.flag(names[name], f"trains apart from '{name}', which it equals")
            for step in value.steps:
                if names.keys().isdisjoint(step.output) and not names.keys().isdisjoint(step.input):
                    added.append((places[tuple(read.node.output)], file.repeated(step, names)))
            renamed.append(read._replace(name=names.get(read.name, read.name)))
        for node, slot, name in renamed:
            node.input[slot] = name
        for index, node in reversed(added):
            file.graph.node.insert(index, node)

    def _maybe_merged(self) -> Iterator[Read]:
        """Where a parameter may stand for an equal tensor that could not be told from it."""
        calls: defaultdict[str, set[str]] = defaultdict(set)
        for node in self.file.graph.node:
            for name in node.input:
                calls[name].add(note(node, "fx_node"))
        for read, value in self._unexplained():  # ones or zeros that several calls read
            for name in filter(self._trained, value.tensors if len(calls[read.name]) > 1 else ()):
                if self.file.is_uniform(name):
                    yield read._replace(name=name)
        for call in self.calls.values():  # two arguments of one call, or two parts of one
            firsts: dict[str, object] = {}
            for read, variables in call.by_position():
                argument = (tuple(read.node.output), variables)
                if firsts.setdefault(read.name, argument) != argument and self._trained(read.name):
                    yield read

    def _note_lost(self) -> None:
        named, aliases = set[str](), set[str]()
        for call in self.calls.values():
            module = next(iter(modules_of(call.nodes[0])), "")
            for target in self._named(call):
                named.add(target)
                # A module that was given another's weight has it under a name of its own as well.
                parts = [] if _is_under(target, module) else target.split(".")[-_MOST_PARTS:]
                aliases.update(".".join([module, *parts[i:]]) for i in range(len(parts)))
        lost = self.file.provenance.lost
        for target in self._missing():
            if target in named:
                lost[target] = "was dropped, or merged with an equal tensor"
            elif target not in aliases:
                lost[target] = "was unused, dropped, or tied or merged with another"

    def _flag_folded(self) -> None:
        """Once folded, two results of one parameter train apart, and `exp(weight)` is unbounded."""
        file, homes = self.file, dict[str, str]()
        for name in filter(self._trained, self._in_use()):
            sources = self.sources[name]
            if any(each.endswith("running_var") for each in sources):
                continue  # a batch norm goes into both the weight and the bias of a layer
            for each in self._trained(name):
                if (home := homes.setdefault(each, name)) != name:
                    file.flag(name, f"trains apart from '{home}'; both come from '{each}'")
            trains = [each in self.parameters for each in sources]
            if steps := fx.constraints(self.folds.get(name, []), trains, file.floats[name]):
                origin = f"{listing(sources)} by {', '.join(steps)}"
                file.flag(name, f"trains freely, but was made from {origin}")
