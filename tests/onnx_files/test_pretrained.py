"""Two real models from Hugging Face, against PyTorch and onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download

import graphad as ga
from benchmarks.pytorch_models import ResNet18
from tests.onnx_files.helpers import assert_same, floats, round_trip, run, session

pytestmark = pytest.mark.models
RESNET = Path(__file__).parents[2] / "specs" / "resnet18.yaml"
CLASSIFIER = """
vars: {source: model.onnx}
models: {minilm: source}
inputs:
  ids: {shape: [batch, time], dtype: int}
  label: {shape: [batch], dtype: int}
vertices:
  base: minilm(ids, attention_mask=ones_like(ids), token_type_ids=zeros_like(ids))
  logits: dense(mean(base, axis=1), 2)
  error: cross_entropy(logits, label)
outputs: [logits]
loss: error
"""


@pytest.fixture(scope="module")
def resnet_weights():
    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


@pytest.fixture(scope="module")
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.mark.parametrize("training", [False, True])
def test_resnet_matches_pytorch(resnet_weights, training):
    module = ResNet18().double().train(training)
    module.load_state_dict(safetensors.torch.load_file(resnet_weights))
    data, logits = {"image": floats(2, 3, 224, 224), "label": np.array([3, 700])}, []
    module.fc.register_forward_hook(lambda _, __, output: logits.append(output.detach().numpy()))
    module(torch.tensor(data["image"]).double(), torch.tensor(data["label"])).backward()
    model = ga.load(RESNET, params=resnet_weights, backend="native")
    assert_same(model.run(data, training=training), {"fc": logits[0]}, 1e-4)
    # In float32, rounding moves some units across the corner of a relu.
    wide = ga.Model(model.graph.replace(dtype="float64"), model.params, backend="native")
    grads = wide.value_and_grad(data, training=training)[1]
    assert_same(grads, {name: p.grad.numpy() for name, p in module.named_parameters()}, 1e-8)


def test_resnet_pruned_by_30_percent_runs_in_onnxruntime(resnet_weights, tmp_path):
    whole = ga.load(RESNET, params=resnet_weights)
    pruned = ga.prune(whole, 0.3)
    counts = [sum(each.size for each in model.params.values()) for model in (pruned, whole)]
    assert counts[0] < 0.7 * counts[1]
    round_trip(pruned, tmp_path / "pruned.onnx", {"image": floats(2, 3, 224, 224)}, tolerance=1e-4)


def tokens(batch, time):
    rng = np.random.default_rng([batch, time])
    mask = np.arange(time) < rng.integers(time // 2 + 1, time + 1, (batch, 1))
    return {
        "input_ids": rng.integers(1000, 30000, (batch, time)),
        "attention_mask": mask.astype("int64"),
        "token_type_ids": rng.integers(0, 2, (batch, time)),
    }


def test_minilm_matches_onnxruntime_and_exports_again(minilm, tmp_path):
    model = ga.load(minilm, backend="native")
    ops = [vertex.op for vertex in model.graph.expressions]
    assert [ops.count(op) for op in ("dense", "layernorm", "gelu")] == [36, 13, 6]
    model.save(tmp_path / "again.onnx")
    onnx.checker.check_model(tmp_path / "again.onnx", full_check=True)
    original, exported = session(minilm), session(tmp_path / "again.onnx")
    for shape in [(1, 1), (1, 7), (3, 16), (2, 130)]:
        expected = run(original, data := tokens(*shape))
        assert_same(model.run(data), expected)
        assert_same(run(exported, data), expected)
    with pytest.raises(ga.GraphadError, match="sequence_length = 513"):
        model.run(tokens(1, 513))


def test_minilm_gradients_against_differences_of_onnxruntime(minilm):
    model, data, cotangent = ga.load(minilm, backend="native"), tokens(2, 9), floats(2, 9, 384)
    grads = model.vjp(data, cotangent)[1]
    assert sum(each.size for each in grads.values()) == 22_565_376
    assert all(each.any() for each in grads.values())

    def moved(part, step):
        proto = onnx.load(minilm)
        for tensor in (t for t in proto.graph.initializer if t.name in grads and part in t.name):
            tensor.raw_data = (model.params[tensor.name] + step * grads[tensor.name]).tobytes()
        runtime = session(proto.SerializeToString())
        return np.vdot(run(runtime, data)["last_hidden_state"].astype(float), cotangent)

    names = {path: name for name, path in model.graph.aliases.items()}
    for part in ("word_embeddings", "MatMul", "LayerNorm", "dense.bias"):
        slope = sum(float(np.vdot(g, g)) for p, g in grads.items() if part in names.get(p, p))
        step = 0.3 / slope
        assert (moved(part, step) - moved(part, -step)) / (2 * step) == pytest.approx(slope, 5e-3)


@pytest.mark.parametrize("freeze", ["base.*", "base.embeddings.*"])
def test_minilm_fine_tunes_under_a_new_head(minilm, freeze, tmp_path):
    def batch(
        seed,
    ):  # the vocabulary has the numbers 1 to 9 from 1015 on, and the letters from 1037
        rng = np.random.default_rng(seed)
        label = rng.integers(0, 2, 16)
        return {"ids": rng.integers(0, 9, (16, 6)) + 1015 + 22 * label[:, None], "label": label}

    model = ga.loads(CLASSIFIER, vars={"source": minilm}, backend="native")
    before = {path: array.copy() for path, array in model.params.items()}
    trainer = ga.Trainer(model, ga.optim.adam(1e-2 if freeze == "base.*" else 2e-4, freeze=freeze))
    for seed in range(12):
        trainer.step(batch(seed))
    moved = {path for path in before if not np.array_equal(before[path], model.params[path])}
    assert moved == {path for path in before if not path.startswith(freeze[:-1])}
    model.save(tmp_path / "tuned.onnx")
    results = run(tmp_path / "tuned.onnx", unseen := batch(99))
    assert_same(model.run(unseen), results)
    assert np.array_equal(results["logits"].argmax(1), unseen["label"])
