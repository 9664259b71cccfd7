"""A deciding service decodes only the commits of writers whose events it wants."""

import pytest

from roost.events.errors import RoostError
from roost.events.log import Entry
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.model.settings import Settings
from roost.services.runtime import launch
from roost.services.runtime.host import Host


@pytest.mark.parametrize(
    ("name", "unwanted", "wanted"),
    [("workflow", "access.pool cloud apps", "scheduler"), ("apps", "scheduler access.pool workflow", "apps")],
)
def test_an_idle_service_passes_over_what_it_does_not_want(tmp_path, name, unwanted, wanted):
    service = launch.service_class(name)(Host(Home(tmp_path), Settings(), Address("nats://unused", "", "")))
    service.take_in([Entry(number, 7.0, each, b"junk") for number, each in enumerate(unwanted.split(), 1)])
    assert (service.cursor.sequence, service.cursor.at) == (3, 7.0)
    with pytest.raises(RoostError, match=f"commit 4 of the log, from {wanted}, cannot be read"):
        service.take_in([Entry(4, 8.0, wanted, b"junk")])
