"""`from_torch`: a module's inputs, weights and results, around the ops of its export."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphad.errors import GraphadError, listing, warn
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.ir.sizes import Size
from graphad.model.model import Model
from graphad.ops.numpy_api import as_array, ops

_MOST_CONSTANT = 4096  # elements of a tensor outside the state_dict that a spec spells out
_HUGE = 2**40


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
    import torch

    from graphad.interop.pytorch.exporting import exported
    from graphad.interop.pytorch.interpreter import Interpreter

    found = exported(module, example_inputs, keyword_inputs, dynamic)
    program, tensors = found.program, _Tensors(module, found.axes)
    interpreter = Interpreter(found, tensors.named)
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    specs, inputs, args = program.graph_signature.input_specs, iter(found.axes.items()), []
    for node, spec in zip(placeholders, specs, strict=True):
        value = node.meta.get("val")
        if spec.target is not None:
            args.append(tensors.stored(spec.target, program.constants))
        elif isinstance(value, torch.Tensor):
            args.append(tensors.input(*next(inputs), value, program.range_constraints))
        else:
            args.append(spec.arg.value)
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
    tree = torch.utils._pytree.tree_unflatten(list(results), program.call_spec.out_spec)
    outputs = {name: tensors.named(x, name) for name, x in _outputs("", tree)}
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


def _outputs(name: str, value: Any) -> Iterator[tuple[str, Vertex]]:
    if isinstance(value, Vertex):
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

    def __init__(self, module: Any, inputs: Mapping[str, Any]) -> None:
        self._state = module.state_dict(keep_vars=True)
        self._tensors = dict(module.named_buffers(remove_duplicate=False)) | dict(
            module.named_parameters(remove_duplicate=False)
        )
        self._taken = {*inputs, *map(_as_path, self._tensors)}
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

    def input(
        self, name: str, axes: Mapping[int, str], example: Any, ranges: Mapping[Any, Any]
    ) -> Any:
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
            vertex = _within(vertex, axis, ranges.get(example.shape[axis].node.expr))
        return vertex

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


def _within(x: Vertex, axis: int, allowed: Any) -> Any:
    """The module may do something else for a size outside the range of its export."""
    size = x.type.shape[axis]
    assert isinstance(size, Size)
    above = size // (int(allowed.upper) + 1) if allowed and allowed.upper < _HUGE else 0
    below = (size - int(allowed.lower)) // _HUGE if allowed and allowed.lower > 2 else 0
    return x if above == below == 0 else ops.ensure_size(x, size + above - below, axis)
