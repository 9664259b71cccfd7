"""`python -m tests.upgrade.freeze NAME` keeps logs, and the checkpoints that today's code makes of them.

Do it for each release, and after a change of the format's version. A released fixture is never made again.
"""

import base64
import json
import lzma
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import roost
from roost.events import export
from roost.events import models as ev
from roost.events.commits import Message, decode, encode_commit, encode_event
from roost.services.runtime.checkpoints.states import States
from tests.pools import Pool, script, write
from tests.simulator.referee import Referee
from tests.simulator.scenario import Scenario
from tests.simulator.simulation import simulate
from tests.upgrade.outlines import features

FOLDER = Path(__file__).parents[1] / "fixtures/states"
SEEDS = 3


def histories(path):
    """Each log of a fixture, and its checkpoints by sequence."""
    for each in json.loads(lzma.decompress(path.read_bytes())):
        log = [Message(sequence, at, writer, body.encode()) for sequence, at, writer, body in each["log"]]
        yield log, {int(sequence): base64.b16decode(text) for sequence, text in each["checkpoints"].items()}


def simulated_log(seed, workload):
    log, committed = [], Referee.committed

    def keep(referee, commit, process):
        log.append(commit)
        committed(referee, commit, process)

    with mock.patch.object(Referee, "committed", keep):
        simulate(seed, workloads=[workload])
    return log


def real_log():
    """What the simulator's users do not do."""
    with tempfile.TemporaryDirectory() as folder, Pool(Path(folder, "pool"), machine="head") as pool:
        os.chdir(folder)
        with roost.Executor(home=pool.home.path, max_workers=1) as executor:
            assert list(executor.map(abs, [-1, -2])) == [1, 2]
        pool.submit("executable=/bin/echo\narguments=$(Process)\nhold=true\nlog=job.log\nqueue 70")
        told = "notification=always\nnotify_user=nobody@example.org\n"
        half = pool.submit(
            f'executable=/bin/false\n{told}+NotifyScope="cluster"\nrequirements=MY.ProcId==0\nqueue 2'
        )
        pool.finish(f"{half}.0")
        pool.finish(pool.submit(f"executable=/bin/false\n{told}queue"))
        pool.client.quarantine("head", owner="nobody")
        script("pre.sh", "true")
        dag = """
            JOB a {
                executable=/bin/true
                queue
            }
            SCRIPT PRE a pre.sh
            JOBSTATE_LOG states.log
            NODE_STATUS_FILE status
            DOT graph.dot
            """
        pool.finish(pool.client.dag.submit(write("flow.dag", dag)).workflow)
        pool.roost("export", "log.jsonl")
        log = list(export.read(Path("log.jsonl")))
    # As access would say of a user log on a full disk.
    late = ev.UserLogsWritten(occurred_at=time.time(), through=0, user_log="/job.log", problem="no room")
    body = encode_commit("late", "access.head", 1, [encode_event(late)])
    return [*log, Message(len(log) + 1, late.occurred_at, "access.head", body)]


def freeze(logs):
    """Only checkpoints that show something new are kept, and only as much of each log as they need."""
    seen = set()
    for log in logs:
        states, checkpoints = States(), {}
        for message in log:
            states.apply(decode(message, states.cursor))
            if new := features(states.by_service) - seen:
                seen |= new
                checkpoints[message.sequence] = base64.b16encode(states.encode()).decode()
        if checkpoints:
            needed = [(*message[:3], message.body.decode()) for message in log[: max(checkpoints)]]
            yield {"log": needed, "checkpoints": checkpoints}


if __name__ == "__main__":
    # The records that user logs are owed have local times.
    os.environ["TZ"] = "UTC"
    time.tzset()
    workloads = dict.fromkeys(Scenario().workloads)
    logs = [*(simulated_log(seed, each) for seed in range(SEEDS) for each in workloads), real_log()]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{sys.argv[1]}.json.xz").write_bytes(lzma.compress(json.dumps(list(freeze(logs))).encode()))
