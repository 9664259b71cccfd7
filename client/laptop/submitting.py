"""Spooling a submission's files to the pool, if the pool does not see them."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from roost.client import words
from roost.client.laptop import probing, results
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.submit import Submission, mirror
from roost.formats.submit.needs import rows
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.selection import JobRange
from roost.protocol.spool import sending
from roost.protocol.spool.receipts import Receipt

if TYPE_CHECKING:
    from roost.formats.dag import Node, Settings

_FULL_PATH = re.compile(r"(?<![^\s='\"])/[^\s'\"]+")
MAX_ARGUMENTS_SEEN = 100


class Spooler:
    """For one submission. If that is expanded anew, only what is new is sent."""

    def __init__(self, connection: Connection, cwd: str | None, after: tuple[JobRange, ...] = ()) -> None:
        self._connection, self._cwd, self._after = connection, cwd, after
        self._receipt: Receipt | None = None
        self.note: str | None = None

    async def take(self, submission: Submission) -> Submission:
        """It is returned as it is if the pool sees its files."""
        named = {spool for group in submission.groups for (spool,) in rows(group, SPOOL_ID_ATTRIBUTE)}
        if spools := set(filter(None, named)):
            return await self._take_again(submission, spools)
        if any("RerunOf" in (*group.shared, *group.columns) for group in submission.groups):
            return submission
        if not self._receipt and await probing.sees_files(self._connection, submission, self._cwd):
            return submission
        self._receipt = self._receipt or await self._receipt_of_awaited() or results.receipt(self._connection)
        return await self._spool(submission, self._receipt)

    async def _spool(self, submission: Submission, receipt: Receipt) -> Submission:
        spooled, sent = await sending.spool(self._connection, submission, receipt, bool(self._after))
        self.note = self.note or (
            f"The pool does not see your files, so {sent.files:,} file(s) were sent to it, "
            f"{words.byte_size(sent.size_bytes)} in all. `roost wait` or `roost fetch` brings the results, "
            f"which it keeps for {_days(sent.keep_s)} after the jobs end."
        )
        warnings = [each for each in submission.warnings if not (self._after and "without its input" in each)]
        return replace(spooled, warnings=[*warnings, *_paths_in_arguments(submission)])

    async def _take_again(self, submission: Submission, spools: set[str]) -> Submission:
        """A rerun uses the files as they are now, as it would if the pool saw them."""
        receipts = [results.receipt(self._connection, spool) for spool in spools]
        if not mirror.root_of(str(next(submission.ads())["Iwd"])) and len(receipts) == 1:
            return await self._spool(submission, receipts[0])
        for receipt in filter(Receipt.exists, receipts):
            async with receipt.held():
                await sending.send(self._connection, receipt)
        return submission

    async def _receipt_of_awaited(self) -> Receipt | None:
        """Jobs that run after others share their spool, since they may read what those write."""
        spools = await results.spools_of(AsyncViews(self._connection), self._after) if self._after else {}
        own = [each for spool in spools if (each := results.receipt(self._connection, spool)).exists()]
        if len(own) > 1:
            raise RefusedError(
                "the pool does not see your files, and those jobs were sent apart, so no job can read what "
                "all of them write. Make them one workflow, or wait for them and then submit"
            )
        return own[0] if own else None


async def add_nodes(
    connection: Connection,
    dag_file: str,
    nodes: "list[Node]",
    settings: "Settings",
    environ: Mapping[str, str],
) -> "list[Node]":
    """More nodes for the workflow of that DAG file, with their files sent if need be."""
    from roost.formats.dag import needs

    if not (root := mirror.root_of(dag_file)):
        for directory in {node.directory for node in nodes}:
            await require_seen(connection, directory, "the nodes of a workflow that was submitted elsewhere")
        return nodes
    receipt = own_receipt(connection, root)
    async with receipt.held():
        await waiting.to_thread(needs.add_nodes, receipt.needs, nodes, settings, environ)
        await sending.send(connection, receipt)
    return [needs.moved(node, root) for node in nodes]


def own_receipt(connection: Connection, root: str) -> Receipt:
    if not (receipt := results.receipt(connection, mirror.id_of(root))).exists():
        raise RefusedError("that workflow's files were sent from another computer. Do this there")
    return receipt


async def require_seen(connection: Connection, folder: str, what: str) -> None:
    if not await probing.sees_folder(connection, folder):
        raise RefusedError(f"the pool does not see {folder}, and {what} cannot be sent to it")


def _days(seconds: float) -> str:
    return f"{seconds / 86400:g} days" if seconds >= 2 * 86400 else words.duration(seconds)


def _paths_in_arguments(submission: Submission) -> Iterable[str]:
    """Arguments are only text, so no file is sent for them, and they are not changed."""
    groups = [group for group in submission.groups if not sending.is_manager(group)]
    lines = [text for group in groups for row in rows(group, "Args", "Arguments") for text in row if text]
    for line in lines[:MAX_ARGUMENTS_SEEN]:
        for path in _FULL_PATH.findall(line):
            if os.path.isfile(path) and not mirror.is_of_system(path):
                return [
                    f"the arguments name {path}, which on the job's machine is not your file. "
                    "List it in transfer_input_files, and name it without its folder"
                ]
    return []
