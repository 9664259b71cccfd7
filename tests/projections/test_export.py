"""The exported log file."""

import gzip
import os

import pytest

from roost.events import export
from roost.events.errors import RoostError
from tests.projections.logs import Log, random_log, views_of


@pytest.fixture(scope="module")
def log():
    log = random_log(2, 60)
    log.raw("worker.m1", b"\xff\n\x00 junk")
    log.raw("worker.m1", b'{"events": [{"type": "from_the_future"}, 5]}')
    log.submit()
    return log


@pytest.fixture(scope="module")
def content(log):
    return export.header(len(log.messages), 0) + b"".join(map(export.line, log.messages))


@pytest.mark.parametrize("name", ["pool.jsonl", "pool.jsonl.gz"])
def test_an_export_holds_the_same_commits_and_gives_the_same_views(log, name, tmp_path):
    views = log.views()
    assert views.export(tmp_path / name) == len(log.messages) + 1
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert list(export.read(tmp_path / name)) == log.messages
    again = views_of(tmp_path / name)
    assert (again.jobs(), again.runs(), list(again.events())) == (
        views.jobs(),
        views.runs(),
        list(views.events()),
    )
    assert again.sql("SELECT count(*) FROM events WHERE NOT valid").rows == [(3,)]


def test_an_empty_log_can_be_exported_and_opened(tmp_path):
    assert Log().views().export(tmp_path / "empty") == 0
    views = views_of(tmp_path / "empty")
    assert (views.jobs(), views.sql("FROM runs").rows, views.replay().forward().total) == ([], [], 0)


def test_a_file_that_passed_through_an_editor_reads_the_same(log, content, tmp_path):
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b"\r\n")
    assert list(export.read(tmp_path / "log")) == log.messages


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("log", lambda content: content[:-20], "cut short"),
        ("log", lambda content: content[: content.rindex(b"\n", 0, -1) + 1], "cut short"),
        ("log.gz", lambda content: gzip.compress(content)[:-20], "cut short"),
        ("log.gz", lambda content: content, "cannot be unpacked"),
        ("log", lambda content: content.replace(b'"writer"', b'"w"', 1), "line 2"),
        ("log", lambda content: content.replace(b'"version":1', b'"version":99'), "version 99.*upgrade"),
        ("log", lambda content: b"", "not a log written by"),
        ("log", lambda content: b"\x00\xff" * 9000, "not a log written by"),
    ],
)
def test_a_faulty_file_is_a_clear_error(content, name, spoil, message, tmp_path):
    (tmp_path / name).write_bytes(spoil(content))
    with pytest.raises(RoostError, match=message):
        list(export.read(tmp_path / name))


def test_a_place_that_cannot_be_read_or_written_is_a_clear_error(tmp_path):
    with pytest.raises(RoostError, match=r"cannot read .*No such file"):
        views_of(tmp_path / "missing")
    with pytest.raises(RoostError, match=r"cannot write .*No such file"):
        Log().views().export(tmp_path / "missing" / "log")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(RoostError, match="not a plain file"):
        Log().views().export(tmp_path / "pipe")
