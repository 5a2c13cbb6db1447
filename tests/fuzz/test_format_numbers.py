"""What is saved has the number of its format, and a later one is refused before anything else."""

from pathlib import Path

import pytest

import graphad as ga
from tests.fuzz import bad_files

NEWER = "written by a newer graphad, in {} format 2; this one reads up to 1"


@pytest.mark.parametrize(
    "rest",
    ["", "new_section: 1", "new: !tag 1", "new: [", "outputs: again", "new: \x01", "---\na: b"],
)
def test_a_spec(rest):
    text = ga.loads(bad_files.SPEC).graph.to_yaml()
    assert text.startswith("graphad: 1\n")
    with pytest.raises(ga.GraphadError, match=NEWER.format("spec")):
        ga.loads(text.replace("graphad: 1", "graphad: 2") + rest)


@pytest.mark.parametrize("number", ["0", "-1", "1.5", "one", "9" * 5000])
def test_a_number_that_no_format_has(number):
    with pytest.raises(ga.GraphadError, match="as the number of its format"):
        ga.loads(f"graphad: {number}{bad_files.SPEC}")


@pytest.mark.parametrize("kind", ["model", "checkpoint"])
def test_models_and_checkpoints(kind):
    def train():
        model = ga.loads(bad_files.SPEC, backend="numpy")
        ga.train(model, bad_files.COLUMNS, out="run", resume=True, progress=False, plot=False)

    train()
    file = Path(f"run/{kind}.safetensors")
    header, _ = bad_files.split(file.read_bytes())
    stamp = {"graphad.kind": kind, "graphad.format": "1"}
    assert stamp.items() <= header["__metadata__"].items()
    later = {"__metadata__": stamp | {"graphad.format": "2"}, "w": {"dtype": "unheard of"}}
    file.write_bytes(bad_files.joined(later, b""))
    with pytest.raises(ga.GraphadError, match=NEWER.format(kind)):
        ga.load(file) if kind == "model" else train()
