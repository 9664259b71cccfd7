"""A spooled job in a shared pool, whose files are its owner's alone."""

import subprocess

from tests.pools import read


def test_only_its_owner_collects_a_spooled_job(alice, bob):
    alice.write("given", "private\n", 0o644)
    cluster = alice.submit("cat given", spool_files="true", transfer_input_files="given", hold="true")
    # Her client runs as root here.
    subprocess.run(["chown", "-R", alice.name, alice.login], check=True)
    alice.login.chmod(0o755)
    (alice.folder / "given").unlink()
    alice.client.release(cluster)
    assert alice.finish(cluster).succeeded
    [ad] = bob.client.ads(cluster)
    assert "Permission denied" in bob.output_of(f"cat {ad['Iwd']}/given 2>&1")
    assert bob.client.collect_spooled(cluster) == 0 and read(alice.folder / "out") is None
    assert alice.client.collect_spooled(cluster) == 1 and read(alice.folder / "out") == "private\n"
