"""`Resize`: graphad's `upsample` where it fits, and otherwise a weighted gather for each axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.sizes import Dim, Shape, Size, is_below
from graphad.onnx.reading.context import Context, exactly, fixed, normalized_axes, rule
from graphad.onnx.reading.limits import MOST_ITEMS
from graphad.onnx.reading.symbolic import ratio_of
from graphad.onnx.reading.values import is_float, ops, shape_of

# Of a place that is `top / bottom`.
_ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "round_prefer_floor": lambda top, bottom: -((bottom - 2 * top) // (2 * bottom)),
    "round_prefer_ceil": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
    "floor": lambda top, bottom: top // bottom,
    "ceil": lambda top, bottom: -(-top // bottom),
}
_MAPPINGS = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"


class _Axis(NamedTuple):
    """It goes from `length` to `size` elements, on a scale of `new / old`."""

    length: Dim
    size: Dim
    new: Any
    old: Any

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(each, Size) for each in self)

    @property
    def factor(self) -> int | None:
        """The scale, if it is a whole number that `upsample` can take."""
        times = self.new // self.old
        is_whole = not isinstance(times, Size) and times * self.old == self.new
        return int(times) if is_whole and 1 <= times <= 1000 else None


@rule("Resize")
def _resize(ctx: Context) -> Vertex:
    x = ctx[0]
    mode = ctx.choice("mode", "nearest", "linear", "cubic")
    mapping = ctx.choice("coordinate_transformation_mode", *_MAPPINGS, "asymmetric")
    rounding = ctx.choice("nearest_mode", *_ROUNDINGS)
    ctx.attribute("extrapolation_value")  # only for a mapping that is refused
    options = ctx.attribute("cubic_coeff_a"), ctx.attribute("exclude_outside")
    is_smoothed = ctx.attribute("antialias") and mode != "nearest"
    if mode != "nearest" and not is_float(x):
        raise GraphadError(f"has mode={mode} on integers")
    targets = _targets(ctx, x.shape)
    factors = [targets[axis].factor if axis in targets else 1 for axis in range(len(x.shape))]
    is_centred = mapping in _MAPPINGS[:3]
    is_repeat = rounding.startswith("round") if is_centred else rounding == "floor"
    is_plain = is_repeat and mapping != "align_corners" if mode == "nearest" else is_centred
    if is_plain and all(factors) and mode != "cubic" and factors[:2] == [1, 1] and factors[2:]:
        return ops.upsample(x, factors[2:], "nearest" if mode == "nearest" else "bilinear")
    for index, axis in targets.items():
        if axis.size == axis.length and axis.factor == 1:
            continue
        width = _widening(axis) if is_smoothed else 1
        radius = math.ceil(width * (2 if mode == "cubic" else 1))
        if axis.is_fixed:
            ctx.reader.budget.spend(fixed(axis.size, "its result") * radius // 1000)
        # The same formulas give a table for a fixed axis, and vertices for a dynamic one.
        xp: Any = np if axis.is_fixed else ops
        top, bottom = _places(xp, mapping, axis)
        if mode == "nearest":
            x = ops.take(x, _within(xp, _ROUNDINGS[rounding](top, bottom), axis), index)
            continue
        taps = (top // bottom)[:, None] + np.arange(1 - radius, radius + 1)
        weights = _kernel(xp, abs(taps * bottom - top[:, None]) / bottom / width, mode, options[0])
        if options[1]:
            weights = xp.where((taps >= 0) & (taps < axis.length), weights, 0)
        with np.errstate(all="ignore"):
            weights = weights / xp.sum(weights, axis=1, keepdims=True)
        weights = weights[(..., *[None] * (len(x.shape) - index - 1))]
        x = ops.sum(ops.take(x, _within(xp, taps, axis), index) * weights, index + 1)
    return x


def _targets(ctx: Context, shape: Shape) -> dict[int, _Axis]:
    axes = normalized_axes(ctx.attribute("axes") or range(len(shape)), len(shape))
    policy = ctx.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    lengths = [shape[axis] for axis in axes]
    has_scales = ctx.has(2) and shape_of(ctx.value(2)) != (0,)
    key, given = ("scales", ctx.numbers(2)) if has_scales else ("sizes", ctx.sizes(3))
    pairs = list(zip(lengths, exactly(len(axes), given, f"its {key}"), strict=True))
    if any(not isinstance(each, Size) and not 1e-9 < each < 1e9 for pair in pairs for each in pair):
        raise GraphadError(f"resizes the shape {shape} with the {key} {given}")
    if has_scales:
        found = [_scaled(length, scale) for length, scale in pairs]
    elif policy == "stretch":
        found = [_Axis(length, count, count, length) for length, count in pairs]
    else:
        scales = [fixed(count, policy) / fixed(length, policy) for length, count in pairs]
        scale = (min if policy == "not_larger" else max)(scales, default=1)
        found = [_Axis(n, int(scale * fixed(n, policy) + 0.5), scale, 1) for n in lengths]
    if any(each.is_fixed and not each.factor and is_below(MOST_ITEMS, each.size) for each in found):
        raise GraphadError(f"resizes an axis to more than {MOST_ITEMS:,} elements")
    return dict(zip(axes, found, strict=True))


def _scaled(length: Dim, scale: Any) -> _Axis:
    if isinstance(scale, Size):
        raise GraphadError("has a size for a scale")
    if ratio := ratio_of(scale):
        return _Axis(length, length * ratio.top // ratio.bottom, ratio.top, ratio.bottom)
    # How the product rounds in float32 decides the size, and no formula tells that.
    count = np.float32(scale) * fixed(length, f"a scale of {scale:g}")
    return _Axis(length, math.floor(count), scale, 1)


def _widening(axis: _Axis) -> float:
    """How much wider the filter is for an axis that shrinks."""
    if isinstance(axis.new, Size) or isinstance(axis.old, Size):
        return 1 if axis.factor else fixed(axis.old * axis.new, "antialias")
    if axis.old / axis.new > MOST_ITEMS:
        raise GraphadError(f"shrinks an axis more than {MOST_ITEMS:,} times")
    return float(max(axis.old / axis.new, 1))


def _places(xp: Any, mapping: str, axis: _Axis) -> tuple[Any, Any]:
    """Where in the old axis each new element lies, as a fraction, so that ties are exact."""
    length, count, new, old = axis
    steps = xp.arange(count) * 1.0 if xp is np else xp.arange(count)
    if mapping == "asymmetric":
        return steps * old, new
    if mapping == "align_corners":
        return steps * (length - 1), xp.maximum(count - 1, 1)
    shift = length * new - count * old if mapping.endswith("symmetric") else 0
    top = steps * (2 * old) + (old - new + shift)
    return top * xp.greater(count, 1) if mapping == "pytorch_half_pixel" else top, 2 * new


def _within(xp: Any, places: Any, axis: _Axis) -> Any:
    places = xp.clip(places, 0, axis.length - 1)
    return places.astype("int64") if xp is np else places


def _kernel(xp: Any, d: Any, mode: str, a: float) -> Any:
    """The weight of a neighbour at the distance `d`. The cubic is that of Keys (1981)."""
    if mode == "linear":
        return xp.maximum(1 - d, 0)
    with np.errstate(all="ignore"):
        far = xp.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
        return xp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
