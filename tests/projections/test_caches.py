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


def test_an_unreadable_event_is_read_again_by_a_release_that_has_its_model(tmp_path):
    log = Log()
    event = b'{"type":"run_sneezed","occurred_at":1.0,"cluster":1,"proc":0,"run":1,"elapsed_s":0.0}'
    log.raw("worker.m1", commits.encode_commit("w", "worker.m1", 1, [event]))
    projection = projected(tmp_path / "projections", log.messages)
    assert projection.snapshot(0).rows("SELECT type FROM events") == [("unreadable",)]
    for name in ("formats", "events", "protocol", "projections"):
        shutil.copytree(Path(statements.__file__).parents[1] / name, tmp_path / "roost" / name)
    (tmp_path / "roost/__init__.py").touch()

    def resumed_position():
        program = "import pathlib; from roost.projections.projection import Projection as P;"
        program += "print(P.resume(pathlib.Path('projections')).cursor.position)"
        return int(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))

    assert resumed_position() == 1
    with (tmp_path / "roost/events/models/reports.py").open("a") as models:
        models.write("class RunSneezed(Report):\n    type: Literal['run_sneezed'] = 'run_sneezed'\n")
    assert resumed_position() == 0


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
