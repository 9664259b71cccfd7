"""How glibc's allocator treats large buffers."""

import ctypes

_M_MMAP_THRESHOLD = -3
LARGE_BYTES = 2**20


def return_large_buffers() -> None:
    """Have each go back to the kernel when it is freed. Otherwise every thread keeps the room of its last."""
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, LARGE_BYTES)
