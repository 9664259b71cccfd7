"""`queue from table`, and the parameters that jobs get from any queue statement."""

from dataclasses import replace

import pytest

from roost.formats.submit import Description, SubmitError, launch
from roost.protocol import calls, commands, parts

CLEAN = {"model": ["random forest", "a, b; c"], "learning_rate": ["0.1", "2"]}


@pytest.fixture
def table(tmp_path, expand):
    def table(text, queue="from table t.csv", *lines):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return expand(*lines, f"queue {queue}")

    return table


def params(submission):
    [group] = submission.groups
    return group.params


@pytest.mark.parametrize(
    "text",
    [
        'model,learning rate\nrandom forest,0.1\n"a, b; c",2\n',
        '\ufeff"model","learning rate"\r\n"random forest","0.1"\r\n\r\n,\r\n"a, b; c","2"',
        'model;learning_rate\nrandom forest;0.1\n"a, b; c";2\n',
        "model\tlearning-rate\nrandom forest\t0.1\na, b; c\t2\n",
        ' model , learning rate \n random forest\xa0, 0.1\n "a, b; c",2 \n',
        '\nMy sweep,,,\n,,,\n,model,learning rate,\n,random forest,0.1,\n,"a, b; c",2,\n',
        "sep=|\nmodel|learning rate\nrandom forest|0.1\na, b; c|2\n",
        'sep=;\n# by hand, in March; twice; again\nmodel;learning rate\nrandom forest;0.1\n"a, b; c";2\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, text):
    submission = table(text)
    assert (params(submission), submission.warnings) == (CLEAN, [])


# HTCondor 25.7.2's `condor_submit -dry-run` gives these values of $(a), $(b) and $(ItemIndex).
@pytest.mark.parametrize(
    ("queue", "text", "values"),
    [
        ("from TABLE t.csv", "a, b\n x y , 0.1 \n", ["x y|0.1|0"]),
        ("b,A from table t.csv", "a,b\n1,2\n", ["1|2|0"]),
        ("b from table t.csv", "a,b,c\n1,2,3\n", ["1|2|0"]),
        ("a,b from table t.csv", "x y,z\n3,4\n", ["x y|z|0", "3|4|1"]),
        ("from table t.csv", "a,b\n#x,2\ny,$(a)\n", ["#x|2|0", "y|y|1"]),
        ("from table [1:] t.csv", "a,b\nx,2\ny,3\n", ["y|3|1"]),
        ("from [1:] table t.csv", "a,b\nx,2\ny,3\n", ["y|3|1"]),
        ("from table (\na,b\nx y,2\n)", "", ["x y|2|0"]),
        ("from table cat t.csv |", "a,b\nx,2\n", ["x|2|0"]),
        ("from table(sep=|) t.csv", "a|b\nx,1|2\n", ["x,1|2|0"]),
        ("from table(sep= ) t.csv", "a b\nx,1 2\n", ["x,1|2|0"]),
        ("from table(sep=;) t.csv", "a;b\nx;0,5\n", ["x|0,5|0"]),
        ("from table(header=1,skip=1) t.csv", "junk\na,b\nx,2\ny,3\n", ["x|2|0", "y|3|1"]),
        ("from table(header=1, skip=2) t.csv", "junk\na,b\nx,2\ny,3\n", ["y|3|0"]),
        ("a,b from table(header=none) t.csv", "p,q\nx,2\n", ["p|q|0", "x|2|1"]),
        ("a,b from table(csv) t.csv", "a,b\nx y,2\n", ["a|b|0", "x y|2|1"]),
        ("a,b from table(standard) t.csv", "p q\nx 2\n", ["p|q|0", "x|2|1"]),
    ],
)
def test_a_file_written_for_htcondor_means_the_same(table, queue, text, values):
    ads = table(text, queue, '+Seen = "$(a)|$(b)|$(ItemIndex)"').ads()
    assert [ad["Seen"] for ad in ads] == values


@pytest.mark.parametrize(
    ("queue", "text", "message"),
    [
        ("from table t.csv", "\n,,\n", "t.csv: the table is empty"),
        ("from table t.csv", "a,b\n\n", "t.csv:1: the table has a header and no rows"),
        ("from table t.csv", 'a,b\n"x\ny",1\n\n2\n', r"t.csv:5: the row '2' has 1 cell.*Write each cell"),
        ("from table t.csv", "a,b\n1,2\nx,y,z\n", r"t.csv:3: .* has 3 cell.*in double quotes"),
        ("from table t.csv", "a,b,A\n1,2,3\n", "t.csv:1: two columns are named A"),
        ("from table t.csv", 'a,b\n1,2\n"x,2\n3,4\n', "t.csv:3: cannot read the row"),
        ("from table t.csv", "x,1\ny,2\n", r"t.csv:1: .* Add a header.*header=0"),
        ("from table t.csv", "Sweep,March\n\na,b,c\n1,2,3\n", r"t.csv:3: .* is the header.*header=2"),
        ("from table t.csv", "a;b\n1;x\n0,5;y\n", r"t.csv:3: '0,5' may have a decimal comma.*decimal=comma"),
        ("from table t.csv", "a\n1\n0,5\n", r"t.csv:3: .* If it is one number.*decimal=comma"),
        ("a,b from table t.csv", "x,y\nz,w\n", r"t.csv:1: .* no column a.*header=none"),
        ("from table t.csv", "aa,b\n1,2\n", r"job.sub:2: \$\(a\) names no .* of t.csv.*'aa, b'"),
        ("from table(heading=1) t.csv", "a\n1\n", "job.sub:3: 'heading=1' is not an option"),
        ("from table (\na,b\n1\n)", "", "job.sub:3: the row '1' has 1 cell"),
        ("a,b from t.csv", "svm,1\n\nrandom forest,0.1\n", r"t.csv:3: .*'random forest'.*from table t.csv"),
        ("a,b from t.csv", '"x,y",0.1\n', r"t.csv:1: .*tear 'x,y' apart"),
    ],
)
def test_a_fault_gives_its_file_line_and_fix(table, queue, text, message):
    with pytest.raises(SubmitError, match=f"^{message}"):
        table(text, queue, "arguments = $(a) $(other:)")


def test_a_cell_in_single_quotes_is_one_word_whatever_it_holds(table):
    text = "a,more\nit's Ann's,\n5' end,\n\"say \"\"hi\"\"\",\nit''s,-x 'y z'\n"
    lines = "arguments = \"'$(a)' $(more)\"", "environment = \"A='$(a)!'\""
    ads = list(table(text, "from table t.csv", *lines).ads())
    words = [["it's Ann's"], ["5' end"], ['say "hi"'], ["it's", "-x", "y z"]]
    assert [launch.argv(ad) for ad in ads] == words
    assert [launch.environment(ad) for ad in ads] == [{"A": f"{first}!"} for first, *_ in words]


def test_a_plain_from_keeps_its_splitting_where_no_cell_is_torn(table):
    submission = table("x , --size 9\ny 2\nz,3,4\n", "a,b from t.csv")
    assert params(submission) == {"a": ["x", "y", "z"], "b": ["--size 9", "2", "3,4"]}


def test_a_file_may_still_be_called_table(tmp_path, expand):
    (tmp_path / "table").write_text("x\n")
    assert params(expand("queue a from table")) == {"a": ["x"]}


def test_what_may_not_be_meant_is_left_as_it_is_and_named(table):
    text = ',a,b\n,,mm\n0,"0,5",1\n1,2,2\n'
    assert [warning.split(": ")[0] for warning in table(text).warnings] == ["t.csv:2", "t.csv:1", "t.csv:3"]
    assert params(table(text))["a"] == ["", "0,5", "2"]
    assert params(table(text, "from table(decimal=comma) [1:] t.csv"))["a"] == ["0.5", "2"]
    assert "looks like totals" in table("a,b\nx,1\nTotal,1\n").warnings[0]


@pytest.mark.parametrize(
    ("options", "text", "values"),
    [
        ("", "a\nx\ny;z\n", ["x", "y;z"]),
        ("", "a\nx\ty\nz\n", ["x\ty", "z"]),
        ("", "sep=;\na\nx,y\n", ["x,y"]),
        ("(header=0)", "a\nw;x\ny;z\n", ["w;x", "y;z"]),
        ("(decimal=comma)", "a\n0,5\n2\n", ["0.5", "2"]),
    ],
)
def test_a_table_of_one_column_loses_no_row_as_a_title(table, options, text, values):
    assert params(table(text, f"from table{options} t.csv")) == {"a": values}


@pytest.mark.parametrize(
    ("options", "cell", "is_named"),
    [
        ("", "1,234.5", True),
        ("", "2\xa0000", True),
        ("", "1.234", False),
        ("", "192.168.100.200", False),
        ("(decimal=comma)", "1.234,5", True),
        ("(decimal=comma)", "2.000", True),
        ("(decimal=point)", "100,200,300", False),
    ],
)
def test_separators_of_thousands_are_named(table, options, cell, is_named):
    submission = table(f"a;b\nx;{cell}\n", f"from table{options} t.csv")
    assert params(submission)["b"] == [cell]
    assert ["thousands" in warning for warning in submission.warnings] == [True] * is_named


def test_each_job_has_the_parameters_of_its_own_queue_statement(expand):
    long = "x" * 5000
    submission = expand(
        "arguments = $(a:)", "queue 2 a in $(DOLLAR)(Process) y", f"queue b in {long}", "queue"
    )
    assert params(submission) == {
        "a": ["0", "1", "y", "y", None, None],
        "b": [None] * 4 + ["x" * 4096 + "...", None],
    }


def test_parameters_stay_with_their_jobs_in_parts_that_each_fit(context):
    items = [{"n": number, "text": 'é"' * (2000 if number % 500 == 499 else 10)} for number in range(20_000)]
    description = Description.from_mapping({"executable": "/bin/true", "arguments": "$(n)"}, items=items)
    *described, _ = parts.requests(1, description.expand(context))
    assert len(described) > 3
    assert all(len(calls.encode(part)) < commands.MAX_PART_BYTES + 1024 for part in described)
    assert all(part.params["n"] == part.columns["Args"] for part in described)
    assert sum(part.count for part in described) == len(items)


def test_added_jobs_go_on_counting(context):
    text = "executable = /bin/true\narguments = $(JobId) $(Row)\nqueue x in a b"
    ads = Description.from_text(text).expand(replace(context, first_proc=7)).ads()
    assert [(ad["ProcId"], ad["Args"]) for ad in ads] == [(7, "42.7 0"), (8, "42.8 1")]
