"""Launches worked out once, for layers that are alike and for what an edit leaves alone."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from graphad.backends.native import jit, loop_nests
from graphad.backends.native.launch import Launch
from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.steps import LoopNest
from graphad.ir.dtypes import DType
from graphad.ir.sizes import current_guards
from graphad.system.caches import Cache


class _Template(NamedTuple):
    """Each `Ref` has a number in place of its buffer: first the nest's own, and then the extras."""

    launches: list[Launch]
    extras: list[tuple[int, DType]]  # for partial results


_templates: Cache[_Template] = Cache(4096)


def launches(nest: LoopNest, **options: Any) -> list[Launch]:
    """What `loop_nests.launches` gives."""
    numbers: dict[Buffer, int] = {}

    def form(ref: Ref) -> Hashable:
        buffer = ref.buffer
        number = numbers.setdefault(buffer, len(numbers))
        return number, buffer.size, buffer.dtype, buffer.kind, ref.shape, ref.strides, ref.offset

    key = (
        *(form(each.source) if each.op == "load" else each for each in nest.instructions),
        *((form(ref), value, combine) for ref, value, combine in nest.stores),
        (nest.shape, tuple(nest.tests), frozenset(nest.serial_axes)),
        (jit.host(), current_guards(), *options.items()),
    )
    template = _templates.get(key) or _templates.add(
        key, lambda: _template(loop_nests.launches(nest, **options), dict(numbers))
    )
    buffers = [*numbers, *(Buffer(*extra) for extra in template.extras)]
    return [each.moved(nest.node, buffers.__getitem__) for each in template.launches]


def _template(launches: list[Launch], numbers: dict[Buffer, int]) -> _Template:
    own = len(numbers)
    numbered = [
        each.moved(None, lambda x: numbers.setdefault(x, len(numbers))) for each in launches
    ]
    return _Template(numbered, [(each.size, each.dtype) for each in list(numbers)[own:]])
