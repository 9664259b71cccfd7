"""Backups of a live pool, and what is refused as one."""

import gzip
import os
import random
import re
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest

from roost import RoostError
from roost.protocol.home import Home
from roost.services.supervisor.backups import restoring
from tests.pools import read, script, until, write

FORMAT_1 = Path(__file__).with_name("format-1.backup")
CHECKPOINTING = """
    executable = job.sh
    should_transfer_files = YES
    checkpoint_exit_code = 85
    transfer_checkpoint_files = state
    getenv = true
    output = out
    queue
"""


def test_restored_pool_has_the_same_past_and_resumes_from_its_checkpoint(make_pool, tmp_path):
    old = make_pool(start=False)
    old.home.settings_file.write_text("kill_grace = 1\n")
    old.up()
    script(
        "job.sh",
        f"""
        [ -e state ] || {{ head -c 3000000 /dev/urandom | tee {tmp_path}/wanted > state; exit 85; }}
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        cmp state {tmp_path}/wanted && echo "resumed with $WORD"
        """,
    )
    live = old.client.submit(write("job.sub", CHECKPOINTING), environ={"WORD": "oak"}).cluster
    until(lambda: old.client.jobs(live)[0].checkpoints)
    done = old.client.submit({"executable": "/bin/true"}, count=20).cluster
    old.finish(done)
    events, goodput = list(old.client.events()), old.client.goodput(done)
    moment = events[-30].at
    then = old.client.jobs(done, at=moment)
    old.roost("backup", "pool.backup")
    assert Path("pool.backup").stat().st_mode & 0o777 == 0o600
    with pytest.raises(RoostError, match="holds a pool already"):
        restoring.prepare(old.home, Path("pool.backup"))
    old.down()

    new = make_pool(start=False)
    new.roost("restore", "pool.backup")
    Path("go").touch()
    new.up()
    assert list(new.client.events(limit=len(events))) == events
    assert (new.client.goodput(done), new.client.jobs(done, at=moment)) == (goodput, then)
    [resumed] = new.finish(live)
    assert (resumed.exit_code, resumed.checkpoints, read("out")) == (0, 1, "resumed with oak\n")
    assert read(new.home.settings_file) == "kill_grace = 1\n" and not new.home.restore_file.exists()


def test_format_1_is_restored_also_when_its_filling_was_cut_short(make_pool):
    pool = make_pool(start=False, cpus=0)
    restoring.prepare(pool.home, FORMAT_1)
    whole = pool.home.restore_file.read_bytes()
    lines = gzip.decompress(whole)
    pool.home.restore_file.write_bytes(gzip.compress(lines[: len(lines) * 9 // 10]))
    with pytest.raises(RoostError, match="damaged"):
        pool.up()
    pool.home.restore_file.write_bytes(whole)
    pool.up()
    jobs = pool.client.jobs()
    assert [job.status for job in jobs] == ["completed"] * 30 + ["held"]
    stored = re.findall(rb'"Roost-Stored-At": "([0-9.]+)"', lines)
    assert next(pool.client.events()).at == datetime.fromtimestamp(float(stored[0]), UTC)


def test_damaged_or_cut_backup_is_refused_and_changes_nothing(tmp_path):
    whole, home, file, seeded = (
        FORMAT_1.read_bytes(),
        Home(tmp_path / "new"),
        tmp_path / "bad",
        random.Random(1),
    )
    lines = gzip.decompress(whole)
    spoiled = [
        b"",
        b"text",
        whole[:-1],
        whole + b"more",
        gzip.compress(lines[: lines.rindex(b'{"messages"')]),
    ]
    for place in seeded.sample(range(10, len(whole)), 30):
        spoiled += [whole[:place], whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :]]
    for content in spoiled:
        file.write_bytes(content)
        with pytest.raises(RoostError, match=r"damaged|cut short|not a backup"):
            restoring.prepare(home, file)
    file.write_bytes(gzip.compress(b'{"format": "roost-backup", "version": 3}\n'))
    with pytest.raises(RoostError, match="format version 3"):
        restoring.prepare(home, file)
    assert not home.path.exists()


def test_job_whose_outputs_were_landing_runs_again_after_a_restore(make_pool):
    old = make_pool(split_services=True)
    script("job.sh", "echo $$ >$1/pid; until [ -e $1/go ]; do sleep 0.1; done; echo made >result")
    cluster = old.submit(f"executable = job.sh\narguments = {Path.cwd()}\nshould_transfer_files = YES\nqueue")
    until(lambda: read("pid"))
    os.kill(access := old.pid("access"), signal.SIGSTOP)
    try:
        Path("go").touch()
        until(lambda: any(each.type == "exit_accepted" for each in old.client.events()))
        old.roost("backup", "pool.backup")
    finally:
        os.kill(access, signal.SIGCONT)
    old.finish(cluster)
    old.down()
    shutil.rmtree(old.home.path)
    Path("result").unlink()

    new = make_pool(start=False)
    restoring.prepare(new.home, Path("pool.backup"))
    new.up()
    assert new.finish(cluster)[0].succeeded and read("result") == "made\n"
    assert [run.outcome for run in new.client.runs(cluster)] == ["lost", "completed"]
