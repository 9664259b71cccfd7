"""What only a real pool can tell of a job, in Chromium."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.pools import script, until
from tests.web.browser.test_finding_causes import PHONE
from tests.web.browser.test_looking import copy_link


def test_a_failed_job_keeps_its_own_output_when_the_sweep_is_submitted_again(own_pool, live, visit):
    program = script(
        "job.sh", "echo $1 out; printf 'x%.0s' {1..9000} >&2; echo -e ' long\\n'$1 err >&2; exit $2"
    )

    def run(arguments):
        commands = {"executable": program, "arguments": arguments, "output": "out", "error": "err"}
        return own_pool.finish(own_pool.client.submit(commands).cluster)[0]

    first, ended = run("first 1"), own_pool.client.position()
    run("second 0")
    page = visit(live, f"/results/{first.cluster}")
    expect(page.locator("#failures")).to_contain_text("exited with code 1: first err")
    page.locator("#failures").get_by_role("link", name=first.id).click()
    for position in ("", ended):
        expect(page.locator("main")).to_have_attribute("data-at", str(position))
        expect(page.locator("#stdout pre")).to_have_text("first out")
        expect(page.locator("#stderr pre")).to_have_text(re.compile(r"^…x{4000,} long\s+first err"))
        page.locator("#slider").fill(str(ended))

    own_pool.roost("run", "--", "true")
    page.goto(f"{live.origin}/jobs/{own_pool.client.history(limit=1)[0].id}")
    expect(page.locator("#stdout")).to_contain_text("only to the terminal or pipe that started the job")


def test_a_link_to_an_idle_job_shows_what_its_sender_saw_and_fits_a_phone(own_pool, live, visit):
    picky = {"executable": "/bin/true", "requirements": 'Machine == "a-machine-that-nobody-has-ever-seen"'}
    cluster = own_pool.client.submit(picky).cluster
    page = visit(
        live, f"/jobs/{cluster}.0", permissions=["clipboard-read", "clipboard-write"], viewport=PHONE
    )
    expect(page.locator("#why")).to_contain_text("can never fit")
    assert page.locator("#why").evaluate("card => card.scrollWidth <= card.clientWidth")
    link = copy_link(page)
    own_pool.client.remove(cluster)
    page.goto(link)
    expect(page.locator("#why")).to_contain_text("what the sender of the link saw")
    expect(page.locator("#why")).to_contain_text("No machine in the pool can run it.")
    expect(page.locator("#why")).to_contain_text("a-machine-that-nobody-has-ever-seen")


def test_a_runs_use_is_drawn_beside_its_request(own_pool, live, visit):
    program = script("job.sh", "until [ -e go ]; do sleep 0.05; done")
    cluster = own_pool.client.submit({"executable": program, "request_memory": "300MB"}).cluster
    until(lambda: own_pool.client.samples(f"{cluster}.0"))
    page = visit(live, f"/jobs/{cluster}.0")
    expect(page.locator("#memory_mb h2")).to_contain_text("and requested 300MB")
    expect(page.locator("#use .scatterlayer .trace")).to_have_count(4)
    used, requested = page.locator("#memory_mb .chart").evaluate("chart => chart.data.map(trace => trace.y)")
    assert 0 < max(used) < 300 and set(requested) == {300}
    Path("go").touch()
    own_pool.finish(cluster)
