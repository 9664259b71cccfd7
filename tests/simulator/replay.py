"""The log, folded from its start by a reader that never crashes. Live services and user logs must agree."""

from collections import Counter, defaultdict
from pathlib import Path

from roost.formats.userlog.reading import LogFollower
from roost.services.access.state import State
from roost.services.apps.state import State as AppsState
from roost.services.model.fleet import Fleet

SUBMITTED, TERMINATED, ABORTED = 0, 5, 9


class Replay:
    def __init__(self, kernel):
        self._require = kernel.require
        self.state, self.fleet, self._apps = State(), Fleet(), AppsState()
        self._parts = {
            "pool": (self.state, _outline_of_pool),
            "workflows": (self.state, _outline_of_workflows),
            "apps": (self._apps, _outline_of_apps),
            "fleet": (self, _outline_of_fleet),
        }
        self.user_logs = defaultdict(str)
        self._compared = {}

    def apply(self, batch):
        position = self.state.cursor.position
        self.state.apply(batch)
        for event in batch.events:
            self._apps.apply(event, batch.end.at)
            if type(event) in Fleet.wants:
                self.fleet.apply(event)
        for record in self.state.recorder.records_after(position):
            self.user_logs[record.path] += record.text

    def queue(self):
        clusters = self.state.pool.clusters.values()
        return {(each.number, n) for each in clusters for n, record in enumerate(each.records) if record}

    def compare(self, process, service):
        """If it stands at the end of the log, with no decision on its way there."""
        if self._compared.get(service) == self.state.cursor.sequence:
            return
        replica = getattr(service, "replica", None)
        if replica and replica.own_events_ahead:
            return
        state = replica.state if replica else getattr(service, "state", None)
        if state and service.cursor.sequence == self.state.cursor.sequence:
            self._compared[service] = self.state.cursor.sequence
            for part, (owner, outline) in self._parts.items():
                if hasattr(state, part):
                    live, replayed = outline(getattr(state, part)), outline(getattr(owner, part))
                    if live != replayed:
                        self._require(False, f"{process.name} has\n{live}\nand a replay gives\n{replayed}")

    def check_user_logs(self):
        """True if they are complete. At every moment, each must be a beginning of what it will be."""
        complete = True
        for path, expected in self.user_logs.items():
            found = _read(path)
            self._require(
                expected.startswith(found), f"the user log {Path(path).name} has an event twice or amiss"
            )
            complete &= found == expected
        return complete

    def check_endings(self, path, history):
        """By the referee's own model, and not by the code that makes records."""
        found = Counter((each.code, each.cluster, each.proc) for each in LogFollower(path).records())
        for job, story in history.items():
            counts = [found[code, *job] for code in (SUBMITTED, TERMINATED, ABORTED)]
            is_right = counts[:2] == [1, not story.removed] and bool(counts[2]) == story.removed
            self._require(is_right, f"the user log has job {job} submitted, ended and aborted {counts} times")


def _read(path):
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode()
    except FileNotFoundError:
        return ""


def _timeless(facts):
    return [_timeless(each) if isinstance(each, tuple) else each for each in facts if type(each) is not float]


def _outline_of_pool(pool):
    """Without times: a writer applies its own events by its clock, and a replay by the broker's."""
    jobs = {
        (cluster.number, proc): (_timeless(record.facts), *record[1:])
        for cluster in pool.clusters.values()
        for proc, record in enumerate(cluster.records)
        if record
    }
    runs = {
        job: (
            run.match,
            run.status,
            run.final_report,
            run.exit,
            run.landing,
            run.eviction,
            run.checkpoint_to_accept,
        )
        for job, run in pool.runs.items()
    }
    machines = {
        name: (each.absent_reason, each.drain_reason, each.free("cpus"), each.free("memory_mb"))
        for name, each in pool.machines.items()
    }
    return pool.next_cluster, {n: each.manager for n, each in pool.clusters.items()}, jobs, runs, machines


def _outline_of_apps(apps):
    return {
        name: vars(app) | {"instances": [vars(each) for each in app.instances.values()]}
        for name, app in apps.items()
    }


def _outline_of_fleet(fleet):
    vms = {name: vars(vm) | {"expected": vm.expected.offer} for name, vm in fleet.vms.items()}
    return vms, {name: (cloud.config, cloud.back_offs) for name, cloud in fleet.clouds.items()}


def _outline_of_workflows(workflows):
    return {
        number: (
            (each.held, each.paused, each.removal, each.ended, each.scripts, each.submissions),
            [(node.status, node.retries_used, node.attempt) for node in each.nodes],
        )
        for number, each in workflows.live.items()
    }
