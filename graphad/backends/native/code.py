"""A small writer of LLVM text, with typed values that support Python's operators."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphad.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType

SCALARS = {BOOL: "i1", INT64: "i64", FLOAT32: "float", FLOAT64: "double"}
BYTES = {"i1": 1, "i8": 1, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}


class Type(NamedTuple):
    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def itemsize(self) -> int:
        return BYTES[self.scalar]

    @property
    def suffix(self) -> str:
        """As in the names of intrinsics."""
        scalar = {"float": "f32", "double": "f64"}.get(self.scalar, self.scalar)
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def of(self, scalar: str) -> Type:
        return Type(scalar, self.lanes)


INT, POINTER, VOID = Type("i64"), Type("ptr"), Type("void")
Operand: TypeAlias = "Value | float"


def _binary(integer: str, real: str = "", *, swapped: bool = False) -> Callable[..., Value]:
    def apply(self: Value, other: Operand) -> Value:
        a, b = self, self.code.like(other, self.type)
        op = real if self.type.is_float else integer
        type = self.type.of("i1") if "cmp" in op else self.type
        return self.code.emit(type, f"{op} {b}, {a.name}" if swapped else f"{op} {a}, {b.name}")

    return apply


class Value:
    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _binary("", "fdiv"), _binary("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _binary("sdiv"), _binary("srem", "frem")  # both round towards zero
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__, shifted_in_zeros = _binary("shl"), _binary("ashr"), _binary("lshr")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt"), _binary("icmp sle", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt"), _binary("icmp sge", "fcmp oge")
    equals, differs = _binary("icmp eq", "fcmp oeq"), _binary("icmp ne", "fcmp une")

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        type = next((v.type for v in (chosen, otherwise) if isinstance(v, Value)), INT)
        a, b = self.code.like(chosen, type), self.code.like(otherwise, type)
        return self.code.emit(type, f"select {self}, {a}, {b}")

    def at_most(self, bound: Operand) -> Value:
        return (self > bound).select(bound, self)

    def at_least(self, bound: Operand) -> Value:
        return (self < bound).select(bound, self)

    def converted(self, how: str, scalar: str) -> Value:
        type = self.type.of(scalar)
        return self if type == self.type else self.code.emit(type, f"{how} {self} to {type}")

    def intrinsic(self, name: str, *others: Operand) -> Value:
        args = [self, *(self.code.like(other, self.type) for other in others)]
        return self.code.call(self.type, f"llvm.{name}.{self.type.suffix}", *args)

    def fma(self, factor: Operand, term: Operand) -> Value:
        return self.intrinsic("fmuladd", factor, term)

    def splat(self, lanes: int) -> Value:
        return self if lanes == 1 else self.code.vector([self], lanes).shuffled([0] * lanes)

    def lane(self, index: int) -> Value:
        if self.type.lanes == 1:
            return self
        return self.code.emit(Type(self.type.scalar), f"extractelement {self}, i32 {index}")

    def all(self) -> Value:
        if self.type.lanes == 1:
            return self
        return self.code.call(Type("i1"), f"llvm.vector.reduce.and.{self.type.suffix}", self)

    def bits(self) -> Value:
        """Booleans as an integer, with a bit for each lane."""
        word = Type(f"i{self.type.lanes}")
        return self.code.emit(word, f"bitcast {self} to {word}").converted("zext", "i64")

    def shuffled(self, indices: Sequence[int], other: Value | None = None) -> Value:
        if len(indices) == 1:
            return self.lane(indices[0])
        mask = f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"
        second = other or f"{self.type} poison"
        type = Type(self.type.scalar, len(indices))
        return self.code.emit(type, f"shufflevector {self}, {second}, {mask}")

    # On pointers. Offsets count bytes, and booleans are stored as bytes.

    def plus(self, offset: Operand) -> Value:
        if not isinstance(offset, Value) and not offset:
            return self
        return self.code.emit(POINTER, f"getelementptr i8, {self}, {self.code.like(offset, INT)}")

    def load(self, type: Type) -> Value:
        if type.scalar == "i1":
            return self.load(type.of("i8")).differs(0)
        return self.code.emit(type, f"load {type}, {self}, align {BYTES[type.scalar]}")

    def store(self, value: Value) -> None:
        if value.type.scalar == "i1":
            value = value.converted("zext", "i8")
        self.code.line(f"store {value}, {self}, align {BYTES[value.type.scalar]}")

    def prefetch(self, locality: int = 3) -> None:
        """Into the first cache, or with 2 into the second."""
        hints = (self.code.like(each, Type("i32")) for each in (0, locality, 1))  # read, data
        self.code.call(VOID, "llvm.prefetch.p0", self, *hints)

    def load_spaced(self, type: Type, stride: Value | None) -> Value:
        """A vector whose elements lie this far apart, or else side by side."""
        if stride is None or type.lanes == 1:
            return self.load(type)
        one = Type(type.scalar)
        return self.code.vector([self.plus(stride * lane).load(one) for lane in range(type.lanes)])

    def store_spaced(self, value: Value, stride: Value | None) -> None:
        if stride is None or value.type.lanes == 1:
            self.store(value)
            return
        for lane in range(value.type.lanes):
            self.plus(stride * lane).store(value.lane(lane))

    def __getitem__(self, index: Operand) -> Value:
        """A word of a table."""
        return self.plus(index * 8).load(INT)

    def __setitem__(self, index: Operand, word: Operand) -> None:
        self.plus(index * 8).store(self.code.like(word, INT))

    def as_pointer(self) -> Value:
        return self.converted("inttoptr", "ptr")


class Loop:
    """`index` and `state` are this iteration's. Assign the next state; later it is the last."""

    def __init__(self, index: Value, state: Sequence[Value]) -> None:
        self.index, self.state = index, list(state)
        self.goes_on: Value | None = None  # ends the loop early if it is false


class Code:
    """One module. Its function `entry` is the one that is called from outside."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._defined: set[str] = set()
        self._numbers = count()
        self._block = ""

    def text(self) -> str:
        # Without the last attribute, LLVM splits 512-bit vectors on processors that can run them.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        return "\n".join([*self._lines, *self._declarations.values(), attributes, ""])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def like(self, value: Operand, type: Type) -> Value:
        """A Python number as a constant of this type."""
        if isinstance(value, Value):
            return value
        if type.is_float:
            with np.errstate(all="ignore"):
                rounded = float(np.float32(value)) if type.scalar == "float" else float(value)
            spelt = "0x" + struct.pack(">d", rounded).hex()
        else:
            spelt = str(bool(value)).lower() if type.scalar == "i1" else str(int(value))
        return Value(self, type, spelt if type.lanes == 1 else f"splat ({type.scalar} {spelt})")

    def counting(self, lanes: int, scalar: str = "i64") -> Value:
        """The vector 0, 1, 2 ..."""
        items = ", ".join(f"{scalar} {lane}" for lane in range(lanes))
        return Value(self, Type(scalar, lanes), f"<{items}>" if lanes > 1 else "0")

    def vector(self, scalars: Sequence[Value], lanes: int = 0) -> Value:
        type = Type(scalars[0].type.scalar, lanes or len(scalars))
        if type.lanes == 1:
            return scalars[0]
        vector = Value(self, type, "poison")
        for index, scalar in enumerate(scalars):
            vector = self.emit(type, f"insertelement {vector}, {scalar}, i32 {index}")
        return vector

    def call(self, type: Type, function: str | Value, *args: Value) -> Value:
        if isinstance(function, str) and function not in self._defined:
            types = ", ".join(str(arg.type) for arg in args)
            self._declarations[function] = f"declare {type} @{function}({types})"
        callee = f"@{function}" if isinstance(function, str) else function.name
        instruction = f"call {type} {callee}({', '.join(map(str, args))})"
        if type == VOID:
            self.line(instruction)
            return Value(self, VOID, "")
        return self.emit(type, instruction)

    @contextmanager
    def function(self, name: str, *types: Type) -> Iterator[list[Value]]:
        """A function that gives an integer: 0, unless it calls `leave`."""
        params = [Value(self, type, f"%p{index}") for index, type in enumerate(types)]
        self._defined.add(name)
        linkage = "" if name == "entry" else "internal "
        self.line(f"define {linkage}i64 @{name}({', '.join(map(str, params))}) #0 {{")
        self._start(self._label())
        yield params
        self.line("ret i64 0\n}")

    def leave(self, result: Operand) -> None:
        self.line(f"ret {self.like(result, INT)}")
        self._start(self._label())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self._label(), self._label()
        self.line(f"br {condition}, label %{then}, label %{after}")
        self._start(then)
        yield
        self.line(f"br label %{after}")
        self._start(after)

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, state: Sequence[Value] = ()
    ) -> Iterator[Loop]:
        """From `start` while below `stop`. The test is at the bottom, where LLVM likes it."""
        initial = [self.like(start, INT), *state]
        body, after = self._label(), self._label()
        self.line(f"br {initial[0] < stop}, label %{body}, label %{after}")
        before = self._block
        self._start(body)
        place = len(self._lines)
        current = [self.emit(value.type, "") for value in initial]
        loop = Loop(current[0], current[1:])
        yield loop
        following = [current[0] + step, *loop.state]
        goes_on = (following[0] < stop) & loop.goes_on if loop.goes_on else following[0] < stop
        self.line(f"br {goes_on}, label %{body}, label %{after}")
        phis = [
            f"phi {first.type} [{first.name}, %{before}], [{later.name}, %{self._block}]"
            for first, later in zip(initial, following, strict=True)
        ]
        for offset, phi in enumerate(phis):
            self._lines[place + offset] += phi
        self._start(after)
        loop.index, *loop.state = (self.emit(v.type, p) for v, p in zip(initial, phis, strict=True))

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _start(self, label: str) -> None:
        self.line(f"{label}:")
        self._block = label


class Arguments:
    """Reads a step's words in order. An array is two: a slot, and an offset from its address."""

    def __init__(self, words: Value, slots: Value) -> None:
        self.words, self.slots, self._next = words, slots, count()

    def word(self) -> Value:
        return self.words[next(self._next)]

    def several(self, count: int) -> list[Value]:
        return [self.word() for _ in range(count)]

    def address(self) -> Value:
        return self.slots[self.word()] + self.word()

    def array(self) -> Value:
        return self.address().as_pointer()

    def table(self) -> Value:
        return self.word().as_pointer()

    def number(self, scalar: str) -> Value:
        return self.rest().load(Type(scalar))

    def rest(self) -> Value:
        """Where the next word is."""
        return self.words.plus(8 * next(self._next))


class Entry(NamedTuple):
    args: Arguments
    chunk: Value
    scratch: Value


@contextmanager
def step_function(code: Code) -> Iterator[Entry]:
    """The signature of every step. It gives 0 to go on, a step's number to jump, or `CALL_OUT`."""
    with code.function("entry", POINTER, POINTER, INT, POINTER) as (words, slots, chunk, scratch):
        yield Entry(Arguments(words, slots), chunk, scratch)


CALL_OUT = -1
# A frame's slots hold addresses and loop counters. Inputs follow these, and then what a plan adds.
ABSOLUTE, ARENA, ALARM, FAILURE, FIRST_INPUT = range(5)


def alarm_unless_finite(slots: Value, *values: Value) -> None:
    """It tests their sum. Should only that overflow, the masked run finds nothing to report."""
    terms = list(values)
    while len(terms) > 1:
        terms.append(terms.pop(0) + terms.pop(0))
    with slots.code.when(~(terms[0].intrinsic("fabs") < math.inf).all()):
        slots[ALARM] = 1


def as_word(value: Any, dtype: DType) -> int:
    """A number's bytes at the start of a word."""
    with np.errstate(all="ignore"):
        return int(np.frombuffer(np.array(value, dtype).tobytes().ljust(8, b"\0"), "int64")[0])
