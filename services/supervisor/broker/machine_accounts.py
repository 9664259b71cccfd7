"""The broker's accounts for joined machines.

The broker does not check where a request wants its reply. In an account with others, a machine could have one
of its own files sent as another machine's orders. So each has an account to itself.
"""

from typing import Any

from roost.protocol import orders
from roost.protocol.addresses import inbox_prefix
from roost.protocol.operations import Examine
from roost.services.runtime import machine_subjects as subjects
from roost.services.runtime import topics
from roost.services.runtime.roster import broker_user

# Users' calls reach a machine by way of the services' account, so that the broker sees a loop in a reply that
# is steered back to a service. They then pass this one: for each import from an account, the broker looks
# through all of that account's own.
SWITCHBOARD = "WORKERS"
_CALLS_TO_WORKERS = "roost.worker.>"
# The broker makes these subjects for the replies to calls from another account.
_REPLIES = "_R_.>"

SERVICES_EXPORTS: list[dict[str, str]] = [
    {"service": f"{subjects.GATE_PREFIX}>"},
    {"service": f"{subjects.HEARTBEAT_PREFIX}*"},
    {"service": subjects.PULL_CHUNKS, "response_type": "stream"},
    {"service": subjects.END_DOWNLOAD},
    *({"stream": each} for each in (orders.order_subject(">"), *subjects.BROADCASTS)),
]
SERVICES_IMPORTS = [{"service": {"account": SWITCHBOARD, "subject": _CALLS_TO_WORKERS}, "share": True}]


def accounts(password_hashes: dict[str, str]) -> dict[str, Any]:
    """For the machines of these names."""
    calls = [
        {"service": {"account": _account_name(machine), "subject": subject}, "share": True}
        for machine in password_hashes
        for subject in subjects.answered_by(machine)
    ]
    own = {_account_name(machine): _account(machine, hashed) for machine, hashed in password_hashes.items()}
    return {SWITCHBOARD: {"exports": [{"service": _CALLS_TO_WORKERS}], "imports": calls}, **own}


def _account_name(machine: str) -> str:
    return f"MACHINE_{subjects.token_of(machine)}"


def _account(machine: str, password_hash: str) -> dict[str, Any]:
    user, token = broker_user("machine", machine), subjects.token_of(machine)
    heard = [orders.order_subject(machine), *subjects.BROADCASTS]
    permissions = {
        # Like any service, its worker beats for a supervisor. Here that leads nowhere.
        "publish": [*subjects.sent_by(machine), topics.BEATS.subject.format(supervisor="*"), _REPLIES],
        "subscribe": [f"{inbox_prefix(user)}.>", *heard, *subjects.answered_by(machine)],
    }
    imports = [
        *(
            _service(f"{subjects.GATE_PREFIX}{token}.{each}", to=each)
            for each in subjects.led_to_gate(machine)
        ),
        _service(subjects.HEARTBEAT_PREFIX + token, to=orders.HEARTBEAT_SUBJECT),
        _service(subjects.PULL_CHUNKS),
        _service(subjects.END_DOWNLOAD),
        _service("roost.access.*", share=True),
        # For `roost doctor` on the machine.
        _service(Examine.subject, share=True),
        *({"stream": {"account": "SERVICES", "subject": each}} for each in heard),
    ]
    return {
        "users": [{"user": user, "password": password_hash, "permissions": permissions}],
        "imports": imports,
        "exports": [{"service": _CALLS_TO_WORKERS}],
    }


def _service(subject: str, **options: object) -> dict[str, Any]:
    return {"service": {"account": "SERVICES", "subject": subject}, **options}
