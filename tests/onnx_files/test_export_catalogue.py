"""Every case of the op catalogue, with its derivatives, exports rightly or is refused by name."""

import re

import numpy as np
import onnx
import pytest

import graphad as ga
from tests.onnx_files.helpers import assert_same, run, session
from tests.ops.cases import CASES
from tests.ops.trial import Trial

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore:.*cut the gradient")]
# All that may be refused: for lack of an op in ONNX, or for an axis that must be fixed.
REFUSALS = r"has no like in ONNX|which ONNX lacks|needs a fixed size|cannot tell in ONNX"


def prepared(case, batch):
    trial = Trial(case, "numpy", "float32", batch=batch)
    expected = trial.run()
    data = trial.values | {f"along_{name}": v for name, v in trial.directions.items()}
    data["cotangent"] = trial.cotangent
    typed = {k: np.asarray(data[k], v.dtype) for k, v in trial.model.graph.inputs.items()}
    return trial.model, typed, expected


@pytest.mark.parametrize("case", [case for case in CASES if not case.training], ids=str)
def test_case(case, tmp_path):
    path = tmp_path / "case.onnx"
    model, data, expected = prepared(case, 3)
    try:
        model.save(path)
    except ga.GraphadError as error:
        assert re.search(REFUSALS, str(error))
        assert not path.exists()
        return
    onnx.checker.check_model(path, full_check=True)
    runtime = session(path)
    assert_same(run(runtime, data), expected, 1e-4)
    assert_same(ga.load(path, backend="numpy").run(data), expected, 1e-4)
    for batch in {7, *case.edge_batches} - {0} if case.has_batch and case.edge_batches else ():
        _, data, _ = prepared(case, batch)
        try:
            found = run(runtime, data)
        except Exception as error:
            assert " >= 0" in str(error)  # the file's own check, of an axis that is too short
        else:
            assert_same(found, model.run(data), 1e-4)
