"""Identities that steer differentiation, and the call out to a hook.

Most are erased before a program runs, so they cost nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from graphad.ir.dtypes import DType
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, current, primitive
from graphad.ir.primitives.assertions import tested
from graphad.ir.rules import Family
from graphad.ir.sizes import Shape


@JVP.register(Family.MARK, Family.IDENTITY)
def _unchanged(node: Node, tangents: Sequence[Node]) -> Node:
    return tangents[0]


@primitive(Family.MARK)
def mark(x: Node, *, key: Hashable, for_hook: bool = False) -> Node:
    """Sets a vertex apart from equal values elsewhere, so that it has a gradient of its own."""
    return mark.node((x,), x.shape, x.dtype, key=key, for_hook=for_hook)


@primitive(Family.MARK)
def stop_gradient(x: Node) -> Node:
    return stop_gradient.node((x,), x.shape, x.dtype)


JVP.declines(stop_gradient)


@primitive(Family.MARK)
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
JVP.register(custom_jvp)(lambda node, t: node.attrs["rule"](node, *node.args[1:], *t[1:]))


@primitive(Family.MARK)
def cleaned(value: Node, plain: Node) -> Node:
    """`value`, which is `plain` but at singular points, with the tangent of `plain`."""
    return cleaned.node((value, plain), value.shape, value.dtype)


cleaned.carries = slice(1, 2)
JVP.register(cleaned)(lambda node, tangents: tangents[1])


@primitive(Family.MARK)
def respelt(value: Node, original: Node) -> Node:
    """`value`, in which later rewrites can still see how it was first spelt."""
    return respelt.node((value, original), value.shape, value.dtype)


respelt.carries = slice(1)


@primitive(Family.IDENTITY)
def remat(x: Node, *, key: Hashable) -> Node:
    """`x`, such that what is computed from it is computed again, and neither shared nor stored."""
    return remat.node((x,), x.shape, x.dtype, key=key)


EVALUATE.register(remat)(lambda x, key: x)


@primitive(Family.MARK)
def tap(x: Node, *, key: Hashable) -> Node:
    """Sends the gradient of `x` through a callback, in the one reverse pass that hooks watch."""
    return tap.node((x,), x.shape, x.dtype, key=key)


JVP.register(tap)(lambda node, t: tap(t[0], **node.attrs) if current().tapping else t[0])

# Who answers callbacks during this run: (key, array) -> the array to go on with.
listener: ContextVar[Callable[[Any, Any], Any]] = ContextVar("listener")


@primitive(Family.OPAQUE)
def callback(x: Node, *, key: Hashable) -> Node:
    """What the listener makes of `x`. The gradient passes straight through."""
    return callback.node((x,), x.shape, x.dtype, key=key)


JVP.register(callback)(_unchanged)


class Adapted(NamedTuple):
    """A callback's key, with `adapt(answer, x)` between the listener and the program."""

    key: Hashable
    adapt: Callable[[Callable[[Any], Any], Any], Any]


@EVALUATE.register(callback)
def _(x: Any, *, key: Hashable) -> Any:
    if isinstance(key, Adapted):
        return key.adapt(functools.partial(listener.get(), key.key), x)
    return listener.get()(key, x)


@TRANSPOSE.register(tap)
def _(node: Node, ct: Node, linear: Sequence[bool]) -> list[Node]:
    # A hook is called once, so it must not be shown a NaN that a masked run would discard.
    return [callback(ct if current().masking else tested(ct), **node.attrs)]


@primitive(Family.IDENTITY)
def after(x: Node, *effects: Node) -> Node:
    """`x`, which needs the effects to have happened."""
    return after.node((x, *effects), x.shape, x.dtype) if effects else x


after.carries = slice(1)
EVALUATE.register(after)(lambda x, *effects: x)


@primitive(Family.NONE)
def pick(results: Node, *, index: int, shape: Shape, dtype: DType) -> Node:
    """One of the results of a primitive that has several."""
    return pick.node((results,), shape, dtype, index=index, shape=shape, dtype=dtype)


EVALUATE.register(pick)(lambda results, index, **_: results[index])
JVP.register(pick)(lambda node, tangents: tangents[0][node.attrs["index"]])
TRANSPOSE.register(pick)(lambda node, ct, _: [{node.attrs["index"]: ct}])


def results_of(node: Node) -> list[Node]:
    types = enumerate(node.prim.types(node))
    return [pick(node, index=index, shape=shape, dtype=dtype) for index, (shape, dtype) in types]
