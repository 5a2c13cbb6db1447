import pytest

import graphad as ga
from graphad import specs


@pytest.mark.parametrize("name", ["gradient_penalty", "recurrent_digits", "implicit_layer"])
@pytest.mark.slow
def test_an_example_has_right_gradients_and_learns(name, tmp_path):
    specs.copy(name, tmp_path)
    model = ga.load(tmp_path / f"{name}.yaml")
    assert ga.gradcheck(model).ok
    run = ga.train(model, out=tmp_path / "run", epochs=8, progress=False)
    assert run.validation["accuracy"] > 0.9
