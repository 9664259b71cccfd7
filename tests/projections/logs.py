"""Logs built from event models."""

import random

from roost.client.views import AsyncViews, Views
from roost.events import commits
from roost.events import models as ev
from roost.events.commits import Message
from roost.projections.offline import LogFile

EPOCH = 1_800_000_000.0
SAVED = ev.Checkpoint(object="c")
SHARED = {"Cmd": "/bin/sim", "RequestCpus": 1, "RequestMemory": {"expr": "Size * 2"}, "Size": 64}


class Log:
    """Each event is a commit of its own, so any position is the end of a shorter log."""

    def __init__(self):
        self.messages = []
        self.now = EPOCH
        self.clusters = 0

    def raw(self, writer, body):
        self.messages.append(Message(len(self.messages) + 1, self.now, writer, body))

    def add(self, kind, writer="scheduler", **fields):
        event = commits.encode_event(kind(occurred_at=self.now, **fields))
        self.raw(writer, commits.encode_commit(f"c{len(self.messages)}", writer, 1, [event]))
        return len(self.messages)

    def wait(self, seconds):
        self.now += seconds

    def join(self, machine="m1"):
        offer = ev.Offer(cpus=8, memory_mb=8000, disk_kb=9000, attributes={"OpSys": "LINUX"})
        return self.add(ev.MachineJoined, machine=machine, offer=offer)

    def describe(self, count=1, owner="ann", shared=SHARED, columns=None, params=None):
        self.clusters += 1
        self.add(ev.ClusterReserved, cluster=self.clusters, owner=owner, submit_host="here")
        self.add(
            ev.JobsDescribed,
            cluster=self.clusters,
            part=0,
            first_proc=0,
            count=count,
            shared=shared,
            columns=columns or {},
            params=params,
        )
        return self.clusters

    def submit(self, count=1, **description):
        cluster = self.describe(count, **description)
        self.bulk(ev.JobsSubmitted, cluster, 0, count - 1)
        return cluster

    def bulk(self, kind, cluster, first, last, **fields):
        return self.add(kind, cluster=cluster, procs=[(first, last)], by="ann", **fields)

    def match(self, cluster=1, proc=0, run=1, machine="m1"):
        return Run(self, cluster, proc, run, machine)

    def views(self):
        return views_of(self.messages)


class Run:
    def __init__(self, log, cluster, proc, run, machine):
        self.log, self.machine = log, machine
        self.job = {"cluster": cluster, "proc": proc}
        self.id = self.job | {"run": run}
        self.decide(ev.JobMatched, machine=machine, slot=proc + 1, cpus=2, memory_mb=128, disk_kb=10)

    def decide(self, kind, **fields):
        return self.log.add(kind, **self.id, **fields)

    def report(self, kind, elapsed_s, **fields):
        return self.log.add(kind, f"worker.{self.machine}", **self.id, elapsed_s=elapsed_s, **fields)

    def start(self, staged_s=1, started_s=3):
        self.report(ev.RunAccepted, 0)
        self.report(ev.RunStaged, staged_s)
        self.report(ev.RunStarted, started_s)
        return self

    def checkpoint(self, begun_s, saved_s):
        self.report(ev.CheckpointBegun, begun_s)
        self.report(ev.CheckpointSaved, saved_s, checkpoint=SAVED)
        self.decide(ev.CheckpointAccepted, checkpoint=SAVED, elapsed_s=saved_s)

    def close(self, outcome, started=True, usage=None):
        return self.decide(ev.RunClosed, outcome=outcome, started=started, usage=usage or ev.Usage())

    def complete(self, elapsed_s=10, stays=False, **status):
        status = status or {"exit_code": 0}
        self.report(ev.RunExited, elapsed_s, **status)
        self.decide(ev.ExitAccepted, **status)
        self.close("completed")
        return self.log.add(ev.JobCompleted, **self.job, stays=stays, **status)


def views_of(log):
    return Views(AsyncViews(LogFile(log)))


def random_log(seed, events):
    """Jobs' lives, interleaved at random."""
    chance, log = random.Random(seed), Log()
    log.join("m1")
    log.join("m2")
    stories = []
    while len(log.messages) < events:
        log.wait(chance.choice([0, 0.25, 1.000001]))
        if len(stories) < 3:
            stories += _submit_at_random(log, chance)
        story = chance.choice(stories)
        if next(story, "over") == "over":
            stories.remove(story)
    return log


def _submit_at_random(log, chance):
    count = chance.randint(1, 3)
    columns = {
        "Arguments": [f"n={n}" for n in range(count)],
        "Size": [chance.choice([None, 7]) for _ in range(count)],
    }
    cluster = log.describe(count, owner=chance.choice(["ann", "bob"]), columns=columns)
    log.bulk(ev.JobsSubmitted, cluster, 0, max(0, count - 2))
    return [_life(log, chance, cluster, proc, late=0 < proc == count - 1) for proc in range(count)]


def _life(log, chance, cluster, proc, late):
    job = (cluster, proc, proc)
    if late and chance.random() < 0.3:
        yield log.add(ev.SubmissionAbandoned, cluster=cluster, reason="removed")
        return
    if late:
        yield log.bulk(ev.JobsSubmitted, *job)
    for number in range(1, 9):
        if chance.random() < 0.3:
            yield log.bulk(ev.JobsEdited, *job, attributes={"JobPrio": chance.randint(0, 9)})
        run = log.match(cluster, proc, number, chance.choice(["m1", "m2"]))
        yield
        usage = ev.Usage(user_cpu_s=chance.randint(0, 40) / 4, peak_memory_kb=chance.randint(1, 9000))
        outcome = chance.choice(["completed", "completed", "evicted", "lost", "held", "removed"])
        yield from _work(run, chance, usage)
        stays = chance.random() < 0.4
        if outcome == "completed":
            yield run.complete(50, stays, exit_code=chance.randint(0, 1))
        elif outcome == "removed":
            yield log.bulk(ev.JobsRemoved, *job, reason="enough", stays=(stays := True))
            yield run.close(outcome, usage=usage)
        elif outcome == "held":
            yield log.bulk(ev.JobsHeld, *job, reason="wait", code=1)
            yield run.close(outcome, usage=usage)
            yield log.bulk(ev.JobsReleased, *job, reason="go")
        else:
            yield run.close(outcome, usage=usage)
            yield log.add(ev.JobRequeued, **run.job, reason=outcome)
        ended = outcome in ("completed", "removed")
        if ended and stays:
            yield log.add(ev.JobsLeftQueue, cluster=cluster, procs=[(proc, proc)])
        yield run.report(ev.RunMeasured, 99, usage=ev.Usage(user_cpu_s=99))
        if ended:
            return


def _work(run, chance, usage):
    yield run.start()
    if chance.random() < 0.4:
        yield run.checkpoint(8, 9)
        yield run.report(ev.RunRestarted, 10)
    if chance.random() < 0.3:
        yield run.decide(ev.JobSuspended, by="ann")
        yield run.report(ev.RunSuspended, 12)
        yield run.decide(ev.JobContinued, by="ann")
        yield run.report(ev.RunContinued, 15)
    # Sometimes the worker's clock runs backwards.
    yield run.report(ev.RunMeasured, chance.choice([2, 20]), usage=usage)
