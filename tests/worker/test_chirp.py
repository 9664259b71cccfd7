"""A job reads and sets its attributes, and reaches its owner's files, which its machine does not see."""

import os
import socket
import sys
import textwrap
from pathlib import Path

import pytest

from roost.protocol.chirp import wire
from roost.protocol.chirp.client import HTChirp
from tests.pools import read, script, until, write

JOB = "should_transfer_files = YES\noutput = out\nerror = out\nlog = job.log\n"
PROXY = "want_io_proxy = true\n"
# With `chirp` connected. HTCondor's client has it too.
SESSION = """
    chirp.set_job_attr("Stage", '"two words"')
    assert (chirp.get_job_attr("stage"), chirp.get_job_attr("Nothing")) == ('"two words"', "UNDEFINED")
    chirp.ulog("half way")
    large = os.urandom(2_500_000)
    open("large", "wb").write(large)
    chirp.mkdir("a folder")
    assert chirp.put("large", "a folder/large", mode=0o666) == len(large)
    chirp.fetch("a folder/large", "back")
    assert open("back", "rb").read() == large
    assert chirp.stat("a folder/large")["mode"] & 0o777 == 0o644
    assert chirp.getdir("a folder", stat_dict=True)["large"]["size"] == len(large)
    chirp.write(b"abc", "small", "wc")
    chirp.write(b"def", "small", "wa")
    chirp.write(b"XY", "small", offset=1, stride_length=1, stride_skip=3)
    assert chirp.read("small", 100) == b"aXcdYf" and chirp.read("small", 2, offset=3) == b"dY"
    assert chirp.read("small", 3, offset=0, stride_length=1, stride_skip=2) == b"acY"
    chirp.link("small", "link", symbolic=True)
    assert chirp.readlink("link") == b"small"
    chirp.rename("small", "renamed")
    for refused, error in [
        (lambda: chirp.fetch("missing", "x"), chirp.DoesntExist),
        (lambda: chirp.write(b"x", "renamed", "wcx"), chirp.AlreadyExists),
        (lambda: chirp.rmdir("a folder"), chirp.NotEmpty),
        (lambda: chirp.fetch("a folder", "x"), chirp.IsDir),
        (lambda: chirp.set_job_attr("JobStatus", "4"), chirp.NotAuthorized),
        (lambda: chirp.set_job_attr("Stage", "a ("), chirp.InvalidRequest),
    ]:
        try:
            refused()
        except error:
            continue
        raise AssertionError(error)
    chirp.rmdir("a folder", recursive=True)
    os.remove("large"), os.remove("back")
"""


@pytest.fixture(scope="module")
def pool_settings():
    return {"shared_files": False}


def ad_of(pool, cluster):
    [ad] = pool.client.ads(cluster, scope="all")
    return ad


def run_script(pool, text, commands=PROXY):
    script("job.sh", text)
    [job] = pool.finish(cluster := pool.submit(f"executable = job.sh\n{JOB}{commands}queue"))
    assert job.succeeded, read("out")
    return cluster


@pytest.mark.parametrize("module", ["roost.protocol.chirp.client", "htcondor2.htchirp"])
def test_a_python_client(pool, module):
    body = textwrap.indent(textwrap.dedent(SESSION), "    ")
    write(
        "job.py",
        f"#!{sys.executable}\nimport os\nfrom {module} import HTChirp\nwith HTChirp() as chirp:{body}",
    )
    [job] = pool.finish(cluster := pool.submit(f"executable = job.py\n{JOB}{PROXY}queue"))
    assert job.succeeded, read("out")
    assert ad_of(pool, cluster)["Stage"] == "two words" and read("renamed") == "aXcdYf"
    assert sorted(os.listdir()) == ["job.log", "job.py", "job.sub", "link", "out", "renamed"]
    assert any(line.startswith("008 ") and line.endswith(" half way") for line in read("job.log").split("\n"))


def test_the_command_is_on_a_jobs_path(pool):
    write("given", "a long first text\n")
    cluster = run_script(
        pool,
        """
        set -e
        "$(condor_config_val LIBEXEC)/condor_chirp" set_job_attr Loss -1e3
        condor_chirp get_job_attr Loss
        condor_chirp fetch given -
        echo one | condor_chirp put - given
        echo two | condor_chirp put -mode wa - given
        condor_chirp read -offset 4 given 3
        condor_chirp chmod given 600
        condor_chirp remove missing || condor_chirp set_job_attr Owner 1 || condor_chirp stat || echo failed
        """,
    )
    said = read("out").splitlines()
    assert said[:3] == ["-1000.0", "a long first text", "two"] and said[-1] == "failed"
    assert "condor_chirp remove: No such file or directory" in said
    assert "condor_chirp set_job_attr: Owner is kept by the pool and cannot be set" in said
    assert (read("given"), Path("given").stat().st_mode & 0o777) == ("one\ntwo\n", 0o600)
    assert ad_of(pool, cluster)["Loss"] == -1000


def test_any_job_may_set_delayed_attributes_which_share_events(pool):
    program = """
from roost.protocol.chirp.client import HTChirp
with HTChirp() as chirp:
    for step in range(500):
        chirp.set_job_attr_delayed("ChirpStep", step)
    print(chirp.get_job_attr_delayed("ChirpStep"))
    for call in (lambda: chirp.set_job_attr_delayed("Step", 1), lambda: chirp.write(b"x", "made", "wc")):
        try:
            call()
        except chirp.NotAuthorized as error:
            print(error)
"""
    cluster = run_script(pool, f"{sys.executable} - <<'END'{program}END", commands="")
    step, prefix, proxy = read("out").splitlines()
    assert step == "499" and "must begin with Chirp" in prefix and "want_io_proxy" in proxy
    assert ad_of(pool, cluster)["ChirpStep"] == 499 and not Path("made").exists()
    assert len(list(pool.client.events(cluster, types=["jobs_edited"]))) < 10


def test_a_key_works_while_its_run_lasts_also_after_a_restart_of_the_worker(pool):
    script("job.sh", 'condor_chirp put "$_CONDOR_CHIRP_CONFIG" config; exec sleep 600')
    cluster = pool.submit(f"executable = job.sh\n{JOB}{PROXY}queue")
    host, port, key = until(lambda: read("config")).split()
    with pytest.raises(HTChirp.NotAuthenticated):
        HTChirp(host, port, cookie=f"{key[:-1]}!").connect()
    with socket.create_connection((host, int(port))) as line, line.makefile("rb") as answers:
        line.sendall(wire.join("cookie", key) + b"dance\n\nwrite 99 3\nabcversion\n")
        assert [int(answers.readline()) for _ in range(5)] == [0, -8, -8, -12, 2]

    pool.kill("worker")
    pool.client.edit(cluster, {"Wish": "stop"})
    with HTChirp(host, port, cookie=key) as chirp:
        assert chirp.get_job_attr("Wish") == '"stop"'
    pool.client.hold(cluster)
    until(lambda: not pool.client.runs(cluster, live=True))
    with pytest.raises(HTChirp.NotAuthenticated):
        HTChirp(host, port, cookie=key).connect()


def test_what_a_spooled_job_puts_reaches_the_folder_it_was_submitted_from(pool):
    run_script(pool, "echo kept | condor_chirp put - sent", f"{PROXY}spool_files = true\n")
    assert read("sent") == "kept\n"
