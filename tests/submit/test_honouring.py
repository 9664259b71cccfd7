"""A command that could change a result is carried out or refused, and one that could not is silent."""

import os

import pytest

from roost.formats.classad import ClassAd
from roost.formats.submit import Description, SubmitError, dataflow, spooling
from roost.formats.submit.commands import WITHOUT_EFFECT
from roost.formats.submit.unsupported import UNSUPPORTED


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_is_not_carried_out_is_refused_or_named_unless_it_is_switched_off(expand, name):
    assert not expand(f"{name} = false", "queue").warnings
    if UNSUPPORTED[name].is_refused:
        with pytest.raises(SubmitError, match=f"job.sub:2: {name} is an HTCondor command"):
            expand(f"{name} = true", "queue")
    else:
        assert name in expand(f"{name} = true", "queue").warnings[0]


def test_what_changes_nothing_is_silent(expand):
    assert not expand(*(f"{name} = 1" for name in WITHOUT_EFFECT), "ec2_ami_id = x", "queue").warnings
    assert not expand('+PreCmd = ""', "+PostCmd = undefined", "+SendCredential = false", "queue").warnings


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("output_destination = file://host/x", "cannot send an output to 'file://host/x'"),
        ("output_destination = results", "Use output_directory"),
        ("output_destination = file:///a; output_directory = b", "cannot go with"),
        ("output_directory = b; should_transfer_files = NO", "needs file transfer"),
        ("output_directory = b; universe = local", "transfers no files"),
        ("output_directory = b; output = $(output_directory)/x; should_transfer_files = YES", "another name"),
        ("output = osdf:///x/out", "cannot send an output"),
        ('transfer_output_remaps = "a = file://host/a"', "cannot send an output"),
        ("x509userproxy = absent", "the proxy"),
        ("executable = /usr/bin/condor_dagman", "only with universe = scheduler"),
        ("executable = condor_dagman; universe = scheduler; queue", "is one job"),
        ("spool_files = true; universe = local", "without -spool"),
        ("request_tape = 1; require_tape = Fast", "only GPUs have properties"),
        ("request_memory = 4GB, 2GB", "growing sizes"),
        ("mount_under_scratch = data", "full path"),
        ('+PreCmd = "prepare.sh"', "acts on .PreCmd, and Roost does not. Run those steps"),
        ('MY.checkpointdestination = "file:///a"', "the pool stores the checkpoints"),
        ("+SuccessCheckpointExitBySignal = true", "checkpoint_exit_code"),
        ("use strict : true; queue matching *.absent", "matches nothing"),
        ("universe = parallel; machine_count = 2; skip_if_dataflow = true", "run together"),
    ],
)
def test_what_cannot_be_carried_out_is_refused(expand, lines, cause):
    with pytest.raises(SubmitError, match=cause):
        expand(*lines.split("; "), "queue")


@pytest.mark.parametrize(
    ("lines", "resource", "sizes"),
    [
        ("request_memory = 1GB, 4GB, 8GB", "Memory", [1024, 4096, 8192]),
        ("request_memory = 1024,2048", "Memory", [1024, 2048]),
        ("request_disk = 1MB, 3MB", "Disk", [1024, 3072]),
        ("request_disk = 1MB; retry_request_disk = 2MB, 1GB", "Disk", [1024, 2048, 2**20]),
    ],
)
def test_each_rerun_asks_for_the_next_size(job, lines, resource, sizes):
    ad, seen = job(*lines.split("; ")), []
    while isinstance(size := ad.evaluate(f"{'Retry' * bool(seen)}Request{resource}"), int):
        seen.append(size)
        ad[f"Request{resource}"] = size
    assert seen == sizes


def test_output_directory_takes_the_streams_unless_it_is_the_files_own_macro(job, tmp_path):
    ad = job("output_directory = out/$(JobId)", "output = said", "error = /dev/null")
    assert (ad["Out"], ad["Err"]) == (f"{tmp_path}/out/42.0/said", "/dev/null")
    assert ad["ShouldTransferFiles"] == "YES"
    ad = job("output_directory = .", "output = $(output_directory)/said")
    assert (ad["Out"], ad["ShouldTransferFiles"], "OutputDirectory" in ad) == ("./said", "IF_NEEDED", False)


def test_common_and_public_files_are_inputs(job):
    ad = job("transfer_input_files = a", "transfer_common_input = b", "public_input_files = c")
    assert sorted(ad["TransferInput"].split(",")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("submit_match_directories = only", ["a/"]),
        ("SubmitMatchDirectories = never", ["a.txt"]),
        ("submit_allow_duplicate_matches = true", ["a.txt", "a/", "a.txt"]),
    ],
)
def test_settings_steer_queue_matching(seen, tmp_path, setting, expected):
    (tmp_path / "a").mkdir()
    (tmp_path / "a.txt").touch()
    assert seen("$(Item)", setting, "queue matching a* *.txt") == expected


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_only_a_comment_may_be_in_another_encoding(context, tmp_path, end):
    lines = [b"\xef\xbb\xbf# r\xe9glages", b"include : more", b"\t # mod\xe8le", b'+A = "\xc3\xa9"', b"queue"]
    (tmp_path / "more").write_bytes(b"#\xff\nexecutable = /bin/true")
    (tmp_path / "job.sub").write_bytes(end.join(lines))
    assert [ad["A"] for ad in Description.from_file(tmp_path / "job.sub").expand(context).ads()] == ["é"]
    (tmp_path / "job.sub").write_bytes(b"#\xe9\narguments = a #\xe9\nqueue")
    with pytest.raises(SubmitError, match=r"line 2 .* is not UTF-8"):
        Description.from_file(tmp_path / "job.sub")


def test_the_folder_of_a_log_is_made_at_submit_and_not_before(expand, tmp_path):
    submission = expand("log = logs/$(Process)/job.log", "output = logs/$(Process)/out", "queue 2")
    assert not (tmp_path / "logs").exists()
    spooling.prepare(submission, None)
    assert sorted(os.listdir(tmp_path / "logs")) == ["0", "1"]


def test_a_spool_that_fails_leaves_no_copy_and_says_why(expand, tmp_path):
    submission = expand("spool_files = true", "transfer_input_files = /bin/false, absent", "queue")
    with pytest.raises(ValueError, match="absent': No such file"):
        spooling.prepare(submission, str(tmp_path))
    assert not os.listdir(tmp_path / "spool")


@pytest.mark.parametrize(
    ("touched", "is_current"), [("out/b", True), ("in/deep/a", False), ("in/deep", False), ("prog", False)]
)
def test_dataflow_looks_into_folders_and_follows_remaps(job, tmp_path, touched, is_current):
    for age, name in enumerate(["prog", "in/deep/a", "out/b"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
        for path in [tmp_path / name, *(tmp_path / name).parents[: name.count("/")]]:
            os.utime(path, (age + 1, age + 1))
    lines = "executable = prog", "transfer_input_files = in", "transfer_output_files = made"
    ad = job(*lines, 'transfer_output_remaps = "made = out"', "skip_if_dataflow = true")
    os.utime(tmp_path / touched)
    assert dataflow.is_up_to_date(dataflow.files_of(ClassAd({"NumJobStarts": 0}, ad))) == is_current
    for earlier in ({"NumJobStarts": 1}, {"DAGManNodeRetry": 1}, {"RerunOf": "1.0"}):
        assert dataflow.files_of(ClassAd({"NumJobStarts": 0, **earlier}, ad)) is None


def test_basename_drops_a_suffix(seen):
    text = "$BASENAME(f,.tar.gz) $BASENAME(f, .GZ) $BASENAME(f,.zip) $BASENAME(f,)"
    assert seen(text, "queue f in a/b.tar.gz") == ["b b.tar b.tar.gz b.tar.gz"]


def test_sizes_that_a_job_states_stand(job):
    ad = job("image_size = 2MB", "disk_usage = 3MB")
    assert (ad["ImageSize"], ad["DiskUsage"]) == (2048, 3072)
