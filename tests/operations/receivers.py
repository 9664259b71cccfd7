"""Where alerts go in tests."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def webhook(path="/hook"):
    """A URL on loopback, and the list of what is posted to it."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{path}", posted
        finally:
            server.shutdown()


def has_recovered(alerts, kind, name):
    """With nothing told twice. On a loaded machine it may really have gone missing more than once."""
    told = states(alerts, kind, name)
    return told and told == ["alert", "recovered"] * (len(told) // 2)


def states(alerts, kind, name):
    return [each["state"] for each in alerts if (each["kind"], each["name"]) == (kind, name)]
