#!/usr/bin/env python3
"""Find the number below LIMIT whose Collatz sequence is longest, with a checkpoint after each slice.

A self-checkpointing job saves its state and exits with the submit file's `checkpoint_exit_code`. It is then
started again: at once, or after an eviction on whatever machine is free.
"""

import json
import os
import sys
import time
from pathlib import Path

CHECKPOINT = Path("state.json")
CHECKPOINT_EXIT_CODE = 85
SLICES = 4
# Each slice is stretched to this long, so that there is something to watch on a machine of any speed.
SLICE_S = 1.5


def mark(phase: str) -> None:
    """Tell Roost that `work` or a `checkpoint` begins, so that start-up and saving do not count as work."""
    if descriptor := os.environ.get("ROOST_MARK_FD"):
        os.write(int(descriptor), f"{phase}\n".encode())


def steps(number: int) -> int:
    count = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        count += 1
    return count


def main(limit: int) -> int:
    done, best = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 1)
    mark("work")
    deadline = time.monotonic() + SLICE_S
    best = max([best, *range(1 + done, limit, SLICES)], key=steps)
    time.sleep(max(0, deadline - time.monotonic()))
    done += 1
    print(f"slice {done} of {SLICES}: best so far is {best}", flush=True)
    if done == SLICES:
        Path(f"below-{limit}.txt").write_text(f"below {limit}: {best} takes {steps(best)} steps\n")
        return 0
    mark("checkpoint")
    CHECKPOINT.write_text(json.dumps([done, best]))
    return CHECKPOINT_EXIT_CODE


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
