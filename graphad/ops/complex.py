"""Complex numbers and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from graphad.errors import OpError
from graphad.graph.op import elementwise, op, op_with
from graphad.graph.site import site
from graphad.graph.vertex import OPS
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import Data, constant, full, iota
from graphad.ir.node import Node, current
from graphad.ir.primitives import complex as c
from graphad.ir.primitives import pairs, special, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.products import contract
from graphad.ir.sizes import Dim, Size
from graphad.ops.checks import at_least, one_axis, some_axes

Norm = Literal["backward", "ortho", "forward"]
_RADIX, _LARGEST_MATRIX = 32, 128  # lengths that one product transforms


@elementwise
def real(x: Node) -> Node:
    """The real part."""
    return pairs.real(x)


@elementwise
def imag(x: Node) -> Node:
    """The imaginary part."""
    return pairs.imag(x)


@elementwise
def conj(x: Node) -> Node:
    """The complex conjugate."""
    return c.conjugate(x)


@elementwise
def angle(x: Node) -> Node:
    """The angle from the positive real axis, from `-pi` to `pi`."""
    return special.arctan2(*pairs.parts(p.as_float(x))[::-1])


@op_with(is_public=False, broadcasts=True)
def from_parts(x: Node, y: Node) -> Node:
    return pairs.join(*p.together([x, y]))


def _transformed(z: Node) -> Node:
    """Along the last axis, as products with small matrices (Cooley and Tukey)."""
    *rest, n = z.shape
    assert isinstance(n, int)
    first = max((k for k in range(2, _RADIX + 1) if n % k == 0), default=0)
    first = first or next((k for k in range(_RADIX, _LARGEST_MATRIX) if n % k == 0), 0)
    if n <= _RADIX or first == n:
        return contract(
            z, c.phase(-2 * (np.outer(range(n), range(n)) % n) / n, z.dtype), batch=0, inner=1
        )
    if not first:
        return _by_convolution(z, n)
    columns = views.move_axis(views.reshape(z, shape=(*rest, first, n // first)), -2, -1)
    twisted = _transformed(columns) * c.phase(
        -2 * np.outer(range(n // first), range(first)) / n, z.dtype
    )
    rows = _transformed(views.move_axis(twisted, -2, -1))
    return views.reshape(views.move_axis(rows, -2, -1), shape=z.shape)


def _by_convolution(z: Node, n: int) -> Node:
    """For a length without small factors (Bluestein)."""
    size, last = 1 << (2 * n - 2).bit_length(), z.ndim - 1
    angles = np.arange(n) ** 2 % (2 * n) / n
    kernel = np.zeros(size, complex)
    kernel[np.arange(n)] = kernel[-np.arange(n)] = np.exp(1j * math.pi * angles)
    chirp, spectrum = (
        c.phase(-angles, z.dtype),
        constant(data=Data(np.fft.fft(kernel) / size), dtype=z.dtype),
    )
    product = _transformed(_resized(z * chirp, size)) * spectrum
    return views.narrow(c.conjugate(_transformed(c.conjugate(product))), last, 0, n) * chirp


def _resized(z: Node, n: Dim) -> Node:
    return views.pad(z, [*[(0, 0)] * (z.ndim - 1), (0, n - z.shape[-1])])


def _fourier(x: Node, n: Dim | None, axis: int, norm: Norm | None, *, is_inverse: bool) -> Node:
    z = views.move_axis(p.promote([x], FLOAT)[0], one_axis(axis, x.shape), -1)
    n, z = z.shape[-1] if n is None else n, p.cast(z, dtype=z.dtype.complex)
    at_least(1, n=n)
    if isinstance(n, Size) or isinstance(z.shape[-1], Size) or current().float is FLOAT:
        for size in (each for each in (n, z.shape[-1]) if isinstance(each, Size)):
            site().needs_number(size)
        z = full(value=0, shape=(*z.shape[:-1], n), dtype=z.dtype)  # only its type is wanted
    else:
        z = _resized(z, n)
        z = c.conjugate(_transformed(c.conjugate(z))) if is_inverse else _transformed(z)
        z = z * (n**-0.5 if norm == "ortho" else 1 / n if is_inverse != (norm == "forward") else 1)
    return views.move_axis(z, -1, axis)


@op
def fft(x: Node, n: Dim | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The discrete Fourier transform along an axis, which is first cut or padded to `n`."""
    return _fourier(x, n, axis, norm, is_inverse=False)


@op
def ifft(x: Node, n: Dim | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The inverse of `fft`."""
    return _fourier(x, n, axis, norm, is_inverse=True)


@op
def rfft(x: Node, n: Dim | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The `fft` of real numbers, without the negative frequencies."""
    whole, axis = fft(x, n, axis, norm), one_axis(axis, x.shape)
    return views.narrow(whole, axis, 0, whole.shape[axis] // 2 + 1)


@op
def irfft(x: Node, n: Dim | None = None, axis: int = -1, norm: Norm | None = None) -> Node:
    """The inverse of `rfft`. Without `n`, the result has an even length."""
    z = views.move_axis(p.as_float(x), one_axis(axis, x.shape), -1)
    n = 2 * (z.shape[-1] - 1) if n is None else n
    at_least(1, n=n)
    if isinstance(z.shape[-1], int) and isinstance(n, int):
        places = iota(length=n // 2 + 1)  # each stands for its mirror image too, if it has one
        z = _resized(z, n // 2 + 1) * p.where((places > 0) & (2 * places < n), 2, 1)
    return views.move_axis(pairs.real(ifft(z, n, -1, norm)), -1, axis)


def _on_two_axes(
    x: Node, s: Sequence[Dim] | None, axes: Sequence[int], norm: Norm | None, *, is_inverse: bool
) -> Node:
    if s is not None and len(s) != len(axes):
        raise OpError(f"has {len(s)} lengths in s for {len(axes)} axes")
    lengths: Sequence[Dim | None] = s or [None] * len(axes)
    for n, axis in zip(lengths, some_axes(axes, x.shape), strict=True):
        x = _fourier(x, n, axis, norm, is_inverse=is_inverse)
    return x


@op
def fft2(
    x: Node,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm | None = None,
) -> Node:
    """The `fft` along two axes, which are first cut or padded to the lengths `s`."""
    return _on_two_axes(x, s, axes, norm, is_inverse=False)


@op
def ifft2(
    x: Node,
    s: Sequence[Dim] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm | None = None,
) -> Node:
    """The inverse of `fft2`."""
    return _on_two_axes(x, s, axes, norm, is_inverse=True)


@op
def fftfreq(n: Dim, d: Node = 1.0) -> Node:  # type: ignore[assignment]
    """The frequencies of an `fft` of `n` samples that are `d` apart."""
    at_least(1, n=n)
    places = iota(length=n)
    return p.where(2 * places < n, places, places - n) / (p.as_float(n) * d)


# Any other op refuses them, since its formula may hold only for real numbers.
_TAKE_COMPLEX = """
    abs absolute add angle broadcast_to cast concat concatenate conj convolve cos cosh cross cumsum
    diag diagonal diff divide dot einsum ensure ensure_size equal exp expand_dims expm fft fft2
    flatten
    flip full full_like getitem grad identity ifft ifft2 imag interp inv irfft isfinite isnan jvp
    log log10 log2 mae matmul mean moveaxis mse multiply negative norm not_equal ones_like outer pad
    polyval power prod ravel real reciprocal reshape roll scatter scatter_add sin sinh size solve
    split sqrt square squeeze stack stop_gradient subtract sum swapaxes take take_along_axis tan
    tanh tensordot tile trace transpose trapezoid tril triu tuple vjp where zeros_like
"""
for _name in set(_TAKE_COMPLEX.split()):
    OPS[_name].takes_complex = True
