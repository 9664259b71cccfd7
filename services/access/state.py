"""All that access folds from the log. It is what a snapshot holds."""

from typing import NamedTuple

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.formats.classad import Stored
from roost.services.access.matched_runs import MatchedRuns
from roost.services.access.notifications.notices import Notices
from roost.services.access.user_logs.late_logs import LateLogs
from roost.services.access.user_logs.records import Recorder
from roost.services.access.workflows.job_states import JobStates
from roost.services.model.pool import Pool
from roost.services.model.workflows import Workflows


class ManagerJob(NamedTuple):
    """Kept apart from the pool's state, since a forced removal takes the job before its workflow ends."""

    attributes: dict[str, Stored]
    environment: str | None
    submit_host: str


class State:
    def __init__(self) -> None:
        self.cursor = Cursor()
        self.pool = Pool()
        self.matched = MatchedRuns(self.pool)
        self.workflows = Workflows()
        self.managers: dict[int, ManagerJob] = {}
        self.recorder = Recorder(self.pool, self.workflows)
        self._job_states = JobStates(self.pool, self.workflows)
        self.late_logs = LateLogs()
        self.notices = Notices()

    def apply(self, batch: Batch) -> set[int]:
        """Returns the workflows that the commit concerns."""
        concerned: set[int] = set()
        self.cursor, at = batch.end, batch.end.at
        for position, event in enumerate(batch.events, batch.first_position):
            if isinstance(event, ev.UserLogsWritten):
                self.late_logs.apply(event, self.recorder)
                if event.user_log is not None:
                    continue
            # These first, since a job that leaves the queue takes its attributes with it.
            self.recorder.before(event, position, at)
            self.recorder.backlog += self._job_states.before(event, position, at)
            self.notices.before(self.pool, event, position, at)
            self.pool.apply(event, at)
            self.matched.after(event)
            for workflow in self.workflows.apply(event, at):
                concerned.add(workflow.number)
            if isinstance(event, ev.ManagerStarted) and event.cluster in self.workflows.live:
                cluster = self.pool.clusters[event.cluster]
                job = ManagerJob(cluster.stored_ad(0), cluster.part(0).environment, cluster.submit_host)
                self.managers[event.cluster] = job
            elif isinstance(event, ev.WorkflowFilesWritten):
                self.managers.pop(event.cluster, None)
        return concerned

    def forget(self, cluster: int, proc: int) -> None:
        """Drop the text that it has of a job, apart from the pool's state."""
        self.recorder.forget(cluster, proc)
        self.matched.drop_delivered()
        for owed in self.late_logs.logs.values():
            owed.records = [each for each in owed.records if not each.is_of(cluster, proc)]
        self.notices.owed = {
            key: each for key, each in self.notices.owed.items() if key[1:] != (cluster, proc)
        }
