"""The tables `clouds` and `vms`."""

import pytest

from roost.events import models as ev
from tests.projections.logs import Log

OFFER = ev.Offer(cpus=4, memory_mb=8000, disk_kb=9000, attributes={})


class CloudLog(Log):
    def tell(self, kind, **fields):
        return self.add(kind, "cloud", cloud="west", **fields)

    def configure(self, max_vms=3):
        types = [ev.VmType(name="big", offer=OFFER)]
        settings = {"driver": "ec2", "tag": "t", "priority": 0, "aliases": ["cheap"], "vm_types": types}
        return self.tell(ev.CloudConfigured, max_vms=max_vms, **settings)

    def request(self, vm, price, spot=False):
        size = {"cpus": 4, "memory_mb": 8000, "gpus": 0}
        return self.tell(ev.VmRequested, vm=vm, vm_type="big", spot=spot, price=price, reason="jobs", **size)


def test_hours_cost_and_goodput_now_and_earlier():
    log = CloudLog()
    log.configure()
    for vm, price, spot in (("fixed", 2.0, False), ("spot", 1.0, True), ("refused", 9.0, False)):
        log.request(vm, price, spot)
    log.tell(ev.VmEnded, vm="refused", cause="refused", reason="no quota")
    log.wait(60)
    for vm in ("fixed", "spot"):
        log.tell(ev.VmStarted, vm=vm, provider_id=f"i-{vm}")
    log.join("spot")
    log.tell(ev.VmJoined, vm="spot", disk_kb=9000)
    log.submit()
    run = log.match(machine="spot").start(0, 0)
    log.wait(1800)
    run.complete(1800)
    halfway = log.tell(ev.CloudPriced, prices={"big": 3.0})
    log.wait(1800)
    log.tell(ev.VmEnded, vm="spot", cause="reclaimed", reason="taken back")
    log.add(ev.MachineLeft, machine="spot", reason="its VM is gone")
    log.wait(3600)
    log.tell(ev.CloudPriced, prices={"big": 50.0})
    views = log.views()

    assert views.sql(
        "SELECT id, state, end_cause, price, hours, cost, goodput_s FROM vms ORDER BY id"
    ).rows == [
        ("fixed", "booting", None, 2.0, 2.0, 4.0, 0.0),
        ("refused", "ended", "refused", 9.0, 0.0, 0.0, 0.0),
        ("spot", "ended", "reclaimed", 3.0, 1.0, 2.0, 1800.0),
    ]
    sums = "FROM clouds SELECT vms, booting_vms, cpus, disk_kb, price,"
    sums += " vm_hours, cpu_hours, cost, goodput_cpu_hours"
    assert views.sql(sums).rows == [(1, 1, 4, 0, 2.0, 3.0, 12.0, 6.0, 1.0)]
    assert views.sql(sums, at=halfway).rows == [(2, 1, 8, 9000, 5.0, 1.0, 4.0, 1.5, 1.0)]
    assert views.sql(sums, at=0).rows == []
    assert [len(views.machines(at=at)) for at in (halfway, None)] == [1, 0]


@pytest.fixture(scope="module")
def steered():
    log, at = CloudLog(), {}
    at["configured"] = log.configure()
    at["disabled"] = log.tell(ev.CloudDisabled, by="ada", reason="dear")
    at["quota"] = log.tell(ev.CloudQuotaSet, max_vms=1, by="ada")
    at["reloaded"] = log.configure()
    at["backed off"] = log.tell(ev.CloudBackedOff, until=log.now + 60, reason="full")
    at["enabled"] = log.tell(ev.CloudEnabled, by="ada")
    at["raised"] = log.configure(max_vms=5)
    at["removed"] = log.tell(ev.CloudRemoved)
    return log.views(), at


@pytest.mark.parametrize(
    ("step", "row"),
    [
        ("configured", (True, None, 3, None)),
        ("reloaded", (False, "dear", 1, None)),
        ("backed off", (False, "dear", 1, "full")),
        ("enabled", (True, None, 1, None)),
        ("raised", (True, None, 5, None)),
        ("removed", (False, None, 5, None)),
    ],
)
def test_what_administrators_set_outlives_a_reload(steered, step, row):
    views, at = steered
    found = views.sql("SELECT enabled, disabled_reason, max_vms, back_off_reason FROM clouds", at=at[step])
    assert found.rows == [row]
