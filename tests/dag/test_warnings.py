"""What checking a DAG says of its nodes' submit descriptions."""

import pytest

TYPO = "executable = /bin/true\nrequest_memroy = 1024\nqueue\n"


def test_each_warning_comes_once_from_files_inline_descriptions_splices_and_subdags(dag, write):
    write("shared.sub", TYPO)
    write("spliced.dag", "JOB x shared.sub\nJOB y {\nexecutable = /bin/true\nretries = 2\n}\n")
    write("in/inner.dag", "JOB z own.sub\n")
    write("in/own.sub", "executable = /bin/true\nemail_attributes = Cmd\nqueue\n")
    warnings = dag(
        'JOB a shared.sub\nJOB b shared.sub\nVARS b unused="1"\nSPLICE s spliced.dag\nSPLICE t spliced.dag\n'
        "SUBDAG EXTERNAL u inner.dag DIR in\n",
        check=True,
    ).warnings
    assert [warning.split(": ")[0] for warning in warnings] == [
        "shared.sub:2",
        "spliced.dag:4",
        "in/own.sub:2",
    ]
    assert warnings[0].endswith("Did you mean request_memory? (node a)")
    assert "does not honour" in warnings[2]


def test_a_node_that_lacks_a_variable_or_misspells_a_command_is_named(dag, write):
    write("step.sub", "executable = /bin/echo\narguments = $(words)\nqueue\n")
    (warning,) = dag('JOB a step.sub\nVARS a words="1"\nJOB b step.sub\n', check=True).warnings
    assert warning.startswith("step.sub:2: $(words) is not defined") and warning.endswith("(node b)")
    (warning,) = dag('JOB a step.sub\nVARS a words="1" max_retires="2"\n', check=True).warnings
    assert warning.startswith("VARS: max_retires")


@pytest.mark.parametrize(
    ("lines", "edge", "cause"),
    [
        ("output = out\nqueue", "PARENT a CHILD b", "several nodes write"),
        ("output = $(JOB).out\nqueue 4", "", "jobs 0 and 1 both write"),
        ("transfer_output_files = m.bin\nqueue", "", "several nodes write"),
        ("transfer_output_files = m.bin\nqueue", "PARENT a CHILD b", None),
        ("output = $(JOB).out\nerror = $(Cluster).err\nlog = all.log\nqueue", "", None),
        ("arguments = $(DAG_PARENT_NAMES) $(RETRY) $(batch_name)\nqueue", "", None),
    ],
)
def test_nodes_that_overwrite_each_other(dag, write, lines, edge, cause):
    write("same.sub", f"executable = /bin/true\n{lines}\n")
    warnings = dag(f"JOB a same.sub\nJOB b same.sub\n{edge}\n", check=True).warnings
    assert [cause in warning for warning in warnings] == ([True] if cause else [])


def test_an_input_that_a_parent_will_make_is_not_missing(dag, write):
    write("first.sub", "executable = /bin/true\nqueue\n")
    write("second.sub", "executable = /bin/true\ntransfer_input_files = made.csv\nqueue\n")
    write("inner.dag", "JOB x second.sub\n")
    text = "JOB a first.sub\nJOB b second.sub\nSUBDAG EXTERNAL c inner.dag\n"
    assert dag(text + "PARENT a CHILD b c\n", check=True).warnings == []
    (warning,) = dag(text, check=True).warnings
    assert "made.csv" in warning


@pytest.mark.parametrize(
    "before",
    ["SCRIPT PRE b /bin/true", "JOB a step.sub NOOP\nPARENT a CHILD b", "SCRIPT POST b /bin/true\nRETRY b 1"],
)
@pytest.mark.parametrize("stale", ["to be written\n", "executable = /bin/true\nrequest_cpus = @N@\nqueue\n"])
def test_a_fault_in_a_file_that_may_be_rewritten_is_a_warning(dag, faults, write, before, stale):
    write("stale.sub", stale)
    (warning,) = dag(f"JOB b stale.sub\n{before}\n", check=True).warnings
    assert "node b could not start now: stale.sub:" in warning
    assert "stale.sub:" in faults("JOB b stale.sub\nJOB a step.sub DONE\nPARENT a CHILD b\n", check=True)[0]


def test_nothing_can_rewrite_an_inline_description(faults):
    text = "JOB a {\nexecutable = /bin/true\nrequirements = (\n}\nSCRIPT PRE a /bin/true\n"
    assert "flow.dag:3: " in faults(text, check=True)[0]
