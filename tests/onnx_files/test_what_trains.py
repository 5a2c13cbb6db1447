"""The tensors of a file train as they did before the export, or loading it warns."""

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


def trained_alike(module, dynamo, path, axes=BATCH):
    """The doubts, once two steps of descent have given the same function as in PyTorch."""
    x = torch.randn(2, 3, 4)
    export(module.eval(), x, path, dynamo, axes)
    (model, doubts), data = with_doubts(path), {"x": x.numpy()}
    optimizer, cotangent = torch.optim.SGD(module.parameters(), 0.02), torch.randn_like(module(x))
    for _ in range(2):
        optimizer.zero_grad()
        module(x).backward(cotangent)
        optimizer.step()
        for name, grad in model.vjp(data, cotangent.numpy())[1].items():
            model.params[name] -= 0.02 * grad
    assert_same(model.run(data), {"y": module(x).detach().numpy()}, 1e-4)
    return doubts


# The module, and whether graphad must guess.
RECORDED = {
    "decoder": (decoder, True),
    "gains": (lambda: nn.Sequential(gain(), gain(), gain()), True),
    "adapters": (lambda: nn.Sequential(adapter(), adapter()), True),
    "zero biases": (
        lambda: nn.Sequential(
            unbiased(nn.Conv1d(3, 4, 1), nn.ConvTranspose1d(4, 6, 2, groups=2)),
            nn.Flatten(),
            unbiased(nn.Linear(30, 4), nn.Linear(4, 4)),
        ),
        False,
    ),
    "norms": (
        lambda: nn.Sequential(nn.LayerNorm(4), nn.Flatten(0, 1), nn.BatchNorm1d(4, affine=False)),
        False,
    ),
    "tied": (tied, False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_a_fresh_module_from_the_newer_exporter(name, tmp_path):
    torch.manual_seed(0)
    make, is_guessed = RECORDED[name]
    doubts = trained_alike(make(), True, tmp_path / "m.onnx")
    assert bool(doubts) == is_guessed
    assert all("trains apart" in each for each in doubts.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "parts", "doubted"),
    [
        (lambda m, x: (x * (1 + m.a)).tanh() * (1 + m.b), (0, 4), "b"),  # in one module
        (lambda m, x: (x * m.a).tanh() * m.b, (1,), "b"),  # which multiply by one
        (lambda m, x: (x * m.a + m.b).sin() * m.a.reciprocal(), (1, 4), "a"),
    ],
)
def test_a_parameter_that_cannot_be_parted_is_in_doubt(call, parts, doubted, tmp_path):
    module = Made(lambda m, x: call(m, x).exp(), a=filled(*parts), b=filled(*parts))
    export(module.eval(), torch.randn(2, 4), tmp_path / "m.onnx", True, BATCH)
    assert doubted in with_doubts(tmp_path / "m.onnx")[1]


# With a fixed batch, the exporter also stores a constant of zeros as one with an equal weight.
BY_POSITION = {
    "gru": lambda: recurrent(nn.GRU),
    "lstm": lambda: recurrent(nn.LSTM, bidirectional=True),
    "prefix": lambda: Made(
        lambda m, x: torch.cat([torch.zeros(2, 1, 4), x, m.a], 1).exp(), a=filled(0, 2, 1, 4)
    ),
    "token": lambda: Made(
        lambda m, x: (torch.where(x > 0, torch.zeros(4), m.a) + x).exp(), a=filled(0, 4)
    ),
    "tied head": lambda: Made(
        lambda m, x: m.e((x[..., 0] > 0).long()).tanh() @ m.e.weight.T, e=nn.Embedding(5, 4)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_POSITION)
def test_equal_tensors_of_one_call_are_told_apart(name, tmp_path):
    torch.manual_seed(0)
    assert trained_alike(BY_POSITION[name](), True, tmp_path / "m.onnx", {}) == {}


WORKED_OUT = {
    "pruned": (pruned, "'0.weight_mask', '0.weight_orig' by mul"),
    "normed": (lambda: parametrizations.weight_norm(nn.Linear(4, 4)), "linalg_vector_norm"),
    "positive": (lambda: Made(lambda m, x: x * m.a.exp(), a=filled(0.5, 4)), "'a' by exp"),
    "symmetric": (lambda: Made(lambda m, x: x @ (m.a + m.a.T), a=filled(1, 4, 4)), "by add"),
    "padded": (
        lambda: Made(lambda m, x: x * torch.cat([m.a, torch.zeros(2)]), a=filled(2, 2)),
        "by cat",
    ),
    "tiled": (
        lambda: Made(lambda m, x: x * m.a.repeat(2), a=nn.Parameter(torch.randn(2))),
        "by repeat",
    ),
    "no mere transpose": (
        lambda: Made(lambda m, x: (x @ m.a).sigmoid() @ (m.a.T * 3), a=filled(0, 4, 2)),
        "trains apart",
    ),
    "repeated": (
        lambda: Made(lambda m, x: torch.cat([m.a.expand(2, 1, 4), x], 1), a=filled(2, 1, 1, 4)),
        "'a' by expand",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKED_OUT)
def test_a_weight_that_lost_its_constraint_is_in_doubt(name, tmp_path):
    make, words = WORKED_OUT[name]
    export(make().eval(), torch.randn(2, 3, 4), tmp_path / "m.onnx", True, {})
    assert [words in each for each in with_doubts(tmp_path / "m.onnx")[1].values()] == [True]


@pytest.mark.parametrize(
    ("make", "doubted"),
    [
        (pruned, "0.onnx_MatMul"),
        (lambda: Made(lambda m, x: x * m.class_weights, class_weights=torch.rand(4)), "class_w"),
        (lambda: Made(lambda m, x: x + m.alibi_bias, alibi_bias=torch.rand(4)), "alibi_bias"),
        (
            lambda: nn.Sequential(
                Made(lambda m, x: nn.functional.layer_norm(x + m.pe, (4,)), pe=torch.rand(3, 4))
            ),
            "0.pe",
        ),
    ],
)
def test_the_older_exporter_s_masks_and_buffers_are_in_doubt(make, doubted, tmp_path):
    export(make().eval(), torch.randn(2, 3, 4), tmp_path / "m.onnx", False, BATCH)
    assert [each.startswith(doubted) for each in with_doubts(tmp_path / "m.onnx")[1]] == [True]


def test_nothing_is_guessed_about_a_file_that_graphad_wrote(tmp_path):
    x, values = ga.input("x", [2, 3]), floats(3, 4)
    y = x @ ga.param("val_1", [3, 4], init=values) @ ga.param("val_2", [4, 3], init=values.T)
    ga.Model(ga.Graph([y])).save(tmp_path / "m.onnx")
    model, doubts = with_doubts(tmp_path / "m.onnx")
    assert (set(model.graph.trainable), doubts) == ({"val_1", "val_2"}, {})


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_folded_batch_norm_is_no_doubt(dynamo, tmp_path):
    net = nn.Sequential(nn.Conv1d(3, 4, 1, bias=False), nn.BatchNorm1d(4), nn.Tanh())
    net.extend([nn.Conv1d(4, 5, 1), nn.BatchNorm1d(5)])
    nn.init.normal_(net[1].bias)
    nn.init.zeros_(net[3].bias)
    export(net.eval(), torch.randn(2, 3, 4), tmp_path / "m.onnx", dynamo, BATCH)
    model, doubts = with_doubts(tmp_path / "m.onnx")
    assert ([model.params[each].size for each in model.graph.trainable], doubts) == (
        [12, 4, 20, 5],
        {},
    )


TRACED = {
    "reconstruction": (
        lambda: Made(lambda m, x: m.reconstruction(x), reconstruction=nn.Linear(4, 1)),
        "",
    ),
    "value head": (lambda: Made(lambda m, x: m.val_head(x), val_head=nn.Linear(4, 1)), ""),
    "functional": (
        lambda: Made(
            lambda m, x: nn.functional.conv1d(x, m.conv_weight, m.conv_bias).sin(),
            conv_weight=nn.Parameter(torch.eye(3)[..., None]),
            conv_bias=filled(0.5, 3),
        ),
        "",
    ),
    "blend": (lambda: Made(lambda m, x: (1 - m.a) * x, a=filled(0.3, 1)), "may have been a buffer"),
    "exponent": (lambda: Made(lambda m, x: x.abs() ** m.p, p=filled(2)), "may have been a buffer"),
    "cast mask": (lambda: attention(lambda s, mask: s.where(mask.bool(), 0.0)), ""),
    "factor mask": (lambda: attention(lambda s, mask: s * mask - (1 - mask)), "to be a mask"),
}


@pytest.mark.parametrize("name", TRACED)
def test_a_module_from_the_older_exporter(name, tmp_path):
    torch.manual_seed(0)
    make, words = TRACED[name]
    doubts = trained_alike(make(), False, tmp_path / "m.onnx")
    assert [words in each for each in doubts.values()] == [True] * bool(words)


def test_a_buffer_that_lost_its_name_is_in_doubt_wherever_the_file_is_loaded(tmp_path):
    module = Made(lambda m, x: m.c((x @ m.b.T).sin()), b=torch.randn(3, 4), c=nn.Linear(3, 2))
    export(module.eval(), torch.randn(2, 5, 4), path := tmp_path / "m.onnx", False, BATCH)
    model, doubts = with_doubts(path)
    assert [model.params[each].shape for each in doubts] == [(4, 3)]
    spec = tmp_path / "spec.yaml"
    spec.write_text("models: {net: m.onnx}\ninputs: {x: [batch, 5, 4]}\nvertices:\n  y: net(x)\n")
    with pytest.warns(ga.GraphadWarning, match=r"onnx_MatMul.*graphad convert .*m\.onnx"):
        ga.load(spec)
    assert all("may not train" in command("check", str(each)).stderr for each in (path, spec))
    listed = command("convert", str(path), str(tmp_path / "m.yaml"), "--json")
    assert json.loads(listed.stdout)["doubts"] == doubts
    assert "may not train" not in listed.stderr
    ga.load(tmp_path / "m.yaml")  # which says what trains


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
    }
    assert list(doubts) == ["half"]
    assert_same(model.run(data := {"x": floats(2, 4)}), run(path, data))
