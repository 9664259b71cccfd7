"""A large log takes long to convert. The supervisor lets the broker work, and notices if it has died."""

import asyncio
from types import SimpleNamespace

import nats.errors
import pytest

from roost.events.archive.catalog import Catalog
from roost.protocol.home import Home
from roost.services.runtime.heads import Head
from roost.services.supervisor.broker import manager
from roost.services.supervisor.broker.find_broker import Broker
from roost.services.supervisor.history import converting
from roost.services.supervisor.history.archive_folder import ArchiveFolder


@pytest.mark.parametrize(("is_converting", "kills"), [(True, 0), (False, 1)])
def test_broker_without_the_log_is_taken_to_hang_unless_it_is_converting(tmp_path, is_converting, kills):
    ArchiveFolder(home := Home(tmp_path)).save(Catalog(is_converting=is_converting))
    broker, signals = manager.BrokerManager(home, Head(), Broker("nats-server", (2, 10, 27))), []
    broker.child = SimpleNamespace(pid=1, send_signal=signals.append)
    for log_answers in (True, *[False] * manager.HUNG_AFTER_LOOKS):
        broker.restart_if_stuck(log_answers)
    assert len(signals) == kills


def test_restore_is_not_awaited_from_a_broker_that_has_started_again():
    async def reconnect_and_stay_silent(*_):
        connection.stats["reconnects"] += 1
        await asyncio.Future()

    connection = SimpleNamespace(stats={"reconnects": 0}, request=reconnect_and_stay_silent)
    with pytest.raises(nats.errors.TimeoutError):
        asyncio.run(asyncio.wait_for(converting._finish(connection, "restore", 2**30), 60))
