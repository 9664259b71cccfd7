"""A log of each format version opens whole, with the answers that it gave when it was written.

The fixtures are never made again. A new format adds its own.
"""

import asyncio
import json
import subprocess
from pathlib import Path

import nats
import pytest

import roost
from roost.events import export, log
from roost.events.commits import Cursor, decode
from roost.services.supervisor.broker import find_broker
from tests.pools import read, until, write

LOGS = sorted((Path(__file__).parents[1] / "fixtures").glob("log-v*.jsonl"))
each_log = pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)


def assert_answers(views, path, at=None):
    for query, rows in json.loads(path.with_suffix(".answers.json").read_text()).items():
        assert [list(row) for row in views.sql(query, at=at).rows] == rows, query


async def store(url, messages):
    async with await nats.connect(url) as connection:
        await log.create_stream(connection)
        for message in messages:
            headers = {"Nats-Msg-Id": decode(message, Cursor()).end.commit_id}
            await connection.jetstream().publish(
                log.SUBJECT_PREFIX + message.writer, message.body, headers=headers
            )


def put_in_store(home, path):
    """With a bare broker, since a pool's services would write first."""
    config = {
        "listen": "127.0.0.1:-1",
        "ports_file_dir": str(Path.cwd()),
        "jetstream": {"store_dir": str(home.store)},
        "accounts": {"SERVICES": {"jetstream": "enabled", "users": [{"user": "test", "password": "test"}]}},
        "no_auth_user": "test",
    }
    with subprocess.Popen(
        [find_broker.find(None, print).path, "-c", write("broker.conf", json.dumps(config))]
    ) as broker:
        try:
            ports = until(lambda: read(next(Path().glob("*.ports"), "none")))
            asyncio.run(store(json.loads(ports)["nats"][0], export.read(path)))
        finally:
            broker.terminate()


@each_log
def test_it_opens_as_an_export(path):
    assert_answers(roost.open_log(path), path)


@each_log
def test_a_pool_carries_on_from_it(path, make_pool):
    pool = make_pool(start=False, machine="new")
    put_in_store(pool.home, path)
    pool.up()
    assert_answers(pool.client, path, at=roost.open_log(path).position())
    waiting = [job.id for job in pool.client.queue() if job.status == "held"]
    assert pool.client.remove(waiting).changed == len(waiting) > 0
    cluster = pool.client.submit({"executable": "/bin/true"}).cluster
    assert cluster == max(job.cluster for job in roost.open_log(path).jobs()) + 1
    assert pool.finish(cluster)[0].exit_code == 0
