"""Using the dashboard of a fixed log, in Chromium."""

import csv
import re
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.projections.logs import EPOCH
from tests.web.logs import FORMULA, MARKUP, PAGES

PAPER = {"light": "rgb(255, 255, 255)", "dark": "rgb(26, 30, 38)"}
# The least ratio, as WCAG reckons it, between any text and what is behind it.
LEAST_CONTRAST = """() => {
    const paint = new OffscreenCanvas(1, 1).getContext("2d");
    const luminance = (colours) => {
        for (paint.fillStyle of colours) paint.fillRect(0, 0, 1, 1);
        const linear = (value) => ((value / 255 + 0.055) / 1.055) ** 2.4;
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(linear);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (e) => (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
    const ratios = [...document.querySelectorAll("body :not(svg *)")]
        .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeValue?.trim()))
        .map((e) => luminance([getComputedStyle(e).color]) / luminance(behind(e)));
    return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def stands_at(page, position):
    expect(page.locator("main")).to_have_attribute("data-at", str(position))


def copy_link(page):
    """The button says "Copied" only for a moment, so the page itself notes that."""
    button = page.get_by_role("button", name="Copy link")
    button.evaluate(
        "e => new MutationObserver(() => (e.dataset.said ??= e.textContent)).observe(e, {childList: true})"
    )
    button.click()
    expect(page.locator("#share")).to_have_attribute("data-said", "Copied")
    return page.evaluate("navigator.clipboard.readText()")


def test_the_slider_rewinds_every_page_and_the_address_follows(site, visit):
    page, at = visit(site, "/queue"), site.at["started"]
    expect(page.locator("#job-5-0")).to_have_count(0)
    page.locator("#slider").fill(str(at))
    expect(page.locator("#job-5-0")).to_contain_text("running")
    expect(page).to_have_url(f"{site.origin}/queue?at={at}")
    expect(page.locator("#moment")).to_contain_text("run_started 5.0 run 1")
    for name, said in {
        "Pool": "Idle 119",
        "History": "all 3",
        "Machines": "absent 0",
        "Workflows": "2 of 4",
        "Clouds": "no clouds",
        "Apps": "no apps",
        "SQL": "Tables",
    }.items():
        page.locator("#nav").get_by_role("link", name=name).click()
        expect(page.locator("main")).to_contain_text(said)
        stands_at(page, at)
    page.get_by_label("Query", exact=True).fill("SELECT max(position) FROM events")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result td")).to_have_text(str(at))
    page.get_by_label("One event back").click()
    expect(page.locator("#result td")).to_have_text(str(at - 1))
    page.locator("#live").click()
    expect(page.locator("#result td")).to_have_text(str(len(site.log.messages)))
    page.go_back()
    stands_at(page, at)


def test_dragging_ends_where_the_slider_is_let_go(site, visit):
    page = visit(site, "/machines")
    box = page.locator("#slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 8, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 3, middle, steps=30)
    page.mouse.up()
    position = int(page.locator("#slider").input_value())
    assert 0 < position < len(site.log.messages) / 2
    stands_at(page, position)


def test_a_shared_link_holds_the_view_and_no_token(site, visit, browser):
    page = visit(site, "/history?state=failed", permissions=["clipboard-read", "clipboard-write"])
    expect(page).to_have_url(f"{site.origin}/history?state=failed")
    link = copy_link(page)
    assert link == f"{site.origin}/history?state=failed&at={len(site.log.messages)}"
    assert site.token not in page.content() + str(page.context.cookies())
    other_tab = page.context.new_page()
    other_tab.goto(link)
    expect(other_tab.locator("#job-5-0")).to_contain_text("FAILED")
    stranger = browser.new_page()
    assert stranger.goto(link).status == 401
    stranger.close()


def test_a_time_is_the_browsers_own_and_a_chart_rewinds(site, visit):
    page = visit(site, timezone_id="Asia/Kolkata")
    chart = page.locator("#states .chart")
    expect(chart.locator(".xtick").first).to_be_visible()
    begin = datetime.fromtimestamp(EPOCH + 5.5 * 3600, UTC)
    assert chart.evaluate("chart => chart.layout.xaxis.range[0]").startswith(f"{begin:%Y-%m-%dT%H:%M:%S}")
    page.locator("#position").fill(f"{begin:%Y-%m-%d %H:%M}:52")
    page.keyboard.press("Enter")
    stands_at(page, site.at["evicted"])
    expect(page.locator("#moment time")).to_contain_text(f"{begin:%H:%M}:51.000")
    box = chart.bounding_box()
    page.mouse.click(box["x"] + box["width"] * 0.65, box["y"] + box["height"] / 2)
    stands_at(page, site.at["started"])


def test_all_of_it_from_the_keyboard(site, visit):
    page = visit(site, "/machines")
    keys = page.keyboard
    keys.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_in_viewport()
    keys.press("2")
    expect(page.locator("h1")).to_have_text("Queue")
    keys.press("/")
    keys.type("seed=119 ")
    keys.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    for _ in range(20):
        keys.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "5.119":
            break
    keys.press("Enter")
    expect(page.locator("h1")).to_contain_text("Job 5.119")
    expect(page.locator("main")).to_be_focused()
    last = len(site.log.messages)
    for key, position in (("[", last - 1), ("[", last - 2), ("]", last - 1), ("l", "")):
        keys.press(key)
        stands_at(page, position)
    keys.press("r")
    for key, position in (("Home", 0), ("ArrowRight", 1), ("End", "")):
        keys.press(key)
        stands_at(page, position)
    keys.press("g")
    keys.type("5.0\n")
    expect(page.locator("#run-2")).to_be_visible()
    keys.press("Escape")
    keys.press("0")
    expect(page.locator("textarea")).to_be_visible()
    keys.press("/")
    keys.type("SELECT 6 * 7")
    keys.press("Control+Enter")
    expect(page.locator("#result td")).to_have_text("42")


@pytest.mark.parametrize("scheme", PAPER)
def test_each_page_is_legible_and_keeps_a_jobs_text_as_text(site, visit, scheme):
    page = visit(site, "/apps", color_scheme=scheme, viewport={"width": 1280, "height": 800})
    for address in PAGES:
        page.goto(site.origin + address)
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator("header")).to_have_css("background-color", PAPER[scheme])
        expect(page.locator(".chart:not(:has(.main-svg))")).to_have_count(0)
        assert page.evaluate(LEAST_CONTRAST) >= 4.5, address
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280, address
        assert page.locator("main img, a[href*='//example']").count() == 0, address
    page.goto(f"{site.origin}/jobs/6.0")
    expect(page.locator("#why .reason")).to_contain_text(MARKUP)


def test_an_owners_name_stays_text_in_a_chart(site, visit):
    page = visit(site)
    expect(page.locator("#held .main-svg").first).to_be_visible()
    box = page.locator("#held .chart").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + box["height"] / 2)
    expect(page.locator("#held .hoverlayer")).to_contain_text(MARKUP)
    assert page.locator(".chart a").count() == 0


def test_the_theme_can_be_switched_and_is_remembered(site, visit):
    page = visit(site, color_scheme="light")
    tick = page.locator("#states .xtick text").first
    expect(tick).to_have_css("fill", "rgb(93, 103, 121)")
    page.keyboard.press("t")
    expect(tick).to_have_css("fill", "rgb(152, 162, 179)")
    page.reload()
    expect(page.locator("header")).to_have_css("background-color", PAPER["dark"])


def test_a_workflows_nodes_lead_to_their_jobs(site, visit):
    page = visit(site, "/workflows/1")
    fills = {page.locator(f"#box-{n} .face").evaluate("e => getComputedStyle(e).fill") for n in range(4)}
    assert len(fills) == 3
    page.locator("#box-3").click()
    expect(page.locator("#listed tbody tr")).to_have_text([re.compile("d.*futile", re.DOTALL)])
    page.locator("#box-1").focus()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Job 3.0")


def test_samples_mistakes_and_the_csv(site, visit):
    page = visit(site, f"/sql?q={quote('FROM nowhere')}")
    expect(page.locator("#fault")).to_contain_text("nowhere does not exist")
    page.get_by_label("Query", exact=True).fill("half typed")
    page.get_by_role("link", name="Why jobs are held").click()
    expect(page.locator("#result td").first).to_have_text(MARKUP)
    expect(page.locator("textarea")).to_have_value(re.compile("^SELECT hold_reason"))
    page.locator("textarea").fill("SELECT arguments, command\nFROM jobs WHERE cluster = 6 LIMIT 1")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), newline="") as file:
        assert list(csv.reader(file)) == [["arguments", "command"], [f"'{FORMULA}", MARKUP]]
