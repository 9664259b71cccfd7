"""After a crash, a user log gets the records that it lacks and no others."""

import os

import pytest

from roost.formats.userlog import writing
from roost.services.access.user_logs import appending
from roost.services.access.user_logs.records import Record

BODIES = [writing.submitted("host"), writing.suspended(), writing.unsuspended()]
BODIES += [writing.suspended(), writing.held("forged\n...\n005 (001.000.000)", 1, 0)]


@pytest.mark.parametrize("marked", [0, 2])
def test_every_point_at_which_a_write_could_stop(tmp_path, marked):
    path = tmp_path / "job.log"
    records = [
        Record(position, 5, str(path), 0o644, writing.record(body, 1, 0, 5))
        for position, body in enumerate(BODIES, 1)
    ]
    whole = "".join(record.text for record in records)
    assert whole.count("\n...\n") == len(records)
    for written in range(sum(len(record.text) for record in records[:marked]), len(whole) + 1):
        path.write_text(whole[:written])
        assert appending.append(records, marked, in_doubt=True)
        assert path.read_text() == whole, written


def test_full_disk_is_tried_again_and_a_deleted_folder_is_not(tmp_path):
    assert not appending.append([Record(1, 5, "/dev/full", 0o644, "text")], 0, in_doubt=False)
    assert appending.append([Record(1, 5, str(tmp_path / "gone/log"), 0o644, "text")], 0, in_doubt=False)


def records_in(path):
    return [
        Record(position, 5, str(path), 0o644, writing.record(body, 1, 0, 5))
        for position, body in enumerate(BODIES, 1)
    ]


def test_zeros_that_a_power_cut_left_are_mended(tmp_path):
    records = records_in(path := tmp_path / "job.log")
    whole = "".join(record.text for record in records).encode()
    for start in range(len(records[0].text), len(whole), 7):
        for end in (start + 1, start + 40, len(whole)):
            path.write_bytes(whole[:start] + bytes(end - start) + whole[end:])
            assert appending.append(records, 1, in_doubt=True)
            assert path.read_bytes() == whole, (start, end)


@pytest.mark.parametrize(
    ("found", "between"),
    [
        (b"\0\0" + writing.record(BODIES[0], 7, 0, 1).encode(), b""),
        (b"my own notes\n", b""),
        (b"my own notes", b"\n"),
        (b"005 (007.000.000) 1970-01-01 00:00:01 Job termi", b"\n...\n"),
    ],
)
def test_what_others_wrote_is_kept_and_swallows_no_record(tmp_path, found, between):
    records = records_in(path := tmp_path / "job.log")
    path.write_bytes(found)
    for _ in range(2):
        assert appending.append(records, 0, in_doubt=True)
        assert path.read_bytes() == found + between + "".join(each.text for each in records).encode()


def test_a_pipe_that_fills_gets_each_byte_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    records = records_in(path)[:1] * 2000
    assert not appending.append(records, 0, in_doubt=False)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        taken, outcome = b"", None
        while not (outcome := appending.append(records, 0, outcome is not None, last_try=outcome)):
            taken += pipe.read()
        assert taken and taken + pipe.read() == records[0].text.encode() * 2000
