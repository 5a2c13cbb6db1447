"""Identities that stop a run: for a derivative that is not finite, or a condition that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import INT64
from graphad.ir.leaves import full
from graphad.ir.node import EVALUATE, JVP, Node, primitive
from graphad.ir.rules import Family

_NOT_FINITE = ("nan", "inf", "-inf")


class NotFinite(Exception):
    """Ends a run before it has changed anything, so that a masked program can take over."""


@primitive(Family.IDENTITY)
def tested(x: Node) -> Node:
    """`x`, once it is known to be finite."""
    is_known = x.prim is tested or (x.prim is full and x.attrs["spelling"] not in _NOT_FINITE)
    return x if is_known or 0 in x.shape else tested.node((x,), x.shape, x.dtype)


@EVALUATE.register(tested)
def _(x: Any) -> Any:
    if not np.isfinite(x).all():
        raise NotFinite
    return x


@primitive(Family.OPAQUE)
def require(failures: Node, *details: Node, explain: Callable[..., OpError]) -> Node:
    """Raises `explain(*details)` unless the integer `failures` is 0."""
    return require.node((failures, *details), (), INT64, explain=explain)


JVP.declines(require)


@EVALUATE.register(require)
def _(failures: Any, *details: Any, explain: Callable[..., OpError]) -> Any:
    if failures:
        raise explain(*details)
    return failures
