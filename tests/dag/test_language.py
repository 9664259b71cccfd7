import dataclasses
import json
import random

import pytest

from roost.formats.dag import DagError, DotFile, Inline, Script, StatusFile, find_cycle, parse_addition


def jobs(*names):
    return "".join(f"JOB {name} step.sub\n" for name in names)


def pairs(dag):
    names = [node.name for node in dag.nodes]
    return {f"{names[a]}>{names[b]}" for parents, children in dag.edges for a in parents for b in children}


def test_every_property_of_a_node(dag, tmp_path):
    found = dag(
        """
        Retry a 3 unless-exit 2
        JOB a step.sub DIR "my folder" NOOP DONE
        SCRIPT DEFER 4 10 DEBUG log STDERR PRE a pre.sh $JOB "x y"
        SCRIPT POST a post.sh
        SCRIPT HOLD a hold.sh
        PRE_SKIP a 9
        ABORT-DAG-ON a -9 RETURN 0
        PRIORITY a -2
        CATEGORY a disk
        MAXJOBS disk 4
        VARS a x="1" +Y = "\\"two\\"" z="a\\\\b\\n"
        VARS a APPEND w="it's"
        SAVE_POINT_FILE a
        """,
        *("-priority", "10"),
    )
    (node,) = found.nodes
    assert (node.directory, node.noop, node.done) == (f"{tmp_path}/my folder", True, True)
    assert node.pre == Script(["pre.sh", "$JOB", '"x', 'y"'], 4, 10, "log", "stderr")
    assert (node.post, node.hold) == (Script(["post.sh"]), Script(["hold.sh"]))
    assert (node.retries, node.unless_exit, node.pre_skip) == (3, 2, 9)
    assert (node.abort_on, node.abort_return, node.priority) == (-9, 0, 8)
    assert (node.category, found.category_limits) == ("disk", {"disk": 4})
    assert (node.vars, node.append_vars) == ({"x": "1", "MY.Y": '"two"', "z": "a\\b\\n"}, {"w": "it's"})
    assert node.save_point_file == f"{tmp_path}/save_files/a-flow.dag.save"
    assert json.loads(json.dumps(dataclasses.asdict(found)))["nodes"][0]["name"] == "a"


@pytest.mark.parametrize(
    "untidy",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "  \n\n  # note\n"),
        lambda text: text.replace(" CHILD", " \\\n   CHILD").replace(" x=", " \\\n# note\n x="),
        lambda text: text.replace("JOB", "Job").replace("PARENT", "parent").replace("CHILD", "Child"),
    ],
)
def test_untidy_files_read_the_same(dag, untidy):
    text = jobs("a", "b") + 'VARS a x="1"\nPARENT a CHILD b\n'
    assert dag(untidy(text)) == dag(text)


def test_the_last_line_wins_and_all_nodes_keeps_to_its_own_file(dag, write):
    write("part.dag", jobs("inner"))
    found = dag(
        jobs("a", "b")
        + "FINAL f step.sub\nSERVICE s step.sub\nSPLICE p part.dag\n"
        + 'VARS a X="own"\nVARS all_nodes x="all"\nVARS b x="own"\nVARS f x="final"\n'
    )
    assert [node.vars.get("x") for node in found.nodes] == ["all", "own", "final", None, None]


def test_inline_descriptions(dag):
    found = dag("JOB a shared\nSUBMIT-DESCRIPTION shared @=end\nx = 1\n@end\nJOB b {\ny = 2\n} NOOP\n")
    assert [(node.inline, node.noop) for node in found.nodes] == [
        (Inline("x = 1", "flow.dag", 3), False),
        (Inline("y = 2", "flow.dag", 6), True),
    ]


def test_splices_nest_with_their_folders_and_categories(dag, write, tmp_path):
    write("one/two/leaf.dag", "JOB x step.sub DIR deep\nCATEGORY x c\nMAXJOBS c 1\nMAXJOBS +all 1\n")
    write("one/mid.dag", "SPLICE L leaf.dag DIR two\nINCLUDE more.inc\nPARENT L CHILD y\n")
    write("one/more.inc", jobs("y", "z") + "CATEGORY y +all\n")
    found = dag(
        "MAXJOBS +all 5\nJOB a step.sub\nSPLICE M mid.dag DIR one\nJOB b step.sub\n"
        "PARENT a CHILD M\nPARENT M CHILD b\n"
    )
    assert pairs(found) == {"a>M+L+x", "a>M+z", "M+L+x>M+y", "M+y>b", "M+z>b"}
    assert found.nodes[1].directory == f"{tmp_path}/one/two/deep"
    assert [node.category for node in found.nodes[1:3]] == ["M+L+c", "+all"]
    assert found.category_limits == {"M+L+c": 1, "+all": 5}


def test_pins_connect_splices(dag, faults, write):
    write("out.dag", jobs("a", "b") + "PIN_OUT a 1\nPIN_OUT b 2\n")
    write("in.dag", jobs("c", "d") + "PIN_IN c 2\nPIN_IN d 1\n")
    splices = "SPLICE O out.dag\nSPLICE I in.dag\n"
    assert pairs(dag(splices + "CONNECT O I\n")) == {"O+a>I+d", "O+b>I+c"}
    write("in.dag", jobs("c") + "PIN_IN c 1\n")
    assert "must match" in faults(splices + "CONNECT O I\n")[0]


def test_several_files_are_named_as_dagman_names_them(dag, write, tmp_path):
    write("far/other.dag", jobs("x") + "SPLICE s part.dag\n")
    write("far/part.dag", jobs("y"))
    found = dag(jobs("x"), "far/other.dag", "-usedagdir")
    assert [node.name for node in found.nodes] == ["0.x", "1.x", "1.s+1.y"]
    assert found.nodes[2].directory == f"{tmp_path}/far"


def test_files_of_the_workflow(dag, tmp_path):
    found = dag(
        jobs("a") + "NODE_STATUS_FILE st 5 ALWAYS-UPDATE\nDOT g.dot UPDATE DONT-OVERWRITE INCLUDE h\n"
    )
    assert found.status_file == StatusFile(f"{tmp_path}/st", 5, True)
    assert found.dot_file == DotFile(f"{tmp_path}/g.dot", True, False, f"{tmp_path}/h")


def test_options_win_over_config_which_wins_over_the_environment(dag, write):
    write("c", "N = 7\ndagman_max_jobs_idle = $(N)\nDAGMAN_MAX_JOBS_SUBMITTED = 7\nDAGMAN_ODD = 1\n")
    environ = {"_CONDOR_DAGMAN_MAX_JOBS_IDLE": "1", "_CONDOR_DAGMAN_DEFAULT_APPEND_VARS": "True"}
    found = dag(jobs("a") + 'CONFIG c\nVARS a x="1"\n', "-maxjobs", "0", environ=environ)
    assert (found.settings.max_idle, found.settings.max_jobs) == (7, 0)
    assert found.nodes[0].append_vars == {"x": "1"}
    assert "DAGMAN_ODD is a setting that Roost does not honour" in found.warnings[0]


@pytest.mark.parametrize(("stated", "count"), [("75%", 8), ("70%", 7), ("0.1 %", 1), ("100%", 10), ("3", 3)])
def test_a_goal_is_a_count_of_ordinary_nodes(dag, stated, count):
    text = jobs(*range(10)) + "FINAL f step.sub\n"
    assert dag(f"{text}STOP-AT {stated}\n").goal == count
    assert dag(f"{text}STOP-AT 1\n", "-StopAt", stated).goal == count


def test_many_to_many_stays_small_and_long_chains_need_no_recursion(dag):
    first, second = (" ".join(map(str, range(start, start + 1000))) for start in (0, 1000))
    assert dag(f"{jobs(*range(2000))}PARENT {first} CHILD {second}\n").edges == [
        (list(range(1000)), list(range(1000, 2000)))
    ]
    assert find_cycle(5000, [([n], [(n + 1) % 5000]) for n in range(5000)]) == list(range(5000))


def test_find_cycle_agrees_with_peeling_off_roots():
    chance = random.Random(1)
    for _ in range(300):
        edges = [tuple(chance.sample(range(9), chance.randint(1, 2)) for _ in "pc") for _ in range(4)]
        arrows = left = {(a, b) for parents, children in edges for a in parents for b in children}
        for _ in range(9):
            left = {(a, b) for a, b in left if any(child == a for _, child in left)}
        cycle = find_cycle(9, edges) or []
        assert bool(cycle) == bool(left)
        assert set(zip(cycle, cycle[1:] + cycle[:1], strict=True)) <= arrows


def test_an_addition_is_numbered_after_the_known_nodes(tmp_path):
    added = parse_addition(jobs("c") + "RETRY ALL_NODES 2\nPARENT b CHILD c a\n", ["a", "b"], str(tmp_path))
    assert ([(node.name, node.retries) for node in added.nodes], added.edges) == ([("c", 2)], [([1], [2, 0])])
    with pytest.raises(DagError) as raised:
        parse_addition(jobs("a") + "RETRY b 1\nSTOP-AT 1\n", ["a", "b"], str(tmp_path))
    assert [fault.split(": ")[0] for fault in raised.value.faults] == [f"<addition>:{n}" for n in (1, 2, 3)]


def test_a_quoted_value_continues_without_a_gap(dag):
    assert dag(jobs("a") + 'VARS a x="p\\\n   q"\\\n  y="r \\\n  s"\n').nodes[0].vars == {
        "x": "pq",
        "y": "r s",
    }


def test_a_later_retry_keeps_the_earlier_unless_exit(dag):
    (node,) = dag(jobs("a") + "RETRY ALL_NODES 3 UNLESS-EXIT 2\nRETRY a 1\n").nodes
    assert (node.retries, node.unless_exit) == (1, 2)


def test_a_folder_above_a_link_is_where_the_link_leads(dag, write, tmp_path):
    write("real/inner/part.dag", "JOB a step.sub DIR ..\n")
    (tmp_path / "link").symlink_to("real/inner")
    assert dag("SPLICE s part.dag DIR link\n").nodes[0].directory == f"{tmp_path}/real"
