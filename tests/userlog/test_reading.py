import os
import pickle
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import htcondor2 as real
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.compat import bindings as htcondor2
from roost.compat.bindings import version1 as htcondor
from roost.formats.userlog.reading import MAX_RECORD_BYTES, LogFollower, UserLogError

SAMPLES = Path(__file__).with_name("samples")
EVERY_KIND = (SAMPLES / "every-kind.log").read_bytes()


def note(text, when="2024-03-01 10:00:00"):
    return f"008 (001.000.000) {when} {text}\n...\n"


def texts(records):
    return [record.text.strip() for record in records]


def plain(value):
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    return type(value), value


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.log")), ids=lambda path: path.name)
def test_events_equal_those_of_htcondors_reader(path):
    ours, theirs = (
        [(each.type, each.cluster, each.proc, each.timestamp, plain(each)) for each in log.events(0)]
        for log in (htcondor2.JobEventLog(path), real.JobEventLog(str(path)))
    )
    assert len(ours) == path.read_text().count("\n...\n")
    assert ours == theirs


@pytest.mark.parametrize(
    "content", [b"\xef\xbb\xbf" + EVERY_KIND, EVERY_KIND.replace(b"\n", b"\r\n"), EVERY_KIND.rstrip()]
)
def test_a_log_as_people_save_it_reads_the_same(log, content):
    log.write_bytes(content)
    assert list(LogFollower(log).records()) == list(LogFollower(SAMPLES / "every-kind.log").records())


def test_each_record_comes_once_wherever_a_write_stops(log):
    follower, records = LogFollower(log), []
    with log.open("wb", buffering=0) as file:
        for byte in EVERY_KIND:
            file.write(bytes([byte]))
            records += follower.records()
    assert records == list(LogFollower(log).records())


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("some junk\n", "expected a user log record but found 'some junk'"),
        ("\0" * 99 + "\n...\n", "expected a user log record"),
        ("005 (001.000.000) 2024-03-01 10:00:00 Job terminated.\n", "this record breaks off"),
        (note("x", "2024-13-01 10:00:00"), "there is no such time as 2024-13-01"),
        ("<c>\n", ".* XML or JSON"),
        ("x" * (MAX_RECORD_BYTES - 1) + "\n", "expected a user log record"),
    ],
    ids=range(6),
)
def test_damage_is_named_and_reading_goes_on(log, damage, complaint):
    log.write_text(note("before") + damage + note("after"))
    follower = LogFollower(log)
    records = follower.records()
    assert texts([next(records)]) == ["before"]
    with pytest.raises(UserLogError, match=f"job.log, line 3: {complaint}"):
        next(records)
    assert texts(follower.records()) == ["after"]


def test_a_log_cut_in_the_middle_of_a_record(log):
    log.write_text("ode 1 Subcode 0\n...\n" + note("whole"))
    assert texts(LogFollower(log).records()) == ["whole"]


def test_a_log_that_is_replaced_is_read_from_its_start(log):
    log.write_text(note("the old one"))
    follower = LogFollower(log)
    list(follower.records())
    log.write_text(note("new"))
    assert texts(follower.records()) == ["new"]


def test_times(log):
    log.write_text("".join(note("", f"{day} 12:00:00") for day in ("12/30", "01/02", "02/29")))
    os.utime(log, (datetime(2020, 3, 1).timestamp(),) * 2)
    days = [str(datetime.fromtimestamp(record.time).date()) for record in LogFollower(log).records()]
    assert days == ["2019-12-30", "2020-01-02", "2020-02-29"]
    log.write_text(note("", "2024-03-01T10:00:00.250Z"))
    assert next(LogFollower(log).records()).time == datetime(2024, 3, 1, 10, 0, 0, 250_000, UTC).timestamp()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(edits=st.lists(st.tuples(st.integers(0, len(EVERY_KIND)), st.integers(0, 40), st.binary(max_size=4))))
def test_no_damage_raises_another_error(tmp_path_factory, edits):
    content = bytearray(EVERY_KIND)
    for start, length, replacement in edits:
        content[start : start + length] = replacement
    log = tmp_path_factory.getbasetemp() / "damaged.log"
    log.write_bytes(content)
    follower = LogFollower(log)
    while True:
        try:
            for record in follower.records():
                assert record.attributes["EventTypeNumber"] == record.code
            return
        except UserLogError as fault:
            assert fault.line


def test_an_unknown_kind_of_record(log):
    log.write_text("077 (001.000.000) 2024-03-01 10:00:00 Job went to the moon.\n\tCraters = 3\n...\n")
    [event] = htcondor.JobEventLog(log).events(0)
    assert (str(event.type), event["EventTypeNumber"], event["craters"]) == ("NONE", 77, 3)
    assert str(event) + "...\n" == log.read_text()


def test_an_event_log_resumes_waits_and_pickles(log):
    with pytest.raises(htcondor.HTCondorIOError, match="No such file"):
        htcondor.JobEventLog(log)
    log.write_text(note("a") + note("b") + "junk\n...\n")
    with htcondor.JobEventLog(log) as events:
        assert next(events)["Info"] == "a"
        copy = pickle.loads(pickle.dumps(events))
    assert list(events) == []
    assert next(copy)["Info"] == "b"
    with pytest.raises(htcondor.HTCondorIOError, match="line 5"):
        next(copy)
    assert list(copy.events(stop_after=0)) == []
    with log.open("a", buffering=1) as file:
        threading.Thread(target=file.write, args=[note("c")]).start()
        assert next(copy.events(stop_after=None))["Info"] == "c"
