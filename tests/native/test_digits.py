"""A whole training run through native code, which `make test-arm` repeats on another CPU."""

from pathlib import Path

import graphad as ga

SPECS = Path(__file__).parents[2] / "specs"


def test_the_digits_train(tmp_path):
    model = ga.load(SPECS / "digits.yaml", backend="native")
    run = ga.train(model, out=tmp_path, epochs=1, progress=False, plot=False)
    assert run.validation["accuracy"] > 0.8
