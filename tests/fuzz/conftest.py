import pytest

from tests.fuzz.trying import MEMORY


@pytest.fixture(autouse=True)
def _in_an_empty_folder_with_little_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHAD_MEMORY", MEMORY)
