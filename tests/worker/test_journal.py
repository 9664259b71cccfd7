"""The journal through power cuts and damage, and what a worker makes of it."""

import asyncio
import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest

from roost.events import models as ev
from roost.events.writer import LogWriter
from roost.protocol.orders import Start
from roost.services.platform import tags
from roost.services.worker.journal import Journal, JournalError
from roost.services.worker.runs.records import Alive, Closed, TakenUp
from roost.services.worker.runs.recovery import Recovery

SHARE = {"slot": 1, "cpus": 1, "memory_mb": 1, "disk_kb": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


def opened(path):
    (journal := Journal(path)).rewrite()
    return journal


def write(journal, entry):
    journal.apply(entry)
    journal.append(entry)


def take_up(journal, proc, commit=(1, "first")):
    """Its one report has the time `proc + 1`."""
    run = {"cluster": 1, "proc": proc, "run": 1}
    order = Start(match=ev.JobMatched(occurred_at=0, machine="m", **run, **SHARE), job={})
    write(journal, TakenUp(order=order, monotonic_s=100.0, tag=tags.new_tag(), keeper="old", commit=commit))
    journal.note(report := ev.RunAccepted(occurred_at=proc + 1, elapsed_s=0, **run))
    return journal.append_report(report)


def recovered(path, stored_through, machine="m"):
    """The procs that it goes on with, and those whose reports it sends."""
    journal = Journal(path)
    own_through = (stored_through or 0.0) if machine == "m" else 0.0
    Recovery(path.parent, journal, machine).catch_up(stored_through, own_through)
    return [proc for _, proc, _ in journal.runs], [report.proc for report in journal.unsent]


def test_each_commit_waits_for_one_sync_of_all_its_reports(path):
    journal, steps = Journal(path), []
    journal.rewrite()

    async def publish(body, headers):
        steps.append(("commit", len(json.loads(body)["events"])))
        return SimpleNamespace(duplicate=False, seq=1)

    async def report():
        writer = LogWriter(None, "worker.m", publish)
        writer.before_commit = journal.sync
        running = asyncio.create_task(writer.run())
        for proc in range(3):
            writer.append_encoded([take_up(journal, proc)])
        await writer.flush()
        running.cancel()

    with mock.patch.object(os, "fsync", lambda fd: steps.append(("sync", os.fstat(fd).st_size))):
        asyncio.run(report())
    assert steps == [("sync", path.stat().st_size), ("commit", 3)]


def test_a_rewritten_journal_is_on_disk_before_it_replaces_the_old_one(path):
    take_up(journal := opened(path), 0)
    synced = []
    with mock.patch.object(os, "fsync", lambda fd: synced.append(os.readlink(f"/proc/self/fd/{fd}"))):
        journal.rewrite()
    assert synced[:2] == [f"{path}.new", str(path.parent)]
    assert recovered(path, 0.0) == ([0], [0])


@pytest.mark.parametrize("zeros", [0, 4096])
def test_a_cut_anywhere_after_the_last_sync_keeps_what_was_synced(path, zeros):
    take_up(journal := opened(path), 0)
    synced_bytes = path.stat().st_size
    take_up(journal, 1)
    whole = path.read_bytes()
    for size in range(synced_bytes, len(whole), 37):
        path.write_bytes(whole[:size] + bytes(zeros))
        runs, unsent = recovered(path, 1.0)
        assert 0 in runs and 0 not in unsent


def test_damage_is_named_and_loses_only_the_runs_that_it_may_concern(path, caplog):
    journal = opened(path)
    take_up(journal, 0)
    take_up(journal, 1)
    take_up(journal, 2)
    lines = path.read_bytes().splitlines(keepends=True)
    lines[-4] = b"\0\xff" + lines[-4][2:]
    path.write_bytes(b"".join(lines))
    assert recovered(path, 2.0) == ([2], [2])
    Journal(path).tell_of_damage()
    assert f"{path} is damaged: 1 line(s) cannot be read, from line {len(lines) - 3} on" in caplog.text
    assert path.with_suffix(".damaged").read_bytes() == path.read_bytes()


def test_no_flipped_bit_changes_what_a_line_says(path):
    take_up(opened(path), 0)
    whole, reports = path.read_bytes(), list(Journal(path).unsent)
    for place in range(whole.rindex(b'{"kind":"reported"'), len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert list(Journal(path).unsent) in ([], reports)


@pytest.mark.parametrize(
    ("stored_through", "machine", "outcome"),
    [
        pytest.param(1.0, "m", ([1], [1]), id="ahead of the log"),
        pytest.param(2.0, "m", ([1], []), id="level with it"),
        pytest.param(3.0, "m", ([], []), id="behind it"),
        pytest.param(None, "m", ([], []), id="of another log"),
        pytest.param(1.0, "renamed", ([1], [1]), id="under another name"),
    ],
)
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_only_reports_that_the_own_log_lacks_are_sent(path, stored_through, machine, outcome, is_rewritten):
    take_up(journal := opened(path), 0)
    write(journal, Closed(run_id=(1, 0, 1)))
    take_up(journal, 1)
    if is_rewritten:
        journal.rewrite()
    assert recovered(path, stored_through, machine) == outcome


def test_a_run_with_many_checkpoints_takes_no_more_room_and_keeps_its_totals(path):
    def after(checkpoints):
        path.unlink(missing_ok=True)
        take_up(journal := opened(path), 0)
        saved = [(ev.CheckpointSaved, {"checkpoint": ev.Checkpoint()}), (ev.RunRestarted, {})]
        failed = [(ev.CheckpointFailed, {"reason": "torn"}), (ev.RunRestarted, {})]
        pause = [(ev.RunSuspended, {}), (ev.RunContinued, {})]
        reports = [(ev.RunStarted, {}), *(failed + saved + pause) * checkpoints, *failed * 2]
        for second, (kind, fields) in enumerate(reports):
            journal.note(kind(occurred_at=second + 2, elapsed_s=second, cluster=1, proc=0, run=1, **fields))
        # The last few are yet to be sent, so they are read back too.
        journal.stored("m", len(reports) - 3)
        journal.rewrite()
        [record] = Journal(path).runs.values()
        assert record.count(ev.CheckpointSaved, ev.CheckpointFailed) == 2 * checkpoints + 2
        assert record.times(len(reports)) == (len(reports) - checkpoints, checkpoints, 1, 5)
        assert record.failed_checkpoints == 2
        return len(record.reports), path.stat().st_size

    (few, small), (many, large) = after(3), after(300)
    assert many == few and large < 1.1 * small


def test_a_journal_of_the_first_release_opens(path):
    match = {"type": "job_matched", "occurred_at": 0.0, "cluster": 1, "proc": 0, "run": 1, "machine": "m"}
    order = {"type": "start", "match": match | SHARE, "job": {}}
    report = {"type": "run_accepted", "occurred_at": 5.0, "cluster": 1, "proc": 0, "run": 1, "elapsed_s": 0.0}
    entries = [
        {"kind": "taken_up", "order": order, "monotonic_s": 1.0, "tag": 2**41, "keeper": "old"},
        {"kind": "reported", "report": report},
    ]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert [recovered(path, through) for through in (4.0, 5.0, 6.0)] == [([0], [0]), ([0], []), ([0], [])]


def test_a_run_lost_in_a_reboot_ends_when_it_was_last_alive(path):
    take_up(journal := opened(path), 0)
    journal.note_alive(Alive(keeper="old", monotonic_s=142.0))
    journal.rewrite()
    recovery = Recovery(path.parent, Journal(path), "m")
    [ending] = recovery.endings(recovery.lost("new", True), "new").values()
    assert (ending.kind, ending.moment) == (ev.RunLost, 142.0)


def test_nothing_is_committed_once_the_journal_is_deleted(path):
    take_up(journal := opened(path), 0)
    path.unlink()
    with pytest.raises(JournalError, match="was deleted"):
        asyncio.run(journal.sync())
