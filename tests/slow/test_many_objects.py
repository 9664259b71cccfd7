"""The broker lists a stream's subjects in pages of 100,000."""

import asyncio
import base64
import json
import subprocess

import nats

from roost.protocol.addresses import Address
from roost.services.runtime import objects
from roost.services.supervisor.broker import find_broker
from tests.pools import read, until

NAMES = {f"object/{number}" for number in range(100_500)}


async def store_and_list(address):
    connection, store = await nats.connect(**address.options()), objects.Objects(address)
    try:
        await connection.jetstream(timeout=60).create_object_store(objects.BUCKET, storage="memory")
        for count, name in enumerate(NAMES, 1):
            subject = f"$O.{objects.BUCKET}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"
            if count % 500:
                await connection.publish(subject, b"{}")
            else:
                await connection.request(subject, b"{}", timeout=60)
        return await store.names()
    finally:
        await store.close()
        await connection.close()


def test_every_object_is_listed(tmp_path):
    """With a bare broker, since a pool's would sync each of them."""
    options = ["-js", "-a", "127.0.0.1", "-p", "-1", "-sd", tmp_path, "--ports_file_dir", tmp_path]
    with subprocess.Popen([find_broker.find(None, print).path, *options]) as broker:
        try:
            [url] = json.loads(until(lambda: read(next(tmp_path.glob("*.ports"), "none"))))["nats"]
            assert asyncio.run(store_and_list(Address(url, "test", "test"))) == NAMES
        finally:
            broker.terminate()
