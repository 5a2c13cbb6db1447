"""From a plan to the table of steps that the driver walks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphad.backends.native import (
    control,
    indexing,
    jit,
    loop_nests,
    products,
    recompute,
    transforms,
)
from graphad.backends.native.code import ABSOLUTE, ARENA, FIRST_INPUT
from graphad.backends.native.kernels import KERNELS, Abilities
from graphad.backends.native.launch import CHUNK_CYCLES, Launch
from graphad.backends.native.memory import address
from graphad.backends.planning.arena import assign_offsets, padded_bytes
from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.planner import plan
from graphad.backends.planning.steps import (
    CallOut,
    Check,
    Kernel,
    LoopNest,
    Product,
    Recompute,
    Repeat,
    Step,
    Transform,
)
from graphad.ir.dtypes import INT64, DType
from graphad.ir.node import Array
from graphad.ir.program import Program

_OWN_BLOCK_BYTES = 1 << 17  # smaller outputs share a block, which saves allocations
_STEP_CYCLES = 50


class LargeOutput(NamedTuple):
    position: int
    slot: int
    size: int  # in bytes
    shape: tuple[int, ...]
    dtype: DType


class Assembly:
    """A program's steps with every argument resolved to a slot and an offset. Calls share it."""

    def __init__(self, program: Program, threads: int) -> None:
        planned = plan(program, Abilities())
        self._threads = threads
        steps = self._launches(planned.steps)
        offsets, self.arena_bytes = assign_offsets(steps)
        self._places = {buffer: (ARENA, offset) for buffer, offset in offsets.items()}
        self._places |= {ref.buffer: (FIRST_INPUT + i, 0) for i, ref in enumerate(planned.inputs)}
        self.slot_count = FIRST_INPUT + len(planned.inputs)
        self._place_outputs(planned.outputs)

        self.cycles = 0.0  # of work that threads could share
        self.rows: list[Launch] = []
        self._tables: list[Array] = []  # kept alive for their addresses
        self._lay_out(steps, 1)
        self.table = self._encoded()

    def _launches(self, steps: Iterable[Step], grain: int = CHUNK_CYCLES) -> list[Step]:
        found: list[Step] = []
        for step in steps:
            if isinstance(step, LoopNest):
                found += loop_nests.launches(step, grain=grain)
            elif isinstance(step, Repeat):
                # A loop's small arrays stay in one core's cache, unless a shared step moves them.
                body = self._launches(step.body, CHUNK_CYCLES * (2 if step.length > 1 else 1))
                found.append(replace(step, body=body))
            elif isinstance(step, Product):
                found.append(products.launch(step, self._threads))
            elif isinstance(step, Transform):
                found.append(transforms.launch(step, self._threads))
            elif isinstance(step, Recompute):
                found.append(recompute.launch(step, self._threads))
            elif isinstance(step, Check):
                found.append(indexing.check(step))
            elif isinstance(step, CallOut):
                found.append(
                    Launch(
                        step.node,
                        jit.kernel(control.leave),
                        [*step.inputs, *step.outputs],
                        fallbacks=[step],
                    )
                )
            elif isinstance(step, Kernel):
                launched = KERNELS[step.node.prim](step)
                found += launched if isinstance(launched, list) else [launched]
            else:
                found.append(step)
        return found

    def _new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def _place_outputs(self, outputs: Sequence[Ref]) -> None:
        """The small ones are the fields of one record, since NumPy makes those views fastest."""
        self.record_slot = self._new_slot()
        self.large_outputs: list[LargeOutput] = []
        formats, offsets = [], [0]
        for index, (buffer, shape, *_) in enumerate(outputs):
            size = padded_bytes(buffer)
            if 0 < size < _OWN_BLOCK_BYTES:
                self._places[buffer] = self.record_slot, offsets[-1]
                formats.append((buffer.dtype, shape))
                offsets.append(offsets[-1] + size)
            else:
                self._places[buffer] = self._new_slot(), 0
                slot = self._places[buffer][0]
                self.large_outputs.append(LargeOutput(index, slot, size, shape, buffer.dtype))
        layout: Any = {"names": list(map(str, range(len(formats)))), "formats": formats}
        self.record = np.dtype(layout | {"offsets": offsets[:-1], "itemsize": offsets[-1]})

    def place(self, ref: Ref) -> tuple[int, int]:
        buffer: Buffer = ref.buffer.owner
        if buffer.kind == "constant" and buffer not in self._places:
            with np.errstate(all="ignore"):
                self._tables.append(np.array(buffer.content, buffer.dtype, order="C"))
            self._places[buffer] = ABSOLUTE, address(self._tables[-1])
        slot, start = (ABSOLUTE, 0) if buffer.kind == "index" else self._places[buffer]
        return slot, start + ref.offset * buffer.itemsize

    def _lay_out(self, steps: Iterable[Step], times: int) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step, times)
            elif isinstance(step, Launch):
                self.cycles += times * step.cycles * (step.chunks > 1)
                self.rows.append(step)

    def _repeat(self, step: Repeat, times: int) -> None:
        cursors: list[int | Ref] = []
        for item, sequence, _ in step.cursors:
            self._places[item] = self._new_slot(), 0
            stride = sequence.strides[0] * item.itemsize
            cursors += [self._places[item][0], sequence, stride]
        counter, head, iterate = self._new_slot(), len(self.rows), jit.kernel(control.iterate)
        self.rows.append(Launch(step.node, iterate, []))
        if step.gate:
            self.rows.append(Launch(step.node, jit.kernel(control.skip), []))
        self._lay_out(step.body, times * step.length)
        if step.gate:  # a carry that is false stays so, and ends the loop
            is_item = step.gate.buffer.kind == "cursor"
            self.rows[head + 1].words = [step.gate, len(self.rows) + (not is_item)]
        count = step.count or Ref(Buffer(1, INT64, "constant", step.length), (), ())
        rest = [
            count,
            step.length,
            int(step.reverse),
            head + 1,
            len(self.rows) + 1,
            len(step.cursors),
            *cursors,
        ]
        self.rows[head].words = [counter, 0, *rest]
        self.rows.append(Launch(step.node, iterate, [counter, 1, *rest]))

    def _encoded(self) -> Array:
        words: list[int] = []
        starts = []
        for row in self.rows:
            starts.append(len(words))
            for word in row.words:
                if isinstance(word, Ref):
                    words += self.place(word)
                elif isinstance(word, np.ndarray):
                    words.append(address(word))
                else:
                    words.append(word)
        self._tables.append(np.array(words, "int64"))
        base = address(self._tables[-1])
        table, is_updating = [], False
        for row, start in zip(self.rows, starts, strict=True):
            # A pause, in which Ctrl-C can strike, must never leave an update half made.
            is_updating = is_updating or (row.node is not None and row.node.phase == "update")
            cycles = 0 if is_updating else _STEP_CYCLES + int(row.cycles)
            table.append((row.address, base + 8 * start, row.chunks, cycles))
        return np.array(table, "int64")
