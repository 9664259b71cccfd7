"""A Debian 13 guest under qemu, with one emulated cpu and no network card."""

import json
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

from tests.pools import until

REPOSITORY = Path(__file__).parents[2]
BUILT = REPOSITORY / ".venv-guest"
# Emulation makes everything some twenty times as slow.
PATIENCE_S = 1800
# Each look is a command in the guest, and competes with what it waits for.
LOOK_EVERY_S = 5
# DuckDB needs AVX. What is turned off, here and in the kernel, is slow to emulate.
CPU = "max,la57=off,erms=off,smap=off,pku=off,pks=off"
KERNEL_OPTIONS = "mitigations=off norandmaps init_on_alloc=0 clearcpuid=rep_good"


class Guest:
    def __init__(self, folder):
        self.folder, self._qemu, self._line = folder, None, None

    def install(self):
        subprocess.run(["cp", "--sparse=always", BUILT / "disk", self.folder / "disk"], check=True)
        command = ["unshare", "--mount", "tests/guest/install.sh", self.folder / "disk"]
        subprocess.run(command, cwd=REPOSITORY, check=True)

    def boot(self):
        """Its clock counts instructions, so however busy this machine is, nothing in it times out."""
        options = f"""
            -nodefaults -display none -no-reboot -nic none -accel tcg -cpu {CPU} -smp 1 -m 3072
            -icount shift=0
            -kernel {shlex.quote(str(BUILT / "kernel"))}
            -append 'root=/dev/nvme0n1 rw console=ttyS0 quiet systemd.show_status=auto {KERNEL_OPTIONS}'
            -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=disk
            -chardev file,id=console,path=console,append=on -serial chardev:console
            -device virtio-serial -chardev socket,id=agent,path=agent,server=on,wait=off
            -device virtserialport,chardev=agent,name=agent
        """
        self._qemu = subprocess.Popen(["qemu-system-x86_64", *shlex.split(options)], cwd=self.folder)
        until(self.connect)
        self.run("systemctl is-system-running --wait || systemctl --failed")

    def connect(self):
        line = socket.socket(socket.AF_UNIX)
        if line.connect_ex(str(self.folder / "agent")):
            line.close()
            return False
        line.settimeout(PATIENCE_S)
        self._line, self._answers = line, line.makefile("rb")
        return True

    def attempt(self, command):
        """Its exit status, and all that it printed."""
        serial = os.urandom(4).hex()
        self._line.sendall(json.dumps([serial, command]).encode() + b"\n")
        # An answer to a command that was given up on may come first.
        while (answer := json.loads(self._answers.readline()))[0] != serial:
            pass
        return answer[1], answer[2].strip()

    def run(self, command):
        status, printed = self.attempt(command)
        assert status == 0, f"{command}\n{printed}"
        return printed

    def until(self, command):
        """Wait until it succeeds, and return what it printed."""
        deadline = time.monotonic() + PATIENCE_S
        while (answer := self.attempt(command))[0]:
            assert time.monotonic() < deadline, f"{command}\n{answer[1]}"
            time.sleep(LOOK_EVERY_S)
        return answer[1]

    def write(self, path, text, mode=0o644):
        self.run(f"printf %s {shlex.quote(text)} | install -D -m {mode:o} /dev/stdin {path}")

    def reboot(self):
        """In good order. qemu ends at the reset, and is started anew."""
        self.run("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        assert self._qemu.wait(PATIENCE_S) == 0
        self.cut_power()
        self.boot()

    def cut_power(self):
        if self._line:
            self._answers.close()
            self._line.close()
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
