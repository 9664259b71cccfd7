"""Who may ask, and what a browser may do with the answer.

The token opens everything. It comes in the address that `roost web` prints, and from then on in a header,
out of the page's own storage. It is never a cookie, since a browser sends a cookie to every port of a host,
and so to any other user's server on loopback. The cookie that is set opens only the files and an empty page,
which is enough for a reload or a shared link to find the token.
"""

import base64
import hashlib
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# On any port, so that an SSH tunnel works.
LOOPBACK_NAMES = ["127.0.0.1", "localhost", "[::1]"]

# Plotly adds an empty style element, and fills it by calls. Its sheet for maps is refused, and not missed.
_EMPTY_STYLE = f"'sha256-{base64.b64encode(hashlib.sha256().digest()).decode()}'"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_REFUSAL = """\
This dashboard needs its token. Open the address that `roost web` printed.

If someone sent you this link, open it with your own rights: roost web 'LINK'
"""


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        self._shell_key = secrets.token_urlsafe(16)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        cookie = f"roost-{request.url.port}"
        given = request.query_params.get("token") or request.headers.get("Authorization")
        has_token = given is not None and _same(given.removeprefix("Bearer "), self._token)
        may_see_shell = given is None and _same(request.cookies.get(cookie, ""), self._shell_key)
        request.state.has_token = has_token

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if "ETag" in headers else "no-store"
                if has_token:
                    headers["Set-Cookie"] = f"{cookie}={self._shell_key}; Path=/; HttpOnly; SameSite=Lax"
            await send(message)

        refusal = PlainTextResponse(_REFUSAL, 401, {"WWW-Authenticate": "Bearer"})
        await (self._app if has_token or may_see_shell else refusal)(scope, receive, send_guarded)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
