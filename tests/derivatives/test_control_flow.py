import numpy as np
import pytest
import scipy.optimize

import graphad as ga
from graphad.backends.native.assembly import Assembly
from graphad.backends.native.executable import Executable
from tests.derivatives.expressions import backends, check_to_second_order, model_of

BLOCKS = "; ".join(
    [
        "bend(v): tanh(v * w)",
        "twist(v): sin(v) * v[::-1] + w",
        "both(v): (bend(v), v ** 2)",
        "swapped(v): (twist(v), bend(v))",
        "swing(s, t): (s[0] + t * s[1], s[1] - t * sin(s[0]) * w)",
        "either(v, t): cond(t > 0, bend, twist, v)",
        "looped(v): scan(twist, v, times=2)[-1]",
        "pull(z, a): 0.5 * cos(z[::-1] * w) + a",
        "couple(s, a): (0.4 * tanh(s[1]) + a, 0.4 * sin(s[0] * w))",
        "settle(v): fixed_point(pull, 0 * v, a=v)",
        "nested(z, a): 0.3 * settle(z) + a",
        "saved(v): checkpoint(twist, v)",
        "slope(v): grad(sum(bend(v)), v)",
    ]
)
FORMS = [
    "scan(swing, (x, w), over=[0.1, 0.2, 0.3])[0] ** 2",
    "cond(x[0] > 0, bend, twist, x)",
    "cond(x[0] < 0, bend, twist, x)",
    "c: cond(x[0] < 0, both, swapped, x); f: c[0] * c[1]",
    "cond(x[0] > 0, looped, bend, x)",
    "cond(x[0] > 0, slope, bend, x)",
    "scan(either, x, over=[1, -1, -1, 1])",
    "checkpoint(twist, bend(x))",
    "c: checkpoint(both, x); f: c[0] * c[1]",
    "checkpoint(saved, looped(x))",
    "scan(saved, x, times=3)",
    "settle(x) ** 2",
    "z: fixed_point(couple, (x, x), a=x); f: z[0] * z[1]",
    "scan(settle, x, times=2)",
    "cond(x[0] > 0, settle, bend, x)",
    "fixed_point(nested, x, a=x)",
]


@backends
@pytest.mark.parametrize("expression", FORMS)
def test_both_modes_twice(expression, backend):
    check_to_second_order(model_of(expression, backend, BLOCKS, x=[0.7, -0.4], w=[0.9, 0.5]))


@pytest.mark.parametrize("expression", FORMS)
def test_the_round_trip(expression):
    model = model_of(expression, "numpy", BLOCKS, x=[0.7, -0.4], w=[0.9, 0.5])
    again = ga.loads(model.graph.to_yaml())
    assert again.graph == model.graph
    assert again.value_and_grad()[0] == model.value_and_grad()[0]


@backends
def test_a_branch_that_is_not_taken_does_not_run_and_calls_no_hooks(backend):
    spec = """
    inputs: {i: {shape: [], dtype: int}}
    params: {table: [1, 2, 3]}
    blocks:
      look(j):
        found: table[j]
        return: found ** 2
      give_up(j):
        spare: param(5.0)
        nothing: 2 * spare
        return: nothing
    vertices:
      choice: cond(i < 3, look, give_up, i)
    loss: choice
    """
    model, seen = ga.loads(spec, backend=backend), []

    def note(vertex, array):
        seen.append((vertex.name, array.item()))

    hooks = [ga.Hook(note, note, match="choice.*")]
    value, gradients = model.value_and_grad({"i": 2}, hooks=hooks)
    assert (value, gradients["table"].tolist(), gradients["choice.1.spare"]) == (9, [0, 0, 6], 0)
    assert model.value_and_grad({"i": 7}, hooks=hooks)[0] == 10
    names = ["choice.0.found"] * 2 + ["choice.1.nothing"] * 2
    assert seen == list(zip(names, [3, 6, 10, 1], strict=True))
    with pytest.raises(ga.GraphadError, match=r"choice.0.found.* got the index -9"):
        model.run({"i": -9})
    assert ga.loads(model.graph.to_yaml()).graph == model.graph


@backends
def test_only_the_branch_that_is_taken_updates_its_statistics(backend):
    x, c = ga.input("x", [4, 1]), ga.input("c", [], "bool")
    y = ga.cond(c, ga.batchnorm, ga.batchnorm, x, name="y", momentum=1.0)
    model = ga.Model(ga.Graph(loss=ga.sum(y)), backend=backend)
    ga.Trainer(model, ga.optim.sgd(lr=0.1)).step({"x": [[1], [2], [3], [6]], "c": False})
    assert [model.params[f"y.{i}.running_mean"][0] for i in (0, 1)] == [0, 3]


@backends
def test_a_fixed_point_is_scipys_and_its_gradient_the_implicit_one(backend):
    model = model_of("fixed_point(kepler, 0)", backend, "kepler(z): m + e * sin(z)", m=1.2, e=0.6)
    z = scipy.optimize.brentq(lambda z: 1.2 + 0.6 * np.sin(z) - z, 0, 3, xtol=1e-15)
    value, gradients = model.value_and_grad()
    slope = 1 / (1 - 0.6 * np.cos(z))
    assert [value, *gradients.values()] == pytest.approx([z, slope, slope * np.sin(z)], 1e-11)


@backends
def test_starting_at_the_solution_or_at_a_small_scale_does_not_shorten_the_derivative(backend):
    expression = "1e-30 * fixed_point(f, 10, max_steps=2)"
    model = model_of(expression, backend, "f(z): 0.9 * z + a", a=1)
    assert model.value_and_grad()[1]["a"] == pytest.approx(1e-29, rel=1e-10, abs=0)


@backends
def test_what_is_inside_a_fixed_point_is_seen_once_at_the_solution(backend):
    a, seen = ga.param("a", 3.0), []
    z = ga.fixed_point(ga.block(lambda z: (z / 2).named("half") + a), 0.0, name="z")
    model = ga.Model(ga.Graph(loss=z, dtype="float64"), backend=backend)

    def note(vertex, array):
        seen.append(array.item())

    model.value_and_grad(hooks=[ga.Hook(note, note, "z.half")])
    assert seen == pytest.approx([3, 2])


@backends
@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("fixed_point(grow, 1, max_steps=30)", "'f' does not converge in 30 steps"),
        ("fixed_point(grow, 1, max_steps=5000)", "'f' does not converge"),
        ("fixed_point(grow, log(-a))", "'f' does not converge, since .* not finite"),
        ("fixed_point(flip_over, a / 2)", "'f' has a fixed point whose derivative does not"),
        ("fixed_point(grow, 1, tol=-1)", "0 or more, for 'tol'"),
        ("cond([true, false], grow, grow, a)", "use where"),
        ("cond(true, grow, ravel, a)", r"shapes \(\) and \(1,\)"),
    ],
)
def test_errors(expression, message, backend):
    blocks = "grow(z): 2 * z + a; flip_over(z): a - z"
    with pytest.raises(ga.GraphadError, match=message):
        model_of(expression, backend, blocks, a=1).value_and_grad()


def residual_net(form, depth):
    spec = f"""
    inputs: {{x: [batch, 32]}}
    blocks:
      residual(h):
        inner: dropout(relu(batchnorm(dense(h, 32))), 0.1)
        return: h + dense(relu(batchnorm(dense(inner, 32))), 32) / 8
      unit(h): {form}
    vertices:
      trunk: repeat(unit, x, times={depth})
      error: mean(trunk ** 2)
    loss: error
    """
    return ga.loads(spec, backend="native")


@pytest.mark.slow
def test_checkpoints_cut_the_planned_memory_of_a_deep_net_with_the_same_gradient(monkeypatch):
    arenas, build = [], Executable.__init__

    def noting(self, program):
        arenas.append(Assembly(program, 1).blueprint.placement.size)
        build(self, program)

    monkeypatch.setattr(Executable, "__init__", noting)
    data = {"x": np.random.default_rng(0).normal(size=(512, 32))}
    plain, saving = (residual_net(form, 64) for form in ("residual(h)", "checkpoint(residual, h)"))
    expected = plain.value_and_grad(data, training=False)[1]
    for path, gradient in saving.value_and_grad(data, training=False)[1].items():
        np.testing.assert_allclose(gradient, expected[path], atol=1e-6)
    assert arenas[0] >= 3 * arenas[1]


def test_recomputation_uses_the_same_dropout_masks_and_calls_no_hooks():
    model, calls = residual_net("checkpoint(residual, h)", 2), []
    data = {"x": np.random.default_rng(0).normal(size=(8, 32))}
    hook = ga.Hook(lambda vertex, array: calls.append(vertex.name), match="*.inner")
    stored = model.value_and_grad(data, training=True, step=0, hooks=[hook])[1]
    assert calls == ["trunk.0.inner", "trunk.1.inner"]
    for path, gradient in model.value_and_grad(data, training=True, step=0)[1].items():
        np.testing.assert_allclose(gradient, stored[path], atol=1e-6)


@backends
@pytest.mark.parametrize(("dtype", "large"), [("float32", 1e6), ("float64", 1e15)])
def test_a_large_element_does_not_stop_a_fixed_point_for_a_small_one(dtype, large, backend):
    expression = f"z: fixed_point(step, [0, 0]); f: z * [{large}, 1]"
    model = model_of(expression, backend, "step(z): w + [0, 0.9] * z", dtype, w=[large, 1])
    assert model.run(outputs="z")["z"] == pytest.approx([large, 10], 1e-4)
    assert model.value_and_grad()[1]["w"] == pytest.approx([large, 10], 1e-4)
    assert model.jvp(None, {"w": [large, 1]}, of="z")[1] == pytest.approx([large, 10], 1e-4)


@pytest.mark.parametrize("call", ["g(x)", "checkpoint(g, x)", "cond(x > 0, g, negative, x)"])
def test_a_grad_in_a_block_means_the_same_under_checkpoint_and_cond(call):
    model = model_of(call, "numpy", "g(c): grad(c * x, c)", x=2.5)
    assert model.value_and_grad() == (5, {"x": 2})


@backends
def test_a_limit_that_depends_on_the_start_is_never_given_a_gradient_of_zero(backend):
    chain = "g(c): '[[0.9, 0.2], [0.1, 0.8]] @ c'"
    model = model_of("fixed_point(g, x)[0]", backend, chain, x=[1, 0])
    with pytest.raises(ga.GraphadError, match="does not contract"):
        model.jvp(None, {"x": [0, 1]})
    with pytest.raises(ga.GraphadError, match="must contract"):
        model.value_and_grad()
    forgetful = model_of("fixed_point(cos, x)", backend, x=1)
    assert forgetful.value_and_grad()[1]["x"] == pytest.approx(0, abs=1e-10)


@backends
@pytest.mark.parametrize("start", ["[0.0, 1.0]", "stack([x, x])"])
def test_a_limit_that_depends_on_the_way_to_it_is_reported_in_forward_mode_too(backend, start):
    """The first element gathers `x` times the second, which is 0 at the solution."""
    gathering = "g(c, a): 'stack([c[0] + a * c[1], 0 * c[1]])'"
    model = model_of(f"fixed_point(g, {start}, a=x)[0]", backend, gathering, x=3)
    for question in (lambda: model.jvp(None, {"x": 1}), model.jacobian):
        with pytest.raises(ga.GraphadError, match="does not contract in every direction"):
            question()


@backends
def test_a_free_scale_that_the_result_ignores_does_no_harm(backend):
    sinkhorn = "g(u, k): '1 / (k @ (1 / (u @ k)))'"
    plan = "u: fixed_point(g, [1.0, 1.0, 1.0], k=x); f: (u[:, none] * x / (u @ x)) ** 2"
    model = model_of(plan, backend, sinkhorn, x=[[9, 5, 6], [7, 8, 2], [1, 9, 7]])
    normalised = "g(u, k): '1 / (k @ (1 / (u @ k))) / sum(1 / (k @ (1 / (u @ k))))'"
    pinned = model_of(plan, backend, normalised, x=[[9, 5, 6], [7, 8, 2], [1, 9, 7]])
    assert ga.gradcheck(pinned).ok
    np.testing.assert_allclose(model.value_and_grad()[1]["x"], pinned.value_and_grad()[1]["x"])
    with pytest.raises(ga.GraphadError, match=r"(?s)vertex 'u' has a fixed point.*Normalise"):
        model.hessian()
