"""Watching a real pool in Chromium, as it works, hangs, stops and comes back."""

import contextlib
import os
import signal

from playwright.sync_api import expect

from tests.pools import script

UNMATCHABLE = {"executable": "/bin/true", "request_cpus": 64}


def test_a_page_follows_the_pool_and_keeps_the_focus_and_what_is_typed(own_pool, live, visit, tmp_path):
    client = own_pool.client
    first, second = (client.submit(UNMATCHABLE).cluster for _ in range(2))
    page = visit(live, "/queue")
    page.get_by_label("Owner").fill("half")
    page.get_by_role("link", name=f"{second}.0").focus()
    client.remove(first)
    job = script("job.sh", f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo ended")
    third = client.submit({"executable": job, "output": "out"}).cluster
    expect(page.locator(f"#job-{third}-0")).to_contain_text("running")
    expect(page.locator(f"#job-{first}-0")).to_have_count(0)
    expect(page.get_by_role("link", name=f"{second}.0")).to_be_focused()
    expect(page.get_by_label("Owner")).to_have_value("half")

    page.get_by_role("link", name=f"{third}.0").click()
    expect(page.locator("#stdout pre")).to_have_text("begun")
    page.get_by_role("row").filter(has_text="run_started").get_by_role("link").click()
    expect(page.locator("#stdout")).to_contain_text("cannot be rewound")
    (tmp_path / "go").touch()
    client.wait(third)
    ended = client.position()
    page.wait_for_function("ended => Number(document.getElementById('slider').max) >= ended", arg=ended)
    expect(page.locator("h1")).to_contain_text("running")
    page.get_by_role("button", name="Live").click()
    expect(page.locator("h1")).to_have_text(f"Job {third}.0 ok")
    expect(page.locator("#stdout pre")).to_have_text("begun ended")


def test_it_says_when_the_pool_is_unreachable_and_finds_it_again(own_pool, live, visit):
    before = own_pool.client.submit(UNMATCHABLE).cluster
    page = visit(live, "/queue")
    banner = page.locator("#banner")
    expect(page.locator(f"#job-{before}-0")).to_be_visible()

    os.kill(broker := own_pool.pid("broker"), signal.SIGSTOP)
    try:
        expect(banner).to_contain_text("The pool is unreachable: it has not answered")
    finally:
        # The supervisor may have replaced it by now.
        with contextlib.suppress(ProcessLookupError):
            os.kill(broker, signal.SIGCONT)
    expect(banner).to_be_hidden()

    address = own_pool.home.user_address_file.read_text()
    own_pool.roost("down")
    expect(banner).to_contain_text("The pool is unreachable: no pool is running")
    expect(page.locator(f"#job-{before}-0")).to_be_visible()
    own_pool.roost("up", "--cpus", 2)
    assert own_pool.home.user_address_file.read_text() != address
    after = own_pool.client.submit(UNMATCHABLE).cluster
    expect(page.locator(f"#job-{after}-0")).to_be_visible()
    expect(banner).to_be_hidden()

    live.process.terminate()
    expect(banner).to_contain_text("`roost web` has stopped")
    said = live.process.stderr.read().splitlines()[1:]
    # Like any command, it also says when a service keeps it waiting.
    outages = [line for line in said if not line.startswith("waiting for the pool's ")]
    assert outages and all(line.startswith("The pool is unreachable: ") for line in outages), said
