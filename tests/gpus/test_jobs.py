"""A real pool whose worker loads a stand-in for the driver's library, and was allotted two of three GPUs."""

import pytest

from tests.pools import Pool, read, script, until, write

THEIRS, FIRST, SECOND = (f"GPU-{digit * 8}-70bc-6494-6d62-1b77a9a7f29f" for digit in "012")
JOB = """
echo "$CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $ROOST_GPU_SHARE"
echo "process $CUDA_VISIBLE_DEVICES $$ $1 $2" >> "$STAND_IN_GPUS"
until [ -e stop ]; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def gpu_pool(nvml_library, tmp_path_factory):
    state = tmp_path_factory.mktemp("gpus") / "state"
    state.write_text("".join(f"device {gpu} plain 0 40960 5000 80\n" for gpu in (THEIRS, FIRST, SECOND)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(nvml_library.parent), prepend=":")
        patch.setenv("STAND_IN_GPUS", str(state))
        patch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
        with Pool(tmp_path_factory.mktemp("pool"), machine="a", cpus=8) as pool:
            yield pool


@pytest.fixture
def pool(gpu_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gpu_pool


def test_jobs_see_hold_and_are_charged_for_their_own_part(pool):
    script("job.sh", JOB)
    write("jobs", "small 0.25 300 10\nlarge 0.5 900 40\nwhole 1 0 0\nnone 0 0 0\n")
    cluster = pool.submit(
        "executable = job.sh\ngetenv = true\noutput = $(name)\nrequest_gpus = $(gpus)\n"
        "arguments = $(mb) $(busy)\nqueue name, gpus, mb, busy from jobs"
    )
    assert [until(lambda name=name: read(name)) for name in ("small", "large", "whole", "none")] == [
        f"{FIRST} {FIRST} 0.25\n",
        f"{FIRST} {FIRST} 0.5\n",
        f"{SECOND} {SECOND} 1\n",
        " void \n",
    ]
    [machine] = pool.client.machines()
    assert (machine.gpus, machine.held_gpus, machine.free_gpus) == (2, 1.75, 0.25)
    assert "0.25/2" in pool.roost("status").stdout
    until(lambda: all(run.peak_gpu_memory_kb for run in pool.client.runs(cluster)[:3]))
    write("stop", "")
    assert [job.request_gpus for job in pool.finish(cluster)] == [0.25, 0.5, 1, 0]
    runs = pool.client.runs(cluster)
    assert [run.held_gpus for run in runs] == [0.25, 0.5, 1, 0]
    assert [run.peak_gpu_memory_kb for run in runs] == [300 * 1024, 900 * 1024, 5000 * 1024, None]
    assert all(run.gpu_s == pytest.approx(run.held_gpus * run.wall_s) for run in runs)
    assert all(
        0 < run.gpu_busy_s <= most * run.wall_s for run, most in zip(runs, (0.1, 0.4, 0.8), strict=False)
    )
    [weighted] = pool.client.goodput(cluster, weight="gpus")
    assert weighted.runs == 3
    assert weighted.wall_s == pytest.approx(sum(run.gpu_s for run in runs), abs=1e-4)
    assert weighted.goodput_s == pytest.approx(sum(run.held_gpus * run.goodput_s for run in runs), abs=1e-4)
    assert "of GPU time in 3 run(s)" in pool.roost("goodput", cluster, "--weight", "gpus").stdout


def test_run_takes_a_share(pool):
    said = pool.roost("run", "--gpus", "0.25", "--", "sh", "-c", 'grep -i "^GPUs " "$_CONDOR_MACHINE_AD"')
    assert said.stdout == "GPUs = 0.25\n"
