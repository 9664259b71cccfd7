"""Counting another user's memory as root does in a container, where it lacks CAP_SYS_PTRACE."""

import os
import subprocess
import sys

import pytest

from roost.services.platform import switch_user

HELD_MB = 64
# Newer kernels take either of the others in its place.
LACKING = "-sys_ptrace,-sys_admin,-perfmon"
# Two processes share the pages. With an argument of 0, they let nobody read their page tables.
HOLDER = f"""
import ctypes, os, sys
held = b"x" * {HELD_MB} * 2**20
os.setresgid(1, 1, 1)
os.setresuid(1, 1, 1)
ctypes.CDLL(None).prctl({switch_user._PR_SET_DUMPABLE}, int(sys.argv[1]), 0, 0, 0)
if child := os.fork():
    print(os.getpid(), child, flush=True)
os.read(0, 1)
"""
COUNTER = """
import sys
from roost.services.platform import usage
print(usage.memory_counted_once_kb([int(pid) for pid in sys.argv[1:]]) // 1024)
"""


@pytest.mark.parametrize(("is_readable", "times"), [(1, 1), (0, 2)])
def test_shared_pages_count_once_and_hidden_ones_for_each_process(is_readable, times):
    assert os.geteuid() == 0, "these tests need root"
    command = [sys.executable, "-S", "-c", HOLDER, str(is_readable)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        pids = holder.stdout.readline().split()
        counter = ["setpriv", f"--bounding-set={LACKING}", sys.executable, "-c", COUNTER, *pids]
        counted_mb = int(subprocess.check_output(counter))
    assert times * HELD_MB <= counted_mb < times * HELD_MB + 32
