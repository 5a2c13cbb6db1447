"""Launches worked out once, for layers that are alike and for what an edit leaves alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from graphad.backends.native import jit, loop_nests
from graphad.backends.native.launch import Launch
from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.steps import Cursor, LoopNest, Repeat, Step, Subplan
from graphad.ir.node import Node
from graphad.ir.sizes import current_guards
from graphad.system.caches import Cache


class _Template(NamedTuple):
    """Each `Ref` has a number in place of its buffer: first the given ones, and then the extras."""

    steps: list[Step]
    extras: list[tuple[Any, ...]]  # the arguments of a `Buffer`


_templates: Cache[_Template] = Cache(4096)


class _Given(dict[Buffer, int]):
    """The buffers of a step, in order of appearance."""

    def form(self, ref: Ref) -> Hashable:
        buffer = ref.buffer
        return self.setdefault(buffer, len(self)), buffer.size, buffer.dtype, buffer.kind, ref[1:]


def launches(nest: LoopNest, **options: Any) -> list[Any]:
    """What `loop_nests.launches` gives."""
    given = _Given()
    key = (
        *[given.form(each.source) if each.op == "load" else each for each in nest.instructions],
        *[(given.form(ref), value, combine) for ref, value, combine in nest.stores],
        (nest.shape, tuple(nest.tests), frozenset(nest.serial_axes), *options.items()),
    )
    return _reused(nest.node, key, given, lambda: (loop_nests.launches(nest, **options), given))


def expanded(
    step: Subplan, launch: Callable[[list[Step]], list[Step]], key: Hashable
) -> list[Step]:
    """What `launch` gives for its steps. The key has all else on which that depends."""
    given, refs = _Given(), [*step.inputs, *step.outputs]
    key = key, step.key, *map(given.form, refs)

    def make() -> tuple[list[Step], dict[Buffer, int]]:
        # Unlike the step's own buffers, these share no memory with others.
        fresh = {each: Buffer(each.size, each.dtype, each.kind) for each in given}
        steps = step.steps_for(*(ref._replace(buffer=fresh[ref.buffer]) for ref in refs))
        return launch(steps), {fresh[each]: number for each, number in given.items()}

    return _reused(step.node, key, given, make)


def _reused(
    node: Node | None,
    key: Hashable,
    given: _Given,
    make: Callable[[], tuple[Sequence[Step], dict[Buffer, int]]],
) -> list[Step]:
    key = key, jit.host(), current_guards()
    template = _templates.get(key) or _templates.add(key, lambda: _template(*make()))
    buffers = [*given, *(Buffer(*extra) for extra in template.extras)]
    return [_moved(each, node, buffers.__getitem__) for each in template.steps]


def _template(steps: Sequence[Step], given: dict[Buffer, int]) -> _Template:
    numbers = dict(given)

    def number(buffer: Buffer) -> int:
        return numbers.setdefault(buffer if buffer in given else buffer.owner, len(numbers))

    numbered = [_moved(each, None, number) for each in steps]
    extras = [(x.size, x.dtype, x.kind, x.content) for x in list(numbers)[len(given) :]]
    return _Template(numbered, extras)


def _moved(step: Any, node: Node | None, place: Callable[[Any], Any]) -> Step:
    """The same launch or loop for another node, with `place(buffer)` for each buffer."""

    def moved(ref: Any) -> Any:
        return ref and Ref(place(ref[0]), *ref[1:])

    if isinstance(step, Repeat):
        cursors = [Cursor(place(item), moved(ref), writes) for item, ref, writes in step.cursors]
        body = [_moved(each, node, place) for each in step.body]
        course = step.length, step.reverse
        return Repeat(node, *course, cursors, body, moved(step.gate), moved(step.count))
    assert not step.fallbacks  # whose arrays would have to move too
    words = [moved(x) if type(x) is Ref else x for x in step.words]
    return Launch(node, step.address, words, step.chunks, step.cycles, step.scratch, step.flops)
