"""A native back end whose memory lies between forbidden pages, so that a stray access is a fault.

Each call runs four times. Twice the plan is as usual, with its workers and its one arena. Twice
nothing shares memory: every buffer, output, constant, table and step's scratch area has pages of
its own. Of each two runs, one puts the blocks against the guard before them and one against the
guard after them. Fresh memory reads as NaN, and the four runs must agree in every bit.
"""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from graphad.backends.native import blueprint, driver, executable, jit, memory, pool
from graphad.backends.native.assembly import Assembly
from graphad.backends.native.code import ABSOLUTE
from graphad.backends.native.executable import CALLER, Executable, Frame
from graphad.backends.native.memory import address
from graphad.errors import GraphadError
from graphad.ir.primitives.assertions import NotFinite

EDGES = ("start", "end")
_LEAST_GUARD = 1 << 20  # and at least the block's size, so that no stride leaps over it
_NO_ACCESS = 0
_SCRATCH_WORD = 3  # of a frame


def _protect(pages, access):
    if len(pages):
        start, size = ctypes.c_void_p(address(pages)), ctypes.c_size_t(len(pages))
        assert ctypes.pythonapi.mprotect(start, size, access) == 0


def fenced(size, edge, content=None, *, is_writable=True):
    """Bytes whose start or end touches a forbidden page."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    guard = max(inner, _LEAST_GUARD)
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * guard, mmap.MAP_PRIVATE), "uint8")
    before, pages, after = np.split(whole, [guard, guard + inner])
    pages.fill(0xFF)
    block = whole[guard + (inner - size) * (edge == "end") :][:size]
    if content is not None:
        block[:] = np.frombuffer(content.tobytes(), "uint8")
    _protect(before, _NO_ACCESS)
    _protect(after, _NO_ACCESS)
    if not is_writable:
        _protect(pages, mmap.PROT_READ)
    return block


def fenced_copy(array, edge, *, is_writable=False):
    block = fenced(array.nbytes, edge, array, is_writable=is_writable)
    return block.view(array.dtype).reshape(array.shape)


class _AssemblyApart(Assembly):
    def __init__(self, program, threads, edge):
        self._edge, self._blocks = edge, {}
        super().__init__(program, threads)

    def _place_outputs(self, outputs):
        super()._place_outputs(outputs)
        self.outputs = outputs

    def _place(self, buffer):
        if buffer.kind in ("arena", "output") and buffer not in self._blocks:
            self._blocks[buffer] = fenced(buffer.size * buffer.itemsize, self._edge)
            self._places[buffer] = ABSOLUTE, address(self._blocks[buffer])
        if buffer.kind == "constant" and buffer not in self._blocks:
            self._blocks[buffer] = fenced_copy(super()._place(buffer)[1], self._edge)
            self._places[buffer] = ABSOLUTE, address(self._blocks[buffer])
        return super()._place(buffer)


class Apart(Executable):
    """Goes step by step, to give each only the scratch memory that it asks for."""

    def __init__(self, program, edge):
        self.edge, self._tables = edge, []
        own = _AssemblyApart(program, pool.thread_count(), edge)
        own.blueprint.words = _Fenced(own.blueprint.words, edge)
        with mock.patch.object(blueprint, "address", self._fenced_table):
            super().__init__(program, (own.blueprint, own.blueprint.linked({})))
        self._assembly = own

    def _fenced_table(self, table):
        self._tables.append(table if self._is_steps(table) else fenced_copy(table, self.edge))
        return address(self._tables[-1])

    @staticmethod
    def _is_steps(table):
        return isinstance(table.base, np.ndarray) and table.base.nbytes >= 2 * _LEAST_GUARD

    def __call__(self, inputs):
        rows = self.assembly.rows
        frame = Frame(self.blueprint, self.linked, len(inputs), workers=0)
        frame.point_at(inputs)
        scratch = {size: fenced(size, self.edge) for size in {row.scratch for row in rows}}
        assert max(scratch, default=0) <= pool.SCRATCH_BYTES
        step, number = CALLER(jit.kernel(driver.caller, True)), 0
        while number < len(rows):
            frame._words[_SCRATCH_WORD] = address(scratch[rows[number].scratch])
            following = step(frame.address, number)
            if following < 0:
                self._stopped(frame, number)
            number = number + 1 if following < 0 else following
        return [self._array(ref, frame).copy() for ref in self.assembly.outputs]


class _Fenced:
    """The words of a blueprint, whose copy is the table of steps."""

    def __init__(self, words, edge):
        self.copy = lambda: fenced_copy(words, edge, is_writable=True)


class Together(Executable):
    def __init__(self, program, edge, sized):
        self.edge = edge
        with mock.patch.object(pool, "aligned", self._fenced):
            super().__init__(program, sized)

    def _fenced(self, size, **_):
        return fenced(size, self.edge)

    def __call__(self, inputs):
        with mock.patch.multiple(memory, aligned=self._fenced, borrow=self._fenced):
            return super().__call__(inputs)


class Guarded:
    alarms = 0  # which a careful second run would otherwise hide

    def __init__(self, program, sized=None):
        self._runners = [Apart(program, edge) for edge in EDGES if not sized]
        self._runners += [Together(program, edge, sized) for edge in EDGES]
        self._is_updated = [node in program.updated for node in program.function.params]
        self.linked = self._runners[-1].linked

    def __call__(self, inputs):
        outcomes, failure = [], None
        for runner in self._runners:
            copies = [
                fenced_copy(array, runner.edge, is_writable=is_updated)
                for array, is_updated in zip(inputs, self._is_updated, strict=True)
            ]
            try:
                results = runner(copies)
            except (GraphadError, NotFinite) as error:
                results, failure = [np.array(str(error))], error
            outcomes.append([array.tobytes() for array in (*results, *copies)])
        assert outcomes == outcomes[:1] * len(outcomes), "a result depends on where memory lies"
        if failure:
            Guarded.alarms += isinstance(failure, NotFinite)
            raise failure
        for array, copy, is_updated in zip(inputs, copies, self._is_updated, strict=True):
            if is_updated:
                array[...] = copy
        return results


@contextlib.contextmanager
def guarded():
    """Within it, `backend="native"` means `Guarded`, and the workers wake for the least work."""
    with mock.patch.multiple(executable, Executable=Guarded, _WAKING_CYCLES=0):
        yield
