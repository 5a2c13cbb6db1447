"""Native float32 against PyTorch's float64, each element to a bound of its own.

A bound relative to the largest value would hide noise on exact zeros and beside outliers.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional

import graphad as ga


def patch(rng, x):
    kept = np.zeros(x.shape, bool)
    kept[(..., *(slice(start := rng.integers(n), start + 5) for n in x.shape[-2:]))] = True
    return x * kept


def outlier(rng, x):
    x[tuple(map(rng.integers, x.shape))] = -(10 ** rng.uniform(2, 12))
    return x


def no_data(rng, x):
    """In every channel of a pixel."""
    x[(0, slice(None), *map(rng.integers, x.shape[2:]))] = -1e9
    return x


KINDS = {
    "normal": lambda rng, x: x,
    "patch": patch,
    "half zeros": lambda rng, x: np.maximum(x, 0),
    "sparse": lambda rng, x: x * (rng.random(x.shape) < 0.01),
    "outlier": outlier,
    "no data": no_data,
    "offset": lambda rng, x: x + 10 ** rng.uniform(2, 6),
    "huge": lambda rng, x: x * 1e12,
    "tiny": lambda rng, x: x * 1e-12,
    "rows apart": lambda rng, x: x * 10 ** rng.uniform(-6, 6, (x.shape[-2], 1)),
    "all apart": lambda rng, x: x * 10 ** rng.uniform(-6, 6, x.shape),
}
ROWS = np.random.default_rng(0).integers(0, 7, 3000)
# Each is linear in both arguments, so on magnitudes it gives the scale of an element's rounding.
BILINEAR = {
    "winograd": (
        [(4, 64, 16, 16), (64, 64, 3, 3)],
        lambda x, w: ga.conv2d(x, 64, padding=1, bias=False, weight=w),
        lambda x, w: functional.conv2d(x, w, padding=1),
    ),
    "odd winograd": (
        [(3, 50, 20, 19), (45, 50, 5, 3)],
        lambda x, w: ga.conv2d(x, 45, [5, 3], padding=[2, 0], bias=False, weight=w),
        lambda x, w: functional.conv2d(x, w, padding=[2, 0]),
    ),
    "strided": (
        [(2, 8, 15, 15), (9, 8, 3, 3)],
        lambda x, w: ga.conv2d(x, 9, stride=2, bias=False, weight=w),
        lambda x, w: functional.conv2d(x, w, stride=2),
    ),
    "matmul": ([(37, 3000), (3000, 21)], ga.matmul, torch.matmul),
    "sums": ([(3000, 19), (3000, 19)], *[lambda x, w, m=m: m.sum(x * w, 0) for m in (ga, torch)]),
    "gather": ([(7, 19), (3000, 19)], *[lambda x, w: x[ROWS] * w] * 2),
}


def in_float64(function, arrays, cotangent):
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y = function(*tensors)
    y.backward(torch.tensor(cotangent, dtype=torch.float64))
    return [y.detach().numpy(), *(x.grad.numpy() for x in tensors)]


def in_native(function, shapes):
    inputs = [ga.input(f"x{i}", shape) for i, shape in enumerate(shapes)]
    model = ga.Model(ga.Graph([function(*inputs).named("y")], dtype="float32"), backend="native")

    def run(arrays, cotangent):
        y, gradients = model.vjp({f"x{i}": x for i, x in enumerate(arrays)}, cotangent, "x*")
        return [y, *gradients.values()]

    return run, model.graph["y"].shape


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", BILINEAR)
def test_products_err_in_proportion_to_each_elements_own_terms(name, kind):
    shapes, ours, theirs = BILINEAR[name]
    run, shape = in_native(ours, shapes)
    rng = np.random.default_rng(list(KINDS).index(kind))
    # Winograd's method may leave few digits in a rare element that has one tiny term.
    bound = 1e-5 if "winograd" not in name else 1e-2 if kind == "sparse" else 1e-3
    for place in range(3):  # the kind goes to each argument and to the cotangent in turn
        arrays = [rng.normal(size=each) for each in (*shapes, shape)]
        arrays[2] *= rng.random(shape) < 0.5  # as behind a relu
        if arrays[place].ndim > 1:
            arrays[place] = KINDS[kind](rng, arrays[place])
        *arrays, cotangent = (x.astype("float32") for x in arrays)
        scales = in_float64(theirs, map(abs, arrays), abs(cotangent))
        exact = in_float64(theirs, arrays, cotangent)
        for found, expected, scale in zip(run(arrays, cotangent), exact, scales, strict=True):
            shares = abs(found - expected) / (scale + 1e-37)
            assert shares.max() < bound, place
            assert np.quantile(shares, 0.99) < 1e-4, place


def test_relu_lets_no_rounding_through():
    x = np.zeros((8, 64, 32, 32), "float32")
    x[:, :, 10:15, 10:15] = np.random.default_rng(0).normal(size=(8, 64, 5, 5))
    image = ga.input("x", x.shape)
    graph = ga.Graph(loss=ga.sum(ga.relu(ga.conv2d(image, 64, padding=1, bias=False, name="y"))))
    model = ga.Model(graph, backend="native")
    weight = torch.tensor(model.params["y.weight"], dtype=torch.float64)
    _, exact = in_float64(lambda x: functional.conv2d(x, weight, padding=1).relu().sum(), [x], 1)
    found = model.value_and_grad({"x": x}, "x")[1]["x"]
    np.testing.assert_allclose(found, exact, 0, 1e-5)
    np.testing.assert_array_equal(found == 0, exact == 0)


def slope_of_sigmoid(x):
    return torch.sigmoid(x) * torch.sigmoid(-x)


# The function and its slope, each spelt so that float64 keeps the tails.
POINTWISE = {
    "sigmoid": (torch.sigmoid, slope_of_sigmoid),
    "tanh": (torch.tanh, lambda x: 4 * slope_of_sigmoid(2 * x)),
    "softplus": (lambda x: torch.logaddexp(x, 0 * x), torch.sigmoid),
    "log_sigmoid": (functional.logsigmoid, lambda x: torch.sigmoid(-x)),
    "softsign": (functional.softsign, lambda x: (1 + x.abs()) ** -2),
    "elu": (lambda x: torch.where(x > 0, x, x.expm1()), lambda x: x.clamp(max=0).exp()),
    "erf": (torch.erf, lambda x: 2 / np.pi**0.5 * torch.exp(-x * x)),
    "ndtr": (lambda x: torch.erfc(-x / 2**0.5) / 2, lambda x: (-x * x / 2).exp() / 2.5066282746),
    "arctan": (torch.atan, lambda x: 1 / (1 + x * x)),
    "arcsinh": (torch.asinh, lambda x: (1 + x * x) ** -0.5),
}


@pytest.mark.parametrize("name", POINTWISE)
def test_activations_are_right_relative_to_each_value(name):
    rng, shape = np.random.default_rng(0), (20, 37)
    run, _ = in_native(getattr(ga, name), [shape])
    for kind in (*KINDS.values(), lambda rng, x: 10 * x):
        x = kind(rng, rng.normal(size=shape)).astype("float32")
        for found, exact in zip(run([x], np.ones(shape)), POINTWISE[name], strict=True):
            np.testing.assert_allclose(found, exact(torch.tensor(x).double()), 2e-5, 1e-36)


@pytest.mark.parametrize("kind", KINDS)
def test_norms_and_softmax_are_right_in_each_row(kind):
    rng, shape = np.random.default_rng(0), (20, 37)
    x = KINDS[kind](rng, rng.normal(size=shape)).astype("float32")
    for ours, theirs, floor in [
        (ga.layernorm, lambda x: functional.layer_norm(x, [37]), 1e-6),
        (lambda x: ga.rmsnorm(x, 1e-6), lambda x: functional.rms_norm(x, [37], eps=1e-6), 1e-36),
        (ga.softmax, lambda x: x.softmax(1), 1e-36),
        (ga.log_softmax, lambda x: x.log_softmax(1), 1e-15),
        (lambda x: ga.var(x, 1), lambda x: x.var(1, correction=0), 1e-36),
    ]:
        run, result = in_native(ours, [shape])
        expected = theirs(torch.tensor(x).double())
        np.testing.assert_allclose(run([x], np.ones(result))[0], expected, 2e-5, floor)
