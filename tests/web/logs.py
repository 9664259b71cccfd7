"""One log with something for every page, and text that would do harm if it were not kept as text."""

from roost.events import models as ev
from roost.events.models.sharing import Scope
from tests.apps.harness import load
from tests.projections.test_workflow_views import Flow

MARKUP = """"'></textarea></script></title><img src=x onerror=alert(1)><a href="//example.invalid">&amp;"""
FORMULA = '=HYPERLINK("x")'
# One address for each kind of page.
PAGES = ["/", "/queue", "/history", "/jobs/6.0", "/machines", "/machines/m1", "/workflows", "/workflows/1"]
PAGES += ["/clouds", "/apps", "/apps/site", "/sql", "/results", "/results/6", "/usage"]


def eventful():
    """The log, and the positions of some of its moments. Cluster 1 is a workflow."""
    flow, at = Flow(), {}
    log = flow.log
    flow.load(["a", "b", MARKUP, "d"], [([0], [1, 2]), ([1, 2], [3])])
    flow.begin()
    flow.move(ev.NodesReadied, "a")
    flow.run("a", 1, 10)
    at["a done"] = flow.tell(ev.NodeSucceeded, "a")
    flow.move(ev.NodesReadied, "b", MARKUP)
    flow.run("b", 0, 5)
    flow.tell(ev.NodeSucceeded, "b")
    flow.run(MARKUP, 2, 3)
    flow.tell(ev.NodeFailed, MARKUP, returned=1, reason=MARKUP)
    flow.move(ev.NodesBlocked, "d")
    _checkpointing_job(log, at)
    _troubles(log)
    _cloud(log, at)
    _app(log, at)
    return log, at


def _checkpointing_job(log, at):
    """Job 5.0, which is evicted once, and 119 more that wait."""
    shared = {"Cmd": "/bin/train", "RequestCpus": 2}
    log.submit(120, owner="bob", shared=shared, columns={"Args": [f"seed={n}" for n in range(120)]})
    at["submitted"] = len(log.messages)
    run = log.match(5).start()
    at["started"] = len(log.messages)
    log.wait(22)
    run.checkpoint(20, 22)
    run.report(ev.RunRestarted, 23)
    log.wait(8)
    run.report(ev.RunEvicted, 30, reason="the owner came back")
    run.close("evicted")
    at["evicted"] = log.add(ev.JobRequeued, **run.job, reason="the owner came back")
    log.wait(10)
    run = log.match(5, run=2).start()
    log.wait(10)
    run.complete(10, exit_code=3)


def _troubles(log):
    """Job 6.0 is held and 6.1 runs; m2 is absent, and m1 is quarantined."""
    shared = {"Cmd": MARKUP, "Args": FORMULA, "JobBatchName": MARKUP, "Note": MARKUP}
    cluster = log.submit(2, owner=MARKUP, shared=shared, params={MARKUP: [MARKUP, "oak"]})
    log.bulk(ev.JobsHeld, cluster, 0, 0, reason=MARKUP, code=1)
    log.match(6, 1).start().report(ev.MetricsReported, 3, metrics={"score": 0.93, "loss": None})
    log.join("m2")
    log.wait(20)
    log.add(ev.MachineAbsent, machine="m2", reason=MARKUP)
    log.add(ev.MachineQuarantined, machine="m1", scope=Scope(owner="bob"), reason=MARKUP, by="ann")


def _cloud(log, at):
    def tell(kind, **fields):
        return log.add(kind, "cloud", cloud="west", **fields)

    tell(ev.CloudConfigured, driver="ec2", tag="t", priority=0, aliases=[], max_vms=3, vm_types=[])
    size = {"vm_type": "big", "cpus": 8, "memory_mb": 8000, "gpus": 0}
    for vm in ("vm1", "vm2"):
        tell(ev.VmRequested, vm=vm, spot=True, price=200, reason="jobs wait", **size)
        tell(ev.VmStarted, vm=vm, provider_id=vm)
        log.join(vm)
        at["joined"] = tell(ev.VmJoined, vm=vm, disk_kb=9000)
    log.wait(18)
    tell(ev.VmEnded, vm="vm1", cause="reclaimed", reason=MARKUP)
    log.add(ev.MachineLeft, machine="vm1", reason="its VM is gone")


def _app(log, at):
    def tell(kind, **fields):
        return log.add(kind, "apps", app="site", **fields)

    spec = load('name = "site"\ncommand = "serve"').spec | {"command": MARKUP}
    tell(ev.AppCreated, owner="ann")
    tell(ev.AppVersionAdded, version=1, spec=spec, by="ann")
    tell(ev.AppScaled, instances=2, by="ann")
    tell(ev.AppUpdateBegun, version=1, cause="apply", by="ann")
    asked = {name: spec[name] for name in ("submit_host", "job", "health", "placement")}
    at["app begun"] = tell(ev.InstanceAsked, instance=1, version=1, owner="ann", **asked)
    place = {"cluster": 6, "machine": "m1", "host": "m1.example", "ports": {"http": 20000}}
    tell(ev.InstanceChanged, instance=1, state="healthy", **place)
