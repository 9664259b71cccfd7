"""Runs in the guest. It takes shell commands from a serial port, and answers, in lines of JSON."""

import json
import subprocess
import tempfile
import time

with open("/dev/vport0p1", "r+b", buffering=0) as port:
    while True:
        if not (line := port.readline()):
            time.sleep(1)  # Nobody is connected.
            continue
        serial, command = json.loads(line)
        # A file, since what the command leaves running would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            done = subprocess.run(
                ["bash", "-ec", command], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            output.seek(0)
            answer = (
                json.dumps([serial, done.returncode, output.read().decode(errors="replace")]).encode() + b"\n"
            )
        while answer:
            answer = answer[port.write(answer) :]
