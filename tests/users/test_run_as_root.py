"""`roost run` by root, whose jobs run as a spare uid."""


def test_the_job_writes_to_pipes_that_no_other_account_can_open(head, place):
    shell = "id -u; stat -Lc '%u %a' /dev/stdout; echo again >/dev/stderr"
    done = head.roost("run", "--", "bash", "-c", shell, cwd=place)
    uid = int(done.stdout.split()[0])
    assert uid != 0 and done.stdout == f"{uid}\n{uid} 600\n"
    assert done.stderr.endswith("again\n")
