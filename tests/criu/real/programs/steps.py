#!/usr/bin/python3
"""Each step waits for its gate. Its file is buffered, and it has a thread and a deleted file."""

import hashlib
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

with open(f"{sys.argv[1]}/starts", "a") as starts:
    starts.write("started\n")
pid, numbers, clock = os.getpid(), random.Random(1), time.monotonic()
with open("kept.txt", "w") as kept, tempfile.TemporaryFile() as passing, ThreadPoolExecutor(1) as thread:
    for step in map(str.strip, sys.stdin):
        while not os.path.exists(f"{sys.argv[1]}/gate.{step}"):
            time.sleep(0.05)
        total = thread.submit(lambda: sum(numbers.random() for _ in range(1_000_000))).result()
        assert os.getpid() == pid and time.monotonic() > clock
        clock = time.monotonic()
        print(f"step {step}: {total}", flush=True)
        print(f"note {step}", file=sys.stderr)
        print(total, file=kept)
        passing.write(numbers.randbytes(100_000))
    passing.seek(0)
    print(hashlib.sha256(passing.read()).hexdigest())
