"""Serving the dashboard on loopback."""

import errno
import secrets
import socket
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import uvicorn

from roost.client.views import AsyncViews
from roost.events.errors import RoostError
from roost.web.app import make_app

HOST = "127.0.0.1"
# The same for everyone, so that a shared link usually opens as it is.
USUAL_PORT = 7667
# The SQL box's query is part of the address, and no browser sends a longer one.
MAX_REQUEST_BYTES = 4 * 1024 * 1024


class Dashboard:
    """It listens from the moment that it is made, so its address can be given out before it runs."""

    def __init__(self, views: AsyncViews, port: int | None = None) -> None:
        self._socket = _listen(port)
        self._token = secrets.token_urlsafe(24)
        self._server = uvicorn.Server(
            uvicorn.Config(
                make_app(views, self._token),
                http="h11",
                h11_max_incomplete_event_size=MAX_REQUEST_BYTES,
                ws="none",
                lifespan="on",
                # Its lines would hold the token.
                access_log=False,
                log_level="error",
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=1,
            )
        )

    def url(self, link: str = "/") -> str:
        """The address, with the token, of the view that a link from any dashboard shows."""
        try:
            parts = urlsplit(link)
        except ValueError as error:
            raise RoostError(f"{link!r} is not a link: {error}") from None
        query = urlencode(dict(parse_qsl(parts.query)) | {"token": self._token})
        path = quote(parts.path.lstrip("/"), safe="/%")
        return f"http://{HOST}:{self._socket.getsockname()[1]}/{path}?{query}"

    def run(self) -> None:
        """Serve until a signal or `stop`."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        if port is None:
            return _listen(0)
        raise RoostError(f"port {port} is in use; give another, or leave out --port") from None
