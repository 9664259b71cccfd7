import dataclasses
import functools
import json
import re

import pytest

from roost.protocol import calls
from roost.services.runtime import asyncapi, launch

described = functools.cache(lambda: json.loads(asyncapi.describe()))


def addresses():
    return [channel["address"] for channel in described()["channels"].values()]


@pytest.mark.parametrize("name", [*launch.SERVICES, launch.CLOUD])
def test_each_service_describes_itself_in_asyncapi(name):
    everything = " ".join(addresses())
    assert f"roost.{name}." in everything or f"log.{name}" in everything
    assert (f"log.{name}" in everything) == (name != "projector")


def test_every_request_has_one_handler():
    def subjects(kind):
        return {getattr(kind, "subject", "")}.union(*map(subjects, kind.__subclasses__()))

    answered = [each.removesuffix(".{machine}") for each in addresses() if each.startswith("roost.")]
    # A worker's subjects end in its machine's name.
    worker = re.compile(r"^(roost\.worker\.(session\.)?\w+).*")
    known = {worker.sub(r"\1", each) for each in subjects(calls.Request) if each}
    assert sorted(answered) == sorted(known)


def test_heartbeats_and_orders_are_both_sent_and_received():
    for subject in ("heartbeat.machine", "order.{machine}", "rollcall"):
        assert addresses().count(subject) == 2


def test_each_request_is_described_with_its_own_fields():
    schemas = described()["components"]["schemas"]
    for kind in filter(dataclasses.is_dataclass, calls.Request.__subclasses__()):
        if getattr(kind, "subject", None) in addresses():
            own = schemas[schemas[f"{kind.__name__}Call"]["$ref"].rpartition("/")[2]]
            assert set(own["properties"]) == {field.name for field in dataclasses.fields(kind)}, kind
