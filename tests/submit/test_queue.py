import json

import pytest

from roost.formats.submit import Description, SubmitError, argv


@pytest.mark.parametrize(
    ("statement", "count"),
    [("queue", 1), ("QUEUE 4", 4), ("queue $(n) * 2 - 1", 5), ("queue 2 in (a, b, c)", 6), ("queue 0", 0)],
)
def test_counts(expand, statement, count):
    assert expand("n = 3", statement).count == count


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["queue 2 in (a, b)"], ["a 0 0", "a 0 1", "b 1 0", "b 1 1"]),
        (["queue in a b,c"], ["a 0 0", "b 1 0", "c 2 0"]),
        (["queue in (a", " # b", "", "c)", ")"], ["a 0 0", "c) 1 0"]),
        (["queue in [1::2] a b c d"], ["b 1 0", "d 3 0"]),
        (["queue from [-1:] (", "a b", "c d", ")"], ["c d 1 0"]),
        (["queue from (a, b)"], ["a, b 0 0"]),
        (["queue from seq 7 8 |"], ["7 0 0", "8 1 0"]),
        (
            ["z = Q", "queue from (", "$(z)$(Process)", "x", "$(z)$(Process)", ")"],
            ["Q0 0 0", "x 1 0", "Q2 2 0"],
        ),
    ],
)
def test_item_lists(seen, lines, expected):
    assert seen("$(Item) $(ItemIndex) $(Step)", *lines) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("*", ["$(x) é.dat", "a.dat", "sub.dat/"]),
        ("files a* *.dat", ["a.dat", "$(x) é.dat"]),
        ("dirs (*.dat)", ["sub.dat/"]),
        ("files [1:] *", ["a.dat"]),
        ("[ab].dat", ["a.dat"]),
    ],
)
def test_matching(seen, tmp_path, arguments, expected):
    for name in ("a.dat", "$(x) é.dat", ".hidden.dat"):
        (tmp_path / name).touch()
    (tmp_path / "sub.dat").mkdir()
    assert seen("$(name)", f"queue name matching {arguments}") == expected


ROWS = "ada,1,short\nbén 2 the rest, of it\ncy,,3\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace("\n", "\r\n"),
        ROWS.replace("\n", "\r"),
        "\ufeff" + ROWS.rstrip(),
        "\n" + ROWS.replace("\n", " \t\n\n  \n,,\n"),
        ROWS.replace("ada,1,", "  ada , 1\t"),
    ],
)
def test_untidy_item_files_give_the_same_jobs(seen, tmp_path, text):
    (tmp_path / "my items.txt").write_bytes(text.encode())
    jobs = seen("$(a)|$(b)|$(c)|$(Row)", "queue a, b c from my items.txt")
    assert jobs == ["ada|1|short|0", "bén|2|the rest, of it|1", "cy||3|2"]


def test_an_untidy_submit_file_gives_the_same_jobs(context, tmp_path):
    clean = "executable = /bin/true\narguments = é \\\n $(x)\nlog = my job.log\nqueue x in (\n1\n2\n)\n"
    untidy = "\ufeff" + clean.replace(" = ", "\t=\t").replace("\n", " \r\n\t").rstrip()
    found = []
    for text in (clean, untidy):
        (tmp_path / "job.sub").write_bytes(text.encode())
        found.append(Description.from_file(tmp_path / "job.sub").expand(context))
    assert found[0] == found[1]
    assert [argv(ad) for ad in found[0].ads()] == [["é", "1"], ["é", "2"]]


def test_a_short_row_inherits_nothing(expand):
    submission = expand("arguments = $(a) $(b)", "queue a,b from (", "1 2", "3", ")")
    assert [argv(ad) for ad in submission.ads()] == [["1", "2"], ["3"]]
    assert "the item '3' has no value for b" in submission.warnings[0]


def test_variables_can_be_commands(expand):
    ads = expand("queue request_memory, arguments from (", "1G, -a b", "32, \"'c d'\"", ")").ads()
    assert [(ad["RequestMemory"], argv(ad)) for ad in ads] == [(1024, ["-a", "b"]), (32, ["c d"])]


def test_equal_jobs_are_stored_once(expand):
    (group,) = expand("log = $(Cluster).log", "queue 2000000").groups
    assert (group.count, group.columns) == (2_000_000, {})


def test_only_what_differs_is_a_column(expand):
    (group,) = expand(
        "output = o.$(Process)", "+Same = $(Process) > 9 || true", "+Kind = $(x)", "queue x in 1 true 1.0"
    ).groups
    assert json.dumps(group.columns["Kind"]) == "[1, true, 1.0]"
    assert group.columns["Out"] == ["o.0", "o.1", "o.2"]
    assert not group.columns.keys() & group.shared.keys()


def test_statements_share_a_cluster_and_nothing_leaks_between_them(expand):
    lines = [
        "environment = A=1",
        "+Stage = 1",
        "queue",
        "environment = B=2",
        "+stage = 2",
        "+Late = 1",
        "queue 2",
    ]
    (group,) = expand(*lines).groups
    assert group.columns == {"Environment": ["A=1", "B=2", "B=2"], "Stage": [1, 2, 2], "Late": [None, 1, 1]}


def test_groups_split_where_hold_or_getenv_differs(expand):
    rows = ["no, no", "no, no", "yes, no", "yes, APP_MODE"]
    groups = expand("arguments = $(Process)", "queue", "queue hold, getenv from (", *rows, ")").groups
    assert [(one.first_proc, one.count, one.held, one.inherited) for one in groups] == [
        (0, 3, False, {}),
        (3, 1, True, {}),
        (4, 1, True, {"APP_MODE": "fast"}),
    ]
    assert groups[2].shared["Args"] == "4"


def test_queue_from_the_command_line(seen):
    assert seen("$(shape)", queue="shape in (oval, star)") == ["oval", "star"]
    assert seen("$(Step)", append=["queue 2"]) == ["0", "1"]
    with pytest.raises(SubmitError, match=r"job\.sub:3: the command line also gives a queue"):
        seen("", "queue", queue="2")


def test_check_sees_the_first_job_and_a_command_runs_once(context, tmp_path):
    script = tmp_path / "list.sh"
    script.write_text("#!/bin/sh\necho ran >>runs\necho .\necho absent\n")
    script.chmod(0o755)
    description = Description.from_text("executable = /bin/true\nqueue initialdir from ./list.sh |")
    description.check(context)
    with pytest.raises(SubmitError, match="absent"):
        description.expand(context)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["list.sh", "runs"]
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_check_does_not_judge_a_path_that_awaits_the_cluster(context):
    Description.from_text("executable = /bin/true\ninitialdir = run$(Cluster)\nqueue").check(context)
    with pytest.raises(SubmitError, match="initialdir"):
        Description.from_text("executable = /bin/true\ninitialdir = run\nqueue").check(context)


def test_a_mapping_takes_python_values_and_items(context):
    mapping = {
        "executable": "/bin/true",
        "arguments": b"$(a) $(Item)",
        "hold": True,
        "priority": 3,
        "+X": 1.5,
    }
    submission = Description.from_mapping(mapping, count=2, items=iter([{"A": 1}, "two"])).expand(context)
    assert [(argv(ad), ad["JobPrio"], ad["X"]) for ad in submission.ads()] == [
        *[(["1"], 3, 1.5)] * 2,
        *[(["two"], 3, 1.5)] * 2,
    ]
    assert submission.groups[0].held


def test_a_description_shows_its_values_and_queue(context):
    description = Description.from_text("X = 1\n+Y = $(x)\nqueue a,b from (\n1 2\n3 4\n)\nX = 2")
    assert description.values(context) == {"X": "1", "MY.Y": "$(x)"}
    assert description.expanded("+Y", context) == "1"
    again = Description.from_mapping({}, queue=description.queue_arguments)
    assert again.items(context) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    assert Description.from_text("X = 1").queue_arguments is None
