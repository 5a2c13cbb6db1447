"""Identities that steer differentiation, and the call out to a hook.

Most are erased before a program runs, so they cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from graphad.ir.node import Node, Primitive, current
from graphad.ir.primitives.assertions import tested
from graphad.ir.sizes import Shape


def _unchanged(node: Node, tangents: Sequence[Node]) -> Node:
    return tangents[0]


@Primitive
def mark(x: Node, *, key: Hashable, for_hook: bool = False) -> Node:
    """Sets a vertex apart from equal values elsewhere, so that it has a gradient of its own."""
    return mark.node((x,), x.shape, x.dtype, key=key, for_hook=for_hook)


mark.differentiates(_unchanged)
mark.is_erased = True


@Primitive
def stop_gradient(x: Node) -> Node:
    return stop_gradient.node((x,), x.shape, x.dtype)


stop_gradient.is_erased = True


@Primitive
def custom_jvp(
    value: Node, *args: Node, rule: Callable[..., Node | None], is_shortcut: bool = False
) -> Node:
    """`value`, with the tangent `rule(result, *args, *tangents)` in place of its own.

    The rule must use no other nodes than those it is given, and be linear in the tangents. A
    shortcut only saves work: the value's own tangent would do.
    """
    nodes = (value, *args)
    return custom_jvp.node(nodes, value.shape, value.dtype, rule=rule, is_shortcut=is_shortcut)


custom_jvp.carries = slice(1, None)
custom_jvp.differentiates(lambda node, t: node.attrs["rule"](node, *node.args[1:], *t[1:]))
custom_jvp.is_erased = True


@Primitive
def cleaned(value: Node, plain: Node) -> Node:
    """`value`, which is `plain` but at singular points, with the tangent of `plain`."""
    return cleaned.node((value, plain), value.shape, value.dtype)


cleaned.carries = slice(1, 2)
cleaned.differentiates(lambda node, tangents: tangents[1])
cleaned.is_erased = True


@Primitive
def respelt(value: Node, original: Node) -> Node:
    """`value`, in which later rewrites can still see how it was first spelt."""
    return respelt.node((value, original), value.shape, value.dtype)


respelt.carries = slice(1)
respelt.differentiates(_unchanged)
respelt.is_erased = True


@Primitive
def remat(x: Node, *, key: Hashable) -> Node:
    """`x`, such that what is computed from it is computed again, and neither shared nor stored."""
    return remat.node((x,), x.shape, x.dtype, key=key)


remat.evaluates(lambda x, key: x)
remat.differentiates(_unchanged)


@Primitive
def tap(x: Node, *, key: Hashable) -> Node:
    """Sends the gradient of `x` through a callback, in the one reverse pass that hooks watch."""
    return tap.node((x,), x.shape, x.dtype, key=key)


tap.differentiates(lambda node, t: tap(t[0], **node.attrs) if current().tapping else t[0])
tap.is_erased = True

# Who answers callbacks during this run: (key, array) -> the array to go on with.
listener: ContextVar[Callable[[Any, Any], Any]] = ContextVar("listener")


@Primitive
def callback(x: Node, *, key: Hashable) -> Node:
    """What the listener makes of `x`. The gradient passes straight through."""
    return callback.node((x,), x.shape, x.dtype, key=key)


callback.is_costly = True
callback.evaluates(lambda x, key: listener.get()(key, x))
callback.differentiates(_unchanged)


@tap.transposes
def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node]:
    # A hook is called once, so it must not be shown a NaN that a more careful run would discard.
    return [callback(ct if current().masking else tested(ct), **node.attrs)]


@Primitive
def after(x: Node, *effects: Node) -> Node:
    """`x`, which needs the effects to have happened."""
    return after.node((x, *effects), x.shape, x.dtype) if effects else x


after.carries = slice(1)
after.evaluates(lambda x, *effects: x)
after.differentiates(_unchanged)


@Primitive
def pick(results: Node, *, index: int, shape: Shape, dtype: str) -> Node:
    """One of the results of a primitive that has several."""
    return pick.node((results,), shape, dtype, index=index, shape=shape, dtype=dtype)


pick.evaluates(lambda results, index, **_: results[index])
pick.differentiates(lambda node, tangents: tangents[0][node.attrs["index"]])
pick.transposes(lambda node, ct, _: [{node.attrs["index"]: ct}])


def results_of(node: Node) -> list[Node]:
    types = enumerate(node.prim.types(node))
    return [pick(node, index=index, shape=shape, dtype=dtype) for index, (shape, dtype) in types]
