"""Which of the user's ops a spec means. It can name an op, but never the code that defines it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from graphad.dsl.document import Scalar
from graphad.errors import GraphadError, abridge
from graphad.graph.op import Op
from graphad.graph.vertex import CUSTOM_OPS

GROUP = "graphad.plugins"
_meant: ContextVar[Collection[str]] = ContextVar("meant")


def custom_op(name: str) -> Op | None:
    return CUSTOM_OPS.get(name) if name in _meant.get(CUSTOM_OPS) else None


@contextmanager
def only(names: Sequence[Scalar] | None) -> Iterator[None]:
    """Inside, these ops are the user's and no others are. With None, all that are defined are."""
    for name in (name for name in names or () if name.text not in CUSTOM_OPS):
        load_installed()
        if name.text not in CUSTOM_OPS:
            raise GraphadError(
                f"the model needs the custom op '{abridge(name.text, 60)}'",
                "Give the file that defines it with --plugin, or in Python import that first.",
                name.location,
            )
    token = _meant.set(CUSTOM_OPS if names is None else {name.text for name in names})
    try:
        yield
    finally:
        _meant.reset(token)


@functools.cache
def load_installed() -> None:
    """Imports each entry point. It is slow, so it waits until a spec names an unknown op."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=GROUP):
        try:
            entry.load()
        except Exception as error:
            raise GraphadError(
                f"the plugin '{entry.name}' ({entry.value}) raised {type(error).__name__}: {error}",
                "Repair or uninstall the package that provides it.",
            ) from error
