"""Jobs on a machine that cannot see the submit folder."""

import asyncio
import hashlib
import io
import os
import random
import signal
import tarfile
import tempfile
from pathlib import Path

import nats
import psutil
import pytest

from roost.events.errors import RefusedError
from roost.formats.classad import parse
from roost.protocol.addresses import read_address
from roost.protocol.connection import Connection
from roost.protocol.transfers import Source, StoreInputs
from roost.services.runtime.objects import BUCKET, Objects
from tests.hosts.far_machines import far_machine
from tests.hosts.shared_pools import heads
from tests.pools import read, script, until, write

MB = 2**20
CACHE = "far/joined/far/worker/inputs"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    (folder / "users").mkdir()
    with (
        heads(folder, cpus=8, object_store="24MB", scheduler={"quick_failure": 0}) as [head],
        far_machine(head, folder / "far", folder / "users", ROOST_INPUT_CACHE="8MB") as head.link,
    ):
        head.folder = folder
        yield head


@pytest.fixture
def head(started, monkeypatch):
    monkeypatch.chdir(tempfile.mkdtemp(dir=started.folder / "users"))
    yield started
    started.link.bytes_per_s = None
    started.client.remove(None, force=True)


def submit(head, lines, machine="far", count=1):
    return head.submit(f'{lines}\nrequirements = Machine == "{machine}"\nqueue {count}')


def noise(name, size):
    Path(name).write_bytes(content := random.Random(name).randbytes(size))
    return hashlib.sha256(content).hexdigest()


def sha256(name):
    return hashlib.sha256(Path(name).read_bytes()).hexdigest()


def with_objects(head, work):
    async def run():
        objects = Objects(read_address(head.home.service_address_file))
        try:
            return await work(objects)
        finally:
            await objects.close()

    return asyncio.run(run())


def tree(folder):
    found = (path for path in Path(folder).rglob("*") if path.name not in ("job.sub", "saved.tar"))
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in found
    }


LOOK = "find . -mindepth 1 ! -name '.*' ! -name '_condor*' -printf '%p %y %m %l\\n' | sort; cat; "
CASES = {
    "inputs": (
        "input = in\ntransfer_input_files = data, more/, file://$(here)/a%20b, /dev/null",
        LOOK + "cat data/deep/x data/alias y 'a b'; stat -c %y data/deep/x; echo new >made; echo changed >y",
        None,
    ),
    "paths": (
        "transfer_input_files = data/deep/x\npreserve_relative_paths = true\ntransfer_output_files = o/p/q",
        LOOK + "mkdir -p o/p; echo q >o/p/q",
        None,
    ),
    "many": (
        "transfer_input_files = " + ",".join(f"many/{n}" for n in range(150)),
        "cat [0-9]* | cksum",
        None,
    ),
    "outputs": (
        "transfer_output_files = r, s, d, e/, link\n"
        'transfer_output_remaps = "r = new/place/r2; s = /dev/null"',
        "mkdir -p d/empty e; echo r >r; echo s >s; echo x >d/x; chmod 751 d/x; "
        "echo f >e/f; chmod 200 e/f; ln -s r link",
        None,
    ),
    "first": ("start_from_checkpoint = saved.tar", LOOK + "cat state", None),
    "streamed": (
        "stream_output = true\nstream_error = true\ninput = in\nstream_input = true",
        "cat; seq 30000 >&2",
        None,
    ),
    "no input": ("transfer_input_files = data, absent", "true", 13),
    "no url": ("transfer_input_files = file://$(here)/absent", "true", 13),
    "pipe": ("transfer_input_files = pipe", "true", 13),
    "no first": ("start_from_checkpoint = absent", "true", 13),
    "bad first": ("start_from_checkpoint = in", "true", 13),
    "no stdin": ("input = absent\nstream_input = true", "true", 8),
    "no stream": ("stream_output = true\noutput = data", "true", 7),
    "no output": ("transfer_output_files = made, absent", "touch made; echo it broke >&2; exit 3", 12),
    "in the way": ('transfer_output_remaps = "made = in/made"', "touch made other", 12),
}


def prepare(case):
    for name in ("in", "data/deep/x", "more/y", "a b", *(f"many/{n}" for n in range(150 * (case == "many")))):
        write(name, f"this is {name}\n")
        os.utime(name, ns=(10**18, 10**18 + 123))
    os.chmod("data/deep/x", 0o640)
    os.symlink("deep", "data/circle")
    os.symlink("deep/x", "data/alias")
    os.mkfifo("pipe")
    with tarfile.open("saved.tar", "w") as tar:
        tar.add("in", "state")
    script("job.sh", CASES[case][1])
    common = (
        f"here = {Path.cwd()}\nexecutable = job.sh\nshould_transfer_files = YES\noutput = out\nerror = err"
    )
    return f"{common}\n{CASES[case][0]}"


def test_same_files_codes_and_reasons_as_on_the_submit_host(head, monkeypatch):
    top, clusters, umask = Path.cwd(), {}, os.umask(0o027)
    try:
        for case in CASES:
            for machine in ("head1", "far"):
                (top / machine / case).mkdir(parents=True)
                monkeypatch.chdir(top / machine / case)
                clusters[case, machine] = submit(head, prepare(case), machine)
    finally:
        os.umask(umask)
    for case, (_, _, code) in CASES.items():
        [near], [far] = (head.finish(clusters[case, machine]) for machine in ("head1", "far"))
        assert (near.hold_code, far.hold_code) == (code, code), (case, near.hold_reason, far.hold_reason)
        assert (far.hold_subcode, far.exit_code) == (near.hold_subcode, near.exit_code), case
        assert (far.hold_reason or "") == (near.hold_reason or "").replace("head1", "far"), case
        assert tree(top / "far" / case) == tree(top / "head1" / case), case
    assert "./data/circle l 777 deep" in read(top / "far/inputs/out")
    assert read(top / "far/outputs/new/place/r2") == "r\n"
    assert "stderr ends: it broke" in head.client.jobs(clusters["no output", "far"])[0].hold_reason


def test_default_is_to_transfer_and_a_job_that_refuses_does_not_go_there(head):
    script("job.sh", f"ls {Path.cwd()} || echo out of sight")
    refusing = submit(head, "executable = job.sh\nshould_transfer_files = NO")
    head.finish(submit(head, "executable = job.sh\noutput = out"))
    assert read("out") == "out of sight\n"
    assert head.client.jobs(refusing)[0].status == "idle"


def test_repeated_input_crosses_once_until_it_or_the_cache_is_changed(head):
    def run(count):
        before = head.link.carried["down"]
        lines = "executable = job.sh\ntransfer_input_files = big\noutput = out$(Process)"
        head.finish(cluster := submit(head, lines, count=count))
        stored = {
            tuple(each.data["objects"]) for each in head.client.events(cluster, types=["inputs_stored"])
        }
        return (
            {read(f"out{n}")[:64] for n in range(count)},
            (head.link.carried["down"] - before) // (3 * MB),
            stored,
        )

    script("job.sh", "sha256sum big; echo spoilt >>big; rm big")
    digest = noise("big", 3 * MB)
    sums, crossings, stored = run(4)
    assert (sums, crossings, len(stored)) == ({digest}, 1, 1)
    assert run(1) == ({digest}, 0, set())
    [kept] = [path for path in (head.folder / CACHE).iterdir() if path.stat().st_size > 3 * MB]
    kept.chmod(0o600)
    with kept.open("r+b") as file:
        file.write(b"spoilt")
    assert run(1)[:2] == ({digest}, 1)
    for change in (b"a", b"b"):
        before = os.stat("big")
        with open("big", "r+b") as file:
            file.write(change)
        os.utime("big", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert run(1)[:2] == ({sha256("big")}, 1)
    assert sum(path.stat().st_size for path in kept.parent.iterdir()) <= 8 * MB


def test_damaged_input_is_stored_again(head):
    write("in", "good\n")
    lines = "shell = cat in\nshould_transfer_files = YES\ntransfer_input_files = in\noutput = out"
    submit(head, "shell = true\nhold = true")  # While its owner has a job, an input is kept.
    head.finish(cluster := submit(head, lines))
    [event] = head.client.events(cluster, types=["inputs_stored"])
    [name] = event.data["objects"]
    (head.folder / CACHE / name.replace("/", "-")).unlink()

    async def spoil():
        async with await nats.connect(**read_address(head.home.service_address_file).options()) as connection:
            streams = connection.jetstream()
            store = await streams.object_store(BUCKET)
            # NATS's own client reads what Roost stores.
            found = await store.get(name)
            assert found.data.startswith(b"good\n")
            await streams.publish(f"$O.{BUCKET}.C.{found.info.nuid}", found.data.replace(b"good", b"evil"))

    asyncio.run(spoil())
    os.unlink("out")
    assert head.finish(submit(head, lines))[0].succeeded and read("out") == "good\n"


def test_streamed_output_is_seen_at_once_and_a_checkpoint_moves_between_machines(head):
    script(
        "job.sh",
        f"""
        [ -e state ] || {{ echo one | tee state >&2; echo first; exit 85; }}
        [ -e {Path.cwd()} ] || {{ echo lost; exec sleep 300; }}
        cat state
        """,
    )
    lines = "executable = job.sh\noutput = out\nerror = err\nstream_output = true\ncheckpoint_exit_code = 85"
    cluster = submit(head, lines + "\ntransfer_checkpoint_files = state")
    until(lambda: read("out") == "first\nlost\n")
    head.client.edit(cluster, {"Requirements": parse('Machine == "head1"')})
    head.client.vacate(cluster)
    [job] = head.finish(cluster)
    assert (job.machine, read("out"), read("err")) == ("head1", "first\none\n", "one\n")


def test_full_store_holds_what_can_never_fit_and_makes_outputs_wait(head):
    with open("huge", "wb") as file:
        file.truncate(30 * MB)
    [job] = head.finish(submit(head, "shell = true\ntransfer_input_files = huge"))
    assert job.hold_code == 13 and "raise the `object_store` setting" in job.hold_reason
    # Named as this held job's environment, it is not collected.
    filler = f"environment/{job.cluster}/99"
    until(lambda: with_objects(head, Objects.room).free_bytes > 12 * MB)
    free_bytes = with_objects(head, Objects.room).free_bytes
    with_objects(head, lambda objects: objects.put(filler, io.BytesIO(bytes(free_bytes - MB))))
    cluster = submit(head, f"shell = head -c {14 * MB} /dev/zero >made")
    [delay] = until(lambda: list(head.client.events(cluster, types=["transfer_delayed"])))
    assert "the outputs, of 14.0 MB: the Object Store is full" in delay.data["reason"]
    assert "the Object Store is full" in str(head.client.why(cluster))
    with_objects(head, lambda objects: objects.delete(filler))
    assert head.finish(cluster)[0].succeeded and os.path.getsize("made") == 14 * MB
    assert len(head.client.runs(cluster)) == 1


def test_slow_link_that_breaks_and_killed_services_lose_nothing_and_leave_nothing(head):
    def carry(direction, size):
        until(lambda: head.link.carried[direction] > before[direction] + size)

    def kill_worker():
        [worker] = [
            each for each in psutil.Process(head.workers[0].pid).children() if "worker" in each.cmdline()
        ]
        worker.send_signal(signal.SIGKILL)

    digest = noise("big", 2 * MB)
    head.link.bytes_per_s, before = MB, dict(head.link.carried)
    cluster = submit(head, "shell = cp big copy\ntransfer_input_files = big")
    carry("down", MB)
    head.link.cut()
    until(lambda: list(head.client.events(cluster, types=["run_staged"])))
    assert head.link.carried["down"] - before["down"] < 3.2 * MB
    carry("up", MB // 2)
    head.link.cut()
    carry("up", MB)
    kill_worker()
    os.kill(head.pid("access"), signal.SIGKILL)
    assert head.finish(cluster)[0].succeeded and sha256("copy") == digest
    [run] = head.client.runs(cluster)
    assert min(run.transfer_in_s, run.transfer_out_s) > max(1.8, run.goodput_s)
    assert sorted(os.listdir()) == ["big", "copy", "job.sub"]
    removed = submit(head, f"shell = head -c {15 * MB} /dev/zero >unwanted")
    until(lambda: f"outputs/{removed}/0/1" in with_objects(head, Objects.names))
    head.client.remove(removed)
    until(lambda: with_objects(head, Objects.names) == set())
    assert not os.path.exists("unwanted")
    free_bytes, total_bytes = with_objects(head, Objects.room)
    assert free_bytes == total_bytes


def test_user_cannot_ask_for_a_runs_inputs(head):
    async def ask():
        connection = Connection(head.home)
        try:
            await connection.ask(
                StoreInputs((1, 0, 1), [Source(str(write("own", "x").resolve()), "x")], [], [], [])
            )
        finally:
            await connection.close()

    with pytest.raises(RefusedError, match="only a worker"):
        asyncio.run(ask())


def test_a_far_machine_skips_what_is_up_to_date_and_sends_outputs_to_their_destination(head):
    script("job.sh", "cat in.txt >made.txt")
    write("in.txt", "new")
    lines = "executable = job.sh\ntransfer_input_files = in.txt\ntransfer_output_files = made.txt\n"
    lines += f"output_destination = file://{os.getcwd()}/store\nskip_if_dataflow = true"
    jobs = [head.finish(submit(head, lines))[0] for _ in range(2)]
    assert [(job.succeeded, job.starts) for job in jobs] == [(True, 1), (True, 0)]
    assert (read("store/made.txt"), read("made.txt")) == ("new", None)
