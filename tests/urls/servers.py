"""A web server on loopback that takes uploads, and a transfer plug-in for a folder."""
# ruff: noqa: E501

import base64
import contextlib
import http.server
import threading

from tests.pools import script

PASSWORD = "pa55-w0rd"

# Its URLs are store://NAME, in the folder $STORE. It speaks both forms of the protocol.
PLUGIN = r"""
if [ "$1" = -classad ]; then
  printf 'MultipleFileSupport = %s\nPluginType = "FileTransfer"\nSupportedMethods = "%s"\n' {many} {scheme}; exit
fi
place() {{ case $1 in *://*) echo "$STORE/${{1#*://}}";; *) echo "$1";; esac; }}
copy() {{ mkdir -p "$(dirname "$(place "$2")")" && cp "$(place "$1")" "$(place "$2")"; }}
env >"$STORE/variables"
[ "$1" = -infile ] || {{ copy "$1" "$2"; exit; }}
while IFS='"' read -r _ path _ url _; do
  [ "$url" = store://silent ] && exit 0
  if [ "$5" = -upload ]; then copy "$path" "$url"; else copy "$url" "$path"; fi 2>/dev/null ||
    {{ echo "[TransferSuccess = false; TransferUrl = \"$url\"; TransferError = \"no $url for $BEARER_TOKEN\"]" >>"$4"; exit 3; }}
  echo "[TransferSuccess = true; TransferUrl = \"$url\"]" >>"$4"
done <"$2"
"""


def plugins(folder):
    kinds = {"store": "true", "single": "false"}
    return [str(script(folder / name, PLUGIN.format(scheme=name, many=many))) for name, many in kinds.items()]


class Handler(http.server.BaseHTTPRequestHandler):
    """It wants ada's password, or the signature in the query. A path with `flaky` in it fails once."""

    def do_GET(self):
        if path := self._admitted():
            self._answer(200 if path in self.server.files else 404, self.server.files.get(path, b""))

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if path := self._admitted():
            self.server.files[path] = data
            self._answer(201)

    def _admitted(self):
        path, _, query = self.path.partition("?")
        login = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != login and query != f"sig={PASSWORD}":
            return self._answer(403, reason=f"bad signature {query}")
        if "flaky" in path and path not in self.server.failed:
            self.server.failed.add(path)
            return self._answer(503)
        return path

    def _answer(self, code, data=b"", reason=None):
        self.send_response(code, reason)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.failed, server.place = {}, set(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
