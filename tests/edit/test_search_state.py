"""A folder that was damaged or tampered with is refused, and nothing outside it is touched."""

import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from test_search import contents, search

import graphad as ga
from graphad.io.checksummed import checksummed_content
from graphad.io.formats import SEARCH

STATE = "search.safetensors"
SMALL = {"population": 2, "generations": 1, "epochs": 1, "elites": 0}
ODD = [None, True, -1, 0, 0.5, 10**400, float("nan"), "", "../x", "\ud800", [], [[]], {}, {"a": 1}]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return search(tmp_path_factory.mktemp("original"), **SMALL).out


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "deep" / "out")


def opened(folder):
    with safe_open(folder / STATE, "numpy") as file:
        return load_file(folder / STATE), file.metadata()


def resume(folder):
    return search(folder, resume=True, generations=2)


def test_a_newer_format_is_refused_by_name(folder):
    arrays, metadata = opened(folder)
    save_file(arrays, folder / STATE, metadata | {"graphad.format": "2"})
    with pytest.raises(ga.GraphadError, match=r"newer graphad, in search state format 2"):
        resume(folder)
    shutil.copy(folder / "best.safetensors", folder / STATE)
    with pytest.raises(ga.GraphadError, match="is a model, not a search state"):
        resume(folder)


def test_cut_or_flipped_bytes_are_refused(folder):
    whole, random = (folder / STATE).read_bytes(), np.random.default_rng(0)
    for place in [0, 8, len(whole) - 1, *random.integers(len(whole), size=25)]:
        flipped = whole[:place] + bytes([whole[place] ^ 64]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            (folder / STATE).write_bytes(content)
            before = contents(folder)
            with pytest.raises(ga.GraphadError):
                resume(folder)
            assert contents(folder) == before


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def tampered_many_times(original, folder, seed, count):
    """With a checksum that fits. What is not refused must be harmless."""
    random, refused = np.random.default_rng(seed), 0

    def pick(choices):
        return choices[random.integers(len(choices))]

    for _ in range(count):
        arrays, metadata = opened(original)
        content = json.loads(metadata["graphad.content"])
        if random.random() < 0.7:
            holder, key = pick(list(places_in(content)))
            holder[key] = pick(ODD)
        else:
            array = arrays.pop(key := pick(sorted(arrays)))
            others = [array.astype("int8"), array.reshape(1, -1), np.full_like(array, np.nan)]
            arrays[pick([key, key, key, f"{key}s", f"../{key}", "x"])] = pick(others)
        (folder / STATE).write_bytes(checksummed_content(SEARCH, content, arrays))
        try:
            resume(folder)
        except ga.GraphadError:
            refused += 1
        assert list(folder.parent.iterdir()) == [folder]
    return refused


def test_wrong_types_are_refused(original, folder):
    assert tampered_many_times(original, folder, 0, 40) >= 30


@pytest.mark.parametrize("name", ["../../escaped", "1-0\n"])
def test_a_candidate_cannot_name_another_file(folder, name):
    arrays, metadata = opened(folder)
    text = metadata["graphad.content"].replace('"1-0"', json.dumps(name))
    arrays = {key.replace("1-0/", f"{name}/"): array for key, array in arrays.items()}
    (folder / STATE).write_bytes(checksummed_content(SEARCH, json.loads(text), arrays))
    with pytest.raises(ga.GraphadError, match="damaged: it has the candidate"):
        resume(folder)


@pytest.mark.parametrize("name", ["front", STATE])
def test_links_do_not_lead_out(folder, tmp_path, name):
    (folder / name).symlink_to((folder / name).rename(tmp_path / name))
    with pytest.raises(ga.GraphadError, match="leads out of its folder"):
        resume(folder)


def test_results_are_written_again_from_the_state(original, folder):
    for path in ("best.safetensors", "best.yaml", "candidates.jsonl"):
        (folder / path).write_bytes(b"torn")
    shutil.rmtree(folder / "front")
    (folder / "front").touch()
    with pytest.raises(ga.GraphadError, match="cannot write"):
        search(folder, resume=True)
    (folder / "front").unlink()
    search(folder, resume=True)
    assert contents(folder) == contents(original)
