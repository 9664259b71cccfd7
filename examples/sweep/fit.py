#!/usr/bin/env python3
"""Fit a ridge regression to noisy points on a curve, and score it on points that it has not seen."""

import math
import operator
import random
import sys

import roost

BASES = {
    "plain powers": lambda x, k: x**k,
    # There is no math.cosine. The mistake is left in, for the manual's story to find.
    "cosine waves": lambda x, k: math.cosine(k * math.pi * (x + 1) / 2),
}


def draw(count, seed):
    chance = random.Random(seed)
    xs = [chance.uniform(-1, 1) for _ in range(count)]
    return xs, [math.sin(6 * x) + chance.gauss(0, 0.1) for x in xs]


def dot(left, right):
    return sum(map(operator.mul, left, right))


def fit(features, ys, penalty):
    """Solve the normal equations by Gauss-Jordan elimination."""
    rows = [[dot(feature, other) for other in (*features, ys)] for feature in features]
    for k, row in enumerate(rows):
        row[k] += penalty
    for k, pivot in enumerate(rows):
        for row in rows[:k] + rows[k + 1 :]:
            factor = row[k] / pivot[k]
            row[:] = [cell - factor * above for cell, above in zip(row, pivot, strict=True)]
    return [row[-1] / row[k] for k, row in enumerate(rows)]


basis, terms, penalty, samples = BASES[sys.argv[1]], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
xs, ys = draw(samples, seed=1)
weights = fit([[basis(x, k) for x in xs] for k in range(terms)], ys, penalty)
print(*weights, sep="\n")

xs, ys = draw(1000, seed=2)
errors = [y - dot(weights, [basis(x, k) for k in range(terms)]) for x, y in zip(xs, ys, strict=True)]
roost.report(rmse=round(math.sqrt(dot(errors, errors) / len(errors)), 3))
