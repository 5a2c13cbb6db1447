"""A kernel being written, and the step that launches it.

Every argument is one 64-bit word. A thread reads only from later threads of its block, so tests can
run them one by one, the last first. Each returns at once if the status word is set, so nothing is
updated or indexed after an alarm or a failed check.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from graphad.backends.cuda import elementary
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.steps import Step
from graphad.ir.dtypes import INT64, DType
from graphad.ir.node import Node

ALARM = -1  # as a status; above 0 it is the number of a check that failed
STATUS = Ref(Buffer(1, INT64, "status"), (), ())
BLOCK = 256  # threads


@dataclass(eq=False)
class Call(Step):
    """Work that only joins the stream, and so can be captured."""

    words: Sequence[int | Ref]  # a `Ref` stands for its address

    def sources(self) -> list[Ref]:
        return [word for word in self.words if isinstance(word, Ref)]


@dataclass(eq=False)
class Launch(Call):
    name: str
    source: str
    threads: int


class Code:
    """The body of a kernel, in which `t` is the number of the thread."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._words: list[int | Ref] = [STATUS, threads]  # w0 and w1 in the source
        self._lines: list[str] = []

    def line(self, text: str) -> None:
        self._lines.append(text)

    def let(self, type: str, expression: str) -> str:
        """Declares a variable, and gives its name."""
        name = f"v{len(self._lines)}"
        self.line(f"{type} {name} = {expression};")
        return name

    def word(self, value: int | Ref) -> str:
        self._words.append(value)
        return f"w{len(self._words) - 1}"

    def array(self, ref: Ref) -> str:
        return f"(({TYPES[ref.buffer.dtype]}*){self.word(ref)})"

    def number(self, value: float, dtype: DType) -> str:
        return self.let(TYPES[dtype], elementary.literal(value, dtype))

    def apply(self, op: str, dtype: DType, args: Sequence[str]) -> str:
        return self.let(TYPES[dtype], elementary.apply(op, dtype, args))

    def stop_if(self, condition: str, status: str) -> None:
        self.line(f"if ({condition}) *(word*)w0 = {status};")

    def test(self, value: str) -> None:
        self.stop_if(f"!({value} - {value} == 0)", str(ALARM))

    def launches(self, node: Node | None) -> list[Step]:
        if not self._threads:
            return []
        lines = [
            f"({', '.join(f'word w{i}' for i in range(len(self._words)))}) {{",
            "word t = (word)blockIdx.x * blockDim.x + threadIdx.x;",
            "if (t >= w1 || *(word*)w0) return;",
            *self._lines,
        ]
        text = "\n  ".join(lines) + "\n}"
        name = "k" + hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
        source = f'extern "C" __global__ void __launch_bounds__({BLOCK}) {name}{text}'
        return [Launch(node, self._words, name, source, self._threads)]
