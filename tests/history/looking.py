"""What the tests of history look at: a pool's answers, its stream, and every byte of its folder."""

import asyncio
import base64
import contextlib
import lzma
import re
import shutil
import zlib
from pathlib import Path

import duckdb
import nats

from roost.events import log
from roost.protocol.addresses import read_address
from roost.services.supervisor.history.archive_folder import ArchiveFolder

TABLES = ("events", "jobs", "machines", "workflows", "nodes")
ZLIB_OR_GZIP = re.compile(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08")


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


def files_with(folder, secret):
    """Those that have it in their bytes, or in anything that can be unpacked from them."""
    found, forms = [], [secret.encode()]
    forms += [base64.b64encode(bytes(shift) + forms[0])[4:-4] for shift in range(3)]
    for path in sorted(folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and any(form in data for data in _readings(path) for form in forms):
                found.append(str(path.relative_to(folder)))
    return found


def _readings(path):
    yield (data := path.read_bytes())
    if data.startswith(b"\xfd7zXZ"):
        yield lzma.LZMADecompressor().decompress(data)
    elif data.startswith(b"PAR1"):
        with contextlib.suppress(duckdb.Error):
            rows = duckdb.connect().execute("SELECT to_json(row) FROM read_parquet(?) AS row", [str(path)])
            yield repr(rows.fetchall()).encode()
    for start in ZLIB_OR_GZIP.finditer(data):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(memoryview(data)[start.start() :])
