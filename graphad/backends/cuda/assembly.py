"""From a plan to steps for the stream, with every array at an offset from a slot's address."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from graphad.backends.cuda import indexing, loop_nests, products
from graphad.backends.cuda.kernels import KERNELS, Abilities
from graphad.backends.cuda.launch import STATUS, Call, Launch
from graphad.backends.planning.arena import assign_offsets, padded_bytes
from graphad.backends.planning.buffers import Buffer, Ref, allocate
from graphad.backends.planning.planner import plan
from graphad.backends.planning.steps import CallOut, Check, Kernel, LoopNest, Product, Repeat, Step
from graphad.ir.program import Program

# Slots: the arena; the constants; the status word and then the outputs; and each input.
ARENA, FIXED, RESULTS, FIRST_INPUT = range(4)
_Kernel = TypeVar("_Kernel", bound=Kernel)
_MOST_CAPTURED = 20_000  # launches in one graph, into which loops are unrolled


@dataclass(eq=False)
class Stretch(Step):
    """Steps that never wait for the device, and so can be one CUDA graph."""

    steps: list[Step]


class Assembly:
    """What calls of one program share. It needs no GPU."""

    def __init__(self, program: Program) -> None:
        steps, self.inputs, self.outputs = plan(program, Abilities())
        self.checks: list[Check] = []  # a status is a place in this list, counted from 1
        steps = self._lowered(steps)
        offsets, self.arena_bytes = assign_offsets(steps)
        self._places = {buffer: (ARENA, offset) for buffer, offset in offsets.items()}
        self._places |= {ref.buffer: (FIRST_INPUT + i, 0) for i, ref in enumerate(self.inputs)}
        # The last outputs are those that the host always reads, so they follow the status word.
        self.result_bytes = self._pack(RESULTS, [r.buffer for r in (STATUS, *self.outputs[::-1])])

        flat = list(_flattened(steps))
        items = [each.item for step in flat if isinstance(step, Repeat) for each in step.cursors]
        first = FIRST_INPUT + len(self.inputs)
        self._places |= {item: (slot, 0) for slot, item in enumerate(items, first)}
        self.slot_count = first + len(items)

        used = dict.fromkeys(
            ref.buffer.owner for step in (*flat, *self.checks) for ref in step.sources()
        )
        fixed = [buffer for buffer in used if buffer.kind in ("constant", "evidence")]
        self.fixed = np.zeros(self._pack(FIXED, fixed), "uint8")
        for buffer in (buffer for buffer in fixed if buffer.kind == "constant"):
            place = np.ndarray(buffer.size, buffer.dtype, self.fixed, self._places[buffer][1])
            with np.errstate(all="ignore"):
                place[...] = np.ravel(buffer.content)
        self.kernels = {step.name: step.source for step in flat if isinstance(step, Launch)}
        self.multiplies = any(isinstance(step, products.Multiply) for step in flat)
        self.steps = _stretched(steps)

    def _pack(self, slot: int, buffers: Iterable[Buffer]) -> int:
        end = 0
        for buffer in buffers:
            self._places[buffer] = slot, end
            end += padded_bytes(buffer)
        return end

    def place(self, ref: Ref) -> tuple[int, int]:
        """A slot, and bytes from its address."""
        slot, start = self._places[ref.buffer.owner]
        return slot, start + ref.offset * ref.buffer.itemsize

    def _lowered(self, steps: Iterable[Step]) -> list[Step]:
        found: list[Step] = []
        for step in steps:
            if isinstance(step, LoopNest):
                found += loop_nests.launches(step)
            elif isinstance(step, Repeat):
                found.append(replace(step, body=self._lowered(step.body)))
            elif isinstance(step, Product):
                found += products.launches(step)
            elif isinstance(step, Check):
                # The host words the error later, when cuBLAS may have overwritten the arena.
                lasts = [ref.buffer.owner.kind in ("input", "constant") for ref in step.inputs]
                self.checks.append(_with_copies(step, lasts, "evidence", found))
                found += indexing.check(step, len(self.checks))
            elif isinstance(step, CallOut):
                is_dense = [ref.is_contiguous for ref in step.inputs]
                found.append(_with_copies(step, is_dense, "arena", found))
            else:
                assert isinstance(step, Kernel)
                found += KERNELS[step.node.prim](step)
        return found


def _with_copies(step: _Kernel, stays: Sequence[bool], kind: str, steps: list[Step]) -> _Kernel:
    """The step on dense copies of some inputs. What makes the copies is added to `steps`."""
    inputs = list(step.inputs)
    for index, ref in enumerate(inputs):
        if not stays[index]:
            inputs[index] = allocate(ref.shape, ref.buffer.dtype, kind=kind)
            steps += loop_nests.copying(ref, inputs[index])
    return replace(step, inputs=inputs)


def _flattened(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies:
            yield from _flattened(body)


def _launch_count(step: Step) -> float:
    """Infinite for a step in which the host must look at the data."""
    if isinstance(step, Repeat) and not (step.gate or step.count):
        return step.length and step.length * sum(map(_launch_count, step.body))
    return 1 if isinstance(step, Call) else float("inf")


def _stretched(steps: Iterable[Step]) -> list[Step]:
    found: list[Step] = []
    for is_short, group in itertools.groupby(steps, lambda s: _launch_count(s) <= _MOST_CAPTURED):
        if is_short:
            found.append(Stretch(None, list(group)))
        else:
            found += [
                replace(step, body=_stretched(step.body)) if isinstance(step, Repeat) else step
                for step in group
            ]
    return found
