"""examples/pytorch on this machine's real GPUs."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from roost.services.platform import gpus
from tests.pools import read

EXAMPLE = Path(__file__).parents[3] / "examples" / "pytorch"

pytestmark = pytest.mark.skipif(not gpus.offered(None, None), reason="this machine has no NVIDIA GPU")


@pytest.mark.parametrize("request_gpus", [0.25, 1, 0])
def test_each_job_trains_on_what_it_was_given(make_pool, monkeypatch, request_gpus):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    pool = make_pool(memory="16GB")
    pool.roost("submit", "train.sub", f"gpus={request_gpus}")
    pool.client.wait(1, timeout_s=600)
    runs = pool.client.runs(1)
    assert [run.exit_code for run in runs] == [0] * 4
    for run in runs:
        result = json.loads(read(f"train.{run.proc}.out"))
        assert result["loss"] < result["first_loss"]
        assert result["gpus"] == [gpu.partition("-")[2] for gpu in run.gpus or ()]
        assert bool(run.peak_gpu_memory_kb) == bool(request_gpus)
