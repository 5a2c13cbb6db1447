"""From a plan to the table of steps that the driver walks."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphad.backends.native import (
    control,
    depthwise,
    indexing,
    jit,
    products,
    recompute,
    reuse,
    transforms,
)
from graphad.backends.native.blueprint import Blueprint, Patches, inside, placed
from graphad.backends.native.code import ABSOLUTE, ARENA, FIRST_INPUT
from graphad.backends.native.driver import STEP_WORDS
from graphad.backends.native.kernels import KERNELS, Abilities
from graphad.backends.native.launch import CHUNK_CYCLES, Launch
from graphad.backends.native.memory import address
from graphad.backends.planning.arena import lives_in, padded_bytes
from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.planner import plan
from graphad.backends.planning.steps import (
    CallOut,
    Check,
    Depthwise,
    Kernel,
    LoopNest,
    Product,
    Recompute,
    Repeat,
    Step,
    Subplan,
    Transform,
)
from graphad.ir.dtypes import INT64
from graphad.ir.formulas import Later
from graphad.ir.program import Program
from graphad.ir.sizes import current_guards, typical

_OWN_BLOCK_BYTES = 1 << 17  # smaller outputs share a block, which saves allocations
_LAST_CACHE_BYTES = 12 << 20  # that a few cores can count on
_STEP_CYCLES = 50


class Assembly:
    """A program's steps with every argument resolved to a slot and an offset."""

    def __init__(self, program: Program, threads: int) -> None:
        planned = plan(program, Abilities())
        self._threads = threads
        self._is_uncached = _bytes_of(planned.inputs) > _LAST_CACHE_BYTES
        steps = self._launches(planned.steps)
        self._lives = lives_in(steps)
        self._numbers = {buffer: number for number, buffer in enumerate(self._lives)}
        self._places: dict[Buffer, tuple[int, Any]] = dict.fromkeys(self._lives, (ARENA, 0))
        self._places |= {ref.buffer: (FIRST_INPUT + i, 0) for i, ref in enumerate(planned.inputs)}
        self._slot_count = FIRST_INPUT + len(planned.inputs)
        self._place_outputs(planned.outputs)
        self._cycles = 0.0
        self.rows: list[Launch] = []
        self._lay_out(steps, 1)
        self.blueprint = self._encoded()

    def _launches(self, steps: Iterable[Step], grain: int = CHUNK_CYCLES) -> list[Step]:
        found: list[Step] = []
        for step in steps:
            if isinstance(step, LoopNest):
                uncached = self._is_uncached or _bytes_of(step.sources()) > _LAST_CACHE_BYTES
                found += reuse.launches(step, grain=grain, uncached=uncached)
            elif isinstance(step, Repeat):
                # A loop's small arrays stay in one core's cache, unless a shared step moves them.
                body = self._launches(step.body, CHUNK_CYCLES * (1 if step.length == 1 else 2))
                found.append(replace(step, body=body))
            elif isinstance(step, Subplan):
                launch = functools.partial(self._launches, grain=grain)
                found += reuse.expanded(step, launch, (grain, self._threads, self._is_uncached))
            elif isinstance(step, Product):
                found.append(products.launch(step, self._threads))
            elif isinstance(step, Depthwise):
                found.append(depthwise.launch(step))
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
        self._slot_count += 1
        return self._slot_count - 1

    def _place_outputs(self, outputs: Sequence[Ref]) -> None:
        """The small ones are the fields of one record, since NumPy makes those views fastest."""
        self._record_slot = self._new_slot()
        self._large_outputs = []
        formats, offsets = [], [0]
        for index, (buffer, shape, *_) in enumerate(outputs):
            size = padded_bytes(buffer)
            if isinstance(buffer.size, int) and 0 < size < _OWN_BLOCK_BYTES:
                self._places[buffer] = self._record_slot, offsets[-1]
                formats.append((buffer.dtype.dtype, shape))
                offsets.append(offsets[-1] + size)
            else:
                self._places[buffer] = self._new_slot(), 0
                self._large_outputs.append((index, self._slot_count - 1, size, shape, buffer.dtype))
        layout: Any = {"names": list(map(str, range(len(formats)))), "formats": formats}
        self._record = np.dtype(layout | {"offsets": offsets[:-1], "itemsize": offsets[-1]})

    def _place(self, buffer: Buffer) -> tuple[int, Any]:
        """A slot, and an offset or an array. Offsets in the arena come later."""
        if buffer.kind == "constant" and buffer not in self._places:
            with np.errstate(all="ignore"):
                self._places[buffer] = ABSOLUTE, np.array(buffer.content, buffer.dtype, order="C")
        return (ABSOLUTE, 0) if buffer.kind == "index" else self._places[buffer]

    def place(self, ref: Ref) -> tuple[int, int]:
        """The slot and the offset, in a plan without symbols."""
        buffer = ref.buffer.owner
        slot, start = self._place(buffer)
        if slot == ARENA and (placement := self.blueprint.placement):
            start = int(placement.offsets[self._numbers[buffer]])
        start = address(start) if isinstance(start, np.ndarray) else start
        return slot, start + ref.offset * ref.buffer.itemsize

    def _lay_out(self, steps: Iterable[Step], times: int) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step, times)
            elif isinstance(step, Launch):
                self._cycles += times * step.cycles * (step.chunks != 1)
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
        self._lay_out(step.body, times * typical(step.length))
        if step.gate:  # a carry that is false stays so, and ends the loop
            is_item = step.gate.buffer.kind == "cursor"
            self.rows[head + 1].words = [step.gate, len(self.rows) + (not is_item)]
        count = step.count or Ref(Buffer(1, INT64, "constant", 2**62), (), ())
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

    def _encoded(self) -> Blueprint:
        heads: list[Any] = []
        words: list[Any] = []
        in_arena, is_updating, first = [], False, STEP_WORDS * len(self.rows)
        for row in self.rows:
            # A pause, in which Ctrl-C can strike, must never leave an update half made.
            is_updating = is_updating or (row.node is not None and row.node.phase == "update")
            cycles = 0 if is_updating else _STEP_CYCLES + int(row.cycles)
            heads += row.address, 8 * (first + len(words)), row.chunks, cycles
            for word in row.words:
                if not isinstance(word, Ref):
                    words.append(word)
                    continue
                buffer = word.buffer.owner
                (slot, start), offset = self._place(buffer), word.offset * word.buffer.itemsize
                if slot == ARENA:
                    in_arena.append((first + len(words) + 1, self._numbers[buffer]))
                is_array = isinstance(start, np.ndarray)
                words += slot, Later(inside, (start, offset)) if is_array else start + offset
        words[:0] = heads
        values: dict[Any, tuple[int, Any]] = {}
        patches = []
        for place, word in enumerate(words):
            if type(word) is not int:
                is_array = isinstance(word, np.ndarray) or getattr(word, "function", 0) is inside
                key = ("array", id(word)) if is_array else word
                patches.append((place, values.setdefault(key, (len(values), word))[0]))
        kept = tuple(value for _, value in values.values())
        for place, _ in patches:
            words[place] = 0
        sizes = tuple(buffer.size * buffer.itemsize for buffer in self._lives)
        lives, guards = list(self._lives.values()), current_guards()
        return Blueprint(
            np.array(words, "int64"),
            kept,
            _patches(patches),
            _patches(in_arena),
            lives=lives if guards else [],
            buffer_bytes=sizes if guards else (),
            placement=None if guards else placed(lives, sizes),
            guards=(0, *guards.margins) if guards else (),
            large_outputs=tuple(self._large_outputs),
            record=self._record,
            record_slot=self._record_slot,
            slot_count=self._slot_count,
            step_count=len(self.rows),
            scratch=max((row.scratch for row in self.rows), default=0),
            cycles=self._cycles,
        )


def _bytes_of(refs: Iterable[Ref]) -> int:
    return sum(ref.footprint * ref.buffer.itemsize for ref in refs)


def _patches(pairs: Sequence[tuple[int, int]]) -> Patches:
    return Patches(*np.array(pairs, "int64").reshape(-1, 2).T.copy())
