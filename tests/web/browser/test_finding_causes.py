"""From a page to the cause of a trouble, in the laboratory's log, in Chromium."""

import csv
import re
from itertools import pairwise

from playwright.sync_api import expect

from tests.web.browser.test_looking import stands_at
from tests.web.laboratory import TISSUES
from tests.web.logs import PAGES

RED = "rgb(214, 64, 58)"
PHONE = {"width": 390, "height": 800}


def test_a_held_job_says_what_to_do_and_a_job_reads_as_in_the_terminal(lab, visit):
    held, quoted = (f"{lab.ids[name]}.0" for name in ("held", "quoted"))
    page = visit(lab, f"/jobs/{held}")
    expect(page.locator("#why")).to_contain_text("In its last run it exited with code 42.")
    expect(page.locator("#why p code")).to_have_text(f"roost edit {held} OnExitHold=false")
    expect(page.locator("#why .commands")).to_have_text(f"roost release {held}")

    page.get_by_role("link", name="History").click()
    page.get_by_label("Exit").fill("7")
    page.get_by_label("Text").fill("sh -c 'echo hi")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=quoted).click()
    expect(page.locator("h1")).to_have_text(f"Job {quoted} ok (exit 7)")
    expect(page.locator(".command")).to_have_text("sh -c 'echo hi; exit 7'")
    expect(page.locator("main .failed")).to_have_count(0)
    expect(page.locator("#facts")).to_contain_text("Run time12.0s")
    expect(page.locator("#run-1 p")).to_contain_text(", 12.0s")


def test_a_workflow_of_300_nodes_shows_where_it_broke(lab, visit):
    page = visit(lab, f"/workflows/{lab.ids['workflow']}", color_scheme="light")
    expect(page.locator("#troubles")).to_contain_text("variant_calling_lung+align_7")
    expect(page.locator("#troubles")).to_contain_text("Cannot open the input gut.fq")
    labels = [" ".join(box.locator("text").all_text_contents()[:2]) for box in page.locator(".box").all()]
    assert len(set(labels)) == len(labels)
    assert all(f"variant_calling_{tissue} call_*" in labels for tissue in TISSUES)
    for state in ("running", "idle", "held"):
        expect(page.locator(f"#chip-{state}")).to_have_text(f"{state} 1")
    expect(page.locator(".box.held")).to_have_attribute("href", f"/jobs/{lab.ids['stuck']}.1")
    expect(page.locator(".box.failed .face")).to_have_css("stroke", RED)
    page.locator(".box.failed").click()
    expect(page.locator("h1")).to_have_text(f"Job {lab.ids['broken']}.2 FAILED (exit 2)")
    page.go_back()
    page.get_by_role("link", name=f"Continued by {lab.ids['outer']}").click()
    expect(page.locator(".box.failing .face")).to_have_css("stroke", RED)
    page.get_by_role("link", name=f"Continues {lab.ids['workflow']}").click()
    expect(page.locator("h1")).to_contain_text(f"Workflow {lab.ids['workflow']} ")


def test_a_machines_rows_add_up_in_a_burst_and_it_drains(lab, visit):
    page = visit(lab, "/machines/m2")
    expect(page.locator("h1")).to_contain_text("draining")
    for moment, in_line in (("lined up", 8), ("moved up", 4)):
        page.locator("#slider").fill(str(lab.at[moment]))
        stands_at(page, lab.at[moment])
        expect(page.locator("#tiles")).to_contain_text("Cpus held 8 of 8")
        expect(page.locator("#holding tbody tr")).to_have_count(4)
        expect(page.locator("#in-line")).to_contain_text(f"{in_line} more")


def test_a_rewind_stays_when_a_link_is_followed_while_it_loads(lab, visit):
    page = visit(lab, "/history")
    page.route("**/history?at=*", lambda route: None)
    with page.expect_request("**/history?at=40"):
        page.locator("#slider").fill("40")
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("h1")).to_have_text("Machines")
    stands_at(page, 40)


def test_the_position_field_takes_what_the_page_prints(lab, visit):
    page = visit(lab, f"/machines?at={lab.at['lined up']}", timezone_id="Asia/Kolkata")
    page.clock.set_fixed_time(lab.log.now)
    page.reload()
    moment = page.locator("#moment time")
    expect(moment).to_have_text(re.compile(r"^\d\d-\d\d "))
    printed = moment.text_content()
    # Four runs were closed in the same instant.
    last = lab.at["lined up"] + 4
    for typed, position in (("0,040", 40), (printed, last), ("41", 41), (printed[:-4], last)):
        page.locator("#position").fill(typed)
        page.keyboard.press("Enter")
        stands_at(page, position)


def test_a_query_has_every_digit_and_says_why_a_download_failed(lab, visit):
    page = visit(lab, "/sql")
    page.locator("textarea").fill(
        "SELECT 12345678901::DOUBLE, sum(n) FROM (VALUES (1234567890123456)) AS t(n)"
    )
    page.keyboard.press("Control+Enter")
    expect(page.locator("#result td")).to_have_text(
        [re.compile("^12345678901"), re.compile("^1234567890123456")]
    )
    page.locator("textarea").fill("SELECT if(range < 300000, range, error('a late row')) FROM range(300001)")
    page.get_by_role("button", name="Download CSV").click()
    expect(page.locator("#query .problem")).to_contain_text(re.compile("Nothing was saved: .*a late row"))


def test_a_sweep_is_plotted_as_chosen_and_a_point_leads_to_its_job(lab, visit):
    page = visit(lab, "/results")
    page.locator("#cluster-1 a").click()
    expect(page.locator("#plot .point")).to_have_count(9)
    page.get_by_label("against", exact=True).select_option("method")
    expect(page.locator("#plot .xtick")).to_contain_text(["<b>x</b>"])
    page.get_by_label("Where").fill("score = 0.9")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#plot .point")).to_have_count(1)
    expect(page.locator("#plot .xtitle")).to_have_text("method")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), newline="") as file:
        assert [row["job"] for row in csv.DictReader(file)] == ["1.3"]
    page.locator("#plot .point").click(force=True)
    expect(page.locator("h1")).to_have_text("Job 1.3 ok")


def test_each_page_fits_a_phone(site, visit):
    page = visit(site, "/apps", viewport=PHONE)
    for address in [*PAGES, "/jobs/5.0"]:
        page.goto(site.origin + address)
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], address
    letters = [letter.bounding_box() for letter in page.locator("#run-1 text:visible").all()]
    assert len(letters) > 4 and all(a["x"] + a["width"] <= b["x"] for a, b in pairwise(letters))
