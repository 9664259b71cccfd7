"""What a `JOBSTATE_LOG` takes from files: each node's tag, and how far earlier runs have counted."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache

from roost.formats.dag.model import JobStateLog, Node
from roost.formats.errors import FormatError
from roost.formats.submit.syntax import COMMENT
from roost.formats.text import read_text

_TRY = re.compile(rb" - ([0-9]{1,15})$")


def continued(path: str) -> JobStateLog:
    last = 0
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                last = max((int(found[1]) for line in file if (found := _TRY.search(line))), default=0)
    return JobStateLog(path, last)


def with_tags(nodes: list[Node]) -> list[Node]:
    """As in DAGMan, the tag is read from the description's text, and no macro in it expands."""

    @cache
    def tag_in(path: str) -> str:
        with suppress(FormatError):
            return _tag(read_text(path, comments=COMMENT))
        return "-"

    def tag_of(node: Node) -> str:
        if node.kind == "subdag":
            return "-"
        return (
            _tag(node.inline.text) if node.inline else tag_in(os.path.join(node.directory, node.submit_file))
        )

    return [replace(node, job_tag=tag_of(node)) for node in nodes]


def _tag(text: str) -> str:
    def value(name: str) -> str:
        found = re.findall(rf'^[ \t]*{re.escape(name)}[ \t]*=[ \t]*"?([^"\s]{{1,200}})', text, re.I | re.M)
        return str(found[-1]) if found else ""

    return value(value("+job_tag_name") or "+pegasus_site") or "-"
