"""Arrays from users, cast to the dtype of a vertex."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array


def converted(value: Any, dtype: np.dtype[Any], what: str) -> Array:
    """`value` as an aligned C-ordered array of `dtype`, unless that would change its meaning."""
    if value is None:
        raise GraphadError(f"{what} is None, not an array of numbers")
    try:
        array = np.asarray(_detached(value))
        if array.dtype.kind == "O":
            array = array.astype("float64")
    except (TypeError, ValueError, RuntimeError, GraphadError) as error:
        raise GraphadError(f"{what} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" + dtype.kind:
        raise GraphadError(f"{what} must hold real numbers, but its dtype is {array.dtype}")
    if np.ma.is_masked(value):
        raise GraphadError(f"{what} has masked elements", "Choose their values with filled().")
    with np.errstate(all="ignore"):
        result = np.require(array, dtype, ["C", "A", "E"])
        if dtype.kind not in "fc" and array.dtype != dtype and (changed := result != array).any():
            place = np.unravel_index(np.argmax(changed), array.shape)
            row = f" in row {place[0]}" if place else ""
            noun = "whole numbers" if dtype.kind == "i" else "booleans"
            raise GraphadError(f"{what} takes {noun}, but has {array[place]}{row}")
    return result


def _detached(value: Any) -> Any:
    """NumPy takes none of PyTorch's tensors that need a gradient or are in bfloat16."""
    if not hasattr(type(value), "detach"):
        return value
    return value.detach().float() if "bfloat16" in str(value.dtype) else value.detach()
