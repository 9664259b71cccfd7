"""What a worker keeps of a run besides its reports, and when it takes one for stalled."""

import pytest

from roost.events import models as ev
from roost.protocol.diagnosis import UsageSample
from roost.services.worker.core import Done, Sampled
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.run import StoreSeries
from roost.services.worker.runs.series import MAX_INTERVALS, Series
from tests.worker.harness import Bench, order, said

STREAMS = {"Err": "err"}


def watch(bench, seconds, cpus=0.0, written=lambda now: 0, **more):
    """Sample the run each second. Returns the effects."""
    effects = []
    for _ in range(seconds):
        bench.now += 1
        bench.cpu_s = getattr(bench, "cpu_s", 0) + cpus
        sample = Sample(bench.cpu_s, 0, 1024, 0, written_bytes=written(bench.now), **more)
        effects += bench.handle(Sampled({bench.run: sample}, 1000))
    return effects


def stored(effects):
    return [each.samples for each in effects if isinstance(each, StoreSeries)]


@pytest.mark.parametrize(
    ("job", "status", "keeps"),
    [
        (STREAMS, 1, True),
        (STREAMS, -11, True),
        (STREAMS, 0, False),
        (STREAMS | {"JobSuccessExitCode": 3}, 3, False),
        (STREAMS | {"JobSuccessExitCode": 3}, 0, True),
        ({}, 1, False),
    ],
)
def test_only_a_run_that_fails_and_has_streams_pays_for_tails(job, status, keeps):
    assert Bench().start(job).exit(status) == ["do keeping_tails" if keeps else "do syncing"]


@pytest.mark.parametrize("error", [None, OSError("the mount is gone")])
def test_tails_are_read_before_the_next_run_can_overwrite_them_and_never_fail_a_run(error):
    bench = Bench().start(STREAMS)
    bench.obey(order(1, early=True))
    assert bench.exit(1) == ["do keeping_tails"]
    assert bench.done("keeping_tails", error=error)[0::3] == ["do syncing", "do staging"]
    assert bench.done("syncing") == ["run_exited"]


@pytest.mark.parametrize(
    ("doing", "is_killed"),
    [
        ({}, True),
        ({"cpus": 0.01}, True),
        ({"cpus": 0.1}, False),
        ({"written": lambda now: now // 20}, False),
        ({"gpu_use": (0.9, 100)}, False),
        ({"gpu_use": (0.0, 100)}, True),
    ],
)
def test_a_run_that_neither_computes_nor_writes_is_stopped_at_its_limit(doing, is_killed):
    bench = Bench().start({"MaxStallTime": 30})
    watch(bench, 31, **doing)
    assert not bench.run.stopping
    watch(bench, 30, **doing)
    assert (bench.run.stopping and bench.run.stopping.exceeded) == ("stall_time" if is_killed else None)


def test_a_stall_is_marked_after_ten_minutes_and_a_suspension_is_none():
    bench = Bench().start()
    assert "stalled_s" not in bench.run.in_use
    watch(bench, 500)
    bench.tell(ev.JobSuspended, by="someone")
    watch(bench, 500)
    bench.tell(ev.JobContinued, by="someone")
    assert bench.run.in_use["stalled_s"] == 0
    watch(bench, 101)
    assert bench.run.in_use["stalled_s"] == 600 and not bench.run.stopping
    watch(bench, 1, cpus=1)
    assert bench.run.in_use["stalled_s"] == 0


def test_the_streams_are_looked_at_where_the_kernel_hides_writes():
    bench = Bench().start({"MaxStallTime": 5})
    for size_bytes in [*range(10), *[9] * 5]:
        assert "do stream_look" in said(watch(bench, 1, written=lambda now: None))
        bench.done("stream_look", size_bytes)
    assert not bench.run.stopping
    watch(bench, 1, written=lambda now: None)
    assert bench.run.stopping


def test_a_server_never_stalls():
    bench = Bench().start({"RoostAppInstance": 1})
    watch(bench, 700)
    assert bench.run.in_use["stalled_s"] == 0 and not bench.run.stopping


@pytest.mark.parametrize(("seconds", "status", "stores"), [(3, 0, 0), (3, 1, 1), (20, 0, 1), (700, 0, 3)])
def test_a_series_is_stored_now_and_then_and_at_the_end_unless_the_run_is_a_short_success(
    seconds, status, stores
):
    bench = Bench().start()
    effects = watch(bench, seconds, cpus=0.5)
    bench.exit(status)
    effects += bench.handle(Done(bench.run, "syncing"))
    assert len(stored(effects)) == stores


def test_a_restarted_worker_goes_on_with_the_stored_series():
    bench = Bench().start()
    [earlier] = stored(watch(bench, 400, cpus=1))
    later = bench.restarted()
    later.now = bench.now
    effects = watch(later, 400)
    assert "do series_recall" in said(effects) and not stored(effects)
    later.done("series_recall", earlier)
    [whole] = stored(watch(later, 1))
    assert (
        whole[0].running_s <= 8 and whole[10].cpus == 1 and (whole[-1].running_s, whole[-1].cpus) == (802, 0)
    )


def test_a_month_fits_in_the_series_with_its_peak_and_its_total():
    series, minutes = Series(), 30 * 24 * 60
    for minute in range(1, minutes + 1):
        series.add(UsageSample(60 * minute, 60, minute % 2, 9000 if minute == 777 else 10, 0.5, 70))
    samples = series.samples()
    assert MAX_INTERVALS / 2 <= len(samples) <= MAX_INTERVALS
    assert sum(each.cpus * each.length_s for each in samples) == pytest.approx(30 * minutes, rel=0.01)
    assert sorted(each.memory_mb for each in samples)[-2:] == [10, 9000]
    assert {(each.gpus, each.gpu_memory_mb) for each in samples} == {(0.5, 70)}


def test_gpu_time_and_peak_memory_outlast_a_restart_of_the_worker():
    bench = Bench().start()
    watch(bench, 1)
    watch(bench, 10, gpu_use=(0.5, 100))
    watch(bench, 10, gpu_use=(None, None))
    watch(bench, 1, gpu_use=(1.0, 300))
    later = bench.restarted()
    later.now = bench.now + 3600
    watch(later, 5, gpu_use=(0.0, 10))
    usage = later.run.meter.usage
    assert (usage.gpu_busy_s, usage.peak_gpu_memory_kb) == (pytest.approx(6), 300 * 1024)
