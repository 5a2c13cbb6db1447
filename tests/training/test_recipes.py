"""Sharing, several losses, adapters, schedules, averages and recurrent states."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

import graphad as ga

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 8, 4))
DATA = {"x": X, "y": Y}
QUIET = {"progress": False, "plot": False}
NET = """
dtype: float64
inputs: {x: [batch, 4], y: [batch, 4]}
vertices:
  first: dense(x, 6)
  normed: batchnorm(first)
  last: dense(tanh(normed), 4)
  error: mse(last, y)
  other: mae(last, x)
outputs: [last]
loss: error
"""
TWINS = """
inputs: {x: [batch, 4], y: [batch, 4]}
blocks:
  encoder(x, units=3):
    hidden: batchnorm(dense(x, 5))
    aside: dense(hidden, 2)
    return: dense(tanh(hidden), units)
vertices:
  a: encoder(x)
  b: encoder(y, share=a)
  c: encoder(x + y, share=b)
  error: mse(a, b) + mean(c) + mean(b.aside)
outputs: [a, b]
loss: error
"""


def net(text=NET, **options):
    return ga.loads(text, backend="numpy", **options)


def assert_same(found, expected, **options):
    for path in expected:
        np.testing.assert_allclose(found[path], expected[path], err_msg=path, atol=1e-12, **options)


def test_a_shared_block_is_the_same_function():
    model = net(TWINS)
    assert all(path.startswith("a.") for path in model.params)
    assert ga.loads(model.graph.to_yaml()).graph == model.graph
    np.testing.assert_array_equal(model.run(DATA)["b"], model.run({"x": Y, "y": X})["a"])
    assert ga.gradcheck(model, DATA)
    with pytest.raises(ga.GraphadError, match="no call with parameters of the same shapes"):
        net(TWINS.replace("y, share", "y, 2, share"))


def test_a_block_of_python_shares_too_unless_it_takes_share_itself():
    x, layer = ga.input("x", ["batch", 4]), ga.block(lambda x: ga.dense(x, 4))
    a = layer(x, name="a")
    b = ga.block(lambda x, share: x * share)(layer(a, share=a), share=2, name="b")
    model = ga.Model(ga.Graph([a, b]))
    found, (weight, bias) = model.run({"x": X}), model.params.values()
    np.testing.assert_allclose(found["b"], 2 * (found["a"] @ weight.T + bias), atol=1e-6)


def test_choosing_parameters_does_not_change_what_is_computed():
    model, whole = net(), net(NET.replace("loss: error", "loss: other"))
    before = copy.deepcopy(dict(model.params))
    trainer = ga.Trainer(model, ga.optim.sgd(0.1), loss="other", params="last.*")
    trainer = pickle.loads(pickle.dumps(trainer))
    assert trainer.step(DATA) == ga.Trainer(whole, ga.optim.sgd(0.1)).step(DATA)
    expected = {k: (whole.params if k.startswith("last") else before)[k] for k in before}
    assert_same(trainer.model.params, expected)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_gradients_from_elsewhere_make_the_same_step(backend):
    models = [ga.loads(NET.replace("batchnorm", "tanh"), backend=backend) for _ in range(2)]
    own, given = (ga.Trainer(model, ga.optim.adam(0.1, clip_norm=0.5)) for model in models)
    for _ in range(3):
        own.step(DATA)
        given.apply(given.model.value_and_grad(DATA)[1])
    assert_same(given.model.params, own.model.params)
    with pytest.raises(ga.GraphadError, match=r"Did you mean 'last\.bias'"):
        given.apply({"last.bais": np.zeros(4)})
    with pytest.raises(ga.GraphadError, match="shape"):
        given.apply({"last.bias": np.zeros(3)})


def test_adapters_start_as_nothing_and_merge_into_the_same_function():
    model = net()
    adapted = ga.edit.add_lora(model, ["first", "last"], 1, alpha=2, train="last.bias")
    assert_same(adapted.run(DATA), model.run(DATA))
    factors = {f"{layer}.lora_{x}" for layer in ("first", "last") for x in "ab"}
    assert set(adapted.graph.trainable) == {*factors, "last.bias"}
    trainer = ga.Trainer(adapted, ga.optim.adam(0.1))
    losses = [trainer.step(DATA) for _ in range(9)]
    assert losses[-1] < 0.8 * losses[0]
    merged = ga.edit.merge_lora(net(adapted.graph.to_yaml(), params=adapted.params))
    assert merged.params.keys() == model.params.keys()
    assert_same(merged.run(DATA), adapted.run(DATA))


def test_a_run_stores_what_is_frozen_once(tmp_path):
    def train(out, **options):
        wide = net(NET.replace("dense(x, 6)", "dense(dense(x, 500), 500)"))
        adapted = ga.edit.add_lora(wide, "last", 2)
        ga.train(adapted, DATA, out=tmp_path / out, **QUIET, **options)
        return adapted

    whole = train("whole", epochs=3)
    sizes = {file.name: file.stat().st_size for file in (tmp_path / "whole").iterdir()}
    assert sum(sizes.values()) < 1.1 * sizes["model.safetensors"]
    train("parts", epochs=1)
    assert_same(train("parts", epochs=3, resume=True).params, whole.params, rtol=0)
    assert_same(ga.load(tmp_path / "parts/best.safetensors").params, whole.params, rtol=0)
    (tmp_path / "parts/model.safetensors").unlink()
    with pytest.raises(ga.GraphadError, match=r"model\.safetensors"):
        ga.load(tmp_path / "parts/best.safetensors")


def rates(schedule, scores, **options):
    model = net("params: {w: 0.0}\nvertices: {y: -w}\nloss: y")
    trainer, places = ga.Trainer(model, ga.optim.sgd(schedule), **options), [0.0]
    for score in scores:
        trainer.step()
        trainer.observe(score)
        places.append(float(model.params["w"]))
    return np.diff(places)


def test_linear_and_plateau_follow_pytorch():
    found = rates(ga.optim.linear(1.0, end=0.2), range(6), total_steps=4)
    np.testing.assert_allclose(found, [1, 0.8, 0.6, 0.4, 0.2, 0.2])
    scores, optimizer = (
        [5, 4, 4, 4, 4, 3, 3.5, 3, 3, 3, 3, 3, 3],
        torch.optim.SGD([torch.ones(1)], 1),
    )
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 1, min_lr=0.1)
    expected = [(optimizer.param_groups[0]["lr"], plateau.step(x))[0] for x in scores]
    np.testing.assert_allclose(rates(ga.optim.plateau(1.0, 0.5, 1, end=0.1), scores), expected)


def test_a_run_gives_the_average_and_resumes_the_weights(tmp_path):
    model, seen = net(), []
    trainer = ga.Trainer(model, optimizer := ga.optim.sgd(ga.optim.plateau(0.1), average=0.7))
    for _ in range(4):
        trainer.step(DATA)
        seen.append(model.params["last.weight"].copy())
    expected = {"last.weight": np.average(seen, 0, 0.7 ** np.arange(4)[::-1])}
    assert_same(trainer.averaged().params, expected)
    for epochs in (2, 4):
        options = {"optimizer": optimizer, "epochs": epochs, "resume": True}
        ga.train(model := net(), DATA, out=tmp_path, **options, **QUIET)
    assert_same(model.params, expected)
    assert_same(ga.load(tmp_path / "model.safetensors").params, expected)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_recurrent_layer_is_pytorchs_on_packed_rows(backend):
    module, lengths = torch.nn.LSTM(3, 2, batch_first=True, bidirectional=True), [2, 5, 1]
    x, h, c = (torch.randn(shape, requires_grad=True) for shape in [(3, 5, 3), *[(2, 3, 2)] * 2])
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, False)
    states, ends = module(packed, (h, c))
    states = torch.nn.utils.rnn.pad_packed_sequence(states, True)[0]
    (loss := sum(each.sin().sum() for each in (states, *ends))).backward()
    spec = """
    inputs: {x: [batch, t, 3], h: [2, batch, 2], c: [2, batch, 2], n: {shape: [batch], dtype: int}}
    vertices:
      l0: lstm(x, 2, lengths=n, h0=h[0], c0=c[0], return_state=true)
      reverse: lstm(x, 2, true, lengths=n, h0=h[1], c0=c[1], return_state=true)
      y: >
        sum(sin(l0[0])) + sum(sin(l0[1]) + sin(l0[2]))
        + sum(sin(reverse[0])) + sum(sin(reverse[1]) + sin(reverse[2]))
    loss: y
    """
    params = {
        f"{k.rpartition('_')[2]}.{k.partition('_l0')[0]}": v for k, v in module.named_parameters()
    }
    data = {"x": x, "h": h, "c": c}
    model = ga.loads(spec, params=params, backend=backend)
    value, found = model.value_and_grad(data | {"n": lengths}, list(data))
    assert value == pytest.approx(loss.item(), abs=1e-5)
    for name, tensor in data.items():
        np.testing.assert_allclose(found[name], tensor.grad, atol=1e-5)


def test_weights_from_shards_in_bfloat16_under_globs(tmp_path):
    weights = {f"net.{i}.fc.weight": torch.randn(4, 4).bfloat16() for i in range(2)}
    for name, tensor in weights.items():
        safetensors.torch.save_file({name: tensor}, tmp_path / f"{name}.safetensors")
    homes = ", ".join(f'"{name}": "{name}.safetensors"' for name in weights)
    (index := tmp_path / "model.safetensors.index.json").write_text(
        f'{{"weight_map": {{{homes}}}}}'
    )
    spec = "inputs: {x: [batch, 4]}\nvertices:\n  h0: dense(x, 4, false)\n  h1: dense(h0, 4, false)"
    for source in (weights, index):
        model = net(spec, params=source, rename={"net.*.fc": "h*"})
        np.testing.assert_array_equal(model.params["h1.weight"], weights["net.1.fc.weight"].float())
