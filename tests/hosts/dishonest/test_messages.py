"""What a joined machine can send with its real credentials, and why it reaches only its own runs."""

import base64
import io
import json
import zlib

import pytest

from roost import RefusedError
from roost.events import log
from roost.events import models as ev
from roost.events.commits import encode_commit, encode_event
from roost.protocol import calls, commands, executors, nats_patches, orders, queries, roster, sessions
from roost.protocol.addresses import address_in_token, inbox_prefix, make_token, read_address
from roost.protocol.calls import INFO_HEADER
from roost.protocol.connection import Connection
from roost.protocol.job_requests import AddNote, UseFile
from roost.protocol.object_names import checkpoint_name, outputs_name
from roost.protocol.operations import Line
from roost.protocol.selection import JobRange, Selection
from roost.protocol.transfers import MakeRoom
from roost.services.runtime import machine_subjects as subjects
from roost.services.runtime import run_store
from tests.hosts.dishonest.machines import NAMES, about, join, refusal, token
from tests.pools import PATIENCE_S, until, write
from tests.users import test_broker as as_user

OPENING = {"client": "c", "name": None, "submit_host": "", "job": {}, "variables": "{}"}
OPENING |= {"max_workers": 1, "retries": 0, "keep_s": 1.0}


def job_of(start):
    cluster, proc, _ = start.match.run_id
    return Selection((JobRange(cluster, cluster, proc, proc),))


async def test_broker_allows_only_a_list_of_subjects(rogue):
    heard = [">", "log.>", "order.other", "order.*", "gate.>", "roost.>", "_R_.>", "$O.roost.>", "$SYS.>"]
    for subject in (*heard, "roost.worker.session.read.other", f"{inbox_prefix('machine:other')}.>"):
        await rogue.nats.subscribe(subject)
        assert await rogue.is_denied(subject)
    sent = ["log.scheduler", "log.worker.other", "order.other", "rollcall", "roster.heed", "heartbeat.head"]
    sent += ["$KV.roster.roster", "$JS.API.STREAM.MSG.GET.KV_roster", "$JS.API.DIRECT.GET.OBJ_roost"]
    sent += [f"$JS.API.{verb}.{log.STREAM}" for verb in ("STREAM.DELETE", "STREAM.PURGE", "CONSUMER.CREATE")]
    sent += ["$JS.API.CONSUMER.NAMES.OBJ_roost", "$JS.API.STREAM.MSG.GET.ROOST_TAILS", "$SYS.REQ.SERVER.PING"]
    sent += [kind.subject for kind in (commands.Act, commands.BulkSubmit, roster.Enrol, roster.Join)]
    sent += [commands.Tail.at("other").subject, "roost.projector.sql", "a.subject.of.a.later.release"]
    sent += [f"{prefix}{subjects.token_of('other')}" for prefix in ("gate.", subjects.HEARTBEAT_PREFIX)]
    for subject in sent:
        await rogue.nats.publish(subject, b"{}")
        assert await rogue.is_denied(subject)


async def test_it_may_answer_each_call_that_a_worker_takes(rogue):
    kinds, subjects_of_workers = [calls.MachineRequest], set()
    while kinds:
        kinds += (kind := kinds.pop()).__subclasses__()
        if hasattr(kind, "subject") and not hasattr(kind.__base__, "subject"):
            subjects_of_workers.add(kind.at(rogue.name).subject)
    for subject in subjects_of_workers:
        await rogue.nats.subscribe(subject)
    await rogue.nats.subscribe("last")
    assert sessions.EnterRun.at(rogue.name).subject in subjects_of_workers and await rogue.is_denied("last")


async def test_replies_cannot_be_steered_to_the_log_or_to_another_machine(head, rogue, other):
    start = await rogue.start()
    await rogue.objects.put(name := outputs_name(*start.match.run_id), io.BytesIO(b"an order" * 20_000))
    found = await rogue.ask(subjects.GET_OBJECT_PART, {"last_by_subj": f"$O.roost.M.{token(name)}"})
    chunks = f"$O.roost.C.{json.loads(base64.b64decode(found['message']['data']))['nuid']}"
    targets = ["order.other", "log.scheduler", "log.intruder", "$KV.roster.roster", commands.Act.subject]
    async with as_user.connected(read_address(head.home.service_address_file)) as (service, _):
        watched = [await service.subscribe(each) for each in targets[2:]]
        await log.last_sequence(service)
        for target in (*targets, inbox := (await rogue.nats.subscribe(rogue.nats.new_inbox()))):
            reply = getattr(target, "subject", target)
            download = {"config": {"filter_subject": chunks, "opt_start_seq": 1, "deliver_subject": reply}}
            consumer = await rogue.ask(subjects.BEGIN_DOWNLOAD, download)
            assert "deliver_subject" not in consumer["config"]
            await rogue.nats.publish(subjects.PULL_CHUNKS.replace("*", consumer["name"]), b"1", reply)
            await rogue.nats.publish(subjects.DESCRIBE_LOG, b"", reply)
        assert sum([b"an order" in (await inbox.next_msg(PATIENCE_S)).data for _ in range(2)]) == 1
        assert (
            "log.intruder" not in (await service.jetstream().stream_info(log.STREAM, "log.>")).state.subjects
        )
        assert not any(each.pending_msgs for each in watched)
    await other.start()  # It fails at any order that is not one.


async def test_its_answer_to_a_user_cannot_be_steered_into_a_command(head, rogue):
    start = await rogue.start()
    tail = commands.Tail.at(rogue.name).subject
    asked = await rogue.nats.subscribe(tail)
    await rogue.nats.flush()
    async with as_user.connected(read_address(head.home.user_address_file)) as (user, _):
        await user.publish(tail, b"{}", reply=commands.Act.subject)
        call = await asked.next_msg(PATIENCE_S)
    assert json.loads(call.headers[INFO_HEADER])["user"] == read_address(head.home.user_address_file).user
    forged = {calls.ID_HEADER: "1", INFO_HEADER: '{"user":"admin:root"}'}
    await rogue.nats.publish(call.reply, calls.encode(commands.Act("remove", job_of(start))), headers=forged)
    await rogue.start()
    assert head.client.jobs(start.match.cluster)[0].status == "running"


async def test_reports_about_other_runs_change_nothing(head, rogue, other):
    own, theirs = await rogue.start(), await other.start()
    ending = encode_event(about(theirs, ev.RunExited, exit_code=0))
    for event in (
        ending,
        about(own, ev.RunStarted, run=2),
        about(own, ev.RunStarted, cluster=10**6),
        ev.JobsRemoved(occurred_at=1.0, cluster=theirs.match.cluster, procs=[(0, 0)], by="root", reason=""),
        ev.OutputsLanded(occurred_at=1.0, cluster=own.match.cluster, proc=0, run=1, files=0, output_bytes=0),
        # Readers may differ in which of two equal keys they take.
        b'{"cluster":%d,%s' % (own.match.cluster, ending[1:]),
    ):
        kept = await rogue.report(about(own, ev.RunAccepted), event)
        assert [each.type for each in kept] == ["run_accepted", "reports_refused"]
    assert not [*head.client.events(theirs.match.cluster, types=["run_exited", "jobs_removed"])]
    assert head.client.jobs(theirs.match.cluster)[0].status == "running"


async def test_late_report_on_a_run_that_it_had_is_kept(head, rogue, other):
    start = await rogue.start()
    head.client.remove(start.match.cluster, force=True)
    late = about(start, ev.RunLost, reason="away")
    assert [(await each.report(late))[0].type for each in (other, rogue)] == ["reports_refused", "run_lost"]


async def test_report_names_no_file_of_the_head_and_no_object_of_another_run(rogue, other):
    own, plain, theirs = await rogue.start(checkpoint_exit_code=85), await rogue.start(), await other.start()

    def saved(start, name):
        return about(start, ev.CheckpointSaved, checkpoint=ev.Checkpoint(object=name))

    for event in (
        about(own, ev.RunExited, exit_code=0, outbox=str(write("outbox", "{}").absolute())),
        about(own, ev.RunExited, exit_code=0, outbox=outputs_name(*theirs.match.run_id)),
        saved(own, checkpoint_name(*theirs.match.run_id, 1)),
        saved(own, "environment/1/0"),
        # It would be unpacked over the job's program on the next machine.
        saved(plain, checkpoint_name(*plain.match.run_id, 1)),
    ):
        assert [each.type for each in await rogue.report(event)] == ["reports_refused"]
    good = saved(own, checkpoint_name(*own.match.run_id, 1))
    assert await rogue.report(good) == [good]


async def test_malformed_and_oversized_commits_do_not_reach_the_log(rogue):
    start = await rogue.start()
    good = encode_event(about(start, ev.RunAccepted))
    for body in (
        b"",
        b"\xff",
        b"[" * 10**5,
        b'{"epoch":1,"events":[]}',
        encode_commit("a", "b", 1, [good] * 10**4),
    ):
        assert (await rogue.append(body))["error"]["code"] == 403
    assert "error" in await rogue.ask(f"log.worker.{rogue.name}", encode_commit("a", "b", 1, [good]))
    for event in (
        b'{"type":"run_exited"}',
        about(start, ev.RunMeasured, usage=ev.Usage(peak_memory_kb=2**62)),
        about(start, ev.RunStarted, elapsed_s=9e10),
        about(start, ev.LeftoversKilled, count=1, commands=["x" * 100_000]),
    ):
        assert [each.type for each in await rogue.report(event)] == ["reports_refused"]
    stored = await rogue.append(encode_commit("a", "b", 1, [good]), **{log.STORED_AT_HEADER: "1"})
    assert log.STORED_AT_HEADER not in (await log.stored_message(rogue.nats, stored["seq"])).headers


async def test_extreme_reports_that_are_let_through_stop_nothing(head, rogue):
    most, odd = 2**44 - 1, "\0\n...\n\x1b'\"" + "é" * 200_000
    usage = ev.Usage(user_cpu_s=9e10, system_cpu_s=9e10, peak_memory_kb=most, disk_kb=most)
    endings = {
        ev.RunExited: {"exit_signal": 2**31 - 1, "packing_s": 9e10},
        ev.RunFailed: {"reason": odd, "code": -(2**31), "subcode": 2**31 - 1, "checkpoint_unusable": True},
        ev.RunEvicted: {"reason": odd, "used_memory_mb": most},
        ev.RunDeclined: {"reason": odd, "busy_ports": [-1, 2**31 - 1]},
    }
    for kind, fields in endings.items():
        start = await rogue.start(log="job.log", periodic_remove="NumJobMatches > 1")
        reports = [
            about(start, ev.RunContinued),
            about(start, ev.RunStaged, input_bytes=most, occurred_at=9e10),
            about(start, ev.RunStarted, elapsed_s=1e9, occurred_at=0.0),
            about(start, ev.RunAccepted),
            about(start, ev.RunHealthy, host=odd[:20]),
            about(start, ev.RunMeasured, usage=usage),
            about(start, ev.MetricsReported, metrics={odd[:20]: 1e308, "": None}),
            about(start, ev.FilesKept, files=most, size_bytes=most, largest=[], names=most, kept_s=9e10),
            about(start, kind, usage=usage, elapsed_s=1e9, **fields),
        ]
        assert len(await rogue.report(*reports)) == len(reports)
        until(lambda: head.client.runs(start.match.cluster)[0].outcome)  # noqa: B023
        head.client.why(start.match.cluster)
    assert head.client.ads() and head.client.goodput()
    assert (await rogue.finish(await rogue.start(log="job.log"))).exit_code == 0


async def test_bytes_that_its_library_cannot_read_stop_no_service(rogue):
    for subject, block in (
        (b"$O.roost.\xff", b"NATS/1.0\r\n\r\n"),
        (b"tails.a\x0cb", b"NATS/1.0\r\n\r\n"),
        (b"tails." + b"1" * 4000, b"NATS/1.0\r\n\r\n"),
        (b"problems", b"x"),
        (orders.HEARTBEAT_SUBJECT.encode(), b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n"),
        (MakeRoom.subject.encode(), b"x"),
    ):
        await rogue.nats._send_command(b"HPUB %s %d %d\r\n%s\r\n" % (subject, len(block), len(block), block))
    assert (await rogue.finish(await rogue.start())).exit_code == 0
    assert "broker connection" not in (rogue.head.home.logs / "access.log").read_text()


async def test_of_the_log_it_reads_only_ids_and_its_own_last_commit(rogue):
    first = await log.stored_message(rogue.nats, 1)
    assert first.data is None and first.headers["Nats-Msg-Id"]
    for request in ({"last_by_subj": "log.scheduler"}, {"last_by_subj": "log.>"}):
        assert (await rogue.ask(subjects.GET_COMMIT, request))["error"]["code"] == 403
    assert (
        "data" not in (await rogue.ask(subjects.GET_COMMIT, {"seq": 1, "next_by_subj": "log.>"}))["message"]
    )


async def test_heartbeat_speaks_only_for_itself_and_cannot_poison_the_log(head, rogue, other):
    await other.start()
    said = (log_file := head.home.logs / "scheduler.log").read_text().count("was refused")
    offer = rogue.offer.model_dump()
    for changes in (
        {"machine": "other", "stopping": True},
        {"machine": "invented"},
        {"every_s": float("nan")},
        {"used": [[[1, 0, 1], {"stalled_s": 1.0}]]},
        {"used": [[[1, 0, 1], {"cpus": 1e308, "memory_mb": 1.0}]]},
        {"offer": offer | {"cpus": 2**70}},
        {"offer": offer | {"gpus": [{}]}},
        {"offer": offer | {"attributes": {"Start": {"expr": "(("}}}},
        {"offer": offer | {"attributes": {"Large": "x" * 600_000}}},
    ):
        await rogue.beat(**changes)
    claims = {"machine": "other", "Lies": True}
    await rogue.beat(offer=offer | {"attributes": offer["attributes"] | claims}, live_attributes=claims)
    until(lambda: [each for each in head.client.machines() if each.attributes.get("Lies")])
    found = {each.machine: (each.present, each.attributes["Machine"]) for each in head.client.machines()}
    assert {name: found.pop(name) for name in NAMES} == {name: (True, name) for name in NAMES}
    assert "invented" not in found and log_file.read_text().count("was refused") == said + 9


async def test_acts_for_no_user_beyond_what_its_own_job_may(head, rogue, other):
    own, theirs = await rogue.start(), await other.start(want_io_proxy="true")
    for request in (
        commands.Edit(job_of(theirs), {"ChirpSeen": 1}),
        commands.Edit(Selection(), {"ChirpSeen": 1}),
        commands.Edit(job_of(own), {"Cmd": "/bin/sh"}),
        commands.Edit(job_of(own), {"WantIOProxy": True}),
        queries.ListAds(job_of(theirs), "queue", "id", None, None),
        AddNote(theirs.match.run_id, "note"),
        AddNote(own.match.run_id, "note"),
        UseFile(theirs.match.run_id, "1", "stat", ["."]),
        UseFile(own.match.run_id, "1", "stat", ["."]),
        executors.OpenExecutor(**OPENING),
        executors.TakeCalls(run=theirs.match.run_id, most=1, idle_s=0.0),
    ):
        assert "internal error" not in await refusal(rogue, request)
    assert "WantExecutors" in await refusal(rogue, executors.OpenExecutor(**OPENING, run=own.match.run_id))
    await rogue.calls.ask(commands.Edit(job_of(own), {"ChirpSeen": 1}))
    [edit] = head.client.events([own.match.cluster, theirs.match.cluster], types=["jobs_edited"])
    assert (edit.cluster, edit.data["by"]) == (own.match.cluster, head.client.user)

    updating = await rogue.start(**{"+WantRemoteUpdates": "true"})
    await rogue.calls.ask(commands.Edit(job_of(updating), {"Epoch": 1, "RequestMemory": 2}))
    for name in ("cmd", "Args", "Iwd", "Out", "UserLog", "Environment", "TransferInput", "Requirements"):
        assert "want_io_proxy" in await refusal(rogue, commands.Edit(job_of(updating), {name: "/"}))


async def test_tails_samples_and_problems_are_only_its_own(head, rogue, other):
    own, theirs = (await rogue.start()).match.run_id, (await other.start()).match.run_id
    tails = {"run_id": theirs, "owner": "somebody", "streams": {"stderr": ["said", 4]}}
    for run_id in (own, theirs):
        await rogue.ask(run_store.TAILS.subject(run_id), zlib.compress(json.dumps(tails).encode()))
        await rogue.ask(run_store.SAMPLES.subject(run_id), zlib.compress(b" " * 10**7 + b"[]"))
    await other.ask(run_store.SAMPLES.subject(theirs), zlib.compress(b"[]"))
    assert "error" in await rogue.ask(
        subjects.GET_SAMPLES, {"last_by_subj": run_store.SAMPLES.subject(theirs)}
    )
    async with as_user.connected(read_address(head.home.service_address_file)) as (service, _):
        kept = await run_store.read(service, run_store.TAILS, [own, theirs])
        assert kept == [tails | {"run_id": list(own), "owner": head.client.user}, None]
        assert await run_store.read(service, run_store.SAMPLES, [own, theirs]) == [None, []]
    await rogue.ask("problems", calls.encode(Line(1.0, "error", "scheduler", "head1", None, "a lie")))
    [line] = [each for each in head.client.operations.problems(last=1000) if each.text == "a lie"]
    assert (line.service, line.machine) == ("worker", rogue.name)


@pytest.mark.parametrize("forged", [as_user.AS_ROOT, as_user.AS_ROOT * 2, f"{as_user.AS_ROOT * 2}X: y"])
async def test_user_is_nobody_else_to_a_joined_worker(head, rogue, tmp_path, forged):
    nats_patches.distrust_users_headers()  # As a worker does.
    asked = await rogue.nats.subscribe(tail := commands.Tail.at(rogue.name).subject)
    await rogue.nats.flush()
    user = address_in_token("user", head.client.credentials.add_user(tmp_path.name))
    block = f"NATS/1.0\r\n{calls.ID_HEADER}: 1\r\n{forged}\r\n".encode()
    async with as_user.connected(user) as (connection, _):
        while not asked.pending_msgs:  # The broker may be reading its users again.
            await connection._send_command(
                b"HPUB %s %d %d\r\n%s\r\n" % (tail.encode(), len(block), len(block), block)
            )
            await connection.flush()
            await rogue.nats.flush()
    headers = (await asked.next_msg()).headers
    assert not headers or calls.Caller.of(headers).user == user.user


async def test_token_of_a_vm_works_once(head):
    administrator, secret = Connection(head.home), "t" * 40
    enrolling = roster.Enrol("token", "vm-1", secret, 600.0, is_for_one_machine=True)
    await administrator.ask(enrolling)
    once = make_token("worker", head.addresses[0]._replace(user="token:vm-1", password=secret)._asdict())
    joined = await join(head, "vm-1", once)
    # Its own request may be sent twice.
    assert await join(head, "vm-1", once, joined.password) == joined
    with pytest.raises(RefusedError, match="works once"):
        await join(head, "vm-1", once)
    with pytest.raises(RefusedError, match="for one machine"):
        await join(head, "vm-2", once)
    await administrator.ask(enrolling)
    await administrator.close()
    with pytest.raises(RefusedError, match="works once"):
        await join(head, "vm-1", once)
