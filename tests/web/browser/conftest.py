"""Chromium, watched: a test fails if its pages reach elsewhere, give the token away or meet an error."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.pools import PATIENCE_S, Pool
from tests.web import dashboards

expect.set_options(timeout=1000 * PATIENCE_S)


class Window:
    """A browser profile of its own, with the dashboard open in its `page`."""

    def __init__(self, browser, site, **options):
        self.site, self.requests, self.faults = site, [], []
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(1000 * PATIENCE_S)
        self.context.on("request", lambda request: self.requests.append(request))
        self.context.on("weberror", lambda error: self.faults.append(error.error))
        self.context.on("dialog", lambda dialog: (self.faults.append(dialog), dialog.dismiss()))
        self.context.on("console", self._note)
        self.page = self.context.new_page()

    def _note(self, message):
        # The policy refuses Plotly's style sheet for maps, and some tests ask for pages that fail.
        is_plotlys = message.location["url"].endswith("plotly.js") and "inline style" in message.text
        if message.type == "error" and not is_plotlys and "Failed to load resource" not in message.text:
            self.faults.append(message.text)

    def check(self):
        assert self.faults == []
        for request in self.requests:
            assert request.url.removeprefix("blob:").startswith(f"{self.site.origin}/")
            assert not request.headers.get("referer")
        assert not any(self.site.token in request.url for request in self.requests[1:])


@pytest.fixture(scope="session")
def browser():
    with dashboards.chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Open an address of a dashboard, with its token, in a new profile."""
    windows = []

    def open_(site, address="/", **options):
        windows.append(window := Window(browser, site, **options))
        window.page.goto(f"{site.origin}{address}{'&' if '?' in address else '?'}token={site.token}")
        expect(window.page.locator("#last")).to_contain_text("of ")
        return window.page

    yield open_
    for window in windows:
        window.context.close()
        window.check()


@pytest.fixture(scope="session")
def own_pool(tmp_path_factory):
    pool = Pool(tmp_path_factory.mktemp("pool"))
    pool.roost("up", "--cpus", 2)
    yield pool
    pool.roost("down")
    pool.client.close()


@pytest.fixture
def live(own_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dashboards.of_pool(own_pool.home.path, stderr=subprocess.PIPE) as site:
        yield site
