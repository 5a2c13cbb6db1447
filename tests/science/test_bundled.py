"""The bundled examples recover the values that made their data."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import graphad as ga
from graphad import specs

pytestmark = pytest.mark.slow


def example(name, folder):
    specs.copy(name, folder)
    return ga.load(folder / f"{name}.yaml")


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("doses", {"uptake": 1.1, "most": 22, "half": 3.5, "volume": 0.6}),
        ("impedance", {"series": 12, "transfer": 250, "layer": 4e-5, "power": 0.88}),
    ],
)
def test_a_fit(name, truth, tmp_path):
    found = ga.fit(example(name, tmp_path))
    for path, value in truth.items():
        assert abs(found.params[path] - value) < 3 * found.stderr[path] < value / 2


def test_the_neural_ode_learns_the_pendulum(tmp_path):
    model = example("neural_ode", tmp_path)
    ga.train(model, out=tmp_path / "run", progress=False)
    found = ga.predict(model, {"start": [[1.0, 0.0]]})["predicted"][0]
    swing = solve_ivp(
        lambda t, y: [y[1], -np.sin(y[0]) - 0.3 * y[1]], [0, 3], [1, 0], t_eval=[1, 2, 3], rtol=1e-8
    )
    np.testing.assert_allclose(found, swing.y.T, atol=0.06)
