"""Writing the files of the archive's next edition, which is pruned or has forgotten some jobs.

Nothing counts until the catalog lists them. It takes as long as a replay, so the supervisor has a process of
its own do it: this module, which is given the pool's folder, reads an `Order` and writes a `Draft`.
"""

import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator

from roost.events import commits
from roost.events.archive import segments
from roost.events.archive.catalog import Catalog, Erasure, File, Segment
from roost.events.commits import REMAINS_WRITER, Cursor, Entry
from roost.events.errors import RoostError
from roost.protocol.home import Home
from roost.services.runtime.checkpoints.states import States
from roost.services.supervisor.history import pruning, redacting
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.editions import Draft, Order

NICENESS = 10


def rewrite(folder: ArchiveFolder, order: Order) -> Draft:
    # One that was cut short may have left some.
    shutil.rmtree(folder.scratch, ignore_errors=True)
    rewriter = _Rewriter(folder, order.catalog)
    if order.before is None:
        return rewriter.forget(order)
    return rewriter.prune(order.before, order.is_trial)


class _Rewriter:
    def __init__(self, folder: ArchiveFolder, catalog: Catalog) -> None:
        self._folder, self._catalog, self._edition = folder, catalog, catalog.edition + 1
        self._states = States.decode(folder.read(catalog.state)) if catalog.state else States()

    def prune(self, before: float, is_trial: bool) -> Draft:
        catalog = self._catalog
        early = itertools.takewhile(
            lambda entry: entry.stored_at <= before, self._entries(catalog.pruned_through)
        )
        if not (cut := max((entry.sequence for entry in early), default=0)):
            return Draft()
        later = self._entries(cut, self._states.cursor.sequence)
        self._fold(self._entries(self._states.cursor.sequence, cut))
        sieve = pruning.Sieve(
            pruning.Unended(self._states, (commits.decode(each, Cursor()) for each in later))
        )
        going = sieve.take(self._entries(0, cut))
        if is_trial:
            # The sieve counts as it is read.
            for _ in going:
                pass
        else:
            usage = pruning.daily_usage(going, self._folder.scratch)
        counts = {name: getattr(sieve, name) for name in ("events", "jobs", "workflows", "kept_jobs")}
        draft = Draft(cut=sieve.cursor, **counts)
        if is_trial or not sieve.events:
            return draft
        split = catalog.segment_with(cut)
        rest = [entry for entry in self._folder.entries(split) if entry.sequence > cut]
        kept = [segment for segment in catalog.segments if segment.last > split.last]
        written = [*self._write(sieve.remains(usage)), *self._write(rest), *kept]
        return draft.model_copy(update={"catalog": self._next_edition(written, pruned=sieve.cursor)})

    def forget(self, order: Order) -> Draft:
        catalog, jobs = self._catalog, order.jobs
        # Earlier ones too: the text that jobs share goes with the last of them.
        redactor = redacting.Redactor(
            {cluster: procs + catalog.forgotten(cluster) for cluster, procs in jobs.items()}
        )
        redactor.survey(self._entries())
        written, spoilt = [], dict(catalog.spoilt)
        for segment in catalog.segments:
            entries = self._folder.entries(segment)
            redacted = [redactor.redact(entry) for entry in entries]
            changed = [new for old, new in zip(entries, redacted, strict=True) if new is not old]
            spoilt |= {entry.writer: entry.sequence for entry in changed if entry.writer != REMAINS_WRITER}
            written.append(self._folder.write_segment(redacted, self._edition) if changed else segment)
            self._fold(entry for entry in redacted if entry.sequence > self._states.cursor.sequence)
        for cluster, parts in redactor.described.items():
            for procs in parts:
                with_shared = redactor.covers(cluster, procs[0], procs[-1])
                for proc in (proc for proc in procs if redactor.covers(cluster, proc, proc)):
                    self._states.forget(cluster, proc, redacting.is_kept, with_shared)
        erasures = [*catalog.erasures, Erasure(edition=self._edition, jobs=jobs, by=order.by, at=order.at)]
        return Draft(
            catalog=self._next_edition(written, erasures=erasures, spoilt=spoilt),
            served_clusters=sorted(redactor.served_clusters),
        )

    def _entries(self, after: int = 0, through: float = float("inf")) -> Iterator[Entry]:
        for segment in self._catalog.segments:
            if after < min(segment.last, through):
                yield from (
                    each for each in self._folder.entries(segment) if after < each.sequence <= through
                )
                after = segment.last

    def _fold(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            batch = commits.decode(entry, self._states.cursor)
            self._states.apply(batch._replace(end=batch.end._replace(commit_id=entry.commit_id)))

    def _write(self, entries: list[Entry]) -> list[Segment]:
        parts = pruning.in_parts(entries, (len(entry.body) for entry in entries), segments.FULL_BYTES)
        return [self._folder.write_segment(part, self._edition) for part in parts]

    def _next_edition(self, written: list[Segment], **changes: object) -> Catalog:
        data = self._states.encode()
        self._folder.write(state := File.of(data, self._states.cursor.sequence, self._edition, "state"), data)
        return self._catalog.model_copy(
            update={"edition": self._edition, "segments": written, "state": state, **changes}
        )


def main() -> None:
    os.nice(NICENESS)
    try:
        order = Order.model_validate_json(sys.stdin.read())
        print(rewrite(ArchiveFolder(Home(sys.argv[1])), order).model_dump_json())
    except (RoostError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
