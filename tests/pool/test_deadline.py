"""Work that gathers goes when its most urgent piece must."""

import asyncio

from roost.events.deadline import Deadline
from tests.pools import PATIENCE_S


async def test_the_earliest_time_counts_and_clearing_forgets_them_all():
    deadline = Deadline()
    for delay_s in (3600, 0.001, 3600):
        deadline.set_within(delay_s)
    await asyncio.wait_for(deadline.wait(), PATIENCE_S)
    deadline.clear()
    deadline.set_within(0.001)
    deadline.clear()
    (later := Deadline()).set_within(0.01)
    await later.wait()
    assert not deadline.is_set()
    deadline.set_within(0)
    assert deadline.is_set()
