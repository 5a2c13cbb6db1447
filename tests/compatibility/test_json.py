"""The keys of `--json`, which scripts read. A command may gain keys, and loses none."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphad import specs
from graphad.cli import main

PROMISED = {
    "check typed.yaml": "inputs outputs loss dtype parameters fixed_parameters flops sizes "
    "vertices.*.name vertices.*.ops vertices.*.shape vertices.*.parameters vertices.*.flops",
    "convert decay.yaml copy.safetensors": "files params.*.shape params.*.trainable doubts",
    "run decay.yaml": "outputs.curve",
    "grad decay.yaml": "loss gradients.*.shape gradients.*.norm gradients.*.min gradients.*.max",
    "gradcheck decay.yaml": "ok vertex "
    "entries.*.path entries.*.error entries.*.skipped entries.*.ok",
    "profile decay.yaml": "seconds peak_flops arena_bytes "
    "costs.*.vertex costs.*.pass costs.*.seconds costs.*.flops costs.*.bytes",
    "doctor cut.yaml": "ok findings.*.kind findings.*.vertex findings.*.pass findings.*.file "
    "findings.*.line findings.*.op findings.*.row findings.*.message findings.*.remedy "
    "findings.*.affected",
    "train typed.yaml --backend numpy": "epoch loss validation.accuracy gradient_norms.gain "
    "best_epoch stopped_early out error",
    "fit decay.yaml": "params.*.value params.*.stderr params.*.interval converged identifiable "
    "loss level degrees_of_freedom method evaluations notes names correlation",
    "sample assay.yaml --draws 20 --tune 20": "params.*.mean params.*.sd params.*.interval "
    "params.*.rhat params.*.ess chains draws converged interrupted divergences notes",
    "prune weak_digits.yaml --fraction 0.3 --by norm --backend numpy --out small.yaml": "by out "
    "shapes before.parameters before.flops before.step_seconds before.loss before.metrics "
    "after.parameters after.flops after.step_seconds after.loss after.metrics",
    "search typed.yaml --seed 7 --backend numpy --out search --resume": "monitor validation test "
    "candidates failed out best.id front.*.id front.*.generation front.*.parents front.*.changes "
    "front.*.parameters front.*.score front.*.error",
}


def has(value, keys):
    if not keys:
        return True
    if keys[0] != "*":
        return keys[0] in value and has(value[keys[0]], keys[1:])
    entries = list(value.values()) if isinstance(value, dict) else value
    return bool(entries) and all(has(entry, keys[1:]) for entry in entries)


@pytest.mark.parametrize("command", PROMISED, ids=lambda command: command.split()[0])
def test_the_keys_stay(command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "copy"))
    for name in ("assay", "decay", "weak_digits"):
        specs.copy(name, Path())
    Path("cut.yaml").write_text("params: {w: 1}\nvertices: {y: floor(w)}\nloss: y")
    result = CliRunner().invoke(main, [*command.split(), "--json"], catch_exceptions=False)
    printed = json.loads(result.stdout)
    assert [key for key in PROMISED[command].split() if not has(printed, key.split("."))] == []
