"""A small web server, which says who it is. Roost gives it its port."""

import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GREETING = os.environ.get("GREETING", "hello")
WHO = "version {ROOST_APP_VERSION}, instance {ROOST_APP_INSTANCE}".format_map(os.environ)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = f"{GREETING} from {WHO}\n".encode()
        # With no greeting it runs, but is of no use: a version that never turns healthy.
        self.send_response(200 if GREETING else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        if self.path != "/health":
            super().log_message(*arguments)


with ThreadingHTTPServer((os.environ.get("LISTEN", ""), int(sys.argv[1])), Handler) as server:
    # Finish the requests that are under way, then go.
    server.daemon_threads = False
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
    server.serve_forever()
