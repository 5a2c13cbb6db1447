"""Ties vertices and errors to their place in a spec."""

from __future__ import annotations

from graphad.errors import GraphadError, Location, OpError, abridge
from graphad.graph import scopes

# What an op may raise on arguments that nobody foresaw.
_UNFORESEEN = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class located:
    """What is made inside comes from this place, and so does any error without one of its own."""

    __slots__ = ("_location", "_path", "_position")

    def __init__(self, location: Location, path: str = "") -> None:
        self._location, self._path = location, path
        self._position = scopes.at(location, path)

    def __enter__(self) -> None:
        self._position.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._position.__exit__(None, None, None)
        if error is None:
            return
        if isinstance(error, OpError):
            raise error.about(f"'{self._path}'" if self._path else "this", self._location) from None
        if isinstance(error, GraphadError):
            error.location = error.location or self._location
        elif isinstance(error, RecursionError):
            hint = "Split the expression into several vertices, or use repeat."
            raise GraphadError("calls are nested too deeply here", hint, self._location) from None
        elif isinstance(error, _UNFORESEEN):
            message = f"cannot evaluate this: {abridge(str(error))}"
            raise GraphadError(message, location=self._location) from error
