"""A spec with a mistake is refused, or else it loads, is written back, runs and differentiates."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import graphad as ga
from graphad.model.samples import random_inputs
from tests.fuzz import bad_specs
from tests.fuzz.trying import exercise, flipped, rounds, tried


def loaded(content):
    Path("spec.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    try:
        return ga.load("spec.yaml", backend="numpy")
    except ga.GraphadError as error:
        assert error.location is not None, error
        raise


def stray_arguments(count):
    rng, slots = random.Random(count), list(bad_specs.slots())
    return (rng.choice(slots).replace("STRAY", rng.choice(bad_specs.STRAYS)) for _ in range(count))


@rounds(150, 1500)
def test_ops_with_stray_arguments(count):
    assert tried(stray_arguments(count), lambda text: exercise(loaded(text)))


@rounds(30, 300)
def test_native_code_agrees_on_stray_arguments(count):
    def compare(text):
        reference, model = loaded(text), ga.loads(text, backend="native")
        data = random_inputs(model.graph)
        found, expected = model.run(data)["y"], reference.run(data)["y"]
        pairs = zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
        for a, b in pairs:
            np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-4)
        exercise(model)

    assert tried(stray_arguments(count), compare)


@pytest.mark.parametrize(
    "expression",
    [
        "diff(v, n=10**12)",
        "split(ones([10**9]), 10**9)",
        "upsample(v[none], 2**31, bilinear)",
        "v[normal(1)]",
        "v[['a']]",
        "__empty(10**30, 'int64')",
        "param([2], uniform(-1e308, 1e308))",
        f"param({[1] * 70})",
        "one_hot(ids, 10**30)",
        "one_hot(ids, batch * 10**18)",
    ],
)
def test_arguments_that_once_hung_or_crashed(expression):
    with pytest.raises(ga.GraphadError) as caught:
        exercise(loaded(bad_specs.spec_of(expression, {})))
    assert caught.value.__cause__ is None


@rounds(40, 300)
def test_keys_with_every_kind_of_value(count):
    def use(text):
        model = loaded(text)
        exercise(model)
        ga.train(model, out="run", epochs=1, overwrite=True, progress=False, plot=False)
        ga.predict(ga.load("run/model.safetensors", backend="numpy"), "rows.csv")

    ga.loads(bad_specs.BASE).save("base.safetensors")
    Path("rows.csv").write_text(bad_specs.ROWS)
    texts = random.Random(count).sample(list(bad_specs.wrong_keys()), count)
    assert tried([json.dumps(bad_specs.WHOLE), *texts], use)


@rounds(30, 100)
@pytest.mark.parametrize("name", ["burgers", "digits", "mixture", "implicit_layer"])
def test_mistyped_and_damaged_specs(name, count):
    rng, text = random.Random(f"{name} {count}"), (bad_specs.SPECS / f"{name}.yaml").read_text()
    specs = [bad_specs.retyped(text, rng) for _ in range(count)]
    specs += [flipped(text.encode(), rng) for _ in range(count // 3)]
    assert tried([text, *specs], lambda content: exercise(loaded(content)))
