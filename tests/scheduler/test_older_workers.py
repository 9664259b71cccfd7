"""Which jobs with URLs a worker of the first release may have."""

import pytest

from roost.events import models as ev
from roost.formats.classad import ClassAd
from roost.protocol.orders import Heartbeat
from roost.services.scheduler.machines.older_workers import with_limits


@pytest.mark.parametrize(
    ("job", "is_taken"),
    [
        ({"TransferInput": "https://a/b", "OutputDestination": "file:///c"}, True),
        ({"TransferInput": "https://(hidden-0)@a/b", "HasHiddenCredentials": True}, False),
        ({"OutputDestination": "HTTPS://a/b"}, False),
        ({"TransferOutputRemaps": "a=http://a/b"}, False),
    ],
)
def test_it_can_only_download_and_only_from_a_url_as_it_is_written(job, is_taken):
    offer = ev.Offer(cpus=1, memory_mb=1, disk_kb=1, attributes={"HasSelfCheckpointTransfers": True})
    limited = with_limits(Heartbeat(machine="old", offer=offer, runs=[])).offer
    assert ClassAd.from_stored(limited.attributes).evaluate("Requirements", ClassAd(job)) is is_taken
