"""The same seeded histories, fed to every view, give each job one status and the same times."""

import json
from collections import Counter

import pytest

from roost.events import models as ev
from roost.events.commits import Message, encode_commit, encode_event
from roost.events.facts import COLUMNS, STATUS_CODES, JobFacts
from roost.events.lifecycle import JOB
from roost.formats import dag
from roost.projections import answers, userlog
from roost.projections.job_details import JobDetails
from roost.projections.projection import Projection
from roost.protocol import queries
from roost.protocol.selection import Selection, from_ranges
from roost.services.access.user_logs.records import Recorder
from roost.services.apps import jobs as app_jobs
from roost.services.apps import state as apps
from roost.services.model.pool import Pool
from roost.services.model.workflows import Workflows
from tests.scheduler.simulation import SETTINGS, Simulation, snapshot

WORKFLOW = {"occurred_at": 0.0, "cluster": 10**6}
EVERY_JOB = (Selection(), "all", "id", None)


class History(Simulation):
    """Its jobs have a user log, its workers freeze runs, and its outputs go astray."""

    def __init__(self, seed):
        super().__init__(seed, **SETTINGS, short_run=seed % 2 * 60)
        self.frozen = set()

    def submit(self, count, shared, *more, **limits):
        return super().submit(count, shared | {"UserLog": "/log"}, *more, **limits)

    def step(self):
        super().step()
        for run in list(self.core.pool.runs.values()):
            if run.awaits_landing and self.random.random() < 0.1:
                outputs = self.random.choice(["kept", "gone"])
                self.report(run.match, ev.OutputsFailed, reason="astray", errno=5, outputs=outputs)
            elif run.status == "started":
                by_machine = not run.is_told_to_freeze and self.random.random() < 0.15
                self.freeze(run, run.is_told_to_freeze or by_machine, by_machine)
        for run in list(self.core.pool.undelivered.values()):
            if run.landing is None:
                self.report(run.match, ev.OutputsLanded, files=1, output_bytes=1)

    def freeze(self, run, wanted, by_machine):
        if wanted and run.match.run_id not in self.frozen:
            self.frozen.add(run.match.run_id)
            self.report(run.match, ev.RunSuspended, by_machine=by_machine)
        elif not wanted and run.match.run_id in self.frozen:
            self.frozen.remove(run.match.run_id)
            self.report(run.match, ev.RunContinued)


def jobs_of(event):
    procs = from_ranges(event.procs) if hasattr(event, "procs") else [getattr(event, "proc", None)]
    return [(event.cluster, proc) for proc in procs if proc is not None]


class WorkflowView:
    """Each cluster is a node of one workflow."""

    def __init__(self):
        self.state, self.attempts = Workflows(), {}
        self.state.apply(ev.ManagerStarted(**WORKFLOW, proc=0, owner="ada"), 0)
        [self.workflow] = self.state.live.values()

    def apply(self, event, at):
        if isinstance(event, ev.ClusterReserved):
            node, step = len(self.attempts), event.cluster
            for each in (
                ev.GraphExtended(**WORKFLOW, first_node=node, nodes=[dag.Node(str(node), "/")], edges=[]),
                ev.NodesReadied(**WORKFLOW, nodes=[(node, node)]),
                ev.SubmissionAsked(**WORKFLOW, node=node, name=str(node), step=step),
            ):
                self.state.apply(each, at)
            self.attempts[event.cluster] = self.workflow.nodes[node].attempt
            link = ev.NodeStep(workflow=WORKFLOW["cluster"], node=node, step=step)
            event = event.model_copy(update={"for_node": link})
        self.state.apply(event, at)

    def statuses(self):
        found = {
            (cluster, proc): status
            for cluster, attempt in self.attempts.items()
            for proc, status in enumerate(attempt.jobs)
        }
        assert +self.workflow.job_statuses == Counter(found.values())
        return found


class Followers:
    """The views that follow the log, each given only the events that it wants."""

    def __init__(self, folder):
        self.user_log = folder / "user.log"
        self.projection = Projection(folder / "projection")
        self.pool, self.workflows, self.instances = Pool(), WorkflowView(), {}
        self.recorder = Recorder(self.pool, Workflows())
        self.read = 0

    def catch_up(self, log):
        messages = []
        for number, (writer, at, events) in enumerate(log[self.read :], self.read + 1):
            body = encode_commit(str(number), writer, 1, [*map(encode_event, events)])
            messages.append(Message(number, at, writer, body))
            for event in events:
                self.recorder.before(event, number, at)
                self.workflows.apply(event, at)
                if type(event) in Pool.wants:
                    self.pool.apply(event, at)
                if type(event) in apps.State.wants and isinstance(event, ev.ClusterEvent):
                    for job in jobs_of(event):
                        self.instances.setdefault(job, app_jobs.Job()).apply(event)
        self.projection.ingest(messages)
        self.read = len(log)

    def ask(self, request):
        lines = b"".join(answers.answer(self.projection.snapshot(0), request)).splitlines()
        return [json.loads(line) for line in lines]

    def sql(self):
        names = [f"epoch({name})" if name.endswith(("_at", "_since")) else name for name in COLUMNS]
        tables = self.projection.snapshot(0)
        rows = tables.rows(f"SELECT cluster, proc, {', '.join(names)} FROM main.jobs")
        found = {(cluster, proc): JobFacts(*facts) for cluster, proc, *facts in rows}
        details = JobDetails(tables, found)
        return {job: facts._replace(details=details.of(job)) for job, facts in found.items()}

    def ads(self):
        ads = [line["job"] for line in self.ask(queries.ListAds(*EVERY_JOB, None)) if "job" in line]
        return {(ad["ClusterId"], ad["ProcId"]): ad for ad in ads}

    def logged(self):
        """Each job's status as its user log is read back, and the last second of each kind of event."""
        self.user_log.write_text("".join(record.text for record in self.recorder.backlog))
        statuses, times = {}, {}
        for batch in userlog.batches({self.user_log: "user log"}):
            for event in batch.events:
                for job in jobs_of(event):
                    statuses[job] = JOB.after(statuses.get(job, JOB.first), event)
                    times[job, event.type] = batch.end.at
        return statuses, times


def check(history, views):
    pool, sql = history.core.pool, views.sql()
    queue = snapshot(pool)
    assert queue == snapshot(views.pool) == {job: sql[job] for job in queue}
    assert {facts.status for job, facts in sql.items() if job not in queue} <= {"completed", "removed"}

    ads, in_workflow, (in_user_log, logged_at) = views.ads(), views.workflows.statuses(), views.logged()
    for job, facts in sql.items():
        status, run = facts.status, pool.runs.get(job)
        assert ads[job]["JobStatus"] == STATUS_CODES[status]
        assert ads[job]["EnteredCurrentStatus"] == int(facts.status_since)
        assert views.instances[job].status == status
        if status == "suspended":
            assert views.instances[job].state()[0] == "unhealthy"

        # A node's verdict and a user log's termination stand, if the job is taken from the queue afterwards.
        lasting = "completed" if facts.completed_at else status
        assert in_workflow[job] in (status, lasting)
        # As in HTCondor, a user log tells of a run once it has started, and of a stop once it has stopped.
        if run is None or (run.status == "started" and not run.eviction):
            assert in_user_log[job] == lasting, job
        assert logged_at[job, "jobs_submitted"] == int(facts.submitted_at)
        assert logged_at.get((job, "job_completed")) == (facts.completed_at and int(facts.completed_at))
        if facts.started_at:
            assert logged_at[job, "run_started"] == int(facts.started_at)
    return {facts.status for facts in sql.values()}


@pytest.mark.parametrize("seed", range(4))
def test_every_view_gives_a_job_one_status_and_the_same_times(seed, tmp_path):
    history, views = History(seed), Followers(tmp_path)
    history.submit_any()
    seen = set()
    for _ in range(8):
        for _ in range(60):
            history.step()
        views.catch_up(history.log)
        seen |= check(history, views)
    assert len(seen) > 3
    assert history.events(ev.JobSuspended)
