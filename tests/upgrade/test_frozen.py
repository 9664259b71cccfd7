"""Checkpoints that earlier code wrote, against what today's code makes of the same logs.

If this fails, the state's shape or meaning has changed. Say how in services/runtime/checkpoints/changes.py.
"""

import sys
import time

import pytest

from roost.events.commits import decode
from roost.services.runtime.checkpoints import changes
from roost.services.runtime.checkpoints.encoding import name_of
from roost.services.runtime.checkpoints.files import Checkpoint
from roost.services.runtime.checkpoints.states import States
from tests.upgrade import freeze
from tests.upgrade.outlines import classes_in, first_difference

FIXTURES = sorted(freeze.FOLDER.glob("*.json.xz"))
NEVER_SAVED = {
    *("services.model.fleet.Limit", "services.model.world.World", "services.workflow.core.Core"),
    # It is gone by the end of the decision that makes it.
    "services.model.executors.RunEnd",
}


@pytest.fixture(autouse=True)
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def go_on(states, messages):
    for message in messages:
        states.apply(decode(message, states.cursor))
    return states


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_a_checkpoint_gives_what_a_replay_gives(path):
    for log, checkpoints in freeze.histories(path):
        replayed = States()
        for sequence, data in checkpoints.items():
            go_on(replayed, log[replayed.cursor.sequence : sequence])
            loaded = States.decode(data)
            if Checkpoint.from_bytes(data).version >= changes.EXACT_SINCE:
                assert first_difference(loaded.by_service, replayed.by_service) is None
            else:
                assert go_on(loaded, log[sequence:]).cursor.sequence == len(log)


def test_the_fixtures_have_every_class_that_a_state_can_hold():
    """A new class needs a fixture that has it, or a place in `NEVER_SAVED`."""
    checkpoints = (data for path in FIXTURES for _, each in freeze.histories(path) for data in each.values())
    saved = set().union(*(classes_in(States.decode(data).by_service) for data in checkpoints))
    modules = {kind.__module__ for kind in saved if kind.__module__.startswith("roost.services.")}
    defined = {
        each
        for name in modules
        for each in vars(sys.modules[name]).values()
        if isinstance(each, type)
        if each.__module__ == name and not issubclass(each, Exception)
    }
    assert set(map(name_of, defined - saved)) == NEVER_SAVED
