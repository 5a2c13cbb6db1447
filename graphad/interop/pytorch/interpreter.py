"""Going through an exported graph, with its views and its changes in place."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.interop.pytorch import layers, rules
from graphad.interop.pytorch.exporting import Exported, arguments, module_of, op_name
from graphad.ops.numpy_api import as_array, ops

_RULES = rules.RULES | layers.RULES
_UNKNOWN = object()  # the value of what follows from an op that is not supported


class Interpreter:
    """`name` gives a path to the result of a module. `problems` has the modules by reason."""

    def __init__(self, exported: Exported, name: Callable[[Vertex, str], Vertex]) -> None:
        self._modes, self._name = exported.modes, name
        self.problems: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._values: dict[Any, Any] = {}
        self._bases: dict[Any, Any] = {}  # for a view, the node that it looks at
        self._stale: set[Any] = set()
        self.changed: set[Any] = set()

    def run(self, module: Any, args: Sequence[Any]) -> Any:
        given = iter(args)
        *nodes, output = module.graph.nodes
        for node in nodes:
            if node.op == "placeholder":
                self._values[node] = next(given)
            elif node.op == "get_attr":
                self._values[node] = getattr(module, node.target)
            elif node.users or op_name(node) != "getitem":
                self._step(node)
        return self._read(output.args[0])

    def _read(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._read, value))
        if isinstance(value, dict):
            return {key: self._read(each) for key, each in value.items()}
        if not isinstance(value, torch.fx.Node):
            return value
        if value in self._stale:
            self._stale.remove(value)
            self._values[value] = self._viewed(value, self._read(self._bases[value]))
        return self._values[value]

    def _viewed(self, node: Any, base: Any) -> Any:
        return (
            base if _is_in_place(node) else self._applied(node, [base, *self._read(node.args[1:])])
        )

    def _step(self, node: Any) -> None:
        source = node.args[0] if node.args and isinstance(node.args[0], torch.fx.Node) else None
        value = self._applied(node, self._read(node.args), node.meta.get("val"))
        if source is not None and _storage(node) is not None and _storage(node) == _storage(source):
            self._bases[node] = source
        if isinstance(value, Vertex) and not value.name and (path := _finished_module(node)):
            value = self._name(value, path)
        if _is_in_place(node):
            self._write(source, value)
            self._stale.discard(node)
        self._values[node] = value

    def _write(self, node: Any, value: Any) -> None:
        """Into what the node is a view of, whose other views must then be made again."""
        chain = [node]
        while chain[-1] in self._bases:
            chain.append(self._bases[chain[-1]])
        *views, root = chain
        views = [view for view in views[::-1] if not _is_in_place(view)]
        whole = self._values[root]
        if views and value is not _UNKNOWN and whole is not _UNKNOWN:
            places = ops.reshape(ops.arange(math.prod(whole.type.shape)), whole.type.shape)
            for view in views:
                places = self._viewed(view, places)
            flat = ops.scatter(ops.ravel(whole), ops.ravel(places), ops.ravel(value))
            value = ops.reshape(flat, whole.type.shape)
        self._values[root] = _UNKNOWN if whole is _UNKNOWN else value
        self.changed.add(root)
        self._stale |= {view for view in self._bases if _storage(view) == _storage(root)}

    def _applied(self, node: Any, args: Sequence[Any], like: Any = None) -> Any:
        """`like` is PyTorch's own result, which has no values."""
        name, kwargs = op_name(node), self._read(node.kwargs)
        if name.startswith(("assert", "sym_constrain")):
            return None
        if name == "wrap_with_set_grad_enabled":
            found = self.run(args[1], args[2:])
            given = (x for x in args[1].graph.nodes if x.op == "placeholder")
            if any(x in self.changed and x.meta["val"].is_floating_point() for x in given):
                self.problems["a change in place under no_grad"][module_of(node)] = None
            return (
                found
                if args[0]
                else [ops.stop_gradient(x) if isinstance(x, Vertex) else x for x in found]
            )
        is_python = not hasattr(node.target, "_schema") and node.target.__module__ == "_operator"
        rule = node.target if is_python else _RULES.get(name)
        if name == "sym_float":
            return as_array(args[0], float)
        if rule is None:
            self.problems[name][module_of(node)] = None
        if rule is None or any(
            x is _UNKNOWN for x in torch.utils._pytree.tree_leaves([args, kwargs])
        ):
            return _UNKNOWN
        try:
            if is_python:
                return rule(*args)
            named = self._read(arguments(node)) | dict(zip(arguments(node), args, strict=False))
            extra = {"modes": self._modes[node]} if node in self._modes else {}
            return rules.as_declared(rules.called(rule, named, extra), like)
        except (GraphadError, LookupError, TypeError) as error:  # a form that the rule lacks
            self.problems[f"{name} ({getattr(error, 'message', error)})"][module_of(node)] = None
            return _UNKNOWN


def _is_in_place(node: Any) -> bool:
    first = getattr(getattr(node.target, "_schema", None), "arguments", [None])[:1]
    return any(x and x.alias_info and x.alias_info.is_write for x in first)


def _storage(node: Any) -> int | None:
    value = torch.utils._pytree.tree_leaves(node.meta.get("val"))[:1]
    return next((x.untyped_storage()._cdata for x in value if isinstance(x, torch.Tensor)), None)


def _finished_module(node: Any) -> str:
    """The path of the innermost module, if the node is the last of that call."""
    calls = list(node.meta.get("nn_module_stack", {}))
    if not (calls and node.users):
        return ""
    is_last = all(calls[-1] not in user.meta.get("nn_module_stack", {}) for user in node.users)
    return module_of(node) if is_last else ""
