"""Through chirp, a job reaches the files that its owner can, and no others."""


def test_files_are_used_as_the_jobs_owner(alice, bob):
    secret = bob.write("secret", "bob's", 0o600)
    shell = (
        f"echo mine | condor_chirp put - sent; condor_chirp fetch {secret} - 2>&1; condor_chirp ulog private"
    )
    said = alice.output_of(shell, should_transfer_files="YES", want_io_proxy="true")
    assert said.strip() == "condor_chirp fetch: Permission denied"
    assert (alice.folder / "sent").stat().st_uid == alice.uid
    notes = [[*each.client.events(types=["note_added"])][-1].data["text"] for each in (alice, bob)]
    assert notes == ["private", "(hidden)"]


def test_it_works_from_a_joined_machine(head, alice, place):
    head.join(place / "joined", "chirping", "--cpus", 1)
    alice.write("given", "input\n", 0o644)
    shell = "condor_chirp set_job_attr Seen 7; condor_chirp get_job_attr Seen; condor_chirp fetch given -"
    far = {"requirements": 'Machine == "chirping"', "want_io_proxy": "true"}
    assert alice.output_of(f"{shell}; echo back | condor_chirp put - sent", **far) == "7\ninput\n"
    assert (alice.folder / "sent").stat().st_uid == alice.uid
