"""What the shell is offered."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from graphad.cli import main

HEAVY = {"numpy", "yaml", "tqdm"}


def offered(line):
    *words, last = line.split(" ")
    found = ShellComplete(main, {}, "graphad", "").get_completions(words, last)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in found]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gr", ["grad", "gradcheck"]),
        ("train m.yaml --ep", ["--epochs"]),
        ("draw m.yaml --pass b", ["backward", "both"]),
        ("run m.yaml --backend n", ["numpy", "native"]),
        ("example di", ["digits"]),
        ("train m.yaml --out ", ["<dir>"]),
        ("train m.yaml --set ", []),
        *((line, ["<file>"]) for line in ("check ", "convert m.yaml ", "draw m.yaml --out ")),
        *((f"fit m.yaml {flag} ", ["<file>"]) for flag in ("--data", "--plot", "--plugin")),
    ],
)
def test_offers(line, expected):
    assert offered(line) == expected


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_script_asks_graphad(shell):
    assert (
        f"_GRAPHAD_COMPLETE={shell}_complete"
        in CliRunner().invoke(main, ["completion", shell]).stdout
    )


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
def test_in_bash_with_no_heavy_import(tmp_path):
    program = tmp_path / "graphad"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -X importtime -m graphad "$@"\n')
    program.chmod(0o755)
    script = """
        eval "$(graphad completion bash)"
        read -r -a registered <<< "$(complete -p graphad)"
        tab() {
            COMP_WORDS=(graphad "$@") COMP_CWORD=$# COMPREPLY=()
            "${registered[-2]}" graphad
            echo "${COMPREPLY[@]}"
        }
        tab example dec
        tab train m.yaml --clip-gradient h=1 --backend nu
    """
    variables = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    options = {"cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-c", script], env=variables, **options)
    assert done.stdout.splitlines() == ["decay", "numpy"], done.stderr
    imported = set(done.stderr.split())
    assert "click" in imported
    assert HEAVY.isdisjoint(imported)
