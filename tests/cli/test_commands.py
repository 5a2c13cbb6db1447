"""The commands, as a user types them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import graphad as ga
from graphad.cli import main
from graphad.graph.vertex import CUSTOM_OPS

ROOT = Path(__file__).parents[2]
LINE = """\
vars: {slope: 2}
inputs: {x: [batch], y: [batch]}
params: {w: 1.0}
vertices:
  guess: slope * w * x
  error: mse(guess, y)
outputs: [guess]
loss: error
"""


@pytest.fixture(autouse=True)
def in_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.yaml").write_text(LINE)
    Path("line.csv").write_text("x,y\n1,1\n2,2\n")


def graphad(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answer(command, status=0):
    return json.loads(graphad(f"{command} --json", status).stdout, parse_constant=pytest.fail)


def test_version():
    assert graphad("--version").stdout == f"graphad {ga.__version__}\n"


def test_example_lists_and_copies_but_keeps_edits():
    assert "handwritten digits" in graphad("example").stdout
    graphad("example digits")
    graphad("example digits")
    assert len(Path("digits.csv").read_text().splitlines()) == 1798
    Path("digits.yaml").write_text("mine")
    assert "digits.yaml" in graphad("example digits", 2).stderr
    assert Path("digits.yaml").read_text() == "mine"


def test_the_digits_train_through_native_code():
    graphad("example digits")
    result = graphad("train digits.yaml --backend native --json")
    assert json.loads(result.stdout)["validation"]["accuracy"] >= 0.97
    assert "100%" in result.stderr

    # New data has no target, and its columns in another order.
    rows = [line.split(",") for line in Path("digits.csv").read_text().splitlines()[:11]]
    Path("new.csv").write_text("\n".join(",".join(row[-2::-1]) for row in rows))
    logits = answer("run runs/digits/best.safetensors --data new.csv")["outputs"]["logits"]
    assert np.argmax(logits, axis=1).tolist() == list(range(10))


def test_check_counts_parameters_and_flops():
    graphad("example mlp_wide")
    found = {each["name"]: each for each in answer("check mlp_wide.yaml")["vertices"]}
    assert found["hidden"]["shape"] == ["batch", 1024]
    assert found["hidden"]["parameters"] == 785 * 1024
    assert found["logits"]["flops"] == 2 * 1024 * 10 + 10


def test_check_folds_blocks():
    graphad("example resnet18")
    text = graphad("check resnet18.yaml").stdout
    assert "11,689,512 trainable parameters" in text
    assert "layer4.1" in text
    assert "layer4.1.conv1" not in text
    assert "layer4.1.conv1" in graphad("check resnet18.yaml --depth 3").stdout
    assert answer("check resnet18.yaml")["flops"] == pytest.approx(2 * 1.814e9, rel=0.01)


def test_run_prints_or_writes_the_outputs():
    assert graphad("run line.yaml --data line.csv").stdout.split() == ["guess", "2", "4"]
    assert graphad("run line.yaml --data line.csv --set slope=1e1 --out o.csv").stdout == ""
    assert Path("o.csv").read_text() == "guess\n10.0\n20.0\n"
    np.savez("x.npz", x=[1, np.nan])
    np.savez("w.npz", w=3)
    assert answer("run line.yaml --data x.npz --params w.npz") == {"outputs": {"guess": [6, None]}}


def test_the_specs_file_is_relative_to_the_spec():
    Path("sub").mkdir()
    Path("sub/line.yaml").write_text(LINE + "data: {file: line.csv}")
    Path("sub/line.csv").write_text("x\n7\n")
    assert answer("run sub/line.yaml")["outputs"] == {"guess": [14]}
    assert answer("run sub/line.yaml --data line.csv")["outputs"] == {"guess": [2, 4]}


def test_grad_gives_the_loss_and_gradients():
    result = answer("grad line.yaml --data line.csv --wrt w --wrt gu* --out g.npz")
    assert result["loss"] == 2.5
    assert result["gradients"]["w"] == {"shape": [], "norm": 10, "min": 10, "max": 10}
    with np.load("g.npz") as gradients:
        assert gradients["guess"].tolist() == [1, 2]


def test_grad_traces_both_passes_on_random_inputs():
    result = graphad("grad line.yaml --trace")
    notice, *lines = result.stderr.splitlines()
    assert "random" in notice
    forward = [line.split()[1] for line in lines if line.startswith("forward")]
    assert sorted(forward) == ["error", "guess", "x", "y"]
    assert [line.split()[1] for line in lines if line.startswith("backward")] == forward[::-1]
    assert "forward" not in result.stdout


def test_a_warning_is_one_line():
    Path("spare.yaml").write_text(LINE.replace("w: 1.0", "w: 1.0, spare: 1.0"))
    stderr = graphad("grad spare.yaml --data line.csv").stderr
    assert stderr == "warning: the gradient of 'error' is zero for 'spare': unused\n"


def test_gradcheck_has_status_1_for_a_disagreement(monkeypatch):
    assert answer("gradcheck line.yaml")["ok"] is True
    failure = SimpleNamespace(ok=False, vertex="guess", entries=[])
    monkeypatch.setattr("graphad.gradcheck", lambda *args, **kwargs: failure)
    assert answer("gradcheck line.yaml", 1)["vertex"] == "guess"


def test_a_diverging_run_has_status_1():
    Path("wild.yaml").write_text(LINE + "dtype: float32\ntrain: {optimizer: sgd(lr=1e6)}")
    result = answer("train wild.yaml --data line.csv --backend numpy --out run", 1)
    assert "starts at 'error', where mse overflows" in result["error"]
    assert np.isfinite(answer("grad run/model.safetensors --data line.csv")["loss"])


def test_a_plugin_runs_before_the_model_is_loaded():
    Path("maker.py").write_text("import shutil\nshutil.copy('line.yaml', 'made.yaml')")
    assert answer("check made.yaml --plugin maker.py")["parameters"] == 1
    Path("broken.py").write_text("\n1 / 0")
    assert graphad("check line.yaml --plugin broken.py", 2).stderr.startswith("broken.py:2: ")


def test_draw_runs_the_model_only_for_data_or_a_report():
    for options, is_run in [
        ("--out g.dot", False),
        ("--out g.dot --data line.csv", True),
        ("--out g.dot --evaluate", True),
        ("--out g.html", True),
        ("--out g.html --no-evaluate", False),
    ]:
        graphad(f"draw line.yaml {options}")
        text = Path(options.split()[1]).read_text()
        assert bool(re.search(r"gradient norm \d", text)) == is_run, options


def test_the_report_of_a_trained_model_has_its_run():
    graphad("train line.yaml --data line.csv --epochs 2 --backend numpy --out run")
    graphad("draw run/model.safetensors --out g.html")
    norm = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])["gradient_norms"]["w"]
    assert f'"norms":{{"w":[[1.0,{norm}]' in Path("g.html").read_text()


def test_draw_writes_the_pass_that_was_asked_for():
    graphad("draw line.yaml --pass backward --out g.dot")
    assert '"error" -> "guess"' in Path("g.dot").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check absent.yaml", "absent.yaml"),
        ("check line.csv", "line.csv"),
        ("check line.yaml --set slope", "NAME=VALUE"),
        ("check line.yaml --set slop=1", "slope"),
        ("check line.yaml --plugin absent.py", "absent.py"),
        ("example digit", "Did you mean 'digits'"),
        ("run line.yaml", "--data"),
        ("run line.yaml --data .", "cannot read"),
        ("run line.yaml --data line.csv --backend cpu", "no back end"),
        ("run line.yaml --data line.csv --out o.txt", ".csv or .npz"),
        ("run line.yaml --data line.csv --out absent/o.csv", "cannot write"),
        ("grad line.yaml --wrt gues", "Did you mean 'guess'"),
        ("train line.yaml --data line.csv --out line.csv", "cannot write"),
        ("draw line.yaml --out g.jpg", ".svg"),
    ],
)
def test_bad_input_has_status_2_and_a_message(command, message):
    result = graphad(command, 2)
    assert message in result.stderr
    assert result.stdout == ""


def test_ctrl_c_is_quiet():
    Path("keys.py").write_text("raise KeyboardInterrupt")
    assert graphad("check line.yaml --plugin keys.py", 130).stderr == "interrupted\n"


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "graphad", "example"]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("command", ["run", "grad"])
def test_results_never_replace_their_weights(command):
    np.savez("w.npz", w=3.0)
    Path("named.yaml").write_text(LINE + "weights: w.npz\n")
    for model in ("line.yaml --params w.npz", "named.yaml"):
        said = graphad(f"{command} {model} --data line.csv --out w.npz", 2).stderr
        assert "replace the weights" in said and np.load("w.npz")["w"] == 3
    graphad(f"{command} line.yaml --data line.csv --out w.npz --overwrite")


def test_results_never_replace_their_data():
    np.savez("line.npz", x=[1], y=[1])
    for command, file in (("run", "line.csv"), ("grad", "line.npz")):
        before = Path(file).read_bytes()
        assert "replace" in graphad(f"{command} line.yaml --data {file} --out ./{file}", 2).stderr
        assert Path(file).read_bytes() == before


def test_profile_needs_no_loss():
    Path("plain.yaml").write_text("inputs: {x: [batch, 2]}\nvertices: {y: tanh(x)}")
    assert {each["pass"] for each in answer("profile plain.yaml")["costs"]} == {"forward"}


@pytest.mark.parametrize(
    ("kind", "rule", "message"),
    [("op", "dy * np.unique(x)", "ga.external"), ("external", "dy * typo", "NameError")],
)
def test_a_fault_in_a_rule_is_bad_input(kind, rule, message, monkeypatch):
    monkeypatch.setitem(CUSTOM_OPS, "own", None)
    lines = ["import numpy as np, graphad as ga", f"@ga.{kind}", "def own(x): return 2 * x"]
    Path("own.py").write_text("\n".join([*lines, f"own.reverse(lambda dy, y, x: {rule})"]))
    Path("own.yaml").write_text("params: {w: 1}\nvertices: {y: own(w)}\nloss: y")
    error = graphad("gradcheck own.yaml --plugin own.py", 2).stderr
    assert error.startswith("own.py:4: ") and message in error


def test_run_says_when_the_weights_are_only_drawn():
    Path("net.yaml").write_text("inputs: {x: [batch]}\nvertices: {y: 'dense(x[:, none], 1)'}")
    assert "untrained" in graphad("run net.yaml --data line.csv").stderr
    np.savez("values.npz", **{"y.weight": [[2.0]], "y.bias": [0.0]})
    assert not graphad("run net.yaml --data line.csv --params values.npz").stderr
    assert not graphad("run line.yaml --data line.csv").stderr


def test_the_values_of_a_pruned_spec_never_replace_the_whole_model():
    ga.loads("inputs: {x: [1, 2]}\nvertices: {y: 'dense(relu(dense(x, 4)), 1)'}").save(
        "m.safetensors"
    )
    whole = Path("m.safetensors").read_bytes()
    graphad("prune m.safetensors --fraction 0.5 --out m.yaml --overwrite", 2)
    assert Path("m.safetensors").read_bytes() == whole
