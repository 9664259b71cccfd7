"""Reading the broker's word on who sent a request, whatever else the sender put in its headers.

The broker appends its header to the sender's bytes without checking them. If those do not end as they should,
its header runs on from the sender's last line, and nats-py would see only a forged one, or none. Other bytes
make nats-py stop reading the connection. So a user's headers are read here, before nats-py is given them.
"""

from nats.aio.client import Client as Nats

from roost.protocol import calls

INFO_HEADER = "Nats-Request-Info"

_INFO = INFO_HEADER.encode()
_parse_trusted = Nats._process_headers


def of_user(block: bytes) -> dict[str, str]:
    """None at all, so that the call is refused, unless the broker's header stands alone on the last line."""
    *lines, last = block.removesuffix(b"\r\n\r\n").split(b"\r\n")
    if block.count(_INFO) != 1 or not last.startswith(_INFO + b":"):
        return {}
    pairs = (line.decode(errors="replace").partition(":") for line in (*lines, last))
    wanted = (calls.ID_HEADER, calls.PAGE_HEADER, INFO_HEADER)
    return {name: value.strip() for name, _, value in pairs if name in wanted}


async def _parse(connection: Nats, block: bytes | None) -> dict[str, str] | None:
    return of_user(bytes(block)) if block and _INFO in block else await _parse_trusted(connection, block)


# nats-py hands on only what it has parsed.
Nats._process_headers = _parse  # type: ignore[method-assign, assignment]
