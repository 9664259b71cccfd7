"""Early matches on a real worker."""

from collections import Counter

from tests.pools import read, script, until

JOB = """
    mkdir "busy-$_CONDOR_SLOT" || exit 1
    echo "$1" >>ran
    grep -qx "ProcId = $1" "$_CONDOR_JOB_AD" && [ -z "$(ls "$_CONDOR_SCRATCH_DIR")" ] || exit 2
    [ $(($1 % 7)) != 0 ] || touch "$_CONDOR_SCRATCH_DIR/left"
    while [ "$1" = 30 ] && [ ! -e go ]; do sleep 0.05; done
    rmdir "busy-$_CONDOR_SLOT"
"""


def test_each_runs_once_and_alone_in_its_slot_and_none_is_stuck_behind_a_long_one(make_pool):
    pool = make_pool(cpus=2, scheduler={"short_run": 30})
    script("job.sh", JOB)
    cluster = pool.submit("executable = job.sh\narguments = $(Process)\nlog = log\nqueue 120")
    until(lambda: len((read("ran") or "").split()) == 120)
    script("go", "")
    assert {job.exit_code for job in pool.finish(cluster)} == {0}
    assert sorted(map(int, read("ran").split())) == list(range(120))
    assert read("log").count("Job executing on host") == read("log").count("Job terminated.") == 120
    outcomes = Counter(run.outcome for run in pool.client.runs(cluster))
    assert outcomes.keys() == {"completed", "declined"} and outcomes["completed"] == 120
    assert next(iter(pool.client.events(cluster, types=["slot_taken"])))
    until(lambda: not list((pool.home.worker / "runs").iterdir()))


def test_jobs_whose_files_are_transferred_are_matched_early_and_each_has_its_own_outputs(make_pool):
    pool = make_pool(cpus=2, scheduler={"short_run": 30})
    script("job.sh", 'echo "$1" >"made$1"; echo "said $1"')
    lines = "executable = job.sh\narguments = $(Process)\nshould_transfer_files = YES\noutput = out$(Process)"
    cluster = pool.submit(f"{lines}\nqueue 40")
    assert {job.exit_code for job in pool.finish(cluster)} == {0}
    assert [read(f"made{n}") + read(f"out{n}") for n in range(40)] == [f"{n}\nsaid {n}\n" for n in range(40)]
    assert any(event.data.get("early") for event in pool.client.events(cluster, types=["job_matched"]))
    until(lambda: not list((pool.home.worker / "runs").iterdir()))
