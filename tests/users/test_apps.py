"""An app's instances and health checks are its owner's."""

import pytest

from roost import RefusedError
from tests.pools import PATIENCE_S, read, until
from tests.users.conftest import SECRET

APP = """
name = "mine"
command = "id -u > instance; exec sleep 600"
requirements = 'Machine == "head1"'
logs = false
update.healthy_for = 0
health.command = "(id -u; env) > checking && mv checking check"
"""


def test_it_runs_and_is_checked_as_its_owner_whoever_restarts_it(head, alice, bob):
    file = alice.write("app.toml", APP)
    alice.client.app.apply(file)
    for change in (
        lambda app: app.apply(bob.write("app.toml", APP)),
        lambda app: app.scale("mine", 0),
        lambda app: app.delete("mine"),
    ):
        with pytest.raises(RefusedError, match="belongs to daemon"):
            change(bob.client.app)
    head.client.app.restart("mine")
    assert bob.client.app.wait("mine", timeout_s=PATIENCE_S).owner == "daemon"
    uid, *variables = read(alice.folder / "check").splitlines()
    assert int(uid) == int(until(lambda: read(alice.folder / "instance"))) == alice.uid
    assert "ROOST_APP=mine" in variables and SECRET not in str(variables)
    head.client.app.delete("mine")
    head.client.app.wait("mine", timeout_s=PATIENCE_S)


def test_it_cannot_claim_a_group_that_its_owner_is_not_in(bob):
    with pytest.raises(RefusedError, match="accounting_group must be"):
        bob.client.app.apply(bob.write("app.toml", APP + 'submit.accounting_group = "physics"'))
    assert bob.client.apps() == []
