"""Whom a job runs as, and what it can and cannot reach."""

import os
import signal
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest

from roost import RefusedError
from roost.services.platform import accounts, tags
from tests.pools import is_alive, read, until
from tests.users.conftest import SECRET

TRANSFER = {"should_transfer_files": "YES"}
FIRST_SPARE = 2_010_000_000


def deputies_of(head, service, person):
    children = psutil.Process(head.pid(service)).children()
    return [each for each in children if each.uids().real == person.uid]


@pytest.mark.parametrize("commands", [{}, TRANSFER, {"universe": "local"}])
def test_job_and_its_files_are_its_owners(alice, commands):
    said = alice.output_of("grep ^Uid /proc/self/status; echo >/dev/stderr >&3 >made", log="log", **commands)
    assert said.split()[1:] == [str(alice.uid)] * 4
    assert {(alice.folder / name).stat().st_uid for name in ("out", "err", "log", "made")} == {alice.uid}
    assert "Job terminated" in read(alice.folder / "log")


def test_root_and_users_with_no_account_each_get_a_spare_uid(person):
    people = [person(name) for name in ("root", "stranger", "another")]
    ids = [[*map(int, each.output_of("id -u; id -G").split())] for each in people]
    assert len({uid for uid, *_ in ids}) == 3 and min(map(min, ids)) >= FIRST_SPARE
    assert (people[1].folder / "out").stat().st_uid == ids[1][0]


def test_root_is_told_at_submit_and_in_the_hold_that_its_files_are_out_of_reach(head, person):
    root = person("root")
    root.folder.chmod(0o700)
    submitted = head.client.submit({"executable": "/bin/true"}, cwd=root.folder)
    assert "no job runs as root" in submitted.warnings[-1]
    assert "as none runs as root" in root.finish(submitted.cluster).hold_reason


def test_joined_machine_uses_a_spare_uid_even_for_a_name_that_it_knows(head, alice, place, vault):
    head.join(place / "joined", "far", "--cpus", 1)
    alice.write("given", "input\n", 0o644)
    far = {"requirements": 'Machine == "far"', "transfer_input_files": "given", **TRANSFER}
    uid, *rest = alice.output_of(
        f"id -u; cat given; cat {place}/joined/joined/*/run/* || echo no", **far
    ).split()
    assert int(uid) >= FIRST_SPARE and rest == ["input", "no"]
    assert (alice.folder / "out").stat().st_uid == alice.uid
    (alice.folder / "link").symlink_to(vault / "secret")
    for commands in (
        {"transfer_input_files": "link"},
        {"output": "link"},
        {"output": "link", "stream_output": "true"},
    ):
        assert "Permission denied" in alice.run("echo spoiled", **far | commands).hold_reason
    head.stop_workers()


def test_job_reaches_no_credentials_and_nothing_of_anothers_run(head, alice, bob):
    cluster = bob.start('echo "$PWD $$"', environment="TOKEN=" + SECRET.replace(" ", "-"), **TRANSFER)
    scratch, pid = bob.client.tail(f"{cluster}.0")[0].decode().split()[:2]
    alice.run()
    pids = [pid, *(each.pid for each in head.client.services())]
    pids += [each.pid for name in ("worker", "access") for each in deputies_of(head, name, alice)]
    paths = [head.home.head_file, head.home.service_address_file, f"{scratch}/.job.ad"]
    paths += [f"/proc/{pid}/{name}" for pid in pids for name in ("environ", "mem", "fd/2", "cwd/head.json")]
    tried = "".join(f"(exec <{path}) && echo OPENED {path}\n" for path in paths)
    said = alice.output_of(f"{tried}kill {pid} && echo KILLED; env; ls /proc/$$/fd")
    assert "OPENED" not in said and "KILLED" not in said and SECRET not in said and "PASSWORD" not in said
    assert said.split()[-5:] == ["0", "1", "2", "255", "3"]


def test_input_is_downloaded_as_the_owner(alice, place):
    (place / "given").write_text("input\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=place)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/given"
        assert alice.output_of("stat -c %U given", transfer_input_files=url, **TRANSFER) == "daemon\n"


def ways_in(person, vault):
    (person.folder / "link").symlink_to(vault / "secret")
    (person.folder / "door").symlink_to(vault / "inner")
    return ["link", "door/secret", "../vault/secret"]


@pytest.mark.parametrize("commands", [{}, TRANSFER])
@pytest.mark.parametrize("command", ["input", "output", "executable"])
def test_link_or_dots_in_a_jobs_paths_reach_nothing_more(alice, vault, command, commands):
    for path in ways_in(alice, vault):
        job = alice.run("cat >&2; echo spoiled", **commands, **{command: path})
        assert job.status == "held" and "Permission denied" in job.hold_reason, path
        assert SECRET not in (read(alice.folder / "err") or "")


@pytest.mark.parametrize(
    ("shell", "commands"),
    [
        ("", {"initialdir": "door", "should_transfer_files": "NO"}),
        ("", {"transfer_input_files": "link"}),
        ("", {"transfer_input_files": "door/"}),
        ("", {"transfer_input_files": "file://VAULT/secret"}),
        ("", {"transfer_input_files": "/proc/self/environ"}),
        ("", {"+StartFromCheckpoint": '"VAULT/secret"'}),
        ("ln -s VAULT/secret loot", {"transfer_output_files": "loot"}),
        ("", {"transfer_output_files": "../../../../../../../..VAULT/secret"}),
        ("echo spoiled >made", {"transfer_output_remaps": '"made=link"'}),
        ("echo spoiled >made", {"transfer_output_remaps": '"made=door/new/made"'}),
        ("echo spoiled >made", {"transfer_output_remaps": '"made=../vault/made"'}),
    ],
)
def test_transfers_reach_nothing_more(alice, vault, shell, commands):
    ways_in(alice, vault)
    commands = {name: value.replace("VAULT", str(vault)) for name, value in (TRANSFER | commands).items()}
    job = alice.run(shell.replace("VAULT", str(vault)), **commands)
    assert job.status == "held" and SECRET not in job.hold_reason
    assert not {"loot", "secret"} & set(os.listdir(alice.folder))


def test_job_that_swaps_its_scratch_folder_for_a_link_gets_nothing_collected_or_deleted(alice, vault):
    swap = f'cd ..; mv "$_CONDOR_SCRATCH_DIR" gone; ln -s {vault}/inner "$_CONDOR_SCRATCH_DIR"; rm -r gone'
    assert alice.run(swap, **TRANSFER).status == "held"
    assert "secret" not in os.listdir(alice.folder)


def test_services_own_descriptors_are_not_a_jobs_input(alice):
    assert alice.output_of("cat", input="/proc/self/fd/2") == ""


def test_user_log_behind_a_link_or_dots_is_not_written(alice, vault):
    for path in [*ways_in(alice, vault), "door/new"]:
        assert alice.run(log=path).exit_code == 0


def test_checkpoint_holds_only_what_the_job_can_read_and_is_for_its_owner_or_an_administrator(
    head, alice, bob, vault, place
):
    first = f"[ -e state ] || {{ echo 1 >state; ln -s {vault}/secret link; exit 85; }}"
    cluster = alice.start(first, checkpoint_exit_code="85", **TRANSFER)
    job = f"{cluster}.0"
    until(lambda: alice.client.jobs(job)[0].checkpoints)
    with pytest.raises(RefusedError, match="belongs to daemon"):
        bob.client.save_checkpoint(job, place / "stolen")
    for client in (alice.client, head.client):
        client.save_checkpoint(job, place / "saved")
        assert SECRET.encode() not in (place / "saved").read_bytes()
    alice.client.vacate(job)
    until(lambda: alice.client.jobs(job)[0].runs == 2 and alice.client.jobs(job)[0].status == "running")
    [run] = [run for run in alice.client.runs(job) if run.run == 2]
    assert run.outcome is None


def test_tail_is_for_the_owner_or_an_administrator_and_reads_as_the_owner(head, alice, bob, vault):
    job = f"{alice.start(f'ln -s {vault}/secret link; ln -sf {vault}/secret _condor_stderr', **TRANSFER)}.0"
    assert head.client.tail(job)[0] == b"ready\n"
    with pytest.raises(RefusedError, match="only its owner or an administrator"):
        bob.client.tail(job)
    with pytest.raises(RefusedError, match="outside"):
        head.client.tail(job, file="link")
    assert head.client.tail(job, file="stderr")[0] == b""


def test_process_that_hides_ends_with_its_run(alice):
    pid = alice.output_of("(ulimit -x 5; setsid env -i sleep 600 & echo $!)")
    assert not is_alive(int(pid))


def test_process_cannot_pass_for_part_of_anothers_run(alice, bob):
    victim = bob.start("id -G")
    tag = max(map(int, bob.client.tail(f"{victim}.0")[0].split()[:-1]))
    alice.start(f"ulimit -x {tag}")
    assert {psutil.Process(pid).uids().real for pid in tags.find({tag})[tag]} == {bob.uid}
    bob.client.remove(victim)
    until(lambda: not (accounts.CLAIMS / str(tag)).is_symlink())


def test_job_outlives_its_worker_and_its_scratch_folder_is_deleted(head, alice):
    shell = f"pwd; echo ready; until [ -e {alice.folder}/go ]; do sleep 0.1; done"
    cluster = alice.start(f"{shell}; mkdir -m 0 locked; exit", **TRANSFER)
    head.kill("worker")
    alice.write("go", "")
    assert (alice.finish(cluster).runs, alice.finish(cluster).exit_code) == (1, 0)
    until(lambda: not os.path.exists(read(alice.folder / "out").split()[0]))


def test_stopped_deputy_delays_its_own_user_alone_and_a_killed_one_loses_nothing(head, alice, bob):
    cluster = alice.start("", log="log")
    [deputy] = deputies_of(head, "access", alice)
    deputy.send_signal(signal.SIGSTOP)
    try:
        alice.client.hold(cluster)
        assert bob.run(log="log").exit_code == 0 and "Job terminated" in read(bob.folder / "log")
        assert "was held" not in read(alice.folder / "log")
    finally:
        deputy.kill()
    until(lambda: "was held" in read(alice.folder / "log"))
    assert read(alice.folder / "log").count("Job submitted") == 1
