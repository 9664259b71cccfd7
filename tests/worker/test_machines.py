"""Several workers in one pool."""

import pytest

from roost.events.errors import RoostError
from roost.protocol.home import is_locked
from roost.services.model import settings
from tests.pools import is_alive, read, script, until


def test_each_machine_has_its_own_worker_and_keeper(make_pool):
    pool = make_pool(machine="a", machines={"b": {"cpus": 2}})
    offered = {each.machine: (each.cpus, each.memory_mb) for each in pool.client.machines()}
    assert offered == {"a": (4, 8192), "b": (2, 8192)}
    script("job.sh", "echo on $1; echo $$ > $1.pid; exec sleep 600")
    cluster = pool.submit("""
        executable = job.sh
        arguments = $(name)
        output = $(name).out
        requirements = Machine == "$(name)"
        queue name in a b
    """)
    pids = [int(until(lambda name=name: read(f"{name}.pid"))) for name in "ab"]
    pool.kill("worker.b")
    assert [pool.client.tail(f"{cluster}.{proc}")[0] for proc in (0, 1)] == [b"on a\n", b"on b\n"]
    assert all(map(is_alive, pids))
    locks = list(pool.home.path.rglob("keeper.lock"))
    assert [is_locked(lock) for lock in locks] == [True, True]
    pool.down()
    assert not any(map(is_alive, pids)) and not any(map(is_locked, locks))


def test_a_machine_inherits_what_its_table_leaves_out(monkeypatch):
    monkeypatch.setenv("ROOST_CONTINUE", "LoadAvg < 1")
    table = {"memory": "1GB", "attributes": {"Rack": 2}, "hooks": {"timeout": 5}}
    first = {"cpus": 3, "attributes": {"Site": "lab", "Rack": 1}, "hooks": {"after_run": ["true"]}}
    loaded = settings.load(None, first | {"machines": {"b": table}})
    b = settings.Settings.model_validate_json(loaded.model_dump_json()).for_machine("b")
    assert (b.machine, b.cpus, b.memory, b.continue_) == ("b", 3, 1024, "LoadAvg < 1")
    assert (b.attributes, b.hooks.after_run, b.hooks.timeout) == ({"Site": "lab", "Rack": 2}, ["true"], 5)


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ({"machines": {"b": {"cpu": 1}}}, "did you mean `machines.b.cpus`"),
        ({"machines": {"b": {"lease": 1}}}, "unknown setting `machines.b.lease`"),
        ({"machines": {"b": {"preempt": "1 +"}}}, "bad setting `machines.b.preempt`"),
        ({"machines": {"../b": {}}}, "is not a name"),
        ({"machine": "b", "machines": {"b": {}}}, "already the name"),
        ({"scheduler": {"halflife": 1}}, "did you mean `scheduler.half_life`"),
        ({"ports": [2000, 1000]}, "first port is above"),
        ({"gpus": [{"Id": 1}, {}]}, "same Id"),
        ({"resources": {"Memory": 1}}, "not a custom resource"),
    ],
)
def test_bad_settings_are_named(flags, fault):
    with pytest.raises(RoostError, match=fault):
        settings.load(None, flags)
