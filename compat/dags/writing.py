"""From a `DAG` to its DAG file, submit files and configuration file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from roost.compat.bindings.submit import Submit
from roost.compat.dags.edges import End, JoinFactory, JoinNode
from roost.compat.dags.exceptions import DAGsException
from roost.compat.dags.graph import DAG
from roost.compat.dags.names import NodeNameFormatter, SimpleFormatter
from roost.compat.dags.nodes import BaseNode, FilePath, FinalNode, Flags, NodeLayer, SubDAG

DEFAULT_DAG_FILE_NAME = "dagfile.dag"
CONFIG_FILE_NAME = "dagman.config"
JOIN_LAYER = "__JOIN__"


def write_dag(
    dag: DAG,
    dag_dir: FilePath,
    dag_file_name: str | None = DEFAULT_DAG_FILE_NAME,
    node_name_formatter: NodeNameFormatter | None = None,
) -> Path:
    """Returns the DAG file's path. If the DAG is faulty, no file is written."""
    writer = _Writer(dag, node_name_formatter or SimpleFormatter())
    lines = list(writer.lines())
    for line in lines:
        if "\n" in line or "\r" in line:
            raise DAGsException(f"a line of a DAG file cannot hold a line break: {line[:200]!r}")
    folder, name = Path(dag_dir).absolute(), dag_file_name or DEFAULT_DAG_FILE_NAME
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in (writer.other_files | {name: "".join(f"{line}\n" for line in lines)}).items():
        (folder / file).write_text(text, encoding="utf-8")
    return folder / name


class _Writer:
    def __init__(self, dag: DAG, formatter: NodeNameFormatter) -> None:
        self._dag, self._formatter = dag, formatter
        self.other_files: dict[str, str] = {}

    def lines(self) -> Iterator[str]:
        yield from self._settings()
        for node in self._dag.nodes:
            yield from self._layer(node)
        yield from self._edges()
        if (final := self._dag._final_node) is not None:
            noop = " NOOP" if _flag(final.noop, 0) else ""
            yield f"FINAL {final.name} {self._submit_file(final)}{_directory(final)}{noop}"
            yield from _properties(final, final.name)

    def _settings(self) -> Iterator[str]:
        dag = self._dag
        if dag.dagman_config:
            settings = (f"{name} = {value}\n" for name, value in dag.dagman_config.items())
            self.other_files[CONFIG_FILE_NAME] = "".join(settings)
            yield f"CONFIG {CONFIG_FILE_NAME}"
        if dag.jobstate_log is not None:
            yield f"JOBSTATE_LOG {dag.jobstate_log}"
        if status := dag.node_status_file:
            interval = "" if status.update_time is None else f" {status.update_time}"
            always = " ALWAYS-UPDATE" if status.always_update else ""
            yield f"NODE_STATUS_FILE {status.path}{interval}{always}"
        if dot := dag.dot_config:
            update, overwrite = ("" if chosen else "DONT-" for chosen in (dot.update, dot.overwrite))
            include = "" if dot.include_file is None else f" INCLUDE {dot.include_file}"
            yield f"DOT {dot.path} {update}UPDATE {overwrite}OVERWRITE{include}"
        yield from (f"SET_JOB_ATTR {name} = {value}" for name, value in dag.dagman_job_attrs.items())
        yield from (f"MAXJOBS {category} {most}" for category, most in dag.max_jobs_per_category.items())

    def _layer(self, node: BaseNode) -> Iterator[str]:
        assert isinstance(node, NodeLayer | SubDAG)
        if isinstance(node, SubDAG):
            keyword, file = "SUBDAG EXTERNAL", os.fspath(node.dag_file)
        else:
            keyword, file = "JOB", self._submit_file(node)
        for index in range(len(node)):
            name = self._formatter.generate(node.name, index)
            marks = [
                word for word, flags in (("NOOP", node.noop), ("DONE", node.done)) if _flag(flags, index)
            ]
            yield " ".join([keyword, name, file + _directory(node), *marks])
            if isinstance(node, NodeLayer) and (values := node.vars[index]):
                yield " ".join(["VARS", name, *(f"{key}={_quoted(value)}" for key, value in values.items())])
            yield from _properties(node, name)

    def _submit_file(self, node: NodeLayer | FinalNode) -> str:
        description, name = node.submit_description, f"{node.name}.sub"
        if isinstance(description, os.PathLike):
            return str(Path(description).absolute())
        if description is not None:
            # Version 1's own text lacks a plain queue statement.
            self.other_files[name] = Submit.__str__(
                description if isinstance(description, Submit) else Submit(description)
            )
        return name

    def _edges(self) -> Iterator[str]:
        for node in self._dag.nodes:
            if not len(node) and node.parents and node.children:
                raise DAGsException(
                    f"{node.name} has no nodes, so its children would not wait for its parents"
                )
        joins = JoinFactory()
        links = [
            (self._names(parent, above), self._names(child, below))
            for parent, children in self._dag._edges.below.items()
            for child, edge in children.items()
            for above, below in edge.get_edges(parent, child, joins)
        ]
        for join in joins.joins:
            self.other_files[f"{JOIN_LAYER}.sub"] = ""
            yield f"JOB {self._formatter.generate(JOIN_LAYER, join.id)} {JOIN_LAYER}.sub NOOP"
        yield from (
            f"PARENT {parents} CHILD {children}" for parents, children in links if parents and children
        )

    def _names(self, node: BaseNode, end: End) -> str:
        if isinstance(end, JoinNode):
            return self._formatter.generate(JOIN_LAYER, end.id)
        return " ".join(self._formatter.generate(node.name, index) for index in end)


def _properties(node: BaseNode, name: str) -> Iterator[str]:
    if node.retries is not None:
        unless = "" if node.retry_unless_exit is None else f" UNLESS-EXIT {node.retry_unless_exit}"
        yield f"RETRY {name} {node.retries}{unless}"
    for when, script in (("PRE", node.pre), ("POST", node.post)):
        if script:
            defer = f" DEFER {script.retry_status} {script.retry_delay}" if script.retry else ""
            yield " ".join([f"SCRIPT{defer}", when, name, os.fspath(script.executable), *script.arguments])
    if node.pre_skip_exit_code is not None:
        yield f"PRE_SKIP {name} {node.pre_skip_exit_code}"
    if node.priority:
        yield f"PRIORITY {name} {node.priority}"
    if node.category is not None:
        yield f"CATEGORY {name} {node.category}"
    if abort := node.abort:
        returning = "" if abort.dag_return_value is None else f" RETURN {abort.dag_return_value}"
        yield f"ABORT-DAG-ON {name} {abort.node_exit_value}{returning}"


def _directory(node: BaseNode) -> str:
    return "" if node.dir is None else f" DIR {node.dir}"


def _flag(flags: Flags, index: int) -> bool:
    return flags.get(index, False) if isinstance(flags, Mapping) else flags


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
