"""A real browser, for the tests of what we write for one."""

import shutil
from contextlib import contextmanager
from importlib.util import find_spec

from tests.needs import need


@contextmanager
def chromium():
    need(shutil.which("chromium") and find_spec("playwright"), "Chromium and Playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


def visit(browser, path):
    """The open tab, once it is known to have fetched nothing else and to have complained of nothing."""
    tab, requests, complaints = browser.new_page(offline=True), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not complaints
    for width in (1200, 360):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    return tab
