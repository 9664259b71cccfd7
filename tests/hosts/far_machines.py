"""A joined machine that cannot see the users' folders, at the far end of a link that can be slowed or cut."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from urllib.parse import urlsplit

from roost.protocol.addresses import make_token, read_token
from tests.hosts.shared_pools import ROOST
from tests.pools import until

HIDE = 'mount -t tmpfs -o ro none "$0" && exec "$@"'


class Proxy:
    """All its connections share `bytes_per_s`, in each direction."""

    def __init__(self, url):
        self._target = urlsplit(url).hostname, urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._turns = [], {"up": threading.Lock(), "down": threading.Lock()}
        self.url = f"{urlsplit(url).scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.bytes_per_s, self.carried, self.connections = None, {"up": 0, "down": 0}, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(self._target) as far:
            self.connections += 1
            self._sockets += [near, far]
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(far, near, "down"), daemon=True)
            back.start()
            self._pump(near, far, "up")
            back.join()

    def _pump(self, source, target, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(8192 if self.bytes_per_s else 2**18):
                with self._turns[direction]:
                    self.carried[direction] += len(data)
                    time.sleep(len(data) / (self.bytes_per_s or float("inf")))
                target.sendall(data)
        for each in (source, target):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def far_machine(head, home, hidden, name="far", **variables):
    """`hidden` is an empty, read-only folder to the worker and its jobs. Gives the link."""
    invitation = read_token("worker", head.client.credentials.join_token())
    proxy = Proxy(invitation["url"])
    token = make_token("worker", invitation | {"url": proxy.url})
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", HIDE, hidden]
    variables = {"ROOST_HOME": str(home), "ROOST_TRUST_USERS": str(head.settings["trust_users"]), **variables}
    command = [*unshare, ROOST, "worker", "--join", token, "--name", name, "--cpus", "8", "--memory", "8GB"]
    with open(f"{home}.log", "w") as said:
        head.workers.append(subprocess.Popen(command, env=os.environ | variables, stdout=said, stderr=said))
    try:
        until(lambda: head.is_present(name))
        yield proxy
    finally:
        proxy.bytes_per_s = None
        head.stop_workers()
        proxy.close()
