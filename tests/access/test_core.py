"""Access's core, with no broker, clock or file: inputs go in, and effects and events come out."""

import errno
from unittest.mock import ANY

import pytest

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.protocol.commands import Act, SyncUserLogs
from roost.protocol.selection import Selection
from roost.services.access import effects as fx
from roost.services.access.agenda import Now, Pause
from roost.services.access.core import Core, Done, SyncAsked, TookLead
from roost.services.access.state import State
from roost.services.access.transfers import deliveries
from roost.services.access.workflows.manager import Manager
from roost.services.model.settings import NotifySettings
from roost.services.runtime.checkpoints.encoding import encode
from roost.services.runtime.core import News
from tests.scheduler.simulation import Simulation

JOB = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1, "Iwd": "/home"}
LOST = fx.NotLanded("it was killed", errno.ECONNABORTED, "kept", "deputy lost")
ON_DISK_7 = fx.Appended(device=7)


class Access:
    """The core, behind a scheduler's. Its own events are read back at once."""

    def __init__(self):
        self.pool, self.state = Simulation(machines=[("a", 40)]), State()
        self.now, self.events, self._commits_read = 0.0, [], 0
        self.restart()

    def restart(self, leads=True):
        self.core, self.effects, self._timers = Core(self.state, NotifySettings(), True), [], []
        if leads:
            self.feed(TookLead())

    def feed(self, given):
        decision = self.core.handle(given, Now(self.pool.now + self.now, self.now))
        for effect in decision.effects:
            if isinstance(effect, Pause):
                self._timers.append((self.now + effect.seconds, effect))
            else:
                self.effects.append(effect)
        if decision.events:
            self.events += decision.events
            self.commit(*decision.events)

    def commit(self, *events):
        last = self.state.cursor
        end = Cursor(last.sequence + 1, last.position + len(events), self.pool.now + self.now)
        self.feed(News([Batch("any", 1, events, end)]))

    def follow(self):
        unread, self._commits_read = self.pool.log[self._commits_read :], len(self.pool.log)
        self.commit(*(event for _, _, events in unread for event in events))

    def submit(self, count=1, user="ada", **attributes):
        self.pool.submit(count, JOB | attributes, user=user)
        self.follow()

    def end_runs(self):
        for job in self.pool.running():
            self.pool.report(self.pool.start(job), ev.RunExited, exit_code=0, usage=ev.Usage(), outbox="/box")
        self.follow()

    def wait(self, seconds):
        end = self.now + seconds
        while self._timers and (first := min(self._timers, key=lambda timer: timer[0]))[0] <= end:
            self._timers = [timer for timer in self._timers if timer is not first]
            self.now = max(self.now, first[0])
            self.feed(Done(first[1]))
        self.now = end

    def take(self):
        """The effects since it was last asked."""
        taken, self.effects = self.effects, []
        return taken

    def finish(self, kind, result=None):
        [effect] = self.take()
        assert isinstance(effect, kind)
        self.feed(Done(effect, result))
        return effect

    @property
    def story(self):
        return [event.type for event in self.events]


@pytest.fixture
def access():
    return Access()


def test_outputs_are_landed_once_and_as_their_owner(access):
    access.submit()
    access.end_runs()
    assert access.finish(fx.Land, fx.Landed(2, 30)) == fx.Land("ada", (1, 0, 1), "/box", 0, None, False)
    assert [(event.files, event.output_bytes) for event in access.events] == [(2, 30)]
    access.restart()
    assert access.take() == []


def test_a_standby_does_nothing_until_it_leads_and_then_doubts_all_that_is_owed(access):
    access.restart(leads=False)
    access.submit(UserLog="log")
    access.end_runs()
    access.wait(100)
    assert (access.take(), access.events) == ([], [])
    access.feed(TookLead())
    append, land = access.take()
    assert (append.in_doubt, land.again) == (True, True)


def test_a_landing_whose_deputy_keeps_dying_fails_and_its_outputs_are_kept(access):
    access.submit()
    access.end_runs()
    assert [access.finish(fx.Land, LOST).again for _ in range(3)] == [False, True, True]
    assert (access.take(), access.story, access.events[0].outputs) == ([], ["outputs_failed"], "kept")


def test_a_forgotten_job_whose_outputs_never_landed_leaves_no_text_in_the_state(access):
    access.submit()
    access.end_runs()
    [match] = access.pool.events(ev.JobMatched)
    access.pool.report(match, ev.OutputsFailed, reason="cannot write /a-secret", errno=13, outputs="kept")
    access.follow()
    assert access.state.pool.undelivered and b"a-secret" in encode(access.state)
    access.pool.command(Act("remove", Selection.of(1)))
    access.follow()
    access.state.forget(1, 0)
    assert b"a-secret" not in encode(access.state)


def test_a_landing_waits_for_room_and_says_so_once(access):
    access.submit()
    access.end_runs()
    for _ in range(5):
        access.finish(fx.Land, fx.NotLanded("no room", errno.ENOSPC, "kept", "disk full"))
        assert access.take() == []
        access.wait(2 * deliveries.DISK_LOOK_S)
    access.finish(fx.Land, fx.Landed(1, 1))
    assert access.story == ["transfer_delayed", "outputs_landed"]


def test_one_owner_s_stuck_landings_hold_up_no_other_s(access):
    access.submit(20)
    access.submit(user="bob")
    access.end_runs()
    landings = access.take()
    assert [each.user for each in landings] == ["ada"] * deliveries.MAX_LANDINGS_FOR_EACH_OWNER + ["bob"]
    access.feed(Done(landings[0], fx.Landed(1, 1)))
    assert [each.user for each in access.take()] == ["ada"]


def test_a_user_log_is_written_then_synced_then_marked_and_only_then_is_a_caller_answered(access):
    access.submit(UserLog="log")
    access.feed(SyncAsked("call", "ada", SyncUserLogs(jobs=()), access.state.cursor.sequence))
    assert access.finish(fx.Append, ON_DISK_7) == fx.Append("ada", [ANY], 0, False, fx.Appended())
    assert access.events == []
    assert access.finish(fx.PutOnDisk) == fx.PutOnDisk("ada", ["/home/log"])
    assert access.story == ["user_logs_written"]
    access.finish(fx.Flush)
    assert access.take() == [fx.Answer("call", [])]


def test_a_user_log_that_fails_is_tried_less_and_less_often_and_given_up_after_a_day(access):
    access.submit(UserLog="log")
    for pause_s in (1, 2, 4, 8, 16, 32, 60, 60):
        access.finish(fx.Append, fx.Appended("it is full", may_pass=True))
        access.wait(pause_s - 0.25)
        assert access.effects == []
        access.wait(0.25)
    assert list(access.state.late_logs.logs) == [("ada", "/home/log")]
    access.wait(86_400)
    access.finish(fx.Append, fx.Appended("it is full", may_pass=True))
    access.wait(100)
    assert (access.take(), access.state.late_logs.logs) == ([], {})


def test_a_channel_that_is_down_is_tried_four_times_for_one_notice_and_once_for_the_next(access):
    for tries in (4, 1):
        access.submit(JobNotification=4)
        access.pool.start(access.pool.running()[-1])
        access.follow()
        access.finish(fx.Compose, "message")
        for _ in range(tries):
            assert access.finish(fx.Send, OSError("down")) == fx.Send("file", "message", [])
            access.wait(60)
        assert (access.take(), access.state.notices.owed) == ([], {})
    assert [event.problem for event in access.events] == ["file: down"] * 2


def test_a_workflow_that_cannot_be_read_is_refused_and_not_read_again(access):
    access.submit(JobUniverse=7, Cmd="condor_dagman")
    access.finish(fx.OpenWorkflow, manager := Manager(access.state.managers[1], {}, None))
    assert access.finish(fx.Load, OSError("it is not there")) == fx.Load("ada", 1, manager)
    assert [event.reason for event in access.events] == ["it is not there"]
    access.restart()
    access.finish(fx.OpenWorkflow, manager)
    assert access.take() == []
