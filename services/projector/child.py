"""The process that runs users' SQL and looks at the past, so that neither can stall or kill the projector.

It reads pickled tasks from its parent, and answers each with a line of JSON: null, or why it failed.
"""

import json
import os
import pickle
import queue
import sys
import threading
from pathlib import Path

from roost.events.errors import RoostError
from roost.formats.errors import FormatError
from roost.projections.sandbox import Sandbox, Task

NICENESS = 5


def main(root: str, spill_folder: str, memory_mb: str) -> None:
    os.nice(NICENESS)
    # From here no file under `root` has a name without a slash, and users' SQL may name no other.
    os.chdir("/")
    # Standard output is kept for answers, whatever a library prints.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(tasks,), daemon=True).start()
    sandbox = Sandbox(Path(root), Path(spill_folder), int(memory_mb))
    while True:
        try:
            sandbox.run(tasks.get())
            failure = None
        except (RoostError, FormatError) as error:
            failure = str(error)
        print(json.dumps(failure), file=answers, flush=True)


def _receive(tasks: queue.SimpleQueue[Task]) -> None:
    try:
        while True:
            tasks.put(pickle.load(sys.stdin.buffer))
    finally:
        # The input ends when the parent does, and a query must not outlive it.
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
