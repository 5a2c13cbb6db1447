"""Ties vertices and errors to their place in a spec."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphad.errors import GraphadError, Location, OpError, abridge
from graphad.graph import scopes

# What an op may raise on arguments that nobody foresaw.
_UNFORESEEN = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


@contextmanager
def located(location: Location, path: str = "") -> Iterator[None]:
    """What is made inside comes from this place, and so does any error without one of its own."""
    try:
        with scopes.at(location, path):
            yield
    except OpError as error:
        raise error.about(f"'{path}'" if path else "this", location) from None
    except GraphadError as error:
        error.location = error.location or location
        raise
    except RecursionError:
        hint = "Split the expression into several vertices, or use repeat."
        raise GraphadError("calls are nested too deeply here", hint, location) from None
    except _UNFORESEEN as error:
        raise GraphadError(f"cannot evaluate this: {abridge(str(error))}", "", location) from error
