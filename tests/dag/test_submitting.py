from dataclasses import replace

import pytest

from roost.formats.dag import DagError, NodeFacts, Options, Script, node_description, prepare, script_argv
from roost.formats.submit import Context, Description, argv, environment


def job(description, folder):
    submission = description.expand(Context(9, str(folder), {}, 0o022, "host"))
    assert submission.warnings == []
    (ad,) = submission.ads()
    return ad


def test_options_are_abbreviated_in_any_case():
    options = Options.from_arguments(
        ["-F", "-MAXJ", "3", "--no_s", "-a", "x=1", "-batch-n", "b", "-valg", "d"]
    )
    warning = "-Valgrind is an HTCondor option that Roost does not honour"
    assert options == Options(
        ["d"], max_jobs=3, force=True, no_submit=True, append=["x=1"], batch_name="b", warnings=[warning]
    )


def test_the_arguments_that_htcondor_gives_its_manager():
    text = "-p 0 -f -l . -Lockfile a.lock -Dag a -Dag b -MaxIdle 9 -CsdVersion v -dagman /x -AutoRescue 1"
    assert Options.from_arguments(text.split()) == Options(["a", "b"], max_idle=9, autorescue=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-max 1 d", "could be"),
        ("-maxjbos 1 d", "Did you mean -MaxJobs"),
        ("d -maxjobs", "needs a value"),
        ("-maxjobs x d", "not a whole number"),
        ("-f", "no DAG file"),
    ],
)
def test_bad_options(text, cause):
    with pytest.raises(DagError, match=cause):
        Options.from_arguments(text.split())


def test_the_keys_of_both_bindings():
    old = {"maxidle": 5, "force": 1, "batch-name": "b", "DontAlwaysRunPost": True, "usedagdir": False}
    new = {"MaxIdle": "5", "Force": True, "BatchName": "b", "PostRun": False, "Recurse": False}
    expected = Options(["d"], max_idle=5, force=True, batch_name="b", always_run_post=False)
    assert Options.from_mapping("d", old) == Options.from_mapping("d", new) == expected


def test_the_manager_job_carries_its_options_and_the_dags_own_lines(write, tmp_path):
    name = "my $(odd) 'flow'.dag"
    write(name, 'JOB a step.sub\nENV SET A=1;B=two words\nENV GET X\nSET_JOB_ATTR Tag = "t"\n')
    options = Options(
        [name],
        max_jobs=0,
        stop_at="50%",
        autorescue=False,
        always_run_post=False,
        insert_env=["|C=;"],
        priority=-1,
    )
    prepared = prepare(options, str(tmp_path), {})
    ad = job(Description.from_file(tmp_path / prepared.submit_file), tmp_path)
    assert Options.from_arguments(argv(ad)) == options
    assert environment(ad) == {"A": "1", "B": "two words", "C": ";"}
    assert [ad.evaluate(name) for name in ("JobUniverse", "Tag", "JobBatchName")] == [7, "t", f"{name}+9"]
    assert ",X\n" in prepared.text


def test_an_earlier_run_is_not_overwritten_by_accident(write, tmp_path):
    def submit(*arguments):
        return prepare(Options.from_arguments([*arguments, "flow.dag"]), str(tmp_path), {})

    write("flow.dag", "JOB a step.sub\n")
    submit("-maxjobs", "4")
    with pytest.raises(DagError, match="already exists"):
        submit()
    assert "-MaxJobs 4" in submit("-update_submit").text
    for number in "12":
        write(f"flow.dag.rescue00{number}", "DONE a\n")
    assert submit().rescue_number == 2
    assert submit("-dorescuefrom", "1").rescue_number == 1
    write("flow.dag", "JOB a\n")
    with pytest.raises(DagError):
        submit("-force")
    assert (tmp_path / "flow.dag.rescue001").exists()
    write("flow.dag", "JOB a step.sub\n")
    assert submit("-force").rescue_number == 0
    assert sorted(path.name[-7:] for path in tmp_path.glob("*rescue*")) == ["001.old", "002.old"]


def test_a_nodes_job(dag, tmp_path):
    found = dag(
        'JOB a step.sub\nPRIORITY a 4\nVARS a words="$(JOB) $(RETRY) $(DAG_PARENT_NAMES)" +N="1 + 1"\n'
    )
    facts = NodeFacts(manager_id=7, retry=2, settings=found.settings, parents=["p", "q"], batch_name="flow+7")
    ad = job(node_description(found.nodes[0], facts), tmp_path)
    expected = {
        "Args": "a 2 p,q",
        "N": 2,
        "JobPrio": 4,
        "DAGManJobId": 7,
        "DAGNodeName": "a",
        "DAGParentNodeNames": "p,q",
        "DAGManNodeRetry": 2,
        "DAGManNodesLog": f"{tmp_path}/flow.dag.nodes.log",
        "SubmitEventNotes": "DAG Node: a",
        "JobBatchName": "flow+7",
    }
    assert {name: ad.evaluate(name) for name in expected} == expected


@pytest.mark.parametrize("name", ["$(HOME)", 'a"b', "a\\b", "a\\", 'a\\"b', "$ENV(X)", "\u00e9"])
def test_a_nodes_name_stays_text(dag, tmp_path, name):
    node = replace(dag("JOB a step.sub\n").nodes[0], name=name)
    ad = job(node_description(node, NodeFacts(parents=[name])), tmp_path)
    assert ad.evaluate("DAGNodeName") == ad.evaluate("DAGParentNodeNames") == name


@pytest.mark.parametrize(("placement", "value"), [("", "file"), ("PREPEND", "file"), ("APPEND", "dag")])
def test_only_appended_vars_win_over_the_file(dag, write, tmp_path, placement, value):
    write("own.sub", "executable = /bin/echo\narguments = file\nqueue\n")
    (node,) = dag(f'JOB a own.sub\nVARS a {placement} arguments="dag"\n').nodes
    assert argv(job(node_description(node, NodeFacts()), tmp_path)) == [value]


@pytest.mark.parametrize("ending", ["", "queue\n"])
def test_an_inline_description_needs_no_queue(dag, tmp_path, ending):
    (node,) = dag(f"JOB a {{\nexecutable = /bin/echo\narguments = queue\n{ending}}}\n").nodes
    assert argv(job(node_description(node, NodeFacts()), tmp_path)) == ["queue"]


def test_a_subdag_is_forced_only_the_first_time(dag, write, tmp_path):
    write("in/inner.dag", "JOB x ../step.sub\n")
    rescue = write("in/inner.dag.rescue001", "DONE x\n")
    (node,) = dag("SUBDAG EXTERNAL s inner.dag DIR in\nPRIORITY s 5\n").nodes
    facts = NodeFacts(manager_id=7, options=Options(["flow.dag"], force=True, max_jobs=1))
    ad = job(node_description(node, replace(facts, retry=1)), node.directory)
    assert Options.from_arguments(argv(ad)) == Options(["inner.dag"], priority=5)
    assert (ad.evaluate("DAGNodeName"), ad.evaluate("DAGManJobId"), rescue.exists()) == ("s", 7, True)
    node_description(node, facts)
    assert not rescue.exists()


def test_script_macros_are_whole_words_in_any_case():
    facts = NodeFacts(name="n", max_retries=3, cluster=12, exit_codes=[6, None, 0, 6], returned=6)
    words = {
        "post.sh": "./post.sh",
        "$job": "n",
        "x=$RETURN": "x=$RETURN",
        "$RETURN": "6",
        "$JOBID": "12.3",
        "$MAX_RETRIES": "3",
        "$SUCCESS": "False",
        "$EXIT_CODES": "0,6",
        "$EXIT_CODE_COUNTS": "0:1,6:2",
        "$EXIT_CODE_LIST": "6,,0,6",
        "$JOB_ABORT_COUNT": "1",
        "$PRE_SCRIPT_RETURN": "-1",
    }
    assert script_argv(Script(list(words)), facts) == list(words.values())
    assert script_argv(Script(["/x", "$JOBID"]), NodeFacts()) == ["/x", "-1.-1"]


def test_a_subdag_inherits_the_config_file_through_the_environment(dag, write, tmp_path):
    write("c", "DAGMAN_MAX_JOBS_SUBMITTED = 7\n")
    write("outer.dag", "CONFIG c\nSUBDAG EXTERNAL s flow.dag\n")
    manager = job(Description.from_text(prepare(Options(["outer.dag"]), str(tmp_path), {}).text), tmp_path)
    assert dag("JOB a step.sub\n", environ=environment(manager)).settings.max_jobs == 7


def test_vars_and_priority_win_over_an_inline_description(dag, tmp_path):
    inline = "JOB a {\nexecutable = /bin/echo\narguments = own\npriority = 3\n}\n"
    ad = job(
        node_description(dag(inline + 'VARS a arguments="dag"\nPRIORITY a 8\n').nodes[0], NodeFacts()),
        tmp_path,
    )
    assert (argv(ad), ad.evaluate("JobPrio")) == (["dag"], 8)
