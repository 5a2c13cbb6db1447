"""Derivatives as ordinary vertices, and penalties on parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from graphad.errors import OpError, did_you_mean
from graphad.graph.channels import Axis, Use, channels
from graphad.graph.op import op_with
from graphad.graph.site import site
from graphad.graph.vertex import OPS, Vertex, reachable, vertices_in
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import as_node, full, full_like, zeros_like
from graphad.ir.node import Node, add_terms, current
from graphad.ir.primitives import marks, pointwise
from graphad.ir.primitives.reductions import total
from graphad.ir.sizes import Size
from graphad.ir.transforms import modes
from graphad.ir.transforms.jacobians import jacobian_blocks

derivative = op_with(anchored=("x",))


def _floats(**values: Node) -> None:
    for name, value in values.items():
        if not value.is_float:
            raise OpError(
                f"takes a derivative whose {name} is {value.dtype}",
                "Integers and booleans have no gradient.",
            )


def _direction(name: str, given: Node, like: Node) -> Node:
    if given.shape != like.shape:
        raise OpError(f"needs a {name} of shape {like.shape}, but was given {given.shape}")
    return pointwise.cast(given, dtype=like.dtype)


@derivative
def grad(y: Node, x: Node) -> Node:
    """The gradient of the scalar `y` with respect to `x`: an input, a parameter or a vertex."""
    if y.dtype.is_complex:
        raise OpError(
            "takes the gradient of a complex number", "Take real, imag or abs first, or use jvp."
        )
    if any(size != 1 for size in y.shape):
        raise OpError(
            f"takes the gradient of an array of shape {y.shape}",
            "grad needs one number. Write grad(sum(y), x), or use vjp.",
        )
    return vjp(y, x, full_like(y, 1))


@derivative
def jvp(y: Node, x: Node, dx: Node) -> Node:
    """The Jacobian-vector product: the derivative of `y` as `x` moves in the direction `dx`."""
    _floats(y=y, x=x)
    return modes.jvp([y], {x: _direction("dx", dx, x)})[0] or zeros_like(y)


@derivative
def vjp(y: Node, x: Node, dy: Node) -> Node:
    """The gradient of `sum(y * dy)` with respect to `x`, with `dy` held fixed."""
    _floats(y=y, x=x)
    return modes.vjp([y], [_direction("dy", dy, y)], [x])[0] or zeros_like(x)


@derivative
def jacobian(y: Node, x: Node) -> Node:
    """The derivatives of `y` with respect to `x`, with the axes of `y` and then those of `x`."""
    _floats(y=y, x=x)
    shape = y.shape + x.shape
    if open_sizes := [size for size in shape if isinstance(size, Size)]:
        site().needs_number(open_sizes[0])
    if open_sizes or current().float is FLOAT:  # only its type is wanted
        return full(value=0, shape=shape, dtype=x.dtype)
    return pointwise.cast(jacobian_blocks([y], [x])[0][0], dtype=x.dtype)


@derivative
def hessian(y: Node, x: Node) -> Node:
    """The second derivatives of the scalar `y`, with the axes of `x` twice."""
    return jacobian(grad(y, x), x)


@op_with(broadcasts=True, is_flat=True)
def stop_gradient(x: Node) -> Node:
    """`x`, through which no gradient passes."""
    return site().held(marks.stop_gradient(x))


def penalised(vertex: Vertex) -> list[Vertex]:
    """The parameters that a penalty covers."""
    pattern, layers = vertex.arguments.get("match", "*.weight"), vertex.arguments.get("of")
    layers = [layers] if isinstance(layers, str) else layers
    chosen = (
        param
        for user in reachable([vertex])
        for key, value in user.arguments.items()
        if not key.startswith("running_") and user.op != "input"
        if layers is None or (user.op in layers and _is_weight(key))
        for param in vertices_in(value)
        if param.op == "param" and fnmatchcase(param.name, pattern)
    )
    return list(dict.fromkeys(chosen))


def _is_weight(argument: str) -> bool:
    return argument.startswith(("weight", "bias"))


def _penalty(size: Callable[[Node], Node]) -> Callable[[Callable[..., Node]], Callable[..., Node]]:
    def combine(params: Sequence[Node]) -> Node:
        return add_terms(total(size(param)) for param in params) or as_node(0.0)

    return op_with(reads=penalised, combine=combine)


@_penalty(pointwise.square)
def l2_penalty(v: Node, match: str = "*.weight", of: str | Sequence[str] | None = None) -> Node:
    """The sum of squares of the parameters that `v` depends on and whose paths fit `match`.

    `of` restricts it to the parameters of those ops, such as `[dense]`.
    """
    return _known_layers(of)


@_penalty(pointwise.absolute)
def l1_penalty(v: Node, match: str = "*.weight", of: str | Sequence[str] | None = None) -> Node:
    """The sum of absolute values of the parameters, selected as for `l2_penalty`."""
    return _known_layers(of)


def _known_layers(of: str | Sequence[str] | None) -> Node:
    """Checks `of`. The value waits for the paths, which only the whole graph has."""
    layers = [name for name, each in OPS.items() if any(map(_is_weight, each.parameters))]
    for name in [of] if isinstance(of, str) else of or ():
        if name not in layers:
            raise OpError(f"names '{name}', which is no layer", did_you_mean(name, layers))
    return as_node(0.0)


@channels(jacobian, hessian)
def _matrix_channels(use: Use) -> list[Axis]:
    x, y = use.axes("x"), use.axes("y")
    if use.vertex.op == "hessian":
        use.pin(*y)
    return [use.join(axis) for axis in (*(x if use.vertex.op == "hessian" else y), *x)]


@channels(grad, jvp, vjp)
def _derivative_channels(use: Use) -> list[Axis]:
    x, y = use.axes("x"), use.axes("y")
    if use.vertex.op == "jvp":
        use.lay("dx", *x)
        return [use.join(axis) for axis in y]
    if use.vertex.op == "vjp":
        use.lay("dy", *y)
    else:
        use.pin(*y)
    return [use.join(axis) for axis in x]
