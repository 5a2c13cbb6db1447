"""Primitives without a kernel, for which CuPy has functions of its own. These allocate and wait."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphad.backends.cuda.device import INSTALL, gist
from graphad.errors import GraphadError
from graphad.ir.node import Node
from graphad.ir.rules import Family


def _cofactors(cupy: Any, a: Any) -> Any:
    u, sizes, vt = cupy.linalg.svd(a)
    diagonal = cupy.eye(a.shape[-1], dtype="bool")
    others = cupy.prod(cupy.where(diagonal, 1, sizes[..., None, :]), axis=-1)
    signs = cupy.sign(cupy.linalg.det(u) * cupy.linalg.det(vt))
    return cupy.matmul(u * (others * signs[..., None])[..., None, :], vt)


def _wide(x: Any) -> Any:
    return "float64" if x.dtype.kind == "f" else x.dtype


def _polygamma(cupy: Any, n: Any, x: Any) -> Any:
    return importlib.import_module("cupyx.scipy.special").polygamma(n, x)


# (cupy, *arrays, **attributes) -> the result or results
RULES: dict[str, Callable[..., Any]] = {
    "cumsum": lambda cupy, x, axis: cupy.cumsum(x, axis=axis, dtype=_wide(x)),
    "cumprod": lambda cupy, x, axis: cupy.cumprod(x, axis=axis, dtype=_wide(x)),
    "argsort": lambda cupy, x, axis: cupy.argsort(x, axis=axis, kind="stable"),
    "polygamma": _polygamma,
    "solve": lambda cupy, a, b, **_: cupy.linalg.solve(a, b),
    "cholesky": lambda cupy, a: cupy.linalg.cholesky(a),
    "det": lambda cupy, a: cupy.linalg.det(a),
    "slogdet": lambda cupy, a: cupy.linalg.slogdet(a),
    "eigh": lambda cupy, a: cupy.linalg.eigh(a),
    "svd": lambda cupy, a, count: cupy.linalg.svd(a, full_matrices=False),
    "cofactors": _cofactors,
}


def evaluated(cupy: Any, node: Node, arrays: Sequence[Any]) -> list[Any] | None:
    """The results, or None for matrices that are singular, indefinite or not finite.

    cuSOLVER leaves those undefined, so the NumPy rule must word the error or place the NaNs.
    """

    def is_sound(found: Sequence[Any]) -> bool:
        checks = (cupy.all(cupy.isfinite(each)).item() for each in found)
        return node.prim.family is not Family.MATRIX or all(checks)

    try:
        if not is_sound(arrays):
            return None
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            result = RULES[node.prim.name](cupy, *arrays, **node.attrs)
    except np.linalg.LinAlgError:
        return None
    except ImportError as error:
        message = f"CuPy lacks a library for {node.prim.name}: {gist(error)}"
        raise GraphadError(message, INSTALL) from None
    results = list(result) if node.is_tuple else [result]
    return results if is_sound(results) else None
