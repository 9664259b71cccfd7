"""Any provider, through a program of the administrator's: `start`, `list` and `stop ID`."""

import os
import subprocess
import tempfile
from typing import cast, get_args

from roost.services.cloud.driver_results import CloudError, Found, State
from roost.services.cloud.drivers import CALL_TIMEOUT_S, Driver, Launch, is_vm_of

MAX_OUTPUT_BYTES = 16 * 2**20
MAX_ID_CHARS = 200
ERROR_TAIL_BYTES = 64 * 1024


class Command(Driver):
    repeats_safely = False
    settle_s = 30

    def create(self, launch: Launch) -> str:
        kind = launch.kind
        described = {
            "VM_ID": launch.vm,
            "VM_TYPE": kind.type,
            "VM_IMAGE": kind.image or "",
            "VM_CPUS": kind.cpus,
            "VM_MEMORY_MB": kind.memory,
            "VM_DISK_MB": kind.disk or 0,
            "VM_GPUS": len(kind.gpus) if isinstance(kind.gpus, list) else kind.gpus or 0,
        }
        words = self._run(
            ["start"], launch.script, {key: str(value) for key, value in described.items()}
        ).split()
        if len(words) != 1 or len(words[0]) > MAX_ID_CHARS:
            raise CloudError("doubt", f"`start` must print the VM's id alone, and printed {len(words)} words")
        return words[0]

    def find(self) -> list[Found]:
        found = []
        for line in filter(str.strip, self._run(["list"]).splitlines()):
            vm, provider_id, state, reason = (*line.split(None, 3), "", "", "")[:4]
            if state not in (*get_args(State), "reclaimed") or len(provider_id) > MAX_ID_CHARS:
                raise CloudError("cloud", f"`list` printed a line that is not NAME ID STATE: {line}")
            if is_vm_of(self.place.cloud, vm):
                known = "stopped" if state == "reclaimed" else cast(State, state)
                found.append(Found(vm, provider_id, known, reason or f"it is {state}", state == "reclaimed"))
        return found

    def destroy(self, provider_id: str) -> None:
        self._run(["stop", provider_id])

    def _run(self, arguments: list[str], script: str = "", variables: dict[str, str] | None = None) -> str:
        # The pool's own variables are settings, and may hold other clouds' secrets.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ROOST_")}
        environment |= {"VM_CLOUD": self.place.cloud, "VM_TAG": self.place.tag, **(variables or {})}
        # Files, since whatever it leaves running would keep a pipe open.
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as complaints:
            try:
                status = subprocess.run(
                    [*self.settings.command, *arguments],
                    input=script.encode(),
                    stdout=printed,
                    stderr=complaints,
                    env=environment,
                    timeout=CALL_TIMEOUT_S,
                    start_new_session=True,
                ).returncode
            except subprocess.TimeoutExpired:
                raise CloudError("doubt", f"`{arguments[0]}` took more than {CALL_TIMEOUT_S} s") from None
            except OSError as error:
                raise CloudError(
                    "cloud", f"cannot run {self.settings.command[0]}: {error.strerror}"
                ) from None
            if status:
                start = max(0, os.fstat(complaints.fileno()).st_size - ERROR_TAIL_BYTES)
                lines = os.pread(complaints.fileno(), ERROR_TAIL_BYTES, start).decode(errors="replace")
                said = f"`{arguments[0]}` ended with status {status}: {lines.strip().rpartition(chr(10))[2]}"
                raise CloudError("throttled" if status == os.EX_TEMPFAIL else "cloud", said)
            if os.fstat(printed.fileno()).st_size > MAX_OUTPUT_BYTES:
                raise CloudError("doubt", f"`{arguments[0]}` printed more than {MAX_OUTPUT_BYTES:,} bytes")
            printed.seek(0)
            return printed.read().decode(errors="replace")
