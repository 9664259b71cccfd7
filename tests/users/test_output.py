"""What a job wrote is for its owner and administrators, wherever it ran and however one asks."""

import pytest

from roost import RefusedError
from roost.client import job_output
from tests.hosts.far_machines import far_machine
from tests.pools import until
from tests.users.conftest import SECRET
from tests.users.test_environments import everything
from tests.web import dashboards

WORDS = "pr1vate-words"
FAR = {"requirements": 'Machine == "afar"'}


@pytest.fixture(scope="module")
def link(head, open_folder):
    (open_folder / "unseen").mkdir()
    with far_machine(head, open_folder / "afar", open_folder / "unseen", "afar") as proxy:
        yield proxy


@pytest.mark.parametrize("where", [{}, FAR], ids=["on the head", "on a joined machine"])
def test_only_its_owner_and_administrators_read_a_failed_jobs_output(link, head, alice, bob, tmp_path, where):
    since, say = head.client.position(), f"echo {WORDS}; echo {WORDS} >&2"
    failed = alice.run(f"{say}; exit 3", **where)
    # The reason for this hold quotes stderr.
    held = alice.run(f"{say}; exit 3", transfer_output_files="missing", should_transfer_files="YES", **where)
    assert WORDS in held.hold_reason
    (alice.folder / "err").unlink()
    for client in (alice.client, head.client):
        assert client.why(failed.id).stderr == client.last_output(failed.id).text == f"{WORDS}\n"
    seen = everything(bob.client, since, tmp_path) | {
        "why": [bob.client.why(job.cluster) for job in (failed, held)],
        "both": bob.client.why(f"{failed.cluster}-{held.cluster}"),
        "jobs": [bob.client.jobs(at=at) for at in (None, head.client.position() - 1)],
        "runs": bob.client.runs(),
        "guess": bob.client.jobs(constraint=f'regexp("{WORDS[:7]}", HoldReason)') and WORDS,
        "the request itself": bob.client._in_place.run(
            job_output.kept_ends(bob.client._inner._connection, [(failed.cluster, 0, 1)], "stderr")
        ),
    }
    with dashboards.of_pool(bob.login) as his, dashboards.of_pool(alice.login) as hers:
        seen["dashboard"] = [dashboards.words(his.get(f"/jobs/{job.id}")) for job in (failed, held)]
        assert dashboards.words(hers.get(f"/jobs/{failed.id}")).count(WORDS) == 2
    assert [name for name, view in seen.items() if WORDS in str(view)] == []
    with pytest.raises(RefusedError, match="only its owner or an administrator"):
        bob.client.last_output(failed.id)


def test_output_is_no_way_to_a_file_that_its_owner_cannot_read(head, alice, vault):
    job = alice.run(f"ln -sf {vault}/secret err; exit 1")
    with pytest.raises(RefusedError, match="does not belong to"):
        head.client.last_output(job.id, file="stderr")
    assert SECRET not in str(head.client.why(job.id))


def test_a_job_on_a_joined_machine_is_sampled_and_stopped_when_it_stalls(link, alice):
    # It writes for longer than its limit, which in turn is longer than a busy machine makes it wait.
    writing = "for i in $(seq 40); do echo $i; sleep 0.25; done"
    cluster = alice.submit(f"{writing}; echo ready; exec sleep 600", max_stall_time=6, **FAR)
    until(lambda: alice.client.samples(f"{cluster}.0"))
    assert "neither computed nor wrote" in alice.finish(cluster).hold_reason
    assert alice.client.last_output(f"{cluster}.0").data.endswith(b"40\nready\n")
    assert alice.client.samples(f"{cluster}.0")[-1].running_s > 14
