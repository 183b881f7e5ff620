"""The pages, in real Chromium: the one that $CHROMIUM names, the one on PATH, or Playwright's own."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.serving import PATIENCE


@pytest.fixture(scope="package")
def browser():
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, (shutil.which(name) for name in names if name)), None)
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a server's page. A script error, a policy violation or a request to elsewhere fails the test."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce")
    faults = []

    def visit(server, path="/"):
        page, own = context.new_page(), (server.url, f"blob:{server.url}")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(server.url + path)
        return page

    yield visit
    context.close()
    assert not faults
