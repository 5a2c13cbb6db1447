"""The user's Python files, whose faults are bad input whenever they show."""

from __future__ import annotations

import importlib.machinery
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphad.errors import GraphadError, Location

_EXTERNAL = "A ga.op and its rules get vertices. For NumPy and SciPy functions, use ga.external."


@contextmanager
def plugged_in(files: Sequence[str]) -> Iterator[None]:
    try:
        for index, file in enumerate(files):
            _run(file, f"graphad_plugin_{index}")
        yield
    except GraphadError:
        raise
    except Exception as error:
        if (place := _place_in(files, error)) is None:
            raise
        raise _blamed(place.file, error, place) from None


def _run(file: str, name: str) -> None:
    if not Path(file).is_file():
        raise GraphadError(f"there is no plugin '{file}'")
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = file
    try:
        importlib.machinery.SourceFileLoader(name, file).exec_module(module)
    except (SyntaxError, ValueError) as error:  # of compiling, which has no frame in the file
        raise _blamed(file, error, _place_in([file], error)) from None


def _blamed(file: str, error: Exception, place: Location | None) -> GraphadError:
    message = f"the plugin '{file}' raised {type(error).__name__}: {error}"
    is_numpy = isinstance(error, TypeError) and "Vertex" in str(error)
    return GraphadError(message, _EXTERNAL if is_numpy else "", place)


def _place_in(files: Sequence[str], error: Exception) -> Location | None:
    import traceback

    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return Location(own[-1].filename, own[-1].lineno or 0, text=own[-1].line or "") if own else None
