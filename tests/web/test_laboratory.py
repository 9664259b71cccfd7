"""What the pages make of a sweep, a broken workflow, a link and a month's usage."""

import csv
import io
import re

import pytest

from roost.cli.terminal import tables
from roost.client import words as wording
from roost.formats.submit.quoting import join_words
from roost.protocol.diagnosis import Explanation
from roost.web.look import as_job
from roost.web.shared_reasons import SharedReasons
from tests.web.dashboards import charts, figure, ids, words


def test_each_job_has_the_terminals_words_and_can_be_found_by_them(lab):
    views = lab.log.views()
    for path, jobs in (("/queue", views.queue()), ("/history", views.history())):
        page = words(lab.get(path))
        for job in jobs:
            *_, state, _, command = tables.history_row(job)
            assert f"{job.id} {job.owner} {state.text}" in page
            assert wording.command(job) in command and wording.command(job) in page
    for path, text, name in (
        ("/history", "sh -c 'echo hi; exit 7'", "quoted"),
        ("/history", "ok (exit 7)", "quoted"),
        ("/queue", "in campus", "far"),
        ("/queue", "'ExitCode != 0' evaluated", "held"),
    ):
        assert ids(lab.get(path, text=text)) == [f"{lab.ids[name]}.0"], text
    assert ids(lab.get("/history", text="failed (SIGKILL)")) == ["1.11"]
    assert len(ids(lab.get("/queue", text="workflow genome.dag"))) == 2


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["-c", "echo hi"], "-c 'echo hi'"),
        (["print('a b')"], "\"print('a b')\""),
        (["it's $HOME", " ", "x"], r"'it'\''s $HOME' ' ' x"),
    ],
)
def test_a_command_is_shown_as_it_would_be_typed(arguments, shown):
    assert (
        wording.command(as_job({"command": "/bin/sh", "arguments": join_words(arguments)})) == f"sh {shown}"
    )


def test_jobs_by_their_exit(lab):
    assert ids(lab.get("/history", exit=3)) == ["1.10", "1.9"]
    assert ids(lab.get("/history", exit="kill")) == ["1.11"]
    assert ids(lab.get("/queue", exit=42)) == [f"{lab.ids['held']}.0"]


def test_a_sweep_has_its_failures_by_cause(lab):
    assert "3 job(s) failed by cause" in (text := words(lab.get("/results/1")))
    assert "2 exited with code 3 1.9 1.10 1 was killed by signal 9 (SIGKILL) 1.11" in text
    assert "by cause" not in words(lab.get("/results/1", at=20))
    assert "9 succeeded 3 failed" in words(lab.get("/results"))


def test_any_metric_is_plotted_against_any_parameter(lab):
    first = figure(lab.get("/results/1"))
    assert (first["x"], first["y"], first["scales"]) == ("rate", "score", {"x": "log", "y": "linear"})
    by_method = {name: points for name, _, points in first["series"]}
    assert by_method["sgd"] == [[0.0001, 0.79, "1.1"], [0.001, 0.89, "1.4"], [0.01, 0.79, "1.7"]]
    other = figure(lab.get("/results/1", x="method", y="exit_code", colour="outcome", where="rate = 0.1"))
    assert other["series"] == [["failed", "failed", [["adam", 3, "1.9"], ["sgd", 3, "1.10"]]]]


def test_the_table_of_results_is_sorted_and_filtered_as_its_csv_is(lab):
    asked = {"where": "score > 0.85", "sort": "score"}
    page = lab.get("/results/1", **asked)
    assert ids(page) == ["1.5", "1.4", "1.3"] and "12345678901" in words(page)
    rows = csv.DictReader(io.StringIO(lab.get("/results.csv", jobs=1, **asked)))
    assert [row["job"] for row in rows] == ids(page)


def test_usage_by_month_is_the_reports(lab):
    months = lab.log.views().usage(by="month")
    drawn = figure(page := lab.get("/usage"))
    assert drawn["names"] == [row.name for row in months] == ["2027-01", "2027-02"]
    assert drawn["series"][1][2] == [row.cpu_hours for row in months] and "2027-01 12 12 0%" in words(page)
    assert "ann 12 12 0%" in words(lab.get("/usage", month="2027-01", by="owner"))
    assert "is not rewound" in words(lab.get("/usage", at=3))


def test_a_job_in_another_pool_says_where(lab):
    assert "Run 1 in campus as job 812.4" in words(lab.get(f"/jobs/{lab.ids['far']}.0"))
    assert ids(lab.get("/queue", machine="campus")) == [f"{lab.ids['far']}.0"]
    assert "1 in campus" in words(lab.get("/")) and "link to campus" in words(lab.get("/machines"))


def test_a_link_does_not_claim_the_cpus_of_its_far_end(lab, capsys):
    tables.show_machines([each for each in lab.log.views().machines() if each.pool])
    assert capsys.readouterr().out.splitlines()[1].split()[:5] == ["link.campus", "1", "-", "-", "-"]
    assert "of 64" not in words(lab.get("/machines")) + words(lab.get("/machines/link.campus"))
    assert "of 16" in words(lab.get("/")) and max(charts(lab.get("/"))["held"]["series"]["offered"]) <= 16


def test_a_forgotten_job_says_so(lab):
    assert "This job was forgotten" in words(lab.get(f"/jobs/{lab.ids['forgotten']}.0"))


def test_a_failure_is_red_in_every_workflow_above_it(lab):
    def boxes(name):
        found = re.findall(
            r'class="box (?:critical)? *(\w+)"\s+href="([^"]*)"', lab.get(f"/workflows/{name}")
        )
        return dict(found)

    outer, middle = lab.ids["outer"], lab.ids["middle"]
    # The job of the second succeeded, so its link leads to what its script said.
    assert boxes(outer) == {"failing": f"/workflows/{middle}", "failed": f"/workflows/{outer}?box=2#nodes"}
    assert list(boxes(middle)) == ["failing"]


def test_a_link_carries_reasons_for_its_own_moment_only_and_no_variables(lab):
    why = Explanation("1.3", "idle", "It is <b>shy</b>. Its last run: its stderr ends: TOKEN=secret")
    saw = SharedReasons(position=4, why=why).pack()
    text = words(lab.get("/jobs/1.3", at=4, saw=saw))
    assert "It is <b>shy</b>." in text and "It came in the link" in text and "secret" not in text
    assert "shy" not in lab.get("/jobs/1.3", at=5, saw=saw) + lab.get("/jobs/1.4", at=4, saw=saw)
