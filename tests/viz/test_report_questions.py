"""What a reader asks of the HTML report, with a mouse, a finger or the keyboard."""

import json

import numpy as np
import pytest

import graphad as ga
from graphad.dsl.loader import open_model
from tests.viz.test_report import DATA, NET, SPECS, box, paths

pytestmark = pytest.mark.browser


def is_in_sight(page, selector, frame):
    inner, outer = (page.locator(each).first.bounding_box() for each in (selector, frame))
    return all(
        outer[a] <= inner[a] and inner[a] + inner[size] <= outer[a] + outer[size]
        for a, size in (("x", "width"), ("y", "height"))
    )


def scale(page):
    return page.evaluate("document.querySelector('#scene').getCTM().a")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {
        "optimizer": ga.optim.sgd(0.1),
        "epochs": 6,
        "validation": 0.3,
        "monitor": "max(error)",
    }
    model = ga.loads(NET, backend="numpy")
    out = tmp_path_factory.mktemp("run")
    return model, ga.train(model, DATA, out=out, progress=False, plot=False, **options)


def test_the_best_epoch_is_marked_and_any_can_be_read(report, trained):
    model, run = trained
    page = report(model, run=run.out)
    chart, key = page.locator(".chart").first, page.locator(".key").first
    assert f"best: epoch {run.best_epoch}" in chart.text_content()
    chart.hover(position={"x": chart.bounding_box()["width"] - 9, "y": 60})
    assert chart.locator(".tip").text_content().startswith("epoch 6: ")
    chart.press("ArrowLeft")
    epoch, *figures = key.locator("output").all_text_contents()
    expected = run.history[4]["loss"], run.history[4]["validation"]["error"]
    assert epoch.startswith("epoch 5")
    assert list(map(float, figures)) == pytest.approx(expected, 1e-3)


def test_a_gradient_of_zero_is_on_the_floor(report, tmp_path):
    norms = [{"stem.bias": x, "guess.bias": 1} for x in (1e-3, 0, 0)]
    lines = [json.dumps({"epoch": i, "gradient_norms": x}) for i, x in enumerate(norms, 1)]
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines))
    page = report(ga.loads(NET), run=tmp_path, data=DATA)
    corners = page.get_attribute('.curve[data-name="stem"]', "points").split()
    floor = page.locator(".chart line").first.get_attribute("y1")
    assert [float(each.split(",")[1]) == float(floor) for each in corners[-3:]] == [
        False,
        True,
        True,
    ]
    assert page.locator(".chart text").first.text_content() == "0"
    assert "each value" in page.inner_text("#legend")
    assert "parameters" in page.inner_text("#training h3")


def test_parameters_are_counted_and_names_are_found_before_ops(report):
    page = report(open_model(SPECS / "resnet18.yaml").graph)
    box(page, "conv1").click()
    assert "9,408 parameters" in page.inner_text("#details")
    page.fill("#search", "fc.weight")
    assert paths(page, ".match") == ["fc"]
    spec = "params: {w: 1}\nvertices:\n  a: exp(tanh(log(cos(abs(sin(w))))))\n  using: a + 1"
    page = report(ga.loads(spec))
    page.fill("#search", "sin")
    page.press("#search", "Enter")
    assert (page.inner_text("#matches"), paths(page, ".selected")) == ("1 of 2", ["using"])


def test_the_backward_pass_reaches_the_parameters(report):
    page = report(open_model(SPECS / "predator_prey.yaml").graph)
    for _ in range(30):
        page.keyboard.press("ArrowRight")
    assert "rates" in set(paths(page)) - set(paths(page, ".box.pending"))


def test_details_open_in_sight(report, trained):
    page = report(trained[0], run=trained[1], data=DATA)
    page.set_viewport_size({"width": 1400, "height": 500})
    page.evaluate("document.querySelector('aside').scrollTop = 1000")
    page.click("#fit")
    box(page, "stem").click()
    assert is_in_sight(page, "#details h2", "aside")


def test_without_a_loss_nothing_is_said_of_a_backward_pass(report):
    page = report(ga.loads(NET.replace("loss: error", "")), data=DATA)
    page.click("#step")
    assert not any(word in page.inner_text("body") for word in ("both", "ackward", "gradient"))


def test_a_nan_in_a_return_shows_that_line(report):
    page = report(ga.loads(NET.replace("h + dense(inner, 4)", "log(inner)")), data=DATA)
    page.click("#findings a")
    assert "return: log(inner)" in page.locator("#details pre").all_text_contents()


def test_the_place_is_kept(report):
    page = report(open_model(SPECS / "resnet18.yaml").graph, depth=1)
    for _ in range(8):
        page.click("#step")
    assert paths(page, ".selected") == ["layer3"]
    for button in ("#unfold", "#unfold", "#fold"):
        page.click(button)
        (path,) = paths(page, ".selected")
        assert path.startswith("layer3.") and page.inner_text("#progress").endswith(path)
        assert is_in_sight(page, ".selected", "#stage")
    page.set_viewport_size({"width": 500, "height": 700})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert is_in_sight(page, ".selected", "#stage")


def test_on_a_phone(report):
    page = report(ga.loads(NET))
    page.set_viewport_size({"width": 360, "height": 640})
    for name in page.eval_on_selector_all("header [id]:not(output)", "all => all.map(x => x.id)"):
        assert is_in_sight(page, f"#{name}", "html"), name
    before = scale(page)
    for kind, finger, x in [("down", 7, 100), ("down", 8, 150), ("move", 8, 200), ("up", 8, 200)]:
        place = {"pointerId": finger, "pointerType": "touch", "clientX": x, "clientY": 300}
        page.dispatch_event("#canvas", f"pointer{kind}", place)
    assert scale(page) == pytest.approx(2 * before)
    page.click("#zoom-out")
    assert scale(page) == pytest.approx(2 * before / 1.4)


def test_with_the_keyboard_alone(report):
    page, reached = report(ga.loads(NET)), []
    while reached[-1:] != ["trunk"]:
        page.keyboard.press("Tab")
        reached.append(
            page.evaluate("document.activeElement.dataset.path ?? document.activeElement.id")
        )
        assert len(reached) < 30
    assert {"search", "unfold", "zoom-in", "passes", "play", "stem"} <= set(reached)
    page.keyboard.press("Tab")  # to its opener
    page.keyboard.press("Enter")
    assert "trunk.0" in paths(page)
    page.keyboard.press("Enter")  # on the heading, which has the focus now
    page.keyboard.press(" ")
    assert paths(page, ".selected") == ["trunk"]
    before = box(page, "stem").bounding_box()["y"]
    page.keyboard.press("Shift+ArrowDown")
    assert box(page, "stem").bounding_box()["y"] < before


LINE = """
inputs: {x: [batch], y: [batch]}
params: {a: 0.0, b: 0.0}
vertices: {error: "-sum(normal_logpdf(y, a + b * x, 0.1))"}
loss: error
"""


@pytest.mark.parametrize("kind", ["fit", "sample"])
def test_estimates_with_their_curve_and_correlations(report, kind):
    x, model = np.linspace(0, 1, 20), ga.loads(LINE)
    data = {"x": x, "y": 1 + 2 * x + np.random.default_rng(0).normal(0, 0.1, 20)}
    if kind == "sample":
        pytest.importorskip("nutpie")
    found = ga.fit(model, data, likelihood="sum") if kind == "fit" else ga.sample(model, data)
    page, (line, covariance) = report(model, run=found), np.polyfit(x, data["y"], 1, cov="unscaled")
    errors = 0.1 * np.sqrt(covariance.diagonal())
    cells = page.locator(".estimates tr").nth(2).locator("td").all_text_contents()
    assert list(map(float, cells[:2])) == pytest.approx([line[0], errors[0]], abs=0.01)
    correlation = 0.01 * covariance[0, 1] / errors.prod()
    assert float(page.inner_text(".correlations td")) == pytest.approx(correlation, abs=0.03)
    assert page.locator('img[alt*="residuals"]').evaluate("x => x.naturalWidth") == 900
    with pytest.raises(ga.GraphadError, match="another model"):
        ga.draw(ga.loads(LINE.replace("b * x", "b * x * x")), run=found)
    page.click(".estimates a >> text=b")
    assert paths(page, ".selected") == ["b"]
