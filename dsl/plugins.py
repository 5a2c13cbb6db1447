"""Which of the user's ops a spec means. It can name an op, but never the code that defines it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphad.dsl.document import Scalar
from graphad.errors import GraphadError, abridge
from graphad.graph.op import Op
from graphad.graph.vertex import CUSTOM_OPS

GROUP = "graphad.plugins"


def custom_ops(names: Sequence[Scalar]) -> dict[str, Op]:
    """The ops that a spec lists under `custom_ops`."""
    for name in (name for name in names if name.text not in CUSTOM_OPS):
        load_installed()
        if name.text not in CUSTOM_OPS:
            raise GraphadError(
                f"the model needs the custom op '{abridge(name.text, 60)}'",
                "Give the file that defines it with --plugin, or in Python import that first.",
                name.location,
            )
    return {name.text: CUSTOM_OPS[name.text] for name in names}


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
