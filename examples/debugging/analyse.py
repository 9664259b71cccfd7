#!/usr/bin/env python3
"""Analyses one sample. Most samples go wrong, each in a way of its own."""

import sys
import time

READINGS = {
    "good": "4 8 15",
    "typo": "4 8 1S",
    "smudged": "4 ? 15",
    "empty": "",
    "large": "16 23",
    "remote": "42",
}

sample = sys.argv[1]
print(f"reading {sample}", flush=True)
readings = [int(word) for word in READINGS[sample].split()]
if sample == "large":
    table = b"x" * 200 * 2**20
    time.sleep(10)
if sample == "remote":
    print("waiting for the server", flush=True)
    time.sleep(3600)
print(f"mean {sum(readings) / len(readings)}")
