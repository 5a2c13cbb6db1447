"""Files from both of PyTorch's exporters give PyTorch's values and gradients."""

import numpy as np
import onnx
import pytest
import torch

import graphad as ga
from tests.onnx_files.helpers import assert_same, round_trip
from tests.onnx_files.modules import KINDS, exported

EXPORTERS = [
    pytest.param(False, id="script"),
    pytest.param(True, id="dynamo", marks=pytest.mark.models),
]


def trainable_names(graph):
    names = {path: name for name, path in graph.aliases.items()}
    return {names.get(path, path) for path in graph.trainable}


def weights_in(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients(kind, dynamo, tmp_path):
    path = tmp_path / "model.onnx"
    module, model = exported(kind, path, dynamo), ga.load(path)
    for batch in (1, 4):
        x = KINDS[kind][1](batch)
        module.zero_grad()
        y = module(x)
        cotangent = torch.randn_like(y)
        y.backward(cotangent)
        value, grads = model.vjp({"x": x.numpy()}, cotangent.numpy())
        assert_same({"y": value}, {"y": y.detach().numpy()})
        # The exporters rename, transpose, join and reorder weights, so each is found by value.
        pairs = [(p.detach().numpy().ravel(), p.grad.numpy().ravel()) for p in module.parameters()]
        numbers, slopes = (np.concatenate(each) for each in zip(*pairs, strict=True))
        own = np.concatenate([model.params[name].ravel() for name in grads])
        assert len(set(numbers)) == len(numbers)
        assert set(numbers[slopes != 0]) <= set(own) <= set(numbers)
        by_number = dict(zip(numbers, slopes, strict=True))
        found = np.concatenate([each.ravel() for each in grads.values()])
        assert_same({"g": found}, {"g": np.array([by_number[number] for number in own])}, 1e-4)

    stored = weights_in(path)
    assert all(np.array_equal(model.params[name], stored[name]) for name in stored if name in grads)
    assert ga.loads(model.graph.to_yaml()).graph == model.graph
    again = round_trip(
        model, tmp_path / "again.onnx", *({"x": KINDS[kind][1](n).numpy()} for n in (1, 5))
    )
    assert trainable_names(again.graph) == trainable_names(model.graph)


def test_layers_are_layers_under_their_pytorch_names(tmp_path):
    exported("convolutional", tmp_path / "model.onnx", dynamo=False)
    graph = ga.load(tmp_path / "model.onnx").graph
    ops = [graph[path].op for path in ("stem.0", "stem.2", "depthwise", "up", "y")]
    assert ops == ["conv2d", "batchnorm", "conv2d", "conv_transpose2d", "dense"]
    assert set(graph.params) - set(graph.trainable) == {"stem.2.running_mean", "stem.2.running_var"}
    assert sum(path.startswith("norm.") for path in graph.trainable) == 2  # which have no names
    assert graph["x"].shape == ("batch", 3, 8, 10)


def test_weights_that_were_stored_once_for_being_equal_train_apart(tmp_path):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.LayerNorm(3)).eval()
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(module, (torch.ones(2, 3),), tmp_path / "model.onnx", dynamo=False)
    assert len(weights_in(tmp_path / "model.onnx")) == 2
    trainable = ga.load(tmp_path / "model.onnx").graph.trainable
    assert set(trainable) == {name for name, _ in module.named_parameters()}
