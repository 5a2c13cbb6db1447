"""Every example in the manual runs, each page as one program in an empty folder.

A block whose first line is a comment with a file's name is saved under it. A command that is meant
to fail ends in `# exits with N`.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import graphad as ga

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"pretrained.md": pytest.mark.models, "distributed.md": pytest.mark.mpi}
# These set up or measure a checkout. Other checks run them.
ELSEWHERE = ("pip install", "make ", "python -m benchmarks")
PARSERS = {"json": json.loads, "toml": tomllib.loads, "text": str}
PRELUDE = """
def _shell(line, status):
    import subprocess
    assert subprocess.run(["bash", "-o", "pipefail", "-c", line]).returncode == status, line
"""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def statements(language, text):
    if file := re.match(r"# (\w+\.\w+)\n", text):
        yield f"__import__('pathlib').Path({file[1]!r}).write_text({text!r})"
    elif language == "python":
        yield text
    elif language == "sh":
        for line in text.replace("\\\n", "").splitlines():
            status = re.search(r"# exits with (\d+)$", line)
            if line and not line.startswith(ELSEWHERE):
                yield f"_shell({line!r}, {status[1] if status else 0})"


def program_of(page):
    return "\n".join(each for block in blocks(page) for each in statements(*block))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=NEEDS.get(page.name, pytest.mark.slow))
        for page in PAGES
        if program_of(page)
    ],
)
def test_examples_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program_of(page)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_other_blocks_can_be_read(page):
    """A spec that is saved is read by the commands that follow it. The others may be parts."""
    for language, text in blocks(page):
        assert language in ("python", "sh", "yaml", *PARSERS), text
        if language in PARSERS:
            PARSERS[language](text)
        elif language == "yaml" and not list(statements(language, text)):
            rest = "" if "vertices:" in text else "params: {w: 1}\nvertices: {y: w * w}\nloss: y\n"
            graph = ga.loads(text + rest).graph
            assert ga.loads(graph.to_yaml()).graph == graph


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES[1:]]
