"""`roost run` by root, whose jobs run as a spare uid."""

from roost.protocol.orders import ROOT_UID_ATTRIBUTE


def test_the_job_writes_to_pipes_that_no_other_account_can_open(head, place):
    [machine] = [each for each in head.client.machines() if each.machine == "head1"]
    uid = machine.attributes[ROOT_UID_ATTRIBUTE]
    shell = "id -u; stat -Lc '%u %a' /dev/stdout; echo again >/dev/stderr"
    done = head.roost("run", "--", "bash", "-c", shell, cwd=place)
    assert uid != 0 and done.stdout == f"{uid}\n{uid} 600\n"
    assert done.stderr.endswith("again\n")
