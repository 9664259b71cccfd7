"""Orders that waited, as in the socket of a paused worker, count from when they were asked for."""

import pytest

from roost.services.worker.runs.run import ToKeeper
from tests.worker.harness import BEGAN, Bench, contact, order, said


@pytest.mark.parametrize(
    ("sent_after_s", "read_after_s", "left_s"), [(1, 2, [59]), (1, 41, [20]), (1, 81, [-20]), (-1, 2, [])]
)
def test_the_lease_counts_from_this_workers_heartbeat(sent_after_s, read_after_s, left_s):
    bench = Bench(in_contact=False)
    bench.now += read_after_s
    effects = bench.obey(contact(BEGAN + sent_after_s))
    assert [each.order["lease_s"] for each in effects if isinstance(each, ToKeeper)] == left_s
    assert ("journal taken_up" in said(bench.obey(order()))) == any(each > 0 for each in left_s)
