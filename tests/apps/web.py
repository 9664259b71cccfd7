"""The example's web app, for tests on real pools."""

import http.client
import json
import random
import sys
from pathlib import Path

from tests.pools import PATIENCE_S, write

EXAMPLE = Path(__file__).parents[2] / "examples/apps"
PATIENCE = {"timeout_s": 2 * PATIENCE_S}


def port_ranges(count):
    """Apart from the usual ones and from the kernel's, since other pools may be running on this host."""
    firsts = random.SystemRandom().sample(range(26_000, 32_000, 20), count)
    return [[first, first + 19] for first in firsts]


def describe(greeting="hello", update=""):
    return write(
        "web.toml",
        f"""
        name = "web"
        command = {json.dumps([sys.executable, "-S", "serve.py", "$PORT_HTTP"])}
        files = [{json.dumps(str(EXAMPLE / "serve.py"))}]
        instances = 3
        ports = {{ http = "any" }}
        environment = {{ GREETING = "{greeting}", LISTEN = "127.0.0.1" }}
        health = {{ http = "/health", interval = 0.5, timeout = 60, grace = {120 if greeting else 2} }}
        [update]
        healthy_for = 0.2
        stop_delay = 0.3
        {update}
        """,
    )


def get(endpoint):
    """What it says, or None if it does not answer well."""
    connection = http.client.HTTPConnection(endpoint.host, endpoint.port, timeout=PATIENCE_S)
    try:
        connection.request("GET", "/")
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()
