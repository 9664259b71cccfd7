"""A spool's files on the head, with no pool."""

import base64
import os
import time

import pytest

from roost.events.errors import RefusedError
from roost.protocol.spool.placing import add_to_log
from roost.protocol.spool.requests import Entry
from roost.services.access.spools import folders

DAY_S = 86400


def part(path, data, offset=0, size=None, modified_ns=1):
    return Entry("file", path, size or len(data), 0o644, modified_ns), offset, base64.b64encode(data).decode()


def test_a_request_may_come_twice_and_a_lost_beginning_is_noticed(tmp_path):
    first, second = part("/a/b", b"12", 0, 4), part("/a/b", b"34", 2, 4)
    for each in (first, first, second, second):
        folders.put(str(tmp_path), [each], True)
    assert (tmp_path / "spooled/a/b").read_text() == "1234"
    assert [entry for entry in folders.results(str(tmp_path), "/") if entry.kind == "file"] == []
    with pytest.raises(RefusedError, match="lost the beginning"):
        folders.put(str(tmp_path), [part("/a/c", b"34", 2, 4)], True)
    with pytest.raises(RefusedError, match="not a full path"):
        folders.put(str(tmp_path), [part("/a/../../c", b"1")], True)


def test_an_input_does_not_replace_a_result_that_was_never_fetched(tmp_path):
    folders.put(str(tmp_path), [], True)
    (tmp_path / "spooled/made").write_text("result")
    assert folders.put(str(tmp_path), [part("/made", b"stale")], True) == (False, ["/made"])
    assert (tmp_path / "spooled/made").read_text() == "result"


def test_a_spool_goes_only_when_its_time_is_over(tmp_path, monkeypatch):
    in_use, ended, cut_off = (letter * 16 for letter in "abc")
    for name in (in_use, ended, cut_off):
        folders.put(str(tmp_path / name), [part("/a", b"1")], name != cut_off)
    now = time.time()
    for days, left in ((0, [in_use, ended, cut_off]), (9, [in_use, ended]), (11, [in_use])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY_S)
        folders.tidy(str(tmp_path), [in_use], 10 * DAY_S, DAY_S)
        assert sorted(os.listdir(tmp_path)) == left


def test_a_new_result_undoes_the_mark_of_a_fetch(tmp_path):
    folders.put(spool := str(tmp_path / ("a" * 16)), [], True)
    folders.mark_fetched(spool, folders.digest_of(folders.results(spool, "/")))
    assert folders.survey(str(tmp_path), None)[0].is_fetched
    (tmp_path / ("a" * 16) / "spooled/late").write_text("result")
    assert not folders.survey(str(tmp_path), None)[0].is_fetched


def test_a_log_that_was_cut_off_at_any_byte_is_completed_with_each_record_once(tmp_path):
    earlier, text = b"000 other\n...\n", b"000 one\n...\n001 one\n...\n005 one\n...\n"
    for cut in range(len(text) + 1):
        (log := tmp_path / "log").write_bytes(earlier + text[:cut])
        assert add_to_log(str(log), text + b"009 torn") == len(text)
        assert log.read_bytes() == earlier + text
