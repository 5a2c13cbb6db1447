"""Ordinary inputs on which plain arithmetic loses every digit."""

import math

import numpy as np
import pytest
import scipy.special
import torch

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def model_of(expression, backend, dtype="float32", blocks="", **data):
    """With `y` as the expression and its sum as the loss; and the data."""
    arrays = {name: np.asarray(x) for name, x in data.items()}
    kinds = {name: "int" if name in "ij" else "float" for name in arrays}
    inputs = [f"{k}: {{shape: {list(x.shape)}, dtype: {kinds[k]}}}" for k, x in arrays.items()]
    lines = [f"dtype: {dtype}", f"inputs: {{{', '.join(inputs)}}}", f"blocks: {{{blocks}}}"]
    lines += ["vertices:", f"  y: '{expression}'", "  total: sum(y * 1.0)", "loss: total"]
    return ga.loads("\n".join(lines), backend=backend), arrays


def value(*args, **data):
    model, arrays = model_of(*args, **data)
    return model.run(arrays, "y")["y"]


def gradient(*args, **data):
    model, arrays = model_of(*args, **data)
    return model.value_and_grad(arrays, "x")[1]["x"]


@backends
@pytest.mark.parametrize("shape", [(3,), (5000, 11)])
def test_many_equal_indices_add_up(shape, backend):
    count = 2_000_000 // math.prod(shape[1:])
    found = gradient("0.1 * x[i]", backend, x=np.ones(shape), i=np.r_[np.ones(count, int), 2, 0, 2])
    expected = np.zeros(shape)
    expected.T[..., :3] = 0.1, 0.1 * count, 0.2
    np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize("backend", ["native"])
def test_a_long_loop_adds_up_the_gradient_of_its_parameter(backend):
    loop, step = "scan(f, 0.0, times=2000000, a=x)", "'f(c, a)': 0.1 * a"
    assert gradient(loop, backend, blocks=step, x=1) == pytest.approx(200_000, 1e-6)


@backends
@dtypes
@pytest.mark.parametrize(
    ("rate", "term", "start"),
    [
        (0.9, 1e-6, 0),
        (0.9, 1e-6, 1),
        (-0.9, 1e-20, 0),
        (0.9, 1e20, 0),
        (0.995, 1e-3, 0),
        (0.999, 1e-3, 0.999),
        ([0.1, 0.99], [1e3, 1e-9], [0, 0]),
    ],
)
def test_a_fixed_point_suits_its_scale_and_rate(rate, term, start, dtype, backend):
    expression = "fixed_point(f, start, max_steps=30000, rate=rate, x=x)"
    given = {"blocks": "'f(z, rate, x)': rate * z + x", "rate": rate, "x": term, "start": start}
    gain = 1 / (1 - np.asarray(rate, dtype).astype(float))
    bound = 2e-6 if dtype == "float32" else 2e-12
    bound += np.finfo(dtype).eps * gain.max()  # below which a step rounds to nothing
    np.testing.assert_allclose(value(expression, backend, dtype, **given), gain * term, bound)
    np.testing.assert_allclose(gradient(expression, backend, dtype, **given), gain, bound)


@backends
@dtypes
def test_a_fixed_point_may_be_zero_but_a_slow_approach_is_no_arrival(dtype, backend):
    def solved(rate, term, start):
        block = f"'f(z)': {rate} * z + {term}"
        return value("fixed_point(f, x)", backend, dtype, block, x=start)

    assert abs(solved(0.9, 0, 1)) < 1e-30
    assert solved(0.97, 1, 0) == pytest.approx(1 / 0.03, 1e-5 if dtype == "float32" else 1e-12)
    for slow in [(0.9999, 1e-4, 0.99), (0.98, 2e-10, 1), (1, 1e-15, 0)]:
        with pytest.raises(ga.GraphadError, match="does not converge"):
            solved(*slow)


ENERGY = """
vars: {hbar: 1.054571817e-34, m: 9.1093837015e-31}
inputs: {k: []}
vertices:
  energy: (hbar * k) ** 2 / (2 * m) / 1.602176634e-19
"""


@backends
def test_a_formula_computes_in_float64_and_a_network_in_float32(backend, tmp_path):
    model = ga.loads(ENERGY, backend=backend)
    assert model.run({"k": 1e10})["energy"] == pytest.approx(3.80998, 1e-5)
    assert ga.Graph([ga.input("x", [2]) * 2]).dtype == "float64"
    assert ga.Graph([ga.dense(ga.input("x", [2]), 2)]).dtype == "float32"
    ga.loads(ENERGY + "dtype: float32").save(tmp_path / "narrow.safetensors")
    assert ga.load(tmp_path / "narrow.safetensors").graph.dtype == "float32"


@backends
def test_constants_need_not_fit_float32_on_the_way(backend):
    energy = "x * ((1.054571817e-34 * 1e10) ** 2 / (2 * sqrt(9.1093837015e-31 ** 2)) / 1.602e-19)"
    assert value(energy, backend, x=1) == pytest.approx(3.8104, 1e-4)


@pytest.mark.parametrize("head", ["", "dtype: float32\n"])
def test_an_objective_starts_from_the_written_digits(head):
    model = ga.loads(head + "params: {t: 2459000.55, u: 0.1}\nvertices: {y: t * u}\nloss: y")
    model.params["u"] = 0.25
    assert model.objective().x0.tolist() == [2459000.55, 0.25]


@backends
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        *[("float32", *each) for each in [(1e7, 1), (1e20, 1e20), (0, 1e-30), (-3e4, 2**-8)]],
        *[("float64", *each) for each in [(4e15, 1), (1e200, 1e200), (0, 1e-200)]],
    ],
)
@pytest.mark.parametrize(
    "norm",
    [
        "layernorm(x, eps=0)",
        "groupnorm(x[:, none], 1, eps=0)[:, 0]",
        "transpose(batchnorm(transpose(x), eps=0))",
        "(x - x[:, :1] - mean(x - x[:, :1], 1, true)) / std(x, 1, keepdims=true)",
    ],
)
def test_norms_ignore_offset_and_scale(norm, dtype, offset, scale, backend):
    plain = torch.tensor([[0.0, 1, 2, 3], [3, 0, 0, 2]], dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.layer_norm(plain, [4], eps=0)
    expected[:, 0].sum().backward()
    model, data = model_of(f"({norm})[:, 0]", backend, dtype, x=offset + scale * plain.detach())
    _, found = model.value_and_grad(data, "x", training=True, step=0)
    np.testing.assert_allclose(model.run(data, "y", training=True)["y"], expected.data[:, 0], 1e-5)
    np.testing.assert_allclose(found["x"] * scale, plain.grad, 1e-4, 1e-6)


@backends
def test_norms_with_their_usual_eps_on_huge_values(backend):
    x = 1e20 * np.arange(1.0, 5)
    np.testing.assert_allclose(value("layernorm(x)", backend, x=x), (x - x.mean()) / x.std(), 1e-5)
    np.testing.assert_allclose(value("rmsnorm(x)", backend, x=x), x / np.mean(x**2) ** 0.5, 1e-5)


TAIL = math.exp(-20)


@backends
@dtypes
@pytest.mark.parametrize(
    ("expression", "x", "expected", "slope"),
    [
        ("sigmoid(x)", 40, 1, math.exp(-40)),
        ("tanh(x)", [-20, 20], [-1, 1], 4 * math.exp(-40)),
        ("grad(sigmoid(x), x)", 40, math.exp(-40), -math.exp(-40)),
        ("grad(softplus(x), x)", 40, 1, math.exp(-40)),
        ("softsign(x)", 1e10, 1, 1e-20),
        ("cross_entropy(x, 0)", [20, 0], TAIL, [-TAIL, TAIL]),
        ("cross_entropy(x, [0.0, 1.0])", [0, 20], TAIL, [TAIL, -TAIL]),
        ("softmax(x)[1]", [0, 20, 0], 1, [-TAIL, 2 * TAIL, -TAIL]),
        ("logsumexp(x)", [0, -20], TAIL, [1, TAIL]),
        ("bce_with_logits(x, 1)", 20, TAIL, -TAIL),
        ("ndtr(x)", -10, scipy.special.ndtr(-10), 7.6945986e-23),
        ("gelu(x)", -10, -10 * scipy.special.ndtr(-10), -7.6184001e-22),
        ("gelu(x, tanh)", -6, -8.4396467e-11, -7.7099739e-10),
    ],
)
def test_tails(expression, x, expected, slope, dtype, backend):
    np.testing.assert_allclose(value(expression, backend, dtype, x=x), expected, 2e-5)
    np.testing.assert_allclose(gradient(expression, backend, dtype, x=x), slope, 2e-5)


@backends
def test_padding_never_wins_a_maximum(backend):
    x = np.array([[[-np.inf, -np.inf, -np.inf, 2]]])
    assert gradient("max_pool1d(x, 3, 1, 1)", backend, x=x).tolist() == [[[2, 0, 0, 2]]]
    image = np.full((1, 1, 3, 4), -np.inf)
    assert gradient("max_pool2d(x, 3, 1, 1)", backend, x=image).sum() == 12


@backends
def test_a_loss_of_nan_names_its_origin(backend):
    masked = "sum(where(m > 0, x, 0), axis=1) / sum(m, axis=1)"
    model, data = model_of(masked, backend, x=np.ones((2, 2)), m=[[1, 1], [0, 0]])
    for question in (lambda: model.value_and_grad(data, "x"), lambda: model.run(data)):
        with pytest.warns(ga.GraphadWarning, match=r"'y', where divide gives nan for 0 and 0 at"):
            question()


@backends
@pytest.mark.parametrize(
    ("expression", "curvature"),
    [
        ("abs(x) ** 2", 2),
        ("abs(x) ** 2.0 + abs(x) ** 3 + abs(x) ** 4", 2),
        ("square(-abs(x - 0) / 2)", 0.5),
        ("3 * abs(x) * abs(x)", 6),
        ("cosh(abs(x)) - exp(-(2 * abs(x)) ** 2)", 9),
    ],
)
def test_an_even_function_of_a_magnitude_has_no_kink(expression, curvature, backend):
    model, data = model_of(expression, backend, x=0)
    assert model.hessian(data, "x")["x"]["x"] == pytest.approx(curvature)


@backends
@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("cast(x / x - 1 + sqrt(-x), int)", "casts nan to an integer"),
        ("cast(x * 1e30, int)", r"casts 1e\+30 to an integer"),
        ("i ** 10", "does not fit in 64 bits"),
        ("prod(full([10], i[0]))", "does not fit in 64 bits"),
        ("sum(full([10], i[0] ** 9))", r"about 1e\+19, which does not fit"),
        ("cumsum(full([10], i[0] ** 9))", "does not fit in 64 bits"),
        ("i ** 5 @ i ** 5", "does not fit in 64 bits"),
        ("-(i ** 9) * 5 - i ** 9 * 5", "does not fit in 64 bits"),
        ("scan(square, i, times=4)", "does not fit in 64 bits"),
    ],
)
def test_an_integer_is_right_or_refused(expression, message, backend):
    with pytest.raises(ga.GraphadError, match=f"vertex 'y.*{message}"):
        value(expression, backend, x=1, i=[100])
    assert value("i ** 9 * 9 + 1", backend, i=100) == 9 * 10**18 + 1


@backends
def test_probabilities_on_another_axis_are_refused(backend):
    logits, target = np.zeros((2, 3, 4)), np.moveaxis(np.eye(3)[np.zeros((2, 4), int)], 2, 1)
    with pytest.raises(ga.GraphadError, match=r"(?s)sum to 4 on the last axis.*`axis`"):
        value("cross_entropy(x, t)", backend, x=logits, t=target)
    rounded = [[0.33, 0.33, 0.33], [0, 0, 0]]
    found = value("cross_entropy(x, t)", backend, x=np.zeros((2, 3)), t=rounded)
    assert found == pytest.approx(0.99 * math.log(3) / 2)


@backends
@pytest.mark.parametrize(("stride", "dilation", "extra"), [(1, 2, 1), (2, 4, 3), (1, 3, [0, 2])])
def test_output_padding_up_to_the_dilation(stride, dilation, extra, backend):
    x = torch.arange(24.0, dtype=torch.float64).reshape(1, 2, 3, 4).requires_grad_()
    call = f"conv_transpose2d(x, 1, 2, {stride}, 1, {dilation}, bias=false, output_padding={extra})"
    model, data = model_of(f"{call} ** 2", backend, "float64", x=x.detach())
    weight = torch.tensor(model.params["y.weight"])
    expected = torch.conv_transpose2d(x, weight, None, stride, 1, extra, 1, dilation) ** 2
    expected.sum().backward()
    np.testing.assert_allclose(model.run(data, "y")["y"], expected.data)
    np.testing.assert_allclose(model.value_and_grad(data, "x")[1]["x"], x.grad)


@backends
@pytest.mark.parametrize("product", ["prod(x)", "cumprod(x)[-1]"])
def test_a_product_is_right_or_refused(product, backend):
    assert value(product, backend, "float64", x=[1e200, 1e-200, 0, 1e-200]) == 0
    assert value(product, backend, "float64", x=[1e-200, 1e-200, 2]) == 0
    for x in [1e200, 1e200, 1e-200, 1e-100], [1e-200, 1e-200, 1e300], [1e-160, 1e-160, 1e300]:
        for ones in 0, 9, 70000:
            with pytest.raises(ga.GraphadError, match="beyond float64"):
                value(product, backend, "float64", x=x + [1] * ones)
    found = value(product, backend, "float64", x=[1e200, 1e100, 1e-200, 1e-200])
    assert found == pytest.approx(1e-100, abs=0)


@backends
@pytest.mark.parametrize("product", [ga.prod, lambda x: ga.cumprod(x)[-1]])
@pytest.mark.parametrize("ones", [0, 9])
def test_the_slopes_of_a_product_are_right_or_refused(product, ones, backend):
    def slopes(*factors):
        graph = ga.Graph(loss=product(ga.param("x", [*factors] + [1.0] * ones)))
        return ga.Model(graph, backend=backend).value_and_grad()[1]["x"][: len(factors)]

    np.testing.assert_allclose(slopes(1e-200, 1e-200, 2), [2e-200, 2e-200, 0])
    np.testing.assert_allclose(slopes(1e200, 0, 3), [0, 3e200, 0])
    for factors in [1e200, 1e100, 1e-200, 1e-200], [1e-250, 1e250, 1e-200, 1e-200]:
        with pytest.raises(ga.GraphadError, match="beyond float64"):
            slopes(*factors)


@backends
def test_where_forgives_the_integers_that_it_discards(backend):
    assert value("where(i > 0, 10 // i, 0)", backend, i=[0, 3]).tolist() == [0, 3]
    assert value("where(isnan(x), -1, cast(x, int))", backend, x=[np.nan, 3]).tolist() == [-1, 3]
    with pytest.raises(ga.GraphadError, match="divides the integer 10 by 0"):
        value("where(i < 1, 10 // i, 0)", backend, i=[0, 3])
