"""What the parts that look after one run have in common."""

import contextlib
import time
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from roost.events import models as ev
from roost.formats.classad import ClassAd
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.orders import Start
from roost.services.model.run import NO_USAGE
from roost.services.model.settings import Settings
from roost.services.runtime.deputies import Deputies
from roost.services.worker.files.courier import Courier
from roost.services.worker.files.group_sync import GroupSync
from roost.services.worker.files.scratch_space import ScratchSpace
from roost.services.worker.journal import Journal, Story
from roost.services.worker.plan import Plan
from roost.services.worker.process.keeper_link import KeeperLink
from roost.services.worker.process.meter import Meter


class Host(Protocol):
    """What a run needs of its worker."""

    settings: Settings
    scratch_space: ScratchSpace
    journal: Journal
    keeper: KeeperLink
    courier: Courier
    deputies: Deputies
    group_sync: GroupSync

    @property
    def machine_ad(self) -> ClassAd: ...

    def report(self, kind: type[ev.Report], run_id: tuple[int, int, int], **fields: Any) -> None: ...

    def pass_slot_on_early(self, run: "LiveRun") -> bool: ...


class Times(NamedTuple):
    """Since the job's process first started."""

    running_s: float
    suspended_s: float
    since_restart_s: float
    """The part of `running_s` since the process was last started."""
    in_activity_s: float
    """Since it started, or was last suspended or continued."""


class LiveRun:
    def __init__(self, host: Host, story: Story) -> None:
        self.host = host
        self.story = story
        self.match = story.taken_up.order.match
        self._run_id = self.match.run_id
        self.tag = story.taken_up.tag
        self.owner = str(story.taken_up.order.job.get("Owner", ""))
        self.scratch = host.scratch_space.scratch_of(self.owner, self.match.run_id)
        measured = [report.usage for report in story.reports if isinstance(report, ev.RunMeasured)]
        self.meter = Meter(measured[-1] if measured else NO_USAGE)
        self.is_executing = False
        # Its processes are gone, and it only waits for the disk.
        self.has_left_its_slot = False
        self.pid: int | None = None

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.story.taken_up.order, self.host.machine_ad, self.scratch, self.host.settings)

    @property
    def has_ended(self) -> bool:
        return self.story.has_ended

    @property
    def keeps_its_slot(self) -> bool:
        """The scheduler counts a run's room as held until its outputs have landed."""
        return not self.has_ended or bool(getattr(self.story.reports[-1], "outbox", None))

    def elapsed_s(self, moment: float | None = None) -> float:
        return round((moment or time.monotonic()) - self.story.taken_up.monotonic_s, 6)

    def times(self) -> Times:
        running_s = suspended_s = restarted_s = in_activity_s = 0.0
        kinds = (ev.RunStarted, ev.RunRestarted, ev.RunSuspended, ev.RunContinued)
        turns = [report for report in self.story.reports if isinstance(report, kinds)]
        ends = [*(turn.elapsed_s for turn in turns[1:]), self.elapsed_s()]
        for turn, end_s in zip(turns, ends, strict=False):
            if isinstance(turn, ev.RunRestarted):
                restarted_s = running_s
            else:
                in_activity_s = 0.0
            length_s = end_s - turn.elapsed_s
            in_activity_s += length_s
            if isinstance(turn, ev.RunSuspended):
                suspended_s += length_s
            else:
                running_s += length_s
        return Times(running_s, suspended_s, running_s - restarted_s, in_activity_s)

    def send_signal(self, number: int, to_all: bool = False) -> None:
        self.host.keeper.send("signal", tag=self.tag, number=number, all=to_all)

    def report(self, kind: type[ev.Report], moment: float | None = None, **fields: Any) -> None:
        # After a reboot the monotonic clock has begun again.
        elapsed_s = max(0.0, self.elapsed_s(moment))
        if self.story.reports:
            elapsed_s = max(elapsed_s, self.story.reports[-1].elapsed_s)
        if "reason" in fields:
            reason = self.host.deputies.explained(self.owner, fields["reason"])
            fields["reason"] = reason[:MAX_REASON_CHARS].encode(errors="replace").decode()
        self.host.report(kind, self._run_id, elapsed_s=elapsed_s, **fields)


def plan_ahead(host: Host, order: Start) -> Plan | None:
    """None for a job that has a fault, which its run will meet again and report."""
    with contextlib.suppress(Exception):
        scratch = host.scratch_space.scratch_of(str(order.job.get("Owner", "")), order.match.run_id)
        plan = Plan(order, host.machine_ad, scratch, host.settings)
        plan.work_ahead()
        return plan
    return None
