"""Nobody but its owner learns an environment from the tables or from an exported log."""

import contextlib
import json
from pathlib import Path

import pytest

from roost.events import export
from roost.events import models as ev
from roost.formats import dag
from roost.formats.classad import ClassAd, parse
from roost.formats.errors import FormatError
from roost.formats.submit import Context, Description, environment
from roost.projections import answers
from roost.projections.censoring import LogCensor
from roost.projections.projection import Projection
from roost.projections.sandbox import Sandbox, Task
from roost.protocol import privacy, queries
from roost.protocol.apps import ListAppRows
from roost.protocol.privacy import HIDDEN
from roost.protocol.selection import Selection
from tests.projections.logs import SHARED, Log, views_of

ALL = Selection()
SECRET = "s3cret"
SETTING = f"""KEY='a "b\\ é' TOKEN={SECRET}"""
LISTINGS = [
    queries.ListJobs(ALL, "all", "id", None),
    queries.ListJobs(Selection.of("1-9"), "history", "id", None),
    queries.ListAds(ALL, "all", "id", None, None),
    queries.ListAds(Selection.of("1-9"), "all", "id", None, ("copy", "ENV", "HoldReason", "Arguments")),
    queries.ListRuns(ALL, None, False, None),
    queries.ListWorkflows((), False, False),
    ListAppRows("apps", None, True),
    queries.ListEvents(queries.EventFilter(), 0, None, None, None),
]


def add_app(log, owner, setting):
    spec = ev.AppSpec(
        command="serve",
        job={"Environment": setting},
        submit_host="here",
        ports=[],
        health=ev.HealthCheck(interval_s=1, timeout_s=1, grace_s=1, failures=1),
        placement=ev.Placement(max_per={}, spread=[]),
        restart=ev.RestartRules(delay_s=1, factor=1, max_delay_s=1, reset_after_s=1, lost_after_s=1),
        update=ev.UpdateRules(max_extra=1, healthy_for_s=1, stop_delay_s=1, max_failures=1, timeout_s=1),
    )
    log.add(ev.AppCreated, "apps", app="web", owner=owner)
    log.add(ev.AppVersionAdded, "apps", app="web", version=1, spec=spec, by="root")
    said = f"the command exited with 7: {setting}"
    log.add(ev.InstanceFailed, "apps", app="web", instance=1, reason=said, failures=1, retry_at=0)


def add_workflow(log):
    arguments = f"-Dag a.dag -insert_env TOKEN={SECRET}"
    cluster = log.submit(shared={"Cmd": "condor_dagman", "Arguments": arguments, "Environment": SETTING})
    log.add(ev.ManagerStarted, cluster=cluster, proc=0, owner="ann")
    inline = dag.Inline(f"environment = TOKEN={SECRET}\nqueue", "a.dag", 1)
    node = dag.Node("a", "/", inline=inline, vars={"key": SECRET + '"}'}, append_vars={"env": SETTING})
    log.add(ev.WorkflowLoading, "access", cluster=cluster)
    log.add(ev.GraphExtended, "access", cluster=cluster, first_node=0, nodes=[node], edges=[])
    loaded = {"dag_files": ["a.dag"], "settings": dag.Settings(), "category_limits": {}}
    log.add(ev.WorkflowLoaded, "access", cluster=cluster, digests={"a}.dag": SECRET}, **loaded)
    log.add(ev.WorkflowWarned, "access", cluster=cluster, warning=f"a could not start now: {SETTING}")
    log.add(ev.ScriptEnded, "access", cluster=cluster, node=0, step=1, returned=1, message=SECRET)
    said = f"its PRE script exited with code 1: {SECRET}"
    log.add(ev.NodeFailed, "workflow", cluster=cluster, node=0, name="a", returned=1, reason=said)
    log.add(ev.WorkflowEnded, "workflow", cluster=cluster, outcome="failed", exit_code=1, reason=said)


@pytest.fixture(scope="module")
def log():
    """Ann's secret stands wherever a log can hold it. Bob has a job and once had her app's name."""
    log = Log()
    offer = ev.Offer(cpus=8, memory_mb=8000, disk_kb=9000, attributes={"Env": "production"})
    log.add(ev.MachineJoined, machine="m1", offer=offer)
    shared = SHARED | {"Environment": SETTING, "Copy": {"expr": "Environment"}, "params": {"expr": "Size"}}
    log.submit(2, shared=shared, params={"key": [SETTING, None], "env": ['"]}', SECRET]})
    run = log.match(1, 0).start()
    run.report(ev.MetricsReported, 4, metrics={SECRET: 1.0, "}": None}, malformed=1, first_malformed=SECRET)
    run.complete()
    log.match(1, 1).decide(ev.RunClosed, outcome="held", started=False, usage=ev.Usage(), reason=SETTING)
    log.bulk(ev.JobsHeld, 1, 1, 1, reason=f"mine is {SETTING}", code=3)
    log.submit(3, columns={"eNV": [SETTING, None, {"expr": json.dumps(f"]{SECRET}")}]})
    log.bulk(ev.JobsRemoved, 2, 0, 0, reason="enough")
    log.bulk(ev.JobsEdited, 2, 1, 1, attributes={"ENVIRONMENT": SETTING})
    cluster = log.describe(shared=SHARED | {"Environment": ""})
    for part, text in enumerate(("TOKEN=", SECRET), 1):
        log.add(ev.AttributeExtended, cluster=cluster, part=part, first_proc=0, name="Environment", text=text)
    log.bulk(ev.JobsSubmitted, cluster, 0, 0)
    warned = {"warnings": [f"it requires Environment, which is {SETTING}"]}
    log.add(ev.CommandAnswered, command_id="a", command="submit", by="ann", outcome=warned)
    add_workflow(log)
    log.submit(owner="bob", shared=SHARED | {"Environment": "HIS=own"})
    log.submit(shared=SHARED | {"Environment": "HIS=own", "vars": {"expr": "Size"}})
    add_app(log, "bob", "HIS=app")
    add_app(log, "ann", SETTING)
    log.raw("worker.m1", b"\xff not a commit")
    log.add(ev.MachineLeft, machine="m1", reason="done")
    return log


class Tables:
    def __init__(self, folder, messages, batch=22):
        self.projection = Projection(folder, seal_events=20)
        self.projection.snapshot(0, viewer="bob").close()
        for start in range(0, len(messages), batch):
            self.projection.ingest(messages[start : start + batch])
        assert list(self.projection.folder.glob("folded_jobs-*"))
        self.end, self.output = self.projection.cursor.position, folder / "answer"
        self.sandbox = Sandbox(folder, folder / "spill")

    def live(self, request, viewer):
        with contextlib.closing(self.projection.snapshot(0, viewer=viewer)) as snapshot:
            return b"".join(answers.answer(snapshot, request)).decode()

    def rewound(self, request, viewer, back=1):
        files = self.projection.copy().files()
        self.sandbox.run(Task(request, files, self.end - back, None, self.output, viewer))
        return self.output.read_text()

    def sql(self, query, viewer, back=0):
        return self.rewound(queries.RunSql(query, "json"), viewer, back)


@pytest.fixture(scope="module")
def tables(log, tmp_path_factory):
    return Tables(tmp_path_factory.mktemp("projection"), log.messages)


@pytest.mark.parametrize("way", [Tables.live, Tables.rewound])
def test_listings_show_an_environment_to_its_owner_alone(tables, way):
    whole, anns, bobs = ([way(tables, each, viewer) for each in LISTINGS] for viewer in (None, "ann", "bob"))
    for request, all_of_it, hers, his in zip(LISTINGS, whole, anns, bobs, strict=True):
        assert hers.count(SECRET) == all_of_it.count(SECRET), request
        assert SECRET not in his, request
        assert len([*map(json.loads, his.splitlines())]) == len(all_of_it.splitlines())
    assert sum(SECRET in each for each in whole) == len(LISTINGS)
    assert all(own in bobs[-1] for own in ("HIS=own", "HIS=app", "production"))
    assert "HIS=app" not in anns[-1]


@pytest.mark.parametrize("back", [0, 1])
def test_no_table_that_sql_can_name_holds_anothers_environment(tables, back):
    listed = "SELECT schema_name || '.' || {0}_name AS name FROM duckdb_{0}s() WHERE {1}"
    kept = "NOT temporary AND NOT internal"
    found = tables.sql(f"{listed.format('view', kept)} UNION {listed.format('table', kept)}", "bob", back)
    rows = [f"SELECT to_json(it) FROM {each['name']} AS it" for each in json.loads(found)]
    assert len(rows) > 20
    assert [each for each in rows if SECRET in tables.sql(each, "bob", back)] == []
    for table in (
        "jobs",
        "metrics",
        "events",
        "job_events",
        "runs",
        "workflows",
        "nodes",
        "apps",
        "app_versions",
    ):
        assert SECRET in tables.sql(f"FROM {table}", "ann", back), table


@pytest.mark.parametrize("back", [0, 1])
def test_results_have_parameters_and_metrics_for_their_owner_alone(tables, back):
    request = queries.QueryResults("FROM results", "json", selection=Selection.of(1))
    hers, his = (json.loads(tables.rewound(request, viewer, back)) for viewer in ("ann", "bob"))
    assert (hers[0]["key"], hers[0][SECRET], hers[1]["env"]) == (SETTING, 1, SECRET)
    assert [row["outcome"] for row in his] == ["succeeded", "held"]
    assert SECRET not in str(his)


def test_statistics_tell_nothing_of_an_environment(tables):
    query = "SELECT stats(attributes) FROM store.submitted WHERE cluster = 2"
    assert "eNV" not in tables.sql(query, "bob")


@pytest.mark.parametrize(
    ("constraint", "clusters"),
    [
        (f'regexp("{SECRET}", Environment)', {1, 2, 3, 4}),
        (f'regexp("{SECRET}", MY.env)', {2}),
        (f'regexp("{SECRET}", Copy)', {1}),
        (f'regexp("{SECRET}", eval(strcat("Envi", "ronment")))', {1, 2, 3, 4}),
        (f'regexp("{SECRET}", HoldReason)', {1}),
        (f'regexp("{SECRET}", Arguments)', {4}),
        ("size(Environment) > 10", {1, 2, 3, 4}),
    ],
)
def test_a_constraint_cannot_test_anothers_environment(tables, constraint, clusters):
    def met(viewer):
        request = queries.ListJobs(Selection(constraint=constraint), "all", "id", None)
        return {json.loads(line)["cluster"] for line in tables.live(request, viewer).splitlines()}

    assert (met("ann"), met("bob")) == (clusters, set())


def test_a_guess_in_ones_own_job_finds_only_that_job(tables):
    request = queries.ListJobs(Selection(constraint='Environment == "HIS=own"'), "all", "id", None)
    assert [json.loads(line)["owner"] for line in tables.live(request, "bob").splitlines()] == ["bob"]


def test_an_exported_log_hides_what_the_tables_do_and_still_opens(log, tables):
    exported = list(map(LogCensor("bob").censor, log.messages))
    assert not any(SECRET.encode() in message.body for message in exported)
    shown = [json.loads(line)["data"] for line in tables.live(LISTINGS[-1], "bob").splitlines()]
    views = views_of(exported)
    assert [event.data for event in views.events()] == shown
    assert [job.status for job in views.jobs()] == [job.status for job in log.views().jobs()]
    hers = list(map(LogCensor("ann").censor, log.messages))
    assert [each for each in hers if SECRET.encode() in each.body] == [
        each for each in log.messages if SECRET.encode() in each.body
    ]


def test_the_schedulers_ad_is_censored_like_the_tables():
    stored = {"environment": SETTING, "Copy": {"expr": "Environment"}, "HoldReason": f"it has {SETTING}"}
    ad = privacy.censor_ad(ClassAd.from_stored(stored | {"Arguments": f"-insert_env A={SECRET}"}))
    found = parse("{Copy, HoldReason, Arguments}").evaluate(ad)
    assert found == [HIDDEN, f"it has KEY={HIDDEN}", f"-insert_env {HIDDEN}"]


@pytest.mark.parametrize(
    "line",
    [
        f'environment = "A=b {SECRET}"',
        f'environment = "A=\'{SECRET}"',
        f'environment = "{SECRET} A=b',
        f"env = A=b;{SECRET}",
        f'environment "A={SECRET}"',
        f"environment {SECRET}",
        f'+Environment = "{SECRET}"',
    ],
)
def test_a_fault_that_quotes_an_environment_is_censored(line, tmp_path):
    with pytest.raises(FormatError, match=SECRET) as fault:
        description = Description.from_text(f"executable = /bin/true\n{line}\nqueue", name="job.sub")
        environment(
            next(
                description.expand(Context(cluster=1, cwd=str(tmp_path), environ={}, umask=0, host="h")).ads()
            )
        )
    shown = privacy.censor_reasons(str(fault.value))
    assert SECRET not in shown
    assert shown.startswith("job.sub:")


def test_other_reasons_stay_whole():
    reasons = [
        "The job attribute PeriodicHold expression 'NumJobStarts >= 2 && ExitCode =!= 0' evaluated to TRUE",
        "Cannot start the executable /home/ann/env/run: No such file or directory",
        "its PRE script exited with code 1",
    ]
    assert privacy.censor_reasons(reasons) == reasons


def test_a_released_log_looks_the_same_to_its_owner_and_opens_for_others(tmp_path):
    for path in (Path(__file__).parents[1] / "fixtures").glob("log-v*.jsonl"):
        messages = list(export.read(path))
        tables, jobs = Tables(tmp_path, messages, batch=len(messages)), views_of(messages).jobs()
        [owner] = {job.owner for job in jobs}
        for request in LISTINGS:
            assert tables.live(request, owner) == tables.live(request, None)
        exported = views_of(map(LogCensor("stranger").censor, messages))
        assert [job.status for job in exported.jobs()] == [job.status for job in jobs]
