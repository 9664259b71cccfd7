"""After a restore: requeueing the runs of the old pool's heads, which were stopped with it.

A machine that had joined may still be at work, so its runs keep their lease.
"""

import asyncio
import contextlib
import json

from nats.aio.client import Client as Nats

from roost.events.errors import RoostError
from roost.protocol import orders, queries, sharing
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.services.runtime import roster
from roost.services.supervisor.health.watchdog import Hearing

LOOK_S = 1.0
REASON = "it was a head before the pool was restored from a backup, and has not come back"


async def give_up(home: Home, broker: Nats, hearing: Hearing) -> None:
    """Returns once each of them has either come back or been given up."""
    connection = Connection(home)
    while home.restored_file.exists():
        await asyncio.sleep(LOOK_S)
        # The scheduler refuses until it counts the machine as absent.
        with contextlib.suppress(RoostError):
            joined = (await roster.read(broker))[0].entries if home.head_file.exists() else {}
            for row in map(json.loads, (await connection.ask(queries.ListMachines())).splitlines()):
                name = row["machine"]
                is_head = (
                    roster.broker_user("machine", name) not in joined
                    and orders.VM_ATTRIBUTE not in row["attributes"]
                )
                if is_head and row["live_runs"] and ("machine", name) not in hearing.last_heard:
                    await connection.ask(sharing.ActOnMachine("give up", name, REASON))
            home.restored_file.unlink(missing_ok=True)
    await connection.close()
