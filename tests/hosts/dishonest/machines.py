"""A machine with real credentials and no worker, which sends whatever a test tells it to."""

import asyncio
import base64
import contextlib
import io
import json
import os
import secrets
import time

import pytest

from roost import RefusedError
from roost.events import log, writer
from roost.events.commits import Commit, encode_commit, encode_event
from roost.events.models import Offer, RunAccepted, RunExited, RunStarted
from roost.protocol import orders, roster
from roost.protocol.addresses import address_in_token
from roost.protocol.connection import Connection
from roost.protocol.loop_transport import until_accepted
from roost.protocol.object_names import outputs_name
from roost.services.runtime.objects import Objects
from roost.services.runtime.transfer import bundles
from tests.hosts.shared_pools import connect
from tests.pools import PATIENCE_S

# The name of the first would catch the sessions of the second, if a wildcard stood before it.
NAMES = "read.other", "other"


async def join(head, name, token=None, password=None):
    invitation = address_in_token("worker", token or head.client.credentials.join_token())
    password, connection = password or secrets.token_hex(24), Connection(head.home, address=invitation)
    await until_accepted(invitation)
    try:
        enrolled = json.loads(await connection.ask(roster.Join(name, password, False)))
    finally:
        await connection.close()
    await until_accepted(address := invitation._replace(user=enrolled["user"], password=password))
    return address


@contextlib.asynccontextmanager
async def connected(head, address):
    machine = Machine(head, address)
    machine.nats, machine.violations = await connect(address)
    machine.orders = await machine.nats.subscribe(orders.order_subject(machine.name))
    # Its account works from the broker's next reload on.
    await log.last_sequence(machine.nats)
    try:
        yield machine
    finally:
        for each in (machine.nats, machine.objects, machine.calls):
            await each.close()


class Machine:
    def __init__(self, head, address):
        self.head, self.name = head, address.name
        self.objects, self.calls = Objects(address), Connection(head.home, "admin:root", address)
        attributes = {"Machine": self.name, "Arch": "X86_64", "OpSys": "LINUX", "HasFileTransfer": True}
        attributes |= {"HasIOProxy": True, "HasSelfCheckpointTransfers": True, "FileSystemDomain": "alone"}
        attributes |= {"Cpus": 64, "Memory": 10**6, "Disk": 10**9}
        self.offer = Offer(cpus=64, memory_mb=10**6, disk_kb=10**9, attributes=attributes)

    async def is_denied(self, subject):
        """By the broker, just now."""
        violation = await asyncio.wait_for(self.violations.get(), PATIENCE_S)
        return "permissions violation" in violation and f'"{subject.lower()}"' in violation

    async def beat(self, **changes):
        beat = {
            "machine": self.name,
            "offer": self.offer.model_dump(),
            "runs": [],
            "every_s": 600.0,
        } | changes
        await self.nats.publish(orders.HEARTBEAT_SUBJECT, json.dumps(beat).encode())
        await self.nats.flush(PATIENCE_S)

    async def start(self, **commands):
        """Submit a job for this machine from the current folder, and return the order that starts it."""
        job = {"executable": "/bin/true", "transfer_executable": "false", "request_memory": "1"}
        job |= {"requirements": f'TARGET.Machine == "{self.name}"', **commands}
        cluster = self.head.client.submit(job).cluster
        await self.beat()
        while True:
            for order in orders.unpack((await self.orders.next_msg(PATIENCE_S)).data):
                if isinstance(order.body, orders.Start) and order.body.match.cluster == cluster:
                    return order.body

    async def ask(self, subject, body=b"", headers=None):
        """JetStream's answer, or the gate's."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return json.loads((await self.nats.request(subject, body, PATIENCE_S, headers=headers)).data)

    async def append(self, body, **headers):
        last = await writer.last_commit(self.nats, f"worker.{self.name}")
        fence = {"Nats-Expected-Last-Subject-Sequence": str(last.sequence if last else 0)}
        headers = {"Nats-Msg-Id": secrets.token_hex(8), **fence, **headers}
        return await self.ask(f"log.worker.{self.name}", body, headers)

    async def report(self, *events):
        """Each is an event or its JSON. Returns what the log has of them."""
        texts = [each if isinstance(each, bytes) else encode_event(each) for each in events]
        assert "error" not in await self.append(encode_commit("any", "scheduler", 1, texts))
        stored = await log.stored_message(self.nats, subject=f"log.worker.{self.name}")
        return Commit.model_validate_json(stored.data).events

    async def finish(self, start, files=(), **outbox):
        """End a run with outputs for these paths, and return its job once that is done or held."""
        with io.BytesIO(b"sent") as bundle:
            bundle.seek(0, os.SEEK_END)
            listed = {"folder_mode": 0o755, "files": [("a", str(each)) for each in files], **outbox}
            bundles.seal(bundle, [listed, {"a": (0, 4, 0o644, 0)}])
            await self.objects.put(name := outputs_name(*start.match.run_id), bundle)
        began = about(start, RunAccepted), about(start, RunStarted)
        await self.report(*began, about(start, RunExited, exit_code=0, outbox=name))
        return self.head.finish(start.match.cluster)[0]


def about(start, kind, **fields):
    run = dict(zip(("cluster", "proc", "run"), start.match.run_id, strict=True))
    return kind(**{"occurred_at": time.time(), "elapsed_s": 1.0, **run, **fields})


async def refusal(machine, request):
    with pytest.raises(RefusedError) as refused:
        await machine.calls.ask(request)
    return str(refused.value)


def token(name):
    return base64.urlsafe_b64encode(name.encode()).decode()
