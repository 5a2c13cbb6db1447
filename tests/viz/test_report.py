"""The HTML report in real browsers."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import graphad as ga
from graphad.dsl.loader import open_model
from graphad.ir.dtypes import FLOAT32

SPECS = Path(__file__).parents[2] / "specs"
NET = """\
inputs: {x: [batch, 3], y: [batch, 1]}
blocks:
  residual(h):
    inner: tanh(dense(h, 4))
    return: h + dense(inner, 4)
vertices:
  stem: dense(x, 4)
  trunk: repeat(residual, stem, times=2)
  guess: dense(trunk, 1)
  error: mse(guess, y)
loss: error
"""
pytestmark = pytest.mark.browser
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(16, 3)), "y": RANDOM.normal(size=(16, 1))}


def paths(page, selector=".box"):
    return page.eval_on_selector_all(selector, "all => all.map(each => each.dataset.path)")


def box(page, path):
    return page.locator(f'.box[data-path="{path}"]')


def test_a_click_shows_the_line_the_statistics_and_the_histograms(report):
    model = ga.loads(NET)
    page = report(model, data=DATA)
    box(page, "stem").click()
    assert page.inner_text("#details pre") == "stem: dense(x, 4)"
    assert ":7" in page.inner_text("#details")
    value = model.run(DATA, ["stem"])["stem"]
    gradient = model.value_and_grad(DATA, ["stem"])[1]["stem"]
    table = page.locator('table[data-path="stem"]')
    for kind, array in (("value", value), ("gradient", gradient)):
        for name, figure in (("norm", np.linalg.norm), ("std", np.std), ("min", np.min)):
            shown = float(table.locator(f'[data-of="{kind} {name}"]').inner_text())
            assert shown == pytest.approx(figure(array), rel=1e-3)
        bars = table.locator(f'[data-of="{kind}"] rect').all_text_contents()
        assert list(map(int, bars)) == np.histogram(array.astype(float), 32)[0].tolist()
    assert paths(page, "#details table") == ["stem", "stem.weight", "stem.bias"]


def test_folding_and_unfolding(report):
    page = report(ga.loads(NET))
    folded = ["x", "y", "stem", "trunk", "guess", "error"]
    assert paths(page) == folded
    box(page, "trunk").locator(".opener").click()
    assert paths(page)[3:5] == ["trunk.0", "trunk.1"]
    if page.context.browser.browser_type.name == "chromium":
        box(page, "trunk.1").dblclick()
    else:  # where Playwright's makes two single clicks
        box(page, "trunk.1").dispatch_event("dblclick")
    assert paths(page)[3:6] == ["trunk.0", "trunk.1.inner", "trunk.1"]
    page.click('.heading[data-path="trunk"]')
    assert paths(page) == folded
    page.click("#unfold")
    page.click("#unfold")
    assert len(paths(page)) == 9
    page.click("#fold")
    page.click("#fold")
    assert paths(page) == folded


def test_search_marks_matches_and_unfolds_to_them(report):
    page = report(ga.loads(NET))
    page.keyboard.press("/")
    page.keyboard.type("TANH")
    assert (page.inner_text("#matches"), paths(page, ".match")) == ("2 found", ["trunk"])
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert paths(page, ".selected") == ["trunk.1.inner"]
    page.fill("#search", "nothing (like [this")
    assert (page.inner_text("#matches"), paths(page, ".match")) == ("0 found", [])


def test_stepping_follows_the_order_of_hooks(report):
    model, order = ga.loads(NET), []
    hook = ga.Hook(*[lambda vertex, _: order.append(vertex.name)] * 2)
    model.value_and_grad(DATA, hooks=[hook])
    # `trunk` is another name for `trunk.1`, and the inputs need no gradient.
    expected = ["x", "y", *(path for path in order if path not in ("trunk", "x", "y"))]
    page, steps = report(model, depth=3), []
    for _ in expected:
        page.keyboard.press("ArrowRight")
        steps += paths(page, ".selected")
    assert steps == expected
    assert page.inner_text("#progress") == "backward 7 of 7: stem"
    page.click("#back")
    assert paths(page, ".box.pending") == ["x", "y", "stem"]
    page.click("#reset")
    assert page.locator(".pending").count() == 0


def test_playing_runs_through_both_passes_and_stops(report):
    page = report(ga.loads(NET))
    page.clock.install()
    page.click("#play")
    page.clock.run_for(60_000)
    assert page.inner_text("#progress") == "backward 4 of 4: stem"
    assert page.inner_text("#play") == "Play"


def test_panning_and_zooming(report):
    page = report(ga.loads(NET))
    before = box(page, "stem").bounding_box()
    page.mouse.move(30, 300)
    page.mouse.down()
    page.mouse.move(130, 340, steps=3)
    page.mouse.up()
    moved = box(page, "stem").bounding_box()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((100, 40), abs=0.1)
    page.mouse.wheel(0, -300)
    page.wait_for_function("document.querySelector('#scene').getCTM().a > 2")
    page.click("#fit")
    assert box(page, "stem").bounding_box() == pytest.approx(before)


def test_a_finding_leads_to_its_vertex(report):
    page = report(
        ga.loads(NET.replace("tanh(dense(h, 4))", "log(dense(h, 4))")), data=DATA, depth=1
    )
    assert paths(page, ".origin") == ["trunk"]
    page.click("#findings a")
    assert paths(page, ".origin.selected") == ["trunk.0.inner"]


def test_a_training_run_is_charted(report, tmp_path):
    epochs = [
        {
            "epoch": epoch,
            "loss": 1 / epoch,
            "validation": {"error": 2 / epoch},
            "gradient_norms": {"stem.weight": 3 * epoch, "stem.bias": 4 * epoch, "guess.bias": 1},
        }
        for epoch in (1, 2, 3)
    ]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in epochs))
    page = report(ga.loads(NET), run=tmp_path)
    shown = page.locator(".key span").all_text_contents()
    assert shown == ["while training 0.3333", "validation rows 0.6667", "stem 15", "guess 1"]
    page.click("#training .key a >> text=guess")
    assert paths(page, ".selected") == ["guess"]


def test_hostile_text_stays_text(report, tmp_path):
    text = "</script><script>alert(1)</script><!-- <img src=x onerror=alert(2)> \"'& $data"
    file = tmp_path / '<b>"it\'s"&.yaml'
    file.write_text(NET.replace("dense(x, 4)", f"log(dense(x, 4))  # {text}"))
    page = report(ga.load(file), data=DATA)
    box(page, "stem").click()
    assert page.inner_text("#details pre").endswith(text)
    assert page.inner_text("h1") == file.name
    assert page.locator("img, b").count() == 0


def test_hostile_names_stay_text(report):
    names = ["<img src=x onerror=alert(1)>", "</script>\"'&amp;"]
    graph = ga.Graph(loss=ga.log(ga.param("w", -1.0), name="a"))
    # The builder takes only identifiers, but imported graphs bring any names.
    for vertex, name in zip(graph.expressions, names, strict=True):
        vertex.name = name
    graph._assemble(graph.expressions, names[1:], names[1], FLOAT32, {})
    page = report(ga.Model(graph), data={})
    page.click("#findings a")
    assert (paths(page), page.inner_text("#details h2")) == (names, names[1])
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("name", ["alphazero", "predator_prey"])
def test_unfolded_boxes_do_not_overlap_and_edges_go_round_them(report, name):
    page = report(open_model(SPECS / f"{name}.yaml").graph, depth=9, passes="forward")
    edges = "all => all.map(each => each.getBoundingClientRect().toJSON())"
    faces = page.eval_on_selector_all(".face", edges)
    for a, b in combinations(faces, 2):
        apart = a["right"] < b["left"] or b["right"] < a["left"]
        assert apart or a["bottom"] < b["top"] or b["bottom"] < a["top"]
    along = """all => all.flatMap(path => Array.from({length: 19}, (_, i) => {
        const point = path.getPointAtLength(path.getTotalLength() * (i + 1) / 20);
        const {x, y} = point.matrixTransform(path.getScreenCTM());
        return [x, y];
    }))"""
    points = page.eval_on_selector_all(".edge:not(.dashed) > path:not(.head)", along)
    x, y = np.array(points).T
    for f in faces:
        assert not ((f["left"] < x) & (x < f["right"]) & (f["top"] < y) & (y < f["bottom"])).any()


def test_a_crowd_is_abridged_and_can_be_searched(report):
    x = ga.param("w", 0.5)
    for index in range(2000):
        x = ga.sin(x, name=f"v{index}")
    page = report(ga.Graph(loss=x))
    assert len(paths(page)) < 30
    page.fill("#search", "v1234")
    page.keyboard.press("Enter")
    assert paths(page, ".selected") == ["v1234"]
    assert len(paths(page)) < 100
