"""Real archivists, which archive, prune and forget at random, and are killed or paused at random steps.

The broker remembers every commit that it was ever given, and the archive is held to that.
"""

import asyncio
import contextlib
import math
import shutil
import traceback

from roost.events import log
from roost.events import models as ev
from roost.events.archive import catalog as catalogs
from roost.events.commits import REMAINS_WRITER, Cursor, Entry, Remains, decode
from roost.protocol.home import Home
from roost.protocol.selection import MAX_NUMBER
from roost.services.supervisor.history import editions, rewriting
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.archivist import FORESEEN, Archivist
from roost.services.supervisor.history.editions import Order
from roost.services.supervisor.history.upkeep import Upkeep
from tests.simulator.kernel import START, Process
from tests.simulator.network import Link

LAST_ORDER_S = 25
MEAN_STEPS_TO_FAULT = 400


async def rewrite(folder, order):
    return await asyncio.to_thread(rewriting.rewrite, folder, order)


class Head:
    """The part of a supervisor that keeps the history."""

    def __init__(self, history, number, host):
        self._history, self._pool, self._kernel = history, history.pool, history.pool.kernel
        self._number, self._host = number, host
        self.folder = ArchiveFolder(Home(self._pool.folder / host.name))
        self.folder.home.path.mkdir(exist_ok=True)
        self._erased = 0
        self._start()

    def stepped(self):
        self._steps_left -= 1
        if self._steps_left or self._kernel.now > LAST_ORDER_S:
            return
        random, length_s = self._kernel.random, self._kernel.random.choice((0.1, 1, 8))
        fault = random.choice(("crash", "crash", "pause"))
        self._kernel.tell(f"FAULT {fault} of {self.process.name} for {length_s} s")
        self._pool.referee.counts[f"archivist {fault}"] += 1
        if fault == "pause":
            self.process.pause()
            self._kernel.after(length_s, self.process.resume)
            self._steps_left = random.randrange(1, 2 * MEAN_STEPS_TO_FAULT)
        else:
            self.process.kill()
            self._kernel.after(length_s, self._start)

    def has_erasure_to_do(self, catalog):
        return bool(catalog.erasures) and catalog.erasures[-1].edition > self._erased

    async def erase(self, catalog):
        for service in self._pool.services:
            if service.host is self._host:
                service.process.kill()
        shutil.rmtree(self.folder.home.snapshots, ignore_errors=True)
        self._erased = catalog.erasures[-1].edition

    async def projections_are_of(self, edition):
        return True

    def _start(self):
        self.archivist, self.is_done = None, False
        self._steps_left = self._kernel.random.randrange(1, 2 * MEAN_STEPS_TO_FAULT)
        self.process = Process(self._kernel, self._host, "archivist")
        self.process.create_task(self._serve())

    async def _serve(self):
        try:
            link = Link(self._pool.broker, "roost:supervisor", lambda: asyncio.sleep(0))
            # Segments are few here, so the index must begin early.
            self.archivist = Archivist(link, self.folder, self._number, self._history.count, max_unindexed=1)
            await self.archivist.start()
            upkeep = self.process.create_task(Upkeep(self.archivist, self, lambda: None, rewrite).run())
            while self._kernel.now < LAST_ORDER_S:
                await asyncio.sleep(self._kernel.random.expovariate(0.5 / self._history.count))
                with contextlib.suppress(*FORESEEN):
                    await self._kernel.random.choice((self._archive, self._prune, self._forget))()
            self.is_done = True
            await upkeep
        except Exception:
            self._kernel.violated(f"{self.process.name} failed\n{traceback.format_exc()}")

    async def _archive(self):
        catalog = await self.archivist.seal(math.inf, await log.last_sequence(self.archivist.connection))
        await self.archivist.trim_through(catalog.end, self._history.count)

    async def _prune(self):
        before = START + self._kernel.now - self._kernel.random.choice((0, 0, 1, 5))
        await editions.issue(self.archivist, Order(before=before), rewrite)

    async def _forget(self):
        referee = self._pool.referee
        live = {cluster for cluster, _ in referee.queue}
        ended = sorted({cluster for cluster, _ in referee.history} - live)
        if ended and not referee.replay.state.workflows.live and referee.replay.check_user_logs():
            cluster = self._kernel.random.choice(ended)
            await editions.issue(self.archivist, Order(jobs={cluster: [(0, MAX_NUMBER)]}), rewrite)


class History:
    def __init__(self, pool):
        self.pool, self._require = pool, pool.kernel.require
        hosts = [host for host in pool.hosts if host.name.startswith("head")]
        hosts += [pool.add_host("head3")] if pool.has_standbys else []
        self.count = len(hosts)
        self._heads = [Head(self, number, host) for number, host in enumerate(hosts, 1)]
        pool.broker.on_purge = self._purged

    @property
    def _catalog(self):
        stored = self.pool.broker.last_message(catalogs.SUBJECT)
        summary = catalogs.Summary.decode(stored.data) if stored else catalogs.Summary()
        if not summary.index:
            return summary.completed([])
        copies = (summary.index.file.read_in(head.folder.path) for head in self._heads)
        data = next(filter(None, copies), None)
        self._require(data, "no head has the index")
        return summary.completed(catalogs.Index.unpack(data))

    def stepped(self):
        for head in self._heads:
            if self.pool.kernel.current is head.process and head.process.alive:
                head.stepped()
                self._check_copies()

    def _check_copies(self):
        for file in self._catalog.files:
            holders = sum(head.folder.has(file) for head in self._heads)
            self._require(
                2 * holders > self.count, f"{file.name} is listed, and only {holders} heads have it"
            )

    def is_settled(self):
        catalog = self._catalog
        return (catalog.trimmed, catalog.spoilt) == (catalog.end, {}) and all(
            head.is_done
            and (head.archivist.copies.generation, head.archivist.copies.cleared)
            == (catalog.generation, catalog.edition)
            for head in self._heads
        )

    def judge(self):
        catalog, counts = self._catalog, self.pool.referee.counts
        forgotten = {cluster for erasure in catalog.erasures for cluster in erasure.jobs}
        counts.update(archived=catalog.end, pruned=catalog.pruned_through, forgotten=len(forgotten))
        counts.update(indexed=len(catalog.indexed))
        given = [_entry(stored) for stored in self.pool.broker.log]
        true = _events(given)
        for head in self._heads:
            entries = [entry for segment in catalog.segments for entry in head.folder.entries(segment)]
            if not forgotten:
                whole = [entry for entry in entries if entry.writer != REMAINS_WRITER]
                self._require(
                    whole == given[catalog.pruned_through : catalog.end], "the archive is not the log"
                )
            self._judge_events(
                _events(entries + given[catalog.end :]), true, catalog.pruned.position, forgotten
            )
        for stored in self.pool.broker.stream():
            for event in decode(_entry(stored), Cursor()).events:
                is_secret = isinstance(event, ev.JobsDescribed) and event.cluster in forgotten
                self._require(not is_secret, "the stream has a forgotten job's description")

    def _judge_events(self, found, true, cut, forgotten):
        ended_later = {
            event.cluster
            for position, (_, event) in true.items()
            if position > cut and isinstance(event, ev.JobCompleted | ev.JobsRemoved | ev.JobsLeftQueue)
        }
        for position, (at, event) in true.items():
            cluster, (found_at, kept) = getattr(event, "cluster", None), found.get(position, (None, None))
            if position <= cut and cluster not in ended_later:
                continue
            self._require(kept and (found_at, kept.type) == (at, event.type), f"event {position} is lost")
            if (
                isinstance(event, ev.ClusterEvent)
                and cluster not in forgotten
                and not isinstance(event, ev.FromAccess | ev.WorkflowEvent)
            ):
                self._require(kept == event, f"event {position} has changed")
            elif isinstance(kept, ev.JobsDescribed):
                self._require(
                    not {"Args", "Arguments"} & kept.shared.keys(), f"job {cluster} is not forgotten"
                )

    def _purged(self, stored):
        self._require(stored.seq <= self._catalog.end, f"commit {stored.seq} is trimmed, and is not archived")


def _entry(stored):
    writer = stored.subject.removeprefix(log.SUBJECT_PREFIX)
    return Entry(stored.seq, stored.at, writer, stored.data)


def _events(entries):
    """Each with its time, by position."""
    found, cursor = {}, Cursor()
    for entry in entries:
        cursor = (batch := decode(entry, cursor)).end
        places = [(batch.first_position + number, cursor.at) for number in range(len(batch.events))]
        if entry.writer == REMAINS_WRITER:
            places = [place[:2] for place in Remains.of(entry).places]
        found |= {position: (at, event) for (position, at), event in zip(places, batch.events, strict=True)}
    return found
