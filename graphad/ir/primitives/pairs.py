"""The primitives that make a complex array from two real ones, and take it apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphad.ir.dtypes import DType
from graphad.ir.leaves import zeros_like
from graphad.ir.node import EVALUATE, JVP, TRANSPOSE, Node, primitive
from graphad.ir.primitives import views
from graphad.ir.rules import Family


@primitive(Family.POINTWISE)
def join(x: Node, y: Node) -> Node:
    """`x + 1j * y`, of real arrays with one shape and dtype."""
    if x.prim is real and y.prim is imag and x.args == y.args:
        return x.args[0]
    return join.node((x, y), x.shape, x.dtype.complex)


@primitive(Family.POINTWISE)
def real(z: Node) -> Node:
    if not z.dtype.is_complex:
        return z
    return z.args[0] if z.prim is join else real.node((z,), z.shape, z.dtype.real)


@primitive(Family.POINTWISE)
def imag(z: Node) -> Node:
    if not z.dtype.is_complex:
        return zeros_like(z)
    return z.args[1] if z.prim is join else imag.node((z,), z.shape, z.dtype.real)


join.keeps_complex = real.keeps_complex = imag.keeps_complex = True
EVALUATE.update({join: lambda x, y: as_complex(np.stack([x, y], -1)), real: np.real, imag: np.imag})
JVP.register(join)(lambda node, t: join(*(each or zeros_like(node.args[0]) for each in t)))
TRANSPOSE.register(join)(lambda node, ct, _: [real(ct), imag(ct)])
real.linear(lambda node, ct: join(ct, zeros_like(ct)))
imag.linear(lambda node, ct: join(zeros_like(ct), ct))


def as_complex(pairs: Any) -> Any:
    return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))[..., 0]


def parts(z: Node) -> tuple[Node, Node]:
    return real(z), imag(z)


def to_pairs(z: Node) -> Node:
    """With a last axis for the two parts, as they lie in memory. A real array stays as it is."""
    return views.stack(parts(z), z.ndim) if z.dtype.is_complex else z


def from_pairs(pairs: Node, dtype: DType) -> Node:
    """Undoes `to_pairs` of an array of this dtype."""
    return (
        join(*(views.select(pairs, pairs.ndim - 1, i) for i in (0, 1)))
        if dtype.is_complex
        else pairs
    )


def as_reals(array: Any) -> Any:
    """What `to_pairs` gives, of a NumPy array."""
    return np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array


def as_ordered(array: Any) -> Any:
    """For statistics: a real array as it is, and the magnitudes of a complex one."""
    return np.abs(array) if np.iscomplexobj(array) else array
