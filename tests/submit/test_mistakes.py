import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.formats.submit import Context, Description, SubmitError
from roost.formats.submit.commands import COMMANDS

DOUBLING = "\n".join(["m0 = xxxxxxxx", *(f"m{n + 1} = $(m{n})$(m{n})" for n in range(60))])


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("qeue", 2, "Did you mean queue?"),
        ("queue = 3", 2, "takes no '='"),
        ("JOB a a.sub", 2, "DAG file"),
        ("if true", 2, "Add endif"),
        ("else", 2, "no if"),
        ("if 1\nelse\nelif 1\nendif", 4, "after else"),
        ("if 1 > 0\nendif", 2, "not a condition"),
        ("x @=end\n1", 2, "@end"),
        ("queue in (\na", 2, "never ends"),
        ("x = 1\nerror : x is $(x)", 3, "x is 1"),
        ("include : absent.inc", 2, "absent.inc': No such file"),
        ("queue -1", 2, "negative"),
        ("queue 5 # jobs", 2, "A comment needs a line of its own"),
        ("queue x from absent.txt", 2, "No such file"),
        ("queue x from false |", 2, "failed with status 1"),
        ("queue x from absent |", 2, "cannot run 'absent'"),
        ("queue in [::-1] a b", 2, "step of 1 or more"),
        ("queue a, A from (1 2)", 2, "repeat a name"),
        ("arguments = $(a)\na = $(b)\nb = $(a)", 4, "a -> b -> a"),
        ("arguments = $(x)\nx = $INT(word)", 3, "'word' is not a number"),
        ("arguments = $INT(1,%s)", 2, "not a format"),
        ("arguments = $CHOICE(Process,a,b)\nqueue 3", 2, "no item 2"),
        ("arguments = $RANDOM_INTEGER(5,1)", 2, "minimum"),
        ('arguments = a "b c"', 2, "bare double quote"),
        ('arguments = "a \'b"', 2, "never closed"),
        ('environment = "A=b c"', 2, "'c' in the environment"),
        ("+Name = two words", 2, "Put text in double quotes"),
        ("+Name = \u201ca\u201d", 2, "curly quotes"),
        ('requirements = OpSys = "LINUX"', 2, "write =="),
        ("requirements = Requirements && true", 2, "$(requirements)"),
        ("+procid = 3", 2, "only the pool sets ProcId"),
        ('+RequestMemory = "2GB"', 2, "not a number"),
        ('+KillSig = "NOPE"', 2, "not a signal"),
        ("+Iwd = 3", 2, "text in double quotes"),
        ("request_memory = 1,5GB", 2, "512MB or 1.5GB"),
        ("request_cpus = -1", 2, "0 or more"),
        ("hold = maybe", 2, "neither true nor false"),
        ("kill_sig = SIGNOPE", 2, "not a signal"),
        ("cron_minute = 75", 2, "0 to 59"),
        ("max_idle = 0", 2, "never queue"),
        ("universe = vm", 2, "does not run the universe 'vm'"),
        ("universe = local\ndocker_image = debian", 2, "cannot run in a container"),
        ("universe = java", 2, "class"),
        ("transfer_output_remaps = a", 2, "name = newname"),
        ("should_transfer_files = NO\ntransfer_input_files = a", 3, "should_transfer_files is NO"),
        ("should_transfer_files = NO\nwhen_to_transfer_output = ON_EXIT", 3, "contradicts"),
        ("executable = sh", 2, "PATH is not searched"),
        ("executable = .", 2, "not a file"),
        ("executable = $(unset)", 2, "executable is empty"),
        ("initialdir = $(x)\nqueue x in . absent", 2, "absent': No such file"),
        ("log = /dev/null/job.log", 2, "the folder for log"),
        ("log = .", 2, "is a folder"),
        ("error = absent/$(Process)\nqueue 2", 2, "the folder for error"),
        ("queue 2000000\nqueue", 3, "2,000,000 jobs"),
        ("queue 1000001 in a b", 2, "2,000,000 jobs"),
        (f"{DOUBLING}\narguments = $(m60)", 23, "8,388,608 characters"),
        (f"{DOUBLING}\narguments = $(m15) $(Process)\nqueue 9000", 63, "characters in all"),
        ("x = 12345678\n" + "x = $(x)$(x)\n" * 60, 22, "8,388,608 characters"),
        ("arguments = " + "$(a:" * 500 + ")" * 500, 2, "more than 64 deep"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_names_its_line_and_cause(expand, text, line, words):
    with pytest.raises(SubmitError) as caught:
        expand(text, "queue")
    assert str(caught.value).startswith(f"job.sub:{line}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"executable = /bin/true", "no queue statement"),
        (b"queue", "no executable is set"),
        (b"exectuable = /bin/true\nqueue", ":1: no executable is set. Did you mean executable"),
        (b"x = 1\ny = caf\xe9\nqueue", "line 2 of .* is not UTF-8"),
        ("queue".encode("utf-16"), "not UTF-8"),
        (b"x = \0", "NUL"),
        (b"include : job.sub", "include itself"),
        (b"\x1b[2J", r"'\\x1b\[2J'"),
    ],
)
def test_faulty_files(context, tmp_path, content, words):
    (tmp_path / "job.sub").write_bytes(content)
    with pytest.raises(SubmitError, match=words):
        Description.from_file(tmp_path / "job.sub").expand(context)


def test_bytes_that_are_not_text_are_inherited_but_never_reach_an_attribute(context):
    context = dataclasses.replace(context, environ={"BAD": "\udce9", "GOOD": "é"})
    submission = Description.from_mapping({"executable": "/bin/true", "getenv": True}).expand(context)
    assert submission.groups[0].inherited == {"GOOD": "é", "BAD": "\udce9"}
    for value in ("$ENV(BAD)", b"\xe9"):
        with pytest.raises(SubmitError, match="not UTF-8"):
            Description.from_mapping({"executable": "/bin/true", "arguments": value}).expand(context)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "arguements = 1",
            "job.sub:2: arguements is neither a command nor a macro that is used. Did you mean arguments?",
        ),
        ("should_transfer_file = YES", "Did you mean should_transfer_files?"),
        ("when_to_transfer_files = ON_EXIT", "Did you mean when_to_transfer_output?"),
        ("num_retries = 3", "Did you mean max_retries?"),
        ("request_cpu = 3", "Did you mean request_cpus?"),
        ("request_memroy = 3", "Did you mean request_memory?"),
        ("queue arguements in a", "Did you mean arguments?"),
        ("output = o.$(Proces)", "Did you mean $(Process)?"),
        (
            "periodic_release = time() - EnteredCurrentState > 60",
            "names EnteredCurrentState, which nothing defines. Did you mean EnteredCurrentStatus?",
        ),
        ("periodic_release = NumJobReconnects < 3", "which HTCondor sets and Roost does not"),
        ("periodic_hold = ProportionalSetSizeKb > 1", "Use ResidentSetSize"),
        ("arguments = $(Process)\nqueue 2\nexecutable = /bin/false", "job.sub:4: a new executable starts no"),
        ("request_memory = lots", "names lots"),
        ("manifest = true\nqueue 2", "manifest is an HTCondor command that Roost does not honour"),
        ("machine_count = 2", "Add universe = parallel"),
        ("gpus_minimum_memory = 8GB", "Add request_gpus = 1"),
        ("transfer_input_files = a, b", "without its input is held"),
        ("hold = true\noutput = absent/out", "the folder for output"),
        ("queue matching *.absent", "matches nothing"),
        ('queue a, b from ("x y", z)', "group nothing"),
        ("warning : mind $(Cluster)", "job.sub:2: mind 42"),
    ],
)
def test_a_doubtful_line_gets_one_warning(expand, text, words):
    (warning,) = expand(text, "queue").warnings
    assert words in warning


def test_a_log_that_cannot_be_written_is_refused(job, tmp_path, monkeypatch):
    # Root may write anywhere, so the file system's answer is stood in for.
    monkeypatch.setattr("os.access", lambda path, mode: path == "/dev/null")
    (tmp_path / "old.log").touch()
    for name in ("new.log", "old.log"):
        with pytest.raises(SubmitError, match=r"job.sub:2: .* is read-only"):
            job(f"log = {name}")
    job("log = /dev/null")


def test_a_command_after_the_last_queue_statement_gets_a_warning(expand):
    assert expand("queue", "output = o").warnings == [
        "job.sub:3: output comes after the last queue statement, so no job gets it"
    ]


@pytest.mark.parametrize(
    ("row", "words"), [("# trees", "is an item"), ("Tree,Height", "looks like a header")]
)
def test_a_row_that_is_hardly_an_item_gets_a_warning(expand, tmp_path, row, words):
    (tmp_path / "trees.csv").write_text(f"{row}\nash,1\n")
    submission = expand("arguments = $(tree) $(height)", "queue tree, height from trees.csv")
    assert submission.count == 2
    assert words in submission.warnings[0]


def test_a_script_with_crlf_gets_a_warning(expand, tmp_path):
    (tmp_path / "job.sh").write_bytes(b"#!/bin/sh\r\n")
    assert "dos2unix" in expand("executable = job.sh", "queue").warnings[0]


def test_sound_lines_get_no_warning(expand):
    lines = [
        "n = 2",
        "gpus = 1",
        "if false",
        "request_gpus = $(gpus)",
        "endif",
        "machine_count = 1",
        "+Limit = 5",
    ]
    lines += ["periodic_remove = NumJobStarts > limit && CurrentTime > QDate", "arguments = $(optional:)"]
    lines += ["should_transfer_files = YES", "output = made/later.$(Process)", "queue $(n)"]
    assert expand(*lines, before=["JOB = node"]).warnings == []


NAMES = [
    *COMMANDS,
    "x",
    "+A",
    "+Cmd",
    "+Arguments",
    "+Requirements",
    "+RequestCpus",
    "+JobUniverse",
    "+AcctGroup",
]
PIECES = [
    *"$()\"',:=; 019-.*/[]{}x",
    *(
        "$(x)",
        "$(Process)",
        "$INT(",
        "$REAL(",
        "$SUBSTR(x,",
        "$CHOICE(",
        "$RANDOM_INTEGER(",
        "$Fqd(",
        "$EVAL(",
    ),
    *("%d", "1e999", "9" * 30, "true", "undefined", "GB", "{1}", "[a=1]"),
]
VALUES = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=3))
def test_any_values_give_jobs_or_a_located_error(mapping):
    description = Description.from_mapping({"executable": "/bin/true", **mapping}, count=2)
    try:
        ads = list(description.expand(Context(1, "/", {}, 0, "host")).ads())
    except SubmitError as fault:
        assert str(fault).startswith("<description>: ")
    else:
        assert [ad["ProcId"] for ad in ads] == [0, 1]
