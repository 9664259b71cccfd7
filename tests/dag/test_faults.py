import pytest


def test_all_faults_come_at_once_in_the_order_of_the_file(faults, write):
    write("bad.sub", "executable = /bin/true\nrequest_memory = 2 +\nqueue\n")
    found = faults(
        "JOB first step.sub\nJOB b step.sub\nJOB b step.sub\nPARENT frist CHILD b\nPARENT first CHILD b\n"
        "PARENT b CHILD first\nINCLUDE flow.dag\nJOB c bad.sub\nJOB d bad.sub\nPARENT c CHILD c\n",
        check=True,
    )
    assert found[:4] == [
        "flow.dag:3: JOB: duplicate node name 'b', first defined at flow.dag:2",
        "flow.dag:4: PARENT: unknown node 'frist'. Did you mean first?",
        "flow.dag:6: these nodes form a cycle: first -> b -> first",
        "flow.dag:7: flow.dag includes itself: flow.dag -> flow.dag",
    ]
    assert found[4].startswith("flow.dag:8: node c: bad.sub:2: ")
    assert found[5:] == ["flow.dag:10: these nodes form a cycle: c -> c"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("JOB b", "the submit file is missing"),
        ("JOB b step.sub # note", "A comment needs a line of its own"),
        ("JOB child step.sub", "is a keyword"),
        ("JOB b\x1b step.sub", "'b\\x1b' has a space or an invisible character"),
        ("JOB b {", "never ends"),
        ("JBO b step.sub", "Did you mean JOB?"),
        ("executable = x", "looks like a submit file"),
        ("SUBDAG b x.dag", "SUBDAG EXTERNAL"),
        ("SPLICE s absent.dag", "cannot read"),
        ("SPLICE s flow.dag", "includes itself"),
        ("PARENT a", "write PARENT"),
        ("PARENT a CHILD f", "FINAL node"),
        ("FINAL g step.sub", "already a FINAL node"),
        ("RETRY f 1", "FINAL node"),
        ("RETRY a many", "not a whole number"),
        ("RETRY a -1", "negative"),
        ("ABORT-DAG-ON a 1 RETURN 256", "0 to 255"),
        ("PRE_SKIP a 0", "1 to 255"),
        ("SCRIPT a x.sh", "PRE, POST or HOLD"),
        ("VARS a", "not of the form"),
        ('VARS a x="open', "not of the form"),
        ("VARS a x=\u201ccurly\u201d", "straight double quotes"),
        ('VARS a queue_size="1"', "cannot begin with queue"),
        ("STOP-AT 101%", "up to 100%"),
        ("STOP-AT 0.75", "75%"),
        ("STOP-AT 2", "there are only 1"),
        ("CONFIG absent", "cannot read"),
        ("ENV SET A", "NAME=value"),
        ("SET_JOB_ATTR A = (", "SET-JOB-ATTR"),
        ("REJECT", "must not run"),
    ],
)
def test_a_bad_line_is_one_fault(faults, line, cause):
    (fault,) = faults(f"JOB a step.sub\nFINAL f step.sub\n{line}\n")
    assert fault.startswith("flow.dag:3: ")
    assert cause in fault


def test_what_could_still_be_mended_is_a_warning(dag, faults, write):
    write("late.sub", "executable = made-later\nqueue\n")
    write("items.sub", "executable = /bin/true\nqueue x from later.txt\n")
    found = dag(
        "JOB a absent.sub\nJOB b late.sub\nPARENT a CHILD b\nJOB c items.sub\nSCRIPT PRE c /bin/true\n"
        "JOB d unused.sub NOOP\n",
        check=True,
    )
    assert [warning.split(": ")[0] for warning in found.warnings] == [
        "flow.dag:1",
        "flow.dag:2",
        "flow.dag:4",
    ]
    assert "made-later" in faults("JOB b late.sub\n", check=True)[0]


def test_a_fault_in_an_inline_description_names_its_line(faults):
    (fault,) = faults("JOB a {\nexecutable = /bin/true\nrequirements = (\n}\n", check=True)
    assert "flow.dag:3: " in fault


def test_checking_runs_no_command(dag, write, tmp_path):
    write("run.sub", "executable = /bin/true\nqueue x from /bin/touch ran |\n")
    assert dag("JOB a run.sub\n", check=True).warnings == []
    assert not (tmp_path / "ran").exists()


def test_a_subdag_that_exists_is_checked_too(dag, faults, write):
    write("in/inner.dag", "JOB x ../step.sub\nPARENT x CHILD y\n")
    assert (
        "inner.dag:2: PARENT: unknown node 'y'"
        in faults("SUBDAG EXTERNAL s inner.dag DIR in\n", check=True)[0]
    )
    rewritten = dag("JOB a step.sub\nSUBDAG EXTERNAL s inner.dag DIR in\nPARENT a CHILD s\n", check=True)
    assert "unknown node 'y'" in rewritten.warnings[0]
    assert "runs itself" in faults("SUBDAG EXTERNAL s flow.dag\n", check=True)[0]


@pytest.mark.parametrize("line", ["SPLICE {name} {level}.dag\n", "INCLUDE {level}.dag\n"])
def test_files_that_double_each_other_are_refused_before_they_are_flattened(faults, write, line):
    write("0.dag", "JOB a step.sub\n")
    for level in range(40):
        write(f"{level + 1}.dag", "".join(line.format(name=name, level=level) for name in "ab"))
    assert "limit of 1,000,000 nodes" in faults("INCLUDE 40.dag\n")[-1]


def test_nesting_and_faults_are_bounded(faults, write):
    for level in range(60):
        write(f"{level}.dag", f"INCLUDE {level + 1}.dag\n")
    assert "more than 50 deep" in faults("INCLUDE 0.dag\n")[-1]
    assert faults("nonsense\n" * 2000)[-1] == "stopped looking after 1,000 faults"
