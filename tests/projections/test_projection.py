"""However a projection came about, it gives the same answers."""

import contextlib
import json
import random
import shutil
from pathlib import Path

import pytest

from roost.events import commits, export
from roost.events import models as ev
from roost.events.errors import RoostError
from roost.events.facts import pool_attributes
from roost.projections import answers, ingest, meaning, segments
from roost.projections.projection import Projection
from roost.projections.sandbox import Sandbox, Task
from roost.projections.snapshot import Needs
from roost.protocol import queries
from roost.protocol.selection import Selection, from_ranges
from roost.services.model.pool import Pool
from tests.projections.logs import SHARED, Log, random_log

ALL = Selection()
STATE = [
    queries.ListAds(ALL, "all", "newest", None, ("Size", "JobPrio", "ServerTime")),
    queries.ListJobs(ALL, "all", "id", None),
    queries.ListRuns(ALL, None, False, None),
    queries.ListMachines(),
    queries.Summarize(ALL, "queue"),
]
EVERYTHING = [
    *STATE,
    queries.Summarize(ALL, "all"),
    queries.ListJobs(Selection.of(["2", "4.0"]), "all", "id", None),
    queries.ListJobs(ALL, "history", "newest", 3),
    queries.SumGoodput(ALL, None, "owner"),
    queries.ListEvents(queries.EventFilter(), 0, None, None, None),
    queries.ListEvents(queries.EventFilter(Selection.of(["1", "2.0"]).ranges), 0, None, None, None),
]


def answers_of(projection, requests=EVERYTHING):
    found = []
    for request in requests:
        with contextlib.closing(projection.snapshot(0)) as snapshot:
            found.append(
                [json.loads(line) for line in b"".join(answers.answer(snapshot, request)).splitlines()]
            )
    return found


def projected(folder, messages, batch=10**9, **options):
    projection = Projection(folder, **options)
    for start in range(0, len(messages), batch):
        projection.ingest(messages[start : start + batch])
    return projection


@pytest.mark.parametrize("seed", [1, 2])
def test_sealing_and_restarts_change_no_answer(seed, tmp_path):
    messages, chance = random_log(seed, 250).messages, random.Random(seed)
    root = tmp_path / "it's [odd]=*"
    sealed = Projection(root, seal_events=1)
    while sealed.cursor.sequence < len(messages):
        sealed.ingest(messages[sealed.cursor.sequence :][: chance.randint(1, 50)])
        if chance.random() < 0.3:
            sealed = Projection.resume(root, seal_events=1)
    assert len(list(sealed.folder.glob("folded_jobs-*"))) > 2
    assert answers_of(sealed) == answers_of(projected(tmp_path / "whole", messages))


def test_every_position_looks_as_it_did_when_it_was_the_last(tmp_path):
    messages = random_log(12, 40).messages
    whole, growing = projected(tmp_path, messages, batch=25, seal_events=20), Projection(tmp_path)
    assert list(whole.folder.glob("folded_jobs-*"))
    copy, sandbox, output = whole.copy(), Sandbox(tmp_path, tmp_path / "spill"), tmp_path / "answer"
    for position in range(len(messages) + 1):
        growing.ingest(messages[growing.cursor.sequence : position])
        for request, live in zip(STATE, answers_of(growing, STATE), strict=True):
            sandbox.run(Task(request, copy.files(), position, None, output))
            assert [json.loads(line) for line in output.read_bytes().splitlines()] == live, position


@pytest.mark.parametrize("seed", [3, 4])
def test_queued_jobs_have_the_attributes_that_the_scheduler_gives_them(seed, tmp_path):
    messages = random_log(seed, 200).messages
    projection, pool, cursor = Projection(tmp_path), Pool(), commits.Cursor()
    for start in range(0, len(messages), 17):
        projection.ingest(messages[start : start + 17])
        for message in messages[start : start + 17]:
            batch = commits.decode(message, cursor)
            cursor = batch.end
            pool.apply(batch.events[0], cursor.at)
        [lines] = answers_of(projection, [queries.ListAds(ALL, "queue", "id", None, None)])
        ads = [line["job"] for line in lines if "job" in line]
        expected = [
            pool_attributes(
                cluster.number, proc, cluster.owner, "here", pool.facts_now(cluster, proc), cluster.described
            )
            for cluster in pool.clusters.values()
            for proc in from_ranges(cluster.queued_ranges())
        ]
        for ad, kept in zip(ads, expected, strict=True):
            assert {
                name: ad[name] for name in ad.keys() - {"Arguments", "Size", "JobPrio", "ServerTime"}
            } == kept


def test_sql_works_in_a_folder_with_an_odd_name_behind_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    root = tmp_path / "it's [odd]=é*"
    root.symlink_to(tmp_path / "real")
    projection = projected(root, random_log(1, 30).messages, seal_events=1)
    request = queries.RunSql("SELECT count(*) AS n FROM events", "csv")
    Sandbox(root, root / "spill").run(Task(request, projection.copy().files(), 9, None, root / "answer"))
    assert (root / "answer").read_text() == "n\n9\n"


def test_a_snapshot_is_not_moved_by_later_events(tmp_path):
    messages = random_log(1, 120).messages
    projection = projected(tmp_path, messages[:60], seal_events=70)
    request = queries.ListJobs(ALL, "all", "id", None)
    before = b"".join(answers.answer(projection.snapshot(0), request))
    held = projection.snapshot(0)
    projection.ingest(messages[60:])
    assert list(projection.folder.glob("folded_jobs-*"))
    assert b"".join(answers.answer(held, request)) == before


def flip_a_byte(folder):
    segment = next(folder.glob("parsed_events-*"))
    content = bytearray(segment.read_bytes())
    content[100] ^= 1
    segment.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [flip_a_byte, shutil.rmtree, lambda folder: next(folder.glob("folded_jobs-*")).unlink()]
)
def test_damaged_files_are_noticed_and_never_resumed_from(damage, tmp_path):
    projection = projected(tmp_path, random_log(1, 120).messages, seal_events=1)
    assert projection.is_intact()
    damage(projection.folder)
    assert not projection.is_intact()
    assert Projection.resume(tmp_path).cursor == commits.Cursor()


def test_merging_segments_changes_no_answer_and_takes_no_file_from_a_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MERGED_AT_ONCE", 2)
    messages = random_log(3, 180).messages
    projection = projected(tmp_path, messages[:150], batch=30, seal_events=1)
    before, reader = answers_of(projection), projection.snapshot(0)
    while merges := projection.next_merges():
        projection.use_merged(projection.write_merged(merges))
    assert reader.value("SELECT count(DISTINCT position) FROM events") == 150
    del reader
    assert len(list(projection.folder.glob("parsed_events-*"))) <= 2
    assert answers_of(projection) == before and projection.is_intact()
    resumed = Projection.resume(tmp_path)
    assert resumed.cursor == projection.cursor
    resumed.ingest(messages[150:])
    assert answers_of(resumed) == answers_of(projected(tmp_path / "at once", messages))


def test_files_made_by_other_sql_are_not_resumed_from(tmp_path, monkeypatch):
    projected(tmp_path, random_log(1, 30).messages).save()
    assert Projection.resume(tmp_path).cursor.position >= 30
    monkeypatch.setattr(meaning, "fingerprint", lambda: "newer")
    assert Projection.resume(tmp_path).cursor == commits.Cursor()


def test_a_job_that_was_only_submitted_looks_as_it_would_if_folded(tmp_path):
    log = Log()
    columns = {
        "Args": ["a", None, {"expr": "Size"}],
        "JobPrio": [3, {"expr": "1"}, None],
        "Out": ['"', None, "é"],
    }
    log.submit(3, columns=columns, shared=SHARED | {"JobPrio": 1, "JobBatchName": "b", "DAGNodeName": "n"})
    projection = projected(tmp_path, log.messages)
    assert projection.snapshot(0).value("SELECT count(*) FROM live.folded_jobs") == 0
    query = "SELECT to_json(job) FROM store.jobs AS job ORDER BY proc"
    untouched = projection.snapshot(0).rows(query)
    log.bulk(ev.JobsEdited, 1, 0, 2, attributes={})
    projection.ingest(log.messages[-1:])
    assert projection.snapshot(0).value("SELECT count(*) FROM live.folded_jobs") == 3
    assert projection.snapshot(0).rows(query) == untouched
    found = [json.loads(text) for (text,) in untouched]
    assert [(job["arguments"], job["priority"]) for job in found] == [("a", 3), (None, 0), ("Size", 1)]
    assert [job["attributes"].get("Out") for job in found] == ['"', None, "é"]


def test_what_was_folded_when_changes_no_answer(tmp_path):
    messages, chance = random_log(6, 200).messages, random.Random(6)
    lazy = Projection(tmp_path, seal_events=90)
    for start in range(0, len(messages), 12):
        lazy.ingest(messages[start : start + 12])
        lazy.fold(chance.choice(list(Needs)))
    whole = projected(tmp_path, messages)
    for request in sorted(EVERYTHING, key=answers.needs):
        found, expected = (
            b"".join(answers.answer(snapshot, request))
            for snapshot in (lazy.snapshot(0, answers.needs(request)), whole.snapshot(0))
        )
        assert found == expected, request


def test_events_that_are_taken_as_stored_have_every_field_in_the_oldest_logs():
    seen = set()
    for path in (Path(__file__).parents[1] / "fixtures").glob("log-v*.jsonl"):
        for message in export.read(path):
            for stored in json.loads(message.body)["events"]:
                if stored["type"] in ingest.TAKEN_AS_STORED:
                    seen.add(stored["type"])
                    assert (
                        json.loads(commits.encode_event(commits.decode_event(json.dumps(stored)))) == stored
                    )
    assert seen >= {*ingest.TAKEN_AS_STORED} - {"slot_taken"}


def test_a_newer_schedulers_event_is_refused_and_a_workers_means_one_thing(tmp_path):
    log = Log()
    log.submit()
    log.match()
    twice = b'"type":"job_completed","type":"run_accepted","stays":false'
    event = b'{%s,"occurred_at":1.0,"cluster":1,"proc":0,"run":1,"elapsed_s":0.0}' % twice
    log.raw("worker.m1", commits.encode_commit("w", "worker.m1", 1, [event]))
    projection = projected(tmp_path, log.messages)
    assert projection.snapshot(0).rows("SELECT status, in_queue FROM jobs") == [("running", True)]
    log.raw("scheduler", commits.encode_commit("s", "scheduler", 1, [b'{"type":"job_matched_twice"}']))
    with pytest.raises(RoostError, match="If a newer Roost wrote it, upgrade"):
        projection.ingest(log.messages[-1:])


def test_events_are_stored_in_the_order_of_the_log(tmp_path):
    messages = random_log(2, 3000).messages
    positions = projected(tmp_path, messages, batch=2500).snapshot(0).rows("SELECT position FROM events")
    assert positions == [(message.sequence,) for message in messages]
