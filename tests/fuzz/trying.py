"""What every fuzzed input is put through. Its only outcomes are a result and a `GraphadError`."""

import contextlib
import warnings

import pytest

import graphad as ga
from graphad.dsl.loader import parse_spec
from graphad.model.samples import random_inputs

# Far below any machine's, so that a mutant which grows large is refused and not run.
MEMORY = "0.05"


@contextlib.contextmanager
def survived(label):
    """Gives a list, which holds the refusal afterwards if there was one."""
    refusals = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ga.GraphadWarning)
        try:
            yield refusals
        except ga.GraphadError as error:
            refusals.append(error)
            # With a cause, it is some library's message in place of a check of our own.
            assert error.__cause__ is None and str(error), f"{label}\n{error}"
        except BaseException as error:
            error.add_note(str(label))
            raise


def exercise(model):
    """Writes the spec back, and runs and differentiates it on random data."""
    graph = model.graph
    try:
        assert parse_spec(graph.to_yaml(), "written.yaml") == graph
    except ga.GraphadError as error:
        raise AssertionError("what was written does not load") from error
    data = random_inputs(graph)
    results = model.run(data, training=True)
    if graph.loss:
        model.value_and_grad(data, training=True)
    elif getattr(first := next(iter(results.values()), None), "dtype", "") == graph.dtype:
        floats = [name for name, vertex in graph.inputs.items() if vertex.dtype.kind == "f"]
        model.vjp(data, first, [*floats, *graph.trainable], of=graph.outputs[0], training=True)


def flipped(content, rng):
    """With a few bytes changed, dropped, repeated or made extreme; often near either end."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        size = len(content)
        near = min(size, 300)
        at = rng.choice([rng.randint(0, size), rng.randint(0, near), size - rng.randint(0, near)])
        span = rng.choice([1, 1, 2, 4, 8])
        same_length = [rng.randbytes(span), b"\xff" * span, b"\0" * span, b"9" * span]
        other = rng.randint(0, size)
        pieces = [*same_length * 3, b"", content[other : other + rng.randint(1, 60)]]
        content[at : at + span] = rng.choice(pieces)
        if rng.random() < 0.03:
            del content[at:]
    return bytes(content)


def tried(cases, action):
    """Whether some cases gave results and some were refused, so that both ways were tested."""
    outcomes = set()
    for case in cases:
        with survived(case) as refusals:
            action(case)
        outcomes.add(bool(refusals))
    return len(outcomes) == 2


def rounds(quick, slow):
    """Runs a test with few cases in `make test`, and with many others in `make test-slow`."""
    return pytest.mark.parametrize("count", [quick, pytest.param(slow, marks=pytest.mark.slow)])
