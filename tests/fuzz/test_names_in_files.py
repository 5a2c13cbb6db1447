"""No file runs code, or leads out of its folder through a name that it holds."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import graphad as ga
from graphad.model import storage

NET = "inputs: {x: [batch]}\nparams: {w: 2.0}\nvertices: {y: sum(w * x)}\nloss: y\n"
KEYS = {
    "data": ("data: {{file: {}}}", "rows.csv"),
    "weights": ("weights: {}", "net.safetensors"),
    "models": ("models: {{base: {}}}", "net.yaml"),
}


@pytest.fixture(autouse=True)
def files():
    """The same files lie in the spec's folder, below it and above it."""
    for folder in map(Path, [".", "inner", "inner/below"]):
        folder.mkdir(exist_ok=True)
        (folder / "rows.csv").write_text("x\n1\n2\n")
        (folder / "net.yaml").write_text(NET)
        ga.loads(NET).save(folder / "net.safetensors")


def use(key, name, head="", **options):
    Path("inner/spec.yaml").write_text(head + NET + KEYS[key][0].format(name))
    model = ga.load("inner/spec.yaml", **options)
    return ga.load_data(model, None if key == "data" else "rows.csv")["x"].tolist()


@pytest.mark.parametrize("key", KEYS)
def test_a_spec_reaches_only_what_is_in_or_below_its_folder(key):
    file = KEYS[key][1]
    outside, link = Path(file).absolute(), f"link{Path(file).suffix}"
    Path("inner", link).symlink_to(outside)
    Path("inner/up").symlink_to("..")
    assert use(key, file) == use(key, f"below/{file}") == [1, 2]
    for name in (f"../{file}", f"..\\{file}", f"below/../../{file}", outside, link, f"up/{file}"):
        with pytest.raises(ga.GraphadError, match=r"lies outside the folder of 'spec\.yaml'"):
            use(key, name)
    head = f"vars: {{source: '{outside}'}}\n"
    with pytest.raises(ga.GraphadError, match="lies outside"):
        use(key, "source", head)
    assert use(key, "source", head, vars={"source": str(outside)}) == [1, 2]


def test_a_home_folder_and_links_in_a_folder_of_arrays(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    with pytest.raises(ga.GraphadError, match="there is no file"):
        use("data", "~/rows.csv")
    np.save("inner/below/x.npy", [1.0, 2])
    assert use("data", "below") == [1, 2]
    Path("inner/below/x.npy").rename("x.npy")
    Path("inner/below/x.npy").symlink_to("../../x.npy")
    with pytest.raises(ga.GraphadError, match="lies outside"):
        use("data", "below")


def test_data_that_the_user_gives_replaces_a_name_that_is_refused():
    Path("inner/spec.yaml").write_text(NET + "data: {file: ../rows.csv}")
    assert ga.load_data(ga.load("inner/spec.yaml"), "rows.csv")["x"].tolist() == [1, 2]


@pytest.mark.parametrize("key", KEYS)
def test_the_spec_inside_a_saved_model(key):
    line, file = KEYS[key]
    content = storage.model_content({"w": np.ones(())}, NET + line.format(f"../{file}"), 0)
    Path("inner/saved.safetensors").write_bytes(content)
    with pytest.raises(ga.GraphadError, match=r"lies outside|cannot name other files"):
        ga.load_data(ga.load("inner/saved.safetensors"))


def test_a_checkpoint_does_not_lead_out_of_the_working_folder(monkeypatch):
    monkeypatch.chdir("inner")
    options = {"out": "run", "progress": False, "plot": False}
    ga.train(ga.load("net.yaml", backend="numpy"), "../rows.csv", epochs=1, **options)
    model, options = ga.load("net.yaml", backend="numpy"), options | {"resume": True, "epochs": 2}
    with pytest.raises(ga.GraphadError, match="lies outside this folder"):
        ga.train(model, **options)
    assert len(ga.train(model, "../rows.csv", **options).history) == 2


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_pickles_and_tags_run_nothing():
    objects = np.array([Trap()])
    np.savez("objects.npz", w=objects, x=objects)
    np.save("objects.npy", objects)
    names = ["objects.npz", "objects.npy"]
    for suffix in ("npz", "npy", "safetensors", "yaml", "pkl"):
        names.append(f"pickled.{suffix}")
        Path(names[-1]).write_bytes(pickle.dumps(Trap()))
    Path("tagged.yaml").write_text(NET + "vars: !!python/object/apply:os.mkdir [sprung]")
    Path("plugin.py").write_text("open('sprung', 'w')")
    Path("named.yaml").write_text(NET + "models: {base: plugin.py}")
    uses = ga.load, lambda f: ga.loads(NET, params=f), lambda f: ga.load_data(ga.loads(NET), f)
    for name in [*names, "tagged.yaml", "named.yaml"]:
        for attempt in uses:
            with pytest.raises(ga.GraphadError):
                attempt(name)
    assert not Path("sprung").exists()
    pickle.loads(Path("pickled.pkl").read_bytes())
    assert Path("sprung").exists()
