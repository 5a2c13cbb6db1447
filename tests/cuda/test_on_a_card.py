"""What no stand-in can show: other libraries' arrays, and the card's own rounding."""

import numpy as np
import pytest

import graphad as ga
from tests.cuda.test_host_side import BOTH, DATA, SPEC, assert_same

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _card(cuda):
    if cuda != "gpu":
        pytest.skip("needs a real GPU: make test-gpu")


def _assert_gradients_of_the_data(given):
    model, reference = (ga.loads(SPEC, backend=backend) for backend in BOTH)
    found = model.value_and_grad(given)[1]
    assert_same({path: x.get() for path, x in found.items()}, reference.value_and_grad(DATA)[1])
    return found["logits.weight"]


def test_pytorch_gives_and_takes_arrays():
    import torch

    data = {name: torch.tensor(array, device="cuda") for name, array in DATA.items()}
    gradient = _assert_gradients_of_the_data(data | {"x": data["x"].T.contiguous().T})
    assert torch.from_dlpack(gradient).data_ptr() == gradient.data.ptr
    with pytest.raises(ga.GraphadError, match=r"'x' cannot be read through DLPack.*detach"):
        _assert_gradients_of_the_data(data | {"x": data["x"].requires_grad_()})


def test_a_call_waits_for_data_that_pytorch_is_still_computing():
    import torch

    model = ga.Model(ga.Graph([ga.sum(ga.input("x", [4096, 4096])).named("y")]), backend="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(1, 4):
            x, same = torch.full((4096, 4096), float(value), device="cuda"), torch.eye(4096).cuda()
            for _ in range(10):
                x = x @ same
            assert model.run({"x": x + 1})["y"].item() == (value + 1) * 4096**2


def test_jax_gives_and_takes_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    with jax.enable_x64():
        gradient = _assert_gradients_of_the_data(jax.tree.map(jax.numpy.asarray, DATA))
        np.testing.assert_array_equal(jax.dlpack.from_dlpack(gradient), gradient.get())


@pytest.mark.parametrize(("setting", "least", "most"), [("0", 0, 1e-6), ("1", 1e-5, 1e-3)])
def test_only_tf32_rounds_the_operands(setting, least, most, monkeypatch):
    monkeypatch.setenv("GRAPHAD_TF32", setting)
    x = ga.input("x", [512, 512])
    given = np.random.default_rng(0).normal(size=x.shape).astype("float32")
    found = ga.Model(ga.Graph([(x @ x).named("y")]), backend="cuda").run({"x": given})["y"]
    exact = given.astype("float64") @ given
    assert least < np.linalg.norm(found - exact) / np.linalg.norm(exact) < most
