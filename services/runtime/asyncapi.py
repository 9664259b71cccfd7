"""The AsyncAPI description of a whole pool, from the handlers and publishers that its services declare."""

import json
from typing import Any

from faststream.specification import AsyncAPI

from roost.protocol import calls, commands, history, operations, roster
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.model.settings import Settings
from roost.services.runtime import launch, topics
from roost.services.runtime.host import Host

DESCRIPTION = """What a Roost pool's services say to each other and to clients.

A subject under `roost.` takes a call, and replies with JSON in pages. Each service that reads the log takes
the commits on all the subjects under `log.`, in the one order of the stream.
"""


def describe() -> str:
    """As JSON. It connects to nothing."""
    settings = Settings.model_validate({}).model_copy(update={"machine": "{machine}"})
    host = Host(Home("/nonexistent"), settings, Address("nats://localhost:4222", "", "", "{host}"))
    for name in (*launch.SERVICES, launch.CLOUD):
        launch.service_class(name)(host)
    # The supervisor is no service, and declares the same once it has started the broker.
    unused: Any = None
    modules = (commands, history, operations, roster)
    for kind in (each for module in modules for each in vars(module).values()):
        if getattr(kind, "subject", "").startswith(f"{calls.SUBJECT_PREFIX}supervisor."):
            host.bus.answer(kind, unused)
    host.bus.listen(topics.BEATS, unused, supervisor="{supervisor}")
    host.bus.listen(topics.HEADS, unused)
    host.bus.listen(topics.SLURM_NEEDED, unused)
    host.bus.emit(topics.HEADS)
    document = AsyncAPI(host.bus.broker, title="Roost", version="1", description=DESCRIPTION)
    # FastStream keeps its handlers in a set, so their order differs from run to run.
    return json.dumps(document.to_specification().to_jsonable(), indent=1, sort_keys=True) + "\n"
