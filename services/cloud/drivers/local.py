"""VMs that are workers on this host, each with a folder of its own. They outlive the cloud service.

They connect as the pool's other workers here do, since a personal pool takes no tokens.
"""

import fcntl
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

from roost.protocol.addresses import read_address
from roost.protocol.home import Home, write_private
from roost.services.cloud.driver_results import CloudError, Found
from roost.services.cloud.drivers import Driver, Launch, Place, is_vm_of
from roost.services.model.settings import Settings
from roost.services.platform.accounts import DEFAULT_SCRATCH
from roost.services.runtime import launch as services
from roost.services.runtime import leftovers, offer

# These are the host's, and not a machine's.
_INHERITED = ("lease", "disk_reserve", "limits", "scratch", "spare_uids", "trust_users", "shutdown_grace")


class Local(Driver):
    repeats_safely = True
    settle_s = 0

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._children: list[subprocess.Popen[bytes]] = []

    def create(self, launch: Launch) -> str:
        vm = Home(self.place.home.local_vms / launch.vm)
        try:
            if not leftovers.has_begun(vm):
                vm.run.mkdir(0o700, parents=True, exist_ok=True)
                services.use_settings(vm, self._settings(launch))
                self._start(vm)
        except OSError as error:
            raise CloudError("cloud", f"cannot start a worker in {vm.path}: {error.strerror}") from None
        return launch.vm

    def find(self) -> list[Found]:
        self._children = [child for child in self._children if child.poll() is None]
        found = []
        for vm in leftovers.local_vms(self.place.home):
            if not is_vm_of(self.place.cloud, name := vm.path.name):
                continue
            if not leftovers.has_begun(vm):
                shutil.rmtree(vm.path, ignore_errors=True)
                continue
            if vm.service_address_file.read_bytes() != self.place.home.service_address_file.read_bytes():
                # The pool has started anew, on another port. The keeper holds the runs meanwhile.
                leftovers.end_holder(vm.lock_file, signal.SIGKILL)
                self._start(vm)
            reason = f"its worker ended; see {self._log_file}"
            found.append(Found(name, name, "running" if vm.is_running() else "stopped", reason))
        return found

    def destroy(self, provider_id: str) -> None:
        leftovers.destroy(Home(self.place.home.local_vms / provider_id))

    @property
    def _log_file(self) -> Path:
        return self.place.home.logs / f"cloud.{self.place.cloud}.log"

    def _settings(self, launch: Launch) -> Settings:
        pool = self.place.pool
        own: dict[str, Any] = {key: getattr(pool, key) for key in _INHERITED} | {"ports": self._free_ports()}
        own |= launch.worker | {"machine": launch.vm}
        is_shared = bool(read_address(self.place.home.service_address_file).authority)
        if base := own["scratch"] or (is_shared and not own["trust_users"] and DEFAULT_SCRATCH):
            own["scratch"] = Path(base, launch.vm)
        return Settings(**own)

    def _free_ports(self) -> tuple[int, int]:
        """From the far end, since the pool's own workers take their ranges from the near one."""
        others = (each for each in leftovers.local_vms(self.place.home) if leftovers.has_begun(each))
        taken = {services.settings_in_use(each).ports for each in others}
        ranges = [offer.port_range(place) for place in reversed(range(1, offer.PORT_RANGES))]
        return next(itertools.chain((each for each in ranges if each not in taken), ranges))

    def _start(self, vm: Home) -> None:
        write_private(vm.service_address_file, self.place.home.service_address_file.read_bytes())
        # The worker inherits the lock and writes its own pid, so no moment of our death leaves it unknown.
        with vm.lock_file.open("w") as lock, self._log_file.open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            worker = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    'echo $$ >"$0" && exec "$@"',
                    vm.lock_file,
                    *services.command("worker", vm),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={
                    name: value for name, value in os.environ.items() if not name.startswith("ROOST_CLOUDS")
                },
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._children.append(worker)
