"""On a vertex, `==` is identity. This catches a user who takes its answer for a mask."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from types import CodeType

from graphad.errors import is_ours, outside, warn

# The function and the line at which the user's code last compared two vertices, and the answer.
_compared: ContextVar[tuple[CodeType, int, bool] | None] = ContextVar("compared", default=None)


class Misread:
    """What `vertex == 0` and `vertex != 0` give: an answer about identity, which no op takes."""

    def __init__(self, truth: bool) -> None:
        self._truth = truth

    def __bool__(self) -> bool:
        return self._truth

    def __repr__(self) -> str:
        return repr(self._truth)


def noted(answer: bool) -> bool:
    """For `__eq__` between vertices, a fair question that must get a plain bool."""
    frame = sys._getframe(2)
    if not is_ours(frame):
        _compared.set((frame.f_code, frame.f_lineno, answer))
    return answer


def doubt_operand(value: bool) -> None:
    """Warns if the function that gives this to an op may have had it from `==` or `!=`."""
    if compared := _compared.get():
        code, line, answer = compared
        if value is answer and outside()[0].f_code is code:
            _compared.set(None)
            warn(
                f"an op is given the constant {value}, which line {line} got from comparing "
                "two vertices. In Python, == and != compare their identity.\n"
                "To compare elements, write ga.equal(x, y) or ga.not_equal(x, y). "
                f"If you mean the constant, write np.{value}_."
            )
