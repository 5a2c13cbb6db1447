"""Exporting a module: its dynamic sizes, and what differs between its two modes."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from graphad.errors import GraphadError, abridge, listing, warn

Axes = dict[int, str]  # the names of an input's dynamic sizes
# For each op that has modes, the argument that is true or above 0 in training.
_SWITCHES = {"dropout": "train", "feature_dropout": "train", "batch_norm": "training"}
_SWITCHES |= {
    "lstm": "train",
    "gru": "train",
    "rnn_tanh": "train",
    "rnn_relu": "train",
    "scaled_dot_product_attention": "dropout_p",
}
_IDLE = "contiguous", "clone", "alias", "to"


class Exported(NamedTuple):
    program: Any
    axes: dict[str, Axes]  # by the name of each input, in order
    modes: dict[Any, tuple[Any, Any]]  # by node: its switch in evaluation, and in training
    examples: dict[str, Any]  # as they were given
    call: Callable[[Mapping[str, Any]], Any]  # the module in evaluation, on tensors like those


def op_name(node: Any) -> str:
    """Without its overload, and without the mark of working in place."""
    name: str = getattr(node.target, "overloadpacket", node.target).__name__
    return name.replace("__i", "__").strip("_")


def arguments(node: Any) -> dict[str, Any]:
    own = node.target._schema.arguments
    given = dict(zip((x.name for x in own), node.args, strict=False))
    return {**{x.name: x.default_value for x in own}, **given, **node.kwargs}


def exported(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: Any) -> Exported:
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise GraphadError(f"the example inputs do not fit the module's forward: {error}") from None
    own = bound.signature.parameters
    positional = [
        key for key in bound.arguments if own[key].kind <= own[key].POSITIONAL_OR_KEYWORD
    ][: len(args)]
    given = dict(
        zip(
            [*positional, *(f"input_{i}" for i in range(len(positional), len(args)))],
            args,
            strict=True,
        )
    ) | dict(kwargs)
    tensors = {name: x for key, value in given.items() for name, x in _tensors(key, value)}
    axes = _dynamic_axes(tensors, dynamic)

    def arguments_from(tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        made = iter(tensors.values())
        values = pytree.tree_map_only(torch.Tensor, lambda _: next(made), list(given.values()))
        return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))

    def call(tensors: Mapping[str, Any]) -> Any:
        positional, keywords = arguments_from({k: x.clone() for k, x in tensors.items()})
        with _in_mode(module, False), torch.no_grad():
            return module(*positional, **keywords)

    shapes, examples = torch.export.ShapesCollection(), {}
    for name, tensor in tensors.items():
        # PyTorch takes a size of 1 to be fixed, and the same tensor given twice to be one input.
        repeats = [2 if i in axes[name] and n == 1 else 1 for i, n in enumerate(tensor.shape)]
        examples[name] = tensor.detach().repeat(repeats)
        shapes[examples[name]] = dict.fromkeys(axes[name], torch.export.Dim.AUTO)
    both, programs = arguments_from(examples), list[Any]()
    for is_training in (False, True):
        with (
            _in_mode(module, is_training),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            if not is_training:
                _refuse_own_derivatives(module, *both)
            try:
                programs.append(
                    torch.export.export(module, *both, dynamic_shapes=shapes, strict=False)
                )
            except Exception as error:
                if not programs:
                    hint = "It must not branch on values, so give a Transformer is_causal."
                    message = f"torch.export cannot trace the module: {_gist(error)}"
                    raise GraphadError(message, hint) from error
    program = programs[-1]
    if len(programs) < 2 or _outline(programs[0]) != _outline(program):
        program = programs[0]
        warn(
            "in training, the module does more than dropout and batch statistics; that is left out"
        )
    switches = [
        {place: arguments(node)[_SWITCHES[place[1]]] for place, node in _with_modes(x)}
        for x in programs
    ]
    trained = switches[1] if len(programs) > 1 else {}
    modes = {
        node: (
            switches[0].get(place, False),
            trained.get(place, _SWITCHES[place[1]] != "dropout_p"),
        )
        for place, node in _with_modes(program)
    }
    return Exported(program, axes, modes, tensors, call)


def _gist(error: Exception) -> str:
    return abridge(str(error).strip().partition("\n")[0], 400)


def _only_tensors(value: Any) -> Any:
    """Without such results as a transformer's cache."""
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        items = getattr(value, "_asdict", lambda: value)().items()
        return {key: _only_tensors(item) for key, item in items}
    if isinstance(value, list | tuple):
        return tuple(map(_only_tensors, value))
    return value if isinstance(value, torch.Tensor) else None


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}_{key}", item)
    elif hasattr(value, "__array__"):
        raise GraphadError(f"the example of '{name}' is no tensor", "Use torch.as_tensor.")


def _dynamic_axes(tensors: Mapping[str, Any], dynamic: Any) -> dict[str, Axes]:
    """Axes without a name share one if they have the same place and the same size."""
    if dynamic is None or isinstance(dynamic, bool):
        dynamic = {name: [0] for name, x in tensors.items() if x.ndim and dynamic is not False}
    elif not isinstance(dynamic, Mapping):
        dynamic = dict(zip(tensors, dynamic, strict=False))
    if unknown := [name for name in dynamic if name not in tensors]:
        raise GraphadError(
            f"`dynamic` names {listing(unknown)}, but the inputs are {listing(tensors)}"
        )
    found, usual = dict[str, Axes](), dict[tuple[int, int], str]()
    for name, tensor in tensors.items():
        own = dynamic.get(name) or {}
        own = (
            own
            if isinstance(own, Mapping)
            else dict.fromkeys([own] if isinstance(own, int) else own)
        )
        found[name] = {}
        for axis, label in own.items():
            if not (isinstance(axis, int) and -tensor.ndim <= axis < tensor.ndim):
                hint = "Write it as {'x': [0, 1]} or {'x': {0: 'batch', 1: 'time'}}."
                raise GraphadError(f"`dynamic` has the axis {axis!r} for '{name}'", hint)
            axis %= tensor.ndim
            fresh = "batch" if axis == 0 and "batch" not in usual.values() else f"{name}_{axis}"
            label = label if isinstance(label, str) else getattr(label, "__name__", None)
            found[name][axis] = label or usual.setdefault((axis, tensor.shape[axis]), fresh)
    return found


@contextlib.contextmanager
def _in_mode(module: Any, is_training: bool) -> Iterator[None]:
    """A part that is held in evaluation inside a module that trains stays so."""
    before = {part: part.training for part in module.modules()}
    buffers = {x: x.clone() for x in module.buffers()}
    if not (is_training and module.training):
        module.train(is_training)
    hook = module.register_forward_hook(lambda *call: _only_tensors(call[-1]))
    try:
        yield
    finally:
        hook.remove()
        for part, was_training in before.items():
            part.training = was_training
        with torch.no_grad():
            for buffer, value in buffers.items():
                buffer.copy_(value)


def _refuse_own_derivatives(module: Any, args: Any, kwargs: Any) -> None:
    """An export keeps only the `forward` of an autograd function, and no hook on a gradient."""
    try:
        with mock.patch.object(torch.Tensor, "register_hook") as hooked:
            result = module(*args, **kwargs)
    except Exception as error:
        hint = "Each dynamic size of 1 was made 2. If one must stay, leave it out of `dynamic`."
        raise GraphadError(f"the module fails on the example: {_gist(error)}", hint) from error
    if hooked.called or any(part._backward_hooks for part in module.modules()):
        hint = "Remove them, and give graphad's own hooks when you train."
        raise GraphadError("the module has hooks on its gradients, which would be lost", hint)
    tensors = (x for x in torch.utils._pytree.tree_leaves(result) if isinstance(x, torch.Tensor))
    waiting, seen = [x.grad_fn for x in tensors], set[Any]()
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [each for each, _ in step.next_functions]
    own = {
        type(x).__name__.removesuffix("Backward")
        for x in seen
        if isinstance(x, torch.autograd.function.BackwardCFunction)
    }
    if own:
        hint = "Write each from plain ops and detach, or turn off checkpointing."
        raise GraphadError(
            f"the backward of the autograd function {listing(sorted(own))} would be lost",
            hint,
        )


def _calls(program: Any) -> Iterator[Any]:
    graphs = (part.graph for part in program.graph_module.modules() if hasattr(part, "graph"))
    return (node for graph in graphs for node in graph.nodes if node.op == "call_function")


def module_of(node: Any) -> str:
    """The path of the innermost."""
    return str([("",), *node.meta.get("nn_module_stack", {}).values()][-1][0])


def _with_modes(program: Any) -> Iterator[tuple[tuple[str, str, int], Any]]:
    counts = Counter[tuple[str, str]]()
    for node in (node for node in _calls(program) if op_name(node) in _SWITCHES):
        counts[key := (module_of(node), op_name(node))] += 1
        yield (*key, counts[key]), node


def _outline(program: Any) -> list[Any]:
    """The arithmetic on floats, apart from the ops that have modes."""

    def numbers(node: Any) -> list[Any]:
        given = (*node.args, *node.kwargs.values())
        stored = [x.name for x in given if getattr(x, "op", "") == "placeholder"]
        return [*stored, *(x for x in given if isinstance(x, int | float))]

    floats = (x for x in _calls(program) if getattr(x.meta.get("val"), "is_floating_point", bool)())
    return [(op_name(x), numbers(x)) for x in floats if op_name(x) not in (*_SWITCHES, *_IDLE)]
