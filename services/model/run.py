"""Machines, and the runs that are not closed yet."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from roost.events import models as ev
from roost.events.details import RunFacts
from roost.events.facts import slot_name
from roost.events.lifecycle import RUN, RunStatus
from roost.formats.classad import ClassAd
from roost.formats.submit.paths import METHODS_ATTRIBUTE
from roost.protocol import links
from roost.protocol.orders import QUICKEST_HEARTBEAT_S, RunId
from roost.services.model import gpu_shares
from roost.services.model.gpu_shares import MILLIGPUS

NO_USAGE = ev.Usage()
_MOMENTS = (
    *("matched_at", "heard_at", "accepted_at", "staged_at", "started_at", "executing_since"),
    *("checkpointed_at", "ended_at", "exit_accepted_at", "landed_at"),
)

Job = tuple[int, int]
# Of "cpus", "memory_mb", "disk_kb", "milligpus", "ports" and custom resources.
Amounts = dict[str, int]


@dataclass(eq=False)
class Run:
    match: ev.JobMatched
    matched_at: float
    owner: str
    status: RunStatus = RUN.first
    # What the worker and access have reported.
    heard_at: float = 0.0
    elapsed_s: float = 0.0
    is_frozen_by_machine: bool = False
    accepted_at: float | None = None
    staged: bool = False
    staged_at: float | None = None
    started_at: float | None = None
    started_elapsed_s: float = 0.0
    executing_since: float | None = None
    usage: ev.Usage = NO_USAGE
    measured_elapsed_s: float = 0.0
    # Reports that it was frozen, less those that it went on; and the same for the sum of their times.
    freezes: int = 0
    freezes_elapsed_s: float = 0.0
    input_bytes: int = 0
    # The objects that it has yet to fetch, and why its transfer waits, if it does.
    inputs: Sequence[str] = ()
    delay: str | None = None
    # Of a run on a link: the last news of it, and whether that is later than its last start.
    forwarded: ev.RunForwarded | None = None
    waits_afar: bool = False
    checkpoint_to_accept: ev.CheckpointSaved | None = None
    final_report: ev.FinalReport | None = None
    landing: ev.OutputsLanded | ev.OutputsFailed | None = None
    ended_at: float | None = None
    landed_at: float | None = None
    # What the scheduler has decided.
    suspensions: int = 0
    is_early: bool = False
    is_told_to_freeze: bool = False
    lenders: list["Run"] = field(default_factory=list)
    cleared: bool = False
    checkpointed_at: float | None = None
    eviction: ev.EvictionAsked | None = None
    exit: ev.ExitAccepted | None = None
    exit_accepted_at: float = 0.0
    # What access has been asked to land.
    outbox: str | None = None
    # Whether the clock has been stepped since its match, so that the log's times do not give its length.
    spans_a_step: bool = False

    def __post_init__(self) -> None:
        match = self.match
        self.job: Job = match.cluster, match.proc
        amounts = {"cpus": match.cpus, "memory_mb": match.memory_mb, "disk_kb": match.disk_kb}
        amounts |= {MILLIGPUS: gpu_shares.held(match), "ports": len(match.ports or ())}
        amounts |= match.resources or {}
        self.amounts: Amounts = {name: amount for name, amount in amounts.items() if amount}

    @property
    def id(self) -> str:
        return f"{self.match.cluster}.{self.match.proc}"

    @property
    def account(self) -> str:
        return self.match.account or self.owner

    @property
    def slot_name(self) -> str:
        return slot_name(self.match.machine, self.match.slot)

    @property
    def is_closed(self) -> bool:
        return self.status == "closed"

    @property
    def is_leaving(self) -> bool:
        return self.eviction is not None or self.final_report is not None

    @property
    def awaits_landing(self) -> bool:
        return self.outbox is not None and self.landing is None

    def facts(self, closed: ev.RunClosed | None = None, at: float = 0.0, lasted_s: float = 0.0) -> RunFacts:
        """So far, or as it is closed at that time."""
        match, report, usage = self.match, self.final_report, closed.usage if closed else self.usage
        failure = report if type(report) is ev.RunFailed else None
        executed_s = self.measured_elapsed_s - self.started_elapsed_s if self.started_at else 0.0
        return RunFacts(
            matched_at=self.matched_at,
            cpus=match.cpus,
            memory_mb=match.memory_mb,
            disk_kb=match.disk_kb,
            gpus=gpu_shares.in_gpus(self.amounts.get(MILLIGPUS, 0)),
            accepted_at=self.accepted_at,
            staged_at=self.staged_at,
            input_bytes=self.input_bytes,
            started_at=self.started_at,
            executed_s=max(0.0, executed_s),
            user_cpu_s=usage.user_cpu_s,
            system_cpu_s=usage.system_cpu_s,
            checkpointed_at=self.checkpointed_at,
            suspensions=self.suspensions,
            frozen_s=max(0.0, self.freezes * self.elapsed_s - self.freezes_elapsed_s),
            stopped_by=self.eviction.by if self.eviction else None,
            ended_at=self.ended_at,
            has_exited=type(report) is ev.RunExited,
            has_outputs=report is not None and report.outbox is not None,
            code=failure.code if failure else None,
            subcode=failure.subcode if failure else None,
            landed_at=self.landed_at,
            output_bytes=self.landing.output_bytes if type(self.landing) is ev.OutputsLanded else 0,
            closed_at=at if closed else None,
            outcome=closed.outcome if closed else None,
            reason=closed.reason if closed else None,
            lasted_s=max(0.0, lasted_s),
        )

    def shift(self, step_s: float, now: float) -> None:
        """Keep its durations as they are, across a step of the clock."""
        self.spans_a_step = True
        for name in _MOMENTS:
            if moment := getattr(self, name):
                setattr(self, name, min(moment + step_s, now))

    def at_risk_s(self, now: float) -> float:
        """The cpu-seconds of work that stopping it now would lose."""
        since = self.checkpointed_at or self.started_at
        return 0.0 if since is None else max(0.0, now - since) * self.match.cpus


@dataclass
class Machine:
    name: str
    offer: ev.Offer
    absent_reason: str | None = None
    is_silent: bool = False
    drain_reason: str | None = None
    is_to_stop: bool = False
    runs: dict[Job, Run] = field(default_factory=dict)
    # For each slot, the runs that were matched early and wait for it. They are not among `runs`.
    lines: dict[int, list[Run]] = field(default_factory=dict)
    held: Counter[str] = field(default_factory=Counter)
    # Cpus that a suspended run and the run it made way for both have. They are held once.
    _lent_cpus: int = 0
    # These come from heartbeats and are not in the log: they change too often, and a new one soon comes.
    is_heard: bool = True
    heard_at: float = 0.0
    # Runs that have no process any more, whether or not their last report has come.
    ended: Collection[RunId] = ()
    heartbeat_s: float = QUICKEST_HEARTBEAT_S
    live_attributes: dict[str, bool | int | float | str] = field(default_factory=dict)
    used: dict[tuple[int, int, int], dict[str, float]] = field(default_factory=dict)

    @cached_property
    def ad(self) -> ClassAd:
        """The whole machine, whatever its runs hold."""
        return ClassAd.from_stored({**self.offer.attributes, **self.live_attributes})

    @cached_property
    def link(self) -> ev.Link | None:
        """No machine can join under the name of one of the pool's links, and so claim its jobs."""
        link = self.offer.link
        return link if link and self.name == links.PREFIX + link.name else None

    @cached_property
    def far_machines(self) -> list["Machine"]:
        """They have the link's URL schemes, since it is the link that makes a job's transfers."""
        described = self.link.machines if self.link else {}
        own = {METHODS_ATTRIBUTE: self.offer.attributes.get(METHODS_ATTRIBUTE, "")}
        return [
            Machine(name, ev.Offer(**dict(each)).model_copy(update={"attributes": each.attributes | own}))
            for name, each in described.items()
        ]

    @cached_property
    def total(self) -> Amounts:
        offer = self.offer
        ports = offer.ports[1] - offer.ports[0] + 1 if offer.ports else 0
        basics = {"cpus": offer.cpus, "memory_mb": offer.memory_mb, "disk_kb": offer.disk_kb}
        return {**offer.resources, **basics, MILLIGPUS: len(offer.gpus) * gpu_shares.WHOLE, "ports": ports}

    def free(self, name: str) -> int:
        return self.total.get(name, 0) - self.held[name]

    def set_live_attributes(self, attributes: dict[str, bool | int | float | str]) -> None:
        self.live_attributes = attributes
        self.__dict__.pop("ad", None)

    def holder_of(self, slot: int) -> Run | None:
        return next((run for run in self.runs.values() if run.match.slot == slot), None)

    def borrower_of(self, lender: Run) -> Run | None:
        return next((run for run in self.runs.values() if any(each is lender for each in run.lenders)), None)

    def all_runs(self) -> list[Run]:
        return [*self.runs.values(), *(run for line in self.lines.values() for run in line)]

    def add(self, run: Run) -> None:
        if run.is_early:
            self.lines.setdefault(run.match.slot, []).append(run)
            return
        self.runs[run.job] = run
        self._hold(run.amounts, 1)
        if run.match.lenders:
            run.lenders = [self.runs[job] for job in run.match.lenders]
            self._count_lent_cpus()

    def discard(self, run: Run) -> None:
        if run.is_early:
            self.lines[run.match.slot].remove(run)
            if not self.lines[run.match.slot]:
                del self.lines[run.match.slot]
            return
        del self.runs[run.job]
        self._hold(run.amounts, -1)
        if self._lent_cpus:
            for other in self.runs.values():
                other.lenders = [lender for lender in other.lenders if lender is not run]
            self._count_lent_cpus()

    def _hold(self, amounts: Amounts, sign: int) -> None:
        for name, amount in amounts.items():
            self.held[name] += sign * amount

    def _count_lent_cpus(self) -> None:
        lent = sum(
            min(run.match.borrowed_cpus or 0, sum(lender.match.cpus for lender in run.lenders))
            for run in self.runs.values()
        )
        self.held["cpus"] -= lent - self._lent_cpus
        self._lent_cpus = lent
