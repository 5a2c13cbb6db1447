"""Seeded index expressions mean what they mean in NumPy, or are refused where NumPy refuses."""

import random

import numpy as np
import pytest

import graphad as ga

ARRAY = np.arange(72.0).reshape(3, 4, 2, 3)


def random_item(rng):
    def bound():
        return rng.choice([None, None, *range(-5, 6)])

    return rng.choice(
        [
            rng.randrange(-3, 3),
            slice(None),
            slice(bound(), bound(), rng.choice([None, 2, 3, -1, -2])),
            rng.choice([None, ...]),
            [rng.randrange(-2, 3) for _ in range(rng.choice([0, 1, 2, 2]))],
            [[rng.randrange(-2, 2)] for _ in range(3)],
            [rng.random() < 0.6 for _ in range(rng.choice([3, 4]))],
        ]
    )


def indexed(index):
    y = ga.input("x", ARRAY.shape)[index].named("y")
    result = ga.Model(ga.Graph([y]), backend="numpy").run({"x": ARRAY})["y"]
    assert result.shape == y.shape
    return result


@pytest.mark.parametrize("seed", range(5))
def test_indexing(seed):
    rng = random.Random(seed)
    for _ in range(200):
        index = tuple(random_item(rng) for _ in range(rng.randrange(1, 6)))
        try:
            expected = ARRAY[index].astype("float64")
        except IndexError:
            with pytest.raises(ga.GraphadError):
                indexed(index)
        else:
            if expected.size:  # for an empty result, NumPy does not check the range of lists
                np.testing.assert_array_equal(indexed(index), expected, str(index), strict=True)
