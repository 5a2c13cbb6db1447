"""The tensors of a file train as they did before the export, or training refuses them."""

import json

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import graphad as ga
from tests.onnx_files.helpers import assert_same, floats, run, with_doubts, written
from tests.onnx_files.modules import Made, export
from tests.onnx_files.test_fine_tuning import command

BATCH = {0: "batch"}


def filled(value, *shape):
    return nn.Parameter(torch.full(shape, float(value)))


def unbiased(*layers):
    for layer in layers:
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def gain():
    return Made(lambda m, x: (x * (1 + m.weight)).tanh(), weight=filled(0, 4))


def adapter():
    a = nn.Parameter(torch.randn(2, 4))
    return Made(lambda m, x: (x + x @ m.a.T @ m.b.T).tanh(), a=a, b=filled(0, 4, 2))


def decoder():
    layer = nn.TransformerDecoderLayer(4, 2, 6, batch_first=True)
    return Made(lambda m, x: m.net(x, x.sin()), net=nn.TransformerDecoder(layer, 3))


def tied():
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    return net


def attention(call):
    parts = {"bias": torch.ones(5, 5).tril(), "c": nn.Linear(4, 4)}
    return Made(
        lambda m, x: call(m.c(x) @ x.transpose(1, 2), m.bias[: x.shape[1], : x.shape[1]]), **parts
    )


def recurrent(kind, **options):
    net = kind(4, 4, 2, batch_first=True, **options)
    for name, each in net.named_parameters():
        if "bias" in name:
            nn.init.zeros_(each)
    return Made(lambda m, x: m.net(x)[0], net=net)


def pruned():
    return nn.Sequential(prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5), nn.Tanh())


def normed():
    net = nn.Sequential(nn.Conv1d(3, 4, 1, bias=False), nn.BatchNorm1d(4), nn.Tanh())
    nn.init.normal_(net[1].bias)
    return net


def doubts_about(module, path, dynamo, **options):
    """It runs right. Without doubts, two steps of descent also give PyTorch's function."""
    x = torch.randn(2, 3, 4)
    export(module.eval(), x, path, dynamo, BATCH, **options)
    (model, doubts), data = with_doubts(path), {"x": x.numpy()}
    optimizer, cotangent = torch.optim.SGD(module.parameters(), 0.02), torch.randn_like(module(x))
    for _ in range(0 if doubts else 2):
        optimizer.zero_grad()
        module(x).backward(cotangent)
        optimizer.step()
        for name, grad in model.vjp(data, cotangent.numpy())[1].items():
            model.params[name] -= 0.02 * grad
    assert_same(model.run(data), {"y": module(x).detach().numpy()}, 1e-4)
    return doubts


# What exporters merge, fold, drop or cannot tell apart.
TREACHEROUS = {
    "decoder": decoder,
    "gains": lambda: nn.Sequential(gain(), gain(), gain()),
    "adapters": lambda: nn.Sequential(adapter(), adapter()),
    "zero biases": lambda: unbiased(nn.Linear(4, 4), nn.Linear(4, 4)),
    "fresh norms": lambda: nn.Sequential(nn.LayerNorm(4), nn.Tanh(), nn.LayerNorm(4)),
    "folded norm": normed,
    "tied": tied,
    "tied head": lambda: Made(
        lambda m, x: m.e((x[..., 0] > 0).long()).tanh() @ m.e.weight.T, e=nn.Embedding(5, 4)
    ),
    "lstm": lambda: recurrent(nn.LSTM, bidirectional=True),
    "pruned": pruned,
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(4, 4)),
    "positive": lambda: Made(lambda m, x: x * m.a.exp(), a=filled(0.5, 4)),
    "symmetric": lambda: Made(lambda m, x: x @ (m.a + m.a.T), a=filled(1, 4, 4)),
    "buffer": lambda: Made(lambda m, x: m.c(x + m.pe), pe=torch.rand(3, 4), c=nn.Linear(4, 2)),
    "blend": lambda: Made(lambda m, x: (1 - m.a) * x, a=filled(0.3, 1)),
    "mask": lambda: attention(lambda s, mask: s * mask - (1 - mask)),
}


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", TREACHEROUS)
def test_it_trains_as_it_did_or_is_in_doubt(name, dynamo, tmp_path):
    torch.manual_seed(0)
    doubts = doubts_about(TREACHEROUS[name](), tmp_path / "m.onnx", dynamo)
    assert doubts or name not in ("pruned", "weight norm", "folded norm")


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_plain_layers_leave_no_doubt(dynamo, tmp_path):
    net = nn.Sequential(nn.Conv1d(3, 2, 1), nn.Tanh(), nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2))
    assert doubts_about(net, tmp_path / "m.onnx", dynamo) == {}


def test_nothing_is_guessed_about_a_file_that_graphad_wrote(tmp_path):
    x, values = ga.input("x", [2, 3]), floats(3, 4)
    y = x @ ga.param("val_1", [3, 4], init=values) @ ga.param("val_2", [4, 3], init=values.T)
    ga.Model(ga.Graph([y])).save(tmp_path / "m.onnx")
    model, doubts = with_doubts(tmp_path / "m.onnx")
    assert (set(model.graph.trainable), doubts) == ({"val_1", "val_2"}, {})


def test_a_doubt_stops_training_until_the_user_decides(tmp_path):
    module = TREACHEROUS["buffer"]().eval()
    export(module, torch.randn(2, 3, 4), path := tmp_path / "m.onnx", False, BATCH)
    text = "models: {net: m.onnx}\ninputs: {x: [batch, 3, 4]}\nvertices:\n  y: net(x)\n"
    (tmp_path / "spec.yaml").write_text(text + "  error: mean(y ** 2)\nloss: error")
    ga.load(tmp_path / "spec.yaml").save(tmp_path / "saved.safetensors")
    model, data = ga.load(tmp_path / "saved.safetensors", backend="numpy"), {"x": floats(2, 3, 4)}
    with pytest.raises(ga.GraphadError, match=r"(?s)y\.pe may be a .*from_torch.*convert"):
        ga.Trainer(model, ga.optim.sgd(0.1)).step(data)
    ga.Trainer(model, ga.optim.sgd(0.1, freeze="y.pe")).step(data)
    listed = command("convert", str(path), str(tmp_path / "m.yaml"), "--json")
    assert list(json.loads(listed.stdout)["doubts"]) == ["pe"]
    assert with_doubts(tmp_path / "m.yaml")[1] == {}


def test_single_numbers_of_other_exporters_train_only_as_weights(tmp_path):
    text = """g (float[n, 4] x) => (float[] y) { h = MatMul(x, coefficient)  a = Add(h, intercepts)
        b = Sub(unity, a)  c = Mul(b, gain)  d = Add(c, eps)  y = Mul(d, half) }"""
    stored = {"coefficient": floats(4, 1), "intercepts": floats(1, 1), "half": np.float32([0.5])}
    stored |= {"unity": np.float32(1), "gain": np.float32(3), "eps": np.float32(1e-6)}
    proto = onnx.load(path := written(tmp_path / "m.onnx", text, producer="tf2onnx", **stored))
    variable = "model/gain/ReadVariableOp:0"
    proto.graph.node[3].input[1] = proto.graph.initializer[4].name = variable
    onnx.save(proto, path)
    model, doubts = with_doubts(path)
    assert set(model.graph.trainable) == {
        "coefficient",
        "intercepts",
        model.graph.aliases[variable],
        "half",
    }
    assert list(doubts) == ["half"]
    assert_same(model.run(data := {"x": floats(2, 4)}), run(path, data))
