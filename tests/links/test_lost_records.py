"""A link whose journals were deleted or damaged does not let a job be alive twice."""

import asyncio

from roost.events import models as ev
from roost.services.worker.link.journal import NAME, FarJournal
from tests.worker.harness import BEGAN, LEASE_S, Bench, contact, order, said

UNRECORDED = order().model_copy(update={"accepted_before": True})


def link(**fields):
    bench = Bench()
    machine = bench.core._machine
    machine.offer = machine.offer.model_copy(update={"link": ev.Link(**fields)})
    return bench


def test_a_flocked_run_is_lost_only_once_both_leases_have_passed():
    bench = link(name="far", outlives_lease_s=100)
    for waited_s, effects in ((LEASE_S + 99, []), (LEASE_S + 101, ["journal taken_up", "run_lost"])):
        bench.now = BEGAN + waited_s
        bench.obey(contact(bench.now))
        assert said(bench.obey(UNRECORDED)) == effects


def test_a_slurm_job_is_held():
    bench = link(name="slurm")
    assert said(bench.obey(UNRECORDED)) == ["journal taken_up", "run_failed"]
    assert "may still be running there" in bench.run.record.reports[-1].reason


def test_a_missing_or_damaged_journal_is_known_as_such_until_it_is_repaired(tmp_path):
    for _ in ("missing", "damaged"):
        assert FarJournal(tmp_path).is_damaged and FarJournal(tmp_path).is_damaged
        asyncio.run(FarJournal(tmp_path).note_repaired())
        assert not FarJournal(tmp_path).is_damaged
        (tmp_path / NAME).write_bytes(b"rubbish\n")
