"""The keeper's socket for sessions. It is apart from the worker's line, so that no lease waits behind data.

A connection carries one request, as a line of JSON, and its answer: a byte for the outcome, then the rest.
A request that has no answer yet waits until it has, or until the worker closes the connection.
"""

import contextlib
import json
import os
import selectors
import socket
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

SOCKET_NAME = "sessions.socket"
DONE, NOT_NOW, REFUSED = b"+", b"?", b"-"

Request = dict[str, Any]


class Server:
    def __init__(self, selector: selectors.BaseSelector, answer: Callable[[Request], bytes | None]) -> None:
        self._selector, self._answer = selector, answer
        self._waiting: dict[socket.socket, Request] = {}
        with contextlib.suppress(FileNotFoundError):
            os.unlink(SOCKET_NAME)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(SOCKET_NAME)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def answer_waiting(self) -> None:
        for connection, request in list(self._waiting.items()):
            if (answer := self._outcome(request)) is not None:
                del self._waiting[connection]
                send = partial(self._send, connection, bytearray(answer))
                self._selector.modify(connection, selectors.EVENT_WRITE, send)
                send()

    def _outcome(self, request: Request) -> bytes | None:
        try:
            return None if (answer := self._answer(request)) is None else DONE + answer
        except Exception as error:
            # Whatever it is, it fails this request. Were the keeper to die of it, every run would be lost.
            if not isinstance(error, LookupError | ValueError | OSError):
                traceback.print_exc()
            return (NOT_NOW if isinstance(error, LookupError) else REFUSED) + str(error).encode()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, _ = self._listener.accept()
            connection.setblocking(False)
            receive = partial(self._receive, connection, bytearray())
            self._selector.register(connection, selectors.EVENT_READ, receive)

    def _receive(self, connection: socket.socket, received: bytearray) -> None:
        try:
            data = connection.recv(1 << 20)
        except ConnectionError:
            data = b""
        received += data
        if not data:
            self._close(connection)
        elif data.endswith(b"\n"):
            self._waiting[connection] = json.loads(received)

    def _send(self, connection: socket.socket, unsent: bytearray) -> None:
        try:
            del unsent[: connection.send(unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            unsent.clear()
        if not unsent:
            self._close(connection)

    def _close(self, connection: socket.socket) -> None:
        self._waiting.pop(connection, None)
        self._selector.unregister(connection)
        connection.close()
