"""Nothing recurses over a graph or follows its paths. `benchmarks.scaling` has the times."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import graphad as ga
from benchmarks.scaling import chain_spec, ladder_spec
from graphad.ir.dtypes import FLOAT64
from graphad.ir.function import Function
from graphad.ir.leaves import placeholder
from graphad.ir.node import EVALUATE, tracing
from graphad.ir.primitives.pointwise import sin


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_ladder_with_two_to_the_300_paths(backend):
    loss, gradients = ga.loads(ladder_spec(300), backend=backend).value_and_grad()
    value, slope = 0.5, 1.0
    for _ in range(300):
        value, slope = np.sin(value) / 2 + value / 2, slope * (np.cos(value) / 2 + 0.5)
    assert (loss, gradients["w"]) == pytest.approx((value, slope), rel=1e-12)


def test_a_chain_far_deeper_than_the_stack_is_differentiated_printed_copied_and_pickled():
    model = ga.loads(chain_spec(5000))
    value, slope = 0.5, 1.0
    for _ in range(5000):
        value, slope = np.sin(value), slope * np.cos(value)
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert each.graph == model.graph
        assert each.value_and_grad()[1]["w"] == pytest.approx(slope, rel=1e-10)
    assert "5,000 vertices" in repr(model)
    assert "5,000 vertices" in str(model.graph)
    assert pickle.loads(pickle.dumps(model.graph["v4999"])).name == "v4999"
    assert model.graph.to_networkx().number_of_edges() == 4999


def test_the_evaluator_runs_each_node_once_and_frees_it_after_its_last_use(monkeypatch):
    made, alive = [], []

    def counted(x):
        alive.append(sum(ref() is not None for ref in made))
        made.append(weakref.ref(result := np.sin(x)))
        return result

    monkeypatch.setitem(EVALUATE.entries, "sin", counted)
    with tracing(FLOAT64):
        x = y = placeholder((3,), FLOAT64)
        for _ in range(20):
            y = sin(y) + sin(y)
    Function([x], [y])(np.ones(3))
    assert alive == [0] * 20
