"""What each page says of a log, at its end and rewound."""

import csv
import html
import io
import re
from pathlib import Path

import pytest

from roost.events.errors import RoostError
from roost.web.pages.sql import SAMPLES
from tests.web import dashboards
from tests.web.dashboards import ids, words
from tests.web.logs import FORMULA, MARKUP, PAGES


def test_the_queue_comes_a_page_at_a_time(site):
    pages = [site.get("/queue", owner="bob", page=number) for number in (1, 2, 3, 4)]
    assert [job for page in pages for job in ids(page)] == [f"5.{proc}" for proc in range(1, 120)]
    assert "101\u2013119 of 119" in words(pages[2]) and "past the last row" in words(pages[3])


@pytest.mark.parametrize(
    ("path", "query", "expected"),
    [
        ("/queue", {"state": "running"}, ["1.0", "6.1"]),
        ("/queue", {"text": "SEED=11", "jobs": "5.10-111, 6"}, ["5.11", "5.110", "5.111"]),
        ("/queue", {"owner": MARKUP, "sort": "-job"}, ["6.1", "6.0"]),
        ("/queue", {"text": "%' OR true --"}, []),
        ("/queue", {"machine": "m1"}, ["6.1"]),
        ("/history", {}, ["5.0", "4.0", "3.0", "2.0"]),
        ("/history", {"state": "failed"}, ["5.0"]),
        ("/history", {"workflow": 1, "sort": "time"}, ["4.0", "3.0", "2.0"]),
    ],
)
def test_filters_and_orders(site, path, query, expected):
    assert ids(site.get(path, **query)) == expected


@pytest.mark.parametrize(
    ("path", "query", "status", "complaint"),
    [
        ("/queue", {"jobs": "x"}, 400, "'x' is not a job"),
        ("/queue", {"state": "asleep"}, 400, "it can be idle, running"),
        ("/queue", {"sort": "1; FROM events"}, 400, "sort cannot be"),
        ("/queue", {"exit": "soon"}, 400, "neither an exit code nor a signal"),
        ("/queue", {"saw": "abc"}, 400, "this link is damaged"),
        ("/results/77", {}, 404, "there is no job 77"),
        ("/results/6", {"where": "nothing > 1"}, 400, "nothing"),
        ("/results/6", {"y": "job"}, 400, "y cannot be 'job'"),
        ("/usage", {"month": "2030-13"}, 400, "is not a month"),
        ("/queue", {"page": "0"}, 400, "page must be a number from 1"),
        ("/queue", {"owner": "a\0"}, 400, "NUL"),
        ("/", {"at": "soon"}, 400, "neither a position nor a time"),
        ("/", {"at": "99999"}, 400, "there is no position 99999"),
        ("/jobs/77.0", {}, 404, "there is no job 77.0"),
        ("/jobs/5.0", {"at": 3}, 404, "there was no job 5.0 at this event"),
        ("/machines/none", {}, 404, "there is no machine none"),
        ("/workflows/99999999999", {}, 404, "there is no workflow"),
        ("/apps/none", {}, 404, "there is no app none"),
        ("/nothing", {}, 404, "there is no page /nothing"),
    ],
)
def test_a_mistake_is_named(site, path, query, status, complaint):
    assert complaint in words(site.get(path, status, **query))


def test_a_job_has_its_runs_in_phases_and_its_events(site):
    page = site.get("/jobs/5.0")
    first, second = re.findall(r'<svg class="timeline lettered".*?</svg>', page, re.DOTALL)
    broad = [svg.partition("</g>")[0] for svg in (first, second)]
    assert ["".join(re.findall(r">(\w)</text>", each)) for each in broad] == ["ABCDEFD", "ABCD"]
    assert re.search(r'class="goodput" x="10.0%" y="16" width="56.667%"', first)
    for said in (
        "FAILED (exit 3)",
        "badput (D\u2013) 7.00s",
        "checkpoint (E\u2013F) 2.00s",
        "checkpoint_accepted",
    ):
        assert said in words(page)


def test_a_job_has_its_parameters_and_last_metrics(site):
    assert "oak loss (run 1) not finite score (run 1) 0.93" in words(site.get("/jobs/6.1"))


def test_a_rewound_job_knows_nothing_of_what_came_later(site):
    text = words(site.get("/jobs/5.0", at=site.at["evicted"]))
    assert "It became idle again: the owner came back" in text and "reasons for this wait are not in" in text
    assert "job_requeued" in text and "job_completed" not in text and "Run 2" not in text


def test_machines_show_what_runs_hold_and_who_is_away(site):
    page = site.get("/machines")
    assert "present 2 absent 1 draining 0 drained 0 quarantined 1" in words(page)
    assert f"6.1 of {MARKUP}: 2 cpu(s), 128MB" in words(page) and 'x="0.0%" width="25.0%"' in page
    assert re.findall(r'<tr id="machine-(\w+)"', site.get("/machines", state="absent")) == ["m2"]
    text = words(site.get("/machines/m1"))
    assert "Quarantined for bob" in text and "5.0 1 bob evicted" in text and "1\u20135 of 5" in text
    assert "has left the pool" in words(site.get("/machines/vm1"))


def test_a_workflow_is_coloured_by_state_along_its_critical_path(site):
    def boxes(**query):
        found = re.findall(r'<a id="box-\d+" class="box ([^"]*)"', site.get("/workflows/1", **query))
        return [each.strip() for each in found]

    assert boxes() == ["critical done", "done", "critical failed", "futile"]
    assert boxes(at=site.at["a done"]) == ["critical done", "waiting", "waiting", "waiting"]
    assert "2 of 4" in words(site.get("/workflows"))


def test_clouds_and_apps_now_and_earlier(site):
    assert "1 of 3 8 200.00 2.00" in words(site.get("/clouds"))
    assert "2 of 3 16 400.00 0.00" in words(site.get("/clouds", at=site.at["joined"]))
    assert "no clouds" in words(site.get("/clouds", at=3))
    assert "http m1.example:20000" in words(site.get("/apps/site"))
    assert "Healthy 0 of 2 wanted" in words(site.get("/apps/site", at=site.at["app begun"]))


@pytest.mark.parametrize("path", PAGES)
def test_every_link_keeps_the_moment_and_no_text_becomes_markup(site, path):
    last = len(site.log.messages)
    page = site.get(path, at=last, q="FROM jobs WHERE cluster = 6")
    assert "<img src=x" not in page and 'href="//example' not in page
    links = [html.unescape(link) for link in re.findall(r'<a [^>]*href="(/[^"]*)"', page)]
    assert len(links) >= 8 and all(re.search(r"[?&]at=\d+(&|#|$)", link) for link in links)


def test_a_time_names_the_last_event_before_it(site):
    assert f'data-at="{len(site.log.messages)}"' in site.get("/machines", at="2100-01-01T00:00Z")


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_query_runs(site, name):
    assert re.search(r"[1-9]\d* row\(s\)", words(site.get("/sql", q=SAMPLES[name])))


def test_the_sql_box_shows_the_first_rows_and_the_csv_has_all(site):
    assert "The first 500 rows" in words(site.get("/sql", q="FROM range(1e12::BIGINT);"))
    assert len(site.get("/sql.csv", q="FROM range(2000)").split()) == 2001
    assert site.get("/sql.csv", q="SELECT count(*) AS n FROM events", at=7).split() == ["n", "7"]
    assert "only one statement that reads" in words(site.get("/sql", q="DELETE FROM jobs"))
    assert "nowhere" in site.get("/sql.csv", 400, q="FROM nowhere")


def test_a_negative_limit_is_refused(site):
    with pytest.raises(RoostError, match="cannot be negative"):
        site.log.views().sql("FROM jobs", limit=-1)


def test_a_formula_stays_text_in_the_csv(site):
    text = site.get("/sql.csv", q="SELECT arguments, command, -proc FROM jobs WHERE cluster = 6 AND proc = 1")
    assert list(csv.reader(io.StringIO(text)))[1] == [f"'{FORMULA}", MARKUP, "-1"]


def test_the_pages_of_an_empty_log(site):
    for path in ("/", "/queue", "/history", "/machines", "/workflows", "/clouds", "/apps", "/results"):
        assert "Before the first event" in site.get(path, at=0)


def test_a_user_log_shows_what_it_knows():
    with dashboards.of_log(Path(__file__).parents[1] / "userlog/samples/every-kind.log") as site:
        assert "unknown" in words(site.get("/"))
        jobs = ids(site.get("/queue")) + ids(site.get("/history"))
        assert jobs and all("Timeline" in site.get(f"/jobs/{job}") for job in jobs[:3])
        assert "Cluster" in words(site.get("/results")) and ids(site.get(f"/results/{jobs[0]}"))
