"""Which objects and files a joined machine can read and write with its real credentials."""

import io
import json
from pathlib import Path

import pytest

from roost.events import models as ev
from roost.protocol.job_requests import UseFile
from roost.protocol.object_names import checkpoint_name, outputs_name
from roost.protocol.transfers import MakeRoom, Source, StoreInputs, Stream, WriteStream
from roost.services.runtime import machine_subjects as subjects
from roost.services.runtime.objects import ObjectError
from tests.hosts.dishonest.machines import about, refusal, token
from tests.pools import until, write


async def can_read(machine, name):
    try:
        await machine.objects.get(name, io.BytesIO())
    except ObjectError:
        return False
    return True


async def store_inputs(machine, start, *paths, streams=()):
    sources = [Source(str(Path(each).absolute()), "given") for each in paths]
    return json.loads(await machine.calls.ask(StoreInputs(start.match.run_id, sources, [*streams], [], [])))


async def test_reads_only_what_its_live_runs_start_from(head, rogue, other):
    write("given", "x" * 200_000)
    start = await other.start(getenv="PATH", transfer_input_files="given", checkpoint_exit_code=85)
    await rogue.start()
    [stored] = (await store_inputs(other, start, "given"))["objects"]
    await other.objects.put(saved := checkpoint_name(*start.match.run_id, 1), io.BytesIO(b"state"))
    names = [start.environment, stored, saved]
    assert [await can_read(each, name) for each in (other, rogue) for name in names] == [True] * 3 + [
        False
    ] * 3
    for subject in (f"$O.roost.C.{token(stored)}.{'0' * 16}", f"$O.roost.C.{token(stored)}.*", "$O.roost.>"):
        download = {"config": {"filter_subject": subject, "opt_start_seq": 1}}
        assert (await rogue.ask(subjects.BEGIN_DOWNLOAD, download))["error"]["code"] == 403
        assert (await rogue.ask(subjects.DESCRIBE_OBJECTS, {"subjects_filter": subject}))["error"][
            "code"
        ] == 403
    assert "error" in await rogue.ask(subjects.GET_OBJECT_PART, {"seq": 1})

    checkpoint = about(start, ev.CheckpointSaved, checkpoint=ev.Checkpoint(object=saved))
    head.client.hold(start.match.cluster)
    await other.report(checkpoint, about(start, ev.RunEvicted, reason="held"))
    until(lambda: head.client.runs(start.match.cluster)[0].outcome)
    await store_inputs(other, await other.start())  # Access has now read that far.
    assert [await can_read(other, name) for name in names] == [False] * 3


async def test_writes_and_deletes_only_its_live_runs_objects(rogue, other):
    own, theirs = await rogue.start(getenv="PATH"), await other.start()
    mine, upload = token(outputs_name(*own.match.run_id)), "0" * 16
    for name in (outputs_name(*theirs.match.run_id), own.environment, "input/a/b", "piece/61/a"):
        chunk = f"{token(name)}.{upload}"
        described = {"nuid": chunk, "digest": "", "size": 1, "chunks": 1}
        for request in (
            (f"$O.roost.C.{chunk}", b"x", {"Nats-Msg-Id": f"{chunk}.0"}),
            (f"$O.roost.M.{token(name)}", described),
            (f"$O.roost.M.{mine}", described),
            (subjects.PURGE_CHUNKS, {"filter": f"$O.roost.C.{token(name)}.*"}),
            (subjects.PURGE_CHUNKS, {}),
        ):
            assert (await rogue.ask(*request))["error"]["code"] == 403
    wiping = {"Nats-Msg-Id": f"{mine}.{upload}.0", "Nats-Rollup": "all"}
    assert "error" not in await rogue.ask(f"$O.roost.C.{mine}.{upload}", b"x", wiping)
    assert await can_read(rogue, own.environment)


async def test_is_sent_only_the_files_that_the_job_names(head, rogue, other):
    for name in ("given", "secret", "prog.LINUX"):
        write(name, name)
    own = await rogue.start(transfer_input_files="given, prog.$$(OpSys)", output="out", stream_output="true")
    head.client.edit(own.match.cluster, {"TransferInput": '"secret"'})
    assert len((await store_inputs(rogue, own, "given", "prog.LINUX"))["objects"]) == 2
    for path in ("secret", ".", "out", head.home.head_file):
        assert "is not one of the job's inputs" in (await store_inputs(rogue, own, path))["hold"][0]
    stream = Stream("output", str(Path("secret").absolute()), 0, 0o644)
    assert "not the job's output" in (await store_inputs(rogue, own, streams=[stream]))["hold"][0]
    assert "not the job's output" in await refusal(rogue, WriteStream(own.match.run_id, stream, 0, "eA=="))
    assert Path("secret").read_text() == "secret"
    for request in (StoreInputs(own.match.run_id, [], [], [], []), MakeRoom(own.match.run_id, "full")):
        assert "not this machine's" in await refusal(other, request)

    rogue.offer.attributes["Flavour"] = f"LINUX,{Path('secret').absolute()}"
    await rogue.beat()
    until(lambda: [each for each in head.client.machines() if "Flavour" in each.attributes])
    chosen = await rogue.start(transfer_input_files="prog.$$(Flavour)")
    assert (await store_inputs(rogue, chosen, "secret"))["hold"]


@pytest.mark.parametrize(
    ("commands", "allowed", "stray"),
    [
        ({}, "any/depth", "../beside"),
        ({}, "any", "made/../../beside"),
        ({"should_transfer_files": "YES"}, "flat", "deeper/file"),
        ({"transfer_output_files": "results"}, "results/a/b", "results-too"),
        ({"transfer_output_files": "a", "transfer_output_remaps": '"a=../b"'}, "../b", "a"),
        ({"transfer_output_files": '""', "output": "out"}, "out", "out/inside"),
    ],
)
async def test_outputs_land_only_where_the_jobs_may(rogue, commands, allowed, stray):
    (folder := Path("job").absolute()).mkdir()
    job = await rogue.finish(
        await rogue.start(initialdir="job", **commands), [folder / allowed, folder / stray]
    )
    assert job.status == "held" and "not one of the job's outputs" in job.hold_reason
    assert list(Path().rglob("*")) == [Path("job")]
    job = await rogue.finish(await rogue.start(initialdir="job", **commands), [folder / allowed])
    assert (job.status, (folder / allowed).read_text()) == ("completed", "sent")


async def test_outputs_hold_no_link_folder_or_kept_copy_that_leads_elsewhere(rogue):
    (folder := Path("job").absolute()).mkdir()
    old, beside = str(write("job/old", "old").absolute()), str(Path("beside").absolute())
    for outbox in (
        {"folders": [beside]},
        {"links": [("old", beside)]},
        {"links": [(beside, f"{folder}/link")]},
        {"links": [("../beside", f"{folder}/link")]},
        {"links": [("here/..", f"{folder}/link")]},
        {"files": [old], "kept_as": {old: f"{beside}/.roost-replaced/a/b/c"}},
        {"unsendable": [("any", True)], "folder_mode": "all"},
    ):
        assert (await rogue.finish(await rogue.start(initialdir="job"), **outbox)).status == "held"
        assert sorted(map(str, Path().rglob("*"))) == ["job", "job/old"]
    job = await rogue.finish(await rogue.start(initialdir="job"), links=[("../old", f"{folder}/a/link")])
    assert (job.status, Path("job/a/link").read_text()) == ("completed", "old")


async def test_parallel_job_has_chirp_unasked_only_in_its_folder(rogue):
    run_id = (await rogue.start(universe="parallel", machine_count=1)).match.run_id
    assert json.loads(await rogue.calls.ask(UseFile(run_id, "1", "mkdir", ["made"], [0o755])))["errno"] == 0
    for operation, words in (("stat", [".."]), ("stat", ["/"]), ("symlink", ["made", "link"])):
        assert "want_io_proxy" in await refusal(rogue, UseFile(run_id, "2", operation, words))
