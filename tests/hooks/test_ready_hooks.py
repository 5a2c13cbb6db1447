"""The ready hooks, against NumPy and PyTorch."""

import json
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import graphad as ga
from graphad.backends.native.executable import Executable
from graphad.cli import main

NET = """
inputs: {x: [batch, 5], y: [batch, 2]}
vertices:
  hidden: relu(dense(x, 7))
  guess: dense(hidden, 2)
  error: mse(guess, y)
outputs: [guess]
loss: error
"""
LOOP = """
dtype: float64
params: {rate: 0.5}
blocks:
  step(level):
    outflow: rate * sqrt(level)
    return: level - outflow
vertices: {levels: "scan(step, 9.0, times=4)", error: sum(levels ** 2)}
loss: error
"""
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(33, 5)), "y": RANDOM.normal(size=(33, 2))}
backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def by_torch(model, change=lambda gradient: gradient):
    """The values of the vertices, and the gradients of those and of the parameters."""
    p = {path: torch.tensor(array, requires_grad=True) for path, array in model.params.items()}
    x, y = (torch.tensor(DATA[name], dtype=torch.float32) for name in "xy")
    hidden = torch.relu(x @ p["hidden.weight"].T + p["hidden.bias"])
    hidden.register_hook(change)
    guess = hidden @ p["guess.weight"].T + p["guess.bias"]
    error = torch.nn.functional.mse_loss(guess, y)
    tensors = {"hidden": hidden, "guess": guess, "error": error}
    for tensor in tensors.values():
        tensor.retain_grad()
    error.backward()
    values = {path: each.detach().numpy() for path, each in {"x": x, "y": y, **tensors}.items()}
    return values, {path: each.grad.numpy() for path, each in (tensors | p).items()}


def figures(array):
    array = np.asarray(array, "float64")
    finite = array[np.isfinite(array)]
    return {
        "mean": finite.mean(),
        "std": finite.std(),
        "min": finite.min(),
        "max": finite.max(),
        "norm": np.linalg.norm(finite),
        "zero_share": (array == 0).mean(),
        "non_finite": array.size - finite.size,
    }


def assert_line(line, array):
    expected = figures(array)
    assert {key: line[key] for key in expected} == pytest.approx(expected, rel=1e-4, abs=0)


@backends
def test_statistics_of_both_passes(backend):
    model, hook = ga.loads(NET, backend=backend), ga.hooks.statistics(extremes=True)
    _, found = model.value_and_grad(DATA, hooks=[hook])
    values, gradients = by_torch(model)
    assert " ".join(line["vertex"] for line in hook.latest) == (
        "x y hidden guess error error guess hidden"
    )
    for line in hook.latest:
        assert_line(line, (values if line["pass"] == "forward" else gradients)[line["vertex"]])
    assert found["hidden.weight"] == pytest.approx(gradients["hidden.weight"], abs=1e-6)


@backends
@pytest.mark.parametrize(
    "values", [[1e-30, 3e-30, 0], [1e30, -3e30, 1], [4096, 4097, 4099], [1, -np.inf, np.nan]]
)
def test_statistics_of_awkward_numbers(backend, values):
    model = ga.Model(ga.Graph(ga.input("x", [3])), backend=backend)
    hook, plain = ga.hooks.statistics(extremes=True), ga.hooks.statistics()
    model.run({"x": values}, hooks=[hook, plain])
    assert_line(hook.latest[0], np.float32(values))
    assert plain.latest == [{k: v for k, v in hook.latest[0].items() if k not in ("min", "max")}]


@backends
def test_the_spread_of_float64_survives_a_large_mean(backend):
    model = ga.Model(ga.Graph(ga.input("x", [3]), dtype="float64"), backend=backend)
    model.run({"x": 1e9 + np.arange(3)}, hooks=[hook := ga.hooks.statistics()])
    assert hook.latest[0]["std"] == pytest.approx((2 / 3) ** 0.5)


def test_statistics_never_leave_compiled_code(monkeypatch):
    monkeypatch.setattr(Executable, "_finish", lambda *_: pytest.fail("it called out"))
    trainer = ga.Trainer(ga.loads(NET, backend="native"), ga.optim.sgd(lr=0.1))
    hook = ga.hooks.statistics()
    trainer.step(DATA, hooks=[hook, ga.hooks.nan_guard("*")])
    assert len(hook.latest) == 8


def test_statistics_as_json_lines_and_for_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    file, board = tmp_path / "new" / "lines.jsonl", tmp_path / "board"
    hook = ga.hooks.statistics("err*", file, every=2, tensorboard=board)
    trainer = ga.Trainer(ga.loads(NET, backend="numpy"), ga.optim.sgd(lr=0.1))
    losses = [trainer.step(DATA, hooks=[hook]) for _ in range(5)]
    expected = [(step, losses[step]) for step in (0, 2, 4)]
    lines = map(json.loads, file.read_text().splitlines())
    assert [(each["step"], each["mean"]) for each in lines if each["pass"] == "forward"] == expected
    events = EventAccumulator(str(board)).Reload().Scalars("error/forward/mean")
    assert [(event.step, event.value) for event in events] == expected


def test_tensorboard_is_an_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorboardX.event_file_writer", None)
    with pytest.raises(ga.GraphadError, match=r"\[tensorboard\]"):
        ga.hooks.statistics(tensorboard=tmp_path)


@backends
def test_recording(backend, tmp_path):
    model, hook = ga.loads(NET, backend=backend), ga.hooks.record(["hid*", "guess"], tmp_path)
    model.value_and_grad(DATA, hooks=[hook], step=7)
    values, gradients = by_torch(model)
    saved = np.load(tmp_path / "step-000007.npz")
    assert (list(hook.values), len(saved)) == (["hidden", "guess"], 4)
    for path in hook.values:
        assert hook.values[path] == pytest.approx(values[path], abs=1e-6)
        assert saved[f"backward/{path}"] == pytest.approx(gradients[path], abs=1e-6)


@backends
def test_a_loop_is_measured_as_plain_hooks_see_it(backend):
    model, seen = ga.loads(LOOP, backend=backend), []
    model.value_and_grad(hooks=[ga.Hook(*[lambda _, array: seen.append(array)] * 2, "*.outflow")])
    recording = ga.hooks.record("*.outflow")
    statistics = ga.hooks.statistics("*.outflow", extremes=True)
    model.value_and_grad(hooks=[recording, statistics])
    assert recording.values["levels.outflow"] == pytest.approx(seen[0])
    assert_line(statistics.latest[1], seen[1])


CHANGES = {
    "scale": (ga.hooks.scale_gradient("hidden", 3), lambda g: 3 * g),
    "reverse": (ga.hooks.reverse_gradient("hid*", 0.5), lambda g: -0.5 * g),
    "value": (ga.hooks.clip_gradient("hidden", value=1e-3), lambda g: g.clamp(-1e-3, 1e-3)),
    "norm": (ga.hooks.clip_gradient("hidden", norm=1e-2), lambda g: g * (1e-2 / g.norm())),
    "a norm that is not reached": (ga.hooks.clip_gradient("hidden", norm=100), lambda g: g),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changing_a_gradient(name):
    model, (hook, change) = ga.loads(NET, backend="numpy"), CHANGES[name]
    recording = ga.hooks.record("hidden")
    _, found = model.value_and_grad(DATA, hooks=[recording, hook])
    expected = by_torch(model, change)[1]
    for path, gradient in (found | recording.gradients).items():
        assert gradient == pytest.approx(expected[path], abs=1e-6)


def test_clipping_a_gradient_whose_squares_overflow():
    w = ga.param("w", [1.0, 1.0])
    model = ga.Model(ga.Graph(loss=ga.sum(ga.exp(w - 1, name="h") * [3e30, 4e30])))
    _, found = model.value_and_grad(hooks=[ga.hooks.clip_gradient("h", norm=1)])
    assert found["w"] == pytest.approx([0.6, 0.8])


@backends
@pytest.mark.parametrize(
    ("op", "which"), [("log(-1 - {})", "forward"), ("sqrt({} + 1e9 - 1e9)", "backward")]
)
def test_the_guard_names_the_origin_and_keeps_the_model(backend, op, which):
    model = ga.loads(
        NET.replace("relu(dense(x, 7))", op.format("dense(x, 7) ** 2")), backend=backend
    )
    before = {path: array.copy() for path, array in model.params.items()}
    trainer = ga.Trainer(model, ga.optim.sgd(lr=0.1))
    for call in (model.value_and_grad, trainer.step):
        with pytest.raises(ga.GraphadError, match=f"{which} pass .* starts at 'hidden'") as caught:
            call(DATA, hooks=[ga.hooks.nan_guard()])
        assert caught.value.location.line == 4
    assert all((model.params[path] == array).all() for path, array in before.items())


def test_the_guard_passes_masks_and_what_is_discarded_unless_it_is_matched():
    x = ga.input("x", [2])
    root = ga.sqrt(x, name="root")
    model = ga.Model(ga.Graph(ga.where(x > 0, root, -np.inf, name="masked")))
    for guard in (ga.hooks.nan_guard(), ga.hooks.nan_guard("masked")):
        assert model.run({"x": [4, -1]}, hooks=[guard])["masked"].tolist() == [2, -np.inf]
    with pytest.raises(ga.GraphadError, match="starts at 'root'"):
        model.run({"x": [4, -1]}, hooks=[ga.hooks.nan_guard("*")])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ga.hooks.statistics("hiden"), "Did you mean 'hidden'"),
        (lambda: ga.hooks.statistics(every=0), "1 or more"),
        (lambda: ga.hooks.clip_gradient("hidden"), "needs a limit"),
        (lambda: ga.hooks.clip_gradient("hidden", norm=-1), "above 0"),
        (lambda: ga.hooks.scale_gradient("hidden", np.nan), "finite number"),
        (lambda: ga.hooks.scale_gradient(2, "hidden"), "finite number"),
        (lambda: ga.hooks.record(3), "glob"),
    ],
)
def test_refusals(make, words):
    with pytest.raises(ga.GraphadError, match=words):
        ga.loads(NET, backend="numpy").value_and_grad(DATA, hooks=[make()])


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs the command, with one step in each epoch."""
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **DATA)

    def run(options, status=0, net=NET):
        settings = "train: {optimizer: sgd(lr=0.1), batch: 33, validation: 0}"
        (tmp_path / "net.yaml").write_text(net + settings)
        command = f"train net.yaml --data data.npz --backend numpy {options}"
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr

    return run


def test_the_train_command_writes_into_its_run(train, tmp_path):
    def written():
        lines = map(json.loads, (tmp_path / "runs/net/statistics.jsonl").read_text().splitlines())
        files = sorted((tmp_path / "runs/net/recordings").iterdir())
        steps = [line["step"] for line in lines if line["pass"] == "forward" and "max" in line]
        return steps, [int(file.stem[5:]) for file in files]

    options = "--statistics hid* --extremes --record guess --every 2"
    train(f"{options} --epochs 3")
    assert written() == ([0, 2], [0, 2])
    train(f"{options} --epochs 5 --resume")
    assert written() == ([0, 2, 4], [0, 2, 4])
    train(f"{options} --epochs 1 --out runs/net --overwrite")
    assert written() == ([0], [0])


def test_the_train_command_changes_gradients(train):
    train("--epochs 1 --reverse-gradient hidden --scale-gradient hid*=9 --clip-gradient hidden=0.5")
    start, trained = ga.loads(NET), ga.load("runs/net/model.safetensors")
    gradient = by_torch(start, lambda g: -g * (0.5 / g.norm()))[1]["hidden.bias"]
    expected = start.params["hidden.bias"] - 0.1 * gradient
    assert trained.params["hidden.bias"] == pytest.approx(expected, abs=1e-6)


def test_the_train_command_guards_and_refuses(train):
    net = NET.replace(
        "hidden: relu(", "root: sqrt(x)\n  hidden: where(x[:, :1] > 99, root[:, :1], 0) + relu("
    )
    train("--epochs 1", net=net)
    assert "starts at 'root'" in train("--epochs 1 --nan-guard *", 1, net)
    assert "GLOB=NORM" in train("--clip-gradient 1", 2)
    assert "Did you mean 'hidden'" in train("--statistics hiden", 2)


@backends
def test_a_branch_that_is_not_taken_has_no_statistics(backend):
    text = """
        params: {w: 2.0}
        blocks:
          yes(x): {a: x * x, return: a}
          no(x): {b: -x, return: b}
        vertices: {out: "cond(w > 0, yes, no, w)"}
        loss: out
    """
    hook = ga.hooks.statistics(["*.a", "*.b"])
    ga.loads(text, backend=backend).value_and_grad(hooks=[hook])
    assert [(line["vertex"][-1], line["mean"]) for line in hook.latest] == [("a", 4), ("a", 1)]
