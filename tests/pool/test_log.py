"""The log on a real broker: fencing, repeats, faulty events, and who may reach it."""

import asyncio
import json
import os
import stat

import nats
import nats.errors
import pytest
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from roost.events import log
from roost.events.commits import MAX_COMMIT_BYTES
from roost.events.jetstream import NO_MESSAGE_CODE
from roost.events.models import RunLost
from roost.events.writer import FencedError, LogWriter
from roost.protocol import calls, commands
from roost.protocol.addresses import read_address
from roost.protocol.selection import Selection
from tests.pools import until


async def connect(file, **options):
    return await nats.connect(**read_address(file).options(), **options)


def writer_on(connection, name, publish=None):
    async def plain(body, headers):
        return await connection.jetstream().publish(log.SUBJECT_PREFIX + name, body, headers=headers)

    return LogWriter(
        connection, name, (lambda body, headers: publish(plain, body, headers)) if publish else plain
    )


def report(reason):
    return RunLost(occurred_at=1.0, cluster=0, proc=0, run=1, elapsed_s=0.0, reason=reason)


async def stored_by(connection, name):
    end, found = await log.last_sequence(connection), []
    async for messages in log.LogReader(connection).read():
        found += [message.body for message in messages if message.writer == name]
        if messages[-1].sequence >= end:
            break
    return found


async def test_second_writer_fences_the_first(pool):
    async with await connect(pool.home.service_address_file) as connection:
        first, second = writer_on(connection, "worker.fenced"), writer_on(connection, "worker.fenced")
        await first.open()
        await second.open()
        running = asyncio.create_task(second.run())
        second.append([report("second")])
        await second.flush()
        first.append([report("first")])
        with pytest.raises(FencedError):
            await first.run()
        running.cancel()
        assert [b"second" in body for body in await stored_by(connection, "worker.fenced")] == [True]


async def test_commit_whose_acknowledgement_is_lost_is_stored_once_and_big_batches_are_cut(pool):
    async def lose_acknowledgement(publish, body, headers):
        await publish(body, headers)
        raise nats.errors.TimeoutError

    async with await connect(pool.home.service_address_file) as connection:
        writer = writer_on(connection, "worker.unlucky", lose_acknowledgement)
        await writer.open()
        running = asyncio.create_task(writer.run())
        reasons = [f"{number:0100000}" for number in range(12)]
        writer.append([report(reason) for reason in reasons])
        await writer.flush()
        running.cancel()
        bodies = await stored_by(connection, "worker.unlucky")
        assert [event["reason"] for body in bodies for event in json.loads(body)["events"]] == reasons
        assert len(bodies) == 3 and max(map(len, bodies)) <= MAX_COMMIT_BYTES


async def test_a_reader_keeps_its_consumer_from_one_pull_to_the_next(pool, monkeypatch):
    pool.finish(pool.submit("executable=/bin/true\nqueue"))
    add_consumer, added = JetStreamContext.add_consumer, []

    async def counted(*arguments, **options):
        added.append(options["opt_start_seq"])
        return await add_consumer(*arguments, **options)

    monkeypatch.setattr(JetStreamContext, "add_consumer", counted)
    monkeypatch.setattr(log, "PULL_MESSAGES", 1)
    async with await connect(pool.home.service_address_file) as connection:
        assert len(await stored_by(connection, "scheduler")) > 2
    assert set(added) == {1}


async def test_faulty_events_from_a_worker_keep_their_positions_and_change_nothing(pool):
    cluster = pool.submit("executable=/bin/true\nrequirements=false\nqueue")
    before = pool.client.position()
    forged = {"type": "job_completed", "occurred_at": 1.0, "cluster": cluster, "proc": 0}
    events = [{"type": "from_the_future"}, {"type": "run_started", "cluster": "x"}, forged]
    async with await connect(pool.home.service_address_file) as connection:
        for body in (
            json.dumps({"v": 1, "id": "x", "writer": "w", "epoch": 1, "events": events}),
            "{not json",
        ):
            await connection.jetstream().publish("log.worker.odd", body.encode())
    added = [event for event in pool.client.events(after=before) if event.writer == "worker.odd"]
    assert [event.valid for event in added] == [False] * 4
    assert [job.status for job in pool.client.queue(cluster)] == ["idle"]
    assert pool.client.sql("SELECT max(position) = count(*) FROM events").rows == [(True,)]
    assert pool.finish(pool.submit("executable=/bin/true\nqueue"))[0].succeeded


async def call(pool, subject, body, call_id, **headers):
    async def ask():
        async with await connect(pool.home.user_address_file) as connection:
            reply = await connection.request(subject, body, 30, headers={calls.ID_HEADER: call_id, **headers})
            return reply.headers[calls.STATUS_HEADER], reply.data

    while (answer := await ask())[0] == "pending":
        pass
    return answer


async def test_repeated_command_gets_its_recorded_answer_even_from_a_new_scheduler(make_pool):
    pool = make_pool()
    cluster = pool.submit("executable=/bin/true\nrequirements=false\nqueue 2")
    hold = commands.Act("hold", Selection.of(cluster))
    first = await call(pool, hold.subject, calls.encode(hold), "once")
    assert json.loads(first[1])["changed"] == 2
    pool.kill("scheduler")
    pool.client.release(cluster)
    assert await call(pool, hold.subject, calls.encode(hold), "once") == first
    assert [job.status for job in pool.client.queue()] == ["idle", "idle"]


async def test_faulty_requests_are_refused_with_the_cause(pool):
    status, text = await call(pool, commands.Act.subject, b'{"action": "explode"}', "a")
    assert (status, b"bad request: action" in text) == ("refused", True)
    _, reserved = await call(pool, commands.Reserve.subject, b'{"submit_host": "h"}', "b")
    cluster = json.loads(reserved)["cluster"]
    for part, cause in [
        (commands.Describe(cluster, 0, 2_000_001, {}, {}), b"from 1 to 2,000,000 jobs"),
        (commands.Describe(cluster, 0, 1, {"Owner": "someone"}, {}), b"Owner is kept by the pool"),
        (commands.Describe(cluster, 0, 2, {}, {"Args": ["one"]}), b"1 values for 2 jobs"),
        (commands.Describe(cluster, 0, 1, {"Rank": {"expr": "1 +"}}, {}), b"column"),
        (commands.Describe(cluster, 1, 1, {}, {}), b"came before part 0"),
        (commands.Submit(cluster, 1), b"but 0 described"),
    ]:
        status, text = await call(pool, part.subject, calls.encode(part), os.urandom(4).hex())
        assert status == "refused" and cause in text
    assert pool.client.jobs(cluster) == []


async def test_the_broker_says_who_the_caller_is(pool):
    forged = {"Nats-Request-Info": '{"user": "someone-else"}'}
    _, reserved = await call(pool, commands.Reserve.subject, b'{"submit_host": "h"}', "c", **forged)
    query = f"SELECT data->>'owner' FROM events WHERE cluster = {json.loads(reserved)['cluster']}"
    assert pool.client.sql(query).rows == [(pool.client.user,)]


async def test_nobody_gets_in_without_the_secret_and_a_user_cannot_write_the_log(pool):
    errors = []

    async def note(error):
        errors.append(str(error).lower())

    address = read_address(pool.home.user_address_file)
    assert address.url.startswith("nats://127.0.0.1:")
    for file in (pool.home.user_address_file, pool.home.service_address_file, pool.home.run / "broker.conf"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(address.url, allow_reconnect=False, error_cb=note)
    async with await connect(pool.home.user_address_file, error_cb=note) as connection:
        await connection.publish("log.scheduler", b"{}")
        await connection.flush()
        await asyncio.to_thread(until, lambda: any("permissions violation" in error for error in errors))


async def test_a_former_leader_that_lacks_a_commit_is_not_taken_for_damage(pool, monkeypatch):
    options = read_address(pool.home.service_address_file).options()
    # With a second address, the connection is one to several brokers.
    options["servers"] = [*options["servers"], options["servers"][0].replace("127.0.0.1", "localhost")]
    connection = await nats.connect(**options)
    stale_answers, get_msg = [], JetStreamContext.get_msg

    async def stale_at_first(self, *arguments):
        if stale_answers:
            raise stale_answers.pop()
        return await get_msg(self, *arguments)

    monkeypatch.setattr(JetStreamContext, "get_msg", stale_at_first)
    for wanted in ({"sequence": 1}, {"subject": log.SUBJECT_PREFIX + "scheduler"}):
        stale_answers[:] = [NotFoundError(err_code=NO_MESSAGE_CODE)] * 2
        assert await log.stored_message(connection, **wanted)
    assert await log.stored_message(connection, 10**9) is None
    await connection.close()
