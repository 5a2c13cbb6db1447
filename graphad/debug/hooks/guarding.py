"""A hook that turns a NaN into an error."""

from __future__ import annotations

from graphad.model.hooks import Globs, Hook, MeasuringHook
from graphad.model.measuring import Measure, vetted


def nan_guard(match: Globs = ()) -> Hook:
    """Raises an error that says where it began if a result, a loss or a gradient is not finite.

    The values and gradients of the vertices in `match` must be finite too, even if nothing comes of
    them. In an array, -inf passes as a mask. A training step that raises changes nothing.
    """
    return MeasuringHook(Measure(vetted, is_strict=True), match)
