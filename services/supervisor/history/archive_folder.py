"""A head's copy of the archive: the files, and the last catalog that the head has seen."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Iterator

from roost.events.archive import segments
from roost.events.archive.catalog import FILE_NAME, Catalog, File, Index, Segment
from roost.events.commits import Entry
from roost.events.errors import ArchiveDamagedError, RoostError
from roost.protocol.home import Home, write_private
from roost.services.platform import syncing


class ArchiveFolder:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.path = home.store / "archive"
        self._writing = threading.Lock()
        self.scratch = self.path / "scratch"
        self._catalog_file = self.path / "catalog.json"
        # Outside the folder, so that the gaps in the stream are not taken for damage if that is lost.
        self._end_file = home.store / "archived"

    def has(self, file: File) -> bool:
        """Its checksum is not looked at."""
        try:
            return (self.path / file.name).stat().st_size == file.size_bytes
        except OSError:
            return False

    def is_sound(self, file: File) -> bool:
        return file.read_in(self.path) is not None

    def read(self, file: File) -> bytes:
        if (data := file.read_in(self.path)) is None:
            raise ArchiveDamagedError(self.path / file.name)
        return data

    def entries(self, segment: Segment) -> list[Entry]:
        return segments.unpack(self.read(segment.file))

    def write(self, file: File, data: bytes) -> None:
        """It is on disk when this returns."""
        self._make()
        try:
            # Two heads may make the same file at once, and each then also fetches the other's.
            with self._writing:
                write_private(self.path / file.name, data)
        except OSError:
            # It would take the last of a full disk.
            (self.path / f"{file.name}.new").unlink(missing_ok=True)
            raise

    def write_segment(self, entries: list[Entry], edition: int) -> Segment:
        """It is read back, since the commits will be deleted on the strength of it."""
        segment, data = segments.pack(entries, edition)
        self.write(segment.file, data)
        if self.entries(segment) != entries:
            raise ArchiveDamagedError(self.path / segment.file.name)
        return segment

    def write_index(self, catalog: Catalog) -> Index:
        """Of all segments but the last, which may yet be written anew. Its name keeps it from a `sweep`."""
        data = Index.pack(indexed := catalog.segments[:-1])
        self.write(file := File.of(data, catalog.end, catalog.edition, "index"), data)
        return Index(file=file, segments=len(indexed))

    def mend_index(self, catalog: Catalog) -> None:
        if catalog.index and not self.is_sound(catalog.index.file):
            self.write(catalog.index.file, Index.pack(catalog.indexed))

    def catalog(self) -> Catalog:
        """An empty one if there is no sound copy."""
        try:
            data, _, checksum = self._catalog_file.read_bytes().rpartition(b"\n")
        except OSError:
            return Catalog()
        return Catalog.decode(data) if checksum == _checksum(data) else Catalog()

    def save(self, catalog: Catalog) -> None:
        self._make()
        data = catalog.encode()
        write_private(self._end_file, b"%d\n" % catalog.end)
        write_private(self._catalog_file, b"%s\n%s" % (data, _checksum(data)))

    def keep_out_first_release(self) -> None:
        """It knows no archive and checks no format, but starts nothing unless it can open this as a file."""
        lock = self.home.run / "turn.lock"
        with contextlib.suppress(OSError):
            if not lock.is_dir():
                lock.unlink(missing_ok=True)
                lock.mkdir(0o700)

    def archived_through(self) -> int:
        """The last sequence that the stream may lack."""
        with contextlib.suppress(OSError, ValueError):
            return int(self._end_file.read_bytes())
        return self.catalog().end

    def begin_with(self, state: File) -> None:
        """Have the services start from this."""
        with contextlib.suppress(FileNotFoundError):
            if state.matches(self.home.beginning_file.read_bytes()):
                return
        write_private(self.home.beginning_file, self.read(state))

    def sweep(self, catalog: Catalog) -> None:
        """Delete what no later catalog can list. One that reaches further, or a later edition's, may be."""
        listed = {file.name for file in catalog.files}
        for path in self.path.glob("*"):
            if path.name not in listed and (named := re.match(FILE_NAME, path.name.removesuffix(".new"))):
                last, edition = map(int, named.groups())
                if edition < catalog.edition or (edition == catalog.edition and last <= catalog.end):
                    path.unlink(missing_ok=True)
                    syncing.sync([str(self.path)])

    def faults(self) -> Iterator[RoostError]:
        """Reads every file. A supervisor may be replacing some meanwhile."""
        catalog = self.catalog()
        if self.archived_through() and not catalog.segments:
            yield ArchiveDamagedError(self._catalog_file)
        for file in catalog.files:
            if not self.is_sound(file) and file in self.catalog().files:
                yield ArchiveDamagedError(self.path / file.name)

    def require_whole(self) -> None:
        for fault in self.faults():
            raise fault

    def _make(self) -> None:
        if not self.path.exists():
            self.home.store.mkdir(0o700, exist_ok=True)
            self.path.mkdir(0o700, exist_ok=True)
            syncing.sync(map(str, (self.path, self.home.store, self.home.path)))


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
