"""Requests in place, on blocking sockets. It is the little of NATS's protocol that request and reply needs.

nats-py and asyncio take several times as long to load as the rest of a command takes to run.
"""

import _socket
import json
import os
import select
import time
from collections.abc import Callable

from roost.protocol import calls, waiting
from roost.protocol.addresses import BROKER_NAME, Address, inbox_prefix
from roost.protocol.transport import (
    HEAD_START_S,
    STAY_S,
    NoServiceError,
    Reply,
    despite_reloads,
    why_unreached,
)

# For each step of making a connection, as in nats-py.
CONNECT_PATIENCE_S = 2.0
CHUNK_BYTES = 256 * 1024
MAX_LINE_BYTES = 1024 * 1024
_PROTOCOL = {"verbose": False, "headers": True, "no_responders": True}
_STATUS = f"\r\n{calls.STATUS_HEADER}:".encode()


class Link:
    """One connection, with one request on it at a time. `_socket` is `socket` without its slow enums."""

    _stream: _socket.socket | None = None

    def __init__(self, address: Address, url: str, patience_s: float) -> None:
        self.has_tls = bool(address.authority)
        self._inbox = f"{inbox_prefix(address.user)}.{os.urandom(12).hex()}"
        self._received = bytearray()
        self._silence_s = patience_s
        try:
            self._connect(url)
            self._greet(address)
        except BaseException:
            self.close()
            raise
        self.made_at = time.monotonic()

    def request(self, subject: str, body: bytes, headers: dict[str, str], silence_s: float) -> Reply:
        """After any failure but `NoServiceError` the link is of no use, as a late reply may come on it."""
        self._silence_s = silence_s
        block = "".join(["NATS/1.0\r\n", *(f"{name}: {text}\r\n" for name, text in headers.items()), "\r\n"])
        size = len(block.encode())
        self._send(f"HPUB {subject} {self._inbox} {size} {size + len(body)}\r\n{block}".encode(), body)
        deadline = time.monotonic() + silence_s
        while not (line := self._line()).startswith(b"HMSG "):
            self._silence_s = deadline - time.monotonic()
        # On a slow link, a page has as long as it needs while it keeps coming.
        self._silence_s = silence_s
        head_size, size = map(int, line.split()[-2:])
        message = self._take(size)
        if message.startswith(b"NATS/1.0 503"):
            raise NoServiceError("no service answers")
        status = message[:head_size].partition(_STATUS)[2].partition(b"\r\n")[0]
        return status.strip().decode(), message[head_size:]

    def is_open(self) -> bool:
        """Nobody reads an idle link, so the broker may have ended it for not answering its pings."""
        assert self._stream
        poll = select.poll()
        poll.register(self._stream, select.POLLRDHUP)
        return not poll.poll(0)

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    __del__ = close

    def _connect(self, url: str) -> None:
        host, _, port = url.rpartition("/")[2].rpartition(":")
        if self.has_tls:
            import socket

            self._stream = socket.create_connection(
                (host.strip("[]"), int(port)), waiting.at_most(self._silence_s)
            )
        else:
            # A pool without TLS listens on 127.0.0.1 alone.
            self._stream = _socket.socket()
            self._ready().connect((host, int(port)))
        self._stream.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)

    def _greet(self, address: Address) -> None:
        if not self._line().startswith(b"INFO "):
            raise OSError("it is not a broker")
        if self.has_tls:
            # Nothing that came in the clear may pass for the broker's.
            self._received.clear()
            context = address.tls_context()
            self._stream = context.wrap_socket(self._ready(), server_hostname=BROKER_NAME)  # type: ignore[arg-type]
        options = {"user": address.user, "pass": address.password, **_PROTOCOL}
        self._send(f"CONNECT {json.dumps(options)}\r\nSUB {self._inbox} 1\r\nPING".encode())
        while (line := self._line()) != b"PONG":
            if line.startswith(b"-ERR"):
                raise OSError(line.removeprefix(b"-ERR").strip(b" '").decode(errors="replace"))

    def _send(self, *pieces: bytes) -> None:
        unsent = memoryview(b"".join([*pieces, b"\r\n"]))
        while unsent:
            unsent = unsent[self._ready().send(unsent[:CHUNK_BYTES]) :]

    def _line(self) -> bytes:
        while (size := self._received.find(b"\r\n")) < 0:
            if len(self._received) > MAX_LINE_BYTES:
                raise OSError("it is not a broker")
            self._receive()
        if (line := self._take(size)) == b"PING":
            self._send(b"PONG")
        return line

    def _take(self, size: int) -> bytes:
        """So many bytes. The line break after them is dropped."""
        while len(self._received) < size + 2:
            self._receive()
        taken = bytes(self._received[:size])
        del self._received[: size + 2]
        return taken

    def _receive(self) -> None:
        if not (data := self._ready().recv(CHUNK_BYTES)):
            raise ConnectionResetError("the broker closed the connection")
        self._received += data

    def _ready(self) -> _socket.socket:
        assert self._stream
        if (seconds := waiting.at_most(self._silence_s)) <= 0:
            raise TimeoutError("timed out")
        self._stream.settimeout(seconds)
        return self._stream


class SocketTransport:
    """Each request has a link to itself, so threads neither wait for nor disturb each other."""

    def __init__(self) -> None:
        self._idle: list[tuple[int, Link]] = []
        self._first_broker = 0

    async def link(self, locate: Callable[[], Address]) -> tuple[int, Link]:
        """With the number of its broker."""
        while idle := self._take_idle():
            if idle[1].is_open():
                return idle
            idle[1].close()
        address = locate()
        return await despite_reloads(lambda: self._try_each_broker(address))

    async def _try_each_broker(self, address: Address) -> tuple[int, Link]:
        urls = [address.url, *address.other_urls]
        untried = [(self._first_broker + step) % len(urls) for step in range(len(urls))]
        faults: dict[int, OSError] = {}
        # A broker that hangs must not keep the others waiting, and one that is slow gets a second turn.
        for patience_s in [HEAD_START_S] * (len(urls) > 1) + [CONNECT_PATIENCE_S]:
            for number in untried:
                try:
                    link = Link(address, urls[number], patience_s)
                except OSError as error:
                    faults[number] = error
                else:
                    self._first_broker = number
                    return number, link
            untried = [number for number in untried if isinstance(faults[number], TimeoutError)]
        # If the caller's time has run out, that is the cause.
        waiting.at_most(0)
        raise why_unreached(address, list(faults.values()))

    async def request(
        self, used: tuple[int, Link], subject: str, body: bytes, headers: dict[str, str], silence_s: float
    ) -> Reply:
        broker, link = used
        is_kept = False
        try:
            reply = link.request(subject, body, headers, silence_s)
            is_kept = True
            return reply
        except OSError as error:
            waiting.at_most(0)
            is_new = time.monotonic() - link.made_at < STAY_S
            is_kept = isinstance(error, NoServiceError) and (is_new or not link.has_tls)
            if not is_kept:
                # A broker that hangs, or is cut off from the others, keeps its connections open.
                self._first_broker = broker + 1
                await self.close()
            raise
        finally:
            if is_kept:
                self._idle.append(used)
            else:
                link.close()

    async def close(self) -> None:
        while idle := self._take_idle():
            idle[1].close()

    def _take_idle(self) -> tuple[int, Link] | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
