"""What a user can send to the pool's broker without Roost's client, and why none of it helps."""

import asyncio
import contextlib
import json

import nats
import pytest

from roost.events import log
from roost.protocol import calls, commands, roster
from roost.protocol.addresses import address_in_token, inbox_prefix, read_address
from roost.protocol.calls import INFO_HEADER
from roost.protocol.selection import Selection
from roost.services.runtime import objects
from tests.hosts.shared_pools import connect
from tests.pools import PATIENCE_S

AS_ROOT = f'{INFO_HEADER}: {{"user":"admin:root"}}\r\n'
FOR_ALICE = f"{calls.BEHALF_HEADER}: daemon\r\n"


@contextlib.asynccontextmanager
async def connected(address):
    """The connection, and what the broker has refused it."""
    connection, refusals = await connect(address)
    try:
        yield connection, refusals
    finally:
        await connection.close()


def address_of(person):
    return read_address(person.login / "login.json")


async def is_refused(refusals, subject):
    refusal = await asyncio.wait_for(refusals.get(), PATIENCE_S)
    return "permissions violation" in refusal and f'"{subject.lower()}"' in refusal


async def ask_raw(connection, request, header_block):
    """A request whose headers are any bytes at all."""
    inbox = await connection.subscribe(connection.new_inbox())
    body = header_block + calls.encode(request)
    line = f"HPUB {request.subject} {inbox.subject} {len(header_block)} {len(body)}\r\n"
    await connection._send_command(line.encode() + body + b"\r\n")
    await connection.flush(PATIENCE_S)
    return await inbox.next_msg(PATIENCE_S)


@pytest.mark.parametrize(
    "forged",
    [
        f"{AS_ROOT}\r\n",
        f"{FOR_ALICE}\r\n",
        f"{AS_ROOT}{AS_ROOT}\r\n",
        f"{AS_ROOT.lower()}\r\n",
        f"X: {AS_ROOT}{AS_ROOT}\r\n",
        f"{FOR_ALICE}\r\n\r\n",
        # With no end of line, the broker's own header runs on from the last of these.
        f"{FOR_ALICE}X: y\r\n",
        f"{FOR_ALICE}x y\r\n",
        f"{AS_ROOT}{AS_ROOT}X: y\r\n",
        f"{AS_ROOT}{AS_ROOT}{AS_ROOT}",
        f" {AS_ROOT}x y\r\n",
    ],
)
async def test_forged_headers_make_nobody_another_user(alice, bob, forged):
    cluster = alice.submit(hold="true")
    async with connected(address_of(bob)) as (connection, _):
        block = f"NATS/1.0\r\n{calls.ID_HEADER}: {cluster}\r\n{forged}".encode()
        reply = await ask_raw(connection, commands.Act("remove", Selection.of(cluster)), block)
    assert reply.headers[calls.STATUS_HEADER] != "last" or json.loads(reply.data)["denied"] == 1
    assert alice.client.jobs(cluster)[0].status == "held"


@pytest.mark.parametrize(
    "block", [b"x", b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n", b"NATS/1.0 100 Idle\r\n\r\n", b"\0" * 20]
)
async def test_malformed_headers_are_refused_and_stop_no_service(head, bob, block):
    scheduler = head.pid("scheduler")
    async with connected(address_of(bob)) as (connection, _):
        reply = await ask_raw(connection, commands.Reserve("here"), block)
    assert reply.headers[calls.STATUS_HEADER] == "refused"
    assert bob.submit(hold="true") and head.pid("scheduler") == scheduler


async def test_user_reaches_no_stream_bucket_order_or_inbox_of_another(alice, bob):
    secret = [f"{inbox_prefix(name)}.>" for name in ("daemon", "admin:root", "bin.x")]
    async with connected(address_of(bob)) as (connection, refusals):
        for subject in (*secret, ">", "*.>", "roost.>", "_R_.>", "log.>", "$JS.>", "$SYS.>"):
            await connection.subscribe(subject)
            assert await is_refused(refusals, subject)
        # Each of these makes the broker answer with its own rights, to a subject of the caller's choice.
        for subject in (
            f"$JS.API.DIRECT.GET.{objects.STREAM}",
            f"$JS.API.STREAM.INFO.{log.STREAM}",
            f"$JS.API.STREAM.DELETE.{log.STREAM}",
            f"$JS.API.CONSUMER.CREATE.{log.STREAM}",
            f"$JS.API.CONSUMER.MSG.NEXT.{log.STREAM}.any",
            f"$O.{objects.BUCKET}.C.any",
            "$KV.roster.roster",
            "$SYS.REQ.ACCOUNT.PING.CONNZ",
            "log.scheduler",
            "heartbeat.machine",
            f"{inbox_prefix('daemon')}.any",
        ):
            await connection.publish(subject, b"{}", reply="log.scheduler")
            assert await is_refused(refusals, subject)


async def test_service_cannot_be_made_to_answer_into_the_log_a_bucket_or_a_command(head, bob):
    targets = ["log.intruder", "$KV.roster.intruder", f"$JS.API.STREAM.DELETE.{log.STREAM}"]
    targets += [commands.Reserve.subject, "rollcall"]
    async with (
        connected(read_address(head.home.service_address_file)) as (service, _),
        connected(address_of(bob)) as (connection, _),
    ):
        watched = [await service.subscribe(target) for target in targets]
        streams = service.jetstream(timeout=PATIENCE_S)
        await streams.account_info()  # The broker has the subscriptions by the time it answers.
        request = commands.Act("remove", Selection.of(10**6))
        for number, target in enumerate(targets):
            headers = {calls.ID_HEADER: f"steered-{number}"}
            await connection.publish(request.subject, calls.encode(request), reply=target, headers=headers)
        # The scheduler answers in order, so the others have been answered when this is.
        await connection.request(
            request.subject, calls.encode(request), PATIENCE_S, headers={calls.ID_HEADER: "last"}
        )
        assert "log.intruder" not in (await streams.stream_info(log.STREAM, "log.>")).state.subjects
        assert [each.subject for each in watched if each.pending_msgs] == []
    assert bob.run().exit_code == 0


async def test_join_token_can_only_join(head):
    address = address_in_token("worker", head.client.credentials.join_token())
    async with connected(address) as (connection, refusals):
        for subject in (
            commands.Reserve.subject,
            roster.Enrol.subject,
            "roost.projector.sql",
            "log.worker.a",
        ):
            await connection.publish(subject, b"{}")
            assert await is_refused(refusals, subject)
        for subject in (roster.Join.subject, ">"):
            await connection.subscribe(subject)
            assert await is_refused(refusals, subject)
        assert await connection.request(roster.Join.subject, b"{}", PATIENCE_S)


async def test_user_cannot_join_a_machine(bob):
    async with connected(address_of(bob)) as (connection, _):
        request = roster.Join("mine", "p" * 40, False)
        reply = await ask_raw(connection, request, f"NATS/1.0\r\n{calls.ID_HEADER}: 1\r\n\r\n".encode())
    assert b"needs a join token" in reply.data


@pytest.mark.parametrize("user", [None, "bin", "admin:root", "service"])
async def test_caller_with_no_credentials_or_wrong_ones_is_not_let_in(bob, user):
    options = address_of(bob).options() | {
        "user": user,
        "password": user and "guess",
        "allow_reconnect": False,
    }
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(**options)
