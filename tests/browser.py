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
