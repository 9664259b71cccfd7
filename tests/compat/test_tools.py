"""The commands that read files, follow jobs or print the rarer tables."""

import dataclasses
import json
import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from roost.compat.bindings import Schedd
from roost.compat.commands.print_format import PrintFormat
from roost.compat.settings import DAGMAN
from roost.events.errors import RoostError
from roost.formats import dag
from roost.formats.classad import ClassAd
from roost.formats.dag import config
from tests.compat.test_commands import HELD, IDLE, SLEEPER, USER, Condor, running
from tests.pools import PATIENCE_S, read, until, write
from tests.userlog.test_views import text_of

JOBS = [
    ClassAd({"ClusterId": 7, "ProcId": proc, "Owner": owner, "JobStatus": 2, "RequestMemory": 2048})
    for proc, owner in enumerate(("ada", "grace"))
]
# Ten minutes that were lost and twenty that were kept, and a job that is still running.
STORY = text_of("submit 0 start 0 evict 600 start 1200 exit 2400") + text_of("submit 0 start 60", proc=1)


@pytest.fixture
def condor(pool):
    return Condor(pool.home)


def words(text):
    return [line.split() for line in text.splitlines() if line.strip()]


def start(condor, line, **options):
    return subprocess.Popen(["bash", "-c", f"{condor.setup}\nexec {line}"], **options)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("SELECT\nProcId\nOwner AS WHO", "ProcId WHO  \n0      ada  \n1      grace\n"),
        ("SELECT NOHEADER\nOwner WIDTH 4\nRequestMemory WIDTH 2", " ada 2048\ngrac 2048\n"),
        ("SELECT BARE\nClusterId AS I NOSUFFIX\nProcId AS ' ' NOPREFIX PRINTF '.%-3d'", "7.0  \n7.1  \n"),
        (
            "SELECT BARE\nRequestMemory AS M PRINTAS READABLE_MB\nNo WIDTH 3 PRINTF %d OR ??",
            "2.0 GB [?]\n" * 2,
        ),
        ('SELECT BARE\nstrcat(Owner, " AS ") AS X', "ada AS   \ngrace AS \n"),
        (
            'SELECT LABEL SEPARATOR ": " FIELDSUFFIX ; RECORDPREFIX < RECORDSUFFIX ">\\n"\n'
            "ProcId AS P\nOwner",
            "<P: 0; Owner: ada>\n<P: 1; Owner: grace>\n",
        ),
    ],
)
def test_a_print_format_lays_out_its_columns(text, printed):
    assert "".join(PrintFormat(text).lines(JOBS)) == printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "f has no SELECT"),
        ("Owner", "f:1: a print format begins with SELECT"),
        ("SELECT\n\nOwner PRINTAS NOPE", "f:3: PRINTAS has no function 'NOPE'"),
        ("SELECT\nOwner WIDTH", "WIDTH needs a value"),
        ("SELECT\nOwner WIDTH 999999999", "over the limit"),
        ("SELECT\nOwner OR n/a", "f:2: OR takes a space or one of .*, not 'n/a'"),
        ("SELECT\nOwner OR ''", "OR takes a space"),
        ("SELECT\nOwner AS two words", "'words' is not one of"),
        ("SELECT\nWHERE 1 +", "f:2: cannot read the expression"),
    ],
)
def test_a_faulty_print_format_is_named_with_its_line(text, cause):
    with pytest.raises(RoostError, match=cause):
        PrintFormat(text, "f")


def test_the_views_of_the_queue(condor, pool):
    held = pool.submit(HELD + "queue 3")
    stuck = pool.submit(IDLE + "max_materialize = 2\nqueue 5")
    Path("f").write_bytes(
        b"\xef\xbb\xbfSELECT NOTITLE\r\n ProcId\r\nWHERE ProcId > 0\r\nGROUP BY\r\n ProcId DESCENDING\r\n"
    )
    assert words(condor(f"condor_q {held} -pr f"))[:4] == [
        ["ProcId"],
        ["2"],
        ["1"],
        words(condor(f"condor_q {held}.1 {held}.2 -totals"))[1],
    ]
    write("unique", "SELECT UNIQUE BARE\nJobStatus\nJobCount")
    assert words(condor("condor_q -pr unique")) == [["5", "3"], ["1", "2"]]
    assert words(condor("condor_q -autocluster -af JobCount JobIds")) == [
        ["3", f"{held}.0", "...", f"{held}.2"],
        ["2", f"{stuck}.0", f"{stuck}.1"],
    ]
    assert words(condor("condor_q -hold-codes"))[2][:4] == [USER, "15", "3", f"{held}.0"]
    assert words(condor("condor_q -factory"))[2][4:] == ["2", "2", "0", "2", "0", "2", "Norm"]
    assert condor("condor_q -unmatchable -af:j JobStatus") == f"{stuck}.0 1\n{stuck}.1 1\n"
    heading, row = words(condor(f"condor_q {held}.2 -aaf 'ProcId*7'"))[1:3]
    assert (heading[-2:], row[-2:]) == (["CMD", "ProcId*7"], ["true", "14"])
    assert [len(words(condor(f"condor_q {view}"))) for view in ("-goodput", "-grid", "-io")] == [7, 2, 4]
    assert words(condor("condor_q -analyze:sum"))[-1] == [f"{stuck}.0", "idle", *"00000", USER]
    assert words(condor("condor_q -reverse -mconstraint 'Cpus == 4'"))[-1][1:] == ["5", "3", "3"]
    assert condor("condor_rm -held -all -totals").splitlines()[-1].startswith("3 Succeeded")


def test_the_views_of_the_pool(condor, pool):
    running(pool, SLEEPER + "request_memory = 100\nqueue")
    host = os.uname().nodename
    assert words(condor("condor_status -claimed"))[1][4] == f"{USER}@{host}"
    assert words(condor("condor_status -server"))[-1][:4] == ["Total", "2", "2", "8192"]
    assert words(condor("condor_status -state"))[-1][:5] == ["Total", "2", "0", "1", "1"]
    assert words(condor("condor_status -run"))[1] == [host, "1", "1", "0"]
    kinds = "Scheduler DaemonMaster Collector Negotiator Submitter Machine Machine"
    assert condor("condor_status -any -af MyType").split() == kinds.split()
    assert condor("condor_status -gpus; condor_status -absent") == ""
    write("job.ad", "Wants = 100\n")
    saved = "condor_status -long >slots; condor_status -ads slots"
    assert condor(f"{saved} -target job.ad -constraint 'Memory == TARGET.Wants' -af State") == "Claimed\n"
    assert words(condor("condor_status -ads job.ad"))[1][0] == "?"


@pytest.mark.parametrize("form", ["-long", "-json", "-jsonl", "-long:new"])
def test_saved_ads_list_as_the_queue_did(condor, pool, form):
    pool.submit(HELD + 'batch_name = "a]b"\n+Sizes = {1, 2}\nqueue 2')
    listing = "-af:jr Requirements Sizes JobBatchName"
    assert condor(f"condor_q {form} | condor_q -jobads - {listing}") == condor(f"condor_q {listing}")


def test_the_queue_and_the_history_of_files(condor, pool):
    cluster = pool.submit(
        "executable = /bin/sh\narguments = \"-c 'exit $(Process)'\"\nlog = job.log\nqueue 2"
    )
    pool.finish(cluster)
    condor(f"condor_history {cluster} -long -sort ProcId >ads")
    assert (
        condor(
            "condor_history -file ads -af ExitCode; condor_history -file ads -forwards -limit 1 -af ExitCode"
        )
        == "1\n0\n0\n"
    )
    assert words(condor("condor_q -jobads ads"))[2][-5:] == ["2", "_", "_", "2", f"{cluster}.0-1"]
    assert (
        condor("condor_q -userlog job.log -constraint 'ExitCode == 1' -af:j JobStatus") == f"{cluster}.1 4\n"
    )
    assert condor(f'condor_history -file "$(condor_config_val HISTORY)" {cluster}.1 -af ExitCode') == "1\n"
    assert (
        condor(f"condor_history {cluster}.1 -extract one >&2; condor_history -file one -af ExitCode") == "1\n"
    )
    assert "File exists" in condor.refusal(f"condor_history {cluster} -extract one")
    assert "'job.log' does not hold ads" in condor.refusal("condor_q -jobads job.log")
    assert "expected a user log record" in condor.refusal("condor_history -userlog ads")


def test_each_run_has_an_epoch_ad(condor, pool):
    failing = "executable = /bin/sh\narguments = \"-c 'test -e mark || ! touch mark'\"\n"
    cluster = pool.submit(failing + "should_transfer_files = NO\nmax_retries = 1\nqueue")
    pool.finish(cluster)
    assert condor(f"condor_history -epochs {cluster} -af NumJobStarts ExitCode JobStatus") == "2 0 2\n1 1 2\n"
    [ad] = Schedd().jobEpochHistory(f"ClusterId == {cluster} && ExitCode == 1", ["runinstanceid", "Cmd"])
    assert dict(ad) == {"runinstanceid": 0, "Cmd": "/bin/sh"}


def test_a_user_log_is_summed_up(condor):
    write("job.log", STORY)
    lines = words(condor("condor_userlog job.log"))
    assert [line[-3:] for line in lines[1:3]] == [
        ["0+00:10", "0+00:00", "0+00:00"],
        ["0+00:20", "0+00:20", "0+00:01"],
    ]
    assert lines[-1] == ["Total", "0+00:30", "0+00:20", "0+00:01", "0+00:15", "0+00:10", "66.7%", "5.6%"]
    assert len(words(condor("condor_userlog -raw -evict -j 1.0 job.log"))) == 1
    assert condor("htcondor eventlog read -csv job.log").splitlines()[1:] == [
        "1.0,10.0.0.2,03/01/24 12:00,03/01/24 12:40,1,1800,1200,134",
        "1.1,10.0.0.2,03/01/24 12:01,,0,,,",
    ]
    [group] = json.loads(condor("htcondor eventlog read --json --groupby ExecuteHost job.log"))
    assert (group["Jobs"], group["Running"], group["Completed"]) == (2, 1, 1)
    assert words(condor("htcondor eventlog histogram job.log"))[-2][2:] == ["2", "#="]
    assert "cannot read the user log" in condor.refusal("htcondor eventlog read absent")


def test_watching_a_log_ends_on_the_first_condition_that_holds(condor):
    write("job.log", STORY)
    with start(
        condor, "condor_watch_q -files job.log -interval .05 -exit all,done -exit any,held,3 >shown"
    ) as watch:
        until(lambda: "Total: 2 jobs; 1 completed, 1 running" in (read("shown") or ""))
        with open("job.log", "a") as log:
            log.write(text_of("hold 100", proc=1))
        assert watch.wait(PATIENCE_S) == 3
    last = words(read("shown").split("...\n")[1])
    assert (last[0], last[1][:-1]) == (
        ["BATCH", "HELD", "IDLE", "RUN", "DONE", "TOTAL", "JOB_IDS"],
        ["ID:", "1", "1", "-", "-", "1", "2", "1.1"],
    )
    assert "-exit needs" in condor.refusal("condor_watch_q -exit all,finished")


def test_watching_a_dag_lasts_until_its_last_node(condor, pool):
    assert "No jobs found" in condor.run("condor_watch_q").stderr
    write("node.sub", "executable = /bin/true\nqueue 2")
    write("flow.dag", "JOB a node.sub\nJOB b node.sub\nSCRIPT PRE b /bin/sleep 0.3\nPARENT a CHILD b")
    flow = re.fullmatch(r"DAG (\d+) was submitted.\n", condor("htcondor dag submit flow.dag 2>&1"))[1]
    done = condor.run(f"condor_watch_q -clusters {flow} -interval .05 -exit all,done,7")
    assert done.returncode == 7 and words(done.stdout)[-4] == words("Total: 4 jobs; 4 completed")[0]
    assert "DAG is 100.00% complete" in condor(f"htcondor dag status {flow} 2>&1")
    assert [line[0] for line in words(condor(f"htcondor dag resources -history {flow}"))[1:5]] == list("aabb")


def test_a_job_that_ended_before_the_watch_began_does_not_count(condor, pool):
    pool.submit(HELD + "queue")
    pool.client.remove(pool.submit(HELD + "queue"))
    assert "Total: 1 jobs; 1 held" in condor("condor_watch_q -exit any,held")


def test_a_key_ends_the_watch_and_a_batch_name_sends_no_control_code(condor, pool):
    pool.client.edit(pool.submit(HELD + "queue"), {"JobBatchName": "\x1b[2Jname"})
    screen, terminal = pty.openpty()
    line = "setsid --ctty --wait condor_watch_q"
    with start(condor, line, stdin=terminal, stdout=terminal) as watch:
        shown = b""
        while b"Updated at" not in shown:
            assert select.select([screen], [], [], PATIENCE_S)[0]
            shown += os.read(screen, 4096)
        os.write(screen, b"q")
        assert watch.wait(PATIENCE_S) == 0
    os.close(screen)
    os.close(terminal)
    assert b"\\x1b[2Jname" in shown


def test_the_noun_verb_command_tells_of_a_job_and_steers_a_dag(condor, pool):
    write("job.sub", "executable = /bin/echo\narguments = hello\noutput = out\nqueue")
    job = re.fullmatch(r"Job (\d+) was submitted.\n", condor("htcondor job submit job.sub 2>&1"))[1]
    pool.finish(job)
    assert condor(f"htcondor job status {job}.0 2>&1").startswith(f"Job {job}.0 has completed.\n")
    assert condor(f"htcondor job out {job}") == "hello\n"
    assert "No job found" in condor.refusal(f"htcondor job status --skip-history {job}")
    assert "is not a DAG" in condor.refusal(f"htcondor dag halt {job}")
    assert condor.run("htcondor job").returncode == 2
    write("held.sub", HELD + "queue")
    flow = pool.client.dag.submit(write("flow.dag", "JOB a held.sub")).workflow
    until(lambda: len(pool.client.queue()) == 2)
    assert "DAG is halted" in condor(f"htcondor -q dag halt {flow}; htcondor dag status {flow} 2>&1")
    condor(f"htcondor dag throttle --nodes 1 {flow} && htcondor dag resume {flow}")
    assert "DAG is running normally" in condor(f"htcondor dag status {flow} 2>&1")


def test_condor_run_gives_the_commands_output_and_status_and_leaves_nothing(condor, pool):
    done = condor.run("WORD=hi condor_run -a request_memory=50 'echo $WORD $(ls -d .); echo no >&2; exit 3'")
    assert (done.returncode, done.stdout, done.stderr) == (3, "hi .\n", "no\n")
    assert "was held" in condor.refusal("condor_run -a hold=true true")
    with start(condor, "condor_run 'sleep 300'", stderr=subprocess.DEVNULL) as run:
        until(lambda: any(job.started_at for job in pool.client.queue()))
        run.terminate()
        assert run.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert not pool.client.queue() and not os.listdir()


def test_the_dag_checker_counts_and_finds_faults_as_htcondors_does(condor):
    jobs = "".join(f"JOB {name} n.sub\n" for name in "ABCD")
    write("good.dag", f"{jobs}SUBDAG EXTERNAL S d.dag\nFINAL F n.sub\nPARENT A B CHILD C D\n")
    write("bad.dag", "JOB A n.sub\nBOGUS x\nRETRY Z 2\n")
    good, bad = json.loads(condor.run("condor_dag_checker -json good.dag bad.dag").stdout)
    counts = {"NumArcs": 4, "NumNodes": 4, "NumSubDAGs": 1, "TotalNodes": 7, "NumJoinNodes": 1}
    shape = {"GraphWidth": 3, "GraphHeight": 3, "WidthByDepth": [3, 1, 2]}
    assert good == {"DagFile": "good.dag", "FinalNode": "F", **counts, **shape}
    assert [(error["SourceFile"], error["SourceLine"]) for error in bad["Errors"]] == [
        ("bad.dag", 2),
        ("bad.dag", 3),
    ]
    lines = "good.dag", "bad.dag", "absent.dag", "", "-CheckJDL good.dag", "-CheckJDL -Strict good.dag"
    assert [condor.run(f"condor_dag_checker {line}").returncode for line in lines] == [0, 1, 1, 2, 0, 1]
    assert sorted(os.listdir()) == ["bad.dag", "good.dag"]


def test_the_settings_are_those_in_force(condor, tmp_path):
    line = "_CONDOR_DAGMAN_AUTO_RESCUE=False condor_config_val NUM_CPUS memory DAGMAN_AUTO_RESCUE"
    assert condor(line) == "4\n8192\nfalse\n"
    assert condor("condor_config_val JOB_DEFAULT_REQUESTMEMORY JOB_DEFAULT_REQUESTDISK") == "128\n1024\n"
    assert condor('"$(condor_config_val BIN)/condor_version"').startswith("$CondorVersion: 25.")
    write("flow.dag", "JOB a a.sub")
    write("config", "".join(f"{name} = {value}\n" for name, value in DAGMAN.items()))
    plain, configured = (
        dag.load(dag.Options(["flow.dag"], config=file), str(tmp_path), {}, check_submit_files=False).settings
        for file in (None, "config")
    )
    assert DAGMAN.keys() >= config._KNOBS.keys() | config._REFUSED.keys()
    assert dataclasses.replace(configured, config_file=None) == plain
