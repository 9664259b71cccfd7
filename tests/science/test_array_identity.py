"""A changed array or frame never has an old digest, and an unchanged one has it in any process."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np, pandas as pd, polars as pl, pyarrow as pa, scipy.sparse
from roost.client.executor import identity

grid, long = np.arange(6.0).reshape(2, 3), np.zeros(100_000)
long_but_one = long.copy()
long_but_one[50_000] = 1
frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
for value in [
    *(grid, grid.T, grid.reshape(3, 2), grid[:, ::2], grid[:, 1:], grid.view("int64"), long, long_but_one),
    *(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0]), np.float32(1), np.float64(1), 1.0),
    *(np.array([{1}, None]), np.array([{2}, None]), np.array([1], "M8[s]"), np.array([1], "M8[D]")),
    *(np.random.default_rng(1), np.random.default_rng(2), np.sin, np.cos),
    *(scipy.sparse.csr_array(grid), scipy.sparse.csr_array(grid + 1)),
    *(frame, frame.set_axis([5, 6]), frame.rename(columns={"a": "c"}), frame.replace("y", "z")),
    *(frame.astype({"a": float}), frame.astype({"b": "category"}), frame[:1], frame[1:], frame.a),
    *(pl.DataFrame({"a": [1]}), pl.DataFrame({"a": [2]}), pa.array([1, 2])[:1], pa.array([1, 2])[1:]),
]:
    print(identity.digest(value))
"""


def test_arrays_and_frames():
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first.split() == second.split()
    assert len(set(first.split())) == len(first.split()) == 36
