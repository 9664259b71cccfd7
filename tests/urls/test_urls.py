"""Inputs and outputs by URL, on a joined machine of a pool that keeps its users apart. It needs root.

S3 is moto's server. All is in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from roost import RefusedError
from tests.hosts import namespaces
from tests.hosts.namespaces import eventually
from tests.hosts.shared_pools import heads
from tests.pools import PATIENCE_S, read, write
from tests.urls import servers
from tests.urls.servers import PASSWORD

# A folder with HTCondor's own plug-ins, such as /usr/libexec/condor.
REAL_PLUGINS = os.environ.get("HTCONDOR_PLUGINS")
KEYS = {"AWS_ACCESS_KEY_ID": "owners-id", "AWS_SECRET_ACCESS_KEY": "owners-secret"}


@pytest.fixture(scope="module")
def top():
    with tempfile.TemporaryDirectory(prefix="roost-urls-") as folder, namespaces.network(Path(folder)):
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def s3(top):
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    yield boto3.client(
        "s3", "us-east-1", endpoint_url=url, **{name.lower(): key for name, key in KEYS.items()}
    )
    server.stop()


@pytest.fixture(scope="module")
def head(top, s3):
    """Its machines have keys of their own, with which moto would serve anything."""
    real = [f"{REAL_PLUGINS}/{name}_plugin" for name in ("curl", "data")] if REAL_PLUGINS else []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "workers-id")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "workers-secret")
        patch.setenv("ROOST_SCRATCH", str(top / "scratch"))
        patch.setenv("ROOST_ENVIRONMENT", json.dumps({"AWS_ENDPOINT_URL": s3.meta.endpoint_url}))
        with heads(top, trust_users=False, cpus=0, scheduler={"quick_failure": 0}) as [started]:
            for name, plugins in {"node": ["/bin/false", *servers.plugins(top)], "real": real}.items():
                if plugins:
                    patch.setenv("ROOST_TRANSFER_PLUGINS", json.dumps(plugins))
                    token = started.client.credentials.join_token()
                    worker = started.start_worker(top / name, "--join", token, "--name", name, "--cpus", "4")
                    eventually(lambda: worker.poll() is not None or started.is_present(name))  # noqa: B023
                    assert worker.poll() is None, worker.stdout.read()
            yield started


@pytest.fixture(scope="module")
def client(head, top):
    with head.log_in("ada", top / "login") as logged_in:
        yield logged_in


@pytest.fixture
def run(client, head, top, monkeypatch):
    """Runs a job in a folder of its own. Afterwards, no credential may be in the log."""
    os.chmod(folder := tempfile.mkdtemp(dir=top), 0o777)
    monkeypatch.chdir(folder)

    def run(shell, environ=None, machine="node", **commands):
        job = {"shell": shell, "output": "out", "log": "log", "requirements": f'Machine == "{machine}"'}
        job |= {"getenv": True} if environ else {}
        cluster = client.submit(job | commands, environ=environ).cluster
        client.wait(cluster, timeout_s=2 * PATIENCE_S)
        return client.jobs(cluster)[0]

    yield run
    client.remove(None, force=True)
    public = json.dumps([event.data for event in head.client.events()], default=str) + (read("log") or "")
    assert not [secret for secret in (PASSWORD, "wrong-sig", *KEYS.values()) if secret in public]


@pytest.fixture
def web(top):
    with servers.web_server() as server:
        yield server


@pytest.fixture
def bucket(s3):
    s3.create_bucket(Bucket=(name := f"b{os.urandom(4).hex()}"))
    for key in ("a [1].txt", "tree/deep/b.txt"):
        s3.put_object(Bucket=name, Key=key, Body=f"{key}\n".encode())
    return name


def objects(s3, bucket, prefix):
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def test_s3_files_and_folders_come_in_and_a_destination_takes_the_outputs(run, s3, bucket):
    job = run(
        "cat a*.txt tree/deep/b.txt deep/b.txt; mkdir d; echo 1 >d/x; echo 2 >'y z'",
        KEYS,
        transfer_input_files=f"s3://{bucket}/a [1].txt, s3://{bucket}/tree, s3://{bucket}/tree/",
        transfer_output_files="d, y z",
        output_destination=f"s3://{bucket}/out",
    )
    assert job.succeeded, job.hold_reason
    assert read("out") == "a [1].txt\n" + "tree/deep/b.txt\n" * 2 and sorted(os.listdir()) == ["log", "out"]
    assert objects(s3, bucket, "out") == {"out/d/x": b"1\n", "out/y z": b"2\n"}


def test_htcondors_key_files_serve_remaps_and_reruns_and_the_job_never_sees_them(run, client, s3, bucket):
    files = {f"{name.lower()}_file": write(name, key) for name, key in KEYS.items()}
    job = run("env; echo 1 >a; echo 2 >b", transfer_output_remaps=f'"a = s3://{bucket}/out/"', **files)
    assert (objects(s3, bucket, "out"), read("a"), read("b")) == ({"out/a": b"1\n"}, None, "2\n")
    assert "owners" not in read("out") and not client.left_behind(job.id)
    s3.delete_object(Bucket=bucket, Key="out/a")
    client.wait(client.rerun(job.id).cluster, timeout_s=2 * PATIENCE_S)
    assert objects(s3, bucket, "out") == {"out/a": b"1\n"}


def test_a_job_with_no_keys_does_not_get_the_workers(run, s3, bucket):
    job = run("true", transfer_input_files=f"s3://{bucket}/a [1].txt")
    assert job.hold_code == 13 and "Forbidden" in job.hold_reason
    s3.put_object(Bucket=bucket, Key="open", Body=b"public\n", ACL="public-read")
    assert run("cat open", transfer_input_files=f"s3://{bucket}/open").succeeded and read("out") == "public\n"


@pytest.mark.parametrize("url", ["nosuch://a/b", "local:///etc/shadow", "memory://a", "simplecache://a"])
def test_a_scheme_that_no_machine_has_is_refused(run, client, url):
    for commands in ({"transfer_input_files": url}, {"output_destination": f"{url}/$(Cluster)"}):
        with pytest.raises(RefusedError, match=r"no machine can transfer .* the pool has .*s3"):
            run("true", **commands)
    assert not client.queue()


def test_credentials_in_web_urls_are_used_and_a_passing_fault_is_outlasted(run, client, web):
    web.files["/in"] = b"given\n"
    job = run(
        "cp in 'a b'",
        transfer_input_files=f"http://ada:{PASSWORD}@{web.place}/in",
        output_destination=f"http://{web.place}/flaky?sig={PASSWORD}",
    )
    assert job.succeeded and web.files["/flaky/a%20b"] == b"given\n"
    with pytest.raises(RefusedError, match="has not kept the credentials"):
        client.rerun(job.id)


def test_outputs_that_cannot_be_uploaded_are_kept(run, client, web):
    job = run("echo made >a; echo said", output_destination=f"http://{web.place}/up?sig=wrong-sig")
    assert (job.hold_code, read("out")) == (12, "said\n") and "403" in job.hold_reason
    assert client.fetch(job.id) == [Path("a")] and read("a") == "made\n"
    with pytest.raises(RefusedError, match="an edit is public"):
        client.edit(job.id, {"OutputDestination": f"http://{web.place}/up?sig={PASSWORD}"})


def test_a_release_after_a_failed_upload_uploads_and_does_not_run_the_program(run, client):
    write("store/blocked", "a file").parent.chmod(0o777)
    write("data/input", "given\n")
    job = run(
        "echo ran >>$STORE/runs; echo made >data/a; ln -s $STORE/blocked link; echo said; exit 3",
        environment=f"STORE={os.path.abspath('store')}",
        transfer_input_files="data",
        transfer_output_files="data, link",
        output_destination="store://blocked",
    )
    for destination in ("store://blocked/still", "store://up"):
        assert job.hold_code == 12 and job.hold_reason.endswith("does not run the program")
        client.edit(job.id, {"OutputDestination": destination})
        client.release(job.id)
        client.wait(job.id, timeout_s=2 * PATIENCE_S)
        [job] = client.jobs(job.id)
    assert (job.status, job.exit_code, read("store/runs"), read("out")) == ("completed", 3, "ran\n", "said\n")
    assert (read("store/up/data/a"), read("store/up/link")) == ("made\n", "a file")
    assert read("store/up/data/input") == "given\n"


@pytest.mark.parametrize("scheme", ["store", "single"])
def test_a_plugin_moves_files_as_the_owner_with_the_jobs_variables(run, scheme):
    write("store/in", "given\n").parent.chmod(0o777)
    job = run(
        "printenv A_TOKEN >>in; cp in made; id -u",
        environment=f'"STORE={os.path.abspath("store")} A_TOKEN={PASSWORD}"',
        transfer_input_files=f"{scheme}://in",
        transfer_output_remaps=f'"made = {scheme}://up/made"',
    )
    assert job.succeeded, job.hold_reason
    assert (
        read("store/up/made") == f"given\n{PASSWORD}\n"
        and os.stat("store/up/made").st_uid == int(read("out")) != 0
    )
    assert "workers" not in read("store/variables") and "_CONDOR_JOB_AD=" in read("store/variables")


def test_a_plugins_failure_holds_the_job_with_its_words_and_status(run):
    write("store/in", "given\n").parent.chmod(0o777)
    variables = f'"STORE={os.path.abspath("store")} BEARER_TOKEN={PASSWORD}"'
    job = run("true", environment=variables, transfer_input_files="store://in, store://absent")
    assert (job.hold_code, job.hold_subcode) == (13, 3)
    assert job.hold_reason.endswith("input store://absent: no store://absent for (hidden)")
    job = run("touch a", environment=variables, transfer_output_remaps='"a = store://silent"')
    assert job.hold_code == 12 and "reported on 0 of 1" in job.hold_reason


@pytest.mark.skipif(not REAL_PLUGINS, reason="HTCONDOR_PLUGINS names no folder")
def test_htcondors_own_plugins(run, web):
    assert b"dav" in subprocess.check_output([f"{REAL_PLUGINS}/curl_plugin", "-classad"])
    web.files["/in"] = b"given\n"
    signed = f"dav://{web.place}/%s?sig={PASSWORD}"
    job = run(
        "cp in made", machine="real", transfer_input_files=signed % "in", output_destination=signed % "up"
    )
    assert job.succeeded and web.files["/up/made"] == b"given\n", job.hold_reason
    job = run("true", machine="real", transfer_input_files=signed % "absent")
    assert job.hold_code == 13 and "404" in job.hold_reason
