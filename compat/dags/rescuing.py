"""Marking as done what a rescue file says is done."""

import re
from collections import defaultdict
from pathlib import Path

from roost.compat.dags.exceptions import NoRescueFileFound
from roost.compat.dags.graph import DAG
from roost.compat.dags.names import NodeNameFormatter, SimpleFormatter
from roost.compat.dags.nodes import FilePath
from roost.compat.dags.writing import DEFAULT_DAG_FILE_NAME
from roost.formats.text import read_text


def find_rescue_file(dag_dir: FilePath, dag_file_name: str = DEFAULT_DAG_FILE_NAME) -> Path:
    """The latest one."""
    pattern = re.compile(re.escape(dag_file_name) + r"\.rescue\d{3}")
    found = [path for path in Path(dag_dir).glob("*.rescue*") if pattern.fullmatch(path.name)]
    if not found:
        raise NoRescueFileFound(f"{dag_dir} has no rescue file of {dag_file_name}")
    return max(found)


def rescue(dag: DAG, rescue_file: FilePath, formatter: NodeNameFormatter | None = None) -> None:
    """Replace every node's `done` with what the file says."""
    formatter = formatter or SimpleFormatter()
    done: dict[str, dict[int, bool]] = defaultdict(dict)
    for name in re.findall(r"^\s*DONE\s+(\S+)", read_text(rescue_file), re.MULTILINE | re.IGNORECASE):
        layer, index = formatter.parse(name)
        done[layer][index] = True
    for node in dag.nodes:
        node.done = done[node.name]
