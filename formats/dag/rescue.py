"""Rescue files and save points, which share a format: the nodes that are done, and the retries left."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from roost.formats.dag.model import Node, Settings
from roost.formats.dag.options import Options
from roost.formats.dag.progress import NodeProgress, NodeStatus
from roost.formats.dag.words import path_in
from roost.formats.dag.writing import write_file
from roost.formats.syncing import sync_path

# HTCondor leaves a rescue file where it is after a success, and scripts look for it there.
_RETIRED = "# Retired: "


def rescue_path(options: Options, cwd: str, number: int) -> str:
    multi = "_multi" if len(options.dag_files) > 1 else ""
    return os.path.join(cwd, options.file(f"{multi}.rescue{number:03}"))


def rescue_numbers(options: Options, cwd: str) -> list[int]:
    folder, stem = os.path.split(rescue_path(options, cwd, 0).removesuffix("000"))
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    pattern = re.compile(rf"{re.escape(stem)}([0-9]{{3}})")
    return sorted(int(match[1]) for name in names if (match := pattern.fullmatch(name)))


def last_rescue_number(options: Options, cwd: str, settings: Settings) -> int:
    return max((one for one in rescue_numbers(options, cwd) if one <= settings.max_rescue_number), default=0)


def rescue_number_to_use(options: Options, cwd: str, settings: Settings) -> int:
    """That of the last rescue file. 0 if there is none, or if it is retired."""
    number = last_rescue_number(options, cwd, settings)
    # One that cannot be read is reported when it is loaded.
    with suppress(OSError), open(rescue_path(options, cwd, number), "rb") as file:
        if file.read(len(_RETIRED)) == _RETIRED.encode():
            return 0
    return number


def retire_rescue_files(options: Options, cwd: str, reason: str) -> None:
    """Mark them, so that no run goes on from one unless it is asked to."""
    for number in rescue_numbers(options, cwd):
        path = Path(rescue_path(options, cwd, number))
        if not (text := path.read_text("utf-8-sig", "replace")).startswith(_RETIRED):
            write_file(str(path), f"{_RETIRED}{reason}\n{text}", mode=path.stat().st_mode & 0o777)


def set_rescue_files_aside(options: Options, cwd: str, above: int = 0) -> None:
    paths = [rescue_path(options, cwd, number) for number in rescue_numbers(options, cwd) if number > above]
    for path in paths:
        os.replace(path, f"{path}.old")
    if paths:
        sync_path(os.path.dirname(paths[0]) or ".")


def next_rescue_path(options: Options, cwd: str, settings: Settings) -> str | None:
    """Once the highest number allowed is reached, that file is used again. None if none is allowed."""
    number = min(last_rescue_number(options, cwd, settings) + 1, settings.max_rescue_number)
    return rescue_path(options, cwd, number) if number else None


def save_folder(options: Options, cwd: str) -> str:
    return os.path.join(cwd, os.path.dirname(options.dag_files[0]), "save_files")


def save_point_path(name: str, folder: str, directory: str) -> str:
    """A bare name is in the folder of save files, and a path is taken from `directory`."""
    return path_in(directory if "/" in name else folder, name)


def rescue_text(
    options: Options, settings: Settings, nodes: Sequence[Node], progress: Sequence[NodeProgress], now: float
) -> str:
    files = ", ".join(options.dag_files)
    heading = f"# Rescue DAG file, created after running\n#   the {files} DAG file"
    return _text(heading, nodes, progress, now, reset_retries=settings.reset_retries)


def save_point_text(
    starting: Node, nodes: Sequence[Node], progress: Sequence[NodeProgress], now: float
) -> str:
    heading = f"# Save file written at the start of node {starting.name}"
    return _text(heading, nodes, progress, now, reset_retries=True)


def _text(
    heading: str, nodes: Sequence[Node], progress: Sequence[NodeProgress], now: float, *, reset_retries: bool
) -> str:
    counted = [(node, state) for node, state in zip(nodes, progress, strict=True) if node.kind != "service"]
    failed = [node.name for node, state in counted if state.has_failed]
    lines = [
        heading,
        time.strftime("# Created %m/%d/%Y %H:%M:%S UTC", time.gmtime(now)),
        "# Rescue DAG version: 2.0.1 (partial)",
        "#",
        f"# Total number of Nodes: {len(counted)}",
        f"# Nodes premarked DONE: {sum(state.status == NodeStatus.DONE for _, state in counted)}",
        f"# Nodes that failed: {len(failed)}",
        f"#   {','.join([*failed, '<ENDLIST>'])}",
        "",
    ]
    for node, state in counted:
        is_settled = state.status == NodeStatus.DONE or (state.has_failed and state.has_only_weak_children)
        if is_settled and node.kind != "final":
            lines.append(f"DONE {node.name}")
        if node.retries:
            left = node.retries if reset_retries else max(node.retries - state.retries_used, 0)
            unless = "" if node.unless_exit is None else f" UNLESS-EXIT {node.unless_exit}"
            lines.append(f"RETRY {node.name} {left}{unless}")
    return "\n".join(lines) + "\n"
