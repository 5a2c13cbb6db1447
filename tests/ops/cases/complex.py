"""Complex numbers, made from real inputs and taken apart again."""

import numpy as np

from tests.ops.case import BATCH, case, given, ints, positive
from tests.ops.cases.linalg import matrices

Z, W = "(x + 1j * y)", "(u + 1j * v)"


def parts(expression, pytorch=None, **inputs):
    def both(text):
        text = text.format(z=Z, w=W)
        return f"real({text}) + 3 * imag({text})"

    return case(both(expression), pytorch=both(pytorch or expression), **inputs)


def of_one(expression, shape, **options):
    return parts(expression, x=shape, y=shape, **options)


_ONE = ["conj({z})", "exp({z})", "log({z})", "sqrt({z})", "1 / {z}", "{z} ** 3", "{z} ** -2"]
_ONE += ["{z} ** 0.7", "2 ** {z}", "sin({z})", "cos({z})", "tanh({z})", "sinh({z}) * tan({z} / 3)"]

CASES = [
    *(of_one(each, [BATCH, 7]) for each in _ONE),
    *(case(f"{name}{Z}", x=[BATCH, 7], y=[BATCH, 7]) for name in ("abs", "angle")),
    case(f"abs{Z} ** 2", x=given([0.0, 1]), y=given([0.0, 0]), pytorch="x * x + y * y"),
    *(parts(f"{{z}} {sign} {{w}}", x=[BATCH, 5], y=[5], u=[5], v=[BATCH, 1]) for sign in "*/-"),
    parts("{z} ** {w}", x=positive([5]), y=[5], u=[5], v=[5]),
    parts("{z} @ {w}", x=[BATCH, 5], y=[BATCH, 5], u=[5, 2], v=[5, 2]),
    parts("solve({z}, {w})", x=matrices(4), y=[4, 4], u=[4, 2], v=[4, 2]),
    parts("inv({z})", x=matrices(BATCH, 2), y=[2, 2]),
    of_one("expm({z})", [3, 3]),
    of_one("sum({z}, axis=1) * mean({z}, axis=1)", [BATCH, 4]),
    of_one("prod({z}, axis=1)", [BATCH, 5]),
    of_one("cumsum({z}, axis=1)[:, ::2]", [BATCH, 5]),
    parts("{z}[i]", x=[5], y=[5], i=ints([BATCH], 0, 5)),
    # One product, two levels of them, a large prime, and a single number.
    *(of_one("fft({z})", [BATCH, n], edge_batches=(1,)) for n in (12, 96, 131, 1)),
    of_one("ifft({z}, 7, 0, 'ortho')", [5, 2]),
    of_one("fft({z}, 3, -1, 'forward')", [5]),
    *(parts("rfft(x)", x=[2, n]) for n in (8, 9)),
    *(case(f"irfft({Z}, {n})", x=[2, 5], y=[2, 5]) for n in (None, 9, 5, 12)),
    of_one("fft2({z})", [2, 4, 6]),
    of_one("ifft2({z}, [3, 5])", [4, 4]),
    case("fftfreq(6, 0.5) * x", x=[6]),
    case("fftfreq(7, d)", d=given(np.float64(0.25)), pytorch="fftfreq(7) / d"),
]
