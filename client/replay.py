"""Stepping through a log, forward and back."""

from datetime import datetime

from roost.client import answers
from roost.client.answers import Source
from roost.client.blocking import Blocking, blocking
from roost.client.listings import Rows
from roost.formats.lazy_dataclasses import dataclass
from roost.protocol import queries
from roost.protocol.rows import Job, LoggedEvent, Machine, Node, Run, Step, Summary, Workflow
from roost.protocol.selection import JobIds, Selection


@dataclass(frozen=True)
class State:
    """The replayed jobs and the machines, just after the event at `position`."""

    position: int
    queue: Rows[Job]
    history: Rows[Job]
    """The last to leave the queue comes first."""
    summary: Rows[Summary]
    """Counts of the queue and the history together, whatever the limit."""
    runs: Rows[Run]
    """The pool's live runs or, in a replay of some jobs, all of theirs."""
    machines: Rows[Machine]
    workflows: Rows[Workflow]
    """The pool's live workflows or, in a replay of some, all of those and their sub-DAGs."""
    nodes: Rows[Node]
    """The nodes of those workflows."""


class AsyncReplay:
    """A place among the events of the pool or of some jobs. Moves stop at either end."""

    def __init__(self, source: Source, jobs: JobIds | None = None) -> None:
        self._source = source
        self._selection = Selection.of(jobs)
        self._position = 0

    async def current(self) -> Step:
        """The current event, the count so far and the total, which grows with the log."""
        return await self._seek(self._position, 0)

    async def forward(self, n: int = 1) -> Step:
        return await self._seek(self._position, n)

    async def back(self, n: int = 1) -> Step:
        return await self._seek(self._position, -n)

    async def goto(self, position: int | datetime) -> Step:
        """Go to the last of the replay's events at or before a position in the log, or a time."""
        return await self._seek(answers.moment(position), 0)

    async def state(self, limit: int | None = None) -> State:
        """How things stood here, with at most `limit` rows each of the queue, history, runs and nodes."""
        source, jobs, at = self._source, self._selection, self._position
        named = bool(jobs.ranges)
        request = queries.ListWorkflows(jobs.ranges, live=not named, nested=True, at=at)
        workflows = await answers.collect(source, request, Workflow)
        nodes = Rows([], Node)
        for workflow in workflows:
            if (room := None if limit is None else limit - len(nodes)) != 0:
                nodes += await answers.collect(
                    source, queries.ListNodes(workflow.id, (), (), room, at=at), Node
                )
        return State(
            at,
            await answers.collect(source, queries.ListJobs(jobs, "queue", "id", limit, named, at=at), Job),
            await answers.collect(
                source, queries.ListJobs(jobs, "history", "newest", limit, named, at=at), Job
            ),
            await answers.collect(source, queries.Summarize(jobs, "all", named, at=at), Summary),
            await answers.collect(source, queries.ListRuns(jobs, None, not named, limit, at=at), Run),
            await answers.collect(source, queries.ListMachines(at=at), Machine),
            workflows,
            nodes,
        )

    async def _seek(self, start: queries.Moment, steps: int) -> Step:
        [found] = await answers.all_lines(self._source, queries.Seek(self._selection.ranges, start, steps))
        step = Step(
            found["count"], found["total"], found["event"] and answers.to_row(LoggedEvent, found["event"])
        )
        self._position = step.position
        return step


class Replay(Blocking[AsyncReplay]):
    """`AsyncReplay` for code that is not asynchronous."""

    current = blocking(AsyncReplay.current)
    forward = blocking(AsyncReplay.forward)
    back = blocking(AsyncReplay.back)
    goto = blocking(AsyncReplay.goto)
    state = blocking(AsyncReplay.state)
