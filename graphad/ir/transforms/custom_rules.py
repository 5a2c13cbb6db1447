"""What users' rules need: opaque calls, transposes that are given, and missing ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphad.errors import MissingRuleError
from graphad.ir.dtypes import BOOL, INT64, TUPLE, DType
from graphad.ir.function import Function, every_node
from graphad.ir.leaves import is_number
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, add_terms, primitive
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.loops import opened
from graphad.ir.primitives.marks import after
from graphad.ir.program import finish
from graphad.ir.rules import Family
from graphad.ir.sizes import Shape
from graphad.ir.transforms.masking import linear_nodes

Types = tuple[tuple[Shape, DType], ...]


@primitive(Family.CUSTOM)
def missing(x: Node, *at: Node, shape: Shape, dtype: DType, message: str, hint: str) -> Node:
    """A linear map of `x` that nobody gave, and that varies with `at`.

    It is an error only if a program turns out to need it, or a derivative of it.
    """
    attrs = {"shape": shape, "dtype": dtype, "message": message, "hint": hint}
    return missing.node((x, *at), shape, dtype, **attrs)


@JVP.register(missing)
def _(node: Node, tangents: Sequence[Node | None]) -> Node | None:
    along, *across = tangents
    terms = [missing(t, *node.args, **node.attrs) for t in across if t]
    return add_terms([along and missing(along, *node.args[1:], **node.attrs), *terms])


@TRANSPOSE.register(missing)
def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node]:
    x, *at = node.args
    return [missing(ct, *at, **{**node.attrs, "shape": x.shape, "dtype": x.dtype})]


@missing.expands
def _(node: Node, args: Sequence[Node]) -> list[Node]:
    subject = f"vertex '{node.origin.path}'" if node.origin else "a vertex"
    location = node.origin.location if node.origin else None
    raise MissingRuleError(f"{subject} {node.attrs['message']}", node.attrs["hint"], location)


def lacks_a_rule(outputs: Sequence[Node]) -> bool:
    """Whether a program for the outputs would need a rule that nobody gave."""
    if not any(node.prim is missing for node in every_node(Function((), outputs))):
        return False
    try:
        finish(outputs)  # which may yet prune it from a loop
    except MissingRuleError:
        return True
    return False


@primitive(Family.CUSTOM)
def custom_transpose(like: Node, *args: Node, rule: Callable[..., Sequence[Node | None]]) -> Node:
    """A tangent of which only the transpose is known: `rule(cotangent, is_linear, like, *args)`."""
    return custom_transpose.node((like, *args), like.shape, like.dtype, rule=rule)


JVP.declines(custom_transpose)  # it is always transposed at once
TRANSPOSE.register(custom_transpose)(
    lambda node, ct, linear: node.attrs["rule"](ct, linear, *node.args)
)


@primitive(Family.OPAQUE)
def opaque(
    *args: Node, function: Callable[..., Any], types: Types, elementwise: bool, name: str
) -> Node:
    """The results of a function of arrays, about which nothing else is known."""
    attrs = {"function": function, "types": types, "elementwise": elementwise, "name": name}
    return opaque.node(args, (), TUPLE, **attrs)


opaque.types = lambda node: list(node.attrs["types"])
EVALUATE.register(opaque)(lambda *arrays, function, **_: function(*arrays))


@JVP.register(opaque)
def _(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    message = f"needs a second derivative of {node.attrs['name']}, whose rules are opaque"
    hint = "Wrap it in a ga.op whose rule is written with ops, which may be external too."
    return [
        add_terms(
            missing(t, *node.args, shape=shape, dtype=dtype, message=message, hint=hint)
            for t in filter(None, tangents)
        )
        for shape, dtype in node.attrs["types"]
    ]


def is_linear(outputs: Sequence[Node], leaves: Sequence[Node]) -> bool:
    """Whether the outputs are linear in the leaves by construction, and so can be transposed."""
    nodes = linear_nodes(outputs, dict.fromkeys(leaves))
    linear = {*nodes, *leaves}

    def is_term(node: Node) -> bool:
        return node in linear or is_number(node.args[0] if node.prim is after else node, 0)

    def is_fine(node: Node) -> bool:
        prim, moving = node.prim, [arg in linear for arg in node.args]
        if not TRANSPOSE[prim] or node.dtype in (BOOL, INT64):
            return False
        if prim.family is Family.LOOP:
            body = opened(node)
            inner = [*body.carries, *(each for each, arg in body.items.items() if arg in linear)]
            inner += [arg for arg in body.invariants if arg in linear]
            return all(map(is_term, body.carries.values())) and is_linear(body.results, inner)
        if prim is p.multiply or prim.family is Family.PRODUCT:
            return sum(moving) == 1
        if prim is p.divide:
            return moving == [True, False]
        if prim.family is Family.MATRIX:
            return moving == [False, True]
        is_sum = node.attrs.get("kind", "sum") == "sum" and not node.attrs.get("fill")
        return is_sum and all(is_term(arg) for arg in node.args if arg.is_float)

    return all(map(is_term, outputs)) and all(is_fine(n) for n in nodes if n not in leaves)
