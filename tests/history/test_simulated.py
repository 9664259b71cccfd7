"""Archiving, pruning and forgetting in the simulator, for `HISTORY_SEEDS` seeds."""

import os
from collections import Counter

from roost.services.supervisor.history.copies import Copies
from tests.simulator.simulation import simulate

SEEDS = int(os.environ.get("HISTORY_SEEDS", 8))


def test_nothing_that_was_to_be_kept_is_lost():
    counts = Counter()
    for seed in range(SEEDS):
        outcome = simulate(seed, keeps_history=True, standbys=[bool(seed % 2)])
        assert outcome.violation is None, outcome.story
        counts += outcome.counts
    assert all(counts[name] for name in ("archived", "pruned", "forgotten", "archivist crash")), counts


def test_it_finds_a_file_that_is_listed_before_most_heads_have_it(monkeypatch):
    monkeypatch.setattr(Copies, "most", 1)
    assert "only 1 heads have it" in simulate(1, keeps_history=True, standbys=[True]).violation
