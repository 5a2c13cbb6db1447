"""Real browsers. `make test-browser` fails where their tests would skip."""

import os
import shutil

import pytest

import graphad as ga

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
BROWSERS = {
    "chromium": (["chromium", "chromium-browser", "google-chrome"], {"args": QUIET}),
    "firefox": (["firefox-esr", "firefox"], {"channel": "moz-firefox"}),
}


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    stop = pytest.fail if os.environ.get("GRAPHAD_NEEDS_BROWSER") else pytest.skip
    (names, options), variable = BROWSERS[request.param], request.param.upper()
    program = os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
    if program is None:
        stop(f"there is no {request.param} on PATH or in ${variable}")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        stop("Playwright is not installed; `make test-browser` installs it")
    with sync_playwright() as playwright:
        browser = playwright[request.param].launch(executable_path=program, **options)
        yield browser
        browser.close()


@pytest.fixture
def report(browser, tmp_path):
    """Opens a model's report. Afterwards, it must have logged nothing and fetched nothing."""
    context = browser.new_context(viewport={"width": 1400, "height": 900}, offline=True)
    page, file, noise = context.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", lambda error: noise.append(error))
    page.on("dialog", lambda dialog: noise.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url == file.as_uri() or noise.append(request.url))

    def opened(model, **options):
        ga.draw(model, file, **options)
        page.goto(file.as_uri())
        return page

    yield opened
    context.close()
    assert noise == []
