"""A processor that is too old for DuckDB, as a virtual machine's often is by default."""

import os

import pytest

import roost
from roost.client import columns
from roost.events.errors import RoostError
from roost.projections import processor
from roost.protocol.home import Home
from roost.services.supervisor import control
from tests.pools import write

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 has these features")


@pytest.fixture
def offer(tmp_path, monkeypatch):
    return lambda flags: monkeypatch.setattr(
        processor, "CPUINFO", write(tmp_path / "cpuinfo", f"processor\t: 0\nflags\t\t: {flags}\n")
    )


@pytest.fixture
def dying_duckdb(tmp_path, monkeypatch):
    module = write(tmp_path / "modules/duckdb.py", "import signal; signal.raise_signal(signal.SIGILL)")
    monkeypatch.setenv("PYTHONPATH", str(module.parent))


def test_whatever_needs_duckdb_names_what_is_missing(offer, dying_duckdb, tmp_path):
    offer("sse4_2 avx bmi1")
    for use in (
        lambda: control.up(Home(tmp_path / "pool"), None, {}, print),
        lambda: roost.open_log(write(tmp_path / "job.log", "")),
        lambda: columns.of_sql([], []),
    ):
        with pytest.raises(RoostError, match=r"DuckDB.* lacks AVX2, BMI2\. .*cpu type to `host`"):
            use()
    assert not (tmp_path / "pool").exists()


def test_a_duckdb_that_runs_without_them_is_used(offer):
    offer("sse4_2")
    assert processor.require_duckdb_runs() is None


def test_a_processor_that_has_them_costs_no_trial(offer, dying_duckdb):
    offer("sse4_2 avx avx2 bmi1 bmi2")
    assert processor.require_duckdb_runs() is None
