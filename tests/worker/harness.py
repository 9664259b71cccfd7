"""A worker's core with no shell: tests feed it inputs, and read its effects as short phrases."""

import itertools
import signal

from roost.events import models as ev
from roost.formats.classad import ClassAd
from roost.protocol.orders import Contact, Order, Start
from roost.services.model.settings import Settings
from roost.services.worker.core import Core, Done, Resumed
from roost.services.worker.plan import Plan
from roost.services.worker.runs.lease import Lease
from roost.services.worker.runs.records import Entry, Records
from roost.services.worker.runs.run import Cancel, Context, Do, Keep, Now, Send, ToKeeper

BEGAN, LEASE_S = 1000.0, 60.0
USAGE = {"user_cpu_s": 0.0, "system_cpu_s": 0.0, "peak_memory_kb": 0}


def order(proc=0, job=None, health=None, **given):
    share = {"slot": 1, "cpus": 1, "memory_mb": 1, "disk_kb": 1, **given}
    match = ev.JobMatched(occurred_at=0, cluster=1, proc=proc, run=1, machine="m", **share)
    return Start(match=match, job={"ShouldTransferFiles": "NO", **(job or {})}, health=health)


def contact(sent_at=BEGAN, closed=()):
    return Contact(closed=list(closed), suspended=[], lease_s=LEASE_S, heartbeat_sent_at=sent_at)


class Machine:
    def __init__(self, settings):
        self._settings, self._tags = settings, itertools.count(2**41)
        self.ad, self.sensed = ClassAd(), {}
        self.offer = ev.Offer(cpus=1, memory_mb=1000, disk_kb=1000, attributes={})

    def plan(self, order):
        return Plan(order, self.ad, "/scratch", self._settings)

    def new_tag(self, taken):
        return next(self._tags)

    def claim_tag(self, run_id):
        return None

    def port_user(self, port):
        return None

    def explained(self, owner, reason):
        return reason


class Bench:
    def __init__(self, machine=None, records=None, resumed=None, in_contact=True, **settings):
        self._given, self.settings, self.now = settings, Settings(**settings), BEGAN
        self.journal, self.notices, self._numbers = [], [], itertools.count(1)
        context = Context(
            self.settings, machine or Machine(self.settings), records or Records(), Now(0, BEGAN)
        )
        self.core = Core(context, Lease(LEASE_S, BEGAN))
        self.at_start = said(self.handle(resumed or Resumed("keeper", [], {})))
        if in_contact:
            self.obey(contact())

    @property
    def run(self):
        """The oldest that is not closed."""
        return next(iter(self.core.runs.values()))

    def handle(self, given):
        effects = self.core.handle(given, Now(self.now + 1e9, self.now))
        self.journal += [each for each in effects if isinstance(each, Entry | Send)]
        return effects

    def obey(self, body):
        return self.handle(Order(epoch=1, number=next(self._numbers), body=body))

    def tell(self, kind, proc=0, **fields):
        return said(self.obey(kind(occurred_at=0, cluster=1, proc=proc, run=1, **fields)))

    def evict(self, cause="evicted", proc=0):
        return self.tell(ev.EvictionAsked, proc, cause=cause, reason="asked", by="someone")

    def close(self, outcome="completed", **fields):
        return self.tell(ev.RunClosed, outcome=outcome, started=True, usage=ev.Usage(), **fields)

    def done(self, work, result=None, error=None):
        return said(self.handle(Done(self.run, work, result, error)))

    def notice(self, kind, **details):
        self.notices.append(
            {"tag": self.run.tag, "attempt": self.run.attempt, "kind": kind, "time": self.now, **details}
        )
        return said(self.handle(self.notices[-1]))

    def exit(self, status=0, **details):
        return self.notice("exited", status=status, **USAGE, **details)

    def start(self, job=None, **given):
        """Take a run as far as its process."""
        self.obey(order(job=job, **given))
        self.done("staging", 0)
        self.done("starting", {"argv": ["job"]})
        self.notice("started", pid=1)
        self.now += 1
        return self

    def restarted(self):
        """Another worker, which has only the journal and what the keeper remembers."""
        records = Records()
        for each in self.journal:
            records.note(each.report) if isinstance(each, Send) else records.apply(each)
        return Bench(records=records, resumed=Resumed("keeper", self.notices, {}), **self._given)


def said(effects):
    return list(filter(None, map(_phrase, effects)))


def _phrase(effect):
    match effect:
        case Send(report):
            return report.type
        case Do(_, work):
            return f"do {work}"
        case Cancel(_, work):
            return f"cancel {work}"
        case ToKeeper({"do": "signal", "number": number}):
            return signal.Signals(number).name
        case ToKeeper(told):
            return told["do"]
        case Keep():
            return "keep"
    return f"journal {effect.kind}" if isinstance(effect, Entry) else None
