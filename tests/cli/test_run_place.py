"""Whether `roost run` stays in its caller's folder."""

from types import SimpleNamespace

import pytest

from roost.client import running
from roost.formats.classad import ClassAd


@pytest.mark.parametrize(("cpus", "stays"), [(0, False), (1, True)])
def test_a_head_that_offers_no_cpus_keeps_no_command_from_joined_machines(cpus, stays):
    submission = SimpleNamespace(ads=lambda: [ClassAd({"Requirements": True})])
    head = SimpleNamespace(cpus=cpus, drain_reason=None, attributes={})
    assert running.can_run_in_place(submission, [head]) is stays
