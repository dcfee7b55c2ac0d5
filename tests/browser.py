"""Opens a page in the Chromium that is on PATH, headless."""

import shutil
from contextlib import contextmanager

import pytest

OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@contextmanager
def opened(path):
    """The page. It must load nothing else, run no script, and fit the window's width."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
        requests, noises = [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda noise: noises.append(noise))
        page.goto(path.as_uri())
        yield page
        assert (requests, noises) == ([path.as_uri()], [])
        assert page.locator("script, img, iframe").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        browser.close()
