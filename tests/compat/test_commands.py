"""The condor_* commands as scripts use them. Expected text is what HTCondor 23.9.6 prints."""

import getpass
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from roost.compat.bindings import Submit
from roost.compat.commands.job_tables import jobs_table
from roost.compat.environment import shell_lines
from roost.compat.slots import slot_ads
from roost.formats.classad import ClassAd
from roost.protocol.home import Home
from tests.pools import PATIENCE_S, script, until, write

USER = getpass.getuser()
DATE = r"[ \d]\d/\d[ \d] \d\d:\d\d"
HELD = "executable = /bin/true\nhold = true\n"
IDLE = "executable = /bin/true\nrequirements = false\n"
SLEEPER = "executable = /bin/sleep\narguments = 300\n"


class Condor:
    def __init__(self, home):
        self.setup = "\n".join(shell_lines(home))

    def run(self, line, **options):
        command = ["bash", "-c", f"{self.setup}\n{line}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def __call__(self, line, **options):
        """The output of a shell line that must succeed."""
        done = self.run(line, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, line):
        done = self.run(line)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr


@pytest.fixture
def condor(pool):
    return Condor(pool.home)


def running(pool, text):
    cluster = pool.submit(text)
    until(lambda: all(job.started_at for job in pool.client.queue(cluster)))
    return cluster


def test_launchers_survive_odd_paths_a_hostile_folder_and_an_empty_environment(tmp_path, monkeypatch):
    python = tmp_path / "my python's" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    home = Home(tmp_path / "pool's $(home) é")
    for name in ("roost", "nats", "json"):
        write(tmp_path / f"{name}.py", "raise SystemExit('imported from the current folder')")
    for executable in (sys.executable, str(python)):
        monkeypatch.setattr(sys, "executable", executable)
        condor = Condor(home)
        assert condor("PYTHONPATH=. condor_version", cwd=tmp_path).startswith("$CondorVersion: ")
        assert f"no pool is running in {home.path}" in condor.refusal('env -i "$(command -v condor_q)"')
    assert not list(home.path.glob("*/.*"))


def test_python_without_roost_imports_the_modules(condor):
    code = "import classad2, htcondor; print(htcondor.Schedd().query(), classad2.ExprTree('1 + 1').eval())"
    assert condor(f'{sys.executable} -S -c "{code}"') == "[] 2\n"


def test_dask_jobqueue(condor, pool):
    write(
        "dask.sh",
        """
        #!/usr/bin/env condor_submit
        MY.DaskWorkerName = "htcondor--$F(MY.JobId)--"
        batch_name = dask-worker
        RequestCpus = MY.DaskWorkerCores
        RequestMemory = floor(MY.DaskWorkerMemory / 1048576)
        MY.JobId = "$(ClusterId).$(ProcId)"
        MY.DaskWorkerCores = 1
        MY.DaskWorkerMemory = 100000000
        Arguments = "-c 'sleep 300'"
        Executable = /bin/sh
        Queue
        """,
    )
    job = re.search(r"submitted to cluster (\d+)", condor("condor_submit dask.sh"))[1] + ".0"
    assert condor(f"condor_q {job} -af DaskWorkerName RequestMemory") == f"htcondor--{job}-- 95\n"
    assert condor(f"condor_rm {job}") == f"Job {job} marked for removal\n"


def test_parsl(condor, pool):
    write("job.sub", "executable = /bin/true\nrequirements =\n+projectname =\nleave_in_queue = TRUE\nqueue 2")
    [line] = [line for line in condor("condor_submit job.sub").split("\n") if re.match("[0-9]", line)]
    first, second = (f"{line.split(' ')[5]}{proc}" for proc in range(int(line[0])))
    pool.finish([first, second])
    assert condor(f"condor_q {first} {second} -af:jr JobStatus") == f"{first} 4\n{second} 4\n"
    assert "not in `X' state" in condor.refusal(f"condor_rm -forcex {first}")
    condor(f"condor_rm {first} {second}; condor_rm -forcex {first} {second}")
    assert pool.client.queue() == []


def test_nextflow(condor, pool):
    write(".command.condor", IDLE + "request_memory = 2 GB\narguments = --part 1\nqueue")
    cluster = int(re.fullmatch(r"(\d+)\.0 - \1\.0\n", condor("condor_submit --terse .command.condor"))[1])
    assert re.fullmatch(
        rf"\n\n-- Schedd: {USER}@\S+ : <127\.0\.0\.1:\d+\?\.\.\. @ \d\d/\d\d/\d\d \d\d:\d\d:\d\d\n"
        " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD\n"
        rf"{cluster:4}\.0   {USER:<14} {DATE}   0\+00:00:00 I  0    0\.0 true --part 1\n\n"
        "Total for query: 1 jobs; 0 completed, 0 removed, 1 idle, 0 running, 0 held, 0 suspended \n"
        "Total for all users: 1 jobs; 0 completed, 0 removed, 1 idle, 0 running, 0 held, 0 suspended\n\n",
        condor("condor_q -nobatch"),
    )


def test_law_and_pycondor(condor, pool):
    assert re.match(r"\$CondorVersion: (\d+)\.(\d+)\.(\d+) .+\n", condor("condor_version"))
    write("job.sub", "executable = /bin/false\nqueue\nhold = true\nqueue")
    submitted = condor.run('condor_submit -pool localhost:9618 -name "$(uname -n)" job.sub')
    cluster = re.search(r"^2 job\(s\) submitted to cluster (\d+)\.$", submitted.stdout, re.MULTILINE)[1]
    pool.finish(cluster)
    query = f"{cluster}.0 {cluster}.1 {cluster}.7 -pool p -name s -af:lng ProcId JobStatus ExitCode -limit 3"
    assert condor(f"condor_q {query}") == "\nProcId = 1\nJobStatus = 5\nExitCode = undefined\n"
    assert condor(f"condor_history {query}") == "\nProcId = 0\nJobStatus = 4\nExitCode = 1\n"
    assert condor(f"condor_q -submitter {USER} -af ProcId; condor_q -submitter nobody -af ProcId") == "1\n"
    removed = condor.run(f"condor_rm -pool localhost {cluster}.0 {cluster}.1")
    assert (removed.returncode, removed.stderr) == (0, f"\nJob {cluster}.0 not found\n")


def test_galaxy(condor, pool):
    write("job.sub", SLEEPER + "getenv = true\nnotification = NEVER\nlog = job.log\nqueue")
    printed = condor("condor_submit job.sub && rm job.sub && test -s job.log")
    cluster = int(re.search(r"submitted to cluster (\d+)\.", printed)[1])
    assert condor(f"condor_rm {cluster}") == f"All jobs in cluster {cluster} have been marked for removal\n"
    assert condor("condor_wait -status job.log").endswith(f"{cluster}.0.0 aborted\nAll jobs done.\n")
    assert condor("condor_wait -echo job.log") == Path("job.log").read_text() + "All jobs done.\n"
    assert "does not mention that job" in condor.refusal(f"condor_wait job.log {cluster}.1")


def test_batch_table(condor, pool):
    assert condor("condor_q").split("\n")[3:] == [
        "OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS",
        "",
        *(
            f"Total for {whose}: 0 jobs; 0 completed, 0 removed, 0 idle, 0 running, 0 held, 0 suspended{end}"
            for whose, end in (("query", " "), (USER, " "), ("all users", ""))
        ),
        "",
        "",
    ]
    first = pool.submit(HELD + "queue 4")
    pool.client.remove(f"{first}.0")
    second, third = (pool.submit(IDLE + "batch_name = too-big\nqueue 2") for _ in range(2))
    assert re.sub(DATE, "12/25 09:07", condor("condor_q")).split("\n")[3:6] == [
        "OWNER    BATCH_NAME    SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS",
        f"{USER:<8} ID: {first:<7} 12/25 09:07      1      _      _      3      4 {first}.1-3",
        f"{USER:<8} too-big     12/25 09:07      _      _      4      _      4 {second}.0 ... {third}.1",
    ]
    assert "Total for query: 4 jobs; 0 completed, 0 removed, 1 idle" in condor("condor_q -tot -limit 4")
    assert re.search(rf"{first}\.3   {USER:<14} {DATE} submitted on hold at", condor("condor_q -hold"))


def test_a_dag_is_one_batch_with_its_nodes_under_its_manager(condor, pool):
    manager = pool.submit(
        "executable = condor_dagman\ntransfer_executable = false\nhold = true\n"
        "universe = scheduler\nbatch_name = flow\n+DAG_NodesDone = 2\n+DAG_NodesTotal = 5\nqueue"
    )
    other = pool.submit(HELD + "queue")
    node = pool.submit(IDLE + f'batch_name = flow\n+DAGManJobId = {manager}\n+DAGNodeName = "slow"\nqueue')
    assert re.search(rf"flow +{DATE} +2 +_ +1 +_ +5 {node}\.0\n", condor("condor_q"))
    rows = [row.split()[:2] for row in condor("condor_q -dag -nobatch").split("\n")[4:7]]
    assert rows == [[f"{manager}.0", USER], [f"{node}.0", "|-slow"], [f"{other}.0", USER]]


def test_output_forms(condor, pool):
    cluster = pool.submit(HELD + '+Word = "<$(Item)>"\n+Sum = ProcId % 2 + 0.5\nqueue in (b, c, a)')
    query = f"condor_q {cluster}"
    assert condor(f"{query} -sort Sum -sort Word -limit 2 -af Word") == "<a>\n<b>\n"
    assert condor(f"{query}.0 -af:jh Word") == f" ID      Word\n{cluster:4}.0   <b> \n"
    assert condor(f"{query}.0 -af:n Word Sum") == "<b>\n 0.5\n"
    assert (
        condor(f"{query}.0 -format '%d%%\\t' Sum -format '%s' Sum -format '%d' Word")
        == "0%\tProcId % 2 + 0.5"
    )
    assert condor(f"{query}.0 -l -attributes word,Sum") == 'Sum = ProcId % 2 + 0.5\nWord = "<b>"\n\n'
    assert [ad["Word"] for ad in json.loads(condor(f"{query} --json"))] == ["<b>", "<c>", "<a>"]
    assert ElementTree.fromstring(condor(f"{query} -xml")).find("c/a[@n='Word']/s").text == "<b>"
    assert condor(f"{query}.9 -json; condor_history {cluster} -json") == "[\n]\n"


def test_history_stops_where_it_is_told(condor, pool):
    cluster = pool.submit(HELD + "arguments = -x\nqueue 4")
    for proc in range(4):
        pool.client.remove(f"{cluster}.{proc}")
    history = f"condor_history {cluster} -af ProcId"
    assert condor(f"{history} -since {cluster}.1 -constraint 'ProcId != 1'") == "3\n2\n"
    assert condor(f"{history} -since 'ProcId == 2'; {history} -forwards -match 1") == "3\n0\n"
    assert condor(f"{history} -scanlimit 2 -const 'ProcId < 3'") == "2\n"
    assert re.fullmatch(
        " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            \n"
        f"{f'{cluster}.3':<7} {USER:<14} {DATE}              X              /bin/true -x   \n",
        condor("condor_history -limit 1"),
    )


def test_status_shows_slots_but_none_for_a_local_job(condor, pool):
    until(lambda: not pool.client.runs(live=True))
    running(pool, SLEEPER + "universe = local\nqueue")
    cluster = running(pool, SLEEPER + "request_memory = 128\nqueue")
    whole, part = slot_ads(pool.client)
    assert (whole["Cpus"], part["JobId"]) == (3, f"{cluster}.0")
    lines = condor("condor_status").split("\n")
    assert lines[0].endswith(" OpSys      Arch   State     Activity LoadAv Mem   ActvtyTime")
    assert re.search(r" Claimed   Busy      0\.000  128  0\+00:00:\d\d$", lines[3])
    assert (
        lines[-2] == "         Total     2     0       1         1       0          0      0        0      0"
    )
    assert condor("condor_status -compact").split("\n")[2].split()[2:7] == ["1", "4", "0", "8.00", "3"]
    assert condor(f"condor_status {part['Name']} -af Memory; condor_status -schedd -af TotalRunningJobs") == (
        "128\n2\n"
    )
    assert condor(f"condor_q {cluster} -run").endswith(f" {part['Name']}\n")


def test_analysis_names_the_clause_and_the_reason(condor, pool):
    cluster = pool.submit("executable = /bin/true\nrequest_memory = 512000\nqueue")
    report = condor(f"condor_q -better {cluster}.0")
    assert "    RequestMemory = 512000 (mb)\n" in report
    assert re.search(r"\n\[\d\] +0  TARGET.Memory >= RequestMemory\n", report)
    assert "      1 are rejected by your job's requirements\n" in report
    assert "the machine has 8,192 in all" in report


def test_priorities_are_set_and_shifted(condor, pool):
    cluster = pool.submit(HELD + "priority = $(Process)\nqueue 3")
    condor(f"condor_prio +1 {cluster} && condor_prio -5 {cluster}.0 && condor_prio -p -7 {cluster}.2")
    assert [job.priority for job in pool.client.queue()] == [-4, 2, -7]
    assert condor(f"condor_qedit {USER} -constraint 'ProcId > 0' Low=-1") == (
        'Set attribute "Low" for 2 matching jobs.\n'
    )


def test_a_users_hold_replaces_another(condor, pool):
    cluster = pool.submit(HELD + "queue")
    assert condor(f"condor_hold {cluster}.0") == f"Job {cluster}.0 held\n"
    assert (
        condor(f"condor_q {cluster} -af HoldReasonCode HoldReason") == f"1 via condor_hold (by user {USER})\n"
    )
    assert condor.refusal(f"condor_hold {cluster}.0") == f"\nJob {cluster}.0 already held\n"


def test_tail_follows_a_job_to_its_end(condor, pool):
    script("job.sh", "echo one two; echo oops >&2; until [ -e stop ]; do sleep 0.05; done")
    cluster = running(pool, "executable = job.sh\noutput = out\nerror = err\nqueue")
    job = f"{cluster}.0"
    until(lambda: pool.client.tail(job, file="stderr")[0])
    assert condor(f"condor_tail -maxbytes 4 {job}; condor_tail -no-stdout -stderr {job}") == "two\noops\n"
    assert condor(f"set -o pipefail; condor_tail -f {job} | (head -1; touch stop)") == "one two\n"
    assert "is not running" in condor.refusal(f"condor_tail {job}")


def test_submit_reads_standard_input_and_warns_on_standard_error(condor, pool):
    done = condor.run("condor_submit", input=HELD + "arguements = 1\nqueue 2")
    assert re.fullmatch(r"Submitting job\(s\)\.\.\n2 job\(s\) submitted to cluster \d+\.\n", done.stdout)
    assert done.stderr.startswith("WARNING: ") and "arguments" in done.stderr
    assert re.search(
        r"\n\*\* Proc \d+\.0:\n.*^JobStatus = 5$",
        condor("condor_submit -", input=HELD + "queue"),
        re.M | re.S,
    )
    assert condor("condor_submit -terse", input=HELD + "queue 0") == ""
    write("job.sub", HELD)
    assert "would exceed -maxjobs" in condor.refusal("condor_submit job.sub -maxjobs 2 -queue 3")
    assert len(pool.client.queue()) == 3


def test_dry_run_needs_no_pool(tmp_path):
    printed = Condor(Home(tmp_path))("condor_submit -dry-run - executable=/bin/true 'arguments=$(Step)' -q 2")
    assert printed.endswith('\n\nArgs="1"\nJobStatus=1\nProcId=1\n\n2 job(s) dry-run to cluster 1.\n')


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("condor_rm", "name the jobs"),
        ("condor_rm ''", "is not a job"),
        ("condor_rm -all 1", "name the jobs"),
        ("condor_rm 1-999999", "is not a job"),
        ("condor_rm {job} -constraint 'a +'", "cannot read the expression"),
        ("condor_rm '\" || true || \"'", "Couldn't find/remove"),
        ("condor_q -bogus", "unrecognized argument -bogus"),
        ("condor_q -jobset", "-jobset is an HTCondor option that Roost does not honour"),
        ("condor_q -analyze:priority", "does not honour"),
        ("condor_q -limit many", "needs a whole number"),
        ("condor_q -format %n ProcId", "no conversion"),
        ("condor_qedit {job} Word $'\\xff'", "is not UTF-8"),
        ("condor_submit -dry-run absent/ads job.sub", "No such file or directory: absent/ads"),
        ("condor_config_val NO_SUCH", "Not defined: NO_SUCH"),
    ],
)
def test_mistakes_name_their_cause_and_change_nothing(condor, pool, line, cause):
    cluster = pool.submit(HELD + "queue")
    assert cause in condor.refusal(line.format(job=f"{cluster}.0"))
    assert [job.status for job in pool.client.queue()] == ["held"]


def test_a_terminal_gets_no_control_codes_and_a_closed_pipe_no_traceback(condor, pool):
    cluster = pool.submit(HELD + "queue 2000")
    pool.client.edit(cluster, {"Word": "\x1b[2J\x9b"})
    assert condor(f"condor_q {cluster} -format '%200s\\n' Word | head -1").strip() == "\x1b[2J\x9b"
    screen, terminal = pty.openpty()
    subprocess.run(
        [pool.home.path / "bin/condor_q", f"{cluster}.0", "-af", "Word"], stdout=terminal, check=True
    )
    assert os.read(screen, 100) == b"\\x1b[2J\\x9b\r\n"
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    "line",
    [
        "condor_submit -name ap.example job.sub",
        "condor_rm -pool cm.example -all",
        "condor_release -name me@ap.example -all",
        "condor_qedit -name ap.example {} Colour 1",
        "condor_prio -n ap.example -p 5 {}",
        "condor_submit_dag -remote ap.example flow.dag",
    ],
)
def test_what_was_meant_for_another_pool_changes_nothing(condor, pool, line):
    cluster = pool.submit(HELD + "queue")
    write("flow.dag", "JOB a job.sub")
    before = condor("condor_q -af:j JobStatus JobPrio Colour")
    assert "ROOST_HOME" in condor.refusal(line.format(cluster))
    assert condor("condor_q -af:j JobStatus JobPrio Colour") == before


def test_condor_submit_dag_prints_as_htcondor_does(condor):
    write("job.sub", HELD + "queue")
    write("flow.dag", "JOB a job.sub")
    assert re.sub(r"cluster \d+", "cluster N", condor("condor_submit_dag flow.dag")) == (
        "Submitting job(s).\n1 job(s) submitted to cluster N.\n\n"
        "-----------------------------------------------------------------------\n"
        "File for submitting this DAG to HTCondor           : flow.dag.condor.sub\n"
        "Log of DAGMan debugging messages                   : flow.dag.dagman.out\n"
        "Log of HTCondor library output                     : flow.dag.lib.out\n"
        "Log of HTCondor library error messages             : flow.dag.lib.err\n"
        "Log of the life of condor_dagman itself            : flow.dag.dagman.log\n\n"
        "-----------------------------------------------------------------------\n"
    )


def test_condor_submit_dag_names_every_fault_and_writes_nothing(condor):
    write("flow.dag", "JOB a job.sub\nJOB a job.sub\nPARENT a CHILD b")
    assert re.findall(r"^ERROR: flow.dag:(\d)", condor.refusal("condor_submit_dag flow.dag"), re.M) == [
        "2",
        "3",
    ]
    assert os.listdir() == ["flow.dag"]


def test_force_leaves_the_files_of_a_running_dag(condor, pool):
    write("job.sub", HELD + "queue")
    write("flow.dag", "JOB a job.sub")
    condor("condor_submit_dag flow.dag && ln -s . alias")
    until(lambda: pool.client.queue(constraint='DAGNodeName == "a"'))
    for line in ("-f flow.dag", "-f -no_submit alias/flow.dag"):
        assert "is running already" in condor.refusal(f"condor_submit_dag {line}")
    with pytest.raises(OSError, match="is running already"):
        Submit.from_dag("flow.dag", {"force": True})
    assert Path("flow.dag.dagman.log").read_text().startswith("000 ")


def test_condor_q_shows_a_dag_with_its_sub_dags(condor, pool):
    write("job.sub", HELD + "queue")
    write("inner.dag", "JOB early job.sub NOOP\nJOB stuck job.sub\nPARENT early CHILD stuck")
    write("flow.dag", "SUBDAG EXTERNAL inner inner.dag")
    outer = re.search(r"cluster (\d+)", condor("condor_submit_dag flow.dag"))[1]
    [stuck] = until(lambda: pool.client.queue(constraint='DAGNodeName == "stuck"'))
    rows = condor(f"condor_q {outer} -dag -nobatch").splitlines()[4:7]
    assert [row[9:26].rstrip() for row in rows] == [USER, " |-inner", "  |-stuck"]
    assert re.search(
        rf"flow.dag\+{outer} +{DATE} +1 +_ +_ +1 +3 {stuck.cluster}.0\n", condor(f"condor_q {outer}")
    )
    assert condor(f"condor_q {outer} -dag -af DAGNodeName") == "undefined\ninner\nstuck\n"
    assert condor(f"condor_q {outer} -dag -af JobBatchId") == f"{outer}.0\n" * 3
    assert condor(f"condor_q {outer} -af DAGNodeName") == "undefined\n"


def test_a_removed_dag_ends_only_after_its_sub_dag(condor, pool):
    write("job.sub", HELD + "queue")
    write("tidy.sub", "executable = /bin/touch\narguments = tidied\nqueue")
    write("inner.dag", "JOB stuck job.sub\nFINAL tidy tidy.sub")
    write(
        "flow.dag",
        "SUBDAG EXTERNAL inner inner.dag\nFINAL last job.sub NOOP\nSCRIPT POST last /bin/mv tidied seen",
    )
    outer = re.search(r"cluster (\d+)", condor("condor_submit_dag flow.dag"))[1]
    until(lambda: pool.client.queue(constraint='DAGNodeName == "stuck"'))
    condor(f"condor_rm {outer}")
    until(lambda: pool.client.history(outer))
    assert Path("seen").exists()


def test_a_workflows_manager_shows_how_long_it_has_run():
    manager = {"ClusterId": 1, "ProcId": 0, "Owner": "ann", "Cmd": "condor_dagman", "JobStatus": 2}
    times = {"QDate": 100, "EnteredCurrentStatus": 100, "ServerTime": 165}
    assert " 0+00:01:05 R " in jobs_table(None, None).row(ClassAd.from_stored(manager | times))
