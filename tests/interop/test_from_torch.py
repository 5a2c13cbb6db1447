import copy
import subprocess
import sys

import numpy as np
import pytest

import graphad as ga

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def first(result):
    return result if isinstance(result, torch.Tensor) else result[0]


class WithLoss(nn.Module):
    """The loss weighs each element differently, so that no norm makes it constant."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        y = first(self.inner(x))
        return {"y": y, "loss": torch.sin(3 * y + 1).mean()}


def assert_close(found, expected, what=""):
    expected = expected.detach().numpy()
    assert found.shape == expected.shape, what
    slack = 1e-4 * max(np.abs(expected).max(), 1e-2)
    np.testing.assert_allclose(found, expected, rtol=0, atol=slack, err_msg=what)


def assert_like_torch(inner, example, other, steps=0, backend="numpy", **options):
    module = WithLoss(inner)
    model = ga.from_torch(module, example, **options)
    model = ga.Model(model.graph, model.params, backend=backend)
    data, expected = {"x": other.numpy()}, module.eval()(other)
    assert_close(model.run(data)["y"], expected["y"])
    trainable = {name: x for name, x in module.named_parameters() if x.requires_grad}
    assert set(model.graph.trainable) == set(trainable)
    found = model.value_and_grad(data)[1]
    wanted = torch.autograd.grad(expected["loss"], [*trainable.values()], materialize_grads=True)
    for name, gradient in zip(trainable, wanted, strict=True):
        assert_close(found[name], gradient, name)
    trainer = ga.Trainer(model, ga.optim.sgd(0.01))
    optimizer = torch.optim.SGD(trainable.values(), 0.01)
    for _ in range(steps):
        trainer.step(data)
        optimizer.zero_grad()
        module.train()(other)["loss"].backward()
        optimizer.step()
    for name, value in module.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            assert_close(model.params[name], value, name)
    return model


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def pair(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(True))

        self.down, self.deep, self.up = pair(3, 4), pair(4, 8), pair(16, 4)
        self.widen, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        deep = self.deep(F.max_pool2d(skip, 2))
        smooth = F.interpolate(deep, size=skip.shape[2:], mode="bilinear", align_corners=True)
        return self.head(self.up(torch.cat([skip, self.widen(deep), smooth], 1)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 6, padding_idx=0)
        self.lstm = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(10, 3)

    def forward(self, x):
        states, (last, _) = self.lstm(self.embed(x))
        return self.head(states + torch.cat([last[-2], last[-1]], 1)[:, None])


def pretrained(kind, configuration, **sizes):
    transformers = pytest.importorskip("transformers")
    return getattr(transformers, kind)(getattr(transformers, configuration)(**sizes))


def ids(rows, length=7):
    return torch.randint(0, 50, (rows, length))


def images(rows):
    return torch.randn(rows, 3, 32, 32)


BERT = {"vocab_size": 50, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
BERT |= {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
GPT = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2}
GPT |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
NETWORKS = {
    "distilbert": (
        lambda: pretrained("DistilBertForSequenceClassification", "DistilBertConfig", **BERT),
        ids,
    ),
    "gpt2": (lambda: pretrained("GPT2LMHeadModel", "GPT2Config", **GPT), ids),
    "resnet": (
        lambda: pretrained(
            "ResNetForImageClassification", "ResNetConfig", embedding_size=8, **STAGES
        ),
        images,
    ),
    "convnext": (
        lambda: pretrained(
            "ConvNextForImageClassification", "ConvNextConfig", num_stages=2, **STAGES
        ),
        images,
    ),
    "unet": (UNet, images),
    "lstm": (Tagger, ids),
    "rnn": (
        lambda: nn.RNN(3, 4, 2, batch_first=True, bidirectional=True),
        lambda n: images(n)[..., 0].mT,
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_runs_and_trains_as_in_pytorch(name, tmp_path):
    make, batch = NETWORKS[name]
    model = assert_like_torch(make(), batch(1), batch(3), steps=5)
    model.save(tmp_path / "saved.safetensors")
    assert ga.load(tmp_path / "saved.safetensors").graph == model.graph


@pytest.mark.slow
def test_the_length_can_be_dynamic_too():
    assert_like_torch(NETWORKS["gpt2"][0](), ids(2), ids(3, 11), dynamic={"x": [0, 1]})


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.scale, self.function = nn.Parameter(torch.randn(4, 6, 6)), function

    def forward(self, x):
        return self.function(x * self.scale)


def through_views(x):
    y = x.clone()
    row = y[:, 1]
    y[:, :, ::2] += 1
    row.mul_(2)
    y[:, 0, 0] = 0
    return y + row[:, None]


def without_gradient(x):
    with torch.no_grad():
        fixed = x.cos()
    return fixed * x + x.detach() ** 2


def joined(*parts):
    return torch.cat([each.flatten(1) for each in parts], 1)


FUNCTIONS = {
    "views": through_views,
    "sizes": lambda x: joined(x.unfold(2, 3, 2) / x.shape[0] ** 0.5, torch.cdist(x, x + 1)),
    "no_grad": without_gradient,
    "pools": lambda x: joined(
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (4, 5)),
        F.adaptive_max_pool2d(x, 2),
        F.pixel_shuffle(x, 2),
        F.interpolate(x, size=(9, 4)),
        F.interpolate(x, scale_factor=2.0, mode="bilinear"),
        F.pad(x, (1, -2, 2, 0)),
        F.pad(x, (1, 2, 2, 0), "reflect"),
    ),
    "reductions": lambda x: joined(
        x.var(1),
        x.std((2, 3), correction=0),
        x.amax(2),
        x.max(3).values,
        x.norm(dim=1),
        F.normalize(x, dim=2),
        x.logsumexp(1),
        x.sort(2, descending=True).values,
        x.topk(2, 3, largest=False).values,
        x.cumsum(1),
    ),
    "indexing": lambda x: joined(
        x[:, [2, 0, 2]],
        x.gather(1, x.argsort(1)[:, :2]),
        x.masked_fill(x > 1, 0.5),
        x.scatter_add(1, x.argsort(1), x * 2),
        *x.chunk(3, 1),
        x.roll((1, 2), (1, 3)).flip(2).tril(),
        x.repeat(1, 2, 1, 1).repeat_interleave(2, 2),
        torch.einsum("bcij,bcjk->bik", x, x),
    ),
    "activations": lambda x: joined(
        F.gelu(x, approximate="tanh"),
        F.glu(x, 1),
        F.softplus(x, 2),
        F.elu(x, 0.5),
        x.clamp(-0.5, 0.5),
        F.group_norm(x, 2),
        F.instance_norm(x),
        F.layer_norm(x, (6, 6)),
        F.rms_norm(x, (6,)),
        F.scaled_dot_product_attention(x, x * 2, x.sin(), is_causal=True),
    ),
    "losses": lambda x: torch.stack(
        [
            F.cross_entropy(x, x.argmin(1), label_smoothing=0.1, ignore_index=2),
            F.nll_loss(x.log_softmax(1), x.argmin(1)),
            F.binary_cross_entropy_with_logits(x, x.detach().sigmoid().round()),
            F.binary_cross_entropy(x.sigmoid(), x.detach().cos().abs()),
            F.smooth_l1_loss(x, x.sin(), beta=0.5),
            F.mse_loss(x, x.cos()),
        ]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_mean_what_they_do_in_pytorch(name):
    assert_like_torch(Calls(FUNCTIONS[name]), torch.randn(2, 4, 6, 6), torch.randn(3, 4, 6, 6))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(4, 4) for _ in range(3))
        self.second.weight = self.third.weight = self.first.weight
        self.first.bias.requires_grad = False
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.5)
        self.register_buffer("offset", torch.randn(4))

    def forward(self, x):
        return self.third(self.second(self.drop(self.norm(self.first(x + self.offset))).tanh()))


def test_ties_buffers_and_layers_keep_their_meaning(tmp_path):
    module = Mixed()
    model = assert_like_torch(module, torch.randn(2, 4), torch.randn(5, 4), backend="native")
    ops = {name: model.graph[f"inner.{name}"].op for name in ("first", "norm", "drop")}
    assert ops == {"first": "dense", "norm": "batchnorm", "drop": "dropout"}
    data = {"x": np.random.default_rng(0).normal(size=(5, 4))}
    ga.Trainer(model, ga.optim.sgd(0.1)).step(data)
    model.save(tmp_path / "saved.safetensors")
    saved, other = ga.load(tmp_path / "saved.safetensors"), WithLoss(copy.deepcopy(module)).eval()
    names = [name for name in other.state_dict() if "num_batches" not in name]
    other.load_state_dict({name: torch.tensor(saved.params[name]) for name in names})
    assert not torch.equal(other.inner.norm.running_mean, module.norm.running_mean)
    assert_close(saved.run(data)["y"], other(torch.tensor(data["x"]).float())["y"])


def test_one_error_lists_all_that_is_not_supported():
    module = Calls(lambda x: torch.special.zeta(x, 2).relu() + x.cummax(1).values)
    with pytest.raises(ga.GraphadError, match=r"special_zeta\n +cummax"):
        ga.from_torch(module, torch.randn(2, 4, 6, 6))


@pytest.mark.slow
def test_a_branch_on_a_size_holds_or_is_refused():
    module = nn.Module()
    module.forward = lambda x: F.pad(x, (0, 1)) if x.shape[0] == 1 or x.shape[1] % 2 else x * 1
    model = ga.from_torch(module, torch.ones(3, 8), dynamic={"x": [0, 1]})
    assert model.run({"x": np.ones((5, 4))})["output"].shape == (5, 4)
    for shape in [(3, 9), (1, 8)]:
        with pytest.raises(ga.GraphadError, match="only for sizes with"):
            model.run({"x": np.ones(shape)})
    with pytest.raises(ga.GraphadError, match="no dynamic size is 1"):
        ga.from_torch(module, torch.ones(1, 8))


def test_a_derivative_of_the_users_own_is_not_lost():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: -gradient)

    with pytest.raises(ga.GraphadError, match="'Reversed' would be lost"):
        ga.from_torch(Calls(Reversed.apply), torch.randn(2, 4, 6, 6))


def test_pytorch_is_imported_only_by_the_call():
    code = "import sys, graphad; graphad.from_torch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
