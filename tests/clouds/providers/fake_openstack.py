"""What the driver meets of Keystone v3, Nova 2.1 and Glance v2, on loopback, after their API references."""

import base64
import re
import threading
import uuid
from collections import Counter, defaultdict
from urllib.parse import urlencode

from flask import Flask, request
from werkzeug.serving import make_server

PASSWORD = "a-dummy-password"
# Nova's `max_limit`.
PAGE_SIZE = 2
FLAVOR = {"id": "2", "name": "m1.small", "vcpus": 2, "ram": 2048, "disk": 20, "extra_specs": {}}
IMAGES = [
    {"id": "70a599e0-0000-4000-8000-000000000001", "name": "worker", "status": "active"},
    {"id": "70a599e0-0000-4000-8000-000000000002", "name": "other", "status": "queued"},
]
_MAPPING_KEYS = {
    "boot_index",
    "source_type",
    "destination_type",
    "uuid",
    "device_name",
    "device_type",
    "disk_bus",
}
_MAPPING_KEYS |= {"guest_format", "volume_size", "volume_type", "delete_on_termination"}
_FAULTS = {400: "badRequest", 401: "error", 403: "forbidden", 404: "itemNotFound", 429: "overLimit"}


def fault(status, message):
    return {_FAULTS.get(status, "computeFault"): {"code": status, "message": message}}, status


class FakeOpenStack:
    def __init__(self, guests):
        self._guests, self.servers, self.tokens = guests, {}, set()
        # For each view's name, the status and message of its next answers.
        self.refusals, self.calls, self.requests = defaultdict(list), Counter(), []
        self.max_instances, self.after_creating = 10, lambda server: None
        self.flavor, self.image_list, self.microversion = FLAVOR, IMAGES, "2.90"
        app = Flask(__name__)
        app.before_request(self._admit)
        for method, path, view in [
            ("GET", "/identity/v3", self.identity_version),
            ("POST", "/identity/v3/auth/tokens", self.log_in),
            ("GET", "/compute/v2.1", self.compute_version),
            ("GET", "/compute/v2.1/flavors/detail", self.flavors),
            ("GET", "/compute/v2.1/servers/detail", self.list_servers),
            ("POST", "/compute/v2.1/servers", self.create),
            ("DELETE", "/compute/v2.1/servers/<name>", self.delete),
            ("POST", "/compute/v2.1/servers/<name>/action", self.console),
            ("GET", "/image", self.image_versions),
            ("GET", "/image/v2/images", self.images),
        ]:
            app.add_url_rule(path, view_func=view, methods=[method], strict_slashes=False)
        app.register_error_handler(404, lambda _: fault(404, "The resource could not be found."))
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.port}"
        auth = {"auth_url": f"{self.url}/identity/v3", "username": "u", "password": PASSWORD}
        auth |= {"project_name": "p", "user_domain_name": "Default", "project_domain_name": "Default"}
        self.settings = {"driver": "openstack", "auth": auth, "type": "m1.small", "image": "worker"}

    def stop(self):
        self._server.shutdown()

    def add(self, name, metadata):
        server = {"id": str(uuid.uuid4()), "name": name, "metadata": metadata, "status": "BUILD"}
        return self.servers.setdefault(server["id"], server | {"OS-EXT-STS:task_state": None})

    def _admit(self):
        self.calls[request.endpoint] += 1
        is_open = request.endpoint in ("identity_version", "log_in", "compute_version", "image_versions")
        if not is_open and request.headers.get("X-Auth-Token") not in self.tokens:
            return fault(401, "The request you have made requires authentication.")
        return fault(*self.refusals[request.endpoint].pop(0)) if self.refusals[request.endpoint] else None

    def _version(self, name, path, **more):
        return {"id": name, "status": "CURRENT", "links": [{"rel": "self", "href": self.url + path}], **more}

    def identity_version(self):
        return {"version": self._version("v3.14", "/identity/v3/")}

    def compute_version(self):
        return {
            "version": self._version("v2.1", "/compute/v2.1/", min_version="2.1", version=self.microversion)
        }

    def image_versions(self):
        return {"versions": [self._version("v2.16", "/image/v2/")]}, 300

    def log_in(self):
        identity = request.json["auth"]["identity"]
        by_password = identity.get("password", {}).get("user", {}).get("password")
        if PASSWORD not in (by_password, identity.get("application_credential", {}).get("secret")):
            return fault(401, "The request you have made requires authentication.")
        self.tokens.add(token := uuid.uuid4().hex)
        catalog = [
            {"type": kind, "endpoints": [{"interface": "public", "region_id": "one", "url": self.url + path}]}
            for kind, path in (("compute", "/compute/v2.1"), ("image", "/image"))
        ]
        named = {"id": "1", "name": "n", "domain": {"id": "default", "name": "Default"}}
        body = {
            "expires_at": "2999-01-01T00:00:00.000000Z",
            "catalog": catalog,
            "user": named,
            "project": named,
        }
        return {"token": body | {"methods": identity["methods"]}}, 201, {"X-Subject-Token": token}

    def flavors(self):
        return {"flavors": [self.flavor]}

    def images(self):
        return {
            "images": [each for each in self.image_list if request.args.get("name") in (None, each["name"])]
        }

    def list_servers(self):
        found = [
            each
            for each in list(self.servers.values())
            if re.search(request.args.get("name", ""), each["name"])
        ]
        found = [
            each
            for each in sorted(found, key=lambda e: e["id"])
            if each["id"] > request.args.get("marker", "")
        ]
        body = {"servers": found[:PAGE_SIZE]}
        if len(found) >= PAGE_SIZE:
            query = urlencode(request.args.to_dict() | {"marker": found[PAGE_SIZE - 1]["id"]})
            body["servers_links"] = [{"rel": "next", "href": f"{request.base_url}?{query}"}]
        return body

    def create(self):
        self.requests.append(asked := request.json["server"])
        minor = int(request.headers.get("OpenStack-API-Version", "compute 2.1").rpartition(".")[2])
        has_networks = "networks" in asked if minor >= 37 else asked.get("networks") != "auto"
        volumes = asked.get("block_device_mapping_v2", [])
        if not {"name", "flavorRef"} <= asked.keys() or not has_networks or None in asked.values():
            return fault(400, "Invalid input for field/attribute server.")
        if any(each.keys() - _MAPPING_KEYS or None in each.values() for each in volumes):
            return fault(400, "Invalid input for field/attribute block_device_mapping_v2.")
        if not asked.get("imageRef") and not volumes:
            return fault(400, "Missing imageRef attribute")
        if self.flavor["disk"] == 0 and not any(each.get("boot_index") == 0 for each in volumes):
            return fault(403, "Only volume-backed servers are allowed for flavors with zero disk.")
        if len(self.servers) >= self.max_instances:
            used = f"already used {len(self.servers)} of {self.max_instances} instances"
            return fault(403, f"Quota exceeded for instances: Requested 1, but {used}")
        server = self.add(asked["name"], asked["metadata"])
        server["status"] = "ACTIVE"
        answer = self.after_creating(server)
        if server["status"] == "ACTIVE":
            script = base64.b64decode(asked["user_data"]).decode()
            self._guests.boot(server["id"], script, lambda: server.update(status="SHUTOFF"))
        return answer or ({"server": {"id": server["id"], "adminPass": "unused", "links": []}}, 202)

    def console(self, name):
        assert "os-getConsoleOutput" in request.json
        return {"output": self._guests.console(name)} if name in self.servers else fault(404, "No instance.")

    def delete(self, name):
        self._guests.destroy(name)
        return (
            ("", 204) if self.servers.pop(name, None) else fault(404, f"Instance {name} could not be found.")
        )
