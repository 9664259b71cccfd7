"""Getting the brokers of a new pool with several heads to find each other."""

import asyncio
import itertools
import logging

from roost.events import log
from roost.protocol.home import Home
from roost.services.runtime.heads import Head
from roost.services.supervisor.broker import blocks
from roost.services.supervisor.child import Child

CONNECT_PATIENCE_S = 2.0
LOOK_S = 1.0
FORMS_WITHIN_S = 20
# Between the restarts of one head's broker and the next's.
TURN_S = 5

logger = logging.getLogger(__name__)


async def others_listen(head: Head) -> bool:
    for host, port in head.places[: head.number - 1] + head.places[head.number :]:
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), CONNECT_PATIENCE_S)
        except OSError:
            return False
        writer.close()
    return True


async def restart_until_formed(home: Home, head: Head, broker: Child) -> None:
    """Now and then a nats-server 2.10 that starts is never heard by the others, and no head can tell which.

    A broker that has the log is left alone: it may need a long time to read it.
    """
    for attempt in itertools.count(1):
        while not await others_listen(head):
            await asyncio.sleep(LOOK_S)
        await asyncio.sleep(attempt * FORMS_WITHIN_S + (head.number - 1) * TURN_S)
        if log.STREAM in blocks.streams(home.store):
            return
        logger.warning("the heads' brokers have not made the log, so this head's is started again")
        await broker.restart(gently=False)
