"""From vertices to primitives, for given sizes, with marks only on the watched vertices."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphad.errors import GraphadError, OpError, describe, warn
from graphad.graph.bodies import BodyCall, Frame
from graphad.graph.graph import Graph
from graphad.graph.initial import path_key
from graphad.graph.site import Site
from graphad.graph.values import Body, Region, atoms, mapped
from graphad.graph.vertex import Vertex, cuts_gradient, held_in_float64, reachable, vertices_in
from graphad.ir import sizes as symbolic
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, dtype_of
from graphad.ir.leaves import as_node, full, is_literal, is_number, leaf, placeholder
from graphad.ir.node import Node, Origin, current, next_serial
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import after, callback, mark, tap
from graphad.ir.primitives.pointwise import cast
from graphad.ir.primitives.random import mix
from graphad.ir.primitives.views import reshape
from graphad.ir.sizes import Dim, Shape, Size, product
from graphad.ir.transforms import overflow
from graphad.system import locks

# The leaf that holds the seed mixed with the step. No path is spelt like it.
RANDOM_KEY = "<random>"


@dataclass(frozen=True)
class Watch:
    """The vertices that a caller wants more from than their effect on others."""

    values: Collection[Vertex] = ()
    gradients: Collection[Vertex] = ()
    forward_hooks: Collection[Vertex] = ()
    backward_hooks: Collection[Vertex] = ()
    measures: Sequence[tuple[Any, Sequence[Vertex]]] = ()  # each with the vertices that it takes
    is_checked: bool = False
    frozen: Collection[str] = ()  # the paths of the parameters that training leaves alone


def needed(graph: Graph, targets: Iterable[Vertex]) -> list[Vertex]:
    """The vertices that must run for the targets to have values, in order."""

    def follow(vertex: Vertex) -> Sequence[Vertex]:
        if vertex.definition.reads is not None:
            return vertex.definition.reads(vertex)
        return (*vertex.operands, graph.forms[vertex.region]) if vertex.region else vertex.operands

    return reachable(targets, follow)


def required_inputs(graph: Graph, vertices: Sequence[Vertex], watch: Watch) -> list[Vertex]:
    """The inputs that the vertices read, and one that gives each other size that they use."""
    inputs = [vertex for vertex in vertices if vertex.op == "input"]
    values = [value for vertex in vertices for value in vertex.arguments.values()]
    values += [vertex.type.shape for vertex in watch.gradients]  # for those that are zero
    used = {
        name for size in atoms(tuple(values)) if isinstance(size, Size) for name in size.names()
    }
    for name in sorted(used):
        if not any(name in vertex.shape for vertex in inputs):
            inputs.append(next(vertex for vertex in graph.inputs.values() if name in vertex.shape))
    return inputs


class Lowering(Site):
    """Traces the needed vertices of a graph, in the current trace.

    Afterwards `values` has the nodes of the watched values (stacked, for those inside a loop), and
    `anchors` the nodes whose cotangents are the watched gradients. A graph that is the inside of
    an op is `given` the nodes of its inputs, and that op's random `key`.
    """

    checks_values = True

    def __init__(
        self,
        graph: Graph,
        vertices: Sequence[Vertex],
        sizes: Mapping[str, int],
        watch: Watch,
        training: bool,
        *,
        given: Mapping[str, Node] | None = None,
        key: Node | None = None,
    ) -> None:
        super().__init__()
        self.graph, self.sizes, self.watch, self.training = graph, sizes, watch, training
        self.vertices, self.is_checked = vertices, watch.is_checked
        self.values: dict[Vertex, Any] = {}
        self.anchors: dict[Vertex, Any] = {}
        self.measured = {vertex for _, chosen in watch.measures for vertex in chosen}
        self.gradients: dict[Node, Node] = {}  # of their anchors, after a reverse pass
        self.frames = [Frame()]
        self._nodes: dict[Vertex, Any] = {}
        self._marks: dict[Vertex, Any] = {}
        self._given = given
        self._wide: dict[Vertex, Node | None] = dict.fromkeys(self.wide_vertices())  # the leaves
        self._key = key or leaf(key=RANDOM_KEY, shape=(), dtype=INT64)
        self._by_region: dict[Region | None, list[Vertex]] = {}
        self._variables = set(watch.gradients)
        for vertex in vertices:
            self._by_region.setdefault(vertex.region, []).append(vertex)
            for name in vertex.definition.anchored:
                self._variables.update(map(self._source, vertices_in(vertex.arguments[name])))
        self._marked = {*self._variables, *watch.backward_hooks, *self.measured}
        self._has_narrow_floats = current().float is FLOAT64 and any(
            vertex.type.dtype is FLOAT32 for vertex in vertices
        )
        trace = current()
        self._outer: Site = trace.site or Site()
        if given is not None:
            self.checks_values = self._outer.checks_values
        trace.site = self
        try:
            self._run(None)
        finally:
            trace.site = self._outer
        for vertex in (*watch.values, *filter(self.measured.__contains__, vertices)):
            parts = [self.frames[0].exports[vertex, i] for i in range(len(vertex.type.parts) or 1)]
            self.values[vertex] = tuple(parts) if vertex.type.parts else parts[0]

    @property
    def effects(self) -> list[Node]:
        """The calls of forward hooks, which must happen even if nothing reads their results."""
        return self.frames[0].effects

    def runs(self, vertex: Vertex) -> Node | None:
        """For a measured vertex inside a body: zeros, unless the body ran."""
        return self.frames[0].exports.get(("runs", vertex))

    def shape_of(self, vertex: Vertex) -> Shape:
        return tuple(symbolic.evaluate(size, self.sizes) for size in vertex.type.shape)

    def _run(self, region: Region | None) -> None:
        trace = current()
        for vertex in self._by_region.get(region, ()):
            if vertex.op == "argument":
                continue
            self._vertex = vertex
            path = vertex.name or self.graph.homes[vertex][0].name
            if self._given is None:
                trace.origin = Origin(path, vertex.written, vertex.op)
            origin = trace.origin
            try:
                value = self._lower(vertex)
                if isinstance(value, Node):
                    symbolic.check_shape(value.shape)
            except OpError as error:
                sizes = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
                context = f"In this data, {sizes}." if sizes else ""
                raise error.about(f"vertex '{path}'", vertex.location, context) from None
            trace.origin = origin
            if self._has_narrow_floats:
                value = mapped(value, _firm)
            self._nodes[vertex] = self._watched(vertex, value)
            if vertex.op == "input":  # is watched raw, and read standardised
                arguments = {**vertex.arguments, "raw": vertex}
                scaled = vertex.definition.apply(arguments, self._with_all_digits)
                self._nodes[vertex] = cast(scaled, dtype=value.dtype)

    def wide_vertices(self) -> Collection[Vertex]:
        """Those whose leaves are float64, though other vertices read them in the graph's dtype."""
        return held_in_float64(self.graph.inputs.values()) if self._given is None else ()

    def _with_all_digits(self, atom: Any) -> Any:
        node, wide = self._convert(atom), isinstance(atom, Vertex) and self._wide.get(atom)
        if not isinstance(wide, Node) or wide.dtype == node.dtype:
            return node
        narrow = cast(wide, dtype=node.dtype)
        # Hooks and gradients go through the narrow node, so what it lost is added back.
        return wide if node is narrow else node + (wide - narrow)

    def _lower(self, vertex: Vertex) -> Any:
        definition = vertex.definition
        if vertex.op == "input" and self._given:
            return self._given[vertex.name]
        if vertex in self._wide:
            self._wide[vertex] = wide = leaf(
                key=vertex.name, shape=self.shape_of(vertex), dtype=FLOAT64
            )
            return cast(wide, dtype=dtype_of(vertex.dtype))
        if definition.name in ("input", "param"):
            return leaf(key=vertex.name, shape=self.shape_of(vertex), dtype=dtype_of(vertex.dtype))
        if definition.reads is not None:
            return definition.combine([self._nodes[each] for each in definition.reads(vertex)])
        if definition.has_body:
            bodies = {k: v for k, v in vertex.arguments.items() if isinstance(v, Body)}
            rest = {k: v for k, v in vertex.arguments.items() if k not in bodies}
            callables = {key: BodyCall(self, body) for key, body in bodies.items()}
            return definition.function(**definition.nodes_for(rest, self._convert), **callables)
        values = definition.nodes_for(vertex.arguments, self._convert)
        for key in definition.anchored:
            values[key] = self._marks.get(self._source(vertex.arguments[key]), values[key])
        since, result = next_serial(), definition.run(values)
        if self.checks_values and vertex.type.dtype is INT64 and vertex.op != "getitem":
            return overflow.exact(result, since)
        if definition.anchored and is_number(result, 0):
            _warn_if_unrelated(vertex)
        return result

    def _source(self, atom: Any) -> Any:
        """A form that only passes an argument on leaves it the same variable, as a block does."""
        while isinstance(atom, Vertex) and atom.op == "argument" and atom.region:
            if not self.graph.forms[atom.region].definition.passes_arguments:
                break
            atom = atom.arguments["source"]
        return atom

    def _convert(self, atom: Any) -> Any:
        if isinstance(atom, Vertex):
            return self._nodes[atom]
        return symbolic.evaluate(atom, self.sizes) if isinstance(atom, Size) else atom

    def _watched(self, vertex: Vertex, value: Any) -> Any:
        watch = self.watch
        if not (vertex in self._marked or vertex in watch.values or vertex in watch.forward_hooks):
            return value
        parts = [self._watched_part(vertex, i, part) for i, part in enumerate(atoms(value))]
        values, marks, anchors = zip(*parts, strict=True)
        is_tuple = isinstance(value, tuple)
        self._marks[vertex] = marks if is_tuple else marks[0]
        self.anchors[vertex] = anchors if is_tuple else anchors[0]
        return values if is_tuple else values[0]

    def _watched_part(self, vertex: Vertex, part: int, node: Node) -> tuple[Node, Node, Node]:
        """The node that others read, the one that `grad` vertices use, and the caller's anchor."""
        watch, frame = self.watch, self.frames[-1]
        in_loop = any(each.is_repeated for each in self.frames)
        is_measured = vertex in self.measured
        if vertex in watch.forward_hooks and not in_loop:
            node = callback(node, key=("forward", vertex, False, part))
            frame.effects.append(node)
        marked = anchor = node
        if vertex in self._marked and node.is_float:
            node = marked = anchor = mark(
                node, key=(vertex, part), for_hook=vertex not in self._variables
            )
            key = ("backward", vertex, in_loop, part) if vertex in watch.backward_hooks else None
            if len(self.frames) > 1 and (key or vertex in watch.gradients or is_measured):
                anchor, probe = self._probe(node, key)
                node = node + probe
            if key and not in_loop:
                node = tap(node, key=key)
        if vertex in watch.values or is_measured or (vertex in watch.forward_hooks and in_loop):
            frame.exports[vertex, part] = node
        if is_measured and len(self.frames) > 1:
            frame.exports["runs", vertex] = as_node(1.0)
        return node, marked, anchor

    def _probe(self, like: Node, hook_key: object) -> tuple[Node, Node]:
        """Zeros outside all bodies, and their share inside, to add to a value for its gradient."""
        lengths = tuple(frame.length for frame in self.frames if frame.length is not None)
        zeros = full(value=0, shape=lengths + like.shape, dtype=like.dtype)
        anchor = probe = mark(zeros, key=like)
        for frame in self.frames[1:]:
            if hook_key and frame.is_repeated and probe is anchor:
                probe = tap(probe, key=hook_key)
            if frame.length is None:
                frame.outer.add(probe)
                continue
            sequence, probe = probe, placeholder(probe.shape[1:], probe.dtype)
            frame.items[probe] = sequence
        return anchor, probe

    def enter(self, body: Body, args: Sequence[Node], frame: Frame | None) -> list[Node]:
        """The results of a body on these arguments. Without a frame, it is lowered in line."""
        vertex, origin, depth = self._vertex, current().origin, len(self.frames)
        self.frames += [frame] if frame else []
        for parameter, arg in zip(body.parameters, args, strict=True):
            self._nodes[parameter] = self._watched(parameter, arg)
        self._run(body.region)
        del self.frames[depth:]
        self._vertex, current().origin = vertex, origin
        results = [self._nodes[result] for result in body.results]
        return [after(results[0], *(frame.effects if frame else ())), *results[1:]]

    def receive(self, inner: Frame, exported: Sequence[Node]) -> None:
        """Takes over what a finished body exported. Hooks see a loop's vertices now, stacked."""
        frame, exports = self.frames[-1], dict(zip(inner.exports, exported, strict=True))
        frame.exports |= exports
        if inner.is_repeated and not any(each.is_repeated for each in self.frames):
            for key, node in exports.items():
                if key[0] in self.watch.forward_hooks:
                    frame.effects.append(callback(node, key=("forward", key[0], True, key[1])))

    def is_watched(self, region: Region) -> bool:
        """Whether a hook or a gradient needs the very nodes that were lowered inside it."""
        return self.is_checked or region in self._watched_regions

    @locks.cached_property
    def _watched_regions(self) -> set[Region]:
        watch = self.watch
        watched = (*watch.gradients, *watch.forward_hooks, *watch.backward_hooks, *self.measured)
        return {each for v in watched if v.region for each in v.region.enclosing()}

    def declared_dtype(self) -> DType:
        return self._vertex.type.dtype

    def random_key(self) -> Node:
        line, place = self.graph.homes[self._vertex]
        key = mix(self._key, path_key(f"{line.name} {place}"))
        for frame in self.frames:
            if frame.iteration is not None:
                key = mix(key, frame.iteration)
        return key

    def declared_shape(self, x: Node) -> Shape:
        first = next(iter(self._vertex.arguments.values()))
        return first.type.shape if isinstance(first, Vertex) else x.shape

    def needs_number(self, size: Dim) -> None:
        self._outer.needs_number(size)

    def assumes(self, *margins: Dim) -> None:
        self._outer.assumes(*margins)

    def held(self, x: Node) -> Node:
        return callback(x, key=("held", self._vertex)) if self.is_checked else x

    def is_frozen(self, param: Node) -> bool:
        param = _unmarked(param)
        return param.prim is leaf and param.attrs["key"] in self.watch.frozen

    def blend(self, param: Node, statistic: Node, momentum: float) -> None:
        param = _unmarked(param)
        if param.prim is leaf and param.attrs["key"] in self.graph.params:
            # A branch that is not taken exports zeros, and a momentum of 0 changes nothing.
            use = object()
            self.frames[-1].exports[param, use, "momentum"] = as_node(float(momentum))
            self.frames[-1].exports[param, use, "statistic"] = statistic

    def blended(self) -> dict[Node, Node]:
        """The running statistics after this batch, by their leaves."""
        exports = self.frames[0].exports
        states: dict[Node, Node] = {}
        for key, momentum in exports.items():
            if key[-1] == "momentum":
                param, statistic = key[0], exports[(*key[:2], "statistic")]
                statistic = cast(statistic, dtype=param.dtype)
                states[param] = _blend(states.get(param, param), statistic, momentum)
        return states


def _warn_if_unrelated(derivative: Vertex) -> None:
    """A high derivative may well be zero, but one of what never met `x` is likely a mistake."""

    def follow(vertex: Vertex) -> Sequence[Vertex]:
        return () if cuts_gradient(vertex) else vertex.operands

    y, x = (derivative.arguments[key] for key in "yx")
    ends = list(vertices_in(y))
    if x in reachable(ends, follow):
        return
    if x in reachable(ends):
        reason, hint = "depends on it only through ops that cut the gradient", ""
    else:
        reason = "is not computed from it"
        hint = "Compute y from that very vertex: a slice or a copy made apart is another one."
    message = f"this {derivative.op}(y, x) is zero whatever x is, since y {reason}"
    warn(describe(message, hint, derivative.location))


def _firm(node: Node) -> Node:
    """A constant vertex keeps its precision where it meets float32, unlike a written number."""
    return mark(node, key="firm") if is_literal(node) else node


def _unmarked(node: Node) -> Node:
    while node.prim is mark:
        node = node.args[0]
    return node


def _blend(state: Node, statistic: Node, momentum: Node) -> Node:
    if not momentum.shape:
        return state + momentum * (statistic - state)
    count = product(momentum.shape)  # one for each iteration of the loops around the layer
    old, item = placeholder(state.shape, state.dtype), placeholder(state.shape, state.dtype)
    share = placeholder((), momentum.dtype)
    items = {
        item: reshape(statistic, shape=(count, *state.shape)),
        share: reshape(momentum, shape=(count,)),
    }
    return loop({old: state}, items, [_blend(old, item, share)], count)[0]


def refuse_integer(vertex: Vertex) -> None:
    if not vertex.type.dtype.is_float:
        what = "a tuple" if vertex.type.parts else vertex.type.dtype
        raise GraphadError(
            f"'{vertex.name}' is {what}, which has no gradient",
            "Only float arrays have one; integers and booleans do not.",
            vertex.location,
        )
