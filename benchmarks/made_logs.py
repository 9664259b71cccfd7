"""Long logs of whole job lives, made in seconds instead of hours.

Each job has the nine events that a pool of four busy slots writes for it: an early match, four reports, the
slot taken, the exit accepted, the run closed and the job completed. Four jobs share each commit of the
scheduler and of the worker, which makes about 18 events a commit. The events are filled in as text, in
the form that the event models give them.
"""

import contextlib
import itertools
import json
import operator
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import JOB, SLOTS
from benchmarks.pools import Pool, pool_in
from roost.events import commits, log
from roost.events import models as ev
from roost.events.archive.catalog import Catalog
from roost.events.commits import Message
from roost.protocol.home import Home
from roost.services.supervisor.backups import backup_file, restoring

MACHINE = "node1"
OWNERS = 50
ROUND_S = 0.01
ROUNDS_BETWEEN_USER_LOGS = 12
SHARED = {
    "Cmd": JOB,
    "UserLog": "/dev/null",
    "DefaultRequests": "RequestCpus,RequestMemory,RequestDisk",
    "In": "/dev/null",
    "Out": "/dev/null",
    "Err": "/dev/null",
    "JobPrio": 0,
    "JobNotification": 0,
    "Rank": 0.0,
    "LeaveJobInQueue": False,
    "RequestCpus": 1,
    "RequestMemory": 128,
    "RequestDisk": 1024,
    "JobUmask": 18,
    "FileSystemDomain": MACHINE,
    "JobUniverse": 5,
    "Iwd": "/tmp",
    "Environment": "",
    "ShouldTransferFiles": "IF_NEEDED",
    "WhenToTransferOutput": "ON_EXIT",
    "Requirements": {
        "expr": '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk)'
        " && (TARGET.Memory >= RequestMemory)"
        " && ((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))"
    },
}

Job = tuple[int, int]


class MadeLog:
    """Each method yields the commits that follow those before."""

    class Place(NamedTuple):
        """How far it has come, or the difference between two such places."""

        events: int
        commits: int
        clusters: int
        now: float

    def __init__(self, ago_s: float = 86400, round_s: float = ROUND_S) -> None:
        self.events = self._commits = self._clusters = 0
        self._now, self._round_s = time.time() - ago_s, round_s
        self._chance = random.Random(0)

    def place(self) -> Place:
        return self.Place(self.events, self._commits, self._clusters, self._now)

    def since(self, before: Place) -> Place:
        return self.Place(*map(operator.sub, self.place(), before))

    def skip(self, length: Place) -> None:
        self.events, self._commits, self._clusters, self._now = map(operator.add, self.place(), length)

    def user_logs_written(self) -> Message:
        return self._commit(f"access.{MACHINE}", [self._event(ev.UserLogsWritten, through=self.events)])

    def begin(self) -> Iterator[Message]:
        offer = ev.Offer(cpus=SLOTS, memory_mb=16384, disk_kb=10**8, attributes={"OpSys": "LINUX"})
        yield self._commit("scheduler", [self._event(ev.SchedulerTookOver, host=MACHINE)])
        yield self._commit("scheduler", [self._event(ev.MachineJoined, machine=MACHINE, offer=offer)])

    def finished(self, jobs: int, cluster_size: int) -> Iterator[Message]:
        """Clusters that are each submitted as the one before runs out. Their jobs' arguments differ."""
        waiting: list[Job] = []
        running: list[Job] = []
        for round_number in itertools.count(1):
            while jobs and len(waiting) < SLOTS:
                count = min(jobs, cluster_size)
                yield from self.submit(count)
                waiting[:0] = [(self._clusters, proc) for proc in reversed(range(count))]
                jobs -= count
            matched = [waiting.pop() for _ in waiting[:SLOTS]]
            yield from self._round(running, matched)
            running = matched
            if round_number % ROUNDS_BETWEEN_USER_LOGS == 0 or not running:
                yield self.user_logs_written()
            if not running:
                return

    def submit(self, count: int) -> Iterator[Message]:
        """A cluster of idle jobs."""
        cluster = self._clusters = self._clusters + 1
        owner = f"user{cluster % OWNERS}"
        reserved = self._event(ev.ClusterReserved, cluster=cluster, owner=owner, submit_host=MACHINE)
        yield self._commit("scheduler", [reserved, self._answered("reserve", owner, cluster=cluster)])
        for part, first in enumerate(range(0, count, 20_000)):
            arguments = [str(proc) for proc in range(first, min(count, first + 20_000))]
            attributes = {"shared": SHARED, "columns": {"Args": arguments} if count > 1 else {}}
            described = self._event(
                ev.JobsDescribed,
                cluster=cluster,
                part=part,
                first_proc=first,
                count=len(arguments),
                **attributes,
            )
            yield self._commit("scheduler", [described])
        submitted = self._event(ev.JobsSubmitted, cluster=cluster, procs=[(0, count - 1)], by=owner)
        yield self._commit("scheduler", [submitted, self._answered("submit", owner, warnings=[])])

    def _round(self, running: list[Job], matched: list[Job]) -> Iterator[Message]:
        """The worker reports on the running jobs; the scheduler ends them, and gives others their slots."""
        reports, decisions, noise = [], [], self._chance.random
        for slot, job in enumerate(matched, 1):
            room = (
                f',"machine":"{MACHINE}","slot":{slot},"cpus":1,"memory_mb":128,"disk_kb":1024,"early":true'
            )
            decisions.append(self._of_run("job_matched", job, room))
        for job in running:
            staged_s, started_s, exited_s = (round(ROUND_S * (step + noise()) / 3, 6) for step in range(3))
            usage = (
                f'"usage":{{"user_cpu_s":{round(0.001 + noise() / 1000, 6)},"system_cpu_s":0.0,'
                '"peak_memory_kb":0,"disk_kb":0}'
            )
            for kind, after_s, fields in (
                ("run_accepted", 0.0, ""),
                ("run_staged", staged_s, ',"input_bytes":0'),
                ("run_started", started_s, ""),
                ("run_exited", exited_s, f',{usage},"exit_code":0,"packing_s":0.0'),
            ):
                reports.append(self._of_run(kind, job, f',"elapsed_s":{after_s}{fields}', after_s))
            decisions += [
                self._of_run("exit_accepted", job, ',"exit_code":0'),
                self._of_run("run_closed", job, f',"outcome":"completed","started":true,{usage}'),
                f'{self._of_job("job_completed", job)},"exit_code":0,"stays":false}}',
            ]
        decisions += [self._of_run("slot_taken", job, "") for job in matched]
        if reports:
            yield self._commit(f"worker.{MACHINE}", reports)
        yield self._commit("scheduler", decisions)

    def _of_job(self, kind: str, job: Job, after_s: float = 0) -> str:
        return f'{{"type":"{kind}","occurred_at":{self._now + after_s},"cluster":{job[0]},"proc":{job[1]}'

    def _of_run(self, kind: str, job: Job, fields: str, after_s: float = 0) -> str:
        return f'{self._of_job(kind, job, after_s)},"run":1{fields}}}'

    def _answered(self, command: str, by: str, **outcome: object) -> str:
        command_id = self._chance.randbytes(12).hex()
        return self._event(ev.CommandAnswered, command_id=command_id, command=command, by=by, outcome=outcome)

    def _event(self, kind: type[ev.Event], **fields: object) -> str:
        return commits.encode_event(kind(occurred_at=self._now, **fields)).decode()

    def _commit(self, writer: str, events: list[str]) -> Message:
        self._now += self._round_s * (0.25 + self._chance.random() / 2)
        self._commits += 1
        self.events += len(events)
        body = commits.encode_commit(f"{self._commits:016x}", writer, 1, [each.encode() for each in events])
        return Message(self._commits, round(self._now, 6), writer, body)


def commit_id_of(message: Message) -> str:
    return json.loads(message.body.partition(b',"writer"')[0] + b"}")["id"]


def restore(home: Home, messages: Iterable[Message], archive: Catalog) -> None:
    """Make the folder that of a pool which is restored from a backup of these commits, after that archive."""
    with tempfile.NamedTemporaryFile() as file:
        nothing_else = dict.fromkeys(("settings", "head", "roster"))
        header = backup_file.Header(
            format=backup_file.FORMAT,
            version=backup_file.VERSION,
            made_at=time.time(),
            archive=archive,
            **nothing_else,
        )
        writer = backup_file.Writer(file, header)
        for message in messages:
            headers = {"Nats-Msg-Id": commit_id_of(message), log.STORED_AT_HEADER: repr(message.stored_at)}
            writer.add(log.STREAM, log.SUBJECT_PREFIX + message.writer, headers, message.body)
        writer.finish()
        file.flush()
        restoring.prepare(home, Path(file.name))


@contextlib.contextmanager
def pool_with(messages: Iterable[Message]) -> Iterator[Pool]:
    """A pool that is restored from a backup of this log."""
    with tempfile.TemporaryDirectory() as name:
        restore(Home(Path(name, "pool")), messages, Catalog())
        with pool_in(Path(name)) as pool:
            yield pool
