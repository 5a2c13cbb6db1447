"""`Resize`: graphad's `upsample` where it fits, and otherwise a weighted gather for each axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.ir.sizes import Size
from graphad.onnx.reading.use import MOST_ITEMS, Use, counted, fixed, rule
from graphad.onnx.reading.values import is_float, ops, shape_of

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MAPPINGS = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"


@rule("Resize")
def _resize(use: Use) -> Vertex:
    x = use[0]
    mode = use.choice("mode", "nearest", "linear", "cubic")
    mapping = use.choice("coordinate_transformation_mode", *_MAPPINGS, "asymmetric")
    rounding = use.choice("nearest_mode", *_ROUNDINGS)
    use.attribute("extrapolation_value")  # only for a mapping that is refused
    options = use.attribute("cubic_coeff_a"), use.attribute("exclude_outside")
    is_smoothed = use.attribute("antialias")
    if mode != "nearest" and not is_float(x):
        raise GraphadError(f"has mode={mode} on integers")
    targets = _targets(use, x.shape)
    factors = [targets[axis][1] if axis in targets else 1 for axis in range(len(x.shape))]
    is_centred = mapping in _MAPPINGS[:3]
    is_repeat = rounding.startswith("round") if is_centred else rounding == "floor"
    is_plain = is_repeat and mapping != "align_corners" if mode == "nearest" else is_centred
    is_whole = all(factor == int(factor) and 1 <= factor <= 1000 for factor in factors)
    if is_plain and is_whole and mode != "cubic" and factors[:2] == [1, 1] and factors[2:]:
        kind = "nearest" if mode == "nearest" else "bilinear"
        return ops.upsample(x, [int(factor) for factor in factors[2:]], kind)
    for axis, (size, scale) in targets.items():
        if size == x.shape[axis] and scale == 1:
            continue
        length, count = (fixed(each, "this kind of resizing") for each in (x.shape[axis], size))
        if max(length, count) > MOST_ITEMS:
            raise GraphadError(f"resizes an axis of more than {MOST_ITEMS:,} elements")
        places = _places(mapping, length, count, scale)
        if mode == "nearest":
            x = ops.take(x, _ROUNDINGS[rounding](places).clip(0, length - 1).astype(int), axis)
            continue
        taps, weights = _taps(places, length, mode, min(scale, 1) if is_smoothed else 1, *options)
        weights = weights.reshape(*weights.shape, *[1] * (len(x.shape) - axis - 1))
        x = ops.sum(ops.take(x, taps, axis) * weights, axis + 1)
    return x


def _targets(use: Use, shape: tuple[Any, ...]) -> dict[int, tuple[Any, float]]:
    """The new size and the scale of each axis that is resized."""
    axes = counted(use.attribute("axes") or range(len(shape)), len(shape))
    policy = use.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    lengths = [shape[axis] for axis in axes]
    if use.has(2) and shape_of(use.value(2)) != (0,):
        scales = use.sizes(2)
        sizes = [
            n * int(s) if s == int(s) else math.floor(np.float32(s) * fixed(n, f"a scale of {s}"))
            for n, s in zip(lengths, scales, strict=True)
        ]
    else:
        sizes = use.sizes(3)
        scales = [_ratio(size, n) for size, n in zip(sizes, lengths, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [int(scales[0] * fixed(n, policy) + 0.5) for n in lengths]
    if min(scales) <= 0:
        raise GraphadError(f"has the scales {scales}")
    return dict(zip(axes, zip(sizes, scales, strict=True), strict=True))


def _ratio(size: Any, length: Any) -> float:
    if not isinstance(times := size // length, Size) and times * length == size:
        return float(times)
    return fixed(size, "its result") / fixed(length, "an axis that it resizes")


def _places(mapping: str, length: int, count: int, scale: float) -> Array:
    """Where in the old axis each new element lies."""
    steps = np.arange(count, dtype="float64")
    if mapping == "asymmetric":
        return np.asarray(steps / scale)
    if mapping == "align_corners" or (mapping == "pytorch_half_pixel" and count == 1):
        return np.asarray(steps * (length - 1) / max(count - 1, 1))
    shift = length / 2 * (1 - count / (scale * length)) if mapping.endswith("symmetric") else 0
    places: Array = shift + (steps + 0.5) / scale - 0.5
    return places


def _taps(
    places: Array, length: int, mode: str, scale: float, a: float, excludes_outside: bool
) -> tuple[Array, Array]:
    """The neighbours of each place, and their weights. A `scale` below 1 widens the filter."""
    radius = math.ceil((1 if mode == "linear" else 2) / scale)
    if radius > MOST_ITEMS:
        raise GraphadError(f"has the scale {scale}")
    taps = np.floor(places).astype(int)[:, None] + np.arange(1 - radius, radius + 1)
    d = np.abs(taps - places[:, None]) * scale
    weights = np.maximum(1 - d, 0)
    if mode == "cubic":  # the kernel of Keys (1981)
        far = np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
    if excludes_outside:
        weights = np.where((taps >= 0) & (taps < length), weights, 0)
    return taps.clip(0, length - 1), weights / weights.sum(1, keepdims=True)
