"""The immutable structure of a model."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from graphad.errors import GraphadError, did_you_mean, listing
from graphad.graph import naming
from graphad.graph.digests import digests
from graphad.graph.scopes import named
from graphad.graph.values import Body, Region, atoms
from graphad.graph.vertex import Vertex, from_records, reachable, to_records
from graphad.ir.dtypes import FLOAT32, FLOAT64, DType, dtype_of
from graphad.ir.sizes import Size
from graphad.system import collector, locks
from graphad.system.attributes import Hiding

if TYPE_CHECKING:
    import networkx


class Graph(Hiding):
    """An immutable graph of named vertices. `graph[path]` looks one up.

    Args:
        outputs: What `Model.run` returns by default. If omitted, the loss.
        loss: The scalar that `Model.value_and_grad` differentiates.
        vertices: Extra vertices to keep, such as metrics.
        dtype: `"float32"` or `"float64"`. By default, float32 if the graph has a layer with
            weights, and otherwise float64.
        settings: A spec's sections of settings, such as `data` and `train`. `==` ignores them.
    """

    _INTERNAL = "expressions", "forms", "homes", "states_dtype"
    states_dtype = True

    def __init__(
        self,
        outputs: Vertex | Iterable[Vertex] | None = None,
        loss: Vertex | None = None,
        *,
        vertices: Iterable[Vertex] = (),
        dtype: Any = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        shown = [outputs] if isinstance(outputs, Vertex) else list(outputs or ())
        losses = [] if loss is None else [loss]
        roots = _named_roots(shown, losses, list(vertices))
        float_dtype = _usual_dtype(roots.values()) if dtype is None else _float_dtype(dtype)
        self.states_dtype = dtype is not None
        with collector.paused():
            finished = naming.resolve(roots.values(), float_dtype)
            self._assemble(
                list(dict.fromkeys(finished.values())),
                [finished[roots[vertex]].name for vertex in shown or losses],
                None if loss is None else finished[roots[loss]].name,
                float_dtype,
                copy.deepcopy(dict(settings or {})),
            )
        self._validate(finished[roots[root]] for root in [*shown, *losses])

    def _assemble(
        self,
        expressions: Sequence[Vertex],
        outputs: Sequence[str],
        loss: str | None,
        dtype: DType,
        settings: dict[str, Any],
    ) -> None:
        def by_path(*, params: bool) -> Mapping[str, Vertex]:
            chosen = (v for v in expressions if v.name and (v.op == "param") == params)
            return MappingProxyType({vertex.name: vertex for vertex in chosen})

        self._expressions = tuple(expressions)
        self._vertices, self._params = by_path(params=False), by_path(params=True)
        self._outputs, self._loss = tuple(dict.fromkeys(outputs)), loss
        self._dtype, self._settings = dtype, settings

    @property
    def vertices(self) -> Mapping[str, Vertex]:
        """The named vertices by path, in topological order, with inputs but not parameters."""
        return self._vertices

    @property
    def params(self) -> Mapping[str, Vertex]:
        """Every parameter by path, running statistics included."""
        return self._params

    @locks.cached_property
    def inputs(self) -> Mapping[str, Vertex]:
        """The input vertices, by name."""
        return MappingProxyType({k: v for k, v in self._vertices.items() if v.op == "input"})

    @locks.cached_property
    def trainable(self) -> tuple[str, ...]:
        """The paths of the parameters that train."""
        return tuple(path for path, v in self._params.items() if v.arguments["trainable"])

    @property
    def outputs(self) -> tuple[str, ...]:
        """The paths of the outputs."""
        return self._outputs

    @property
    def loss(self) -> str | None:
        """The path of the loss, or None."""
        return self._loss

    @property
    def dtype(self) -> np.dtype[Any]:
        """The float type that the graph computes in."""
        return self._dtype.dtype

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of the spec's `data`, `train`, `fit`, `sample` and `search` sections."""
        return copy.deepcopy(self._settings)

    @locks.cached_property
    def aliases(self) -> Mapping[str, str]:
        """Maps other names, of an imported file or of a tied weight, to their paths."""
        names = self._settings.get("aliases", {}).items()
        return {x: path for path, own in names for x in own if path in self and x not in self}

    def __getitem__(self, path: str) -> Vertex:
        """The vertex or parameter at a path, or under an alias."""
        path = self.aliases.get(path, path)
        found = self._vertices.get(path, self._params.get(path))
        if found is None:
            hint = did_you_mean(path, [*self._vertices, *self._params])
            raise GraphadError(f"the graph has no vertex or parameter {path!r}", hint)
        return found

    def __contains__(self, path: object) -> bool:
        return path in self._vertices or path in self._params

    def replace(self, **changes: Any) -> Graph:
        """Returns a copy with other `outputs` or `loss` (as paths), `dtype` or `settings`."""
        if changes.keys() == {"settings"}:  # the vertices can be shared
            same, settings = Graph.__new__(Graph), copy.deepcopy(dict(changes["settings"] or {}))
            same._assemble(self._expressions, self._outputs, self._loss, self._dtype, settings)
            return same
        outputs, loss = changes.pop("outputs", self.outputs), changes.pop("loss", self.loss)
        return Graph(
            [self[path] for path in outputs],
            None if loss is None else self[loss],
            vertices=[vertex for vertex in self._expressions if vertex.name],
            **{"dtype": self._dtype, "settings": self._settings, **changes},
        )

    def to_yaml(self) -> str:
        """Returns the text of a spec that loads back as an equal graph."""
        from graphad.dsl.writer import to_yaml

        return to_yaml(self)

    def to_networkx(self) -> networkx.DiGraph[str]:
        """Returns a `DiGraph` of paths, each with `op`, `shape`, `dtype` and `params`."""
        import networkx

        digraph: networkx.DiGraph[str] = networkx.DiGraph()
        for path, vertex in self._vertices.items():
            params = tuple(param.name for param in vertex.params)
            digraph.add_node(
                path, op=vertex.op, shape=vertex.shape, dtype=vertex.dtype, params=params
            )
            digraph.add_edges_from((source.name, path) for source in vertex.inputs)
        return digraph

    @property
    def expressions(self) -> Sequence[Vertex]:
        """All vertices in order: named and unnamed ones, and parameters."""
        return self._expressions

    @locks.cached_property
    def homes(self) -> Mapping[Vertex, tuple[Vertex, int]]:
        """For each vertex, the first named one on whose line it stands, and its place there."""
        homes: dict[Vertex, tuple[Vertex, int]] = {}
        for vertex in (vertex for vertex in self._expressions if vertex.name):
            stack, count = [vertex], 0
            while stack:
                each = stack.pop()
                if each not in homes:
                    homes[each] = vertex, count
                    count += 1
                    stack += [operand for operand in each.operands if not operand.name]
        return homes

    @locks.cached_property
    def forms(self) -> Mapping[Region, Vertex]:
        """For each loop or branch, the vertex that runs it."""
        bodies = (v for v in self._expressions if v.definition.has_body)
        return {b.region: v for v in bodies for b in v.arguments.values() if isinstance(b, Body)}

    def _validate(self, results: Iterable[Vertex]) -> None:
        for vertex in results:
            if vertex.region is not None:
                raise GraphadError(
                    f"'{vertex.name}' has a value only inside its loop or branch",
                    "It cannot be an output or the loss. Return it from the block.",
                    vertex.location,
                )
        if self._loss is not None:
            require_scalar(self[self._loss], "the loss")
        sizes = {size for v in self.inputs.values() for size in v.shape if isinstance(size, Size)}
        given = {size.text for size in sizes if size.is_name}
        for vertex in self._expressions:
            for atom in atoms(tuple(vertex.arguments.values())):
                if isinstance(atom, Size) and not atom.names() <= given:
                    raise GraphadError(
                        f"vertex '{self.homes[vertex][0].name}' uses the size "
                        f"{listing(sorted(atom.names() - given))}, which is no axis of any input",
                        did_you_mean(min(atom.names() - given), given),
                        vertex.location,
                    )

    @locks.cached_property
    def _identity(self) -> tuple[object, ...]:
        salts = {v: v.definition.is_random and self.homes[v] for v in self._expressions}
        keys = {v: f"{salt[0].name} {salt[1]}" for v, salt in salts.items() if salt}
        lines = frozenset(digests(self._expressions, keys).items())
        return lines, self._outputs, self._loss, self._dtype

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        loss = f", loss '{self._loss}'" if self._loss else ""
        return (
            f"<Graph of {len(self._vertices):,} vertices and {len(self._params):,} parameters: "
            f"inputs [{listing(self.inputs)}], outputs [{listing(self._outputs)}]{loss}>"
        )

    def __deepcopy__(self, memo: object = None) -> Graph:
        return self

    __copy__ = __deepcopy__

    def __getstate__(self) -> tuple[Any, ...]:
        with collector.paused():
            flat = to_records(self._expressions)
        return flat, self._outputs, self._loss, self._dtype, self._settings

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        with collector.paused():
            self._assemble(from_records(state[0]), *state[1:])


def require_scalar(vertex: Vertex, role: str) -> None:
    type = vertex.type
    if type.parts or any(size != 1 for size in type.shape):
        raise GraphadError(
            f"{role}, '{vertex.name}', has shape {vertex.shape} but must be one number",
            "Reduce it with sum or mean.",
            vertex.location,
        )
    if type.dtype.is_complex:
        hint = "Take its real part, or the square of its abs."
        raise GraphadError(
            f"{role}, '{vertex.name}', is complex but must be real", hint, vertex.location
        )
    if not type.dtype.is_float:
        raise GraphadError(
            f"{role}, '{vertex.name}', is {type.dtype}, and integers and booleans have no gradient",
            location=vertex.location,
        )


def _named_roots(
    outputs: Sequence[Vertex], losses: Sequence[Vertex], others: Sequence[Vertex]
) -> dict[Vertex, Vertex]:
    """Each root under a name: its own, or one that tells its role."""
    everything = [*losses, *outputs, *others]
    for root in everything:
        if not isinstance(root, Vertex):
            raise GraphadError(f"a graph is made of vertices, not of {root!r}")
    if not everything:
        raise GraphadError("a graph needs outputs or a loss")
    roots = {root: root for root in everything if root.name}
    taken = set() if len(roots) == len(everything) else {v.name for v in reachable(everything)}
    for role, vertices in (("loss", losses), ("output", outputs), ("vertex", others)):
        names = (f"{role}_{i}" if i else role for i in range(len(taken) + len(vertices)))
        for vertex in vertices:
            if vertex not in roots:
                roots[vertex] = named(vertex, next(name for name in names if name not in taken))
    return roots


def _usual_dtype(roots: Iterable[Vertex]) -> DType:
    """Networks want speed. Formulas have constants and offsets that float32 cannot hold."""
    return FLOAT32 if any(v.definition.is_layer for v in reachable(roots)) else FLOAT64


def _float_dtype(dtype: Any) -> DType:
    name = getattr(dtype, "__name__", None) or str(dtype)
    if name not in ("float32", "float64"):
        raise GraphadError(f"a graph's dtype is float32 or float64, not {name}")
    return dtype_of(name)
