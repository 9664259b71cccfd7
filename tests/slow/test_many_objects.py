"""The broker lists a stream's subjects in pages of 100,000."""

import asyncio
import base64

import nats

from roost.protocol.addresses import read_address
from roost.services.runtime import objects

COUNT = 100_500


def test_every_object_is_listed(make_pool):
    address = read_address(make_pool().home.service_address_file)
    wanted = {f"unknown-to-the-pool/{number}" for number in range(COUNT)}

    async def listed():
        connection, store = await nats.connect(**address.options()), objects.Objects(address)
        try:
            for count, name in enumerate(wanted, 1):
                subject = f"$O.{objects.BUCKET}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"
                if count % 500:
                    await connection.publish(subject, b"{}")
                else:
                    await connection.request(subject, b"{}", timeout=120)
            return await store.names()
        finally:
            await store.close()
            await connection.close()

    assert asyncio.run(listed()) >= wanted
