"""What tests do with a dashboard, and with Chromium."""

import contextlib
import html
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from roost.client.views import AsyncViews
from roost.projections.offline import LogFile
from roost.web.server import Dashboard
from tests.pools import until


class Site:
    def __init__(self, url):
        parts = urlsplit(url)
        self.url, self.port, self.origin = url, parts.port, f"http://{parts.netloc}"
        [self.token] = parse_qs(parts.query)["token"]

    def request(self, target, headers=(), method="GET"):
        """With no token but what is given. The answer has its `text`."""
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        ) as connection:
            connection.request(method, target, headers=dict(headers))
            answer = connection.getresponse()
            answer.text = answer.read().decode()
        return answer

    def get(self, path, status=200, **query):
        """As the page does, it asks again while the pool is slow to answer."""

        def answered():
            answer = self.request(f"{path}?{urlencode(query)}", {"Authorization": f"Bearer {self.token}"})
            return answer.status != 503 and answer

        answer = until(answered)
        assert answer.status == status, answer.text
        return answer.text


def words(page):
    """The text of a page's content."""
    content = page[page.index("<main") : page.index("</main>")]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", content)).split())


def ids(page):
    """The jobs of a listing."""
    return [f"{cluster}.{proc}" for cluster, proc in re.findall(r'<tr id="(?:job|result)-(\d+)-(\d+)"', page)]


def figure(page):
    return json.loads(re.search("data-figure='(.*?)'", page)[1])


def charts(page):
    """Each chart's figure, by the id of its section, with its series by name."""
    found = re.findall(r"""<section id="(\w+)" class="card">.*?data-figure='(.*?)'""", page, re.DOTALL)
    figures = {name: json.loads(text) for name, text in found}
    for figure in figures.values():
        series = filter(None, [*figure["series"], figure["line"]])
        figure["series"] = {name: values for name, _, values in series}
    return figures


@contextlib.contextmanager
def of_log(log):
    """A dashboard of a file, or of commits, in this process."""
    dashboard = Dashboard(AsyncViews(LogFile(log)), 0)
    thread = threading.Thread(target=dashboard.run)
    thread.start()
    try:
        yield Site(dashboard.url())
    finally:
        dashboard.stop()
        thread.join()


@contextlib.contextmanager
def of_pool(home, *arguments, **options):
    """`roost web`. Its `process` is ended on leaving."""
    command = [Path(sys.executable).with_name("roost"), "web", "--port", "0", *arguments]
    environment = os.environ | {"ROOST_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            site = Site(process.stdout.readline().strip())
            site.process = process
            yield site
        finally:
            process.terminate()


@contextlib.contextmanager
def chromium():
    # Only `make test-web` installs it.
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "these tests need Chromium: apt-get install chromium"
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=[*quiet, "--disable-quic", "--disable-gpu", "--no-first-run"]
        )
        with contextlib.closing(browser):
            yield browser
