"""A user's environment is theirs alone, and their SQL holds up no listing and learns nothing of the head."""

import asyncio
import os
import subprocess

import psutil
import pytest

from roost import AsyncClient, RefusedError
from roost.services.projector.turns import MAX_AT_ONCE_EACH
from tests.hosts.shared_pools import ROOST
from tests.pools import PATIENCE_S, is_alive, until
from tests.users.conftest import SECRET
from tests.web import dashboards

KEY = "k3y-of-alice"
SETTING = f"API_KEY={KEY}"
GUESS = f'regexp("{KEY}", Environment)'
ENDLESS = "SELECT sum(hash(range)) FROM range(1e15::BIGINT)"


def everything(client, since, folder):
    at = client.position()
    client.export(folder / "log.jsonl")
    return {
        "ads": [dict(ad) for ad in client.ads()],
        "ads in the past": [dict(ad) for ad in client.ads(at=at - 1)],
        "events": list(client.events(after=since)),
        "SQL": client.sql("SELECT ad FROM jobs").rows,
        "SQL of events in the past": client.sql("SELECT data FROM events", at=at - 1).rows,
        "export": (folder / "log.jsonl").read_text(),
    }


def showing(views):
    return {name for name, view in views.items() if KEY in str(view)}


def test_only_its_owner_and_administrators_see_a_jobs_environment(head, alice, bob, tmp_path):
    since = head.client.position()
    assert alice.output_of("echo $API_KEY", environment=SETTING) == f"{KEY}\n"
    idle = alice.submit(environment=SETTING, requirements="Environment")
    edited = alice.submit(hold=True)
    alice.client.edit(edited, {"environment": SETTING})
    alice.submit(hold=True, environment=f"PAD={'x' * 100_000};{SETTING}")
    for client, sees in ((alice.client, True), (bob.client, False), (head.client, True)):
        views = everything(client, since, tmp_path) | {"why": client.why(idle)}
        assert showing(views) == (views.keys() if sees else set())
        assert len(client.jobs(f"{idle - 1}-{idle + 2}", constraint=GUESS)) == (4 if sees else 0)
    assert bob.client.hold(None, constraint=GUESS).denied == 0
    assert bob.client.hold(idle, constraint="Environment =!= undefined").denied == 1
    assert alice.client.remove(None, constraint=GUESS).changed == 3


def test_commands_and_the_dashboard_hide_it_too(alice, bob):
    cluster = alice.submit(hold=True, environment=SETTING)
    script = f"""
        eval "$({ROOST} env)"
        condor_q -allusers -af Environment | grep -c {KEY}
        {ROOST} log {cluster} --json | grep -c {KEY}
    """
    for person, found in ((alice, "1"), (bob, "0")):
        variables = os.environ | {"ROOST_HOME": str(person.login)}
        said = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)
        assert (said.stdout.split(), said.stderr) == ([found] * 2, "")
        with dashboards.of_pool(person.login) as pages:
            assert (KEY in pages.get(f"/jobs/{cluster}.0")) == (person is alice)


def test_a_workflows_and_an_apps_environments_are_hidden(head, alice, bob, tmp_path):
    since = head.client.position()
    alice.write("pre.sh", '#!/bin/sh\necho "$API_KEY" >&2; exit 1\n')
    alice.write("wait.sub", "executable = /bin/true\nenvironment = B=$(key)\nhold = true\nqueue\n")
    dag = f"""
        ENV SET {SETTING}
        JOB fails {{
            executable = /bin/true
            environment = {SETTING}
        }}
        SCRIPT PRE fails pre.sh
        JOB waits wait.sub
        VARS waits key="{KEY}"
    """
    alice.write("flow.dag", dag)
    workflow = alice.client.dag.submit("flow.dag", cwd=alice.folder, insert_env=[f"C={KEY}"]).workflow
    until(lambda: [node.status for node in alice.client.nodes(workflow)] == ["failed", "queued"])
    app = f'name = "keyed"\ncommand = "sleep 600"\nlogs = false\nenvironment.API_KEY = "{KEY}"\n'
    alice.client.app.apply(alice.write("app.toml", app))
    until(lambda: any(each.cluster for each in alice.client.instances("keyed")))
    for person in (alice, bob):
        views = everything(person.client, since, tmp_path) | {
            "jobs": person.client.jobs(workflow),
            "nodes": person.client.nodes(workflow),
            "why": person.client.why(f"{workflow}:fails"),
            "versions": person.client.sql("FROM app_versions").rows,
        }
        assert showing(views) == (views.keys() if person is alice else set())
    alice.client.app.delete("keyed")
    alice.client.app.wait("keyed", timeout_s=PATIENCE_S)


async def test_heavy_queries_hold_up_no_listing_and_end_with_their_clients(head, alice):
    projector = psutil.Process(head.pid("projector"))

    def running():
        found = [each for each in projector.children() if each.status() == psutil.STATUS_RUNNING]
        return found if len(found) == MAX_AT_ONCE_EACH else []

    async with AsyncClient(alice.login) as client:
        queries = [asyncio.create_task(client.sql(ENDLESS)) for _ in range(MAX_AT_ONCE_EACH)]
        children = await asyncio.to_thread(until, running)
        assert await client.queue(at=0) == await client.queue(owner="nobody") == []
        assert not any(query.done() for query in queries)
        for query in queries:
            query.cancel()
    assert SECRET in projector.environ().values()
    assert not any(SECRET in child.environ().values() or "PATH" in child.environ() for child in children)
    until(lambda: not any(is_alive(child.pid) for child in children))


def test_parameters_and_metrics_are_their_owners_to_see_and_to_run_again(head, alice, bob, tmp_path):
    since = head.client.position()
    alice.write("job.sh", '#!/bin/bash\necho "metric $API_KEY=1" >&"$ROOST_MARK_FD"; exit 1\n')
    alice.write("job.sub", "executable = job.sh\nenvironment = API_KEY=$(key)\nqueue\n")
    workflow = alice.run_dag(f'JOB a job.sub\nVARS a key="{KEY}"\n').cluster
    [hers], [his] = (each.client.results(workflow).records() for each in (alice, bob))
    assert (hers["key"], hers[KEY], his["outcome"]) == (KEY, 1, "failed")
    assert not showing(everything(bob.client, since, tmp_path) | {"results": his, "jobs": bob.client.jobs()})
    held = alice.submit(hold=True)
    for other in (bob.client, head.client):
        with pytest.raises(RefusedError, match="belongs to daemon"):
            other.rerun(held)
        with pytest.raises(RefusedError, match="belongs to daemon"):
            other.submit({"executable": "/bin/true", "getenv": "PATH"}, into=held)
