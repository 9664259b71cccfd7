"""The broker's configuration.

JetStream, the services and the heads' own workers are in one account. Users are in another, and reach the
services only by request and reply, with the broker saying who they are: inside one account, a user could
steer the broker's own replies into the log. Each joined machine has an account of its own.
"""

import json
from typing import Any

from roost.events import log
from roost.events.archive import catalog
from roost.protocol.addresses import inbox_prefix
from roost.protocol.calls import MAX_MESSAGE_BYTES, SUBJECT_PREFIX
from roost.protocol.home import Home
from roost.protocol.roster import Join
from roost.services.runtime.heads import SERVICE_USER, SUPERVISOR_USER, Head, join_place
from roost.services.runtime.roster import Roster
from roost.services.supervisor.broker import machine_accounts

ANY_FREE_PORT = -1
# The broker would otherwise size its store by the space free at each start, and refuse a bucket made earlier.
MAX_STORE_BYTES = 2**60
# Each download has one. From 2.15 on, a stream gets 1,000 unless it or its account has a limit of its own.
MAX_CONSUMERS = 1_000_000
TLS_FILES = {"cert_file": "broker.crt", "key_file": "broker.key", "ca_file": "authority.crt"}
HANDSHAKE_S = 10

_REQUESTS = SUBJECT_PREFIX + ">"
# A service answers to subjects that others choose, so none may be able to destroy a stream.
_STREAM_ADMINISTRATION = [f"$JS.API.STREAM.{verb}.>" for verb in ("CREATE", "UPDATE", "DELETE", "RESTORE")]
# Only a supervisor trims the log, and says what is archived.
_STREAM_ADMINISTRATION += [f"$JS.API.STREAM.PURGE.{name}" for name in (log.STREAM, catalog.STREAM)]
_STREAM_ADMINISTRATION += [f"$JS.API.STREAM.MSG.DELETE.{catalog.STREAM}", catalog.SUBJECT]


def render(home: Home, head: Head, port: int, roster: Roster) -> bytes:
    jetstream = {"store_dir": str(home.store), "max_file_store": MAX_STORE_BYTES, "sync_interval": "always"}
    config: dict[str, Any] = {
        "host": head.listens_on,
        "port": port,
        "ports_file_dir": str(home.run),
        "max_payload": MAX_MESSAGE_BYTES,
        "jetstream": jetstream,
        "accounts": _accounts(head, roster),
    }
    if head.authority:
        tls = {key: str(home.run / name) for key, name in TLS_FILES.items()} | {"timeout": HANDSHAKE_S}
        config |= {"tls": tls, "authorization": {"timeout": HANDSHAKE_S}, "ping_interval": "20s"}
        if head.replicas > 1:
            config |= _cluster(head, port, tls)
    # The broker reads JSON, but not its \u escapes.
    return json.dumps(config, indent=2, ensure_ascii=False).encode(errors="surrogateescape")


def _accounts(head: Head, roster: Roster) -> dict[str, Any]:
    trusted = [
        {"user": SUPERVISOR_USER, "password": head.password(SUPERVISOR_USER)},
        _trusted(SERVICE_USER, head.password(SERVICE_USER), _STREAM_ADMINISTRATION),
    ]
    callers = [_caller(head.administrator_user, head.password(head.administrator_user), _REQUESTS)]
    machines = {}
    for user, entry in roster.entries.items():
        if entry.role == "machine":
            machines[user.partition(":")[2]] = entry.password_hash
        else:
            callers.append(
                _caller(user, entry.password_hash, Join.subject if entry.role == "token" else _REQUESTS)
            )
    services: dict[str, Any] = {
        "jetstream": {"max_consumers": MAX_CONSUMERS},
        "users": trusted,
        "exports": [{"service": _REQUESTS}],
    }
    if head.authority:
        services["exports"] += machine_accounts.SERVICES_EXPORTS
        services["imports"] = machine_accounts.SERVICES_IMPORTS
    return {
        **(machine_accounts.accounts(machines) if head.authority else {}),
        "SERVICES": services,
        "USERS": {
            "users": callers,
            "imports": [{"service": {"account": "SERVICES", "subject": _REQUESTS}, "share": True}],
        },
    }


def _trusted(user: str, password: str, denied: list[str]) -> dict[str, Any]:
    return {"user": user, "password": password, "permissions": {"publish": {"deny": denied}}}


def _caller(user: str, password: str, subject: str) -> dict[str, Any]:
    permissions = {"publish": [subject], "subscribe": [f"{inbox_prefix(user)}.>"]}
    return {"user": user, "password": password, "permissions": permissions}


def _cluster(head: Head, port: int, tls: dict[str, Any]) -> dict[str, Any]:
    password, host = head.password("route"), head.places[head.number - 1][0]
    cluster = {
        "name": "roost",
        "listen": join_place(head.listens_on, port + 1),
        "advertise": join_place(host, port + 1),
        "tls": tls,
        # Until a silent broker is given up, the others go on placing readers on it.
        "ping_interval": "2s",
        "authorization": {"user": "route", "password": password, "timeout": HANDSHAKE_S},
        "routes": [
            f"nats-route://route:{password}@{join_place(other, its_port + 1)}"
            for number, (other, its_port) in enumerate(head.places, 1)
            if number != head.number
        ],
    }
    return {
        "server_name": f"head-{head.number}",
        "client_advertise": join_place(host, port),
        "cluster": cluster,
    }
