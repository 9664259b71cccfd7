"""Pages and the terminal say the same of a job's state and reason, and of its runs."""

import re

import pytest

from roost.cli.jobs import why
from roost.cli.terminal import tables
from roost.cli.terminal import words as terminal
from roost.client import words as wording
from roost.events import models as ev
from roost.web.look import as_job
from tests.pools import until, write
from tests.projections.logs import Log
from tests.web import dashboards
from tests.web.dashboards import ids, words


@pytest.fixture(scope="module")
def live(shared_pool):
    with dashboards.of_pool(shared_pool.home.path) as site:
        yield site


def first_line_of_why(job, capsys):
    why.why([job])
    return capsys.readouterr().out.splitlines()[0]


def test_a_job_is_explained_in_the_same_words_now_and_when_rewound(pool, live, capsys, monkeypatch):
    monkeypatch.setenv("ROOST_HOME", str(pool.home.path))
    job = f"{pool.client.submit({'executable': '/bin/true', 'request_cpus': 64}).cluster}.0"
    said = {}
    for change, begins in (
        (pool.client.hold, "held (code 1) (by user "),
        (pool.client.remove, "removed (by user "),
    ):
        change(job)
        line = said[pool.client.position()] = first_line_of_why(job, capsys)
        assert line.startswith(f"{job} {begins}")
        until(lambda line=line: line in words(live.get(f"/jobs/{job}")))
    for position, line in said.items():
        assert line in words(live.get(f"/jobs/{job}", at=position))


def test_the_queue_says_what_a_running_job_uses_and_finds_it_by_that(pool, live):
    cluster = pool.client.submit({"executable": "/bin/sleep", "arguments": "300"}).cluster
    until(
        lambda: re.search(
            r"running uses \d\.\d\d cpus, \S+B sleep 300", words(live.get("/queue", jobs=cluster))
        )
    )
    until(lambda: ids(live.get("/queue", text=" cpus, ")) == [f"{cluster}.0"])


def test_runs_have_the_terminals_outcomes_and_reasons(capsys):
    log = Log()
    log.join("m1")
    cluster = log.submit(4)
    log.match(cluster, 0).decide(
        ev.RunClosed, outcome="held", reason="no such program", started=False, usage=ev.Usage()
    )
    stopped = log.match(cluster, 1).start()
    stopped.decide(ev.EvictionAsked, cause="evicted", reason="asked to leave", by="ann")
    stopped.decide(
        ev.RunClosed, outcome="lost", reason="its machine went silent", started=True, usage=ev.Usage()
    )
    log.match(cluster, 2).start().decide(ev.EvictionAsked, cause="evicted", reason="preempted", by="pool")
    log.match(cluster, 3)
    tables.show_runs(runs := log.views().runs())
    rows = capsys.readouterr().out.splitlines()[1:]
    outcomes = [re.split(" {2,}", row)[-1].replace(": ", " ") for row in rows]
    assert outcomes[:2] == ["held, NEVER REACHED USER CODE no such program", "lost its machine went silent"]
    assert outcomes[2].endswith(", stopping preempted") and outcomes[3].endswith(", before user code")
    with dashboards.of_log(log.messages) as site:
        for run, outcome in zip(runs, outcomes, strict=True):
            for path in [f"/jobs/{cluster}.{run.proc}", *["/machines/m1"] * bool(run.outcome)]:
                assert outcome in words(site.get(path)).replace(": ", " "), path


def test_a_hold_that_a_user_log_does_not_explain_has_no_made_up_code_or_reason(tmp_path):
    records = "000 (001.000.000) 2024-01-01 10:00:00 Job submitted from host: <h>\n...\n"
    records += "013 (001.000.000) 2024-01-01 10:01:00 Job was released.\n...\n"
    with dashboards.of_log(write(tmp_path / "job.log", records)) as site:
        pages = [words(site.get("/jobs/1.0", at=position)) for position in (3, 4)]
    assert any("Why it is held 1.0 held. " in page for page in pages) and "None" not in " ".join(pages)


def test_a_job_whose_exit_is_not_known_is_not_coloured_as_failed():
    job = as_job({"status": "completed"})
    assert wording.verdict(job) == "unknown" and terminal.state(job) == ("completed (exit ?)", "dim")
