"""How long each step of a plan takes, and how fast the processor can multiply and add."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from graphad.backends.native import driver, jit, pool
from graphad.backends.native.code import BYTES, INT, POINTER, SCALARS, Code, Type
from graphad.backends.native.elementary import fuses
from graphad.backends.native.executable import CALLER, Executable, Frame
from graphad.backends.native.launch import Launch
from graphad.backends.planning.buffers import Buffer
from graphad.backends.planning.tiny_loops import survey
from graphad.ir.dtypes import DType
from graphad.ir.node import Array, Origin
from graphad.ir.primitives.loops import scan
from graphad.ir.program import Program

_CHAINS, _ROUNDS = 12, 1 << 20  # of dependent multiply-adds: enough to hide their latency


class Timed(NamedTuple):
    origin: Origin | None
    phase: str
    seconds: float
    flops: float
    bytes: int  # of the arrays that it is the first to touch


class Stepper(Executable):
    """Comes back to Python after each step, to read the clock."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._step = CALLER(jit.kernel(driver.caller, True))
        self._seconds: list[float] = []
        self._runs: list[int] = []

    def _finish(self, frame: Frame, stop: int) -> None:
        clock, number = time.perf_counter, 0
        idle = min(-clock() + 0 * self._step(frame.address, self._end) + clock() for _ in range(20))
        while number < self._end:
            start = clock()
            following = self._step(frame.address, number)
            if following < 0:
                self._stopped(frame, number)
                following = number + 1
            self._seconds[number] += max(clock() - start - idle, 0)
            self._runs[number] += 1
            number = following

    def timed(self, inputs: Sequence[Array], repeats: int) -> list[Timed]:
        """The median time of each step."""
        self._run, samples = lambda *_: -1, []
        for _ in range(repeats + 1):
            self._seconds, self._runs = [0.0] * self._end, [0] * self._end
            self(inputs)
            samples.append(self._seconds)
        seen: set[Buffer] = set()
        steps = []
        for row, runs, *seconds in zip(self.assembly.rows, self._runs, *samples[1:], strict=True):
            new = {ref.buffer.owner for ref in row.sources()} - seen
            seen |= new
            size = sum(
                each.size * each.itemsize for each in new if each.kind in ("arena", "output")
            )
            phase, median = row.node.phase if row.node else "", sorted(seconds)[repeats // 2]
            for origin, share, flops in _shares(row):
                steps.append(
                    Timed(origin, phase, median * share, flops * runs, round(size * share))
                )
        return steps


def _shares(row: Launch) -> list[tuple[Origin | None, float, float]]:
    """Each vertex's share of the time, and its flops. Inside one function, shares are estimated."""
    origin = row.node.origin if row.node else None
    if (part := row.epilogue) and part.node:
        share = part.cycles / row.cycles
        return [(origin, 1 - share, row.flops - part.flops), (part.node.origin, share, part.flops)]
    found = row.node and row.node.prim is scan and row.fallbacks and survey(row.node, fuses)
    if not found or not (total := found.costs.total()):
        return [(origin, 1, row.flops)]
    return [(node.origin, x / total, row.flops * x / total) for node, x in found.costs.items()]


def _multiply_adds(target: jit.Target, dtype: DType) -> str:
    code, scalar = Code(), SCALARS[dtype]
    vector = Type(scalar, target.lanes(BYTES[scalar]))
    with code.function("entry", POINTER, INT) as (memory, rounds):
        starts = [memory.plus(64 * i).load(vector) for i in range(_CHAINS + 1)]
        with code.loop(0, rounds, 1, starts[1:]) as loop:
            loop.state = [starts[0].fma(starts[0], total) for total in loop.state]
        memory.store(functools.reduce(lambda a, b: a + b, loop.state))
    return code.text()


def peak_flops(dtype: DType) -> float:
    """In a second, on all the threads, with every operand in a register."""
    kernel, threads = CALLER(jit.kernel(_multiply_adds, dtype)), pool.thread_count()

    def rate(_: int) -> float:
        memory, best = ctypes.create_string_buffer(64 * (_CHAINS + 1)), 0.0
        for _ in range(8):
            start = time.perf_counter()
            kernel(ctypes.addressof(memory), _ROUNDS)
            best = max(best, 1 / (time.perf_counter() - start))
        return best * 2 * _CHAINS * _ROUNDS * jit.host().lanes(BYTES[SCALARS[dtype]])

    with ThreadPoolExecutor(threads) as executor:
        return sum(executor.map(rate, range(threads)))
