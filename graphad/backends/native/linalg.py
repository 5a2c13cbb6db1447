"""Linear algebra: straight code for small matrices, and else SciPy's LAPACK, called directly.

A matrix that is singular, indefinite or not finite is left to NumPy, which words the error.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
from collections.abc import Callable, Sequence

from graphad.backends.native import elementary, jit, tiny_loops
from graphad.backends.native.code import (
    CALL_OUT,
    FAILURE,
    INT,
    SCALARS,
    VOID,
    Code,
    Operand,
    Type,
    Value,
    step_function,
)
from graphad.backends.native.launch import Launch, shared_out
from graphad.backends.planning.buffers import allocate
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import FLOAT32, INT64, DType
from graphad.ir.leaves import placeholder
from graphad.ir.node import Node, shape_of, tracing
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import results_of
from graphad.ir.sizes import typical

_MOST_UNROLLED = 4  # rows
_MOST_SHARED = 32  # rows, beyond which LAPACK may start threads of its own
_CALL_CYCLES = 1500
_CELLS = 14  # for the arguments of a routine, which takes each by its address
_I32 = Type("i32")


def launch(step: Kernel) -> Launch:
    node, dtype = step.node, step.inputs[0].buffer.dtype
    *stack, size, _ = step.inputs[0].shape
    count, columns = math.prod(stack), step.inputs[-1].shape[-1]
    if typical(size) <= _MOST_UNROLLED and tiny_loops.is_tiny(each := _one_by_one(node, count)):
        return tiny_loops.launch(step, each)
    kind = node.attrs.get("structure", node.prim.name)
    work = 2 * size * (size + columns) + 70 * size + 1  # enough for any of the routines
    if kind == "svd":
        least = node.attrs["count"]
        work = size * columns + least * (size + columns + 4 * least + 70) + 64 * (size + columns)
    arrays = [*step.inputs, *step.outputs]
    pitches = [math.prod(ref.shape[len(stack) :]) * dtype.itemsize for ref in arrays]
    words = [word for pair in zip(arrays, pitches, strict=True) for word in pair]
    flops = typical(count * size * size * columns)
    cycles = flops / 8 + typical(count) * _CALL_CYCLES
    span, chunks = shared_out(count, cycles * (typical(size) <= _MOST_SHARED))
    cells = _CELLS + 4 * size + 2
    for length, kind_of in (work, dtype), (cells, INT64):
        length = -(-length // 16) * 16  # no two chunks share a cache line
        words += [allocate([chunks * length], kind_of), length * kind_of.itemsize]
    words += [count, span, size, columns, work, _routine(_KINDS[kind][0], dtype)]
    kernel = jit.kernel(_generate, kind, dtype, len(arrays))
    return Launch(node, kernel, words, chunks, cycles, flops=flops, fallbacks=[step])


def _one_by_one(node: Node, count: int) -> Node:
    """A scan over the stack."""
    dtype = node.args[0].dtype
    with tracing(dtype):
        shapes = [shape_of(arg)[-2:] for arg in node.args]
        items = {placeholder(shape, dtype): placeholder((count, *shape), dtype) for shape in shapes}
        one = node.rebuilt(list(items))
        return loop({}, items, results_of(one) if one.is_tuple else [one], count)[0].args[0]


@functools.cache
def _routine(name: str, dtype: DType) -> int:
    module = importlib.import_module(
        f"scipy.linalg.cython_{'blas' if name == 'trsm' else 'lapack'}"
    )
    capsule = module.__pyx_capi__[("s" if dtype is FLOAT32 else "d") + name]
    api, function = ctypes.pythonapi, ctypes.PYFUNCTYPE
    name_of = function(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = function(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    return jit.Address(pointer(capsule, name_of(capsule)), _routine, name, dtype)


def _generate(target: jit.Target, kind: str, dtype: DType, arrays: int) -> str:
    code = Code()
    with step_function(code) as (args, chunk, _):
        stacks = [(args.array(), args.word()) for _ in range(arrays)]
        work, cells = (args.array().plus(chunk * args.word()) for _ in range(2))
        count, span, *sizes, routine = args.several(6)
        lapack = _Lapack(dtype, args.slots, work, cells, routine.as_pointer(), *sizes)
        end = (chunk * span + span).at_most(count)
        with code.loop(chunk * span, end) as each:
            _KINDS[kind][1](lapack, *(start.plus(each.index * pitch) for start, pitch in stacks))
    return code.text()


class _Lapack:
    """One routine on `n` by `n` matrices. It stores them by columns, and graphad by rows."""

    def __init__(
        self,
        dtype: DType,
        slots: Value,
        work: Value,
        cells: Value,
        routine: Value,
        n: Value,
        k: Value,
        room: Value,
    ) -> None:
        self.code, self.type, self.work = work.code, Type(SCALARS[dtype]), work
        self._cells, self._routine, self.n, self.k, self.room = cells, routine, n, k, room
        self._slots = slots
        self.integers = cells.plus(8 * _CELLS)

    def at(self, array: Value, index: Value) -> Value:
        return array.plus(index * self.type.itemsize)

    def call(self, *args: Value | str | float) -> None:
        addresses = []
        for index, arg in enumerate(args):
            if isinstance(arg, str):
                arg = self.code.like(ord(arg), Type("i8"))
            arg = self.code.like(arg, self.type)
            if arg.type.scalar != "ptr":
                cell = self._cells.plus(8 * index)
                cell.store(arg.converted("trunc", "i32") if arg.type == INT else arg)
                arg = cell
            addresses.append(arg)
        self.code.call(VOID, self._routine, *addresses)

    def status(self, *args: Value | str) -> Value:
        """Calls a routine whose last argument tells how it went."""
        self.call(*args, self.code.like(0, INT))
        return self._cells.plus(8 * len(args)).load(_I32)

    def fail_if(self, condition: Value) -> None:
        with self.code.when(condition):
            self._slots[FAILURE] = -1  # the last fallback, told in a way that any thread can
            self.code.leave(CALL_OUT)

    def fill(
        self, target: Value, rows: Value, columns: Value, element: Callable[..., Value]
    ) -> None:
        with self.code.loop(0, rows) as i, self.code.loop(0, columns) as j:
            self.at(target, i.index * columns + j.index).store(element(i.index, j.index))

    def element(self, array: Value, row: Value, column: Operand, width: Value) -> Value:
        return self.at(array, row * width + column).load(self.type)

    def transpose(self, target: Value, source: Value, rows: Value, columns: Value) -> None:
        """Of a source with these rows and columns."""
        self.fill(target, columns, rows, lambda i, j: self.element(source, j, i, columns))

    def finite(self, x: Value) -> Value:
        self.fail_if(~(x.intrinsic("fabs") < math.inf))
        return x

    def determinant(self, factors: Value) -> Sequence[Value]:
        """Its sign and its logarithm, after an LU factorisation."""
        one = self.code.like(1, self.type)
        with self.code.loop(0, self.n, 1, [one, self.code.like(0, self.type)]) as i:
            pivot, (sign, total) = (
                self.finite(self.element(factors, i.index, i.index, self.n)),
                i.state,
            )
            row = self.integers.plus(4 * i.index).load(_I32).converted("sext", "i64")
            sign = sign * (pivot > 0).select(one, (pivot < 0).select(-one, 0))
            total = total + elementary.log(pivot.intrinsic("fabs"))
            i.state = [row.equals(i.index + 1).select(sign, 0 - sign), total]
        return i.state


def _cholesky(m: _Lapack, a: Value, result: Value) -> None:
    n = m.n
    m.fill(result, n, n, lambda i, j: (j <= i).select(m.element(a, i, j, n), 0))
    m.fail_if(m.status("U", n, result, n).differs(0))
    with m.code.loop(0, n) as i:
        m.finite(m.element(result, i.index, i.index, n))


def _triangular(side: str, m: _Lapack, a: Value, b: Value, x: Value) -> None:
    n, k = m.n, m.k
    with m.code.loop(0, n) as i:
        m.fail_if(m.element(a, i.index, i.index, n).equals(0))
    m.fill(x, n, k, lambda i, j: m.element(b, i, j, k))
    m.call("R", side, "N", "N", k, n, 1.0, a, n, x, k)


def _general(m: _Lapack, a: Value, b: Value, x: Value) -> None:
    n, k, columns = m.n, m.k, m.at(m.work, m.n * m.n)
    m.transpose(m.work, a, n, n)
    m.transpose(columns, b, n, k)
    m.fail_if(m.status(n, k, m.work, n, m.integers, columns, n).differs(0))
    m.transpose(x, columns, k, n)


def _slogdet(m: _Lapack, a: Value, *results: Value) -> None:
    m.transpose(m.work, a, m.n, m.n)
    m.status(m.n, m.n, m.work, m.n, m.integers)
    sign, logarithm = m.determinant(m.work)
    values = [sign, logarithm] if len(results) == 2 else [sign * elementary.exp(logarithm)]
    for result, value in zip(results, values, strict=True):
        result.store(value)


def _cofactors(m: _Lapack, a: Value, result: Value) -> None:
    """The determinant times the inverse, which LAPACK leaves transposed."""
    n, one = m.n, m.code.like(1, m.type)
    m.transpose(m.work, a, n, n)
    m.fill(result, n, n, lambda i, j: i.equals(j).select(one, 0))
    m.fail_if(m.status(n, n, m.work, n, m.integers, result, n).differs(0))
    sign, logarithm = m.determinant(m.work)
    m.fail_if(logarithm < (-80 if m.type.scalar == "float" else -700))
    factor = sign * elementary.exp(logarithm)
    m.fill(result, n, n, lambda i, j: m.finite(factor * m.element(result, i, j, n)))


def _eigh(m: _Lapack, a: Value, values: Value, vectors: Value) -> None:
    n, spare = m.n, m.at(m.work, m.n * m.n)
    m.fill(m.work, n, n, lambda i, j: m.finite(m.element(a, j, i, n)))
    rest = spare, m.room - n * n, m.integers, 5 * n + 3
    m.fail_if(m.status("V", "L", n, m.work, n, values, *rest).differs(0))
    m.transpose(vectors, m.work, n, n)


def _svd(m: _Lapack, a: Value, u: Value, values: Value, vh: Value) -> None:
    rows, columns, least = m.n, m.k, m.n.at_most(m.k)
    left = m.at(m.work, rows * columns)
    right = m.at(left, rows * least)
    m.fill(m.work, columns, rows, lambda i, j: m.finite(m.element(a, j, i, columns)))
    rest = (
        m.at(right, least * columns),
        m.room - rows * columns - least * (rows + columns),
        m.integers,
    )
    m.fail_if(
        m.status("S", rows, columns, m.work, rows, values, left, rows, right, least, *rest).differs(
            0
        )
    )
    m.transpose(u, left, least, rows)
    m.transpose(vh, right, columns, least)


# By primitive, or for `solve` by the matrix's structure: the routine, and the code around it.
_KINDS: dict[str, tuple[str, Callable[..., None]]] = {
    "cholesky": ("potrf", _cholesky),
    "lower": ("trsm", functools.partial(_triangular, "U")),
    "upper": ("trsm", functools.partial(_triangular, "L")),
    "general": ("gesv", _general),
    "det": ("getrf", _slogdet),
    "slogdet": ("getrf", _slogdet),
    "cofactors": ("gesv", _cofactors),
    "eigh": ("syevd", _eigh),
    "svd": ("gesdd", _svd),
}
