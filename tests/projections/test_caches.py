"""A projection's files are a cache: used only if whole and made by this code, and never shown to SQL."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from roost.events import commits
from roost.events.errors import RoostError
from roost.projections import statements
from roost.projections.manifest import Manifest
from roost.projections.projection import Projection
from roost.projections.sandbox import Sandbox, Task
from roost.protocol import queries
from tests.projections.logs import Log, random_log


def projected(folder, messages):
    projection = Projection(folder, seal_events=1)
    projection.ingest(messages)
    return projection


def empty(path):
    path.write_bytes(b"")


def tear(path):
    os.truncate(path, path.stat().st_size // 2)


def zero_the_middle(path):
    """Its size and its time stay as they were."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(64))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_no_file_that_a_power_cut_damaged_is_resumed_from(tmp_path):
    projection = projected(tmp_path, random_log(1, 60).messages)
    files = [path for path in projection.folder.rglob("*") if path.is_file()]
    assert len(files) > 10
    for path, damage in itertools.product(files, (empty, tear, zero_the_middle, Path.unlink)):
        content = path.read_bytes()
        damage(path)
        assert Manifest.read(projection.folder) is None, (path, damage)
        path.write_bytes(content)
    assert Manifest.read(projection.folder).cursor == projection.cursor


def test_a_manifest_with_another_number_in_it_is_not_resumed_from(tmp_path):
    path = projected(tmp_path, random_log(1, 30).messages).folder / "manifest.json"
    path.write_text(path.read_text().replace('"sealed_position":3', '"sealed_position":1'))
    assert Projection.resume(tmp_path).cursor == commits.Cursor()


def test_files_that_pass_their_checksums_and_cannot_be_loaded_are_thrown_away(tmp_path):
    folder = projected(tmp_path, random_log(1, 30).messages).folder
    saved = Manifest.read(folder)
    empty(folder / saved.live["runs"])
    saved.checksums[saved.live["runs"]] = 0
    saved.write(folder)
    resumed = Projection.resume(tmp_path)
    assert (resumed.cursor, list(tmp_path.iterdir())) == (commits.Cursor(), [resumed.folder])


@pytest.mark.parametrize("damage", [empty, tear, zero_the_middle])
def test_damage_to_the_copy_that_sql_reads_is_noticed(damage, tmp_path):
    projection = projected(tmp_path, random_log(1, 30).messages)
    damage(projection.copy().files().live["parsed_events"])
    assert not projection.is_intact()


class Release:
    """A copy of the code, to be changed as an upgrade would change it."""

    def __init__(self, folder):
        self._folder = folder
        for name in ("formats", "events", "protocol", "projections"):
            shutil.copytree(Path(statements.__file__).parents[1] / name, folder / "roost" / name)
        (folder / "roost/__init__.py").touch()

    def change(self, name, old, new):
        path = self._folder / "roost" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    def resumes(self, projection):
        program = "import pathlib, sys; from roost.projections.manifest import Manifest;"
        program += "print(Manifest.read(pathlib.Path(sys.argv[1])) is not None)"
        command = [sys.executable, "-c", program, projection.folder]
        return subprocess.check_output(command, cwd=self._folder) == b"True\n"


def test_an_upgrade_keeps_the_tables_unless_the_same_log_would_give_other_rows(tmp_path):
    log, release = Log(), Release(tmp_path)
    event = b'{"type":"run_sneezed","occurred_at":1.0,"cluster":1,"proc":0,"run":1,"elapsed_s":0.0}'
    log.raw("worker.m1", commits.encode_commit("w", "worker.m1", 1, [event]))
    unread = projected(tmp_path / "unread", log.messages)
    assert unread.snapshot(0).rows("SELECT type FROM events") == [("unreadable",)]
    usual = projected(tmp_path / "usual", random_log(1, 30).messages)
    release.change("projections/answers.py", "_ROWS_AT_ONCE = ", "_ROWS_AT_ONCE = 2 * ")
    release.change("projections/sql/goodput.sql", "ORDER BY cluster", "ORDER BY owner, cluster")
    release.change("projections/sql/fold_jobs.sql", "-- The jobs", "-- All the jobs")
    assert release.resumes(unread)
    sneezed = "class RunSneezed(Report):\n    type: Literal['run_sneezed'] = 'run_sneezed'\n"
    release.change("events/models/reports.py", "class RunStaged(", f"{sneezed}class RunStaged(")
    release.change("events/models/base.py", "    disk_kb:", "    swap_kb: int | None = None\n    disk_kb:")
    assert release.resumes(usual) and not release.resumes(unread)
    release.change("events/models/base.py", "swap_kb: int | None = None", "swap_kb: int = 0")
    assert not release.resumes(usual)
    release.change("events/models/base.py", "swap_kb: int = 0", "")
    release.change("projections/sql/fold_jobs.sql", "count(*) AS runs", "count(*) + 1 AS runs")
    assert not release.resumes(usual)


def test_damage_that_leaves_a_segments_stamp_alone_is_found_after_the_start(tmp_path):
    folder = projected(tmp_path, random_log(1, 30).messages).folder
    saved = Manifest.read(folder)
    [segment] = saved.segments["parsed_events"]
    saved.segments["parsed_events"] = [segment._replace(checksum=segment.checksum + 1)]
    saved.write(folder)
    resumed = Projection.resume(tmp_path)
    assert resumed.cursor == saved.cursor and resumed.is_intact()
    resumed.verify()
    assert not resumed.is_intact()


def test_sql_cannot_read_the_projections_own_files(tmp_path):
    projection = projected(tmp_path, random_log(1, 30).messages)
    files, sandbox = projection.copy().files(), Sandbox(tmp_path, tmp_path / "spill")
    [path] = files.segments["parsed_events"]

    def run(query):
        sandbox.run(Task(queries.RunSql(query, "csv"), files, files.position, None, tmp_path / "answer"))

    for query in (
        f"SELECT * FROM '{path}'",
        f'FROM "{path.with_suffix("")}".parquet',
        f"FROM jobs WHERE EXISTS (FROM '{path.parent}/*.parquet')",
        f"DESCRIBE '{path}'",
        f"SUMMARIZE '{path}'",
        f"EXPLAIN FROM '{path}'",
        f"PIVOT '{path}' ON type IN ('a')",
        f"FROM histogram('{path}', type)",
        f"FROM histogram_values(col_name := type, source := '{path}')",
        f"FROM histogram_values(col_name := type, source => '{path}')",
        f"FROM histogram(chr(47) || '{str(path)[1:]}', type)",
        f"SELECT json_serialize_plan('FROM ''{path}''')",
        f"SELECT ('FROM ''{path}''').json_serialize_plan()",
    ):
        with pytest.raises(RoostError, match="allowed"):
            run(query)
    for query in (f"FROM pragma_table_info('\"{path}\"')", "SELECT getenv('PATH')"):
        with pytest.raises(RoostError, match="Catalog Error"):
            run(query)
    run("FROM histogram(jobs, status) UNION ALL FROM histogram('main.jobs', owner, bin_count := 2)")
    assert "bob" in (tmp_path / "answer").read_text()
