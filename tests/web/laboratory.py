"""A log of everyday troubles: a sweep, a workflow of eight splices that broke, and a burst of short jobs."""

import itertools
import math

from roost.events import models as ev
from roost.events.models.jobs import NodeStep
from roost.formats import dag
from roost.protocol.history import ERASED
from tests.projections.logs import Log

TISSUES = ["liver", "brain", "lung", "skin", "heart", "blood", "bone", "gut"]
CHUNKS = 18
HELD_ON_EXIT = "The job attribute OnExitHold expression 'ExitCode != 0' evaluated to TRUE"


class Laboratory(Log):
    """`ids` names its clusters, and `at` some of its positions."""

    def __init__(self):
        super().__init__()
        self.ids, self.at = {}, {}
        self.join()
        self._sweep()
        self.wait(31 * 86400)
        self._oddities()
        self._burst()
        self._splices()
        self._nested()

    def _sweep(self):
        grid = list(itertools.product(["0.0001", "0.001", "0.01", "0.1"], ["adam", "sgd", "<b>x</b>"]))
        rates, methods = map(list, zip(*grid, strict=True))
        cluster = self.ids["sweep"] = self.submit(
            len(grid),
            shared={"Cmd": "/lab/fit.py"},
            columns={"Arguments": [" ".join(each) for each in grid]},
            params={"rate": rates, "method": methods},
        )
        for proc, (rate, _) in enumerate(grid):
            run = self.match(cluster, proc).start()
            self.wait(1800)
            if proc < 9:
                score = round(0.9 - 0.1 * abs(3 + math.log10(float(rate))) - 0.01 * (proc % 3), 2)
                run.report(ev.MetricsReported, 5, metrics={"score": score, "steps": 12345678901})
            ending = {"exit_code": 0} if proc < 9 else {"exit_code": 3} if proc < 11 else {"exit_signal": 9}
            run.complete(1800, **ending)

    def _oddities(self):
        quoted = {"Cmd": "/bin/sh", "Arguments": "-c echo' 'hi;' 'exit' '7", "JobSuccessExitCode": 7}
        cluster = self.ids["quoted"] = self.submit(shared=quoted)
        run = self.match(cluster).start()
        self.wait(12)
        run.complete(10, exit_code=7)

        cluster = self.ids["held"] = self.submit(shared={"Cmd": "/bin/sim", "OnExitHold": {"expr": "true"}})
        run = self.match(cluster).start()
        run.report(ev.RunExited, 5, exit_code=42)
        run.decide(ev.ExitAccepted, exit_code=42)
        run.close("held")
        self.bulk(ev.JobsHeld, cluster, 0, 0, reason=HELD_ON_EXIT, code=3)

        cluster = self.ids["forgotten"] = self.submit(shared={"Cmd": ERASED})
        self.match(cluster).start().complete(exit_code=1)

        offer = ev.Offer(cpus=64, memory_mb=10**9, disk_kb=10**9, attributes={"LinkedPool": "campus"})
        self.add(ev.MachineJoined, machine="link.campus", offer=offer)
        far = {"cluster": self.submit(), "proc": 0, "run": 1}
        self.ids["far"] = far["cluster"]
        room = {"slot": 1, "cpus": 1, "memory_mb": 128, "disk_kb": 10}
        self.add(ev.JobMatched, machine="link.campus", pool="campus", **far, **room)
        self.add(ev.RunAccepted, "worker.link.campus", elapsed_s=0, **far)
        self.add(ev.RunForwarded, "worker.link.campus", elapsed_s=1, far_job="812.4", **far)

    def _burst(self):
        """In one instant, four runs are matched and eight more are put in line behind them."""
        self.join("m2")
        cluster = self.submit(12)
        for proc in range(12):
            run = {"cluster": cluster, "proc": proc, "run": 1}
            room = {"slot": proc % 4 + 1, "cpus": 2, "memory_mb": 128, "disk_kb": 10}
            self.at["lined up"] = self.add(ev.JobMatched, machine="m2", early=proc > 3 or None, **run, **room)
        for proc in range(4):
            declined = {"outcome": "declined", "started": False, "usage": ev.Usage()}
            self.add(ev.RunClosed, cluster=cluster, proc=proc, run=1, **declined)
        self.wait(1)
        for proc in range(4, 8):
            self.at["moved up"] = self.add(ev.SlotTaken, cluster=cluster, proc=proc, run=1)
        self.add(ev.MachineDrained, machine="m2", reason="new disk", by="ann")

    def _splices(self):
        """304 nodes. A chunk of the lung fails in its third job, and three of the gut's are on their way."""
        stages = [
            ["fetch"],
            *([f"{stage}_{n}" for n in range(CHUNKS)] for stage in ("align", "call")),
            ["merge"],
        ]
        names, edges = [], []
        for tissue in TISSUES:
            first = len(names)
            names += [f"variant_calling_{tissue}+{name}" for stage in stages for name in stage]
            aligns = list(range(first + 1, first + 1 + CHUNKS))
            edges += [([first], aligns), *(([n], [n + CHUNKS]) for n in aligns)]
            edges.append(([n + CHUNKS for n in aligns], [len(names) - 1]))
        flow = Workflow(self, names, edges)
        self.ids["workflow"] = flow.id
        lung, gut = "variant_calling_lung+", "variant_calling_gut+"
        special = {f"{gut}align_{n}" for n in (0, 1, 2)} | {f"{lung}align_7"}
        later = {name.replace("align", "call") for name in special} | {f"{lung}merge", f"{gut}merge"}
        for name in names:
            if name not in special | later:
                flow.tell(ev.NodeSucceeded, name)
        cluster = self.ids["broken"] = flow.submit(f"{lung}align_7", jobs=3)
        for proc, code in enumerate([0, 0, 2]):
            self.match(cluster, proc).start().complete(exit_code=code)
        flow.tell(ev.NodeFailed, f"{lung}align_7", returned=2, reason=f"job {cluster}.2 exited with code 2")
        flow.add(ev.NodesBlocked, nodes=[(names.index(lung + name),) * 2 for name in ("call_7", "merge")])
        self.match(flow.submit(f"{gut}align_0")).start()
        flow.submit(f"{gut}align_1")
        cluster = self.ids["stuck"] = flow.submit(f"{gut}align_2", jobs=2)
        self.bulk(ev.JobsHeld, cluster, 1, 1, reason="Cannot open the input gut.fq", code=13)

    def _nested(self):
        """A workflow that continues the last one. A node has failed two sub-DAGs down, and a script too."""
        outer = Workflow(self, ["inner", "checked"], [], continues=self.ids["workflow"])
        middle = Workflow(self, ["inner"], [], cluster=outer.submit("inner"))
        lowest = Workflow(self, ["a", "b"], [], cluster=middle.submit("inner"))
        lowest.tell(ev.NodeFailed, "a", returned=1, reason="its PRE script exited with code 1")
        self.match(outer.submit("checked")).start().complete()
        outer.tell(ev.NodeFailed, "checked", returned=1, reason="its POST script exited with code 1")
        self.ids |= {"outer": outer.id, "middle": middle.id}


class Workflow:
    """A node named `inner` is a sub-DAG."""

    def __init__(self, log, names, edges, cluster=None, **loaded):
        self.log, self.names = log, names
        self.id = cluster or log.submit(shared={"Cmd": "condor_dagman", "Arguments": "-f -Dag genome.dag"})
        self.add(ev.ManagerStarted, proc=0, owner="ann")
        self.add(ev.WorkflowLoading)
        nodes = [dag.Node(name, "/", "subdag" if name == "inner" else "job") for name in names]
        self.add(ev.GraphExtended, first_node=0, nodes=nodes, edges=edges)
        files = ["/lab/genome.dag"]
        self.add(ev.WorkflowLoaded, dag_files=files, settings=dag.Settings(), category_limits={}, **loaded)

    def add(self, kind, **fields):
        return self.log.add(kind, kind.written_by, cluster=self.id, **fields)

    def tell(self, kind, name, **fields):
        return self.add(kind, node=self.names.index(name), name=name, **fields)

    def submit(self, name, jobs=1):
        log, node = self.log, self.names.index(name)
        self.add(ev.NodesReadied, nodes=[(node, node)])
        self.tell(ev.SubmissionAsked, name, step=node)
        cluster = log.clusters = log.clusters + 1
        step = NodeStep(workflow=self.id, node=node, step=node)
        log.add(ev.ClusterReserved, cluster=cluster, owner="ann", submit_host="here", for_node=step)
        shared = {"DAGNodeName": name, "Cmd": "/lab/step"}
        log.add(
            ev.JobsDescribed, cluster=cluster, part=0, first_proc=0, count=jobs, shared=shared, columns={}
        )
        log.bulk(ev.JobsSubmitted, cluster, 0, jobs - 1)
        log.wait(5)
        return cluster
