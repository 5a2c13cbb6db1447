"""Getting results to where they belong, by computing them there whenever that is safe."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphad.backends.planning import fusion
from graphad.backends.planning.buffers import Buffer, Ref, allocate
from graphad.backends.planning.steps import LoopNest, Step, Store
from graphad.ir.dtypes import DType
from graphad.ir.node import Node
from graphad.ir.sizes import Size, typical

_LEAST_REUSED = 4096  # elements


def copy_of(source: Ref, target: Ref) -> LoopNest:
    nest = LoopNest(None, source.shape)
    nest.stores.append(Store(target, nest.load(source)))
    return nest


def filled(node: Node, target: Ref, value: float | Size) -> LoopNest:
    nest = LoopNest(node, target.shape)
    nest.stores.append(Store(target, nest.number(value, target.buffer.dtype)))
    return nest


def reduction_of(
    nest: LoopNest, value: int, order: Sequence[int], axes: Sequence[int], kind: str, dtype: DType
) -> Ref:
    """Makes a loop nest reduce a value over some axes, into a new array laid out like its loops."""
    kept = [axis for axis in range(len(nest.shape)) if axis not in axes]
    layout = [kept.index(axis) for axis in order if axis in kept]
    result = allocate([nest.shape[axis] for axis in kept], dtype, layout)
    walks = tuple((kept.index(a), 1) if a in kept else None for a in range(len(nest.shape)))
    nest.stores.append(Store(result.viewed(nest.shape, walks, [0] * len(kept)), value, kind))
    return result


def deliver(steps: list[Step], moves: Sequence[tuple[Ref, Ref]]) -> list[Step]:
    """The steps, extended so that each source ends up in its target, all as if at once.

    A target may be something that the steps read, such as a parameter or a loop's carry.
    """
    ends = {target.buffer for _, target in moves}  # a carry may have been added to in place
    made = {buffer for step in steps for buffer in step.writes()} - ends
    staged: list[tuple[Ref, Ref]] = []
    for source, target in moves:
        if source == target or 0 in target.shape:
            continue
        if not (source.buffer in made and source[1:] == target[1:] and _is_whole(source)):
            source, original = allocate(target.shape, target.buffer.dtype), source
            copy = fusion.reordered(copy_of(original, source), range(len(target.shape)))
            if not fusion.join_earlier(copy, steps):
                steps.append(copy)
        made.discard(source.buffer)
        staged.append((source, target))

    steps = _without_dead_stores(steps, {source.buffer for source, _ in staged} | ends)
    first_write: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        last_read.update(dict.fromkeys(step.reads(), index))
        for buffer in step.writes():
            first_write.setdefault(buffer, index)
    last_stop = max((index for index, step in enumerate(steps) if step.may_stop), default=-1)
    for source, target in staged:
        start, read = first_write[source.buffer], last_read.get(target.buffer, -1)
        is_free = read < start or (
            read == start and _overwrites_safely(steps[start], source, target)
        )
        # An input must stay as it was if the plan ends in an error.
        if is_free and (target.buffer.kind != "input" or start > last_stop):
            source.buffer.same_as, source.buffer.is_delivered = target.buffer, True
        else:
            steps.append(fusion.reordered(copy_of(source, target), range(len(target.shape))))
    return steps


def overwrite_dying(steps: Sequence[Step], outer: Sequence[Ref]) -> None:
    """Lets a loop nest store over an array that it is the last to read, which is in the cache.

    If it stores an output, that array lies in the output's memory from the start.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for buffer in (*step.reads(), *step.writes()):
            first.setdefault(buffer, index)
            last[buffer] = index
    last |= {ref.buffer: len(steps) for ref in outer}
    for index, step in enumerate(steps):
        if not isinstance(step, LoopNest) or typical(math.prod(step.shape)) < _LEAST_REUSED:
            continue
        dying = [ref for ref in step.sources() if last[ref.buffer] == index and not _is_lent(ref)]
        for new, _, combine in step.stores:
            is_output = new.buffer.is_delivered and new.buffer.owner.kind == "output"
            is_free = not _is_lent(new) or (is_output and _is_whole(new))
            if (
                combine
                or not is_free
                or first[new.buffer] < index
                or last[new.buffer] == len(steps)
            ):
                continue
            for old in dying:
                is_alike = (old.buffer.dtype, old.buffer.size) == (
                    new.buffer.dtype,
                    new.buffer.size,
                )
                if (
                    is_alike
                    and old.buffer not in step.writes()
                    and _overwrites_safely(step, new, old)
                ):
                    guest, host = (old, new) if is_output else (new, old)
                    guest.buffer.owner.same_as = host.buffer.owner
                    dying.remove(old)
                    break


def _is_lent(ref: Ref) -> bool:
    """Whether it is, or lies in, memory that the steps must fill or leave alone."""
    return not _is_whole(ref) or ref.buffer.is_delivered


def _is_whole(ref: Ref) -> bool:
    return ref.buffer.kind == "arena" and ref.is_whole


def _overwrites_safely(step: Step, source: Ref, target: Ref) -> bool:
    """Whether the step reads each old element only just before it writes the new one."""
    if not isinstance(step, LoopNest):
        return False
    stores = [store for store in step.stores if store.ref.buffer is source.buffer]
    loads = [ref for ref in step.sources() if ref.buffer is target.buffer]
    return all(not s.combine and s.ref[1:] == load[1:] for s in stores for load in loads)


def _without_dead_stores(steps: Sequence[Step], results: set[Buffer]) -> list[Step]:
    """Merging leaves stores that nothing loads. This drops them, and spells out the fills."""
    live = set(results)
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, LoopNest):
            stores = [store for store in step.stores if store.ref.buffer in live]
            if len(stores) < len(step.stores):
                step = fusion.without_stores(step, stores)
            kept += [step] if stores or step.tests else []
            kept += [fill for fill in step.before if not live.isdisjoint(fill.writes())]
        else:
            kept.append(step)
        live.update(step.reads())
    return kept[::-1]
