"""A real HTTP app on three machines, through the loss of one, updates and crashes of the pool's services."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.apps.web import PATIENCE, describe, get, port_ranges
from tests.hosts.shared_pools import heads
from tests.pools import until


@contextlib.contextmanager
def answering_throughout(client):
    """Keep doing what a user of the app does: list its endpoints and call one. Gives the answers."""
    answers, done = [], threading.Event()

    def call_again_and_again():
        silent = None
        while not done.wait(0.1):
            listed = client.endpoints("web")
            assert listed
            if answer := next(filter(None, map(get, listed)), None):
                answers.append(answer)
            else:
                # On a loaded machine, a list can be out of date by the time it is used, but not twice.
                assert listed != silent
                silent = listed

    with ThreadPoolExecutor() as threads:
        calling = threads.submit(call_again_and_again)
        try:
            yield answers
        finally:
            done.set()
        calling.result()


def pull_the_plug(worker, home):
    keeper = psutil.Process(int(next(home.rglob("keeper.lock")).read_text()))
    parents = [psutil.Process(worker.pid), keeper]
    doomed = [*parents, *(child for parent in parents for child in parent.children(recursive=True))]
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in doomed:
            with contextlib.suppress(psutil.NoSuchProcess):
                action(process)


def places(client):
    return sorted(each.machine for each in client.endpoints("web"))


def test_a_healthy_endpoint_answers_throughout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own, *others = port_ranges(3)
    with heads(tmp_path, cpus=2, ports=own) as [head]:
        client, workers = head.client, {}
        for name, ports in zip("bc", others, strict=True):
            monkeypatch.setenv("ROOST_PORTS", str(ports))
            workers[name] = head.join(tmp_path / name, name, "--cpus", 2)
        client.app.apply(describe())
        assert client.app.wait("web", **PATIENCE).status == "healthy"
        assert places(client) == ["b", "c", "head1"]

        with answering_throughout(client) as answers:
            until(lambda: answers)
            pull_the_plug(workers["c"], tmp_path / "c")
            [lost] = until(
                lambda: [each for each in client.instances(with_ended=True) if each.state == "lost"]
            )
            assert (lost.machine, len(places(client)), "c" in places(client)) == ("c", 3, False)
            # Its lease has most of an hour to go.
            assert client.runs(lost.cluster, live=True)

            before_update = client.position()
            client.app.apply(describe("welcome"))
            head.kill("workflow")
            until(lambda: client.app_status("web").up_to_date)
            head.kill("scheduler")
            assert client.app.wait("web", **PATIENCE).up_to_date == 3
            until(lambda: answers[-1].startswith("welcome from version 2"))
            good = client.endpoints("web")

            client.app.apply(describe("", update="max_failures = 1"))
            stalled = client.app.wait("web", **PATIENCE)
            assert (stalled.status, stalled.version, stalled.fallback) == ("stalled", 3, 2)
            assert "passed no health check within its grace of 2 s: GET /health" in stalled.reason
            assert client.app.roll_back("web").version == 2
            assert client.app.wait("web", **PATIENCE).status == "healthy"
            assert client.endpoints("web") == good

        assert answers[0].startswith("hello from version 1")
        healthy, counts = {each.instance for each in client.endpoints("web", at=before_update)}, []
        for event in client.events(types="instance_changed", after=before_update):
            (healthy.add if event.data["state"] == "healthy" else healthy.discard)(event.data["instance"])
            counts.append(len(healthy))
        assert min(counts) == 3
        # Three of each good version, one for the lost one, and one attempt at the bad version.
        assert [each.cluster for each in client.instances(with_ended=True)] == list(range(1, 9))
        assert len(client.jobs()) == 8
