import json
from dataclasses import replace

from roost.formats.dag import (
    Node,
    NodeProgress,
    NodeStatus,
    Options,
    Settings,
    dagman_dot_text,
    metrics_text,
    next_rescue_path,
    node_status_text,
    rescue_text,
    save_point_text,
    status_table,
    to_dot,
    to_mermaid,
    write_file,
)

TEXT = "JOB a step.sub\nJOB b step.sub\nFINAL f step.sub\nRETRY b 5 UNLESS-EXIT 2\n"
DONE, FAILED = NodeProgress(NodeStatus.DONE), NodeProgress(NodeStatus.ERROR, retries_used=2)
OPTIONS = Options(["flow.dag"])


def test_a_rescue_file_is_read_back(dag, tmp_path):
    first = dag(TEXT)
    for number, (reset, retries) in enumerate([(True, 5), (False, 3)], 1):
        settings = replace(first.settings, reset_retries=reset)
        text = rescue_text(OPTIONS, settings, first.nodes, [DONE, FAILED, DONE], 0)
        write_file(next_rescue_path(OPTIONS, str(tmp_path), settings), text)
        again = dag(TEXT)
        assert [node.done for node in again.nodes] == [True, False, False]
        assert (again.rescue_number, again.nodes[1].retries, again.nodes[1].unless_exit) == (
            number,
            retries,
            2,
        )
    assert "# Nodes that failed: 1\n#   b,<ENDLIST>\n" in text
    assert not dag(TEXT, "-autorescue", "0").nodes[0].done
    assert next_rescue_path(OPTIONS, str(tmp_path), Settings(max_rescue_number=2)).endswith("rescue002")
    assert next_rescue_path(Options(["a", "b"]), str(tmp_path), Settings()).endswith("/a_multi.rescue001")


def test_a_save_point_is_read_back_and_the_one_before_is_kept(dag, tmp_path):
    nodes = dag(TEXT + "SAVE_POINT_FILE b here.save\n").nodes
    for progress in ([FAILED] * 3, [DONE, FAILED, FAILED]):
        write_file(nodes[1].save_point_file, save_point_text(nodes[1], nodes, progress, 0), keep_old=True)
    assert dag(TEXT, "-load_save", "here.save").nodes[0].done
    assert not dag(TEXT, "-load_save", "save_files/here.save.old").nodes[0].done


def test_the_node_status_file():
    nodes = [Node('a"b', "/"), Node("c", "/"), Node("s", "/", "service")]
    progress = [DONE, NodeProgress(NodeStatus.SUBMITTED, held_jobs=1), DONE]
    midway, ended = (
        node_status_text(["d"], nodes, progress, outcome, 100, 5) for outcome in ("running", "removed")
    )
    for line in (
        "DagStatus = 3;",
        "NodesTotal = 2;",
        "NodesQueued = 1;",
        'Node = "a\\"b";',
        "NextUpdate = 105;",
    ):
        assert f"\n  {line}" in midway
    for line in (
        "DagStatus = 6;",
        "NodesFailed = 1;",
        'StatusDetails = "Was STATUS_SUBMITTED";',
        "NextUpdate = 0;",
    ):
        assert f"\n  {line}" in ended


def test_the_table_has_seven_numbers_two_lines_below_its_heading():
    lines = status_table({NodeStatus.DONE: 123456, NodeStatus.FUTILE: 2, NodeStatus.ERROR: 1}, 0).splitlines()
    assert "Done     Pre   Queued    Post   Ready   Un-Ready   Failed" in lines[1]
    assert lines[3].split()[2:] == ["123456", "0", "0", "0", "0", "2", "1"]


def test_metrics():
    nodes = [Node("a", "/"), Node("b", "/", "subdag"), Node("c", "/")]
    run = {"manager_id": 4, "parent_manager_id": None, "rescue_number": 0, "exit_code": 1, "dag_status": 2}
    metrics = json.loads(metrics_text(nodes, [DONE, FAILED, NodeProgress()], started=1, ended=3.5, **run))
    expected = {"jobs": 2, "jobs_succeeded": 1, "dag_jobs_failed": 1, "total_jobs_run": 2, "duration": 2.5}
    assert {name: metrics[name] for name in expected} == expected


def test_drawings_join_many_to_many_and_keep_names_as_text():
    names, edges = ['a"]\\', "<b>&lt;", "c", "d"], [([0, 1], [2, 3])]
    statuses = [NodeStatus.DONE] * 4
    dot, mermaid = (draw(names, edges, statuses, [1, 2]) for draw in (to_dot, to_mermaid))
    assert 'label="a\\"]\\\\\\ndone"' in dot
    assert "<b>&amp;lt;" in dot
    assert 'n0["a#34;#93;#92;<br>done"]:::done' in mermaid
    arrows = [line.strip() for line in mermaid.splitlines() if "> " in line]
    assert arrows == ["n0 --> j0", "n1 ==> j0", "j0 ==> n2", "j0 --> n3"]
    assert [line.split()[0] for line in dot.splitlines() if "->" in line and "penwidth" in line] == [
        "n1",
        "j0",
    ]


def test_dagmans_own_drawing_multiplies_out_only_small_edges():
    names = list(map(str, range(40)))
    small, large = (
        dagman_dot_text(names, [(list(range(size)), list(range(20, 20 + size)))], [NodeStatus.READY] * 40, 0)
        for size in (2, 20)
    )
    assert '    "0" [shape=ellipse label="0 (I)"];\n' in small
    assert '    "1" -> "20";\n' in small
    assert large.count("->") == 40
