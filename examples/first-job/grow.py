#!/usr/bin/env python3
"""Iterates the logistic map at one rate, and prints how many values it settles on."""

import sys

rate, size = float(sys.argv[1]), 0.5
seen = set()
for step in range(10_000):
    size = rate * size * (1 - size)
    if step >= 9_000:
        seen.add(round(size, 6))
print(rate, len(seen))
