"""`roost web` on a real pool: what only the services can tell."""

import os
import signal
from pathlib import Path

import pytest

from tests.pools import script, until
from tests.web import dashboards
from tests.web.dashboards import ids, words


@pytest.fixture(scope="module")
def live(shared_pool):
    with dashboards.of_pool(shared_pool.home.path) as site:
        yield site


def text_of(site, page):
    """As a browser does, it asks again if the job's output was slow to come."""
    return until(lambda: "could not be read within" not in (text := words(site.get(page))) and text)


def test_the_scheduler_says_why_a_job_waits(pool, live):
    cluster = pool.client.submit({"executable": "/bin/true", "request_cpus": 64}).cluster
    said = ("can never fit", " ".join(pool.client.why(cluster).suggestion.split()))
    until(lambda: all(map(words(live.get(f"/jobs/{cluster}.0")).__contains__, said)))
    [short] = pool.client.reasons(cluster)
    until(lambda: short.reason in words(live.get("/queue", jobs=cluster)))
    other = pool.client.submit({"executable": "/bin/true", "hold": True}).cluster
    until(lambda: ids(live.get("/queue", text=short.reason, jobs=f"{cluster} {other}")) == [f"{cluster}.0"])


def test_the_end_of_the_output_while_a_job_runs_and_afterwards(pool, live, tmp_path):
    job = script(
        "job.sh",
        rf"""
        seq 100000; printf '10%%\r\e[1m99%%\e[0m <b>\xff\a\n'
        until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo last words
        """,
    )
    commands = {"executable": job, "output": "out", "should_transfer_files": "YES"}
    page = f"/jobs/{(cluster := pool.client.submit(commands).cluster)}.0"
    until(lambda: "100000 99% <b>\ufffd\\x07" in text_of(live, page))
    running = pool.client.position()
    (tmp_path / "go").touch()
    pool.finish(cluster)
    text = text_of(live, page)
    assert "last words" in text and " 90000 " not in text and "stderr run 1 The job does not keep it" in text
    assert "cannot be rewound" in words(live.get(page, at=running))
    Path("out").write_text("another job's words")
    text = text_of(live, page)
    assert "has been written since this run ended" in text and "another job" not in text
    os.unlink("out")
    assert "No such file" in text_of(live, page)
    os.mkfifo("out")
    assert "not a plain file" in text_of(live, page)


def test_with_no_pool_it_says_so_and_logs_no_token(tmp_path, capfd):
    with dashboards.of_pool(tmp_path, "/queue?owner=ann") as site:
        answer = site.request(site.url.removeprefix(site.origin))
        assert answer.status == 503 and "The pool is unreachable: no pool is running" in answer.text
        assert site.url.startswith(f"{site.origin}/queue?owner=ann&token=")
        site.process.send_signal(signal.SIGINT)
        assert site.process.communicate()[0] == ""
    logged = capfd.readouterr().err
    assert site.token not in logged and "Traceback" not in logged
    assert logged.count("The pool is unreachable") == 1
