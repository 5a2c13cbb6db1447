"""Differential equations against published figures and closed forms, by the default method."""

from pathlib import Path

import numpy as np
import pytest

import graphad as ga

DATA = Path(__file__).parents[3] / "shared" / "data" / "kinetics"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
TIGHT = "rtol=1e-9, atol=1e-13"

ROBERTSON = f"""
dtype: float64
params: {{k: [0.04, 3.0e+7, 1.0e+4]}}
blocks:
  slope(y, t):
    a: -k[0] * y[0] + k[2] * y[1] * y[2]
    c: k[1] * y[1] ** 2
    return: stack([a, -a - c, c])
vertices:
  y: odeint(slope, [1, 0, 0], [0, 40, 4e5], {TIGHT})
  first: y[1, 0]
outputs: [y]
loss: first
"""


def test_robertson():
    model = ga.loads(ROBERTSON, backend="native")
    expected = [
        [0.7158270687, 9.185534765e-6, 0.2841637457],
        [4.938274521e-3, 1.984994088e-8, 0.9950617056],
    ]
    np.testing.assert_allclose(model.run()["y"][1:], expected, 1e-6)
    slopes = [-4.247558772, -2.288355089e-9, 1.373080797e-5]
    np.testing.assert_allclose(model.value_and_grad()[1]["k"], slopes, 1e-6)


def test_van_der_pol():
    spec = f"""
dtype: float64
blocks:
  slope(y, t): stack([y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]])
vertices:
  y: odeint(slope, [2, 0], [0, 2000], {TIGHT})[1]
"""
    np.testing.assert_allclose(ga.loads(spec).run()["y"], [1.706167732, -8.928097010e-4], 1e-6)


def test_hires():
    def slope(y, t):
        bound = 280 * y[5] * y[7]
        return ga.stack(
            [
                -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
                1.71 * y[0] - 8.75 * y[1],
                -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
                8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
                -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
                -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
                bound - 1.81 * y[6],
                1.81 * y[6] - bound,
            ]
        )

    y = ga.odeint(slope, [1, 0, 0, 0, 0, 0, 0, 0.0057], [0, 321.8122], 1e-9, 1e-13, name="y")
    expected = [7.371312573e-4, 1.442485726e-4, 5.888729741e-5, 1.175651343e-3]
    expected += [2.386356199e-3, 6.238968253e-3, 2.849998395e-3, 2.850001605e-3]
    found = ga.Model(ga.Graph([y], dtype="float64")).run()["y"]
    np.testing.assert_allclose(found[1], expected, 1e-6)


BALL = f"""
dtype: float64
params: {{h: 10.0, e: 0.8, end: 4.5}}
blocks:
  fall(y, t): stack([y[1], -9.81])
  height(y, t): y[0]
  bounce(y, t): stack([y[0], -e * y[1]])
vertices:
  y: odeint(fall, stack([h, 0]), stack([0, end]), {TIGHT}, event=height, reset=bounce)[1]
  last: y[0]
outputs: [y]
loss: last
"""


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_bouncing_ball(backend):
    model = ga.loads(BALL, backend=backend)
    np.testing.assert_allclose(model.run()["y"], [4.017866303633, 1.238136956363], 1e-9)
    expected = {"h": 0.123205815182, "e": 14.115684781815, "end": 1.238136956363}
    assert model.value_and_grad()[1] == pytest.approx(expected, 1e-8)


THEOPHYLLINE = f"""
inputs: {{Time: [n], conc: [n]}}
params: {{lKe: -2.5, lKa: 0.5, lCl: -3.0}}
blocks:
  slope(y, t):
    gut, blood: y
    return: (-exp(lKa) * gut, exp(lKa + lKe - lCl) * gut - exp(lKe) * blood)
vertices:
  gut, blood: odeint(slope, (4.02, 0), Time, {TIGHT})
  error: sum((blood - conc) ** 2)
loss: error
dtype: float64
"""


@needs_data
def test_theophylline():
    rows = np.genfromtxt(DATA / "theoph.csv", delimiter=",", names=True)[:11]
    data = {name: rows[name] for name in ("Time", "conc")}
    fit = ga.fit(ga.loads(THEOPHYLLINE), data, intervals="profile")
    assert fit.loss == pytest.approx(4.286009024, 1e-7)
    expected = {
        "lKe": [-2.9196133, 0.1708878, -3.349464, -2.551511],
        "lKa": [0.5751594, 0.1728155, 0.229844, 0.937118],
        "lCl": [-3.9158561, 0.1272696, -4.250377, -3.646042],
    }
    for name, figures in expected.items():
        found = [fit.params[name], fit.stderr[name], *fit.intervals[name]]
        np.testing.assert_allclose(found, figures, 1e-5)


STAT5 = """
dtype: float64
vars: {ratio: 0.693, s: 0.107, Vc: 1.4, Vn: 0.45}
inputs: {time: [n], measured: [n, 3]}
params:  # all as log10
  rates: {value: [-1, -1, -1, -1, 1, 3], bounds: [-5, 5]}
  noise: {value: [1, 1, 1], bounds: [-5, 5]}
blocks:
  slope(y, t):
    decay, out_mixed, out_same, in_mixed, in_same, phos: 10 ** rates
    A, B: y[:2]
    formed: phos * 1.25e-7 * exp(-decay * t) * stack([A * A, A * B, B * B])
    entering: stack([in_same, in_mixed, in_same]) * y[2:5]
    leaving: stack([out_same, out_mixed, out_same]) * y[5:]
    freed: "[[2, 1, 0], [0, 1, 2]] @ (Vn / Vc * leaving - formed)"
    return: concatenate([freed, formed - entering, Vc / Vn * entering - leaving])
vertices:
  y: odeint(slope, [207.6 * ratio, 207.6 * (1 - ratio), 0, 0, 0, 0, 0, 0], time)
  A, B, AA, AB, BB: transpose(y)[:5]
  a: AB + s * (A + 2 * AA)
  b: AB + (1 - s) * (B + 2 * BB)
  model: 100 * stack([(AB + 2 * s * AA) / a, (AB + 2 * (1 - s) * BB) / b, a / (a + b)], axis=1)
  sd: 10 ** noise
  nll: sum(log(2 * pi * sd ** 2) / 2 + ((measured - model) / sd) ** 2 / 2)
loss: nll
data:
  columns: {measured: [pSTAT5A_rel, pSTAT5B_rel, rSTAT5A_rel]}
fit: {likelihood: sum}
"""


@needs_data
def test_stat5_at_the_published_estimates():
    rates = [0.026982514033029, 1.00067973851508e-5, 0.006170228086381, 0.0163679184468]
    rates += [97749.3794024716, 15766.5070195731]
    noise = [3.85261197844677, 6.59147818673419, 3.15271275648527]
    params = {"rates": np.log10(rates), "noise": np.log10(noise)}
    model = ga.loads(STAT5.replace("time)", f"time, {TIGHT})"), params=params)
    rows = np.loadtxt(DATA / "boehm.csv", delimiter=",", skiprows=1)
    found = model.run({"time": rows[:, 0], "measured": rows[:, 1:]}, ["nll", "model"])
    assert found["nll"] == pytest.approx(138.2219977, 1e-8)
    np.testing.assert_allclose(found["model"][-1], [17.145350, 8.093219, 32.066869], 1e-6)


@needs_data
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::graphad.GraphadWarning")  # two rates run to their bounds
@pytest.mark.long
def test_stat5_is_fitted_from_twenty_starts():
    fit = ga.fit(ga.loads(STAT5), DATA / "boehm.csv", starts=20)
    assert fit.loss == pytest.approx(138.22, abs=0.005)
