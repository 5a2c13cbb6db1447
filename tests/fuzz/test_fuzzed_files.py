"""A damaged table, model or checkpoint is refused, or else it can be used."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import graphad as ga
from graphad.io import archives, checksummed, formats
from graphad.training import checkpoint
from tests.fuzz import bad_files
from tests.fuzz.bad_files import ARRAYS, COLUMNS, damaged, edited, joined, split, written
from tests.fuzz.trying import exercise, flipped, rounds, tried

CHECKPOINT = Path("run/checkpoint.safetensors")


@pytest.fixture
def use_table():
    model = ga.loads(bad_files.SPEC, backend="numpy")

    def use(case):
        name, content = case
        Path(name).write_bytes(content)
        model.value_and_grad(ga.load_data(model, name))

    return use


def mutants(files, count):
    rng = random.Random(count)
    return [(name, damaged(each, rng)) for name, each in files.items() for _ in range(count)]


@rounds(10, 80)
def test_damaged_tables(count, use_table):
    assert tried(mutants(bad_files.tables(), count), use_table)


@rounds(1, 10)
def test_damaged_spreadsheets(count, use_table, monkeypatch):
    monkeypatch.delenv("GRAPHAD_MEMORY")
    files = bad_files.spreadsheets()
    assert tried([*files.items(), *mutants(files, count)], use_table)


@pytest.mark.slow
def test_arrays_and_columns_of_every_type(use_table):
    def cases():
        for array in bad_files.odd_arrays():
            yield "a.npy", written(np.save, array)
            for others, name in [(ARRAYS, "x"), (ARRAYS, "y"), (COLUMNS, "a"), (COLUMNS, "y")]:
                yield "a.npz", written(np.savez, **{**others, name: array})
        for cells in bad_files.odd_columns():
            yield from (("a.parquet", bad_files.parquet({**COLUMNS, k: cells})) for k in "ay")

    assert tried(cases(), use_table)


def train(**options):
    Path("rows.csv").write_text(bad_files.CSV)
    model = ga.loads(bad_files.SPEC, backend="numpy")
    return ga.train(model, "rows.csv", out="run", progress=False, plot=False, **options)


@rounds(60, 500)
def test_damaged_models(count):
    def use(content):
        Path("model.safetensors").write_bytes(content)
        model = ga.load("model.safetensors", backend="numpy")
        exercise(model)
        ga.predict(model, "rows.csv")

    content, rng = (train().out / "model.safetensors").read_bytes(), random.Random(count)
    header, body = split(content)
    cases = [joined(each, body) for each in rng.sample(list(edited(header)), count)]
    assert tried([*cases, *(flipped(content, rng) for _ in range(count))], use)


@rounds(50, 500)
def test_a_damaged_checkpoint_is_never_resumed_from(count):
    train()
    content, rng = CHECKPOINT.read_bytes(), random.Random(count)
    whole = checkpoint.read(CHECKPOINT).content()
    for _ in range(count):
        CHECKPOINT.write_bytes(flipped(content, rng))
        try:
            found = checkpoint.read(CHECKPOINT)
        except ga.GraphadError:
            continue
        assert found.content() == whole


@rounds(10, 80)
def test_forged_checkpoints(count):
    """These have the right checksum."""

    def resume(changes):
        tensors = {k: v for k, v in (arrays | changes[0]).items() if v is not None}
        content = checksummed.checksummed_content(formats.CHECKPOINT, changes[1], tensors)
        CHECKPOINT.write_bytes(content)
        train(resume=True, epochs=2)

    train()
    content = CHECKPOINT.read_bytes()
    arrays, metadata = archives.tensors_of(content, ""), archives.metadata_of(content, "")
    run = json.loads(metadata["graphad.content"])
    lines = (json.dumps(each).encode() for each in edited(json.loads(arrays["metrics"].tobytes())))
    cases = [({}, each) for each in edited(run)]
    cases += [({"metrics": np.frombuffer(line, "u1")}, run) for line in lines]
    for name, array in arrays.items():
        others = None, np.zeros(3), np.full(array.shape, np.nan), np.full(array.shape, -1e9)
        cases += [({name: other}, run) for other in others]
    assert tried([({}, run), *random.Random(count).sample(cases, count)], resume)
