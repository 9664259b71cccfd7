"""The private parts of nats-py that Roost leans on. If one changes, mend nats_patches.py, then the pin."""

import inspect
import re
from pathlib import Path

from nats.aio.client import Client as Nats
from nats.aio.transport import TcpTransport

import roost.protocol
from roost.protocol import nats_patches
from roost.services.runtime import answering  # noqa: F401
from tests.pool.test_log import connect


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_what_is_replaced_has_the_same_parameters():
    for name in ("connect_tls", "read", "close"):
        assert parameters(getattr(TcpTransport, name)) == parameters(getattr(nats_patches._Transport, name))
    assert parameters(nats_patches._parse_trusted) == ["self", "headers"]
    assert "_pings_outstanding >" in inspect.getsource(Nats._ping_interval)


async def test_a_connection_goes_through_what_is_replaced(pool):
    async with await connect(pool.home.service_address_file) as connection:
        assert connection._pings_outstanding == 0
        assert connection._transport._bare_io_writer.transport.abort
        inbox, before = (
            await connection.subscribe(connection.new_inbox()),
            nats_patches.received_bytes(connection),
        )
        await connection.publish(
            inbox.subject, bytes(1000), headers={"Other": "x", "Nats-Request-Info": "{}"}
        )
        assert (await inbox.next_msg(30)).headers == {"Nats-Request-Info": "{}"}
        assert nats_patches.received_bytes(connection) > before + 1000


def test_no_other_module_uses_them():
    private = {
        name for each in (Nats, Nats(), TcpTransport()) for name in vars(each) if re.match("_[a-z]", name)
    }
    use = re.compile(rf"(?<!self)\.(?:{'|'.join(private)})\b")
    root = Path(roost.protocol.__file__).parents[1]
    sources = (
        each for folder in ("events", "protocol", "services") for each in (root / folder).rglob("*.py")
    )
    assert [each.name for each in sources if use.search(each.read_text())] == ["nats_patches.py"]
