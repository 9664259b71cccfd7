"""The `htcondor` and `htcondor2` modules on a real pool. Expected values are those of HTCondor's own."""

import getpass
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import htcondor2 as real
import pytest

import roost.compat
from roost.compat import bindings as htcondor2
from roost.compat.bindings import version1 as htcondor
from roost.compat.classad import ClassAd, ExprTree
from roost.compat.classad import version1 as classad
from tests.pools import until, write

STUCK = {"executable": "/bin/true", "requirements": "false"}
TABLE = "executable = /bin/echo\nhold = true\narguments = $(a) $(b)\nqueue 2 a,b from (\n1 2\n3 4\n)\n"

both = pytest.mark.parametrize("module", [htcondor, htcondor2], ids=["htcondor", "htcondor2"])


def values(schedd, cluster, name):
    return [ad.get(name) for ad in schedd.query(f"ClusterId == {cluster}", [name])]


def totals(result):
    return {name[5:]: n for name, n in result.items() if n and not name.endswith("Ads")}


@both
def test_a_submit_is_a_mapping_that_ignores_case(module):
    sub = module.Submit({"Executable": Path("/bin/true"), "+Size": 1, "hold": True}, arguments=b"a b")
    sub["EXECUTABLE"] = "/bin/echo"
    sub["arguments"] = "$(Arguments) $(Cluster).$(Process)"
    sub["My.Twice"] = ExprTree("Size*2")
    del sub["HOLD"]
    assert dict(sub) == {
        "Executable": "/bin/echo",
        "MY.Size": "1",
        "arguments": "a b $(Cluster).$(Process)",
        "My.Twice": "Size * 2",
    }
    assert (sub["+size"], sub.expand("arguments")) == ("1", "a b 1.0")
    assert dict(pickle.loads(pickle.dumps(sub))) == dict(module.Submit(str(sub))) == dict(sub)
    with pytest.raises(KeyError, match="Nope"):
        sub["Nope"]


@pytest.mark.parametrize(
    "text", ["a = 1\n+B = $(a)\n", "a = 1\nif defined a\nb = 2\nendif\nqueue 3", "queue x in (a, b)", TABLE]
)
def test_text_is_read_as_htcondor_reads_it(text):
    ours, theirs = htcondor2.Submit(text), real.Submit(text)
    assert (dict(ours), ours.getQArgs()) == (dict(theirs), theirs.getQArgs())
    assert list(ours.itemdata() or ()) == list(theirs.itemdata() or ())


def test_items_are_strings_unless_the_statement_names_variables():
    sub = htcondor.Submit()
    assert list(sub.itemdata()) == []
    assert list(sub.itemdata("2 in (a, b)")) == ["a", "b"]
    assert list(sub.itemdata("queue item in (a)")) == [{"item": "a"}]
    sub.setQArgs("queue 3")
    assert (sub.getQArgs(), str(sub)) == ("3", "queue 3")


def test_mistakes_in_text_are_named(capsys):
    with pytest.raises(htcondor.HTCondorValueError, match="<text>:2: cannot understand 'what now'"):
        htcondor.Submit("a = 1\nwhat now")
    assert dict(htcondor.Submit("a = 1\nqueue\nb = 2\nqueue")) == {"a": "1"}
    assert "<text>:4: a Submit ends at its first queue statement" in capsys.readouterr().err


def test_jobs_need_no_pool():
    sub = htcondor.Submit(TABLE)
    sub["My.Id"] = '"$(Cluster).$(Process)"'
    ads = list(sub.jobs(clusterid=7, procid=3, owner="ann"))
    assert [(ad["Id"], ad["ProcId"], ad["Args"]) for ad in ads] == [
        ("7.3", 3, "1 2"),
        ("7.4", 4, "1 2"),
        ("7.5", 5, "3 4"),
        ("7.6", 6, "3 4"),
    ]
    assert (ads[0]["Owner"], ads[0]["JobStatus"]) == ("ann", 5)


def test_enums_have_htcondors_numbers():
    for name in htcondor2.__all__:
        if members := getattr(getattr(htcondor2, name), "__members__", None):
            theirs = getattr(real, name).__members__
            assert dict(members) == {key: n for key, n in theirs.items() if not key.startswith("EP_")}
    assert f"{htcondor.JobAction.Hold} {htcondor2.JobAction.Hold}" == "Hold 1"
    assert htcondor.JobEventType.names["JOB_HELD"] == htcondor.JobEventType.values[12] == 12


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, ["1 2", "1 2", "3 4", "3 4"]),
        ({"count": 1}, ["1 2", "3 4"]),
        ({"itemdata": [{"a": "x, y", "b": 1}, {"a": "z"}]}, ["x, y 1", "z"]),
        ({"itemdata": None, "count": 2}, ["", ""]),
        ({"queue": "a in (p, q)"}, ["p", "q"]),
        ({"itemdata": []}, []),
    ],
)
def test_count_and_items_replace_those_of_the_queue_statement(pool, options, arguments):
    schedd = htcondor2.Schedd()
    result = schedd.submit(htcondor2.Submit(TABLE), **options)
    assert (result.first_proc(), result.num_procs()) == (0, len(arguments))
    assert [text or "" for text in values(schedd, result.cluster(), "Args")] == arguments


def test_version_1_ignores_the_queue_statement_and_says_so(pool, capsys):
    schedd, sub = htcondor.Schedd(), htcondor.Submit(TABLE)
    assert schedd.submit(sub).num_procs() == 1
    assert "ignores the queue statement" in capsys.readouterr().err
    result = schedd.submit(sub, itemdata=sub.itemdata())
    assert values(schedd, result.cluster(), "Args") == ["1 2", "3 4"]
    ad = result.clusterad()
    assert (ad["ClusterId"], ad["Owner"], ad["JobSubmitMethod"]) == (result.cluster(), getpass.getuser(), 2)
    assert isinstance(ad, classad.ClassAd) and "ProcId" not in ad


def test_a_transaction_commits_at_its_end(pool):
    schedd, sub, ads = htcondor.Schedd(), htcondor.Submit(STUCK), []
    with schedd.transaction() as txn:
        sub.update({"arguments": "first $(Process)", "+Early": "true"})
        cluster = sub.queue(txn, 2)
        sub["arguments"] = "$(word) $(Process)"
        del sub["+Early"]
        result = sub.queue_with_itemdata(txn, 1, iter([{"word": "a, b", "n": "1"}, {"word": "c", "n": ""}]))
        sub["arguments"] = "last $(Process)"
        sub.queue(txn, 1, ads)
        other = htcondor.Submit(TABLE).queue(txn)
        assert schedd.query() == []
    assert (result.cluster(), result.first_proc(), result.num_procs()) == (cluster, 2, 2)
    assert values(schedd, cluster, "Args") == ["first 0", "first 1", "a, b 2", "c 3", "last 4"]
    assert len(schedd.query("Early")) == 2
    assert [(ad["ProcId"], ad["Args"]) for ad in ads] == [(4, "last 4")]
    assert values(schedd, other, "Args") == ["1 2", "1 2", "3 4", "3 4"]


def test_a_failed_transaction_queues_nothing(pool):
    schedd = htcondor.Schedd()
    with pytest.raises(htcondor.HTCondorInternalError, match="executable"), schedd.transaction() as txn:
        htcondor.Submit(STUCK).queue(txn)
        htcondor.Submit({"arguments": "1"}).queue(txn)
    assert schedd.query() == []
    with pytest.raises(htcondor.HTCondorValueError, match="only inside"):
        htcondor.Submit(STUCK).queue(txn)


@both
def test_query(pool, module):
    schedd = module.Schedd()
    schedd.submit(module.Submit(STUCK | {"+Size": "$(ProcId)", "+Twice": "Size * 2"}), count=3)
    [ad] = schedd.query(ExprTree("Size == 2"), ["Twice", "Absent"])
    assert (sorted(ad), ad.eval("Twice")) == (["ServerTime", "Size", "Twice"], 4)
    assert schedd.query(callback=lambda ad: ad["Size"] or None) == [1, 2]
    assert [len(schedd.query(limit=limit)) for limit in (0, 2, -1)] == [0, 2, 3]
    [summary] = schedd.query("Size > 0", opts=module.QueryOpts.SummaryOnly)
    assert (summary["Jobs"], summary["Idle"], summary["Held"], summary["AllusersJobs"]) == (2, 2, 0, 3)
    with pytest.raises(module.HTCondorException, match="Invalid constraint"):
        schedd.query("Size &&")
    with pytest.raises(module.HTCondorException, match="IncludeClusterAd"):
        schedd.query(opts=module.QueryOpts.IncludeClusterAd)


@both
def test_history_stops_at_since(pool, module):
    schedd = module.Schedd()
    cluster = schedd.submit(module.Submit(STUCK | {"+N": "$(ProcId)"}), count=4).cluster()
    for proc in (2, 0, 3, 1):
        schedd.act(module.JobAction.Remove, [f"{cluster}.{proc}"])

    def history(constraint="true", **options):
        return [ad["N"] for ad in schedd.history(f"ClusterId == {cluster} && {constraint}", ["N"], **options)]

    assert history() == history(match=0) == [1, 3, 0, 2]
    assert history(match=2) == history(since=f"{cluster}.0") == [1, 3]
    assert history("N != 0", since=ExprTree("N == 0")) == [1, 3]
    assert history(since=cluster) == history(since=str(cluster)) == []


@both
def test_act_counts_each_outcome(pool, module):
    schedd, action = module.Schedd(), module.JobAction
    cluster, other = (schedd.submit(module.Submit(STUCK), count=2).cluster() for _ in range(2))
    first, second = f"{cluster}.0", f"{cluster}.1"
    assert totals(schedd.act(action.Hold, first, ("why", 7))) == {"Success": 1}
    assert values(schedd, cluster, "HoldReasonSubCode") == [7, None]
    assert totals(schedd.act(action.Hold, [first, f"{cluster}.9"])) == {"AlreadyDone": 1, "NotFound": 1}
    assert totals(schedd.act(action.Release, [first, second])) == {"Success": 1, "BadStatus": 1}
    assert totals(schedd.act(action.RemoveX, [first])) == {"BadStatus": 1}
    assert totals(schedd.act(action.Remove, [])) == totals(schedd.act(action.Vacate, "true")) == {}
    with pytest.raises(ValueError, match="names no job"):
        schedd.act(action.Remove, "")
    assert totals(schedd.act(action.Remove, cluster)) == {"Success": 2}
    assert {ad["ClusterId"] for ad in schedd.query()} == {other}


def test_act_on_a_running_job(pool):
    schedd, action = htcondor2.Schedd(), htcondor2.JobAction
    cluster = schedd.submit(htcondor2.Submit(executable="/bin/sleep", arguments="600")).cluster()
    until(lambda: values(schedd, cluster, "NumJobStarts") == [1])
    schedd.act(action.Suspend, cluster)
    assert values(schedd, cluster, "JobStatus") == [7]
    schedd.act(action.Continue, cluster)
    schedd.act(action.VacateFast, cluster)
    until(lambda: values(schedd, cluster, "NumJobStarts") == [2])


@both
def test_edit(pool, module):
    schedd = module.Schedd()
    cluster = schedd.submit(module.Submit(STUCK), count=2).cluster()
    assert schedd.edit(cluster, "Size", 3) == 2
    assert schedd.edit([f"{cluster}.1"], "Size", '"big"') == 1
    assert values(schedd, cluster, "Size") == [3, "big"]
    for job_spec, name, value, complaint in [
        ("false", "Size", "1", "no job meets"),
        (cluster, "Size", "a b", "b"),
        (cluster, "Owner", '"me"', "Owner"),
    ]:
        with pytest.raises(module.HTCondorException, match=complaint):
            schedd.edit(job_spec, name, value)


def test_a_spooled_job_stays_until_it_is_retrieved(pool):
    schedd = htcondor2.Schedd()
    result = schedd.submit(htcondor2.Submit(executable="/bin/echo", arguments="hi", output="out"), spool=True)
    schedd.spool(result)
    until(lambda: values(schedd, result.cluster(), "JobStatus") == [4])
    schedd.retrieve(result.cluster())
    assert Path("out").read_text() == "hi\n"


@both
def test_collector(pool, module):
    collector, host = module.Collector(), socket.gethostname()
    [slot] = collector.query(module.AdTypes.Startd, "PartitionableSlot", ["totalcpus", "Machine"])
    assert dict(slot) == {"totalcpus": 4, "Machine": host}
    assert {"Machine", "Scheduler", "Collector"} <= {ad["MyType"] for ad in collector.query()}
    assert collector.locate(module.DaemonTypes.Startd, host)["Name"] == f"slot1@{host}"
    module.Schedd().submit(module.Submit(STUCK), count=2)
    assert collector.directQuery(module.DaemonTypes.Schedd)["TotalIdleJobs"] == 2


def test_another_pool_is_refused(pool):
    with pytest.raises(htcondor.HTCondorLocateError, match=r"cannot reach cm\.invalid"):
        htcondor.Collector("cm.invalid").locate(htcondor.DaemonTypes.Schedd)
    with pytest.raises(htcondor.HTCondorLocateError, match="cannot reach"):
        htcondor2.Schedd(ClassAd({"MyAddress": "<ap.invalid:9618>"}))
    with pytest.raises(htcondor.HTCondorLocateError):
        htcondor.Collector().locate(htcondor.DaemonTypes.Schedd, "ap.invalid")
    assert htcondor2.Collector().locate(htcondor2.DaemonType.Schedd, "ap.invalid") is None


def test_without_a_pool(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOST_HOME", str(tmp_path))
    with pytest.raises(htcondor.HTCondorLocateError, match="roost up"):
        htcondor.Schedd()


def test_param(monkeypatch):
    monkeypatch.setenv("_condor_Colour", "red")
    htcondor2.param["shape"] = "round"
    assert htcondor2.param["SHAPE"] == "round"
    htcondor2.reload_config()
    assert (htcondor2.param["colour"], htcondor2.param.get("shape")) == ("red", None)
    assert htcondor2.version().startswith(f"$CondorVersion: {htcondor2.param['CONDOR_VERSION']} ")


def test_threads_and_forked_children_share_a_schedd(pool):
    schedd = htcondor2.Schedd()

    def work(_=None):
        cluster = schedd.submit(htcondor2.Submit(STUCK)).cluster()
        assert values(schedd, cluster, "JobStatus") == [1]

    work()
    children = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for _ in range(3)]
    with ThreadPoolExecutor(4) as threads:
        done = threads.map(work, range(8))
        for child in children:
            child.start()
        list(done)
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert len(schedd.query()) == 12


def test_the_modules_load_little_and_exit_quietly(pool):
    program = """if True:
        import sys, classad, classad2, htcondor, htcondor2
        print(sorted({"nats", "asyncio", "roost.formats.submit"} & set(sys.modules)))
        ads = htcondor.Schedd().query()
        print(ads, sorted({"pydantic", "duckdb", "roost.formats.submit"} & set(sys.modules)))
    """
    environment = os.environ | {"PYTHONPATH": str(Path(roost.compat.__file__).with_name("modules"))}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n[] []\n", "")


def test_the_modules_say_their_version_and_the_pool_answers_a_ping(pool):
    program = """if True:
        import classad, classad2, htcondor, htcondor2
        from htcondor.dags.exceptions import DAGsException
        where = htcondor.Collector().locate(htcondor.DaemonTypes.Schedd)
        modules = classad, classad2, htcondor, htcondor2
        pings = htcondor.SecMan().ping(where), htcondor2.ping(where, "WRITE")
        print({each.__version__ for each in modules}, htcondor2.classad is classad2)
        print([ad["AuthorizationSucceeded"] for ad in pings], repr(htcondor.param["DAGMAN_MAX_JOBS_IDLE"]))
    """
    environment = os.environ | {"PYTHONPATH": str(Path(roost.compat.__file__).with_name("modules"))}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("{'25.0.1'} True\n[True, True] 1000\n", "")


@both
def test_a_projection_gives_its_spelling_and_groups_jobs(pool, module):
    schedd = module.Schedd()
    cluster = schedd.submit(module.Submit(STUCK), count=3).cluster()
    [group] = schedd.query(f"ClusterId == {cluster}", ["JobStatus"], opts=module.QueryOpts.GroupBy)
    assert (group["JobCount"], group["JobStatus"]) == (3, 1)
    schedd.act(module.JobAction.Remove, cluster)
    assert dict(*schedd.history(f"ClusterId == {cluster}", ["procID"], match=1)).keys() == {"procID"}
    assert dict(module.Collector().query(module.AdTypes.Startd, None, ["cpUS"])[0]) == {"cpUS": 4}


def test_the_daemons_steer_a_dag_an_account_and_a_machine(pool):
    write("stuck.sub", "executable = /bin/true\nhold = true\nqueue")
    flow = pool.client.dag.submit(write("flow.dag", "JOB a stuck.sub")).workflow
    until(lambda: len(pool.client.queue()) == 2)
    assert len(htcondor.Schedd(htcondor.Schedd().location).query()) == 2
    dagman = htcondor2.DAGMan(flow)
    assert dagman.halt("why")[0] and Path("flow.dag.halt").read_text() == "why\n"
    assert dagman.resume()[0] and dagman.throttle(max_nodes=2)[0] and not htcondor2.DAGMan(10**6).halt()[0]

    negotiator, user = htcondor2.Negotiator(), f"{getpass.getuser()}@{os.uname().nodename}"
    negotiator.setFactor(user, 2)
    assert {ad["Name"]: ad["PriorityFactor"] for ad in negotiator.getPriorities()}[user] == 2
    pool.client.set_factor(getpass.getuser(), None)

    startd = htcondor2.Startd(htcondor2.Collector().locate(htcondor2.DaemonType.Startd))
    request = startd.drainJobs(reason="repairs")
    reasons = [machine.drain_reason for machine in pool.client.machines()]
    startd.cancelDrainJobs(request)
    assert "repairs" in reasons[0] and pool.client.machines()[0].drain_reason is None
