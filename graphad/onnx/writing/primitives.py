"""Each primitive as ONNX nodes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphad.ir.dtypes import BOOL, FLOAT64, INT64, DType
from graphad.ir.function import Function
from graphad.ir.leaves import (
    constant,
    full,
    full_like,
    iota,
    leaf,
    placeholder,
    zeros_like,
)
from graphad.ir.node import (
    Node,
    ancestors,
    in_programs,
    stamped,
)
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.loops import gate_kind, loop, scan
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.products import as_contraction, contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.rules import Family, Rules
from graphad.ir.sizes import Shape, Size, product
from graphad.onnx.writing import moves
from graphad.onnx.writing.builder import Builder, declared
from graphad.onnx.writing.layers import SPELLINGS
from graphad.onnx.writing.pointwise import OPS, PRECISE_REWRITES, REWRITES
from graphad.onnx.writing.tracing import layer, settings_of


class Written(NamedTuple):
    """A value that broadcasts to the shape of its node, so that repeats cost nothing until used."""

    name: str
    shape: Shape


def _needs(node: Node) -> Sequence[Node]:
    return node.args[:1] if node.prim.is_mark else node.args


def magnified(roots: Sequence[Node]) -> set[Node]:
    """The nodes whose smallest values count, as a logarithm, a quotient or a root comes later."""
    found: set[Node] = set()

    def visit(roots: Sequence[Node]) -> None:
        for node in reversed(ancestors(roots, _needs)):
            is_passed_on = node in found or node.prim in (p.log, p.divide, p.power, p.sqrt)
            if node.prim is scan:
                body = node.attrs["body"]
                found.update(body.results if is_passed_on else ())
                visit(body.results)
                if not found.isdisjoint(body.params):  # which an earlier step may have given
                    found.update(ancestors(body.results), node.args)
            # The layers that have weights add small values to large ones.
            if is_passed_on and not (node.prim is layer and "weight" in node.attrs["keys"]):
                found.update(node.args)

    visit(roots)
    return found


class Writer:
    def __init__(self, builder: Builder, leaves: Mapping[Any, str], precise: set[Node]) -> None:
        self.b, self.leaves, self.precise = builder, leaves, precise
        self.written: ChainMap[Node, Any] = ChainMap()  # a loop has a list
        self.refused: dict[tuple[str, str], str] = {}  # by vertex and op, the primitive

    def write(self, roots: Sequence[Node]) -> None:
        for node in ancestors(roots, lambda each: () if each in self.written else _needs(each)):
            if node not in self.written:
                self.b.line = node.origin.path if node.origin else self.b.line
                value = EXPORT[node.prim](self, node)
                self.written[node] = Written(value, node.shape) if type(value) is str else value

    def whole(self, node: Node) -> str:
        """The name of the node's value in its full shape."""
        self.write([node])
        name, shape = self.written[node]
        return str(
            name if shape == node.shape else self.b("Expand", name, self.b.sizes(node.shape))
        )

    def instead(self, node: Node, rewrite: Callable[..., Node]) -> Any:
        with stamped(origin=node.origin):
            other = rewrite(*node.args)
        self.write([other])
        return self.written[other]


def _refuse(w: Writer, node: Node) -> Any:
    path, _, op = node.origin or ("", None, "")
    w.refused.setdefault((path, op), node.prim.name)
    return ""


def _same(w: Writer, node: Node) -> Any:
    return w.written[node.args[0]]


def _in_range(w: Writer, node: Node) -> Any:
    """A runtime would count a negative id from the end, and match a bad label with no class."""
    b, (x,), low, end = w.b, node.args, node.attrs["low"], node.attrs["end"]
    if not any(each.prim is leaf for each in ancestors([x])):
        return _same(w, node)  # no data decides these
    name = w.whole(x)
    is_outside = b("Or", b("Less", name, b.size(low)), b("GreaterOrEqual", name, b.size(end)))
    failures = b("ReduceSum", b.cast(is_outside, INT64), keepdims=0)
    demand = f"{b.line} needs each {node.attrs['noun']} from {low} to {end - 1}"
    return b("Add", name, b.zero_unless(failures, demand))


def _pointwise(w: Writer, node: Node) -> Any:
    b, kind = w.b, node.prim.name
    names, shapes = zip(*(w.written[arg] for arg in node.args), strict=True)
    shape = views.common_shape(shapes)
    assert shape is not None
    if kind == "cast":
        return Written(b.cast(names[0], node.dtype), shape)
    if kind == "floor_divide" and not node.is_float:
        return Written(b.floor_divide(*names), shape)
    if kind == "remainder":
        return Written(_remainder(b, node, *names), shape)
    if kind == "where" and node.dtype is BOOL:
        return w.instead(node, lambda c, yes, no: (c & yes) | (~c & no))
    is_precise = node.dtype is FLOAT64 or node in w.precise
    rewrite = REWRITES.get(kind, PRECISE_REWRITES.get(kind) if is_precise else None)
    return w.instead(node, rewrite) if rewrite else Written(b(OPS[kind], *names), shape)


def _remainder(b: Builder, node: Node, x: str, y: str) -> str:
    if not node.is_float:
        return b("Mod", x, y)
    rest = b("Mod", x, y, fmod=1)
    is_opposed = b("Less", b("Mul", b("Sign", rest), y), b.constant(0, node.dtype))
    return b("Where", is_opposed, b("Add", rest, y), rest)


def _full(w: Writer, node: Node) -> Written:
    value = node.attrs["value"]
    if isinstance(value, Size):
        name = w.b.size(value)
        return Written(name if node.dtype is INT64 else w.b.cast(name, node.dtype), ())
    return Written(w.b.constant(value, node.dtype), ())


def _layer(w: Writer, node: Node) -> list[str]:
    arrays = dict(zip(node.attrs["keys"], map(w.whole, node.args), strict=True))
    vertex = node.attrs["vertex"]
    return [SPELLINGS[vertex.op](w.b, settings_of(vertex) | arrays, node.args[0])]


def _reduce(w: Writer, node: Node) -> str:
    op, axes = f"Reduce{node.attrs['kind'].title()}", w.b.constant(node.attrs["axes"])
    b, x = w.b, w.whole(node.args[0])
    y = b(op, x, axes, keepdims=0)
    if op == "ReduceSum" or not node.is_float:
        return y
    # ONNX leaves open whether the largest of some numbers and NaN is NaN.
    gaps = b("Where", b("IsNaN", x), x, b.constant(0, node.dtype))
    return b("Add", y, b("ReduceSum", gaps, axes, keepdims=0))


def _contract(w: Writer, node: Node) -> str:
    (x, y), batch, inner = node.args, node.attrs["batch"], node.attrs["inner"]
    lead, depth = x.shape[:batch], product(y.shape[batch : batch + inner])
    rows, columns = x.shape[batch : x.ndim - inner], product(y.shape[batch + inner :])
    rows = (product(rows),) if batch else rows  # leading axes broadcast against one matrix
    left = w.b.reshape(w.whole(x), x.shape, (*lead, *rows, depth))
    right = w.b.reshape(w.whole(y), y.shape, (*lead, depth, columns))
    return w.b.reshape(w.b("MatMul", left, right), (*lead, *rows, columns), node.shape)


def _running_product(x: Node, axis: int) -> Node:
    factors = views.move_axis(x, axis, 0)
    so_far, factor = (placeholder(factors.shape[1:], x.dtype) for _ in range(2))
    results = [so_far * factor] * 2
    stack = loop({so_far: full_like(so_far, 1)}, {factor: factors}, results, x.shape[axis])[1]
    return views.move_axis(stack, 0, axis)


def _argsort(w: Writer, node: Node) -> str:
    """By value, and then again so that NaN goes last. Equal elements keep their order."""
    b, (x,), axis = w.b, node.args, node.attrs["axis"]

    def order(name: str) -> str:
        return b.several("TopK", 2, name, b.sizes([x.shape[axis]]), axis=axis, largest=0)[1]

    if not x.is_float:
        return order(w.whole(p.cast(x, dtype=INT64)))
    first = order(w.whole(p.where(p.is_nan(x), 0, x)))
    gaps = b("GatherElements", w.whole(p.cast(p.is_nan(x), dtype=INT64)), first, axis=axis)
    return b("GatherElements", first, order(gaps), axis=axis)


def _scan(w: Writer, node: Node) -> Any:
    if gate_kind(node) == "count":
        return _refuse(w, node)
    b, body, count = w.b, node.attrs["body"], node.attrs["carries"]
    end, given = count + node.attrs["items"], [w.whole(arg) for arg in node.args]
    params = list(body.params[:end])
    if end == count:  # ONNX counts the steps along a sequence
        params.append(iota(length=node.attrs["length"]))
        given.insert(end, w.whole(params[-1]))
    names = [b.fresh("argument") for _ in params]
    shapes = [each.shape if i < end else () for i, each in enumerate(params)]
    inputs = [declared(n, s, x.dtype) for n, s, x in zip(names, shapes, params, strict=True)]
    inside = dict(zip(body.params, [*names[:end], *given[len(params) :]], strict=True))
    b.enter()
    outer, w.written = w.written, ChainMap({x: Written(n, x.shape) for x, n in inside.items()})
    results = _step(w, body, count, node.attrs["gate"])
    w.written = outer
    sequences, stacks = len(params) - count, len(body.results) - count
    directions = {"scan_input_directions": [1] * sequences}
    directions |= {"scan_output_directions": [1] * stacks} if stacks else {}
    return b.several(
        "Scan",
        len(results),
        *given[: len(params)],
        body=b.leave(inputs, results),
        num_scan_inputs=sequences,
        **directions if node.attrs["reverse"] else {},
    )


def _step(w: Writer, body: Function, carries: int, gate: int | None) -> list[tuple[str, DType]]:
    """The results of one iteration. A closed gate passes the carries on and gives zeros."""
    b, dtypes = w.b, [each.dtype for each in body.results]
    if gate is None:
        return list(zip(map(w.whole, body.results), dtypes, strict=True))
    branches = {}
    idle = [*body.params[:carries], *map(zeros_like, body.results[carries:])]
    for key, results in (("then_branch", body.results), ("else_branch", idle)):
        b.enter()
        w.written = w.written.new_child()
        branches[key] = b.leave([], list(zip(map(w.whole, results), dtypes, strict=True)))
        w.written = w.written.parents
    chosen = b.several("If", len(dtypes), w.whole(body.params[gate]), **branches)
    return list(zip(chosen, dtypes, strict=True))


def _pick(w: Writer, node: Node) -> str:
    results = w.written[node.args[0]]
    return str(results[node.attrs["index"]]) if isinstance(results, list) else ""


def _scatter_view(w: Writer, node: Node) -> Any:
    name = moves.padded(w.b, node, w.whole)
    return name if name is not None else w.instead(node, lambda x: moves.scattered(node))


# (writer, node) -> the name of the node's value, a `Written`, or a list of names
EXPORT: Rules[Callable[[Writer, Node], Any]] = Rules(
    "ONNX", _refuse, "a model that uses it cannot be exported", in_programs
)
EXPORT.declines(Family.MATRIX, Family.OPAQUE, Family.COMPOSITE, "join", "real", "imag")
EXPORT.declines("erfc", "erfinv", "gammaln", "polygamma", "mix")
EXPORT.update(
    {
        **dict.fromkeys([*OPS, *REWRITES, p.cast, p.remainder], _pointwise),
        **dict.fromkeys([Family.IDENTITY, Family.MARK], _same),
        in_range: _in_range,
        leaf: lambda w, node: w.leaves.get(node.attrs["key"]) or _refuse(w, node),
        full: _full,
        constant: lambda w, node: w.b.constant(node.attrs["data"].array, node.dtype),
        iota: lambda w, node: w.b.iota(node.attrs["length"]),
        layer: _layer,
        views.view: lambda w, node: Written(*moves.viewed(w.b, node, w.whole(node.args[0]))),
        views.scatter_view: _scatter_view,
        views.reshape: lambda w, n: w.b.reshape(w.whole(n.args[0]), n.args[0].shape, n.shape),
        views.concat: lambda w, node: w.b("Concat", *map(w.whole, node.args), **node.attrs),
        gather: lambda w, node: w.b("Gather", *map(w.whole, node.args)),
        scatter: lambda w, node: moves.summed_into_rows(w.b, node, w.whole),
        reduce: _reduce,
        cumsum: lambda w, n: w.b("CumSum", w.whole(n.args[0]), w.b.constant(n.attrs["axis"])),
        cumprod: lambda w, node: w.instead(node, lambda x: _running_product(x, **node.attrs)),
        argsort: _argsort,
        contract: _contract,
        convolve: lambda w, node: w.instead(node, lambda a, b: as_contraction(a, b, **node.attrs)),
        scan: _scan,
        pick: _pick,
    }
)
