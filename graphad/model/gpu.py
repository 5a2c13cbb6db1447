"""What a query does differently on the GPU, whose back end is imported only once it is used."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphad.backends import Runner
from graphad.graph.arrays import converted as on_host
from graphad.ir.node import Array


def converted(value: Any, dtype: np.dtype[Any], what: str) -> Any:
    from graphad.backends.cuda import arrays

    return arrays.converted(on_host, value, dtype, what)


def adapted(runner: Any, following: int, *, is_on_host: bool) -> Runner:
    """A runner that takes the GPU's arrays, and leaves its first results where the data is."""
    from graphad.backends.cuda import arrays

    if is_on_host:
        return functools.partial(arrays.through_host, runner, following)
    options = {"following": following} if following else {}
    return functools.partial(runner, **options)


def resident(stored: Mapping[Any, Array], keys: Iterable[Any]) -> dict[Any, Any]:
    """The stored arrays among these, as what holds them on the GPU."""
    from graphad.backends.cuda import mirrors

    return {key: mirrors.behind(stored[key]) for key in keys if key in stored}
