"""Images, text, iterables of batches, separate validation data, and files that stream."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
import torch
from PIL import Image

import graphad as ga
from graphad.data import streaming

QUIET = {"progress": False, "plot": False}
PHOTOS = """
inputs: {photo: [batch, 3, 8, 8], kind: {shape: [batch], dtype: int}}
vertices:
  logits: dense(mean(conv2d(photo, 4), [2, 3]), 2)
  error: cross_entropy(logits, kind)
outputs: [logits]
loss: error
data:
  file: photos
  images: {photo: {resize: 10, mean: 0.5, std: [0.2, 0.3, 0.4], augment: [crop, flip]}}
train: {optimizer: adam(0.1), batch: 4, epochs: 4, validation: 0.2}
"""
TEXT = """
inputs:
  ids: {shape: [batch, time], dtype: int}
  real: {shape: [batch, time], dtype: bool}
  mood: {shape: [batch], dtype: int}
vertices:
  logits: sum(embedding(ids, 9, 2) * real[:, :, none], 1)
  error: cross_entropy(logits, mood)
outputs: [logits]
loss: error
data:
  file: reviews.csv
  columns: {ids: review}
  text: {ids: {tokenizer: tokenizer.json, mask: real, max_length: 4}}
train: {optimizer: adam(0.5), batch: 2, epochs: 4}
"""
LINE = """
inputs: {x: [batch, 2], y: [batch, 1]}
vertices: {line: "dense(x, 1)", error: "mse(line, y)"}
loss: error
data: {standardize: [x]}
train: {optimizer: sgd(cosine(0.1)), batch: 4, epochs: 3, shuffle: false}
"""
X = np.random.default_rng(0).normal(3, 2, (16, 2)).astype("float32")
ROWS = {"x": X[:12], "y": X[:12, :1] - X[:12, 1:]}
HELD = {"x": X[12:], "y": X[12:, :1]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for channel, kind in enumerate(["red", "green"]):
        Path("photos", kind).mkdir(parents=True)
        for i in range(6):
            pixels = random.integers(0, 100, (12 + i, 15, 3), "uint8")
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(f"photos/{kind}/{i}.{['png', 'JPG'][i % 2]}")
    Path("photos/red/._0.png").write_text("of a file manager")
    words = {word: i for i, word in enumerate(["?", "good", "bad", "very", "film"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    rows = ["good,up", "very bad film,down", '"good, very very good film",up', "bad,down"]
    Path("reviews.csv").write_text("\n".join(["review,mood", *rows]))


def trained(spec, data=None, out="run", **options):
    Path("spec.yaml").write_text(spec)
    model = ga.load("spec.yaml", backend="numpy")
    return model, ga.train(model, data, out=out, **QUIET, **options)


def assert_same(model, other, atol=0.0):
    for path, value in model.params.items():
        np.testing.assert_allclose(other.params[path], value, rtol=0, atol=atol)


@pytest.mark.parametrize("spec", [PHOTOS, TEXT], ids=["images", "text"])
def test_it_resumes_bit_for_bit(spec):
    trained(spec, epochs=2)
    assert_same(trained(spec, epochs=4, resume=True)[0], trained(spec, out="whole")[0])


def test_a_saved_model_names_the_class_of_an_image():
    trained(PHOTOS)
    Image.new("P", (40, 9), (20, 220, 20)).save("new.gif")
    command = [sys.executable, "-m", "graphad", "run", "run/best.safetensors", "--data", "new.gif"]
    assert "green" in subprocess.run(command, capture_output=True, text=True).stdout
    Path("photos/list.csv").write_text("photo\nred/0.png\ngreen\\1.JPG\n")
    found = ga.predict(ga.load("run/model.safetensors"), "photos/list.csv")
    assert list(found["kind"]) == ["red", "green"]


def test_an_image_is_turned_cropped_and_normalised():
    pixels = np.random.default_rng(0).integers(0, 256, (10, 14, 3), "uint8")
    (tags := Image.Exif())[0x0112] = 6  # the camera was on its side
    Image.fromarray(np.rot90(pixels)).save("photos/red/turned.png", exif=tags)
    Path("list.csv").write_text("photo,kind\nphotos/red/turned.png,0\n")
    expected = (pixels[1:9, 3:11] / 255 - 0.5) / [0.2, 0.3, 0.4]
    found = ga.load_data(ga.loads(PHOTOS), "list.csv")["photo"]
    np.testing.assert_allclose(found[0], expected.transpose(2, 0, 1), atol=1e-6)


def test_a_broken_image_is_named_and_costs_no_run():
    whole = trained(PHOTOS, out="whole")[0]
    Path("photos/red/cut.JPG").write_bytes(Path("photos/red/1.JPG").read_bytes()[:-40])
    with pytest.warns(ga.GraphadWarning, match=r"(?s)skipped 1 of the 13 .*cut\.JPG"):
        assert_same(trained(PHOTOS)[0], whole)


def test_a_saved_model_carries_its_tokenizer_and_pads_each_batch():
    widths = set()
    hook = ga.Hook(lambda _, value: widths.add(value.shape[1]), match="ids")
    model, _ = trained(TEXT, hooks=[hook], shuffle=False)
    assert widths == {3, 4}
    assert ga.load_data(model, "reviews.csv")["ids"][1].tolist() == [3, 2, 4, 0]
    Path("tokenizer.json").unlink()
    Path("new.csv").write_text("review\nbad bad thing\ngood\n")
    assert list(ga.predict(ga.load("run/model.safetensors"), "new.csv")["mood"]) == ["down", "up"]


def loader(rows, size):
    tensors = torch.utils.data.TensorDataset(*map(torch.tensor, rows.values()))
    return torch.utils.data.DataLoader(tensors, size)


def test_a_data_loader_trains_like_its_arrays():
    model, run = trained(LINE, ROWS, validation=HELD)
    other, again = trained(LINE, loader(ROWS, 4), "other", validation=loader(HELD, 3))
    assert_same(model, other, 1e-6)
    error = model.run(HELD, ["error"])["error"].item()
    assert [run.validation["error"], again.validation["error"]] == pytest.approx([error] * 2, 1e-5)
    with pytest.raises(ga.GraphadError, match="only once"):
        trained(LINE, iter(loader(ROWS, 4)), "once")


def test_a_large_parquet_file_streams_to_the_same_result(monkeypatch):
    columns = {"a": X[:, 0], "b": ["u"] * 15 + ["v"], "y": [None, *X[1:, 1].tolist()]}
    pyarrow.parquet.write_table(pyarrow.table(columns), "rows.parquet")
    spec = LINE.replace("standardize", "columns: {x: [a, b]}, missing: drop, standardize")
    with pytest.warns(ga.GraphadWarning, match="skipped"):
        whole = trained(spec, "rows.parquet", "whole")[0]
    monkeypatch.setattr(streaming, "_LEAST_BYTES", 0)
    monkeypatch.setattr(streaming, "_PART_CELLS", 15)
    with pytest.warns(ga.GraphadWarning, match="skipped"):
        assert_same(trained(spec, "rows.parquet")[0], whole)


def test_a_folder_of_parts_is_not_taken_for_classes():
    for part in ("train", "test"):
        shutil.copytree("photos", f"all/{part}")
    with pytest.raises(ga.GraphadError, match="would be 'test', 'train'"):
        trained(PHOTOS, "all")


def test_an_image_and_its_mask_are_augmented_alike():
    for kind in ("png", "bmp"):
        Image.open("photos/red/0.png").save(f"same.{kind}")
    Path("pairs.csv").write_text("a,b" + "\nsame.png,same.bmp" * 2)
    spec = """
    inputs: {a: [batch, 3, 8, 8], b: [batch, 3, 8, 8]}
    params: {w: 1}
    vertices: {error: "w * mse(a, b)"}
    loss: error
    data: {images: {a: {augment: [crop, flip]}, b: {augment: [crop, flip]}}}
    """
    assert trained(spec, "pairs.csv")[1].loss == 0
