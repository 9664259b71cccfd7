"""Measure Roost beside the limit and whichever peers are installed, and print the figures as Markdown."""

import argparse
import dataclasses
import importlib
import json
import os
import platform
import sys
import time
import traceback
from pathlib import Path

from benchmarks import peers, tables
from benchmarks.measuring import Bench, Row

# Modules of this package, in the order of the table.
USUAL = (
    "throughput",
    "transfers",
    "joined",
    "flocked",
    "crowded",
    "latency",
    "bulk",
    "graphs",
    "executor",
    "costs",
    "history",
    "dashboard",
    "classads",
    "rebuild",
    "startup",
    "recipe",
    "growth",
    "years",
    "waiting",
    "time_limit",
    "checkpoints",
    "idle",
    "sync",
    "following",
    "machines",
    "workflows",
    "preemption",
)
LONG = ("aged", "soak", "evictions")


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = f"any of {', '.join(USUAL + LONG)}. Default: all but {', '.join(LONG)}"
    parser.add_argument("names", nargs="*", metavar="NAME", default=USUAL, help=names)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for the sizes, such as 0.01")
    parser.add_argument(
        "--peers", nargs="*", choices=peers.NAMES, default=peers.NAMES, help="default: all that are installed"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures, after each benchmark")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in USUAL + LONG]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(USUAL + LONG)}")
    if not 0 < given.scale < float("inf"):
        parser.error("--scale must be a number above 0")
    if given.json and not given.json.parent.is_dir():
        parser.error(f"there is no folder {given.json.parent}")
    return given


def main() -> int:
    given = options()
    bench = Bench(given.scale, tuple(filter(peers.is_installed, given.peers)))
    machine = (
        f"{os.cpu_count()} cpus, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at first"
    )
    rows: list[Row] = []
    failed = []
    for name in given.names:
        began = time.monotonic()
        try:
            for row in importlib.import_module(f"benchmarks.{name}").measure(bench):
                rows.append(row)
                print(tables.line(tables.cells(row)), file=sys.stderr, flush=True)
        except Exception:
            # One failure should not cost the figures of a long run.
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.monotonic() - began:.0f} s\n", file=sys.stderr, flush=True)
        if given.json:
            figures = [dataclasses.asdict(row) for row in rows]
            saved = dataclasses.asdict(bench) | {"machine": machine, "failed": failed, "rows": figures}
            given.json.write_text(json.dumps(saved, indent=1) + "\n")
    print(tables.markdown(rows) + f"Measured on {machine}. Peers: {', '.join(bench.peers) or 'none'}.")
    if bench.scale != 1:
        print(f"Sizes are scaled by {bench.scale:g}. The targets are for full size.")
    if failed:
        print(f"Failed: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
