import subprocess
import sys

PROGRAM = """
import psutil
from roost.services.platform import allocator

allocator.return_large_buffers()
before = psutil.Process().memory_info().rss
for _ in range(3):
    segment = b"x" * 16 * 2**20
    del segment
print((psutil.Process().memory_info().rss - before) // 2**20)
"""


def test_a_large_buffer_that_is_freed_leaves_the_process():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < 8
