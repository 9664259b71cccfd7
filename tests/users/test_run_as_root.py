"""`roost run` by root, whose jobs run as a spare uid."""


def test_the_job_writes_to_pipes_that_no_other_account_can_open(head, place):
    shell = "id -u; stat -Lc '%u %a' /dev/stdout; echo again >/dev/stderr"
    done = head.roost("run", "--", "bash", "-c", shell, cwd=place)
    uid = int(done.stdout.split()[0])
    assert uid != 0 and done.stdout == f"{uid}\n{uid} 600\n"
    assert done.stderr.endswith("again\n")


def test_it_runs_from_a_folder_that_only_root_can_enter(head, place):
    place.chmod(0o700)
    done = head.roost("run", "--", "sh", "-c", "echo made >file; id -u", cwd=place)
    assert int(done.stdout) != 0 and "runs in a scratch folder" in done.stderr
    head.client.fetch(head.client.history(limit=1)[0].id, to=place)
    assert (place / "file").read_text() == "made\n"
