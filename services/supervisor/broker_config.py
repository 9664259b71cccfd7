"""The broker's configuration for a personal pool.

There are two accounts. JetStream and the services are in one. Users are in the other, and reach the services
only by request and reply, with the broker saying who they are: inside one account, a user could steer the
broker's own replies into the log.
"""

import json
from typing import Any

from roost.events.calls import MAX_MESSAGE_BYTES, SUBJECT_PREFIX
from roost.events.home import Address, Home
from roost.services.supervisor.find_broker import Broker

ANY_FREE_PORT = -1
# The broker would otherwise size its store by the space free at each start, and refuse a bucket made earlier.
MAX_STORE_BYTES = 2**60


def render(home: Home, broker: Broker, port: int, service: Address, user: Address) -> bytes:
    requests = SUBJECT_PREFIX + ">"
    jetstream: dict[str, Any] = {"store_dir": str(home.store), "max_file_store": MAX_STORE_BYTES}
    if broker.syncs_each_write:
        jetstream["sync_interval"] = "always"
    config = {
        "host": "127.0.0.1",
        "port": port,
        "ports_file_dir": str(home.run),
        "max_payload": MAX_MESSAGE_BYTES,
        "jetstream": jetstream,
        "accounts": {
            "SERVICES": {
                "jetstream": "enabled",
                "users": [{"user": service.user, "password": service.password}],
                "exports": [{"service": requests}],
            },
            "USERS": {
                "users": [
                    {
                        "user": user.user,
                        "password": user.password,
                        "permissions": {"publish": [requests], "subscribe": ["_INBOX.>"]},
                    }
                ],
                "imports": [{"service": {"account": "SERVICES", "subject": requests}, "share": True}],
            },
        },
    }
    # The broker reads JSON, but not its \u escapes.
    return json.dumps(config, indent=2, ensure_ascii=False).encode(errors="surrogateescape")
