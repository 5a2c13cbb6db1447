"""A hash of all that decides how a program is planned, which is the same in every process."""

from __future__ import annotations

import hashlib
from typing import Any

from graphad.ir.function import Function
from graphad.ir.leaves import Data
from graphad.ir.program import Program

# These only tell nodes apart, word errors, or follow from the other attributes.
_IGNORED = ("key", "explain", "fallback")


def digest(program: Program) -> str:
    """Of a program that calls no Python code of its own."""
    hashed = hashlib.blake2b(
        repr((program.updated_places, program.is_masked)).encode(), digest_size=16
    )
    _add(hashed, program.function)
    return hashed.hexdigest()


def _add(hashed: Any, function: Function) -> None:
    numbers = {node: number for number, node in enumerate((*function.params, *function.nodes))}
    lines: list[Any] = [len(function.params), [numbers[each] for each in function.results]]
    for node in numbers:
        lines += (
            node.prim.name,
            node.shape,
            node.dtype,
            node.phase,
            *map(numbers.get, node.args),
        )
        for key, value in node.attrs.items():
            if isinstance(value, Function) and key not in _IGNORED:
                _add(hashed, value)
            elif isinstance(value, Data):
                hashed.update(value.array.dtype.kind.encode() + value.array.tobytes())
            elif key not in _IGNORED:
                lines += key, value
    hashed.update(repr(lines).encode())
