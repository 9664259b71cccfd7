"""Signals a process once EC2 says that it is about to take this spot instance back.

Its text goes into the user data of spot instances, and is run there by the image's own python3, so it imports
nothing of Roost's. The arguments are the URL of the instance's metadata service, and the pid.
"""

import http.client
import os
import signal
import sys
import time
from urllib.parse import urlsplit

POLL_S = 2


def has_notice(host: str) -> bool:
    # Unlike urllib, this takes no proxy from the environment.
    connection = http.client.HTTPConnection(host, timeout=5)
    try:
        connection.request("PUT", "/latest/api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        headers = {"X-aws-ec2-metadata-token": connection.getresponse().read()}
        connection.request("GET", "/latest/meta-data/spot/instance-action", headers=headers)
        return connection.getresponse().status == 200
    except (OSError, ValueError, http.client.HTTPException):
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    while not has_notice(urlsplit(sys.argv[1]).netloc):
        time.sleep(POLL_S)
    os.kill(int(sys.argv[2]), signal.SIGUSR1)
