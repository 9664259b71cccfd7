"""Orders that waited, as in the socket of a paused worker, count from when they were asked for."""

import time
from unittest import mock

import pytest

from roost.events import models as ev
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.protocol.orders import Contact, Start
from roost.services.model.settings import Settings
from roost.services.worker.shell import Worker

BEGAN, LEASE_S = 1000.0, 60.0
SHARE = {"slot": 1, "cpus": 1, "memory_mb": 1, "disk_kb": 1}
START = Start(match=ev.JobMatched(occurred_at=0, cluster=1, proc=0, run=1, machine="m", **SHARE), job={})


@pytest.mark.parametrize(
    ("sent_after_s", "read_after_s", "left_s"), [(1, 2, [59]), (1, 41, [20]), (1, 81, [-20]), (-1, 2, [])]
)
def test_the_lease_counts_from_this_workers_heartbeat(tmp_path, sent_after_s, read_after_s, left_s):
    with mock.patch.object(time, "monotonic", return_value=BEGAN) as clock:
        worker = Worker(Home(tmp_path), Settings(), Address("nats://unused", "roost:services", ""))
        worker.keeper, worker._take_up, worker._refusal = mock.Mock(), mock.Mock(), mock.Mock()
        clock.return_value += read_after_s
        worker._obey(
            Contact(closed=[], suspended=[], lease_s=LEASE_S, heartbeat_sent_at=BEGAN + sent_after_s)
        )
        worker._obey(START)
    assert [call.kwargs["lease_s"] for call in worker.keeper.send.call_args_list] == left_s
    assert worker._take_up.called == any(each > 0 for each in left_s)
