"""File transfer into a scratch folder and back."""

import functools
import http.server
import os
import threading
from pathlib import Path

import pytest

from tests.pools import read, script, until, write

TRANSFER = "executable = job.sh\nshould_transfer_files = YES\noutput = out\nerror = err\n"


def test_new_and_changed_files_come_back_and_the_scratch_folder_goes(pool):
    write("same.txt", "same")
    write("changed.txt", "old")
    write("data é/deep/x.txt", "x")
    script(
        "job.sh", "cat data*/deep/x.txt >new.txt; echo -n new >changed.txt; mkdir -p ro/in; chmod 500 ro; pwd"
    )
    untouched = os.stat("same.txt").st_ino
    pool.finish(pool.submit(TRANSFER + "transfer_input_files = same.txt, changed.txt, data é\nqueue"))
    assert (read("new.txt"), read("changed.txt"), os.stat("same.txt").st_ino) == ("x", "new", untouched)
    assert not Path("ro").exists() and not list(Path().glob(".*"))
    until(lambda: not Path(read("out").strip()).exists())


def test_listed_folders_and_links_come_back_where_the_remaps_say(pool):
    script("job.sh", "mkdir -p r/sub r/empty; echo a >r/sub/a; ln -s r/sub/a link; echo b >unwanted")
    remaps = "r = results/first; link = far/copy; unwanted = /dev/null"
    lines = f'transfer_output_files = r, link, unwanted\ntransfer_output_remaps = "{remaps}"\nqueue'
    assert pool.finish(pool.submit(TRANSFER + lines))[0].succeeded
    assert (read("results/first/sub/a"), read("far/copy")) == ("a\n", "a\n")
    assert Path("results/first/empty").is_dir() and not Path("far/copy").is_symlink()
    assert Path("/dev/null").is_char_device()


@pytest.mark.parametrize("then", ["true", 'ln -s / "$_CONDOR_SCRATCH_DIR"'])
def test_job_whose_scratch_folder_is_gone_or_swapped_is_held(pool, then):
    script("job.sh", f'echo result >made; cd /; rm -r "$_CONDOR_SCRATCH_DIR"; {then}')
    [job] = pool.finish(pool.submit(TRANSFER + "queue"))
    assert (job.status, job.hold_code) == ("held", 12)
    assert job.hold_reason.startswith("Cannot collect the job's outputs")


def test_crash_that_loses_an_output_leads_the_hold_reason(pool):
    script("job.sh", "echo partial >half; printf 'start\\n\\033[31mKeyError: x\\n' >&2; exit 7")
    [job] = pool.finish(pool.submit(TRANSFER + "transfer_output_files = half, result\nqueue"))
    assert (job.status, job.hold_code, job.hold_subcode) == ("held", 12, 2)
    assert job.hold_reason.startswith("The job exited with code 7, and its stderr ends: start KeyError: x.")
    assert "did not make result" in job.hold_reason
    assert read("half") == "partial\n"


def test_output_that_cannot_be_written_holds_the_job(pool):
    script("job.sh", "echo a >result")
    Path("result").mkdir()
    [job] = pool.finish(pool.submit(TRANSFER + "queue"))
    assert (job.status, job.hold_code) == ("held", 12)
    assert "a folder of that name is in the way" in job.hold_reason


def test_twenty_thousand_inputs_with_long_names(pool):
    names = [f"inputs/{number:060}" for number in range(20_000)]
    Path("inputs").mkdir()
    for name in names:
        Path(name).touch()
    script("job.sh", "ls | grep -c '^0'")
    cluster = pool.submit(TRANSFER + f"transfer_input_files = {', '.join(names)}\nqueue")
    assert pool.finish(cluster)[0].succeeded
    assert read("out") == "20000\n"
    assert pool.client.ads(cluster, scope="history")[0]["TransferInput"].count("inputs/") == 20_000


@pytest.fixture
def web_server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_inputs_by_url(pool, web_server):
    write("served/a b.txt", "by http\n")
    local = write("local/c.txt", "by file\n").absolute()
    script("job.sh", "cat 'a b.txt' c.txt")
    pool.finish(
        pool.submit(TRANSFER + f"transfer_input_files = {web_server}/a%20b.txt, file://{local}\nqueue")
    )
    assert read("out") == "by http\nby file\n"
    [job] = pool.finish(pool.submit(TRANSFER + f"transfer_input_files = {web_server}/absent\nqueue"))
    assert (job.status, job.hold_code) == ("held", 13)
    assert "/absent" in job.hold_reason and "404" in job.hold_reason


def test_streamed_output_shows_while_the_job_runs_and_tail_reads_the_rest(pool):
    script("job.sh", "echo streamed; echo kept back >&2; sleep 300")
    cluster = pool.submit(TRANSFER + "stream_output = true\nqueue")
    until(lambda: read("out") == "streamed\n")
    until(lambda: pool.client.tail(f"{cluster}.0", file="stderr") == (b"kept back\n", 10))
    assert not read("err")


def test_on_success_brings_back_only_the_streams_of_a_failed_job(pool):
    script("job.sh", 'echo "said $1"; touch "made.$1"; exit "$1"')
    lines = "when_to_transfer_output = ON_SUCCESS\noutput = out.$(Item)\narguments = $(Item)\nqueue in (0, 1)"
    pool.finish(pool.submit(TRANSFER + lines))
    assert ([path.name for path in Path().glob("made.*")], read("out.1")) == (["made.0"], "said 1\n")
