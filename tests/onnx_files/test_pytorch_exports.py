"""Files from both of PyTorch's exporters give PyTorch's values and gradients."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import graphad as ga
from tests.onnx_files.helpers import assert_same, round_trip, with_doubts
from tests.onnx_files.modules import KINDS, Made, export, exported
from tests.onnx_files.test_fine_tuning import command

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
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.models] * (k == "segmenter")) for k in KINDS]
)
def test_values_and_gradients(kind, dynamo, tmp_path):
    path = tmp_path / "model.onnx"
    module = exported(kind, path, dynamo)
    model = ga.load(path)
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


def test_a_nameless_weight_stays_under_its_layer(tmp_path):
    module = Made(lambda m, x: x + m.q(x).tanh(), q=nn.Linear(4, 4)).eval()
    export(module, torch.randn(2, 3, 4), tmp_path / "m.onnx", False, {0: "batch"})
    assert all(path.startswith("q.") for path in ga.load(tmp_path / "m.onnx").params)


def test_a_fixed_batch_has_a_remedy(tmp_path):
    export(nn.Linear(4, 2), torch.randn(1, 4), tmp_path / "one.onnx", False, {})
    spec, data = tmp_path / "spec.yaml", {"x": np.ones((3, 4))}
    spec.write_text("models: {net: one.onnx}\ninputs: {x: [batch, 4]}\nvertices:\n  y: net(x)\n")
    for call in (lambda: ga.load(spec), lambda: ga.load(tmp_path / "one.onnx").run(data)):
        with pytest.raises(ga.GraphadError, match=r"dynamic batch.*graphad convert"):
            call()
    command("convert", str(tmp_path / "one.onnx"), str(own := tmp_path / "one.yaml"))
    with pytest.raises(ga.GraphadError, match="declare it as `batch`"):
        ga.load(own).run(data)
    own.write_text(own.read_text().replace("[1, 4]", "[batch, 4]"))
    assert ga.load(own, backend="numpy").run(data)["y"].shape == (3, 2)


@pytest.mark.parametrize("width", [1, 2], ids=["name", "formula"])
def test_a_squeeze_of_a_dynamic_axis_is_refused_with_a_remedy(width, tmp_path):
    module = Made(lambda m, x: nn.functional.max_pool1d(x, width).squeeze(2))
    export(module, torch.randn(2, 3, 4), tmp_path / "m.onnx", False, {2: "time"})
    with pytest.raises(ga.GraphadError, match=r"If '/If'.*size of 'time'.*Index that axis"):
        ga.load(tmp_path / "m.onnx")


def test_a_length_that_the_trace_fixed_is_pinned_and_warned_of(tmp_path):
    module = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)).eval()
    export(module, torch.randn(2, 6, 4), tmp_path / "m.onnx", False, {0: "batch", 1: "time"})
    with pytest.warns(ga.GraphadWarning, match="only with time = 6.*dynamo=True"):
        model = ga.load(tmp_path / "m.onnx", backend="numpy")
    x = torch.randn(3, 6, 4)
    assert_same(model.run({"x": x.numpy()}), {"y": module(x).detach().numpy()})


def test_a_padding_that_turns_negative_has_a_remedy(tmp_path):
    module = Made(lambda m, x: nn.functional.pad(x, (0, 5 - x.shape[1])))
    export(module, torch.randn(2, 3), tmp_path / "m.onnx", False, {1: "time"})
    with pytest.raises(ga.GraphadError, match=r"time = 7\. Crop with a slice"):
        ga.load(tmp_path / "m.onnx").run({"x": np.ones((2, 7))})


def test_a_pickle_and_missing_weights_have_their_own_remedies(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "m.pt")
    with pytest.raises(ga.GraphadError, match=r"(?s)PyTorch pickle.*from_torch.*safetensors"):
        ga.load(tmp_path / "m.pt")
    export(nn.Linear(20, 20), torch.randn(1, 20), path := tmp_path / "m.onnx", False, {})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.onnx.data")
    (tmp_path / "m.onnx.data").unlink()
    with pytest.raises(ga.GraphadError, match=r"no file 'm.onnx.data'.*Copy it into [^\n]*$"):
        ga.load(path)


@pytest.mark.slow
def test_a_split_in_a_file_that_was_not_optimised(tmp_path):
    module = Made(lambda m, x: torch.mul(*m.c(x).split(4, -1)[::2]), c=nn.Linear(4, 12)).eval()
    export(module, x := torch.randn(2, 4), tmp_path / "m.onnx", True, {0: "batch"}, optimize=False)
    (model, doubts), y = with_doubts(tmp_path / "m.onnx"), module(x)
    y.sum().backward()
    grads = model.vjp({"x": x.numpy()}, np.ones((2, 4)))[1]
    assert_same(grads, {name: p.grad.numpy() for name, p in module.named_parameters()})
    assert not doubts
