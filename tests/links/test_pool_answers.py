"""What a link does about a job that the other pool has held. tests/sites has the real pools."""

import pytest

from roost.formats.classad import ClassAd, parse
from roost.services.worker.link.pool import states


@pytest.mark.parametrize(
    ("code", "reason", "goes_on"),
    [
        (12, "Cannot write the output a. The outputs are kept: a release delivers them", True),
        (12, "Cannot send the output a", False),
        (34, "It used too much memory", False),
    ],
)
def test_only_one_whose_outputs_can_still_land_is_released_and_waited_for(code, reason, goes_on):
    assert (
        parse(states.MAY_BE_RELEASED).holds(ClassAd({"HoldReasonCode": code, "HoldReason": reason}))
        is goes_on
    )
    row = {"hold_code": code, "hold_reason": reason, "starts": 1, "exits": 1}
    for status, last_status in (("held", "running"), ("idle", "held")):
        assert states.is_spent(row | {"status": status, "last_status": last_status}) is not goes_on
