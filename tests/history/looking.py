"""What the tests of history look at: a pool's answers, its stream, and every byte of its folder."""

import asyncio
import shutil
from pathlib import Path

import nats

from roost.events import log
from roost.protocol.addresses import read_address
from roost.services.supervisor.history.archive_folder import ArchiveFolder

TABLES = ("events", "jobs", "machines", "workflows", "nodes")
FORMAT_1_STORE = Path(__file__).parents[1] / "operations/store-2.9.10.tar.gz"


def answers(views, at):
    return {table: views.sql(f"FROM {table} ORDER BY ALL", at=at).rows for table in TABLES}


def exported(pool):
    pool.client.export("log.jsonl")
    return Path("log.jsonl").read_bytes().splitlines()[1:]


def catalog_of(pool):
    return ArchiveFolder(pool.home).catalog()


def as_supervisor(pool, work):
    async def run():
        async with await nats.connect(**read_address(pool.home.supervisor_address_file).options()) as broker:
            return await work(broker)

    return asyncio.run(run())


def stream_info(pool):
    return as_supervisor(pool, lambda broker: log.current_info(broker, log.STREAM, 30, "log.>"))


def is_trimmed(pool):
    """Whether the stream has at most one archived commit of each writer."""
    state, end = stream_info(pool).state, catalog_of(pool).end
    return end > 0 and state.messages <= state.last_seq - end + len(state.subjects)


def start_without_caches(pool):
    pool.down()
    for folder in (pool.home.snapshots, pool.home.projections):
        shutil.rmtree(folder, ignore_errors=True)
    pool.up()
