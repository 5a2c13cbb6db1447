"""What is shipped, and what is imported at start-up."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
HEAVY = {"scipy", "llvmlite", "networkx", "pygraphviz", "pyarrow", "matplotlib", "torch", "jax"}
HEAVY |= {"onnx"}


def test_every_package_is_listed():
    found = set()
    for package, folder in SETUP["package-dir"].items():
        for file in (ROOT / folder).rglob("*.py"):
            found.add(".".join([package, *file.parent.relative_to(ROOT / folder).parts]))
    assert found == set(SETUP["packages"])


@pytest.mark.parametrize("folder", ["dsl", "specs", "viz"])
def test_every_bundled_file_is_package_data(folder):
    patterns = [*SETUP["package-data"][f"graphad.{folder}"], "*.py", "*.pyc"]
    files = [file for file in (ROOT / folder).rglob("*") if file.is_file()]
    assert [file for file in files if not any(map(file.match, patterns))] == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import graphad", HEAVY | {"numpy"}),
        ("main(['--help'], standalone_mode=False)", HEAVY | {"numpy", "yaml", "tqdm"}),
        ("main(['check', 'specs/digits.yaml'], standalone_mode=False)", HEAVY),
        ("main(['grad', 'specs/mlp_small.yaml', '--backend=numpy'], standalone_mode=False)", HEAVY),
    ],
)
def test_start_up_imports_only_what_it_uses(code, unwanted):
    script = f"import sys\nfrom graphad.cli import main\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert unwanted.isdisjoint(done.stdout.splitlines()[-1].split())
