"""Workflows in the projections, from logs built by hand."""

from roost.events import models as ev
from tests.projections.logs import Log
from tests.projections.test_projection import projected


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
    assert snapshot.value("SELECT count(*) FROM live.steps WHERE type = 'workflow_counted'") == 1
    assert snapshot.value("SELECT ad.DAG_NodesDone::INT FROM jobs") == 29
