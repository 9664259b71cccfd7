"""Workflows in the projections, from logs built by hand."""

from roost.events import models as ev
from roost.events.models.jobs import NodeStep
from roost.formats import dag
from roost.projections.projection import Projection
from roost.protocol import queries
from roost.protocol.selection import Selection
from tests.projections.logs import Log
from tests.projections.test_projection import answers_of, projected


def test_a_manager_job_is_running_with_its_last_counts_and_keeps_no_others(tmp_path):
    log = Log()
    log.submit()
    started = log.add(ev.ManagerStarted, cluster=1, proc=0, owner="ann")
    for done in range(30):
        log.add(ev.WorkflowCounted, cluster=1, attributes={"DAG_NodesDone": done, "DAGMan_MaxJobs": 0})
    log.bulk(ev.JobsEdited, 1, 0, 0, attributes={"DAGMan_MaxJobs": 5})
    views = log.views()
    query = "SELECT status, runs, ad.DAG_NodesDone::INT, ad.DAGMan_MaxJobs::INT, command FROM jobs"
    assert views.sql(query).rows == [("running", 0, 29, 5, "/bin/sim")]
    assert views.sql(query, at=started + 8).rows == [("running", 0, 7, 0, "/bin/sim")]
    assert views.sql(query, at=started).rows == [("running", 0, None, None, "/bin/sim")]
    snapshot = projected(tmp_path, log.messages, batch=4).snapshot(0)
    assert snapshot.value("SELECT count(*) FROM kept.bulk_events WHERE type = 'workflow_counted'") == 1
    assert snapshot.value("SELECT ad.DAG_NodesDone::INT FROM jobs") == 29


class Flow:
    """Workflow 1 of a log."""

    def __init__(self):
        self.log, self.names, self.steps = Log(), [], 0
        self.log.join()
        self.log.submit()
        self.add(ev.ManagerStarted, proc=0, owner="ann")

    def add(self, kind, **fields):
        return self.log.add(kind, kind.written_by, cluster=1, **fields)

    def load(self, names, edges):
        self.names = list(names)
        self.add(ev.WorkflowLoading)
        self.add(ev.GraphExtended, first_node=0, nodes=[dag.Node(name, "/") for name in names], edges=edges)

    def begin(self):
        self.add(ev.WorkflowLoaded, dag_files=["/a.dag"], settings=dag.Settings(), category_limits={})

    def tell(self, kind, name, **fields):
        return self.add(kind, node=self.names.index(name), name=name, **fields)

    def move(self, kind, *names):
        return self.add(kind, nodes=[(self.names.index(name),) * 2 for name in names])

    def run(self, name, idle_s, running_s, jobs=1):
        log, self.steps = self.log, self.steps + 1
        self.tell(ev.SubmissionAsked, name, step=self.steps)
        cluster = log.clusters = log.clusters + 1
        step = NodeStep(workflow=1, node=self.names.index(name), step=self.steps)
        log.add(ev.ClusterReserved, cluster=cluster, owner="ann", submit_host="here", for_node=step)
        shared = {"DAGNodeName": name}
        log.add(
            ev.JobsDescribed, cluster=cluster, part=0, first_proc=0, count=jobs, shared=shared, columns={}
        )
        log.bulk(ev.JobsSubmitted, cluster, 0, jobs - 1)
        log.wait(idle_s)
        runs = [log.match(cluster, proc).start() for proc in range(jobs)]
        log.wait(running_s)
        for run in runs:
            run.complete()


def diamond():
    flow = Flow()
    flow.load("xy", [([0], [1])])
    flow.load("abcd", [([0], [1, 2]), ([1, 2], [3]), ([1], [3])])
    flow.begin()
    flow.move(ev.NodesReadied, "a")
    flow.run("a", 1, 10, jobs=2)
    flow.tell(ev.NodeSucceeded, "a")
    flow.move(ev.NodesReadied, "b", "c")
    flow.run("b", 0, 5)
    flow.tell(ev.NodeSucceeded, "b")
    flow.run("c", 2, 3)
    flow.tell(ev.NodeRetried, "c", returned=1, reason="bad luck")
    flow.run("c", 0, 4)
    flow.tell(ev.NodeSucceeded, "c")
    flow.move(ev.NodesReadied, "d")
    flow.tell(ev.ScriptAsked, "d", step=99, script="pre", argv=["x"])
    flow.log.wait(6)
    flow.add(ev.ScriptEnded, node=3, step=99, returned=1)
    flow.tell(ev.NodeFailed, "d", returned=1, reason="no")
    return flow


def test_only_the_last_loading_counts_and_an_edge_stated_twice_is_one_row():
    views = diamond().log.views()
    assert views.sql("SELECT parent || child FROM edges ORDER BY 1").rows == [
        ("ab",),
        ("ac",),
        ("bd",),
        ("cd",),
    ]
    assert views.sql("SELECT status, nodes, done, failed FROM workflows").rows == [("running", 4, 3, 1)]
    assert views.sql("SELECT status, nodes FROM workflows", at=7).rows == [("loading", 2)]
    by_node = "SELECT node, count(*) FROM runs WHERE workflow = 1 GROUP BY ALL ORDER BY 1"
    assert views.sql(by_node).rows == [("a", 2), ("b", 1), ("c", 2)]


def test_the_critical_path_counts_parallel_jobs_once_and_adds_up_to_the_whole():
    path = diamond().log.views().critical_path(1)
    assert [(node.name, node.waiting_s, node.running_s) for node in path] == [
        ("a", 1, 10),
        ("c", 7, 7),
        ("d", 0, 6),
    ]


def test_a_rerun_clears_what_a_node_did():
    flow = diamond()
    reset = flow.move(ev.NodesReset, "c", "d")
    query = "SELECT status, retries, cluster, reason, ended_at IS NULL FROM nodes ORDER BY number OFFSET 2"
    views = flow.log.views()
    assert views.sql(query, at=reset - 1).rows == [
        ("done", 1, 5, None, False),
        ("failed", 0, None, "no", False),
    ]
    assert views.sql(query).rows == [("waiting", 0, None, None, True)] * 2


def test_sealing_and_restarts_change_no_answer_about_a_workflow(tmp_path):
    messages, named = diamond().log.messages, Selection.of(1)
    requests = [
        queries.ListWorkflows((), False, False),
        queries.ListNodes(1, (), (), None),
        queries.ListEdges(1),
        queries.FindCriticalPath(1),
        queries.SumGoodput(named, None, "node"),
        queries.ListEvents(queries.EventFilter(named.ranges), 0, None, None, None),
    ]
    for start in range(0, len(messages), 30):
        sealed = Projection.resume(tmp_path / "sealed", seal_events=1)
        sealed.ingest(messages[start : start + 30])
    whole = answers_of(projected(tmp_path / "whole", messages), requests)
    assert answers_of(sealed, requests) == whole
    assert len(whole[-1]) == len(messages) - 1
