"""`from_torch`: a module's inputs, weights and results, around the ops of its export."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphad.errors import GraphadError, listing, warn
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.ops.numpy_api import as_array, ops

if TYPE_CHECKING:
    from graphad.interop.pytorch.exporting import Exported

_MOST_CONSTANT = 4096  # elements of a tensor outside the state_dict that a spec spells out


def from_torch(
    module: Any, *example_inputs: Any, dynamic: Any = None, **keyword_inputs: Any
) -> Model:
    """Converts a PyTorch module, through `torch.export`. The result no longer needs PyTorch.

    Inputs have the names of `forward`'s arguments, and parameters those of the `state_dict`. If the
    module returns one number, or has one under `loss`, that is the model's loss.

    Args:
        example_inputs: Arguments for the module, which may also be given by keyword.
        dynamic: The axes whose sizes may change, as `{"x": [0, 1]}`, or with names as
            `{"x": {0: "batch", 1: "time"}}`. By default the first of each; False for none.
    """
    if not hasattr(module, "state_dict"):
        raise GraphadError(f"from_torch needs a torch.nn.Module, not a {type(module).__name__}")
    from graphad.interop.pytorch.exporting import exported

    found = exported(module, example_inputs, keyword_inputs, dynamic)
    model = _model(module, found, least_batch=1)
    if not _agrees(model, found, found.examples):
        raise GraphadError(
            "the export of this module does not give the module's result for the example",
            "Give an example in which no dynamic size is 1, or dynamic=False.",
        )
    rows = {k: [i for i, name in axes.items() if name == "batch"] for k, axes in found.axes.items()}
    single = {k: x.narrow(rows[k][0], 0, 1) if rows[k] else x for k, x in found.examples.items()}
    return model if _agrees(model, found, single) else _model(module, found, least_batch=2)


def _agrees(model: Model, found: Exported, tensors: Mapping[str, Any]) -> bool:
    """A trace takes each dynamic size to be above 1, so it misses what a module does at 1."""
    graph = model.graph
    if any(x.op.startswith("random_") for x in graph.expressions):
        return True
    try:
        expected = [x for _, x in _outputs("", found.call(tensors))]
        data = {k: x for k, x in tensors.items() if k in graph.inputs}
        with warnings.catch_warnings(action="ignore"):
            results = model.run(data).values()
    except Exception:  # either refuses these sizes aloud
        return True
    for ours, theirs in zip(results, expected, strict=True):
        slack = 1e-2 if theirs.element_size() > 2 else 0.2
        theirs = converted(theirs, ours.dtype, "the result")
        largest = np.abs(theirs[np.isfinite(theirs)] + 0.0).max(initial=1e-2)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, slack * largest, True):
            return False
    return True


def _model(module: Any, found: Exported, least_batch: int) -> Model:
    import torch

    from graphad.interop.pytorch.interpreter import Interpreter

    program, unflatten = found.program, torch.utils._pytree.tree_unflatten
    *nodes, end = program.graph.nodes
    outline = unflatten([x and x.meta.get("val") for x in end.args[0]], program.call_spec.out_spec)
    names = [_as_path(name) for name, _ in _outputs("", outline)]
    tensors = _Tensors(module, found.axes, names)
    interpreter = Interpreter(found, tensors.named)
    placeholders = [node for node in nodes if node.op == "placeholder"]
    specs, inputs, args = program.graph_signature.input_specs, iter(found.axes.items()), []
    for node, spec in zip(placeholders, specs, strict=True):
        value = node.meta.get("val")
        if spec.target is not None:
            args.append(tensors.stored(spec.target, program.constants))
        elif isinstance(value, torch.Tensor):
            args.append(tensors.input(*next(inputs), value))
        else:
            args.append(spec.arg.value)
    guarded = tensors.guarded(program.range_constraints, least_batch)
    args = [guarded.get(x, x) if isinstance(x, Vertex) else x for x in args]
    results = interpreter.run(program.graph_module, args)
    problems = [
        f"{op}{f' in {listing(filter(None, at), 3)}' * any(at)}"
        for op, at in interpreter.problems.items()
    ]
    changed = (
        spec.target
        for node, spec in zip(placeholders, specs, strict=True)
        if node in interpreter.changed
    )
    problems += [
        f"changing '{x}' in place" for x in changed if x and not x.endswith("num_batches_tracked")
    ]
    problems += [
        f"momentum=None in '{name}'"
        for name, part in module.named_modules()
        if getattr(part, "track_running_stats", False) and part.momentum is None
    ]
    if problems:
        hint = "Write these with other ops, or convert the parts of the module around them."
        raise GraphadError(
            "\n  ".join(["the module has what graphad does not support:", *problems]), hint
        )
    tree = unflatten(list(results), program.call_spec.out_spec)
    outputs = {name: tensors.output(x, name) for name, x in _outputs("", tree)}
    loss = outputs.get("loss", outputs.get("output"))
    is_wide = any(x.dtype is torch.float64 for x in [*module.parameters(), *tensors.examples])
    aliases = {"aliases": tensors.aliases} if tensors.aliases else {}
    graph = Graph(
        outputs.values(),
        loss if loss is not None and not loss.shape and loss.dtype.kind == "f" else None,
        vertices=tensors.declared,
        dtype="float64" if is_wide else "float32",
        settings=aliases,
    )
    return Model(graph, {path: tensors.values[path] for path in graph.params})


def _outputs(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(value, "dtype"):
        yield name or "output", value
    elif isinstance(value, Mapping) or hasattr(value, "_asdict"):
        for key, item in getattr(value, "_asdict", lambda: value)().items():
            yield from _outputs(f"{name}_{key}" if name else str(key), item)
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value):
            yield from _outputs(f"{name or 'output'}_{place}", item)


def _as_path(name: str) -> str:
    parts = (re.sub(r"\W", "_", part) for part in name.split("."))
    return ".".join(
        part if part.isidentifier() or part.isdecimal() else f"_{part}" for part in parts
    )


class _Tensors:
    """The vertices that a module's tensors become, and the paths that are taken."""

    def __init__(self, module: Any, inputs: Mapping[str, Any], outputs: list[str]) -> None:
        self._state = module.state_dict(keep_vars=True)
        self._tensors = dict(module.named_buffers(remove_duplicate=False)) | dict(
            module.named_parameters(remove_duplicate=False)
        )
        self._taken = {*inputs, *map(_as_path, self._tensors)}
        self._reserved = set(outputs) - self._taken
        self._taken |= self._reserved
        self._sizes: dict[Any, tuple[Vertex, int]] = {}  # the input and the axis of each symbol
        self._made: dict[int, Vertex] = {}
        self.values: dict[str, Array] = {}
        self.aliases: dict[str, list[str]] = {}
        self.declared: list[Vertex] = []
        self.examples: list[Any] = []

    def _fresh(self, name: str) -> str:
        path, count = _as_path(name), 1
        while path in self._taken:
            path = _as_path(f"{name}_{(count := count + 1)}")
        self._taken.add(path)
        return path

    def named(self, vertex: Vertex, name: str) -> Vertex:
        return vertex.named(self._fresh(name))

    def output(self, vertex: Vertex, name: str) -> Vertex:
        if (path := _as_path(name)) in self._reserved:
            self._taken.remove(path)
            self._reserved.remove(path)
        return self.named(vertex, name)

    def input(self, name: str, axes: Mapping[int, str], example: Any) -> Any:
        from graphad.interop.pytorch.rules import kind_of

        sizes = [
            axes[i] if i in axes and not _is_fixed(n) else int(n)
            for i, n in enumerate(example.shape)
        ]
        for axis in (
            axis for axis in axes if isinstance(sizes[axis], int) and axes[axis] == "batch"
        ):
            warn(f"the module fixes the batch of '{name}' at {sizes[axis]}")
        vertex = ops.input.public(name, sizes, kind_of(example.dtype))
        self.declared.append(vertex)
        self.examples.append(example)
        for axis in (axis for axis in axes if isinstance(sizes[axis], str)):
            self._sizes.setdefault(example.shape[axis].node.expr, (vertex, axis))
        return vertex

    def guarded(self, ranges: Mapping[Any, Any], least_batch: int) -> dict[Vertex, Vertex]:
        """Inputs that refuse the sizes for which the module would do something else."""
        from graphad.interop.pytorch import guards

        found: dict[Vertex, Vertex] = {}
        sizes = {symbol: ops.size(x, axis) for symbol, (x, axis) in self._sizes.items()}
        names = {symbol: x.shape[axis] for symbol, (x, axis) in self._sizes.items()}
        needed = guards.conditions(self.examples[0].fake_mode.shape_env, ranges) if sizes else []
        needed += [x >= least_batch for x in names if names[x] == "batch" and least_batch > 1]
        for condition in needed:
            with contextlib.suppress(KeyError):
                holds, text = guards.as_vertex(condition, sizes), str(condition)
                for symbol in sorted(condition.free_symbols, key=str, reverse=True):
                    text, x = text.replace(str(symbol), str(names[symbol])), self._sizes[symbol][0]
                message = f"was converted from PyTorch only for sizes with {text}"
                found[x] = ops.ensure(found.get(x, x), holds, message)
        return found

    def stored(self, name: str, constants: Mapping[str, Any]) -> Vertex:
        """A tied tensor is one parameter, under the first of its names."""
        from graphad.interop.pytorch.rules import kind_of

        tensor = self._tensors[name] if name in self._tensors else constants[name]
        if id(tensor) in self._made:
            return self._made[id(tensor)]
        kind, names = kind_of(tensor.dtype), [key for key, x in self._state.items() if x is tensor]
        array = converted(tensor.cpu(), np.dtype(kind), f"the tensor '{name}'")
        if name.endswith("num_batches_tracked") or (not names and array.size <= _MOST_CONSTANT):
            return as_array(array)
        path = (
            _as_path(names[0])
            if names
            else self._fresh(name)
            if name not in self._tensors
            else _as_path(name)
        )
        if others := [other for other in names if other != path]:
            self.aliases[path] = others
        self.values[path] = (
            array if kind != "float" or tensor.element_size() > 4 else array.astype("float32")
        )
        options: dict[str, Any] = {"dtype": "complex"} if kind == "complex" else {}
        if array.ndim == 1 and name.endswith(("weight", "running_var")):
            options["init"] = 1.0  # of a norm, for a new start
        param = ops.param(
            name=path, shape=array.shape, trainable=bool(names) and tensor.requires_grad, **options
        )
        self.declared.append(param)
        self._made[id(tensor)] = vertex = as_array(param, kind)
        return vertex


def _is_fixed(size: Any) -> bool:
    return isinstance(size, int) or bool(size.node.expr.is_number)
