"""The tables `[flock.NAME]`: their faults, and what a reload makes of them."""

import pytest

from roost.events.errors import RoostError
from roost.protocol.addresses import make_token
from roost.services.model import settings
from roost.services.supervisor.reloading import plan

ADDRESS = {"url": "tls://127.0.0.1:1", "user": "guest", "password": "secret"}
TOKEN = make_token("user", ADDRESS)


def load(**flock):
    return settings.load(None, {"flock": flock})


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"a": {}}, "`flock.a.token` is missing"),
        ({"a": {"token": TOKEN[:-9]}}, "`flock.a.token`.*cut short"),
        ({"a": {"token": make_token("worker", ADDRESS)}}, "that is a worker token"),
        ({"a": {"token": TOKEN, "recal_after": 1}}, "did you mean `flock.a.recall_after`"),
        ({"slurm": {"token": TOKEN}}, "taken by the link to Slurm"),
    ],
)
def test_a_fault_is_named(tables, words):
    with pytest.raises(RoostError, match=words):
        load(**tables)


def test_a_link_has_the_heads_plugins_and_s3_service_but_none_of_its_other_variables():
    service = {"AWS_ENDPOINT_URL": "https://s3.example.org"}
    given = {"transfer_plugins": ["/bin/plugin"], "environment": service | {"AWS_SECRET_ACCESS_KEY": "heads"}}
    link = settings.load(None, given).for_link("link.a")
    assert (list(map(str, link.transfer_plugins)), link.environment) == (["/bin/plugin"], service)


def test_a_link_whose_table_is_removed_stays_to_bring_its_jobs_home_and_sends_no_more():
    new, outcome = plan(load(a={"token": TOKEN}, b={"token": TOKEN}), load(b={"token": TOKEN}))
    assert (new.flock["a"].cpus, outcome.restarted, outcome.need_restart) == (0, ["link.a"], ["flock.a"])
    assert TOKEN not in repr(new)
