"""The projector in a real pool."""

import asyncio
import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from roost import AsyncClient
from roost.events.errors import RoostError
from roost.services.projector.children import MAX_CHILDREN
from tests.pools import PATIENCE_S, is_alive, until
from tests.projections.logs import views_of

HELD = "executable = /bin/true\nhold = true\nqueue {}"
ENDLESS = "SELECT sum(hash(range)) FROM range(1e15::BIGINT)"


def finish_some_jobs(pool):
    pool.finish(pool.submit("executable = /bin/sh\narguments = \"-c 'exit $(Process)'\"\nqueue 3"))


def everything(views):
    return (
        views.jobs(),
        views.runs(),
        views.machines(),
        views.goodput(by="job"),
        views.sql("FROM phases ORDER BY ALL"),
    )


def busy_children(pool):
    busy = []
    for child in psutil.Process(pool.pid("projector")).children():
        # That of the last query may be on its way out.
        with contextlib.suppress(psutil.NoSuchProcess):
            if sum(child.cpu_times()[:2]) > 1 and is_alive(child.pid):
                busy.append(child.pid)
    return busy


def test_a_query_sees_every_command_before_it_and_can_be_rewound(pool):
    client, seen = pool.client, {}
    cluster = pool.submit(HELD.format(3))
    for proc in range(3):
        queue = client.queue(cluster)
        assert [job.proc for job in queue] == list(range(proc, 3))
        seen[client.position()] = queue
        client.remove(f"{cluster}.{proc}")
    assert {position: client.queue(cluster, at=position) for position in seen} == seen
    assert [job.proc for job in client.history(cluster)] == [2, 1, 0]


def test_a_long_answer_comes_in_pages(pool):
    cluster = pool.submit(HELD.format(4000))
    batches = list(pool.client.stream_jobs(cluster))
    assert len(batches) > 1
    assert [job.proc for batch in batches for job in batch] == list(range(4000))
    assert pool.client.sql("SELECT repeat('é', 6_000_000)").rows == [("é" * 6_000_000,)]


def test_rebuilt_restarted_deleted_and_exported_projections_equal_the_old(make_pool):
    pool = make_pool()
    finish_some_jobs(pool)
    old = everything(pool.client)
    assert [job.succeeded for job in old[0]] == [True, False, False]

    done = list(pool.client.rebuild())[-1]
    assert done.commits == done.total_commits > 0
    assert everything(pool.client) == old
    until(lambda: len(list(pool.home.projections.glob("projection-*"))) == 1)

    shutil.rmtree(pool.home.projections)
    assert everything(pool.client) == old

    pool.kill("projector")
    assert everything(pool.client) == old

    events = pool.client.export("log.gz")
    exported = views_of("log.gz")
    assert everything(exported) == old
    assert list(exported.events()) == list(pool.client.events(until=events))


def test_a_projection_of_another_log_is_thrown_away(make_pool):
    pool = make_pool()
    pool.submit(HELD.format(2))
    assert len(pool.client.queue()) == 2
    pool.down()
    assert list(pool.home.projections.glob("*/manifest.json"))
    shutil.rmtree(pool.home.store)
    pool.up()
    assert pool.client.jobs() == []


def test_following_outlives_the_projector_and_the_broker(make_pool):
    pool = make_pool()
    pool.submit(HELD.format(1))
    submissions = pool.client.events(types=["jobs_submitted"], limit=3, follow=True)
    assert next(submissions).cluster == 1
    with ThreadPoolExecutor() as threads:
        later = threads.submit(lambda: [event.cluster for event in submissions])
        for service in ("projector", "broker"):
            pool.kill(service)
            pool.submit(HELD.format(1))
        assert later.result(PATIENCE_S) == [2, 3]


def test_a_query_is_stopped_at_its_limits(make_pool):
    # Each pool has one tight limit, or on a loaded machine the time could run out before the memory does.
    client = make_pool(sql_timeout=0.5).client
    with pytest.raises(RoostError, match=r"stopped after 0\.5 s"):
        client.sql(ENDLESS)
    client = make_pool(sql_timeout=PATIENCE_S, sql_memory="100MB").client
    with pytest.raises(RoostError, match=r"sql_memory|Out of Memory"):
        client.sql("SELECT length(reverse(repeat(range::VARCHAR, 900_000_000))) FROM range(3)")
    assert client.sql("SELECT count(*) FROM jobs").rows == [(0,)]


async def test_a_query_stalls_nobody_and_ends_with_its_caller_or_the_projector(make_pool):
    pool = make_pool()
    async with AsyncClient(pool.home.path) as client:
        for kills_projector in (False, True):
            query = asyncio.create_task(client.sql(ENDLESS))
            [child] = await asyncio.to_thread(until, lambda: busy_children(pool))
            assert await client.queue() == []
            assert not query.done()
            query.cancel()
            if kills_projector:
                pool.kill("projector")
            until(lambda child=child: not is_alive(child))


async def test_listings_do_not_wait_while_sql_has_every_process(make_pool):
    pool = make_pool()
    pool.submit(HELD.format(1))
    projector = psutil.Process(pool.pid("projector"))
    async with AsyncClient(pool.home.path) as client:
        queries = [asyncio.create_task(client.sql(ENDLESS)) for _ in range(MAX_CHILDREN)]
        await asyncio.to_thread(until, lambda: len(projector.children()) == MAX_CHILDREN)
        assert (len(await client.queue()), await client.queue(at=0), await client.clouds.vms()) == (1, [], [])
        assert not any(query.done() for query in queries)
        for query in queries:
            query.cancel()


def test_files_damaged_under_a_running_or_a_stopped_projector_change_no_answer(make_pool):
    pool = make_pool()
    finish_some_jobs(pool)
    old = everything(pool.client)

    def tear_every_file():
        torn = list(pool.home.projections.rglob("*.parquet"))
        assert torn
        for path in torn:
            os.truncate(path, path.stat().st_size // 2)

    tear_every_file()
    assert everything(pool.client) == old
    pool.down()
    tear_every_file()
    pool.up()
    assert (pool.client.jobs(), pool.client.runs()) == old[:2]


def test_memory_that_a_large_fold_took_is_given_back_even_after_a_rebuild(make_pool):
    # In a process that it shared, the scheduler's copy of the jobs would count too.
    pool, jobs = make_pool(split_services=True), 200_000
    text = "executable=/bin/true\narguments=$(Process)\noutput=out.$(Process)\nrequirements=false\nqueue {}"
    pool.submit(text.format(1))
    list(pool.client.rebuild())
    pool.client.summary()
    projector = psutil.Process(pool.pid("projector"))
    before = projector.memory_info().rss
    pool.submit(text.format(jobs))
    assert sum(row.idle for row in pool.client.summary()) == jobs + 1
    until(lambda: projector.memory_info().rss - before < 330 * jobs)
