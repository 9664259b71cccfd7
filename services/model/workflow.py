"""A live workflow: its nodes, and the indexes that let each decision cost only what it changes."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from roost.events import models as ev
from roost.events.lifecycle import JobStatus
from roost.formats.dag import model as dag
from roost.formats.dag.scripts import ScriptFacts
from roost.services.model.graph import Graph

NodeStatus = Literal["waiting", "ready", "pre", "queued", "post", "done", "failed", "futile", "stopped"]
UNDER_WAY: tuple[NodeStatus, ...] = ("pre", "queued", "post")
_SETTLED = ("done", "failed")
# What a node is in line for: "pre", "post", "noop", "unthrottled", or "submit" with its category.
Line = tuple[str, str | None]
# Minus a node's priority, and its number.
Turn = tuple[int, int]

NOT_SUBMITTED, REMOVED, PRE_FAILED = -1001, -1002, -1004


@dataclass(slots=True)
class Attempt:
    """One try at a node, from its PRE script to its verdict."""

    prepared: bool = False
    pre_returned: int = -1
    # The step that access is carrying out for it, and what came of that.
    step: int | None = None
    result: ev.ScriptEnded | ev.SubmissionFailed | ev.StepWithheld | None = None
    cluster: int | None = None
    described: int = 0
    jobs: list[JobStatus] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    exit_codes: dict[int, int] = field(default_factory=dict)
    live_runs: int = 0
    holds_unhandled: int = 0
    holds: int = 0
    failed_jobs: int = 0
    # That of its first job to fail.
    returned: int = 0
    failure: str = ""
    removal_asked: bool = False
    interruption: ev.NodeInterrupted | None = None

    @property
    def jobs_are_over(self) -> bool:
        ended = self.statuses["completed"] + self.statuses["removed"]
        return bool(self.jobs) and ended == self.described and self.live_runs == 0


@dataclass(slots=True)
class Node:
    number: int
    definition: dag.Node
    status: NodeStatus = "waiting"
    retries_used: int = 0
    reason: str = ""
    attempt: Attempt | None = None
    line: Line | None = None
    # The workflow's count of moves when it became done.
    done_at: int = 0
    # And when its jobs last entered the queue.
    submitted_at: int = 0

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def is_ordinary(self) -> bool:
        return self.definition.kind in ("job", "subdag")


class Workflow:
    def __init__(self, number: int, owner: str, started_at: float) -> None:
        self.number = number
        self.owner = owner
        self.started_at = started_at
        self.held = self.paused = False
        # The step at which the halt file was found, for as long as it is taken to be there.
        self.halted_at: int | None = None
        # Nothing more may run as its owner, not even on its removal.
        self.is_revoked = False
        self.removal: str | None = None
        self.edited_limits: dict[str, int] = {}
        self.refusal: str | None = None
        self.warnings: list[str] = []
        self.loaded: ev.WorkflowLoaded | None = None
        self.stopping: ev.WorkflowStopping | None = None
        self.ended: ev.WorkflowEnded | None = None
        self.limits: dict[str, int] = {}
        self.category_limits: dict[str, int] = {}
        self.counted: dict[str, int] = {}
        self.clear_graph()

    def clear_graph(self) -> None:
        self.nodes: list[Node] = []
        self.by_name: dict[str, Node] = {}
        self.graph = Graph()
        self.special: list[Node] = []
        self.moves = self.steps = 0
        # Of the ordinary nodes alone.
        self.statuses: Counter[str] = Counter()
        self.under_way: set[int] = set()
        self.queued_by_category: Counter[str | None] = Counter()
        self.job_statuses: Counter[str] = Counter()
        # What access has been asked and has not answered, by step.
        self.scripts: dict[int, ev.ScriptAsked] = {}
        self.submissions: dict[int, ev.SubmissionAsked] = {}
        self.save_points: dict[int, int] = {}
        # Where a decision may be due.
        self.freed: set[int] = set()
        self.with_news: set[int] = set()
        self.deferred: dict[int, float] = {}
        self.lines: dict[Line, list[Turn]] = {}
        # A heap of the categories' lines, each at or before its first node's turn. A full one may be missing.
        self._categories: list[tuple[Turn, Line]] = []
        self._listed_at: dict[Line, Turn] = {}

    def add_node(self, definition: dag.Node) -> None:
        node = Node(len(self.nodes), definition)
        self.nodes.append(node)
        self.by_name[node.name] = node
        self.graph.add_node()
        if node.is_ordinary:
            self.statuses["waiting"] += 1
        else:
            self.special.append(node)
        self.move(node, "done" if definition.done else "waiting")

    def move(self, node: Node, status: NodeStatus, reason: str = "") -> None:
        before, node.status, node.reason, node.line = node.status, status, reason, None
        self.moves += 1
        self.deferred.pop(node.number, None)
        (self.under_way.add if status in UNDER_WAY else self.under_way.discard)(node.number)
        if node.is_ordinary:
            self.statuses[before] -= 1
            self.statuses[status] += 1
            self.queued_by_category[node.definition.category] += (status == "queued") - (before == "queued")
            if before == "queued":
                self._list(("submit", node.definition.category))
        if (before == "done") != (status == "done"):
            node.done_at = self.moves
        if before in _SETTLED or status in _SETTLED:
            self.freed.update(self.graph.mark(node.number, before, status))
        if status == "waiting":
            self.freed.add(node.number)
        if status not in (*UNDER_WAY, "ready"):
            node.attempt = None

    def get_in_line(self, node: Node, what: str) -> None:
        node.line = (what, node.definition.category if what == "submit" else None)
        if what == "submit" and not node.is_ordinary:
            node.line = ("unthrottled", None)
        heapq.heappush(self.lines.setdefault(node.line, []), (-node.definition.priority, node.number))
        if node.line[0] == "submit":
            self._list(node.line)

    def limit_categories(self, limits: dict[str, int]) -> None:
        self.category_limits |= limits
        for category in limits:
            self._list(("submit", category or None))

    def is_full(self, category: str | None) -> bool:
        return self.queued_by_category[category] >= self.category_limits.get(category or "", math.inf)

    def first_lines(self) -> list[Line]:
        """The lines that have nodes. Of the categories that have room, only the one that comes first."""
        lines: list[Line] = [(what, None) for what in ("pre", "post", "noop", "unthrottled")]
        while self._categories:
            turn, line = self._categories[0]
            is_listed = self._listed_at.get(line) == turn
            has_room = is_listed and self.first_in(line) and not self.is_full(line[1])
            if has_room and self.lines[line][0] == turn:
                lines.append(line)
                break
            heapq.heappop(self._categories)
            if is_listed:
                del self._listed_at[line]
            if has_room:
                self._list(line)
        return [line for line in lines if self.first_in(line)]

    def _list(self, line: Line) -> None:
        if self.first_in(line) and (turn := self.lines[line][0]) != self._listed_at.get(line):
            self._listed_at[line] = turn
            heapq.heappush(self._categories, (turn, line))

    def first_in(self, line: Line) -> Node | None:
        """By priority, then by order in the file. Nodes that have left the line are dropped on the way."""
        heap = self.lines.get(line, [])
        while heap and self.nodes[heap[0][1]].line != line:
            heapq.heappop(heap)
        return self.nodes[heap[0][1]] if heap else None

    @property
    def is_halted(self) -> bool:
        has_nodes_to_start = self.statuses["ready"] + self.statuses["pre"] > 0
        return self.halted_at is not None and has_nodes_to_start and not self.stopping

    @property
    def is_at_rest(self) -> bool:
        """Whether no job or script of an ordinary node is under way."""
        return not (self.statuses["queued"] or self.statuses["post"] or self.scripts)

    def has_too_many_failures(self, node: Node) -> bool:
        assert self.loaded and node.attempt
        own, most = node.definition, self.loaded.settings.tolerance
        if own.tolerance is not None:
            most = (
                node.attempt.described * own.tolerance // 100
                if own.tolerance_is_percentage
                else own.tolerance
            )
        return node.attempt.failed_jobs > most

    def special_nodes(self, kind: dag.NodeKind) -> list[Node]:
        return [node for node in self.special if node.definition.kind == kind]

    def counts(self) -> Counter[str]:
        """Nodes by status as DAGMan counts them: with the FINAL node and without services."""
        return self.statuses + Counter(node.status for node in self.special_nodes("final"))

    @property
    def dag_status(self) -> int:
        """DAGMan's DAG_STATUS: 0 fine, 1 an error, 2 a node failed, 3 aborted, 4 removed, 6 halted."""
        if self.refusal:
            return 1
        if self.stopping:
            codes = {"removed": 4, "aborted": 3, "goal out of reach": 2, "goal reached": 0, "halted": 6}
            return codes[self.stopping.cause] if self.stopping.exit_code else 0
        succeeded = self.ended and self.ended.exit_code == 0
        return 2 if self.counts()["failed"] and not succeeded else 0

    def facts(self, node: Node) -> ScriptFacts:
        """What the node's scripts and submit file may be told."""
        counts, attempt = self.counts(), node.attempt or Attempt()
        return ScriptFacts(
            manager_id=self.number,
            retry=node.retries_used,
            dag_status=self.dag_status,
            failed_count=counts["failed"],
            name=node.name,
            max_retries=node.definition.retries,
            node_count=counts.total(),
            queued_count=counts["queued"],
            done_count=counts["done"],
            futile_count=counts["futile"],
            cluster=attempt.cluster if attempt.cluster and attempt.jobs else -1,
            exit_codes=[attempt.exit_codes.get(proc) for proc in range(len(attempt.jobs))],
            returned=attempt.returned,
            pre_script_returned=attempt.pre_returned,
        )
