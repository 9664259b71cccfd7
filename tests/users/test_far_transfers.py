"""What a joined machine asks for or sends back, access reads and writes only as the job's owner."""

import os

import pytest

from roost import RefusedError
from tests.hosts.far_machines import far_machine
from tests.users.conftest import SECRET

FAR = {"requirements": 'Machine == "remote"'}


@pytest.fixture(scope="module")
def link(head, open_folder):
    (open_folder / "unused").mkdir()
    with far_machine(head, open_folder / "remote", open_folder / "unused", "remote") as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("code", "commands"),
    [
        (13, {"transfer_input_files": "link"}),
        (13, {"transfer_input_files": "door/"}),
        (12, {"transfer_output_remaps": '"made=link"'}),
        (12, {"transfer_output_remaps": '"made=door/new/made"'}),
        (12, {"transfer_output_remaps": '"made=../vault/made"'}),
        (7, {"output": "link", "stream_output": "true"}),
    ],
)
def test_far_job_reaches_nothing_that_its_owner_could_not(link, alice, vault, code, commands):
    (alice.folder / "link").symlink_to(vault / "secret")
    (alice.folder / "door").symlink_to(vault / "inner")
    job = alice.run("echo spoiled | tee made", **FAR, **commands)
    assert job.hold_code == code and "Permission denied" in job.hold_reason and SECRET not in job.hold_reason


def test_cached_input_is_its_owners_alone(link, alice, bob):
    given = alice.write("given", "hers\n", 0o644)
    assert alice.output_of("cat given", transfer_input_files=str(given), **FAR) == "hers\n"
    assert bob.run("cat given", transfer_input_files=str(given), **FAR).hold_code == 13


def test_checkpoints_streams_and_odd_names_pass_through_deputies(link, alice):
    (alice.folder / "data").mkdir()
    alice.write(os.fsdecode(b"data/\xff"), "odd\n", 0o644)
    shell = "[ -e state ] || { touch state; echo first; exit 85; }; cat data/*; cp data/* ."
    commands = {"checkpoint_exit_code": "85", "stream_output": "true", "transfer_input_files": "data"}
    assert alice.output_of(shell, **commands, **FAR) == "first\nodd\n"
    assert {(alice.folder / name).stat().st_uid for name in ("out", os.fsdecode(b"\xff"))} == {alice.uid}


@pytest.mark.parametrize("getenv", ["false", "true"])
def test_far_job_has_a_name_and_a_home(link, alice, getenv):
    shell = 'echo "$USER $(whoami)"; mkdir ~/.cache && echo c >~/.cache/c && echo written'
    # Not the name of the machine's own account, whose rights `sudo` would then give it.
    assert alice.output_of(shell, getenv=getenv, **FAR).split()[1:] == ["roost-daemon", "written"]
    assert (alice.folder / "out").read_text().split()[0] in ("daemon", os.environ.get("USER"))
    assert sorted(os.listdir(alice.folder)) == ["err", "job.sh", "out"]


@pytest.mark.parametrize("where", [{}, {"should_transfer_files": "YES"}, FAR])
def test_private_file_stays_private_and_a_read_only_one_is_not_replaced(link, alice, where):
    for name, mode in {"err": 0o600, "out": 0o444, "result": 0o444}.items():
        os.chown(alice.write(name, "old\n", mode), alice.uid, -1)
    job = alice.run("echo new >&2; echo new >result", **where)
    assert (job.hold_code, job.starts) == (7, 0)
    (alice.folder / "out").chmod(0o644)
    alice.client.release(job.cluster)
    job = alice.finish(job.cluster)
    assert (alice.folder / "result").read_text() == "old\n"
    if where:
        assert job.hold_code == 12 and (alice.folder / "err").read_text() == "old\n"
        (alice.folder / "result").chmod(0o640)
        alice.client.release(job.cluster)
        assert (alice.finish(job.cluster).succeeded, (alice.folder / "result").read_text()) == (True, "new\n")
        assert (alice.folder / "result").stat().st_mode & 0o777 == 0o640
    assert (alice.folder / "err").stat().st_mode & 0o777 == 0o600 and alice.finish(job.cluster).starts == 1


def test_kept_files_are_their_owners_alone(link, alice, bob):
    job = alice.run("mkdir d; echo hers >d/x", should_transfer_files="YES", **FAR)
    with pytest.raises(RefusedError, match="only its owner"):
        bob.client.fetch(job.id, to=bob.folder)
    assert [path.read_text() for path in alice.client.fetch(job.id, to=alice.folder)] == ["hers\n"]
