"""`python -m tests.simulator --seeds 10000` tries many seeds; `--first N --seeds 1 --stories` replays one."""

import argparse
import gc
import os
import sys
import time
import warnings
from collections import Counter

from tests.simulator.scenario import Scenario
from tests.simulator.simulation import simulate

REPORT_EVERY = 100


def try_seeds(first, count, stories, **fixed):
    # A seed's garbage is all freed at its end, for less than looking for it on the way would cost.
    gc.disable()
    # A process may die just after FastStream has made a task there.
    warnings.filterwarnings("ignore", "coroutine '(ConcurrentMixin|BrokerUsecase).* was never awaited")
    totals, failures, began = Counter(), 0, time.process_time()
    for done, seed in enumerate(range(first, first + count), 1):
        outcome = simulate(seed, **fixed)
        totals += outcome.counts
        if stories:
            print(outcome.story)
        if outcome.violation:
            failures += 1
            lines = outcome.violation.strip().splitlines()
            print(f"seed {seed}: {' ... '.join(dict.fromkeys((lines[0], lines[-1])))[:200]}", flush=True)
        gc.collect(0)
        if done % REPORT_EVERY == 0 or done == count:
            spent_s = time.process_time() - began
            print(f"{done:,} seeds, {failures} failed, {spent_s:.0f} s of processor time", flush=True)
    print(", ".join(f"{name} {number:,}" for name, number in sorted(totals.items())))
    if failures:
        print("For a seed's story: python -m tests.simulator --first SEED --seeds 1 --stories")
    return bool(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--stories", action="store_true", help="print all that happens in each")
    parser.add_argument("--workload", choices=dict.fromkeys(Scenario().workloads), help="for every seed")
    parser.add_argument("--history", action="store_true", help="archive, prune and forget meanwhile")
    if os.environ.get("PYTHONHASHSEED") != "0":
        # Or a set of names would have another order in each process.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    given = parser.parse_args()
    fixed = {"workloads": [given.workload]} if given.workload else {}
    sys.exit(try_seeds(given.first, given.seeds, given.stories, keeps_history=given.history, **fixed))
