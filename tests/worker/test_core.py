"""The worker's core: inputs in, effects out."""

import errno
from typing import get_args

import pytest

from roost.events import models as ev
from roost.protocol.orders import SMALL_SCRATCH_KB
from roost.services.worker.core import Done, Sampled
from roost.services.worker.plan import IncompleteCheckpointError, UploadError
from roost.services.worker.run_work import WORK
from roost.services.worker.runs import phases
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.run import MAX_EXIT_LINGER_S, Do, LeftBehind, Sent
from tests.worker.harness import BEGAN, Bench, order, said

TRANSFERS = {"ShouldTransferFiles": "YES"}
CHECKPOINTS = {"SuccessCheckpointExitCode": 85}
ALL_SENT = Sent("outbox", LeftBehind(0, 0, [], 0), 1)
ALL_KEPT = Sent(None, LeftBehind(1, 5, [("result", 5)], 1), 1)


def test_a_plain_run_is_on_disk_before_its_exit_is_reported():
    bench = Bench()
    assert said(bench.obey(order())) == ["journal taken_up", "run_accepted", "do staging"]
    assert bench.done("staging", 0) == ["run_staged", "do starting"]
    assert bench.done("starting", {"argv": ["job"]}) == ["spawn"]
    assert bench.notice("started", pid=1) == ["run_started"]
    assert bench.exit() == ["do syncing"]
    assert bench.done("syncing") == ["run_exited"]
    assert bench.close() == ["forget", "journal closed", "do closed"]


def test_an_exit_that_cannot_be_put_on_disk_is_no_success():
    bench = Bench().start()
    bench.exit()
    assert bench.done("syncing", error=OSError(errno.EIO, "I/O error")) == ["run_failed"]
    assert bench.run.record.reports[-1].subcode == errno.EIO


def test_the_next_in_the_queue_starts_while_a_run_waits_for_the_disk():
    bench = Bench().start()
    assert said(bench.obey(order(1, early=True))) == []
    assert bench.exit() == ["do syncing", "journal taken_up", "run_accepted", "do staging"]


def test_the_next_in_the_queue_starts_while_small_outputs_land():
    bench = Bench().start(TRANSFERS)
    bench.obey(order(1, early=True))
    assert bench.exit() == ["do sending"]
    assert bench.done("sending", ALL_SENT) == ["do syncing", "journal taken_up", "run_accepted", "do staging"]


def test_a_run_with_large_outputs_to_land_keeps_its_slot_until_it_is_closed():
    bench, large = Bench().start(TRANSFERS), ALL_SENT._replace(scratch_kb=SMALL_SCRATCH_KB + 1)
    bench.obey(order(1, early=True))
    assert bench.exit() + bench.done("sending", large) == ["do sending", "do syncing"]
    assert bench.done("syncing") == ["run_exited"]
    assert bench.close()[-3:] == ["journal taken_up", "run_accepted", "do staging"]


def test_the_queue_behind_a_long_run_is_declined():
    bench = Bench().start()
    bench.obey(order(1, early=True))
    assert said(bench.handle(Sampled({}, 0))) == ["journal taken_up", "run_declined"]


@pytest.mark.parametrize(("exited_after_s", "last"), [(-0.5, "run_exited"), (0.5, "run_evicted")])
def test_an_exit_before_a_stop_is_the_jobs_own(exited_after_s, last):
    bench = Bench().start()
    assert bench.evict() == ["journal stopping", "SIGTERM", "do kill_timer"]
    bench.exit(time=bench.now + exited_after_s)
    assert bench.done("syncing") == ["cancel kill_timer", last]


def test_a_stop_ends_staging_at_once_and_its_late_result_counts_for_nothing():
    bench = Bench()
    bench.obey(order())
    assert {"cancel staging", "run_evicted"} <= set(bench.evict())
    assert bench.done("staging", 0) == []


def test_the_signal_waits_for_the_eviction_hook_and_the_report_for_after_run():
    bench = Bench(hooks={"before_eviction": ["a"], "after_run": ["b"]}).start()
    assert bench.evict() == ["journal stopping", "do kill_timer", "do eviction_hook"]
    assert bench.done("eviction_hook") == ["journal stopping", "SIGTERM", "do kill_timer"]
    assert bench.exit(-15) + bench.done("syncing") == ["do syncing", "do after_run"]
    assert bench.done("after_run")[-1] == "run_evicted"


def test_outputs_that_cannot_be_sent_are_kept_and_named():
    bench = Bench().start(TRANSFERS)
    bench.exit()
    assert bench.done("sending", error=OSError("no")) == ["do salvaging"]
    assert bench.done("salvaging", ALL_KEPT) + bench.done("syncing") == [
        "do syncing",
        "files_kept",
        "run_failed",
    ]
    assert bench.close("held") == ["keep", "forget", "journal closed", "do closed"]


def test_after_a_failed_upload_neither_the_next_run_nor_a_restarted_worker_starts_the_program():
    bench, error = Bench().start(TRANSFERS), UploadError("refused", 12)
    error.checkpoint = ev.Checkpoint(object="results", exit_status=3)
    bench.exit(3)
    assert bench.done("sending", error=error) == ["checkpoint_begun", "checkpoint_saved", "do salvaging"]
    assert bench.restarted().at_start == ["do sending"]
    later = Bench()
    later.obey(order(job=TRANSFERS, checkpoint=error.checkpoint))
    assert later.done("staging", 0) + later.done("restoring") == [
        *("run_staged", "do restoring", "run_started", "do sending")
    ]
    later.done("sending", ALL_SENT)
    assert later.done("syncing") == ["run_exited"] and later.run.record.reports[-1].exit_code == 3


def test_only_a_removal_cuts_the_sending_of_outputs_short():
    bench = Bench().start(TRANSFERS)
    bench.exit()
    assert "do removal_timer" not in bench.evict()
    removed = Bench().start(TRANSFERS)
    removed.exit()
    assert "do removal_timer" in removed.evict("removed")
    assert removed.done("removal_timer") == ["cancel sending", "do salvaging"]


def test_the_files_of_a_run_that_is_closed_over_its_head_are_kept():
    bench = Bench().start(TRANSFERS)
    run = bench.run
    assert bench.close("lost") == ["keep", "forget", "journal closed", "do abandoned"]
    assert said(bench.handle(Done(run, "abandoned", ALL_KEPT))) == ["files_kept", "do closed"]


def test_a_job_is_held_after_three_incomplete_checkpoints_in_a_row():
    bench = Bench().start(CHECKPOINTS)
    for _ in range(2):
        assert bench.exit(85) == ["checkpoint_begun", "do checkpointing"]
        assert bench.done("checkpointing", error=IncompleteCheckpointError()) == [
            "checkpoint_failed",
            "do starting",
        ]
        bench.done("starting", {"argv": ["job"]})
        assert bench.notice("started") == ["run_restarted"]
    bench.exit(85)
    bench.done("checkpointing", error=IncompleteCheckpointError())
    assert bench.done("syncing") == ["run_failed"]


def test_a_run_over_its_memory_is_killed_and_fails():
    bench = Bench().start(memory_mb=100)
    effects = bench.handle(Sampled({bench.run: Sample(0, 0, 200 * 1024, 1)}, 1000))
    assert said(effects) == ["run_measured", "journal stopping", "do kill_timer", "do scratch_walk"]
    assert bench.done("kill_timer") == ["SIGKILL"]
    bench.exit(-9)
    bench.done("syncing")
    assert bench.run.record.reports[-1].exceeded == "memory"


def test_a_deferred_run_waits_and_a_rank_waits_for_the_others():
    bench = Bench()
    bench.obey(order(job={"DeferralTime": int(BEGAN + 1e9 + 5)}, hosts=["m", "n"]))
    assert bench.done("staging", 0) == ["run_staged", "do deferred"]
    bench.now += 60
    assert bench.done("deferred") == []
    assert bench.tell(ev.RunCleared) == ["do starting"]


def test_a_restarted_worker_goes_on_from_the_journal_and_the_keepers_notices():
    bench = Bench()
    bench.obey(order())
    assert bench.restarted().at_start == ["do staging"]
    bench = Bench().start()
    assert bench.restarted().at_start == [] and bench.restarted().run.is_executing
    bench.evict()
    bench.exit(-15)
    again = bench.restarted()
    assert again.at_start == ["do kill_timer", "do syncing"]
    assert again.done("syncing")[-1] == "run_evicted"
    bench.done("syncing")
    assert bench.restarted().at_start == [] and bench.restarted().run.phase == "ended"


def test_a_restarted_worker_starts_a_checkpointed_run_again_without_staging_it():
    bench = Bench().start(CHECKPOINTS)
    bench.exit(85)
    assert bench.restarted().at_start == ["do checkpointing"]
    bench.done("checkpointing", ev.Checkpoint())
    assert bench.restarted().at_start == ["do starting"]


def test_an_illegal_move_raises_and_changes_nothing():
    run = Bench().start().run
    with pytest.raises(phases.IllegalMoveError, match="from executing to staging"):
        run.enter("staging")
    assert run.is_executing


def test_the_shell_has_all_work_and_the_table_all_phases():
    assert WORK.keys() == phases.WORKING | set(get_args(phases.SideWork))
    assert phases.MOVES.keys() == {"taken_up"}.union(*phases.MOVES.values()) >= phases.WORKING


@pytest.mark.parametrize(("queued", "linger_s"), [(0, 0), (4, 0.02), (40, MAX_EXIT_LINGER_S)])
def test_an_exit_waits_for_company_only_while_work_is_queued_for_its_slot(queued, linger_s):
    bench = Bench().start()
    for proc in range(queued):
        bench.obey(order(1 + proc, early=True))
    run = bench.run
    bench.now = run.record.taken_up.monotonic_s + 0.01
    exited = {"kind": "exited", "tag": run.tag, "attempt": 1, "time": bench.now, "status": 0}
    usage = {"user_cpu_s": 0.0, "system_cpu_s": 0.0, "peak_memory_kb": 0}
    [syncing, *_] = (effect for effect in bench.handle(exited | usage) if isinstance(effect, Do))
    assert syncing == Do(run, "syncing", (pytest.approx(linger_s),))
