"""The format of state checkpoints, and what it does when the classes have changed."""

import pickle
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.services.model import accounts, claims
from roost.services.runtime.checkpoints import changes
from roost.services.runtime.checkpoints.encoding import CheckpointError, decode, encode
from roost.services.runtime.checkpoints.files import Checkpoint
from roost.services.runtime.checkpoints.states import States
from tests.upgrade.outlines import first_difference


def with_jobs(count, columns):
    states, about = States(), {"occurred_at": 1.0, "cluster": 1}
    shared = {"Cmd": "/bin/shared-secret", "RequestCpus": 2, "UserLog": "/job.log"} if columns else {}
    events = [
        ev.ClusterReserved(**about, owner="ada", submit_host="head"),
        ev.JobsDescribed(**about, part=0, first_proc=0, count=count, shared=shared, columns=columns),
        ev.JobsSubmitted(**about, procs=[(0, count - 1)], by="ada"),
        ev.JobsEdited(**about, procs=[(1, 1)], by="ada", attributes={"Note": "edited-secret"}),
        ev.JobsHeld(**about, procs=[(1, 1)], by="ada", reason="held-secret", code=1, subcode=0),
    ]
    states.apply(Batch("scheduler", 1, events, Cursor(1, len(events), 1.0, "first")))
    return states


def replace_class(monkeypatch, module, kind):
    kind.__module__, kind.__qualname__ = module.__name__, kind.__name__
    monkeypatch.setattr(module, kind.__name__, kind, raising=False)


def test_a_million_idle_jobs_share_one_record_and_cost_a_few_bytes_each():
    data = with_jobs(1_000_000, {}).encode()
    records = States.decode(data).pool.clusters[1].records
    assert len(records) == 1_000_000 and len(set(map(id, records))) == 2
    assert len(data) < 2 * 4 * len(records)


def test_what_can_be_worked_out_again_is_left_out():
    states = with_jobs(100, {"Args": [str(number) for number in range(100)]})
    before = states.encode()
    assert states.pool.clusters[1].ad(7).evaluate("Args") == "7"
    assert states.encode() == before
    assert first_difference(States.decode(before).by_service, states.by_service) is None


def test_new_fields_get_their_defaults_and_renamed_ones_their_values(monkeypatch):
    data = encode([accounts.Ledger(2, 3.0, 4.0, 5.0), accounts.Ledger(), claims.Hold("event", "record")])

    @dataclass
    class Account:
        gpus: list = field(default_factory=list)
        cpus: int = 0
        usage: float = 0.0
        cpu_s: float = 0.0
        cpu_hours: float = 0.0

    class Hold(NamedTuple):
        record: object
        event: object
        until: float = 9.0

    replace_class(monkeypatch, accounts, Account)
    replace_class(monkeypatch, claims, Hold)
    monkeypatch.delattr(accounts, "Ledger")
    with pytest.raises(CheckpointError, match=r"no class services\.model\.accounts\.Ledger"):
        decode(data, 1)
    name = "services.model.accounts.Account"
    monkeypatch.setattr(changes, "MOVED", {"services.model.accounts.Ledger": name})
    with pytest.raises(CheckpointError, match="has no running_cpus, since"):
        decode(data, 1)
    monkeypatch.setattr(changes, "RENAMED", {(name, "running_cpus"): "cpus", (name, "since"): None})
    upgrade = changes.Upgrade(2, name, lambda each: setattr(each, "cpu_hours", each.cpu_s / 3600))
    monkeypatch.setattr(changes, "UPGRADES", [upgrade])
    first, second, hold = decode(data, 1)
    assert vars(first) == vars(Account([], 2, 3.0, 4.0, 4.0 / 3600)) and first.gpus is not second.gpus
    assert hold == Hold("record", "event", 9.0)
    assert decode(data, 2)[0].cpu_hours == 0


def test_only_the_states_own_classes_are_written_or_read():
    with pytest.raises(CheckpointError, match="cannot hold a function"):
        encode([lambda: None])
    with pytest.raises(CheckpointError, match="does not fit"):
        decode(pickle.dumps(print), 1)


def test_damage_and_newer_formats_are_named():
    data = States().encode()
    for spoilt in (data[:-1], data[:100] + b"?" + data[101:]):
        with pytest.raises(CheckpointError, match="damaged"):
            States.decode(spoilt)
    with pytest.raises(CheckpointError, match="a newer Roost wrote it"):
        States.decode(Checkpoint(changes.VERSION + 1, Cursor(), b"").to_bytes())


@pytest.mark.parametrize("count", [3, 100])
def test_forgetting_erases_one_jobs_text(count):
    states = with_jobs(count, {"Args": [f"own-secret-{number}." for number in range(count)]})
    states.forget(1, 1, lambda name: name == "RequestCpus")
    data = states.encode()
    assert not any(text in data for text in (b"own-secret-1.", b"edited-secret", b"held-secret"))
    cluster = States.decode(data).pool.clusters[1]
    assert (cluster.value(2, "Args"), cluster.value(2, "Cmd")) == ("own-secret-2.", "/bin/shared-secret")
    assert cluster.facts(1).status == "held"
    states.forget(1, 1, lambda name: name == "RequestCpus", with_shared=True)
    assert b"shared-secret" not in states.encode() and states.pool.clusters[1].value(1, "RequestCpus") == 2
