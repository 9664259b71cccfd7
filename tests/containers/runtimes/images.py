"""Images made of a few of this machine's programs, and a registry on loopback that serves them."""

import gzip
import hashlib
import http.server
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
import threading

from tests.pools import script, write

PROGRAMS = ("sh", "bash", "cat", "id", "sleep", "setsid", "tar")
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def copy_libraries(folder, *programs):
    listed = subprocess.check_output(["ldd", *programs], text=True)
    for library in set(re.findall(r"(/\S+) \(0x", listed)):
        (folder / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, folder / library[1:])


def fill(folder, programs=PROGRAMS):
    (folder / "bin").mkdir(parents=True)
    for program in map(shutil.which, programs):
        shutil.copy(program, folder / "bin")
        copy_libraries(folder, program)
    write(folder / "greeting", "from the image\n")
    # As in real images, not all is root's.
    shutil.chown(folder / "greeting", 5, 5)
    script(folder / "bin/greet", "cat /greeting")
    script(folder / ".singularity.d/runscript", 'echo "its own command, with $1"')
    return folder


class Registry(http.server.ThreadingHTTPServer):
    """The part of the OCI distribution API that a pull needs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.place = f"localhost:{self.server_port}"
        self.files = {"/v2/": ("application/json", b"{}")}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, name, folder, **config):
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
            archive.add(folder, ".")
        described = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], **config},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer.getvalue())]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._blob(name, "config.v1+json", json.dumps(described).encode()),
            "layers": [self._blob(name, "layer.v1.tar+gzip", gzip.compress(layer.getvalue(), 1))],
        }
        text = json.dumps(manifest).encode()
        for reference in ("latest", _digest(text)):
            self.files[f"/v2/{name}/manifests/{reference}"] = MANIFEST, text

    def _blob(self, name, kind, content):
        kind = f"application/vnd.oci.image.{kind}"
        self.files[f"/v2/{name}/blobs/{_digest(content)}"] = kind, content
        return {"mediaType": kind, "digest": _digest(content), "size": len(content)}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        unknown = (
            "application/json",
            b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}',
        )
        kind, content = self.server.files.get(self.path, unknown)
        self.send_response(200 if self.path in self.server.files else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Docker-Content-Digest", _digest(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
