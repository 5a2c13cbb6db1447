"""A figure that is written to a file when it is done."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphad.errors import GraphadError
from graphad.io.atomic import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: Any = {
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


def literal(text: str) -> str:
    """A user's text, which Matplotlib would take for mathematics between dollar signs."""
    return text.replace("$", r"\$")


def format_of(path: str | os.PathLike[str]) -> str:
    """Also a check, before the work, that the plot can be written."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg", ".pdf"):
        raise GraphadError(f"cannot plot to '{path}'", "Use .png, .svg or .pdf.")
    if not Path(path).parent.is_dir():
        raise GraphadError(f"cannot write '{path}': there is no folder '{Path(path).parent}'")
    return suffix[1:]


@contextmanager
def canvas(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Figure]:
    import matplotlib
    from matplotlib.figure import Figure

    format, content = format_of(path), io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), dpi=120, layout="constrained")
        yield figure
        figure.savefig(content, format=format)
    write_atomically(path, content.getvalue())
