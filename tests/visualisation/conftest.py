import os
import shutil

import pytest

from benchmarks.pages import offline_chromium

PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    with offline_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Opens a file in a new tab. A script's error or a request to any host fails the test."""
    tabs = []
    faults = []

    def check_request(request):
        if not request.url.startswith(("file:", "data:")):
            faults.append(request.url)

    def open_page(path, phone=False):
        tab = browser.new_page(offline=True, **(PHONE if phone else {}))
        tabs.append(tab)
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", check_request)
        tab.goto(path.as_uri())
        tab.wait_for_function("() => document.querySelector('figure image')")
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert not faults
