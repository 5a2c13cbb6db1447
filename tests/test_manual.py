"""The Python examples of the manual run, each page as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/python.md", "docs/derivatives.md", "docs/custom-ops.md"]
PAGES += ["docs/onnx.md", "docs/pretrained.md"]
PAGES += ["docs/doctor.md", "docs/hooks.md", "docs/editing.md"]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    (tmp_path / "page.py").write_text("\n".join(examples))
    program = f"import os, runpy, graphad; os.chdir({str(tmp_path)!r})\n"
    program += f"runpy.run_path({str(tmp_path / 'page.py')!r})"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
