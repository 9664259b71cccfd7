"""What submit makes of URLs: the schemes that a job needs, and where its credentials go."""

import json

import pytest

from roost.formats import dag
from roost.formats.classad import ClassAd
from roost.formats.errors import FormatError
from roost.formats.submit import Context, Description, urls
from roost.protocol import calls, commands, parts
from roost.services.worker.urls.filesystems import s3_options
from roost.services.worker.urls.process import is_metadata_address


@pytest.fixture
def expand(tmp_path):
    context = Context(1, str(tmp_path), {"TOKEN": "s3cret"}, 0o022, "here")
    return lambda text: Description.from_text(f"shell = true\n{text}").expand(context)


def logged(submission):
    """All that the scheduler is told but for the variables, which it stores apart."""
    public = (each for each in parts.requests(1, submission) if type(each) is not commands.StoreEnvironment)
    return b"".join(map(calls.encode, public)).decode() + json.dumps(submission.warnings)


@pytest.mark.parametrize(
    "url",
    [
        "https://ada:s3cret@host/a",
        "https://s3cret@host:8443/a",
        "https://host/a?X-Amz-Signature=s3cret&X-Amz-Expires=5",
        "https://host/a?k=s3cret",
        "https://host/a?from=ftp://ada:s3cret@other/a",
        "s3://KEY:s3cret/with+slash@bucket/a",
        "osdf:///a?authz=s3cret",
    ],
)
def test_credentials_in_a_url_are_in_no_attribute_parameter_or_warning(expand, url):
    lines = 'transfer_input_files = $(Item)\ntransfer_output_remaps = "x.dat = $(Item)"'
    submission = expand(f"{lines}\nqueue 2 Item from (\n{url}\n)")
    assert "s3cret" not in logged(submission)
    [group] = submission.groups
    assert urls.revealed(group.shared["TransferInput"], group.inherited) == url


@pytest.mark.parametrize(
    "url", ["https://host:8080/a@b", "https://[::1]:80/a@b", "s3://bucket/a@b", "https://host/a?download=1"]
)
def test_other_urls_stay_as_they_are(expand, url):
    [group] = expand(f"transfer_input_files = {url}\nqueue").groups
    assert (group.shared["TransferInput"], group.inherited) == (url, {})


def test_a_message_that_quotes_a_url_hides_its_credentials(expand):
    [warning] = expand('transfer_output_remaps = "a = https://ada:s3cret@host/a.txt"\nqueue 2').warnings
    assert "both write 'https://(hidden)@host/a.txt'" in warning


def test_each_of_many_jobs_keeps_its_own_signature(expand):
    submission = expand("output_destination = https://host/out?sig=s3cret$(Process)\nqueue 2500")
    assert [group.count for group in submission.groups] == [1000, 1000, 500]
    last = submission.groups[-1]
    assert urls.revealed(last.columns["OutputDestination"][-1], last.inherited).endswith("s3cret2499")
    assert "s3cret" not in logged(submission)


def test_keys_in_files_and_in_the_environment_are_hidden_too(expand, tmp_path):
    (tmp_path / "key").write_text("s3cret-key\r\n")
    lines = 'aws_secret_access_key_file = key\nenvironment = "A=1 AWS_SESSION_TOKEN=s3cret$(Process)"'
    submission = expand(f"{lines}\ntransfer_input_files = s3://bucket/a\nqueue 2")
    assert "s3cret" not in logged(submission) and submission.groups[0].shared["Environment"] == "A=1"
    assert [sorted(group.inherited.values()) for group in submission.groups] == [
        ["s3cret-key", f"s3cret{proc}"] for proc in (0, 1)
    ]


def test_a_job_matches_only_a_machine_with_its_schemes(expand):
    [job] = expand(
        'transfer_input_files = token+OSDF:///a\ntransfer_output_remaps = "a = s3://b/a"\nqueue'
    ).ads()
    machine = {"Arch": "X86_64", "OpSys": "LINUX", "Disk": 2**20, "Memory": 2**20, "HasFileTransfer": True}
    for methods, is_met in (("http,s3", False), ("s3,osdf", True)):
        offer = ClassAd(machine | {"HasFileTransferPluginMethods": methods})
        assert job.evaluate("Requirements", offer) is is_met
    with pytest.raises(FormatError, match="transfers no files"):
        expand("universe = local\ntransfer_input_files = s3://bucket/a\nqueue")


def test_a_dag_cannot_carry_credentials_into_the_log(tmp_path):
    (tmp_path / "a.sub").write_text("shell = true\ntransfer_input_files = $(url)\nqueue")

    def check(token):
        (tmp_path / "a.dag").write_text(f'JOB a a.sub\nVARS a url="https://host/a?token={token}"')
        dag.load(dag.Options(["a.dag"]), str(tmp_path), {"TOKEN": "s3cret"}, check_submit_files=True)

    check("$ENV(TOKEN)")
    with pytest.raises(FormatError, match="holds credentials") as fault:
        check("s3cret")
    assert "s3cret" not in str(fault.value)


def test_htcondors_forms_of_an_s3_url():
    keys = dict.fromkeys(urls.KEY_FILES.values(), "x")
    options, path = s3_options("a.b.s3.eu-west-1.amazonaws.com/key", keys)
    assert (options["client_kwargs"], path) == ({"region_name": "eu-west-1"}, "a.b/key")
    options, path = s3_options("store.example/bucket/key", keys)
    assert (options["endpoint_url"], path) == ("https://store.example", "bucket/key")
    options, path = s3_options("dotted.bucket/key", {})
    assert (options["anon"], "endpoint_url" in options, path) == (True, False, "dotted.bucket/key")


def test_which_addresses_are_a_clouds_metadata_service():
    assert all(map(is_metadata_address, ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1"]))
    assert not any(map(is_metadata_address, ["127.0.0.1", "10.0.0.1", "example.org"]))
