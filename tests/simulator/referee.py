"""The guarantees. The referee keeps a model of its own from the log, and sees every process and file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from roost.events import models as ev
from roost.events.commits import decode, renewal_in
from roost.formats import holds
from roost.protocol import calls, commands, steering
from roost.protocol.apps import ChangeApp
from roost.protocol.selection import from_ranges
from tests.simulator.apps import AppRules
from tests.simulator.clouds import CloudRules
from tests.simulator.preemption import PreemptionRules, cpus_held
from tests.simulator.replay import Replay

RECORDED_COMMANDS = {
    each.subject
    for each in (commands.Reserve, commands.Submit, commands.Act, commands.Edit, steering.Pause, ChangeApp)
}
FORCED = "by force"
# A worker that is up and awake for this long has dealt with the runs of a keeper that died.
ORPHAN_S = 1.0


@dataclass(eq=False)
class Run:
    match: ev.JobMatched
    holds_room: bool
    lenders: Sequence["Run"] = ()
    suspended_at: float | None = None
    final_report: ev.FinalReport | None = None
    exit: ev.ExitAccepted | None = None
    has_outputs: bool = False
    landing: ev.OutputsLanded | ev.OutputsFailed | None = None
    has_kept_files: bool = False
    ended: bool = False
    is_closed: bool = False
    forced: bool = False


class Referee:
    def __init__(self, kernel, pool):
        self.kernel, self._pool, self._require = kernel, pool, kernel.require
        self.replay = Replay(kernel)
        self.queue, self.history, self.runs, self.ads = {}, {}, {}, {}
        self.apps, self.clouds = AppRules(self, pool), CloudRules(self, pool)
        self._rules = self.apps, self.clouds, PreemptionRules(self, pool)
        self.workflow_outcomes = {}
        self.counts = Counter()
        # Machines on which a run may be lost, as their lease is short or their keeper has died.
        self.may_lose_runs = set()
        self._once, self._deposed = set(), set()
        self._writers, self._cpus, self._arguments, self._node_steps = {}, {}, {}, {}
        self._scripts, self._nodes_done = {}, set()

    def once(self, *what):
        self._require(what not in self._once, f"twice: {' '.join(map(str, what))}")
        self._once.add(what)

    def committed(self, commit, process):
        batch = decode(commit, self.replay.state.cursor)
        if renewal_in(commit):
            self.counts["renewal"] += 1
            self.replay.apply(batch)
            return
        epoch, holder = self._writers.get(batch.writer, (0, None))
        self._writers[batch.writer] = batch.epoch, process
        self._deposed |= {holder} - {process}
        self._require(batch.epoch > epoch or holder is process, f"two processes write as {batch.writer}")
        for event in batch.events:
            self.kernel.tell((process.name, event))
            self.counts[event.type] += 1
            if isinstance(event, ev.RunEvent):
                self._about_run(event)
            else:
                self._about_jobs(event)
                self._about_workflow(event)
            for rules in self._rules:
                if self.kernel.violation:
                    return
                rules.judge(event)
        self.replay.apply(batch)
        self._require(
            self.replay.queue() == self.queue.keys(), "a job is in neither queue nor history, or in both"
        )

    def stepped(self, process, service):
        # One that has just read of its successor is about to exit.
        if process not in self._deposed:
            self.replay.compare(process, service)

    def answered(self, subject, headers, reply):
        if subject in RECORDED_COMMANDS and reply.headers[calls.STATUS_HEADER] == calls.Status.LAST:
            is_logged = ("answer to", headers[calls.ID_HEADER]) in self._once
            self._require(is_logged, f"{subject} was acknowledged and is not in the log")

    def job_started(self, job):
        self.kernel.tell(f"{job.name} starts on {job.host.name}")
        self.once("start", job.attempt, "of", job.name)
        run = self.runs.get(job.run_id)
        if run is None or run.match.machine != job.host.name or (run.ended and not run.forced):
            self.kernel.violated(f"{job.name} runs unrecorded on {job.host.name}")
            return
        cpus = cpus_held([self.runs[each.run_id] for each in job.host.programs.values()])
        self._require(cpus <= self._cpus[job.host.name], f"processes hold {cpus} cpus of {job.host.name}")

    def script_started(self, argv):
        self.kernel.tell(f"{self.kernel.current.name} runs {' '.join(argv[1:])}")
        asked = self._scripts[tuple(argv[1:])]
        is_recorded = ("end of script", asked.cluster, asked.step) in self._once
        self._require(not is_recorded, f"the script {argv[1:]} is run again after its result was recorded")

    def runs_on(self, machine):
        return [each.live for each in self.queue.values() if each.live and each.live.match.machine == machine]

    def check_outputs(self, job):
        if (accepted := self.history[job].accepted) and job[0] not in self.apps.clusters:
            name, steps = "{}.{}.{}".format(*accepted.run_id), int(self._arguments[job[0]].split()[1])
            expected = {"result": name, "out": "".join(f"step {n}\n" for n in range(1, steps)) + f"{name}\n"}
            for stem, text in expected.items():
                path = Path(self._pool.user_folder, "{}.{}.{}".format(stem, *job))
                found = path.read_text() if path.is_file() else None
                self._require(found == text, f"run {name} completed its job, and {path.name} holds {found!r}")

    def _about_jobs(self, event):
        jobs = [(event.cluster, n) for n in from_ranges(event.procs)] if hasattr(event, "procs") else []
        match event:
            case ev.CommandAnswered():
                self.once("answer to", event.command_id)
            case ev.MachineJoined():
                self._cpus[event.machine] = event.offer.cpus
            case ev.JobsDescribed():
                self.ads[event.cluster] = event.shared
                self._arguments[event.cluster] = event.shared.get("Args") or event.shared.get("Arguments")
            case ev.JobsSubmitted():
                for job in jobs:
                    self.once("submission of", job)
                    self.queue[job] = SimpleNamespace(
                        runs=0, live=None, accepted=None, removed=False, is_blocked=False, is_held=False
                    )
            case ev.JobsHeld(by="policy"):
                for job in map(self.queue.get, jobs):
                    is_earned = job.is_blocked and job.accepted and event.code == holds.TRANSFER_OUTPUT_ERROR
                    self._require(is_earned, f"a sound job is held: {event.reason}")
                    job.is_held = True
            case ev.JobsHeld() | ev.JobsReleased():
                # Each command of the workload has a reason of its own.
                for job in jobs:
                    self.once(event.type, job, event.reason)
                    self.queue[job].is_held = isinstance(event, ev.JobsHeld)
            case ev.JobsRemoved():
                for job in jobs:
                    self.queue[job].removed, self.queue[job].accepted = True, None
                self._leave([] if event.stays else jobs)
            case ev.JobsLeftQueue():
                self._leave(jobs)
            case ev.JobCompleted():
                self.once("completion of", job := (event.cluster, event.proc))
                is_earned = self.queue[job].accepted or event.cluster in self.workflow_outcomes
                self._require(is_earned and not self.queue[job].removed, f"job {job} completes with no exit")
                self._leave([job])
                self.check_outputs(job)

    def _leave(self, jobs):
        for job in jobs:
            self.history[job] = self.queue.pop(job)
            self._require(not self.history[job].live, f"job {job} leaves the queue with a live run")

    def _about_run(self, event):
        name, run = "{}.{}.{}".format(*event.run_id), self.runs.get(event.run_id)
        job = self.queue.get((event.cluster, event.proc))
        if isinstance(event, ev.JobMatched):
            self._matched(event, job, name)
        elif isinstance(event, ev.SlotTaken):
            run.holds_room = True
            self._check_room(run.match.machine)
        elif isinstance(event, ev.DeliveryAsked):
            self.once("delivery of", name)
            run.has_outputs = True
        elif isinstance(event, ev.OutputsLanded | ev.OutputsFailed):
            self._landed(event, run, job, name)
        elif isinstance(event, ev.Report):
            self.once("report", event.type, name, event.occurred_at)
            run.has_kept_files |= isinstance(event, ev.FilesKept)
            if isinstance(event, ev.FinalReport):
                run.final_report = run.final_report or event
                self._ended(run, name)
        elif isinstance(event, ev.ExitAccepted):
            is_true = (
                isinstance(run.final_report, ev.RunExited) and run.final_report.exit_code == event.exit_code
            )
            self._require(
                job and job.live is run and is_true, f"an exit is accepted that run {name} did not report"
            )
            self.once("accepted exit of", name)
            run.exit, run.has_outputs = event, bool(event.outbox)
        elif isinstance(event, ev.RunClosed):
            self.once("closing of", name)
            self.counts[f"run {event.outcome}"] += 1
            run.forced = event.outcome == "removed" and FORCED in event.reason
            self._require(
                run.forced or run.landing or not run.has_outputs,
                f"run {name} is closed before its outputs land",
            )
            run.is_closed = True
            job.live, job.accepted = None, run.exit if event.outcome == "completed" else None
            if event.outcome == "lost" and event.started:
                self._require(run.match.machine in self.may_lose_runs, f"run {name} is lost within its lease")
            self._ended(run, name)

    def _landed(self, event, run, job, name):
        run.landing = event
        if isinstance(event, ev.OutputsLanded):
            self.once("landing of", name)
            self.counts["delivery by a release"] += run.is_closed and not run.forced
        elif not run.forced:
            is_earned = event.outputs == "kept" and (event.cluster, event.proc) in self._pool.obstacles
            self._require(is_earned, f"the sound outputs of run {name} do not land: {event.reason}")
        if job:
            job.is_blocked = isinstance(event, ev.OutputsFailed)

    def _matched(self, match, job, name):
        if not job or job.live or job.removed or match.run != job.runs + 1:
            self.kernel.violated(f"run {name} is not the one next run of a job in the queue")
            return
        self._require(not job.accepted, f"run {name} repeats a run that completed")
        job.runs += 1
        job.live = self.runs[match.run_id] = Run(match, holds_room=not match.early)
        job.live.lenders = [self.queue[each].live for each in match.lenders or ()]
        self._check_room(match.machine)

    def _check_room(self, machine):
        cpus = cpus_held([each for each in self.runs_on(machine) if each.holds_room])
        self._require(cpus <= self._cpus[machine], f"runs hold {cpus} cpus of {machine}")

    def _ended(self, run, name):
        run.ended = True
        machine = self._pool.workers[run.match.machine]
        for job in machine.host.programs.values():
            if job.name == name and not run.forced:
                # With the keeper dead and the worker away, nothing is left that could end it.
                is_untended = job.orphaned_at and not machine.awake_for(ORPHAN_S, since=job.orphaned_at)
                self._require(is_untended, f"a process outlives run {name}")

    def _about_workflow(self, event):
        match event:
            case ev.ClusterReserved(for_node=ev.NodeStep() as step):
                self._node_steps[event.cluster] = step
            case ev.JobsSubmitted() if step := self._node_steps.get(event.cluster):
                # The arguments name the node and its try.
                self.once("submission of node", step.workflow, self._arguments[event.cluster])
            case ev.ScriptAsked() | ev.SubmissionAsked():
                is_ready = self._pool.parents[event.name] <= self._nodes_done
                self._require(is_ready, f"node {event.name} starts before its parents are done")
                if isinstance(event, ev.ScriptAsked):
                    self.once("request for the script", *event.argv[1:])
                    self._scripts[tuple(event.argv[1:])] = event
            case ev.ScriptEnded():
                self.once("end of script", event.cluster, event.step)
            case ev.NodeSucceeded():
                self.once("success of node", event.name)
                self._nodes_done.add(event.name)
            case ev.WorkflowEnded():
                self.once("end of workflow", event.cluster)
                self.workflow_outcomes[event.cluster] = event.outcome
                is_whole = event.outcome == "succeeded" and self._nodes_done == self._pool.parents.keys()
                is_removed = (
                    event.outcome == "removed"
                    and self.history.get((event.cluster, 0), self.queue.get((event.cluster, 0))).removed
                )
                self._require(is_whole or is_removed, f"a sound workflow {event.outcome}: {event.reason}")
